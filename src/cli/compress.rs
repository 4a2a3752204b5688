//! `gradpack compress`.

use std::path::{Path, PathBuf};

use super::base::BaseFiles;
use super::failure::{About, Failure, Result};
use super::input::{Input, is_standard_stream};
use super::output::Output;
use super::{REGISTRY, Resources, parse_codec, summary, terminal};
use crate::Compressor;
use crate::formats::Files;
use crate::model::{self, Rules};

#[derive(clap::Args)]
pub struct Options {
    /// A tensor file (.safetensors, .npy, .npz, ND4J's .bin), a Deeplearning4j model zip, or a folder
    #[arg(value_name = "IN")]
    input: PathBuf,
    /// The archive to write [default: IN.gpk]
    #[arg(short, long, value_name = "OUT")]
    output: Option<PathBuf>,
    /// A codec such as RATE:bits=8 (see `gradpack codecs`), or one for some names such as 'lm_head.*=EXACT';
    /// repeat for several [default: lossless]
    #[arg(short, long = "codec", value_name = "[PATTERN=]DESC", value_parser = parse_rule)]
    codecs: Vec<(String, Compressor)>,
    /// An earlier version of IN, which the receiver holds; only what has changed is stored
    #[arg(long, value_name = "BASE")]
    base: Option<PathBuf>,
    /// Seed for codecs that round or select at random [default: a fresh one]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// Replace OUT if it exists
    #[arg(short, long)]
    force: bool,
    #[command(flatten)]
    resources: Resources,
}

/// A descriptor has no `=` before its colon and a name may have either, so the first reading that parses counts.
fn parse_rule(text: &str) -> crate::Result<(String, Compressor)> {
    let splits = text.match_indices('=').map(|(at, _)| (text[..at].trim(), &text[at + 1..]));
    let mut readings = std::iter::once(("*", text)).chain(splits);
    let parsed =
        readings.clone().find_map(|(pattern, rest)| Some((pattern.to_owned(), parse_codec(rest).ok()?)));
    parsed.map(Ok).unwrap_or_else(|| {
        let has_pattern = text.split_once('=').is_some_and(|(before, after)| {
            !before.contains(':') && after.trim_start().starts_with(char::is_alphabetic)
        });
        let (pattern, rest) = readings.nth(has_pattern.into()).unwrap_or(("*", text));
        Ok((pattern.to_owned(), parse_codec(rest)?))
    })
}

pub fn run(options: &Options) -> Result<()> {
    let rules = Rules::new(&REGISTRY, options.codecs.iter().cloned()).map_err(Failure::usage)?;
    let (path, max_inflated_bytes) = (&options.input, options.resources.max_inflated_bytes());
    let (name, files, mut inputs) = if path.is_dir() && !is_standard_stream(path) {
        let name = path.display().to_string();
        let files = Files::folder(path, &rules, max_inflated_bytes).about(&name)?;
        let inputs = files.paths().map(|(within, _)| path.join(within)).collect();
        (name, files, inputs)
    } else {
        let input = Input::open(path)?;
        let files = Files::file(input.uncompressed()?, &rules, max_inflated_bytes).about(&input.name)?;
        (input.name, files, vec![path.clone()])
    };
    let base_files =
        options.base.as_ref().map(|path| BaseFiles::open(path, &options.resources)).transpose()?;
    let base = base_files.as_ref().map(BaseFiles::base).transpose()?;
    Vec::extend(&mut inputs, base_files.iter().flat_map(|base| base.paths.clone()));
    let destination = options.output.clone().map_or_else(|| default_path(path), Ok)?;
    let mut output = Output::create(&destination, options.force, &inputs)?;

    files.unread().iter().for_each(|cause| terminal::warn(&format!("{cause}; it is stored as it is")));
    let bar = terminal::byte_progress(files.size());
    let progress = &|bytes| {
        bar.inc(bytes);
        Ok(())
    };
    let settings = model::Options {
        base: base.as_ref(),
        seed: options.seed,
        measure_error: true,
        progress,
        ..options.resources.options()
    };
    let report = files.save(&mut output, &settings).map_err(|error| output.blame(error, &name))?;
    output.commit()?;
    drop(bar);
    if rules.is_lossy() {
        summary::lines(&name, &files, &report).iter().for_each(|line| terminal::tell(line));
    }
    Ok(())
}

/// `model/` gives `model.gpk`, and `.` the current folder's name beside it.
fn default_path(input: &Path) -> Result<PathBuf> {
    if is_standard_stream(input) {
        return Ok(input.to_owned());
    }
    let mut path = match input.file_name() {
        Some(name) => input.with_file_name(name),
        None => input.canonicalize().about(input.display())?,
    };
    path.as_mut_os_string().push(".gpk");
    Ok(path)
}
