//! `gradpack decompress`.

use std::path::{Path, PathBuf};

use gradpack::formats::Format;

use crate::failure::{About, Failure, Result};
use crate::input::{Input, is_standard_stream};
use crate::output::Output;
use crate::{REGISTRY, Resources, terminal};

#[derive(clap::Args)]
pub struct Options {
    /// A .gpk archive, or a bare frame
    #[arg(value_name = "IN")]
    input: PathBuf,
    /// The file to write; its extension picks the format [default: IN without .gpk, in the source's format]
    #[arg(short, long, value_name = "OUT")]
    output: Option<PathBuf>,
    /// Read only this tensor; repeat for several
    #[arg(long = "tensor", value_name = "NAME")]
    tensors: Vec<String>,
    /// Replace OUT if it exists
    #[arg(short, long)]
    force: bool,
    #[command(flatten)]
    resources: Resources,
}

pub fn run(options: &Options) -> Result<()> {
    let requested = options.output.as_deref().map_or(Ok(None), requested_format)?;
    let mut cx = options.resources.context()?;
    let input = Input::open(&options.input)?;
    let mut archive = input.archive()?;

    let chosen = choose(archive.names(), &options.tensors, &input.name)?;
    let (mut positions, mut tensors) = (Vec::new(), Vec::new());
    for (position, name) in chosen {
        let layout = archive.descriptor(position).about_tensor(&name).about(&input.name)?.layout().clone();
        let (len, limit) = (layout.byte_len() as u64, cx.max_bytes());
        if len > limit {
            return Err(Failure::new(format_args!(
                "{}: tensor {name:?} decodes to {len} bytes, past the limit of {limit}; raise it with --max-bytes",
                input.name
            )));
        }
        positions.push(position);
        tensors.push((name, layout));
    }

    let source = archive.source_format().parse::<Format>().ok();
    let format = requested.or(source).unwrap_or(Format::Safetensors);
    let metadata = if source == Some(format) { archive.metadata().to_vec() } else { Vec::new() };
    let path = options.output.clone().unwrap_or_else(|| default_path(&options.input, format));
    // The default name is usually the whole original's, which a few of its tensors must not replace.
    if options.output.is_none() && positions.len() < archive.names().count() && path.is_file() {
        return Err(Failure::new(format_args!(
            "{} exists; with --tensor, name the output with -o",
            path.display()
        )));
    }
    let mut output = Output::create(&path, options.force, std::slice::from_ref(&options.input))?;
    let progress = terminal::byte_progress(&tensors);
    format.write(&mut output, &tensors, &metadata, |nth, elements| {
        let frame = archive.frame(positions[nth]);
        let decoded = frame.and_then(|frame| REGISTRY.decompress_into(frame, elements, &mut cx));
        progress.inc(elements.len() as u64);
        decoded.about_tensor(&tensors[nth].0).about(&input.name)
    })?;
    output.commit()
}

/// The positions and names of the `wanted` tensors, or of all if none is named.
fn choose<'a>(
    names: impl Iterator<Item = &'a str>,
    wanted: &[String],
    file: &str,
) -> Result<Vec<(usize, String)>> {
    let is_wanted = |name: &str| wanted.is_empty() || wanted.iter().any(|wanted| wanted == name);
    let chosen: Vec<_> = names
        .enumerate()
        .filter(|(_, name)| is_wanted(name))
        .map(|(position, name)| (position, name.to_owned()))
        .collect();
    match wanted.iter().find(|&wanted| chosen.iter().all(|(_, name)| name != wanted)) {
        Some(name) => {
            Err(Failure::new(format_args!("{file} has no tensor {name:?}; `gradpack inspect` lists them")))
        }
        None => Ok(chosen),
    }
}

fn has_extension(path: &Path, extension: &str) -> bool {
    path.extension().is_some_and(|own| own.eq_ignore_ascii_case(extension))
}

/// A name without an extension, such as a device's, asks for no format.
fn requested_format(path: &Path) -> Result<Option<Format>> {
    let format = Format::ALL.iter().copied().find(|format| has_extension(path, format.extension()));
    if format.is_none() && path.extension().is_some() {
        let known: Vec<_> = Format::ALL.iter().map(|format| format!(".{}", format.extension())).collect();
        return Err(Failure::usage(format_args!(
            "{}: the extension must be one of {}",
            path.display(),
            known.join(", ")
        )));
    }
    Ok(format)
}

/// `a.npz.gpk` and `a.gpk` both give `a.npz`.
fn default_path(input: &Path, format: Format) -> PathBuf {
    let mut path = if has_extension(input, "gpk") { input.with_extension("") } else { input.to_owned() };
    if !is_standard_stream(input) && (path == input || !has_extension(&path, format.extension())) {
        path.as_mut_os_string().push(format!(".{}", format.extension()));
    }
    path
}
