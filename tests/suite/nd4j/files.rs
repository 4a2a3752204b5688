use gradpack::ErrorKind::{Corrupt, InvalidInput, Limit, Unsupported};
use gradpack::nd4j::{Algorithm, Header};
use gradpack::{Layout, Order, ShapeInfo, Tensor, TypeEx, f16};

use super::*;
use crate::tensor::refused;

const SIX: [f32; 6] = [1.0, 2.0, 3.0, 4.0, 5.0, 6.0];

fn widened(tensor: &Tensor) -> Vec<f64> {
    match tensor.layout().type_ex() {
        TypeEx::Float16 => tensor.as_slice::<f16>().unwrap().iter().map(|value| value.to_f64()).collect(),
        TypeEx::Float => tensor.as_slice::<f32>().unwrap().iter().map(|&value| value.into()).collect(),
        _ => tensor.as_slice().unwrap().to_vec(),
    }
}

fn shared_values(name: &str) -> Tensor {
    let (path, _) = shared_files().into_iter().find(|(path, _)| path.ends_with(name)).unwrap();
    read(&[&std::fs::read(path).unwrap()]).unwrap().view().unwrap().to_tensor().unwrap()
}

#[test]
#[ignore = "needs ../shared"]
fn shared_files_read_to_the_expected_values_and_write_back_byte_for_byte() {
    for (path, facts) in shared_files() {
        println!("{}", path.display());
        let bytes = std::fs::read(&path).unwrap();
        let array = read(&[&bytes]).unwrap();
        let (header, tensor) = (array.header(), array.view().unwrap().to_tensor().unwrap());
        assert_eq!(header.era(), ERAS[usize::from(path.file_name().unwrap().as_encoded_bytes()[0] - b'a')]);
        assert_eq!(serde_json::json!(header.shape_info().to_words()), facts["shape_info"]);
        assert_eq!(serde_json::json!(tensor.layout().shape()), facts["shape"]);
        assert_eq!(header.to_bytes().unwrap().len(), facts["data_offset"]);

        // serde_json may parse a float one place off.
        let assert_close = |found: f64, expected: &serde_json::Value, error: f64| {
            let expected = expected.as_f64().unwrap();
            assert!((found - expected).abs() <= error + expected.abs() * 1e-15, "{found} is not {expected}");
        };
        let logical = widened(&tensor);
        for (key, found) in [("first_values", &widened(array.buffer())), ("first_values_row_major", &logical)]
        {
            facts[key]
                .as_array()
                .unwrap()
                .iter()
                .enumerate()
                .for_each(|(at, value)| assert_close(found[at], value, 0.0));
        }
        let error = 1e-9 * facts["abs_sum"].as_f64().unwrap();
        let weighted = logical.iter().enumerate().map(|(at, value)| (at % 251 + 1) as f64 * value).sum();
        assert_close(weighted, &facts["weighted_sum_row_major"], 251.0 * error);
        assert_close(logical.iter().sum(), &facts["sum"], error);
        assert_close(logical.iter().map(|value| value.abs()).sum(), &facts["abs_sum"], error);
        assert_close(logical.iter().copied().fold(f64::MAX, f64::min), &facts["min"], 0.0);
        assert_close(logical.iter().copied().fold(f64::MIN, f64::max), &facts["max"], 0.0);
        assert_eq!(logical.iter().filter(|&&value| value == 0.0).count(), facts["zeros"]);

        assert!(written(&array) == bytes);
        // The same bytes come from the logical values and a header that is built anew.
        let rebuilt = Header::new(header.shape_info(), Container::Stream, header.era()).unwrap();
        assert!(written(&Array::with_header(&tensor.view(), rebuilt).unwrap()) == bytes);
    }
}

#[test]
#[ignore = "needs ../shared"]
fn shared_float16_file_is_the_float16_payload_of_its_twin() {
    let floats = shared_values("c_100b4_input_f32.bin");
    let array = Array::new(&floats.view(), Container::Stream, Era::MixedDataTypes).unwrap();
    let payload = array.compress(Algorithm::Float16).unwrap().payload().unwrap().to_vec();
    assert_eq!(payload, shared_values("c_100b4_input_f16.bin").as_bytes());
}

#[test]
fn each_container_and_era_has_its_own_bytes() {
    let matrix = TensorView::new(&SIX, &[2, 3]).unwrap();
    let (old, new) = ([2, 2, 3, 3, 1, 0, 1, 99], [2, 2, 3, 3, 1, 8192, 1, 99]);
    let streams = [("JAVACPP", old, 70), ("LONG_SHAPE", old, 117), (MIXED, new, 129)];
    for (era, (mode, words, header_len)) in ERAS.into_iter().zip(streams) {
        let stream = [stream_header(mode, &words, 6, "FLOAT"), big_endian(&SIX)];
        let serde = [serde_header(1, &words, if era == Era::JavaCpp { 4 } else { 8 }), little_endian(&SIX)];
        assert_eq!(stream[0].len(), header_len);
        for (container, [header, data]) in CONTAINERS.into_iter().zip([stream, serde]) {
            assert_eq!(written(&Array::new(&matrix, container, era).unwrap()), [&header[..], &data].concat());
            let array = read(&[&header, &data]).unwrap();
            assert_eq!(
                (array.header().container(), array.header().era(), values(&array)),
                (container, era, SIX.to_vec())
            );
            // The shape is read from the header alone, and nothing is consumed beyond it.
            let mut file = &[&header[..], b"rest"].concat()[..];
            assert_eq!((&Header::read(&mut file).unwrap(), file), (array.header(), &b"rest"[..]));
        }
    }
}

#[test]
fn type_names_and_ordinals_follow_the_era() {
    use TypeEx::*;
    let types = [
        (Double, "DOUBLE", Some(0), 0),
        (Float, "FLOAT", Some(1), 1),
        (Float16, "HALF", Some(3), 2),
        (Int64, "LONG", Some(5), 3),
        (Int32, "INT", Some(2), 4),
        (Int16, "SHORT", None, 5),
        (Uint8, "UBYTE", None, 6),
        (Int8, "BYTE", None, 7),
        (Bool, "BOOL", None, 8),
        (Bfloat16, "BFLOAT16", None, 11),
        (Uint16, "UINT16", None, 12),
        (Uint32, "UINT32", None, 13),
        (Uint64, "UINT64", None, 14),
    ];
    for (type_ex, type_name, old, new) in types {
        let bytes = &[1, 2, 3, 4, 5, 6, 7, 8][..type_ex.width()];
        let one = TensorView::from_bytes(bytes, type_ex, &[1]).unwrap();
        let swapped = bytes.iter().rev().copied().collect();
        let stream = written(&Array::new(&one, Container::Stream, Era::MixedDataTypes).unwrap());
        assert!(stream.ends_with(&[name(type_name), swapped].concat()));
        for (era, ordinal) in ERAS.into_iter().zip([old, old, Some(new)]) {
            match (Array::new(&one, Container::BinarySerde, era), ordinal) {
                (array, Some(ordinal)) => assert_eq!(written(&array.unwrap())[4..8], [ordinal, 0, 0, 0]),
                (array, None) => refused(array, Unsupported, "before 1.0.0-beta4"),
            }
        }
    }
    let fp8 = TensorView::from_bytes(&[0], E4m3, &[1]).unwrap();
    refused(Array::new(&fp8, Container::Stream, Era::MixedDataTypes), Unsupported, "E4M3");
    let flag = TensorView::from_bytes(&[255], Bool, &[1]).unwrap();
    assert_eq!(Array::new(&flag, Container::Stream, Era::MixedDataTypes).unwrap().buffer().as_bytes(), [1]);
}

#[test]
fn every_rank_type_and_order_comes_back() {
    let shapes: [&[usize]; 7] = [&[], &[0], &[0, 3], &[3, 0], &[4], &[2, 3, 4], &[1; 32]];
    for (shape, type_ex) in shapes
        .into_iter()
        .flat_map(|shape| [TypeEx::Float16, TypeEx::Int32, TypeEx::Int64].map(|t| (shape, t)))
    {
        let mut tensor = Tensor::zeros(Layout::new(type_ex, shape).unwrap()).unwrap();
        // The oldest streams hold a LONG of three bytes, and no more.
        let low_bytes =
            tensor.as_bytes_mut().chunks_mut(type_ex.width()).flat_map(|element| element.iter_mut().take(3));
        low_bytes.zip(1..).for_each(|(byte, value)| *byte = value);
        for (container, era) in CONTAINERS.into_iter().flat_map(|container| ERAS.map(|era| (container, era)))
        {
            for order in [Order::RowMajor, Order::ColumnMajor] {
                let header =
                    Header::new(&ShapeInfo::packed(tensor.layout().clone(), order), container, era).unwrap();
                let array =
                    read(&[&written(&Array::with_header(&tensor.view(), header.clone()).unwrap())]).unwrap();
                assert_eq!((array.header(), &array.view().unwrap().to_tensor().unwrap()), (&header, &tensor));
            }
        }
    }
}

#[test]
fn strides_locate_values_whatever_the_order_letter_or_mode() {
    for mode in ["HEAP", "DIRECT", "JAVACPP", "LONG_SHAPE"] {
        let file = [stream_header(mode, &[2, 2, 3, 1, 2, 0, -1, 99], 6, "FLOAT"), big_endian(&SIX)].concat();
        let array = read(&[&file]).unwrap();
        assert_eq!((values::<f32>(&array), written(&array)), (vec![1.0, 3.0, 5.0, 2.0, 4.0, 6.0], file));
    }
    let gaps =
        read(&[&stream_header(MIXED, &[1, 3, 2, 8192, 2, 99], 6, "FLOAT"), &big_endian(&SIX)]).unwrap();
    assert_eq!(values::<f32>(&gaps), [1.0, 3.0, 5.0]);
    refused(Array::with_header(&gaps.view().unwrap(), gaps.header().clone()), InvalidInput, "do not pack");
    refused(
        Array::with_header(&TensorView::from_slice(&SIX), gaps.header().clone()),
        InvalidInput,
        "header describes",
    );
}

#[test]
fn rare_forms_of_rank_zero_write_back_as_they_were() {
    let (padded, empty) = ([0, 0, 1, 8192, 1, 99], [0, 8200, 1, 99]);
    let files = [
        ([stream_header(MIXED, &padded, 1, "FLOAT"), big_endian(&[7.0])].concat(), vec![7.0f32]),
        ([serde_header(1, &padded, 8), little_endian(&[7.0])].concat(), vec![7.0]),
        (stream_header(MIXED, &empty, 0, "FLOAT"), vec![]),
        (serde_header(1, &empty, 8), vec![]),
    ];
    for (file, expected) in files {
        let array = read(&[&file]).unwrap();
        assert_eq!((values(&array), written(&array)), (expected, file));
    }
}

#[test]
fn arrays_may_lie_end_to_end() {
    let parts = [
        vector(&SIX, Container::BinarySerde, Era::JavaCpp),
        vector(&SIX[..1], Container::BinarySerde, Era::LongShape),
    ];
    let file = [written(&parts[0]), written(&parts[1]), vec![1, 0]].concat();
    let mut rest = &file[..];
    for part in &parts {
        assert_eq!(Array::read_next(&mut rest, 24).unwrap().buffer(), part.buffer());
    }
    refused(Array::read_next(&mut rest, 24), Corrupt, "cut short");
    assert_eq!(rest, [1, 0]);
    refused(read(&[&file]), Corrupt, "bytes follow");
}

#[test]
fn sizes_past_32_bits_are_kept_or_refused() {
    let huge = ShapeInfo::packed(Layout::new(TypeEx::Float, &[(1 << 32) + 2]).unwrap(), Order::RowMajor);
    for container in CONTAINERS {
        let bytes = Header::new(&huge, container, Era::MixedDataTypes).unwrap().to_bytes().unwrap();
        let header = Header::read(&bytes[..]).unwrap();
        assert_eq!((header.shape_info(), header.data_len()), (&huge, (1 << 34) + 8));
        refused(Header::new(&huge, container, Era::JavaCpp), Limit, "32 bits");
    }
}

#[test]
fn bad_files_are_refused_by_name() {
    let stream =
        |words: &[i64], count| read(&[&stream_header(MIXED, words, count, "FLOAT"), &big_endian(&SIX)]);
    let serde = |words: &[i64]| read(&[&serde_header(1, words, 8), &little_endian(&SIX)]);
    let rank_33 = [&[33][..], &[1; 66], &[8192, 1, 99]].concat();
    let cases: [(&[i64], _, _); 8] = [
        (&rank_33, Limit, "limit of 32"),
        (&[-1, 8192, 1, 99], Corrupt, "negative"),
        (&[1, -6, 1, 8192, 1, 99], Corrupt, "negative size -6"),
        (&[2, 1 << 40, 1 << 40, 1, 1, 8192, 1, 99], Limit, "overflows"),
        (&[1, 6, i64::MAX, 8192, 1, 99], Limit, "overflow"),
        (&[1, 6, 2, 8192, 1, 99], Corrupt, "leaves a buffer of 6"),
        (&[1, 6, -1, 8192, 1, 99], Corrupt, "leaves a buffer of 6"),
        (&[1, 6, 1, 8192, 1, 0], Corrupt, "order"),
    ];
    for (words, kind, message) in cases {
        refused(stream(words, 6), kind, message);
        refused(serde(words), kind, message);
    }
    let six = [1, 6, 1, 8192, 1, 99];
    refused(stream(&six, -1), Corrupt, "element count -1 is negative");
    refused(stream(&six, 1 << 50), Corrupt, "but 24 are left");
    refused(stream(&six, i64::MAX), Limit, "overflows");
    refused(stream(&[1, 1 << 40, 0, 8192, 0, 99], 6), Limit, "above the limit");
    refused(serde(&[1, 1 << 50, 1, 8192, 1, 99]), Corrupt, "but 24 are left");
    refused(Array::read(&written(&stream(&six, 6).unwrap()), 23), Limit, "24 bytes, above the limit of 23");
    refused(read(&[&record(MIXED, 1 << 60, "LONG")]), Limit, "limit of 32");
    refused(read(&[&record(MIXED, 6, "FLOAT")]), Corrupt, "not INT or LONG");
    refused(read(&[&record("STACK", 6, "INT")]), Corrupt, "\"STACK\" is not an ND4J allocation mode");
    refused(read(&[&stream_header(MIXED, &six, 0, "UTF8")]), Unsupported, "UTF8");
    refused(read(&[&serde_header(99, &six, 8)]), Corrupt, "99 is not the ordinal");
    refused(read(&[&[0, 0, 0, 2, 0, 0, 0, 3]]), Unsupported, "before ND4J 0.4");
    refused(read(&[b"just some text"]), Corrupt, "not an ND4J array");
}

#[test]
fn no_cut_is_accepted_and_no_flipped_bit_panics() {
    for (container, era) in CONTAINERS.into_iter().flat_map(|container| ERAS.map(|era| (container, era))) {
        let plain = Array::new(&TensorView::new(&SIX, &[2, 3]).unwrap(), container, era).unwrap();
        let compressed = Algorithm::ALL.iter().filter_map(|&algorithm| plain.compress(algorithm).ok());
        for mut file in compressed.chain([plain.clone()]).map(|array| written(&array)) {
            (0..file.len()).for_each(|len| refused(read(&[&file[..len]]), Corrupt, "cut short"));
            for bit in 0..8 * file.len() {
                file[bit / 8] ^= 1 << (bit % 8);
                if let Ok(array) = read(&[&file]) {
                    let again = read(&[&written(&array)]).unwrap();
                    assert_eq!(
                        again.view().unwrap().to_tensor().unwrap(),
                        array.view().unwrap().to_tensor().unwrap()
                    );
                }
                file[bit / 8] ^= 1 << (bit % 8);
            }
        }
    }
}

#[test]
fn the_oldest_streams_hold_longs_as_floats() {
    let longs = [1i64, -2, 1 << 40];
    let array = Array::new(&TensorView::from_slice(&longs), Container::Stream, Era::JavaCpp).unwrap();
    let (mut file, mut gzipped) = (Vec::new(), Vec::new());
    array.write(&mut file).unwrap();
    assert!(file.ends_with(b"\0\x04LONG\x3F\x80\0\0\xC0\0\0\0\x53\x80\0\0"));
    array.compress(gradpack::nd4j::Algorithm::Gzip).unwrap().write(&mut gzipped).unwrap();
    for file in [&file, &gzipped] {
        assert_eq!(Array::read(file, 1 << 10).unwrap().buffer().as_slice::<i64>().unwrap(), longs);
    }
    let last = file.len() - 4;
    file[last..].copy_from_slice(&0.5f32.to_be_bytes());
    refused(Array::read(&file, 1 << 10), Corrupt, "no integer");
    let odd = TensorView::from_slice(&[(1i64 << 24) + 1]);
    refused(Array::new(&odd, Container::Stream, Era::JavaCpp), Unsupported, "cannot hold 16777217");
    assert!(Array::new(&odd, Container::BinarySerde, Era::JavaCpp).is_ok());
}
