//! Codecs that send some values and leave the rest zero.

mod entries;
pub(crate) mod kernels;
mod randk;
mod threshold;
mod topk;
mod values;

use std::sync::Arc;

use crate::codec::{Codec, CodecInfo, Parameter, Params};
use crate::error::{Result, ensure};

pub(super) fn codecs() -> [Arc<dyn Codec>; 3] {
    [Arc::new(threshold::Threshold::new()), Arc::new(topk::TopK::new()), Arc::new(randk::RandK::new())]
}

/// Adds the keys that say how many values to keep, and in what form.
fn with_selection_keys(info: CodecInfo) -> CodecInfo {
    info.with_parameter(
        Parameter::number("ratio", 1e-12..=1.0, "the fraction of values kept").with_default("0.01"),
    )
    .with_parameter(Parameter::integer("k", 1..=1 << 48, "the number of values kept, in place of ratio"))
    .with_parameter(values::parameter())
}

fn check_selection_keys(info: &CodecInfo, params: &Params) -> Result<()> {
    ensure!(
        !(params.is_given("ratio") && params.is_given("k")),
        Descriptor,
        "{} takes ratio or k, not both",
        info.name()
    );
    Ok(())
}

/// How many of `len` values to keep: at least one, if there is one.
fn kept(params: &Params, len: usize) -> usize {
    let by_ratio = || (params.number("ratio").unwrap_or_default() * len as f64).round() as usize;
    params.integer("k").map_or_else(by_ratio, |k| usize::try_from(k).unwrap_or(len)).max(1).min(len)
}
