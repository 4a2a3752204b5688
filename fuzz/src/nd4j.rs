//! Any bytes into each ND4J and BigDL parser. The first byte picks the parser.

use gradpack::bigdl::Fp16CompressedTensor;
use gradpack::nd4j::{Algorithm, Array, CompressionDescriptor, Container, Era, Header, Message};
use gradpack::{Order, Registry, ShapeInfo, Tad, TadDescriptor, TensorView, TypeEx, f16};

use crate::input::Input;
use crate::{MAX_BYTES, samples};

const ERAS: [Era; 3] = [Era::JavaCpp, Era::LongShape, Era::MixedDataTypes];
const PARSERS: [fn(&[u8]); 5] = [array, descriptor, message, shape_words, bigdl];

pub fn run(_: &Registry, input: &[u8]) {
    let mut input = Input(input);
    input.pick(&PARSERS)(input.0);
}

pub(crate) fn written(array: &Array) -> Vec<u8> {
    let mut bytes = Vec::new();
    array.write(&mut bytes).expect("an array that was read can be written");
    bytes
}

/// Streams and `BinarySerde`, plain and compressed.
fn array(bytes: &[u8]) {
    let header = Header::read(bytes);
    let Ok(array) = Array::read_next(&mut &*bytes, MAX_BYTES as u64) else { return };
    assert_eq!(header.unwrap().shape_info().layout().shape(), array.header().shape_info().layout().shape());
    let values = array.view().unwrap().to_tensor().unwrap();
    let copy = Array::read(&written(&array), MAX_BYTES as u64).expect("what was written can be read");
    assert!(copy.view().unwrap().to_tensor().unwrap() == values, "writing changed the values");
}

fn descriptor(bytes: &[u8]) {
    let Ok(descriptor) = CompressionDescriptor::from_bytes(bytes) else { return };
    let bytes = descriptor.to_bytes(Era::MixedDataTypes).unwrap();
    assert_eq!(CompressionDescriptor::from_bytes(&bytes).unwrap(), descriptor);
}

fn message(bytes: &[u8]) {
    let Ok(message) = Message::from_bytes(bytes) else { return };
    assert_eq!(Message::from_words(message.words()).unwrap().as_bytes(), bytes);
    let len = message.element_count().min(MAX_BYTES / 16);
    let mut update = vec![0.0f32; len];
    assert_eq!(message.add_to(&mut update).is_ok(), len == message.element_count());
    assert_eq!(message.add_to(&mut vec![f16::ZERO; len]).is_ok(), len == message.element_count());
    assert!(len > 1000 || update.iter().filter(|&&step| step != 0.0).count() <= message.step_count());
}

/// The words of a `ShapeInfo` behind a byte of axes, and the TADs along those axes.
fn shape_words(bytes: &[u8]) {
    let mut input = Input(bytes);
    let axis_bits = input.byte();
    let words: Vec<_> = input.0.as_chunks().0.iter().copied().map(i64::from_le_bytes).collect();
    let narrow: Vec<_> = input.0.as_chunks().0.iter().copied().map(i32::from_le_bytes).collect();
    let parsed = [ShapeInfo::from_words(&words, None), ShapeInfo::from_words(&narrow, Some(TypeEx::Float))];
    for info in parsed.into_iter().flatten() {
        let (layout, strides) = (info.layout(), info.strides());
        assert_eq!(ShapeInfo::from_words(&info.to_words(), Some(layout.type_ex())).unwrap(), info);
        let axes: Vec<_> = (0..8).filter(|axis| axis_bits >> axis & 1 == 1).collect();
        let tad = TadDescriptor::new(info.clone(), &axes).and_then(Tad::new);
        let view = TensorView::strided(&[7; 4096], layout.type_ex(), layout.shape(), strides, 256);
        if let (Ok(tad), Ok(view)) = (tad, view)
            && let Some(last) = tad.count().checked_sub(1)
            && (1..=MAX_BYTES).contains(&layout.byte_len())
        {
            assert_eq!(view.tad(&tad, last).unwrap().to_tensor().unwrap().as_bytes()[0], 7);
        }
    }
}

fn bigdl(bytes: &[u8]) {
    let Ok(mut tensor) = Fp16CompressedTensor::from_bytes(bytes) else { return };
    let values = tensor.decompress().unwrap();
    assert_eq!(Fp16CompressedTensor::compress(&TensorView::from_slice(&values)).unwrap().as_bytes(), bytes);
    let sum = Fp16CompressedTensor::sum(&[&tensor, &tensor]).unwrap();
    tensor.add(&tensor.clone()).unwrap();
    assert_eq!(tensor, sum);
}

/// Arrays of every container, era, compressor and kind of shape, and messages as arrays.
pub(crate) fn arrays() -> Vec<Array> {
    let mut arrays = Vec::new();
    for era in ERAS {
        for container in [Container::Stream, Container::BinarySerde] {
            let new = |type_ex, shape| Array::new(&samples::small(type_ex, shape).view(), container, era);
            arrays.extend(TypeEx::ALL.iter().flat_map(|&type_ex| new(type_ex, &[2, 3])));
            arrays.extend(
                [&[][..], &[0, 2], &[5], &[2, 1, 3]].into_iter().flat_map(|shape| new(TypeEx::Float, shape)),
            );
            for plain in
                [TypeEx::Float, TypeEx::Double, TypeEx::Int32].map(|type_ex| new(type_ex, &[3, 4]).unwrap())
            {
                arrays.extend(Algorithm::ALL.iter().flat_map(|&algorithm| plain.compress(algorithm)));
            }
            let matrix = samples::small(TypeEx::Float, &[3, 4]);
            let columns = ShapeInfo::packed(matrix.layout().clone(), Order::ColumnMajor);
            arrays.push(
                Array::with_header(&matrix.view(), Header::new(&columns, container, era).unwrap()).unwrap(),
            );
        }
        let original = samples::small(TypeEx::Float, &[5, 8]).view().shape_info();
        arrays.extend(messages().map(|message| Array::from_message(&message, &original, era).unwrap()));
    }
    arrays
}

fn messages() -> [Message; 2] {
    let values = || samples::small(TypeEx::Float, &[40]).as_slice::<f32>().unwrap().to_vec();
    [
        Message::encode_threshold(&mut values(), 3.0, None).unwrap(),
        Message::encode_bitmap(&mut values(), 3.0).unwrap(),
    ]
}

pub fn seeds(_: &Registry) -> Vec<Vec<u8>> {
    let mut seeds = Vec::new();
    let mut add = |parser: &[u8], bytes: &[u8]| seeds.push([parser, bytes].concat());
    for array in arrays() {
        let header = array.header();
        add(&[0], &written(&array));
        if let Some(Ok(bytes)) = header.compression().map(|descriptor| descriptor.to_bytes(header.era())) {
            add(&[1], &bytes);
        }
        add(&[3, 1], bytemuck::cast_slice(&header.shape_info().to_words()));
        add(&[3, 2], bytemuck::cast_slice(&header.shape_info().to_words32().unwrap()));
    }
    messages().iter().for_each(|message| add(&[2], message.as_bytes()));
    add(
        &[4],
        Fp16CompressedTensor::compress(&samples::small(TypeEx::Float, &[20]).view()).unwrap().as_bytes(),
    );
    seeds
}
