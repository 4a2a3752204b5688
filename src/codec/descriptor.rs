//! The grammar `CODEC[:key=value,...][+BYTES[:key=value,...]]`.

use crate::error::{Result, ensure, error};

/// The most bytes in a descriptor string.
const MAX_DESCRIPTOR_LEN: usize = 1024;

/// One side of a descriptor's `+`.
pub(crate) struct Part<'a> {
    /// With its spaces removed, in the letter case that was typed.
    pub(crate) name: String,
    pub(crate) pairs: Vec<(&'a str, &'a str)>,
}

/// The codec, and the byte stage if there is one.
pub(crate) fn parse(text: &str) -> Result<(Part<'_>, Option<Part<'_>>)> {
    let len = text.len();
    ensure!(
        len <= MAX_DESCRIPTOR_LEN,
        Limit,
        "a descriptor of {len} bytes is above the limit of {MAX_DESCRIPTOR_LEN}"
    );
    // A plus that no letter follows belongs to a number, as in 1e+3.
    let mut pluses = text
        .match_indices('+')
        .map(|(at, _)| at)
        .filter(|&at| text[at + 1..].trim_start().starts_with(|next: char| next.is_ascii_alphabetic()));
    let split = pluses.next();
    ensure!(pluses.next().is_none(), Descriptor, "{text:?} has more than one codec and one byte stage");
    match split {
        Some(at) => Ok((part(&text[..at])?, Some(part(&text[at + 1..])?))),
        None => Ok((part(text)?, None)),
    }
}

fn part(text: &str) -> Result<Part<'_>> {
    let (name, settings) = text.split_once(':').unwrap_or((text, ""));
    ensure!(!name.contains('='), Descriptor, "{text:?} needs a colon between the codec and its keys");
    let pairs = settings.split(',').map(str::trim).filter(|setting| !setting.is_empty()).map(|setting| {
        let (key, value) = setting.split_once('=').ok_or_else(|| {
            error!(
                Descriptor,
                "{setting:?} in {text:?} is not key=value; commas part keys, and decimals take a point"
            )
        })?;
        Ok((key.trim(), value.trim()))
    });
    Ok(Part { name: name.split_whitespace().collect(), pairs: pairs.collect::<Result<_>>()? })
}
