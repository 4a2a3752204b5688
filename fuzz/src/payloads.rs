//! Inputs that are a codec's name, a layout and payloads, and the valid frame around them.
//!
//! A marker parts the payloads, so that inserting or removing bytes breaks no length field.

use std::io::Cursor;

use gradpack::{ArchiveReader, CompressionDescriptor, Layout, Registry, TypeEx};

use crate::input::{Input, put_shape, put_u24};
use crate::{is_chosen, samples};

const MARKER: &[u8; 4] = b"\xC3|\x5C|";
const MAX_ELEMENTS: usize = 1 << 18;
const MAX_CHUNKS: usize = 64;
const MAX_SEED_LEN: usize = 32 << 10;
/// A stage's position here is its code in a frame.
const STAGES: [Option<&str>; 4] = [None, Some("LZ4"), Some("ZSTD"), Some("GZIP")];

/// The side information comes first. Chunks take the other payloads in turn, and start over when they run out.
pub fn frame(registry: &Registry, input: &mut Input) -> Option<Vec<u8>> {
    let name = input.line()?;
    let stage = input.byte() % STAGES.len() as u8;
    let info = registry.info(name)?;
    let stage_info = STAGES[usize::from(stage)].and_then(|stage| registry.info(stage));
    (is_chosen(info) || stage_info.is_some_and(is_chosen)).then_some(())?;
    let version = 1 + input.byte() % info.payload_version();
    let layout = Layout::new(input.pick(info.types()), &input.shape()).ok()?;
    let chunk_len = input.u24().min(layout.len()).max(1);
    let chunk_count = layout.len().div_ceil(chunk_len);
    (layout.len() <= MAX_ELEMENTS && chunk_count <= MAX_CHUNKS).then_some(())?;

    let payloads = split(input.0);
    let side = Some(payloads[0]).filter(|side| !side.is_empty());
    let flags = u8::from(info.is_lossy()) | u8::from(side.is_some()) << 1 | u8::from(stage > 0) << 2;
    let mut frame =
        [&b"\x89GPF\x01"[..], &[flags], &[0; 8], &[layout.type_ex() as u8, layout.rank() as u8]].concat();
    for mut field in layout.shape().iter().copied().chain([chunk_len]) {
        while field >= 0x80 {
            frame.push(field as u8 | 0x80);
            field >>= 7;
        }
        frame.push(field as u8);
    }
    frame.extend([version, info.name().len() as u8]);
    frame.extend(info.name().as_bytes());
    frame.extend((stage > 0).then_some(stage));
    // A fuzzing build accepts any checksum.
    frame.extend([0; 4]);
    let header_len = frame.len() as u16;
    for payload in side.into_iter().chain(payloads[1..].iter().copied().cycle().take(chunk_count)) {
        frame.extend((payload.len() as u32).to_le_bytes());
        frame.extend(payload);
        frame.extend([0; 8]);
    }
    let frame_len = frame.len() as u64;
    frame[6..8].copy_from_slice(&header_len.to_le_bytes());
    frame[8..14].copy_from_slice(&frame_len.to_le_bytes()[..6]);
    CompressionDescriptor::read(&frame).expect("the header is valid if this is built with --cfg fuzzing");
    Some(frame)
}

fn split(mut bytes: &[u8]) -> Vec<&[u8]> {
    let mut payloads = Vec::new();
    while let Some(at) =
        bytes.windows(MARKER.len()).position(|window| window[0] == MARKER[0] && window == MARKER)
    {
        payloads.push(&bytes[..at]);
        bytes = &bytes[at + MARKER.len()..];
    }
    payloads.push(bytes);
    payloads
}

/// Our encoders' frames and some golden ones as inputs, each behind `prefix`.
pub fn seeds(registry: &Registry, prefix: &[u8]) -> Vec<Vec<u8>> {
    let seed = |encoded: &Vec<u8>| {
        let input = input_for(registry, encoded);
        let rebuilt = frame(registry, &mut Input(&input)).unwrap();
        assert!(
            input_for(registry, &rebuilt) == input && rebuilt.len() == encoded.len(),
            "a seed lost its frame"
        );
        [prefix, &input].concat()
    };
    [samples::frames(registry, MAX_SEED_LEN), golden_frames(registry)].iter().flatten().map(seed).collect()
}

/// These have the entropy streams that no encoder writes any more, and every number of states.
fn golden_frames(registry: &Registry) -> Vec<Vec<u8>> {
    let files: [&[u8]; 2] = [
        include_bytes!("../../tests/golden/frames/rate-3.gpk"),
        include_bytes!("../../tests/golden/frames/rate-4.gpk"),
    ];
    let mut frames = Vec::new();
    for file in files.into_iter().filter(|_| registry.info("RATE").is_some_and(is_chosen)) {
        let mut archive = ArchiveReader::new(Cursor::new(file)).unwrap();
        let count = archive.names().len();
        for position in 0..count {
            let descriptor = archive.descriptor(position).unwrap();
            if descriptor.compressed_len() <= MAX_SEED_LEN && descriptor.layout().len() <= MAX_ELEMENTS {
                frames.push(archive.frame(position).unwrap().to_vec());
            }
        }
    }
    frames
}

/// The inverse of [`frame`].
fn input_for(registry: &Registry, frame: &[u8]) -> Vec<u8> {
    let descriptor = CompressionDescriptor::read(frame).unwrap();
    let (layout, types): (_, &[TypeEx]) =
        (descriptor.layout(), registry.info(descriptor.codec()).unwrap().types());
    let mut input = format!("{}\n", descriptor.codec()).into_bytes();
    input.push(STAGES.iter().position(|&stage| stage == descriptor.byte_stage()).unwrap() as u8);
    input.push(descriptor.payload_version() - 1);
    input.push(types.iter().position(|&type_ex| type_ex == layout.type_ex()).unwrap() as u8);
    put_shape(&mut input, layout.shape());
    let chunk_len = frame[16..].split_inclusive(|&byte| byte < 0x80).nth(layout.rank()).unwrap();
    put_u24(&mut input, chunk_len.iter().rfold(0, |len, byte| len << 7 | usize::from(byte & 0x7F)));

    let mut payloads: Vec<&[u8]> = if frame[5] & 2 == 0 { vec![&[]] } else { Vec::new() };
    let mut blocks = &frame[Input(&frame[6..]).u16()..];
    while let Some((&len, rest)) = blocks.split_first_chunk() {
        let (payload, rest) = rest.split_at(u32::from_le_bytes(len) as usize);
        payloads.push(payload);
        blocks = &rest[8..];
    }
    input.extend(payloads.join(&MARKER[..]));
    input
}
