//! `gradpack compress`.

use std::path::PathBuf;

use gradpack::{ArchiveWriter, Compressor, Storage, TensorView};

use crate::failure::{About, Result};
use crate::input::{Input, is_standard_stream};
use crate::output::Output;
use crate::packer::Packer;
use crate::{Resources, terminal};

#[derive(clap::Args)]
pub struct Options {
    /// A tensor file (.safetensors, .npy, .npz, ND4J's .bin) or a Deeplearning4j model zip
    #[arg(value_name = "IN")]
    input: PathBuf,
    /// The archive to write [default: IN.gpk]
    #[arg(short, long, value_name = "OUT")]
    output: Option<PathBuf>,
    /// A codec such as FLOAT16 or TOPK:ratio=0.01; see `gradpack codecs` [default: lossless]
    #[arg(short, long, value_name = "DESC", value_parser = crate::parse_codec)]
    codec: Option<Compressor>,
    /// Seed for codecs that round or select at random
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    /// Replace OUT if it exists
    #[arg(short, long)]
    force: bool,
    #[command(flatten)]
    resources: Resources,
}

pub fn run(options: &Options) -> Result<()> {
    let mut cx = options.resources.context()?;
    let input = Input::open(&options.input)?;
    let mut reader = input.tensor_file(options.resources.max_inflated_bytes())?;
    let tensors = reader.tensors().to_vec();
    let packer = Packer::new(options.codec.as_ref(), options.seed)?;

    let largest_frame = packer.frame_bounds(&tensors).about(&input.name)?.into_iter().max();
    let largest_tensor = tensors.iter().map(|(_, layout)| layout.byte_len()).max();
    let mut frame = Storage::<u8>::zeros(largest_frame.unwrap_or(0)).about(&input.name)?;
    let mut buffer = Storage::<u8>::zeros(largest_tensor.unwrap_or(0)).about(&input.name)?;

    let output = Output::create(&output_path(options), options.force, std::slice::from_ref(&options.input))?;
    let mut archive = ArchiveWriter::new(output, reader.format().name(), reader.metadata())?;
    if !reader.skipped().is_empty() {
        let names = reader.skipped().join(", ");
        terminal::warn(&format!("{}: only the coefficients are packed; keep it for {names}", input.name));
    }
    if let Some(info) = options.codec.as_ref().map(Compressor::info) {
        info.warning().inspect(|warning| terminal::warn(&format!("{} {warning}", info.name())));
    }
    let progress = terminal::byte_progress(&tensors);
    for (position, (name, layout)) in tensors.iter().enumerate() {
        let elements = &mut buffer[..layout.byte_len()];
        reader.read_into(position, elements).about(&input.name)?;
        let tensor = TensorView::from_bytes(elements, layout.type_ex(), layout.shape())?;
        let len =
            packer.pack(position, &tensor, &mut frame, &mut cx).about_tensor(name).about(&input.name)?;
        archive.add(name, &frame[..len])?;
        progress.inc(layout.byte_len() as u64);
    }
    archive.finish()?.commit()
}

fn output_path(options: &Options) -> PathBuf {
    options.output.clone().unwrap_or_else(|| {
        let mut path = options.input.clone();
        if !is_standard_stream(&path) {
            path.as_mut_os_string().push(".gpk");
        }
        path
    })
}
