//! Which codec each item gets: the rules, what they spare, and each one's share of the bits.

use super::bit_allocation::allocate;
use super::item::{Duplicates, Items, Kind};
use super::workers::Workers;
use super::{Options, Outcome, Rules, Spared, Sparing};
use crate::error::{Result, ensure};

/// Spared tensors count against a bit budget only if they leave the others this share of it. Past that,
/// as with Adam's second moments, the others would be ruined and the mean would still be missed.
const LEAST_SHARE_LEFT: f64 = 0.5;
/// What the index takes for an item beside its name, and a frame beside its budget.
const ENTRY_BYTES: usize = 16;
const FRAME_HEADER_BYTES: usize = 56;
/// What a frame takes to name its base.
const BASE_BYTES: usize = 17;

/// An outcome for each item, with no frame yet, and the rule that it fell under.
pub(super) struct Plan {
    pub rules: Vec<usize>,
    pub outcomes: Vec<Outcome>,
}

impl Plan {
    /// Reads only the items that might be coded with loss, and finds the equal ones among those.
    pub fn new(items: &Items, rules: &Rules, workers: &mut Workers, options: &Options) -> Result<Self> {
        let mut plan = Self::by_name(items, rules)?;
        let lossy = plan.positions(true, items);
        let tensors = items.list.iter().filter(|item| item.kind == Kind::Tensor);
        let sparing = Sparing::new(tensors.map(|item| &item.layout));
        let survey = |position: usize, cx: &mut _| {
            let (layout, elements) = (&items.list[position].layout, items.source.read(position, cx)?);
            let view = elements.view(layout)?;
            let required = Sparing::by_range(elements.bytes(), layout.type_ex(), cx);
            let advised = sparing.by_layout(layout).or_else(|| Sparing::by_sign(&view, cx));
            Ok((position, required, advised, elements.hash()))
        };
        let surveys: Vec<_> =
            workers.map(lossy, survey, |all| all.map(|it| (options.progress)(0).and(it)).collect())?;

        let mut overrides: Vec<_> = rules.all().iter().map(|rule| rule.pattern.is_some()).collect();
        for &(position, required, advised, _) in &surveys {
            overrides[plan.rules[position]] &= required.or(advised).is_some();
        }
        let mut duplicates = Duplicates::new(items, options.base)?;
        for (position, required, advised, hash) in surveys {
            let (rule, outcome) = (plan.rules[position], &mut plan.outcomes[position]);
            outcome.spared = required.or(advised.filter(|_| !overrides[rule]));
            match outcome.spared {
                Some(_) => outcome.compressor = rules.exact.clone(),
                None => outcome.same_as = duplicates.earlier(position, rule, hash)?,
            }
        }
        Ok(plan)
    }

    fn by_name(items: &Items, rules: &Rules) -> Result<Self> {
        let mut plan = Self { rules: Vec::new(), outcomes: Vec::new() };
        let mut is_used = vec![false; rules.all().len()];
        for item in &items.list {
            let rule = rules.find(item.name);
            let (asked, type_ex) = (&rules.all()[rule].compressor, item.layout.type_ex());
            let spared = match item.kind {
                _ if !asked.is_lossy() => None,
                Kind::Tensor if !type_ex.is_float() => Some(Spared::NotFloat),
                Kind::Tensor if asked.info().types().contains(&type_ex) => None,
                _ => Some(Spared::OtherType),
            };
            let compressor =
                if spared.is_some() || item.name.is_none() { &rules.exact } else { asked }.clone();
            compressor.max_compressed_len(&item.layout).map_err(|error| item.blame(error))?;
            is_used[rule] = true;
            plan.rules.push(rule);
            plan.outcomes.push(Outcome {
                compressor,
                spared,
                same_as: None,
                frame_bytes: 0,
                error: None,
                frame: 0,
            });
        }
        // A mistyped pattern would leave its tensors to another codec, which may be lossy.
        for (rule, is_used) in rules.all().iter().zip(is_used) {
            let Some(pattern) = rule.pattern.as_ref().map(ToString::to_string) else { continue };
            ensure!(
                is_used,
                InvalidInput,
                "the pattern {pattern:?} matches no whole name, or only those that an earlier pattern takes"
            );
        }
        Ok(plan)
    }

    /// The lossy or the lossless items that are not known to be duplicates, each with its bytes.
    pub fn positions(&self, lossy: bool, items: &Items) -> Vec<(usize, usize)> {
        let is_wanted = |it: &Outcome| it.compressor.is_lossy() == lossy && it.same_as.is_none();
        let wanted = self.outcomes.iter().enumerate().filter(|(_, outcome)| is_wanted(outcome));
        wanted.map(|(position, _)| (position, items.list[position].layout.byte_len())).collect()
    }

    /// Shares among each rule's lossy tensors the bits that its exact frames have left.
    pub fn share_bits(&mut self, items: &Items, rules: &Rules, has_base: bool) {
        for (number, rule) in rules.all().iter().enumerate() {
            let Some(bits) = rule.compressor.bit_budget() else { continue };
            let (mut left, mut positions, mut lengths) = (0.0, Vec::new(), Vec::new());
            for (position, (item, outcome)) in items.list.iter().zip(&self.outcomes).enumerate() {
                if self.rules[position] != number || item.kind == Kind::Other {
                    continue;
                }
                let mut bytes = ENTRY_BYTES + item.name.map_or(0, str::len) + outcome.frame_bytes;
                if item.name.is_some() && outcome.same_as.is_none() {
                    left += bits * item.layout.len() as f64;
                    if outcome.compressor.is_lossy() {
                        bytes += FRAME_HEADER_BYTES + if has_base { BASE_BYTES } else { 0 };
                        positions.push(position);
                        lengths.push(item.layout.len());
                    }
                }
                left -= 8.0 * bytes as f64;
            }
            let each = left / lengths.iter().map(|&len| len as f64).sum::<f64>();
            let mean = if each >= LEAST_SHARE_LEFT * bits { each.min(bits) } else { bits };
            for (position, compressor) in
                positions.into_iter().zip(allocate(&rule.compressor, &lengths, mean))
            {
                self.outcomes[position].compressor = compressor;
            }
        }
    }
}
