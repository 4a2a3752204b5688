use super::kernels::{BLOCK, SYMBOLS};
use super::*;
use crate::entropy::bits::{BitReader, BitWriter};
use crate::simd::Isa;
use crate::simd::random::Random;

const SHIFTS: [u8; CONTEXTS] = [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 1, 2, 2, 3, 3];

/// Two-sided geometric integers, larger from context to context, and a few of any size.
fn sample(blocks: usize, scale: f32) -> (Vec<[i8; BLOCK]>, Vec<[u8; BLOCK]>) {
    let random = Random::new(blocks as u64, 0);
    let context = |i: usize| (random.bits(3 * i) % CONTEXTS as u32) as u8;
    let integer = |i: usize| {
        let mean = scale * (f32::from(context(i)) / 2.0 - 3.0).exp2();
        let magnitude = (0.5 - mean * (1.0 - random.unit(3 * i + 1)).ln()) as i8;
        let bits = random.bits(3 * i + 2);
        (if bits % 5000 < 2 { (bits >> 25) as i8 } else { magnitude }) * [1, -1][bits as usize % 2]
    };
    let block = |block: usize| {
        (
            std::array::from_fn(|i| integer(block * BLOCK + i)),
            std::array::from_fn(|i| context(block * BLOCK + i)),
        )
    };
    (0..blocks).map(block).unzip()
}

/// Fitted rows, and the bits that they predict.
fn fit(integers: &[[i8; BLOCK]], contexts: &[[u8; BLOCK]]) -> ([Row; CONTEXTS], f64) {
    let counts = Counts::new(Isa::Scalar, SHIFTS, (integers, contexts), &vec![1; integers.len()], 1.0);
    let rows = std::array::from_fn(|context| counts.fit(context).0);
    (rows, counts.fixed_bits + f64::from(counts.bits(&Prices::new(&rows)).iter().sum::<f32>()))
}

/// With blocks enough for the bytes alone to decide the number of states.
fn guess(bytes: usize) -> StreamSize {
    StreamSize { bytes, blocks: bytes / 8 }
}

fn write(isa: Isa, tables: &Tables, input: (&[[i8; BLOCK]], &[[u8; BLOCK]]), expected: usize) -> Vec<u8> {
    let mut out = vec![0xA5; max_len(input.0.len())];
    let mut coder = StreamCoder::default();
    coder.start(input.0.len(), guess(expected)).unwrap();
    for piece in input.0.chunks(37).zip(input.1.chunks(37)).rev() {
        coder.prepend(isa, tables, piece, [&[]; 2]);
    }
    let len = coder.finish(isa, tables, &mut out);
    out[..len].to_vec()
}

#[test]
fn streams_come_back_whatever_the_tables_and_the_guess() {
    let fitted = |scale| {
        let (integers, contexts) = sample(200, scale);
        Tables::new(fit(&integers, &contexts).0, SHIFTS)
    };
    for tables in [0.0, 1.0, 1000.0].map(fitted) {
        for (blocks, scale) in [(1, 1.0), (3, 1000.0), (40, 0.0), (150, 0.02), (150, 1.0)] {
            let (integers, contexts) = sample(blocks, scale);
            for expected in [0, 200, 600, 3000, 9000, 1 << 20] {
                let stream = write(Isa::Scalar, &tables, (&integers, &contexts), expected);
                for isa in Isa::available() {
                    assert_eq!(write(isa, &tables, (&integers, &contexts), expected), stream);
                    let (mut decoded, bytes) = (vec![[9; BLOCK]; blocks], [&stream[..], &[1, 2, 3]].concat());
                    let rest = StreamCoder::default().read(
                        (isa, Default::default()),
                        (&tables, StreamLayout::Split),
                        (&mut decoded, &contexts),
                        &bytes,
                    );
                    assert!(rest.unwrap() == [1, 2, 3] && decoded == integers);
                }
            }
        }
    }
}

#[test]
fn counts_predict_the_length() {
    for (blocks, scale) in [(10, 1.0), (200, 0.1), (200, 1.0), (4000, 0.1), (4000, 1.0)] {
        let (integers, contexts) = sample(blocks, scale);
        let (rows, bits) = fit(&integers, &contexts);
        let expected = bits as usize / 8;
        let len = write(Isa::Scalar, &Tables::new(rows, SHIFTS), (&integers, &contexts), expected).len();
        let miss = len as f64 - bits / 8.0 - guess(expected).overhead();
        assert!(miss.abs() < 4.0 + 0.002 * len as f64, "{miss} bytes off {len}");
    }
}

#[test]
fn a_cut_stream_is_an_error_and_a_changed_one_no_panic() {
    let (integers, contexts) = sample(12, 1.0);
    let (tables, mut decoded) = (Tables::new(fit(&integers, &contexts).0, SHIFTS), integers.clone());
    for (isa, expected) in Isa::available().flat_map(|isa| [0, 3000, 1 << 20].map(|expected| (isa, expected)))
    {
        let mut stream = write(isa, &tables, (&integers, &contexts), expected);
        let mut read = |bytes: &[u8]| {
            let rest = StreamCoder::default().read(
                (isa, Default::default()),
                (&tables, StreamLayout::Split),
                (&mut decoded, &contexts),
                bytes,
            );
            rest.is_ok_and(|rest| rest.is_empty())
        };
        assert!((0..stream.len()).all(|len| !read(&stream[..len])));
        let mut accepted = 0;
        for bit in 0..8 * stream.len() {
            stream[bit / 8] ^= 1 << (bit % 8);
            accepted += usize::from(read(&stream));
            stream[bit / 8] ^= 1 << (bit % 8);
        }
        // Details are stored as they are, so only the frame's checksum guards them.
        assert!(accepted < 6 * stream.len(), "{accepted} of {} flips pass", 8 * stream.len());
    }
}

#[test]
fn rows_are_stored_exactly_and_any_bytes_make_a_sound_one_or_none() {
    let random = Random::new(1, 0);
    let mut sound = 0;
    for case in 0..2000 {
        let bytes: [u8; 16] = std::array::from_fn(|i| (random.bits(16 * case + i) >> (24 + case % 3)) as u8);
        let Ok(row) = read_row(&mut BitReader::new(&bytes)) else { continue };
        assert!(
            row[0] < 255 && row[SYMBOLS - 1] == 255 && row.windows(2).all(|w| w[0] < w[1] || w[1] == 255)
        );
        let mut stored = [0; 32];
        write_row(&row, &mut BitWriter::new(&mut stored));
        assert_eq!(read_row(&mut BitReader::new(&stored)).unwrap(), row);
        sound += 1;
    }
    assert!(sound > 200);
}
