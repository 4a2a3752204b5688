//! Any bytes as a frame and as an archive.

use std::io::Cursor;

use gradpack::{ArchiveReader, ArchiveWriter, CompressionDescriptor, Context, Registry, Result, TypeEx};

use crate::{chosen_codecs, context, samples};

pub fn run(registry: &Registry, input: &[u8]) {
    let mut cx = context();
    decode(registry, input, &mut cx);
    if let Ok(archive) = ArchiveReader::new(Cursor::new(input)) {
        let _ = read_archive(registry, archive, &mut cx);
    }
}

fn decode(registry: &Registry, frame: &[u8], cx: &mut Context) {
    let Ok(tensor) = registry.decompress(frame, cx) else { return };
    let descriptor = CompressionDescriptor::read(frame).unwrap();
    assert_eq!(descriptor.layout(), tensor.layout());
    let (frame, mut mean) = (&frame[..descriptor.compressed_len()], vec![0.0; tensor.layout().len()]);
    registry
        .mean(&[frame], &mut mean, cx)
        .expect("a frame that decodes needs no later bytes, and has a mean");
    assert!(registry.decompress(&frame[..frame.len() - 1], cx).is_err(), "a cut frame decodes");
}

/// An archive whose frames can all be read must come back the same through the writer.
fn read_archive(
    registry: &Registry,
    mut archive: ArchiveReader<Cursor<&[u8]>>,
    cx: &mut Context,
) -> Result<()> {
    let names: Vec<_> = archive.names().map(str::to_owned).collect();
    let mut writer = ArchiveWriter::new(Vec::new(), archive.source_format(), archive.metadata()).unwrap();
    for (position, name) in names.iter().enumerate() {
        let descriptor = archive.descriptor(position)?;
        let frame = archive.frame(position).unwrap();
        assert_eq!(descriptor.compressed_len(), frame.len());
        // A bare frame has had its turn.
        if names.len() > 1 {
            decode(registry, frame, cx);
        }
        writer.add(name, frame).unwrap();
    }
    let mut copy = ArchiveReader::new(Cursor::new(writer.finish().unwrap())).unwrap();
    assert!(copy.names().eq(archive.names()));
    assert_eq!((copy.source_format(), copy.metadata()), (archive.source_format(), archive.metadata()));
    assert!(
        (0..names.len()).all(|position| copy.frame(position).unwrap() == archive.frame(position).unwrap())
    );
    Ok(())
}

pub fn seeds(registry: &Registry) -> Vec<Vec<u8>> {
    let tensors = [samples::small(TypeEx::Float, &[9, 7]), samples::small(TypeEx::Bfloat16, &[])];
    let mut frames = Vec::new();
    for example in chosen_codecs(registry).flat_map(|info| info.examples()) {
        frames.extend(
            tensors.iter().flat_map(|tensor| registry.compress(&tensor.view(), example, &mut context())),
        );
    }
    let archive = |frames: &[Vec<u8>]| {
        let mut writer = ArchiveWriter::new(Vec::new(), "safetensors", br#"{"format":"pt"}"#).unwrap();
        for (index, frame) in frames.iter().enumerate() {
            writer.add(&format!("layer{index}.wäight"), frame).unwrap();
        }
        writer.finish().unwrap()
    };
    let archives: Vec<_> = frames.chunks(3).chain([&[][..]]).map(archive).collect();
    [frames, archives].concat()
}
