//! The registry, descriptors, and what frames refuse.

use gradpack::{CompressionDescriptor, ErrorKind, Registry, SimdLevel, TensorView, TypeEx};

use crate::common::*;

#[test]
fn descriptors_take_any_case_spacing_and_number_spelling() {
    for (typed, canonical) in [
        (" float 16\t", "FLOAT16"),
        ("Float16 : Scale = AUTO,", "FLOAT16:scale=auto"),
        ("threshold:threshold=1e+3+ zstd:level=+3", "THRESHOLD:threshold=1000+ZSTD:level=3"),
        ("THRESHOLD:threshold=.1E-6", "THRESHOLD:threshold=1e-7"),
        ("topk:values=sign,k=1e3", "TOPK:k=1000,values=SIGN"),
        ("noop+lz4", "LZ4"),
        ("zstd:level=-1", "ZSTD:level=-1"),
    ] {
        assert_eq!(compressor(typed).to_string(), canonical);
    }
}

#[test]
fn bad_descriptors_name_the_cause_and_what_is_valid() {
    for (descriptor, cause) in [
        ("", "the codecs are NOOP"),
        ("FLOAT17", "unknown codec \"FLOAT17\""),
        ("FLOAT16\u{1b}[2J", "\\u{1b}"),
        ("TOPK:ration=0.1", "no key \"ration\"; its keys are ratio, k, values"),
        ("NOOP:level=1", "takes none"),
        ("TOPK ratio=0.1", "needs a colon"),
        ("TOPK:ratio=2", "a number from 1e-12 to 1, not \"2\""),
        ("TOPK:ratio=nan", "not \"nan\""),
        ("TOPK:ratio=0,01", "decimals take a point"),
        ("TOPK:k=1.5", "a whole number"),
        ("TOPK:k=1,K=2", "twice"),
        ("TOPK:k=1,ratio=0.5", "not both"),
        ("THRESHOLD:threshold=0", "threshold to be a number"),
        ("FLOAT16:scale=yes", "one of none, auto"),
        ("FLOAT16+TOPK", "the byte stages are LZ4, ZSTD, GZIP"),
        ("LZ4+FLOAT16", "must come last"),
        ("FLOAT16+LZ4+ZSTD", "more than one"),
        (&" ".repeat(1025), "limit of 1024"),
    ] {
        assert_fails(REGISTRY.compressor(descriptor), cause);
    }
}

#[test]
fn the_default_codec_is_float16_until_set() {
    let (mut registry, mut cx) = (Registry::new(), context());
    let input = TensorView::from_slice(&[1.0f32; 1000]);
    let frame = registry.compress_default(&input, &mut cx).unwrap();
    assert_eq!(CompressionDescriptor::read(&frame).unwrap().codec(), "FLOAT16");
    assert!(frame.len() <= 2000 + 48, "{} bytes of overhead", frame.len() - 2000);
    assert_fails(registry.set_default_codec("FLOAT17"), "unknown codec");
    assert_eq!(registry.default_codec(), "FLOAT16");
    registry.set_default_codec("bfloat16+lz4").unwrap();
    let descriptor =
        CompressionDescriptor::read(&registry.compress_default(&input, &mut cx).unwrap()).unwrap();
    assert_eq!((descriptor.codec(), descriptor.byte_stage()), ("BFLOAT16", Some("LZ4")));
}

#[test]
fn wrong_buffers_and_settings_are_named() {
    let (frame, mut cx) = (compress("FLOAT16", &[1.0; 6], &[2, 3]), context());
    assert_fails(
        REGISTRY.decompress_into(&frame, &mut [0f32; 5], &mut cx),
        "takes 24 bytes, but the buffer has 20",
    );
    assert_fails(REGISTRY.decompress_into(&frame, &mut [0i32; 6], &mut cx), "holds FLOAT, not INT32");
    assert_fails(REGISTRY.accumulate(&frame, &mut [0.0; 7], 1.0, &mut cx), "has 6 elements");
    assert_fails(
        REGISTRY.mean(&[&frame, &compress("NOOP", &[1.0; 6], &[3, 2])], &mut [0.0; 6], &mut cx),
        "shape",
    );
    assert_fails(REGISTRY.mean(&[&frame; 0], &mut [], &mut cx), "no frames");
    assert_fails(REGISTRY.decompress(b"PK\x03\x04 a zip file", &mut cx), "not a gradpack frame");
    assert_fails(
        REGISTRY.compress(&TensorView::from_slice(&[1i64]), "FLOAT16", &mut cx),
        "does not take INT64",
    );
    assert_fails(cx.set_threads(0), "from 1 to");
    let lacking = [SimdLevel::Avx2, SimdLevel::Neon]
        .into_iter()
        .find(|&level| SimdLevel::available().all(|has| has != level));
    assert_fails(cx.set_simd(lacking.unwrap()), "this CPU lacks");
    cx.set_max_bytes(23);
    assert_eq!(REGISTRY.decompress(&frame, &mut cx).unwrap_err().kind(), ErrorKind::Limit);
}

#[test]
fn a_buffer_need_only_fit_the_frame() {
    let values = gaussian(1, 200_000, 1.0);
    for compressor in every_compressor() {
        let (input, mut cx) = (TensorView::new(&values, &[400, 500]).unwrap(), context());
        let frame = compressor.compress(&input, &mut cx).unwrap();
        let mut buffer = vec![0; frame.len()];
        assert_eq!(compressor.compress_into(&input, &mut buffer, &mut cx).unwrap(), frame.len());
        assert!(buffer == frame, "{compressor}");
        cx.set_threads(2).unwrap();
        let short = &mut buffer[..frame.len() - 1];
        assert_fails(
            compressor.compress_into(&input, short, &mut cx),
            &format!("takes {} bytes", frame.len()),
        );
        assert_fails(REGISTRY.decompress(&buffer, &mut cx), "not a gradpack frame");
    }
}

#[test]
fn swapped_chunks_are_noticed() {
    let mut frame = compress("NOOP", &gaussian(1, 2 << 16, 1.0), &[2 << 16]);
    let (block, end) = (4 * 65536 + 12, frame.len());
    frame[end - 2 * block..].rotate_left(block);
    assert_fails(REGISTRY.decompress(&frame, &mut context()), "chunk 0 of the NOOP frame: checksum mismatch");
}

/// Rewrites a frame's header, less its checksum, and makes its lengths and checksum right again.
pub fn forge(frame: &[u8], body: Option<&[u8]>, edit: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
    let header_len = usize::from(u16::from_le_bytes([frame[6], frame[7]]));
    let (mut header, body) = (frame[..header_len - 4].to_vec(), body.unwrap_or(&frame[header_len..]));
    edit(&mut header);
    let header_len = header.len() + 4;
    header[6..8].copy_from_slice(&(header_len as u16).to_le_bytes());
    header[8..14].copy_from_slice(&((header_len + body.len()) as u64).to_le_bytes()[..6]);
    let checksum = twox_hash::XxHash3_64::oneshot(&header) as u32;
    [&header[..], &checksum.to_le_bytes(), body].concat()
}

fn first_chunk(payload: &[u8]) -> Vec<u8> {
    let checksum = twox_hash::XxHash3_64::oneshot(payload).wrapping_add(1);
    [&(payload.len() as u32).to_le_bytes()[..], payload, &checksum.to_le_bytes()].concat()
}

#[test]
fn extensions_are_skipped_and_unknown_features_refused() {
    let (frame, mut cx) = (compress("NOOP", &[1.0, 2.0], &[2]), context());
    assert_eq!(decompress(&forge(&frame, None, |header| header.extend(b"from a later release"))), [1.0, 2.0]);
    for (at, byte, cause) in [
        (4, 2, "format version 2"),
        (5, 0x80, "features"),
        (14, 99, "element type 99"),
        (15, 33, "rank 33"),
        (18, 2, "payload version 2"),
    ] {
        assert_fails(REGISTRY.decompress(&forge(&frame, None, |header| header[at] = byte), &mut cx), cause);
    }
}

#[test]
fn a_malformed_payload_with_valid_checksums_leaves_the_accumulator() {
    let frame = compress("TOPK:k=1", &[0.0, 0.0, 7.0], &[3]);
    // One entry, marked at position 3 of 3.
    let payload = [&[1, 0b1000, TypeEx::Float as u8][..], &7f32.to_le_bytes()].concat();
    let mut sum = [1.0; 3];
    assert_fails(
        REGISTRY.accumulate(
            &forge(&frame, Some(&first_chunk(&payload)), |_| ()),
            &mut sum,
            1.0,
            &mut context(),
        ),
        "position",
    );
    assert_eq!(sum, [1.0; 3]);
}

pub fn tebibyte_frame() -> Vec<u8> {
    forge(&compress("TOPK", &[1.0], &[1]), None, |header| {
        drop(header.splice(16..17, [0x80, 0x80, 0x80, 0x80, 0x80, 8]))
    })
}

/// Deflate blocks that more may follow.
pub fn deflated(bytes: &[u8]) -> Vec<u8> {
    let mut blocks = Vec::with_capacity(1 << 16);
    flate2::Compress::new(flate2::Compression::best(), false)
        .compress_vec(bytes, &mut blocks, flate2::FlushCompress::Full)
        .unwrap();
    blocks
}

/// Frames of 100 bytes whose zstd or gzip stage holds 1 GiB, and why each is refused.
pub fn stage_bombs() -> Vec<(Vec<u8>, &'static str)> {
    // Both formats let streams of a mebibyte of zeros follow one another.
    let (zeros, mut bombs) = (vec![0; 1 << 20], Vec::new());
    for (stage, stream) in [("ZSTD", zstd::bulk::compress(&zeros, 1).unwrap()), ("GZIP", deflated(&zeros))] {
        let (frame, stream) = (compress(stage, &[0.0; 25], &[25]), stream.repeat(1024));
        let stream_len =
            [stream.len() as u8 | 0x80, (stream.len() >> 7) as u8 | 0x80, (stream.len() >> 14) as u8];
        for (declared, cause) in
            [(&[100][..], "does not decode to 100 bytes"), (&[0x80, 0x80, 0x80, 0x80, 4], "limit")]
        {
            let body = first_chunk(&[&[1], declared, &stream_len, &stream].concat());
            bombs.push((forge(&frame, Some(&body), |_| ()), cause));
        }
    }
    bombs
}

/// Also run under a 256 MiB cap on memory by `scripts/check-limits`.
#[test]
fn bombs_are_refused_before_memory_is_taken() {
    let (tebibyte, mut cx) = (tebibyte_frame(), context());
    assert_eq!(CompressionDescriptor::read(&tebibyte).unwrap().original_len(), 1 << 40);
    assert_fails(REGISTRY.decompress(&tebibyte, &mut cx), "above the limit");
    cx.set_max_bytes(u64::MAX);
    assert_fails(REGISTRY.decompress(&tebibyte, &mut cx), "cut short");
    stage_bombs().iter().for_each(|(bomb, cause)| assert_fails(REGISTRY.decompress(bomb, &mut cx), cause));
}

#[test]
#[ignore = "takes 4 GiB"]
fn more_than_two_to_the_31_elements_round_trip() {
    let len = (1 << 31) + 1;
    let (mut bytes, mut cx) = (vec![0u8; len], context());
    // 1.0, -2.0 and 3.0 in E4M3.
    (bytes[5], bytes[1 << 30], bytes[len - 1]) = (0x38, 0xC0, 0x44);
    let input = TensorView::from_bytes(&bytes, TypeEx::E4m3, &[len]).unwrap();
    for descriptor in ["LZ4", "EXACT", "TOPK:k=3"] {
        let frame = REGISTRY.compress(&input, descriptor, &mut cx).unwrap();
        assert!(REGISTRY.decompress(&frame, &mut cx).unwrap().as_bytes() == bytes, "{descriptor}");
    }
}

#[test]
#[ignore = "needs ../shared"]
fn shared_byte_stages_gain_from_planes() {
    let tensors = shared_gradients("gpt2-f32");
    for (descriptor, least) in [("LZ4", 1.06), ("ZSTD", 1.17)] {
        let compressed = |tensor: &gradpack::Tensor| {
            REGISTRY.compress(&tensor.view(), descriptor, &mut context()).unwrap().len()
        };
        let ratio = tensors.iter().map(|t| t.as_bytes().len()).sum::<usize>() as f64
            / tensors.iter().map(compressed).sum::<usize>() as f64;
        println!("{descriptor}: {ratio:.4}");
        assert!(ratio >= least);
    }
}
