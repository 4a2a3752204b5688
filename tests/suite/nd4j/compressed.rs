use std::io::{Read, Write};

use gradpack::ErrorKind::{Corrupt, Limit, Unsupported};
use gradpack::nd4j::{Algorithm, CompressionDescriptor, Header};
use gradpack::{TypeEx, f16};

use super::*;
use crate::tensor::refused;

fn payload<T: Element>(algorithm: Algorithm, values: &[T]) -> Vec<u8> {
    vector(values, Container::Stream, Era::MixedDataTypes)
        .compress(algorithm)
        .unwrap()
        .payload()
        .unwrap()
        .to_vec()
}

fn halves<T: Element>(algorithm: Algorithm, values: &[T]) -> Vec<u16> {
    payload(algorithm, values).as_chunks().0.iter().map(|bytes| u16::from_le_bytes(*bytes)).collect()
}

/// A stream of `count` floats, with the payload's length as `declared_len`.
fn stream(mode: &str, codec: &str, count: i64, declared_len: usize, payload: &[u8]) -> Vec<u8> {
    let (options, ordinal) = if mode == MIXED { (8192, vec![0, 0, 0, 1]) } else { (0, vec![]) };
    let header = stream_header(mode, &[1, count, 1, options, 1, 99], declared_len as i64, "COMPRESSED");
    let sizes = [declared_len as i64, 4 * count, count].map(i64::to_be_bytes).concat();
    [header, name(codec), sizes, ordinal, payload.to_vec()].concat()
}

fn descriptor(lossy: i32, algorithm: i32, sizes: [i64; 4]) -> Vec<u8> {
    [[lossy, algorithm].map(i32::to_le_bytes).concat(), sizes.map(i64::to_le_bytes).concat()].concat()
}

fn gzip(parts: &[&[u8]]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::best());
    encoder.write_all(&parts.concat()).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn casts_give_the_items_of_nd4j_without_its_faults() {
    let (nan, infinity) = (f32::NAN, f32::INFINITY);
    let float8 =
        [1.0, -2.5, 0.2, 0.1, 0.007_812_5, 15.75, 15.5, 0.25, 0.015_625, nan, 17.0, 32.0, 100.0, 1e-5];
    assert_eq!(
        payload(Algorithm::Float8, &float8),
        [0x30, 0xC4, 0x0D, 6, 0, 0x70, 0x6F, 0x10, 1, 0x7F, 0x70, 0x70, 0x70, 0]
    );
    assert_eq!(
        halves(Algorithm::Float16, &[65520.0, 65519.0, -(2f32.powi(-25)), 2f32.powi(-24)]),
        [0x7C00, 0x7BFF, 0x8000, 1]
    );

    let values = [-3.7, 1005.0, 0.99, -0.99, nan, infinity, 3e9, -3e9];
    assert_eq!(
        payload(Algorithm::Int8, &values),
        [-3i8, 127, 0, 0, 0, 127, 127, -128].map(|item| item as u8)
    );
    assert_eq!(payload(Algorithm::Uint8, &values), [0, 255, 0, 0, 0, 255, 255, 0]);
    assert_eq!(
        halves(Algorithm::Int16, &values),
        [-3i16, 1005, 0, 0, 0, 32767, 32767, -32768].map(|item| item as u16)
    );
}

#[test]
fn doubles_are_first_rounded_to_floats() {
    assert_eq!(halves(Algorithm::Float16, &[1.0 + 2f64.powi(-11) + 2f64.powi(-40)]), [0x3C00]);
    assert_eq!(payload(Algorithm::Int8, &[3.0 - 1e-12f64]), [3]);
    assert_eq!(payload(Algorithm::Noop, &[0.1f64]), 0.1f64.to_le_bytes());
}

#[test]
fn compressed_files_have_the_bytes_of_their_era() {
    let (items, floats) = ([0x00, 0x3C, 0x00, 0xC1], [1.0f32, -2.5]);
    let sizes = descriptor(1, 1, [8, 4, 2, 4]);
    let (old, new) = ([1, 2, 1, 0, 1, 99], [1, 2, 1, 8192, 1, 99]);
    let files = [
        (Container::Stream, Era::JavaCpp, stream("JAVACPP", "FLOAT16", 2, 4, &items)),
        (Container::Stream, Era::MixedDataTypes, stream(MIXED, "FLOAT16", 2, 4, &items)),
        (Container::BinarySerde, Era::JavaCpp, [&serde_header(4, &old, 4), &sizes, &items[..]].concat()),
        (Container::BinarySerde, Era::LongShape, [&serde_header(4, &old, 8), &sizes, &items[..]].concat()),
        (
            Container::BinarySerde,
            Era::MixedDataTypes,
            [&serde_header(10, &new, 8), &sizes, &[1, 0, 0, 0][..], &items].concat(),
        ),
    ];
    for (container, era, file) in files {
        let plain = vector(&floats, container, era);
        assert_eq!(written(&plain.compress(Algorithm::Float16).unwrap()), file);
        let array = read(&[&file]).unwrap();
        assert_eq!((values(&array), written(&array)), (floats.to_vec(), file));
        assert_eq!(written(&array.uncompressed()), written(&plain));
    }
    // The count's width and the type ordinal go by the data record's own mode.
    assert_eq!(values::<f32>(&read(&[&stream("LONG_SHAPE", "float16", 2, 4, &items)]).unwrap()), floats);
}

#[test]
fn every_compressor_keeps_the_type_and_strides_in_every_era() {
    fn check<T: Element>(elements: [T; 4]) {
        let transposed = TensorView::new(&elements, &[2, 2]).unwrap().permute(&[1, 0]).unwrap();
        for (container, era) in CONTAINERS.into_iter().flat_map(|container| ERAS.map(|era| (container, era)))
        {
            let header = Header::new(&transposed.shape_info(), container, era).unwrap();
            let plain = Array::with_header(&transposed, header).unwrap();
            for &algorithm in Algorithm::ALL {
                let compressed = if algorithm == Algorithm::Threshold {
                    plain.compress_threshold(3.0)
                } else {
                    plain.compress(algorithm)
                };
                if (algorithm, container) == (Algorithm::Threshold, Container::BinarySerde) {
                    refused(compressed, Unsupported, "no ordinal for THRESHOLD");
                    continue;
                }
                let file = written(&compressed.unwrap());
                let array = read(&[&file]).unwrap();
                assert_eq!(array.header().compression().unwrap().algorithm(), algorithm);
                assert_eq!(
                    (array.buffer().as_slice().unwrap(), values(&array)),
                    (&elements[..], values::<T>(&plain))
                );
                assert_eq!(written(&array), file);
            }
        }
    }
    let floats = [3.0, 3.0, 0.0, 3.0];
    check(floats);
    check(floats.map(f64::from));
    check(floats.map(f16::from_f32));
}

#[test]
fn descriptors_have_40_or_44_bytes() {
    let described = CompressionDescriptor::new(Algorithm::Gzip, TypeEx::Float16, 1 << 33, 77).unwrap();
    let short = descriptor(0, 2, [1 << 34, 77, 1 << 33, 2]);
    let long = [&short[..], &[2, 0, 0, 0]].concat();
    for (era, bytes) in ERAS.into_iter().zip([&short, &short, &long]) {
        assert_eq!(&described.to_bytes(era).unwrap(), bytes);
        assert_eq!(CompressionDescriptor::from_bytes(bytes).unwrap(), described);
    }
    let parse =
        |lossy, algorithm, sizes| CompressionDescriptor::from_bytes(&descriptor(lossy, algorithm, sizes));
    let names: Vec<_> =
        (0..7).map(|ordinal| parse(1, ordinal, [8, 2, 2, 4]).unwrap().algorithm().name()).collect();
    assert_eq!(names, ["FLOAT8", "FLOAT16", "GZIP", "INT8", "INT16", "NOOP", "UINT8"]);
    assert_eq!(" unit8 ".parse::<Algorithm>().unwrap(), Algorithm::Uint8);
    assert!(Algorithm::Threshold.is_lossy());

    refused("FP16".parse::<Algorithm>(), gradpack::ErrorKind::InvalidInput, "\"FP16\"");
    refused(parse(1, 7, [8, 2, 2, 4]), Unsupported, "compressor 7");
    refused(parse(2, 1, [8, 2, 2, 4]), Corrupt, "compression type 2");
    refused(parse(1, 1, [8, -2, 2, 4]), Corrupt, "compressed length -2");
    refused(parse(1, 1, [9, 2, 2, 4]), Corrupt, "original length 9");
    refused(parse(1, 1, [8, 2, 2, 8]), Corrupt, "element size 8");
    refused(parse(1, 1, [8, 2, i64::MAX, 4]), Limit, "overflows");
    refused(CompressionDescriptor::from_bytes(&long[..41]), Corrupt, "not 41");
}

#[test]
fn noop_without_a_length_uses_the_original_length() {
    let floats = little_endian(&[1.0, 2.0]);
    assert_eq!(
        written(&read(&[&stream(MIXED, "NOOP", 2, 0, &floats)]).unwrap()),
        stream(MIXED, "NOOP", 2, 8, &floats)
    );
}

#[test]
fn gzip_holds_a_whole_buffer_record() {
    let mut inside = Vec::new();
    flate2::read::GzDecoder::new(&payload(Algorithm::Gzip, &[1.0f32, 2.0])[..])
        .read_to_end(&mut inside)
        .unwrap();
    assert_eq!(inside, [record(MIXED, 2, "FLOAT"), big_endian(&[1.0, 2.0])].concat());

    let integers = vector(&[7, -8], Container::Stream, Era::JavaCpp);
    assert_eq!(
        values::<i32>(&read(&[&written(&integers.compress(Algorithm::Gzip).unwrap())]).unwrap()),
        [7, -8]
    );
    refused(integers.compress(Algorithm::Noop), Unsupported, "cannot say that it holds INT32");
}

#[test]
fn gzip_bombs_and_payloads_of_the_wrong_size_are_refused() {
    let open = |codec, count, payload: &[u8]| read(&[&stream(MIXED, codec, count, payload.len(), payload)]);
    let (count, zeros) = (1 << 18, vec![0; 1 << 20]);
    let honest = gzip(&[&record(MIXED, count, "FLOAT"), &zeros]);
    assert_eq!(open("GZIP", count, &honest).unwrap().buffer().as_bytes(), zeros);
    refused(
        Array::read(&stream(MIXED, "GZIP", count, honest.len(), &honest), 1 << 19),
        Limit,
        "above the limit",
    );
    refused(open("GZIP", 2, &honest), Corrupt, "holds 262144 elements");
    refused(open("GZIP", 1 << 22, &honest), Corrupt, "cannot hold");
    refused(open("GZIP", 2, &gzip(&[&record(MIXED, 2, "FLOAT"), &zeros])), Corrupt, "more than its 2");
    refused(open("GZIP", 2, &gzip(&[&record(MIXED, 2, "FLOAT"), &[0; 7]])), Corrupt, "cut short");
    refused(
        open("GZIP", 2, &gzip(&[&record(MIXED, 2, "INT"), &[0; 8]])),
        Corrupt,
        "of INT32, not 2 of FLOAT",
    );
    let mut altered = honest.clone();
    altered[honest.len() - 6] ^= 1;
    refused(open("GZIP", count, &altered), Corrupt, "checksum");

    let message = |len: i32| [0, len, 0x3F80_0000, 0].map(i32::to_le_bytes).concat();
    refused(open("THRESHOLD", i32::MAX.into(), &message(i32::MAX)), Limit, "above the limit");
    refused(open("THRESHOLD", 2, &message(3)), Corrupt, "for 3 elements");
    refused(open("FLOAT16", 2, &[0; 3]), Corrupt, "does not hold 2 elements");
    refused(open("LZ4", 2, &[0; 3]), Unsupported, "\"LZ4\"");
}

#[test]
fn longs_that_the_first_release_wrote_in_eight_bytes_open() {
    for longs in [[0, 0, 0], [1, -2, (1 << 40) + 1], [i64::MIN, i64::MAX, 0x3F80_0000_3F80_0000]] {
        let (words, values) = ([1, 3, 1, 0, 1, 99], longs.map(i64::to_be_bytes).concat());
        let plain = [stream_header("JAVACPP", &words, 3, "LONG"), values.clone()].concat();
        let payload = gzip(&[&record("JAVACPP", 3, "LONG"), &values]);
        let header = stream_header("JAVACPP", &words, payload.len() as i64, "COMPRESSED");
        let sizes = [payload.len() as i64, 24, 3].map(i64::to_be_bytes).concat();
        let gzipped = [header, name("GZIP"), sizes, payload].concat();
        let narrow = written(&vector(&[7i64; 3], Container::Stream, Era::JavaCpp));

        let files = [(&plain, longs), (&narrow, [7; 3]), (&gzipped, longs), (&plain, longs)];
        let joined: Vec<u8> = files.iter().flat_map(|file| file.0).copied().collect();
        let mut rest = &joined[..];
        for (file, expected) in files {
            let array = Array::read_next(&mut rest, 99).unwrap();
            assert_eq!((array.buffer().as_slice().unwrap(), &written(&array)), (&expected[..], file));
        }
        assert!(rest.is_empty() && read(&[&plain[..plain.len() - 1]]).is_err());
        refused(read(&[&narrow, &[0; 12]]), Corrupt, "12 bytes follow");
    }
}
