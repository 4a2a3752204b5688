//! `gradpack bench`.

mod chart;
mod distortion;
mod html;
mod link;
mod measure;
mod report;
mod sample;
mod selection;

use std::cmp::Reverse;
use std::io::Write;
use std::path::PathBuf;

use crate::{Compressor, Context};

use crate::cli::escape::printable;
use crate::cli::failure::{About, Failure, Result};
use crate::cli::input::{Input, is_standard_stream};
use crate::cli::output::Output;
use crate::cli::{Resources, quantity, terminal};
use measure::Rig;
use report::{FileReport, Report};
use sample::Sample;

#[derive(clap::Args)]
pub struct Options {
    /// Tensor files [default: a synthetic gradient]
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// A codec to measure; repeat for several [default: the usual ones, and the best for each level of error]
    #[arg(short, long = "codec", value_name = "DESC", value_parser = crate::cli::parse_codec)]
    codecs: Vec<Compressor>,
    /// Also measure every example in `gradpack codecs`
    #[arg(long, conflicts_with = "codecs")]
    all: bool,
    /// Add the time across a link, such as 1Gbit or 125MB/s, and recommend codecs for it
    #[arg(long, value_name = "SPEED", value_parser = quantity::parse_link)]
    link: Option<f64>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Also write a self-contained page with charts and a table by tensor
    #[arg(long, value_name = "OUT")]
    html: Option<PathBuf>,
    /// Replace the page if it exists
    #[arg(short, long)]
    force: bool,
    #[command(flatten)]
    resources: Resources,
}

pub fn run(options: &Options) -> Result<()> {
    let page_is_printed = options.html.as_deref().is_some_and(is_standard_stream);
    if page_is_printed && options.json {
        return Err(Failure::usage("--json and --html - cannot both have standard output"));
    }
    let (mut cx, threads) = (Context::new()?, options.resources.threads.unwrap_or(1));
    cx.set_threads(threads.into())?;
    // Every file is opened first, so that a bad one does not cost the whole run.
    let max_inflated_bytes = options.resources.max_inflated_bytes();
    let inputs = options.files.iter().map(|path| Input::open(path)).collect::<Result<Vec<_>>>()?;
    inputs.iter().try_for_each(|input| input.tensor_file(max_inflated_bytes).map(drop))?;
    let page = options
        .html
        .as_deref()
        .map(|path| Output::create(path, options.force, &options.files))
        .transpose()?;

    // The frames are our own, so only the files are held to the limit.
    cx.set_max_bytes(u64::MAX);
    let mut files = Vec::new();
    if inputs.is_empty() {
        files.push(measure_sample(Sample::synthetic()?, options, &mut cx)?);
    }
    for input in &inputs {
        files.push(measure_sample(Sample::load(input, max_inflated_bytes)?, options, &mut cx)?);
    }
    let report = Report { simd: cx.simd().to_string(), threads, link: options.link, files };

    if options.json {
        terminal::print_json(&report.to_json())?;
    } else if !page_is_printed {
        terminal::print(&report.to_text())?;
    }
    page.map_or(Ok(()), |mut page| {
        page.write_all(html::render(&report)?.as_bytes()).map_err(Failure::new)?;
        page.commit()
    })
}

fn measure_sample(sample: Sample, options: &Options, cx: &mut Context) -> Result<FileReport> {
    let (mut measurements, mut refusals) = (Vec::new(), Vec::new());
    let mut rig = Rig::new(&sample).about(&sample.name)?;
    let mut measure = |codecs: &[Compressor], measurements: &mut Vec<_>| {
        let progress = terminal::progress(codecs.len() as u64, "{pos} of {len}, {wide_msg}");
        for codec in codecs {
            progress.set_message(printable(&format!("{codec} on {}", sample.name)));
            match rig.measure(codec, cx).about(codec).about(&sample.name)? {
                Ok(measurement) => measurements.push(measurement),
                Err(refusal) => refusals.push((codec.to_string(), refusal.to_string())),
            }
            progress.inc(1);
        }
        Result::<()>::Ok(())
    };
    if options.codecs.is_empty() {
        measure(&selection::first(options.all)?, &mut measurements)?;
        measure(&selection::solved(&measurements)?, &mut measurements)?;
        measurements.sort_by_key(|measurement| Reverse(measurement.total.encoded_bytes));
    } else {
        measure(&options.codecs, &mut measurements)?;
    }
    drop(rig);
    Ok(FileReport { name: sample.name, tensors: sample.entries, measurements, refusals })
}
