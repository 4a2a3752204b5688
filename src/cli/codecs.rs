//! `gradpack codecs`.

use crate::{CodecInfo, Parameter};
use serde_json::{Value, json};

use crate::cli::failure::Result;
use crate::cli::{REGISTRY, terminal};

const GRAMMAR: &str =
    "A descriptor is CODEC[:key=value,...][+BYTES[:key=value,...]], as in BFLOAT16+ZSTD:level=1.\n";

#[derive(clap::Args)]
pub struct Options {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(options: &Options) -> Result<()> {
    if options.json {
        return terminal::print_json(&json!({"codecs": REGISTRY.codecs().map(to_json).collect::<Vec<_>>()}));
    }
    let paragraphs: Vec<_> = REGISTRY.codecs().map(to_text).chain([GRAMMAR.to_owned()]).collect();
    terminal::print(&paragraphs.join("\n"))
}

fn to_text(info: &CodecInfo) -> String {
    let loss = if info.is_lossy() { "lossy" } else { "lossless" };
    let mut lines = vec![format!("{:<10} {loss:<9} {}", info.name(), info.summary())];
    for parameter in info.parameters() {
        let default =
            parameter.default_value().map_or(String::new(), |default| format!("; default {default}"));
        lines.push(format!("{}: {} ({}{default})", parameter.key(), parameter.help(), parameter.accepts()));
    }
    if info.examples() != [info.name()] {
        lines.push(format!("as in {}", info.examples().join("  ")));
    }
    lines.extend(info.warning().map(|warning| format!("warning: {warning}")));
    lines.join("\n    ") + "\n"
}

fn to_json(info: &CodecInfo) -> Value {
    let parameter = |parameter: &Parameter| {
        json!({
            "key": parameter.key(),
            "help": parameter.help(),
            "accepts": parameter.accepts(),
            "default": parameter.default_value(),
        })
    };
    json!({
        "name": info.name(),
        "summary": info.summary(),
        "lossy": info.is_lossy(),
        "types": info.types().iter().map(|type_ex| type_ex.name()).collect::<Vec<_>>(),
        "parameters": info.parameters().iter().map(parameter).collect::<Vec<_>>(),
        "examples": info.examples(),
        "warnings": info.warning().as_slice(),
    })
}
