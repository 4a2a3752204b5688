//! BigDL's `FP16CompressedTensor`. The expected bytes are those that BigDL 2.4.0 gives.

use gradpack::ErrorKind::{Corrupt, InvalidInput, Unsupported};
use gradpack::TensorView;
use gradpack::bigdl::Fp16CompressedTensor;

use crate::tensor::refused;

fn tensor(items: &[u16]) -> Fp16CompressedTensor {
    Fp16CompressedTensor::from_bytes(&items.iter().flat_map(|item| item.to_be_bytes()).collect::<Vec<_>>())
        .unwrap()
}

fn compress<T: gradpack::Element>(values: &[T]) -> Fp16CompressedTensor {
    Fp16CompressedTensor::compress(&TensorView::from_slice(values)).unwrap()
}

#[test]
fn elements_are_cut_off_and_stored_high_byte_first() {
    let values = [1.0, -2.5, 0.1, std::f32::consts::PI, f32::from_bits(0x3F80_FFFF), f32::MAX, -0.0];
    assert_eq!(compress(&values), tensor(&[0x3F80, 0xC020, 0x3DCC, 0x4049, 0x3F80, 0x7F7F, 0x8000]));
    assert_eq!(compress(&[-2.5f32]).as_bytes(), [0xC0, 0x20]);
    assert_eq!(tensor(&[0x3DCC]).decompress().unwrap()[0].to_bits(), 0x3DCC_0000);
    // Rounding to f32 comes first, and carries into the upper half.
    assert_eq!(compress(&[2.0 - 1e-12f64]), tensor(&[0x4000]));
    assert!(compress::<f32>(&[]).decompress().unwrap().is_empty());
}

#[test]
fn nan_stays_nan() {
    let nans = [0x7F80_0001, 0x7FC0_0000, 0xFF81_0000].map(f32::from_bits);
    assert_eq!(compress(&nans), tensor(&[0x7FC0, 0x7FC0, 0xFF81]));
    let mut infinity = tensor(&[0x7F80]);
    infinity.add(&tensor(&[0xFF80])).unwrap();
    assert_eq!(infinity, tensor(&[0x7FC0]));
}

#[test]
fn addition_works_on_the_compressed_form() {
    let mut sum = tensor(&[0x3F80, 0x4380, 0x4380, 0x3DCC, 0x3F80]);
    sum.add(&tensor(&[0x4000, 0x3F80, 0x4040, 0x3E4C, 0xBA83])).unwrap();
    assert_eq!(sum, tensor(&[0x4040, 0x4380, 0x4381, 0x3E99, 0x3F7F]));
}

#[test]
fn a_sum_of_many_does_not_drift() {
    let ramp: Vec<f32> = (0..5000).map(|index| 256.0 + 2.0 * (index % 99) as f32).collect();
    let (large, one) = (compress(&ramp), compress(&[1.0f32; 5000]));
    let total = Fp16CompressedTensor::sum(&[&large, &one, &one, &one, &one]).unwrap().decompress().unwrap();
    assert!(total.iter().zip(&ramp).all(|(total, value)| *total == value + 4.0));
}

#[test]
fn offsets_count_elements_and_views_may_be_strided() {
    let mut target = Fp16CompressedTensor::zeros(6).unwrap();
    let transposed = TensorView::new(&[1.0f32, 2.0, 3.0, 4.0], &[2, 2]).unwrap().permute(&[1, 0]).unwrap();
    target.compress_at(1, &transposed).unwrap();
    target.add_at(4, &compress(&[0.5f32, 8.0])).unwrap();
    let mut out = [0.0; 5];
    target.decompress_at(1, &mut out).unwrap();
    assert_eq!(out, [1.0, 3.0, 2.0, 4.5, 8.0]);

    let before = target.clone();
    refused(target.compress_at(3, &transposed), InvalidInput, "leave a buffer of 6");
    refused(target.compress_at(0, &TensorView::from_slice(&[1])), Unsupported, "INT32");
    refused(target.add(&tensor(&[0x3F80])), InvalidInput, "cannot add 1 elements to 6");
    refused(target.add_at(6, &tensor(&[0x3F80])), InvalidInput, "offset 6");
    refused(target.decompress_at(2, &mut out), InvalidInput, "offset 2");
    refused(Fp16CompressedTensor::sum(&[&target, &tensor(&[0])]), InvalidInput, "cannot add");
    refused(Fp16CompressedTensor::sum(&[]), InvalidInput, "no tensors");
    refused(Fp16CompressedTensor::from_bytes(&[0; 3]), Corrupt, "3 bytes");
    assert_eq!(target, before);
}
