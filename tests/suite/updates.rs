//! Frames against a base.

use std::io::Cursor;
use std::path::Path;

use gradpack::{
    ArchiveReader, ArchiveWriter, CompressionDescriptor, SimdLevel, Tensor, TensorView, TypeEx, bf16,
};
use twox_hash::XxHash3_64;

use crate::common::*;

/// Bell-shaped weights before and after a bell-shaped step of `rate` times their size.
fn versions(type_ex: TypeEx, len: usize, rate: f32) -> [Tensor; 2] {
    let size = if type_ex.is_float() { 0.25 } else { 40.0 };
    let old = gaussian(1, len, size);
    let new: Vec<_> = gaussian(2, len, size * rate).iter().zip(&old).map(|(step, x)| x + step).collect();
    [old, new].map(|values| tensor(&values, type_ex, &[len]))
}

fn update(descriptor: &str, [old, new]: &[Tensor; 2]) -> Vec<u8> {
    compressor(descriptor).compress_against(&new.view(), &old.view(), &mut context()).unwrap()
}

fn applied(frame: &[u8], base: &Tensor) -> Tensor {
    let mut weights = base.clone();
    REGISTRY.apply(frame, weights.as_bytes_mut(), &mut context()).unwrap();
    assert!(REGISTRY.decompress_against(frame, &base.view(), &mut context()).unwrap() == weights);
    weights
}

/// The length of an update that was shown to be exact.
fn exact_len(pair: &[Tensor; 2]) -> usize {
    let frame = update("EXACT", pair);
    assert!(applied(&frame, &pair[0]) == pair[1], "{}", pair[0].layout());
    frame.len()
}

fn whole_len(tensor: &Tensor) -> usize {
    compressor("EXACT").compress(&tensor.view(), &mut context()).unwrap().len()
}

/// Every so many elements get arbitrary bits.
fn scrambled(old: &Tensor, stride: usize) -> Tensor {
    let (mut new, mut words) = (old.clone(), random_words(5));
    let elements = new.as_bytes_mut().chunks_mut(old.layout().type_ex().width()).step_by(stride);
    elements.flatten().for_each(|byte| *byte = words.next().unwrap() as u8);
    new
}

#[test]
fn every_type_comes_back_at_any_share_changed() {
    for &type_ex in TypeEx::ALL {
        for len in [0, 1, 63, 65, 5000, 16_385] {
            for rate in [0.0, 1e-5, 1e-3, 0.1, 3.0] {
                exact_len(&versions(type_ex, len, rate));
            }
            let [old, _] = versions(type_ex, len, 0.0);
            for stride in [1, 3, 1000] {
                exact_len(&[old.clone(), scrambled(&old, stride)]);
                exact_len(&[scrambled(&old, 1), scrambled(&scrambled(&old, 1), stride + 1)]);
            }
        }
    }
}

#[test]
fn the_bytes_depend_on_no_level_thread_count_stride_or_alignment() {
    let [old, new] = versions(TypeEx::Bfloat16, 600 * 500, 1e-4);
    fn matrix(bytes: &[u8]) -> TensorView<'_> {
        TensorView::from_bytes(bytes, TypeEx::Bfloat16, &[600, 500]).unwrap()
    }
    let transposed = matrix(old.as_bytes()).permute(&[1, 0]).unwrap().to_tensor().unwrap();
    let (strided, shifted) = (transposed.view().permute(&[1, 0]).unwrap(), [&[0], old.as_bytes()].concat());
    for descriptor in ["EXACT", "RATE:bits=2"] {
        let (compressor, new) = (compressor(descriptor), matrix(new.as_bytes()));
        let expected = compressor.compress_against(&new, &matrix(old.as_bytes()), &mut context()).unwrap();
        let result = applied(&expected, &old_matrix(&old));
        for (index, level) in SimdLevel::available().enumerate() {
            let mut cx = context();
            cx.set_simd(level).unwrap();
            cx.set_threads(1 + index).unwrap();
            for base in [&strided, &matrix(&shifted[1..])] {
                assert!(compressor.compress_against(&new, base, &mut cx).unwrap() == expected);
                assert!(REGISTRY.decompress_against(&expected, base, &mut cx).unwrap() == result);
            }
            let mut weights = shifted.clone();
            REGISTRY.apply(&expected, &mut weights[1..], &mut cx).unwrap();
            assert!(weights[1..] == *result.as_bytes());
        }
    }
    fn old_matrix(old: &Tensor) -> Tensor {
        matrix(old.as_bytes()).to_tensor().unwrap()
    }
}

/// The bytes that a bf16 update takes given the old exponent, tables aside.
fn entropy([old, new]: &[Tensor; 2]) -> f64 {
    let [old, new] = [old, new].map(|tensor| tensor.as_slice::<bf16>().unwrap().iter().map(|x| x.to_bits()));
    let mut pairs: Vec<_> =
        old.zip(new).map(|(old, new)| ((old >> 7) as u8, new.wrapping_sub(old))).collect();
    pairs.sort_unstable();
    let bits = |alike: &[(u8, u16)]| -> f64 {
        let counts = alike.chunk_by(PartialEq::eq).map(|run| run.len() as f64);
        counts.map(|count| count * (alike.len() as f64 / count).log2()).sum()
    };
    pairs.chunk_by(|a, b| a.0 == b.0).map(bits).sum::<f64>() / 8.0
}

#[test]
fn steps_take_little_more_than_their_entropy() {
    for rate in [3e-5, 3e-4, 3e-3, 3e-2] {
        let pair = versions(TypeEx::Bfloat16, 1 << 18, rate);
        let share = exact_len(&pair) as f64 / entropy(&pair);
        assert!(share < 1.1, "{share} times the entropy at a rate of {rate}");
    }
}

#[test]
#[ignore]
fn shared_updates_are_within_a_tenth_of_their_entropy() {
    let read = |name| read_safetensors(&shared(&format!("data/updates/{name}.safetensors")));
    for name in ["near", "step", "far"] {
        let pairs: Vec<[Tensor; 2]> = read("base").into_iter().zip(read(name)).map(Into::into).collect();
        let share =
            pairs.iter().map(exact_len).sum::<usize>() as f64 / pairs.iter().map(entropy).sum::<f64>();
        assert!(share < 1.1, "{name}: {share} times the entropy");
    }
}

#[test]
fn idle_rows_and_unused_low_bits_cost_next_to_nothing() {
    let [old, new] = versions(TypeEx::Bfloat16, 1 << 17, 1e-2);
    let (mut some_rows, dense) = (old.clone(), exact_len(&[old.clone(), new.clone()]));
    let rows = some_rows.as_bytes_mut().chunks_mut(1024).zip(new.as_bytes().chunks(1024));
    rows.step_by(16).for_each(|(row, new)| row.copy_from_slice(new));
    assert!(exact_len(&[old.clone(), some_rows]) < dense / 13);
    let widened = [old, new].map(|narrow| tensor(&floats(&narrow), TypeEx::Float, &[1 << 17]));
    assert!(exact_len(&widened) < dense + dense / 50);
}

#[test]
fn master_weights_beat_their_flipped_bits_under_zstd() {
    let pair = versions(TypeEx::Float, 1 << 16, 1e-3);
    let flips = pair[0].as_bytes().iter().zip(pair[1].as_bytes()).map(|(old, new)| old ^ new);
    let plane = |byte| Vec::from_iter(flips.clone().skip(byte).step_by(4));
    let peer: usize = (0..4).map(|byte| zstd::bulk::compress(&plane(byte), 3).unwrap().len()).sum();
    assert!(exact_len(&pair) < peer);
}

#[test]
fn an_unchanged_tensor_costs_its_header() {
    let pair = versions(TypeEx::Float, 300_000, 0.0);
    for descriptor in ["EXACT", "ZSTD", "RATE:bits=2"] {
        let frame = update(descriptor, &pair);
        assert_eq!(frame.len(), usize::from(frame[6]));
        assert!(applied(&frame, &pair[0]) == pair[1]);
    }
}

#[test]
fn an_unrelated_base_costs_only_its_hashes() {
    let len = 100_000;
    let sparse = |seed| gaussian(seed, len, 1.0).iter().map(|&x| if x > 2.5 { x } else { 0.0 }).collect();
    let kinds: [&dyn Fn(u64) -> Vec<f32>; 3] =
        [&|seed| gaussian(seed, len, 9.0), &sparse, &|seed| vec![seed as f32; len]];
    for type_ex in [TypeEx::Bfloat16, TypeEx::Float, TypeEx::Int8] {
        for (old, new) in kinds.iter().flat_map(|old| kinds.iter().map(move |new| (old(1), new(2)))) {
            let pair = [old, new].map(|values| tensor(&values, type_ex, &[len]));
            assert!(exact_len(&pair) <= whole_len(&pair[1]) + 17);
        }
    }
}

#[test]
fn a_base_of_another_shape_or_type_is_not_used() {
    let [old, new] = versions(TypeEx::Float, 100, 1e-3);
    for base in
        [tensor(&floats(&old), TypeEx::Float, &[10, 10]), tensor(&floats(&old), TypeEx::Double, &[100])]
    {
        let frame = update("EXACT", &[base.clone(), new.clone()]);
        assert!(REGISTRY.decompress(&frame, &mut context()).unwrap() == new);
        assert!(REGISTRY.decompress_against(&frame, &base.view(), &mut context()).unwrap() == new);
    }
}

#[test]
fn every_lossy_codec_codes_the_difference() {
    for compressor in every_compressor().into_iter().filter(|compressor| compressor.is_lossy()) {
        let [old, new] =
            versions(TypeEx::Float, 4096, 0.1).map(|it| tensor(&floats(&it), TypeEx::Float, &[64, 64]));
        let difference: Vec<_> = floats(&new).iter().zip(floats(&old)).map(|(new, old)| new - old).collect();
        let decoded = decompress(&compress(&compressor.to_string(), &difference, &[64, 64]));
        let expected: Vec<_> = floats(&old).iter().zip(decoded).map(|(old, step)| old + step).collect();
        let frame = update(&compressor.to_string(), &[old.clone(), new]);
        let result = applied(&frame, &old);
        assert!(floats(&result) == expected && applied(&frame, &result) == result, "{compressor}");
    }
}

#[test]
fn errors_do_not_pile_up_when_the_sender_follows_the_receiver() {
    for type_ex in [TypeEx::Float, TypeEx::Bfloat16, TypeEx::Double] {
        let mut weights = gaussian(1, 4096, 1.0);
        let mut held = tensor(&weights, type_ex, &[4096]);
        for step in 0..100 {
            weights.iter_mut().zip(gaussian(2 + step, 4096, 0.05)).for_each(|(x, step)| *x += step);
            held =
                applied(&update("RATE:bits=2", &[held.clone(), tensor(&weights, type_ex, &[4096])]), &held);
        }
        // One step is 27 dB below the weights, and two bits take 9 more.
        assert!(snr_db(&weights, &floats(&held)) > 33.0, "{type_ex}");
    }
}

#[test]
fn infinities_and_nan_survive_a_lossy_update() {
    let pair = |old: &[f32], new: &[f32]| [old, new].map(|values| tensor(values, TypeEx::Float, &[3]));
    let (plain, odd, moved) =
        ([1.0, 2.0, 3.0], [f32::NEG_INFINITY, f32::NAN, 3.0], [f32::NEG_INFINITY, f32::NAN, 4.0]);
    for pair in [pair(&plain, &odd), pair(&odd, &plain), pair(&odd, &moved)] {
        let result = applied(&update("BFLOAT16", &pair), &pair[0]);
        assert_eq!(format!("{:?}", floats(&result)), format!("{:?}", floats(&pair[1])));
    }
}

/// An update of each content.
fn each_content() -> Vec<(Vec<u8>, Tensor)> {
    let cases = [("EXACT", 0.0), ("EXACT", 1e-3), ("QUANT:bits=4", 0.1), ("EXACT", 1e3)];
    let case = |(descriptor, rate)| {
        let pair = versions(TypeEx::Bfloat16, 700, rate);
        (update(descriptor, &pair), pair[0].clone())
    };
    cases.map(case).into()
}

#[test]
fn a_wrong_or_missing_base_is_refused_and_a_retry_is_not() {
    let cx = &mut context();
    for (frame, base) in each_content() {
        let result = applied(&frame, &base);
        assert!(applied(&frame, &result) == result);
        assert_fails(REGISTRY.decompress(&frame, cx), "none was given");
        assert_fails(REGISTRY.mean(&[&frame], &mut [0.0; 700], cx), "none was given");
        assert_fails(
            REGISTRY.decompress_against(&frame, &TensorView::from_slice(&[0u16; 700]), cx),
            "wrong base",
        );
        for bit in (0..8 * 1400).step_by(97) {
            let mut wrong = base.clone();
            wrong.as_bytes_mut()[bit / 8] ^= 1 << (bit % 8);
            let (mut weights, mut out) = (wrong.clone(), [7u8; 1400]);
            assert_fails(REGISTRY.apply(&frame, weights.as_bytes_mut(), cx), "wrong base");
            assert_fails(REGISTRY.decompress_against_into(&frame, &wrong.view(), &mut out, cx), "wrong base");
            assert!(weights == wrong && out == [7; 1400]);
        }
    }
}

#[test]
fn a_damaged_update_leaves_the_weights_as_they_were() {
    let cx = &mut context();
    for (frame, base) in each_content() {
        let mut weights = base.clone();
        for at in 0..frame.len() {
            let mut altered = frame.clone();
            altered[at] ^= 1 << (at % 8);
            assert!(REGISTRY.apply(&altered, weights.as_bytes_mut(), cx).is_err());
            assert!(REGISTRY.apply(&frame[..at], weights.as_bytes_mut(), cx).is_err());
        }
        assert!(weights == base);
    }
}

#[test]
fn so_does_a_malformed_last_chunk_with_a_valid_checksum() {
    let pair = versions(TypeEx::Bfloat16, (1 << 18) + 500, 1e-3);
    let (frame, cx) = (update("EXACT", &pair), &mut context());
    let first = usize::from(frame[6]);
    let start = first + 16 + bytemuck::pod_read_unaligned::<u32>(&frame[first..first + 4]) as usize;
    let (end, mut refused) = (frame.len() - 8, 0);
    for at in start..end {
        let (mut forged, mut weights) = (frame.clone(), pair[0].clone());
        forged[at] ^= 1 << (at % 8);
        let checksum = XxHash3_64::oneshot(&forged[start..end]).wrapping_add(2);
        forged[end..].copy_from_slice(&checksum.to_le_bytes());
        if REGISTRY.apply(&forged, weights.as_bytes_mut(), cx).is_err() {
            assert!(weights == pair[0]);
            refused += 1;
        }
    }
    assert!(refused > (end - start) / 3);
}

#[test]
fn a_buffer_need_only_hold_the_frame() {
    for (descriptor, rate) in [("EXACT", 0.0), ("EXACT", 1e-3), ("EXACT", 1e3), ("FLOAT16", 0.1)] {
        let pair = versions(TypeEx::Bfloat16, 3000, rate);
        let (frame, [old, new]) = (update(descriptor, &pair), pair.each_ref().map(Tensor::view));
        let write =
            |out: &mut [u8]| compressor(descriptor).compress_against_into(&new, &old, out, &mut context());
        let mut out = vec![1; frame.len()];
        assert!(write(&mut out).unwrap() == frame.len() && out == frame);
        assert_fails(write(&mut out[..frame.len() - 1]), "the buffer has");
        assert!(CompressionDescriptor::read(&out).is_err());
    }
}

/// The file whose steps have this payload version.
fn golden_path(version: u8) -> std::path::PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/golden/updates/frames-{version}.gpk"))
}

fn latest_steps_version() -> u8 {
    let frame = update("EXACT", &versions(TypeEx::Bfloat16, 600, 0.01));
    CompressionDescriptor::read(&frame).unwrap().payload_version()
}

#[test]
fn golden_updates_give_the_results_that_they_name() {
    (1..=latest_steps_version()).for_each(check_goldens);
}

fn check_goldens(version: u8) {
    let file = std::fs::read(golden_path(version)).unwrap();
    let (mut archive, mut cx) = (ArchiveReader::new(Cursor::new(file)).unwrap(), context());
    let count = archive.names().len();
    for level in SimdLevel::available() {
        cx.set_simd(level).unwrap();
        for position in (0..count).step_by(2) {
            let mut weights = REGISTRY.decompress(archive.frame(position).unwrap(), &mut cx).unwrap();
            REGISTRY.apply(archive.frame(position + 1).unwrap(), weights.as_bytes_mut(), &mut cx).unwrap();
            let pieces = weights.as_bytes().chunks(16_384 * weights.layout().type_ex().width());
            let terms = pieces
                .zip((1u64..).step_by(2))
                .map(|(piece, odd)| XxHash3_64::oneshot(piece).wrapping_mul(odd));
            assert_eq!(
                Some(terms.fold(0, u64::wrapping_add)),
                archive.descriptor(position + 1).unwrap().result_hash()
            );
        }
    }
}

#[test]
#[ignore]
fn add_missing_goldens() {
    let Ok(file) = std::fs::File::create_new(golden_path(latest_steps_version())) else { return };
    let mut archive = ArchiveWriter::new(file, "", &[]).unwrap();
    let mut add = |name: &str, descriptor: &str, pair: [Tensor; 2]| {
        let name = format!("{descriptor} {} {name}", pair[0].layout().type_ex());
        let base = REGISTRY.compress(&pair[0].view(), "ZSTD", &mut context()).unwrap();
        archive.add(&format!("{name} base"), &base).unwrap();
        archive.add(&name, &update(descriptor, &pair)).unwrap();
    };
    for &type_ex in TypeEx::ALL {
        let [old, new] = versions(type_ex, 600, 0.01);
        add("moved", "EXACT", [old, scrambled(&new, 100)]);
        if type_ex.is_float() {
            add("moved", "QUANT:bits=4+ZSTD", versions(type_ex, 100, 0.2));
        }
    }
    let overflowed = [[1.0, 2.0, 3.0], [1.0, f32::NAN, f32::INFINITY]];
    add("overflowed", "BFLOAT16", overflowed.map(|values| tensor(&values, TypeEx::Float, &[3])));
    add("unchanged", "EXACT", versions(TypeEx::Float, 10, 0.0));
    add("unrelated", "EXACT", versions(TypeEx::Bfloat16, 300, 1e3));
    add("moved", "RATE:bits=2", versions(TypeEx::Bfloat16, 1000, 0.1));
    let narrow = versions(TypeEx::Bfloat16, 3000, 2e-3).map(|version| floats(&version));
    add("narrow", "EXACT", narrow.each_ref().map(|values| tensor(values, TypeEx::Float, &[3000])));
    let decayed: Vec<_> = narrow[0].iter().map(|x| x * 0.9999).collect();
    add(
        "decayed",
        "EXACT",
        [&narrow[0], &decayed].map(|values| tensor(&values[..500], TypeEx::Float, &[500])),
    );
    let mut rows = [narrow[0].repeat(180), narrow[0].repeat(180)];
    [0, 9000, 534_000].into_iter().for_each(|start| rows[1][start..][..3000].copy_from_slice(&narrow[1]));
    add("rows", "EXACT", rows.map(|values| tensor(&values, TypeEx::Bfloat16, &[180, 3000])));
    archive.finish().unwrap();
}
