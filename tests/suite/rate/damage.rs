//! Payloads that are wrong under checksums that are right.

use gradpack::{ErrorKind, SimdLevel};

use super::*;
use crate::exact::{forged, payloads};
use crate::frames::forge;
use crate::lowrank::outer_products;

/// Short frames that between them have every part of both formats, and every way of starting a stream.
fn varied_frames() -> Vec<Vec<u8>> {
    let mut factored = outer_products(1, [40, 50], &[1.0, 0.3]);
    factored.iter_mut().zip(gaussian(2, 2000, 0.02)).for_each(|(value, noise)| *value += noise);
    (factored[5], factored[77]) = (0.0, 0.0);
    let mut outlying = uneven(3, [70, 90]);
    outlying[1000] = 1e20;
    let signs: Vec<f32> = gaussian(4, 3000, 1.0).into_iter().map(f32::signum).collect();
    let mut sparse = vec![0.0; 300_000];
    sparse[131_000..131_200].copy_from_slice(&signs[..200]);
    vec![
        compress("RATE:bits=3,rank=2", &factored, &[40, 50]),
        compress("RATE:bits=6", &outlying, &[70, 90]),
        compress("RATE:bits=2,rounding=stochastic", &gaussian(4, 3000, 1.0), &[3000]),
        compress("RATE:max_error=1e-3", &sparse, &[300_000]),
        compress("RATE:bits=2", &factored.iter().map(|value| value + 9.0).collect::<Vec<_>>(), &[2000]),
        compress("RATE:bits=2", &signs, &[3000]),
        compress("LOWRANK:rank=1", &factored, &[40, 50]),
    ]
}

#[test]
fn damage_is_refused_or_read_alike_at_every_level() {
    let mut cx = context();
    for frame in varied_frames() {
        let mut sum = vec![1.0; decompress(&frame).len()];
        for (index, range) in payloads(&frame).into_iter().enumerate() {
            let mut refused = 0;
            for at in (0..range.len())
                .filter(|at| *at < 120 && sum.len() < 10_000 || at % 29 == 0)
                .collect::<Vec<_>>()
            {
                let damaged = forged(&frame, index, |payload| payload[at] ^= [0xFF, 1, 0x12, 0x80][at % 4]);
                let outcomes = SimdLevel::available().map(|level| {
                    cx.set_simd(level).unwrap();
                    let values = REGISTRY.decompress(&damaged, &mut cx).map(|tensor| floats(&tensor));
                    let canonical = |value: f32| (!value.is_nan()).then_some(value.to_bits());
                    values
                        .map(|values| values.into_iter().map(canonical).collect::<Vec<_>>())
                        .map_err(|e| e.kind())
                });
                let outcomes: Vec<_> = outcomes.collect();
                assert!(outcomes.iter().all(|outcome| *outcome == outcomes[0]), "levels differ on byte {at}");
                if outcomes[0].is_err() {
                    assert!(REGISTRY.accumulate(&damaged, &mut sum, 1.0, &mut cx).is_err());
                    assert!(sum.iter().all(|&value| value == 1.0), "damage at byte {at} reached the sum");
                    refused += 1;
                }
                // Patches run to the end of a payload, so a cut may fall between two.
                let cut =
                    REGISTRY.decompress(&forged(&frame, index, |payload| payload.truncate(at)), &mut cx);
                assert!(at + 16 > range.len() || cut.is_err_and(|error| error.kind() == ErrorKind::Corrupt));
            }
            assert!(refused > 0 || range.is_empty());
        }
    }
}

#[test]
fn counts_that_the_frame_cannot_back_are_refused_before_they_are_worked_through() {
    let frame = compress("RATE:bits=2", &gaussian(1, 6400, 1.0), &[64, 100]);
    let assert_refused = |frame: &[u8], (first, step, rest, cause): (u8, f32, &[u8], &str)| {
        let payload = [&[first][..], &step.to_le_bytes(), &[0], rest].concat();
        let frame = forged(frame, 0, |old| *old = payload.clone());
        assert_fails(REGISTRY.decompress(&frame, &mut context()), cause);
    };
    let interleaved = with_version(&frame, 2);
    assert_refused(&interleaved, (0x8C, 1.0, &[], "unknown mode"));
    assert_refused(&interleaved, (0x80, 1.0, &[0x13, 0x07], "damaged header"));
    let huge = [0x80, 0x80, 0x80, 0x80, 0x80, 1];
    for case in [
        (0x7F, 1.0, &[][..], "unknown mode"),
        (3, f32::INFINITY, &[], "is not finite"),
        (3, 1.0, &[], "unknown mode"),
        (0x80, f32::NAN, &[], "is no step"),
        (0xA0, 1.0, &huge, "cannot hold 34359738368 columns"),
        (0xA0, 1.0, &[&[0x81, 50][..], &[0xFF; 1000]].concat(), "cannot hold 6401 columns"),
        (0x90, 1.0, &[1], "only one symbol"),
        (0x90, 1.0, &[0xE3, 0x1F], "do not add up"),
        (0xC0, 1.0, &[7, 1], "no matrix of 7 columns"),
        (0xC0, 1.0, &[100, 40], "factors of rank 40"),
        (0x80, 1.0, &[0, 0, 0x80, 0, 0, 0, 0], "runs for 100 blocks"),
        (0x80, 1.0, &[0x7F], "level of 63"),
        (0x80, 1.0, &[0x13, 0, 0, 0], "ends before its last integer"),
        (0x80, 1.0, &[0x01, 0x80, 0x64], "past the chunk's 6400 elements"),
    ] {
        assert_refused(&frame, case);
        assert_refused(&interleaved, case);
    }
}

fn with_version(frame: &[u8], version: u8) -> Vec<u8> {
    forge(frame, None, |header| {
        let name = header.windows(4).position(|bytes| bytes == b"RATE").unwrap();
        header[name - 2] = version;
    })
}
