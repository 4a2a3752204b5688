//! Which codec each name asks for.

use wildmatch::WildMatch;

use crate::compressor::Compressor;
use crate::error::{Result, ensure};
use crate::registry::Registry;

/// The pattern of the rule for all tensors that no other matches.
const ALL: &str = "*";
/// Every name is tried against every pattern.
const MAX_RULES: usize = 4096;

/// Codecs by name pattern. A tensor that no pattern matches is stored losslessly.
///
/// In a pattern, `*` is any text, dots included, and `?` is any one character. It must match the whole name.
/// The first match counts, except that `*` alone comes last wherever it stands.
///
/// A lossy codec leaves exact what [`Sparing`](super::Sparing) says. A pattern that matches nothing but
/// small tensors and those with no negative value can only mean them, so it overrides that. `*` never does.
#[derive(Clone, Debug)]
pub struct Rules<'a> {
    pub(super) registry: &'a Registry,
    /// The rule for the rest is last, and is always there.
    rules: Vec<Rule>,
    /// For what a lossy codec spares.
    pub(super) exact: Compressor,
    /// For bytes that may be text.
    pub(super) general: Compressor,
}

#[derive(Clone, Debug)]
pub(super) struct Rule {
    /// `None` for the rest.
    pub pattern: Option<WildMatch>,
    pub compressor: Compressor,
}

impl<'a> Rules<'a> {
    /// Rules from pairs of a pattern and its codec. One codec for all is `[("*", compressor)]`.
    pub fn new(
        registry: &'a Registry,
        patterns: impl IntoIterator<Item = (impl AsRef<str>, Compressor)>,
    ) -> Result<Self> {
        let (exact, general) = (registry.compressor("EXACT")?, registry.compressor("ZSTD")?);
        let (mut rules, mut rest) = (Vec::new(), None);
        for (pattern, compressor) in patterns {
            ensure!(rules.len() < MAX_RULES, Limit, "there are more patterns than the limit of {MAX_RULES}");
            if pattern.as_ref() == ALL {
                let is_first = rest.replace(compressor).is_none();
                ensure!(is_first, InvalidInput, "two codecs are given for all tensors; give one a pattern");
            } else {
                rules.push(Rule { pattern: Some(WildMatch::new(pattern.as_ref())), compressor });
            }
        }
        rules.push(Rule { pattern: None, compressor: rest.unwrap_or_else(|| exact.clone()) });
        Ok(Self { registry, rules, exact, general })
    }

    /// Whether any rule has a lossy codec.
    pub fn is_lossy(&self) -> bool {
        self.rules.iter().any(|rule| rule.compressor.is_lossy())
    }

    pub(super) fn all(&self) -> &[Rule] {
        &self.rules
    }

    /// The number of the rule for a tensor, or for bytes that have no name.
    pub(super) fn find(&self, name: Option<&str>) -> usize {
        let matches =
            |rule: &Rule| rule.pattern.as_ref().zip(name).is_some_and(|(it, name)| it.matches(name));
        self.rules.iter().position(matches).unwrap_or(self.rules.len() - 1)
    }
}
