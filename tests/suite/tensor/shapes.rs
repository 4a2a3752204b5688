use std::sync::Arc;

use gradpack::ErrorKind::{Corrupt, InvalidInput, Limit, Unsupported};
use gradpack::{Layout, Order, ShapeInfo, Tad, TadDescriptor, TensorView, TypeEx, Workspace};
use proptest::collection::vec;
use proptest::prelude::*;

use super::{naive_offsets, refused};
use crate::common::seeded;

fn packed(type_ex: TypeEx, shape: &[usize], order: Order) -> ShapeInfo {
    ShapeInfo::packed(Layout::new(type_ex, shape).unwrap(), order)
}

fn key(shape: &[usize], order: Order, axes: &[isize]) -> TadDescriptor {
    TadDescriptor::new(packed(TypeEx::Float, shape, order), axes).unwrap()
}

#[test]
fn shape_words_are_those_of_nd4j() {
    let words = |shape: &[usize], order| packed(TypeEx::Float, shape, order).to_words();
    assert_eq!(words(&[3, 5], Order::RowMajor), [2, 3, 5, 5, 1, 8192, 1, 99]);
    assert_eq!(words(&[3, 32], Order::ColumnMajor), [2, 3, 32, 1, 3, 8192, 1, 102]);
    assert_eq!(words(&[1, 41], Order::RowMajor), [2, 1, 41, 1, 1, 8192, 1, 99]);
    assert_eq!(words(&[], Order::RowMajor), [0, 8192, 1, 99]);
    assert_eq!(words(&[0], Order::RowMajor), [1, 0, 1, 8192 | ShapeInfo::EMPTY, 1, 99]);
    assert_eq!([0, 2, 32].map(ShapeInfo::word_count), [4, 8, 68]);

    let permuted =
        ShapeInfo::new(Layout::new(TypeEx::Float, &[3, 77, 10]).unwrap(), &[1, 30, 3], None, Order::RowMajor);
    assert_eq!(permuted.unwrap().to_words(), [3, 3, 77, 10, 1, 30, 3, 8192, 0, 99]);
    let old = [3, 3, 77, 10, 1, 30, 3, 0, -1, 99];
    let read = ShapeInfo::from_words(&old, Some(TypeEx::Float)).unwrap();
    assert_eq!(
        (read.strides(), read.element_wise_stride(), read.order()),
        (&[1, 30, 3][..], None, Order::RowMajor)
    );
    assert_eq!(read.to_words32().unwrap(), old);
}

#[test]
fn option_bits_name_the_type_and_flags_do_not_hide_it() {
    use TypeEx::*;
    let unsigned = 8_388_608;
    let signed = [(Bfloat16, 2048), (Float16, 4096), (Float, 8192), (Double, 16384), (Bool, 524_288)];
    let integers =
        [(Int8, Uint8, 32768), (Int16, Uint16, 65536), (Int32, Uint32, 131_072), (Int64, Uint64, 262_144)];
    let integers = integers.into_iter().flat_map(|(plain, twin, bit)| [(plain, bit), (twin, bit + unsigned)]);
    for (type_ex, bits) in signed.into_iter().chain(integers) {
        let plain = packed(type_ex, &[2], Order::RowMajor);
        assert_eq!(plain.options(), bits);
        let flagged = plain.with_options(bits | ShapeInfo::COMPRESSED | 33_554_432 | 1 << 26);
        assert_eq!(ShapeInfo::from_words(&flagged.to_words(), None).unwrap(), flagged);
    }
    refused(ShapeInfo::from_words(&[0, 1_048_576, 1, 99], None), Unsupported, "no numeric element type");
}

#[test]
fn rank_zero_is_a_scalar_or_empty_in_four_words_or_six() {
    let shape = |words: &[i64]| ShapeInfo::from_words(words, None).unwrap().layout().shape().to_vec();
    assert_eq!(shape(&[0, 8192, 1, 99]), [0usize; 0]);
    assert_eq!(shape(&[0, 0, 1, 8192, 1, 99]), [0usize; 0]);
    assert_eq!(shape(&[0, 8200, 1, 99]), [0]);
}

#[test]
fn bad_shape_words_are_refused_by_name() {
    let read = |words: &[i64]| ShapeInfo::from_words(words, Some(TypeEx::Float));
    refused(read(&[]), Corrupt, "no words");
    refused(read(&[33; 70]), Limit, "rank 33");
    refused(read(&[-1, 0, 1, 99]), Corrupt, "rank -1 is negative");
    refused(read(&[2, 3, 1, 0, 1, 99]), Corrupt, "8 shape words, not 6");
    refused(read(&[1, -3, 1, 0, 1, 99]), Corrupt, "negative size -3");
    refused(read(&[2, 1 << 40, 1 << 40, 1, 1, 0, 1, 99]), Limit, "overflows");
    refused(read(&[1, 3, i64::MAX, 0, 1, 99]), Limit, "strides");
    refused(read(&[1, 2, i64::MIN, 0, 1, 99]), Limit, "strides");
    refused(read(&[1, 3, 1, 0, 1, 97]), Corrupt, "order is 97");
    refused(read(&[1, 1 << 32, 1, 0, 1, 99]).unwrap().to_words32(), Limit, "32 bits");
}

#[test]
fn tads_are_those_of_nd4j() {
    let plan = |order, axes: &[isize]| {
        let tad = Tad::new(key(&[2, 3, 4], order, axes)).unwrap();
        (
            tad.shape_info().layout().shape().to_vec(),
            tad.shape_info().strides().to_vec(),
            tad.offsets().collect(),
        )
    };
    assert_eq!(plan(Order::RowMajor, &[1]), (vec![3], vec![4], vec![0, 1, 2, 3, 12, 13, 14, 15]));
    assert_eq!(plan(Order::RowMajor, &[0, 2]), (vec![2, 4], vec![12, 1], vec![0, 4, 8]));
    assert_eq!(plan(Order::ColumnMajor, &[1]), (vec![3], vec![2], vec![0, 6, 12, 18, 1, 7, 13, 19]));
    assert_eq!(plan(Order::RowMajor, &[-1, 0, 2]), plan(Order::RowMajor, &[0, 2]));
    for whole in [&[0, 1, 2][..], &[i32::MAX as isize]] {
        assert_eq!(plan(Order::RowMajor, whole), (vec![2, 3, 4], vec![12, 4, 1], vec![0]));
    }
    assert_eq!(key(&[1; 32], Order::RowMajor, &[TadDescriptor::ALL_AXES]).axes().count(), 32);

    let parent = packed(TypeEx::Float, &[2, 3, 4], Order::RowMajor);
    refused(TadDescriptor::new(parent.clone(), &[]), InvalidInput, "at least one axis");
    refused(TadDescriptor::new(parent.clone(), &[3]), InvalidInput, "no axis 3");
    refused(TadDescriptor::new(parent, &[-4]), InvalidInput, "no axis -4");
}

#[test]
fn a_view_gives_its_tads_and_refuses_those_of_another() {
    let values: Vec<i32> = (0..6).collect();
    let matrix = TensorView::new(&values, &[2, 3]).unwrap();
    let transposed = matrix.permute(&[1, 0]).unwrap();
    assert_eq!(transposed.shape_info().to_words(), [2, 3, 2, 1, 3, 131_072, 1, 102]);
    let rows = Tad::new(TadDescriptor::new(transposed.shape_info(), &[1]).unwrap()).unwrap();
    assert_eq!(rows.shape_info().element_wise_stride(), Some(3));
    assert_eq!(transposed.tad(&rows, 1).unwrap().to_tensor().unwrap().as_slice::<i32>().unwrap(), [1, 4]);
    refused(transposed.tad(&rows, 3), InvalidInput, "no TAD 3");
    refused(matrix.tad(&rows, 0), InvalidInput, "another shape");
}

#[test]
fn descriptors_differ_in_any_word_at_full_width() {
    let base = key(&[2, 3], Order::RowMajor, &[1]);
    assert_eq!(base, key(&[2, 3], Order::RowMajor, &[-1, 1]));
    assert_ne!(base, key(&[2, 3], Order::RowMajor, &[0]));
    assert_ne!(base, key(&[2, 3], Order::ColumnMajor, &[1]));
    assert_ne!(base, key(&[(1 << 32) + 2, 3], Order::RowMajor, &[1]));
    assert_ne!(base, TadDescriptor::new(packed(TypeEx::Double, &[2, 3], Order::RowMajor), &[1]).unwrap());
}

#[test]
fn the_cache_keeps_the_most_recently_used_plans() {
    let mut workspace = Workspace::default();
    let vector = |len| key(&[len], Order::RowMajor, &[0]);
    let (used, unused) = (workspace.tad(vector(1)).unwrap(), workspace.tad(vector(2)).unwrap());
    let mut plans = Vec::new();
    for len in 3..1000 {
        plans.push(Arc::downgrade(&workspace.tad(vector(len)).unwrap()));
        assert!(Arc::ptr_eq(&used, &workspace.tad(vector(1)).unwrap()));
    }
    assert_eq!(plans.iter().filter(|plan| plan.strong_count() > 0).count(), 127);
    assert!(!Arc::ptr_eq(&unused, &workspace.tad(vector(2)).unwrap()));
}

proptest! {
    #![proptest_config(seeded(2000))]

    #[test]
    fn tad_offsets_equal_a_naive_index_walk(axes in vec((0..4usize, -6..7isize, any::<bool>()), 1..9), always in 0..8usize) {
        let is_kept = |axis: usize| axes[axis].2 || axis == always % axes.len();
        let part = |keep: &dyn Fn(usize) -> bool| -> (Vec<usize>, Vec<isize>) {
            (0..axes.len()).filter(|&axis| keep(axis)).map(|axis| (axes[axis].0, axes[axis].1)).unzip()
        };
        let (parent, kept, others) = (part(&|_| true), part(&is_kept), part(&|axis| !is_kept(axis)));
        let parent = ShapeInfo::new(Layout::new(TypeEx::Float, &parent.0)?, &parent.1, None, Order::ColumnMajor)?;
        let listed: Vec<_> = (0..axes.len()).rev().filter(|&axis| is_kept(axis)).map(|axis| axis as isize).collect();
        let tad = Tad::new(TadDescriptor::new(parent, &listed)?)?;

        let expected = naive_offsets(&others.0, &others.1);
        prop_assert_eq!((tad.shape_info().layout().shape(), tad.shape_info().strides()), (&kept.0[..], &kept.1[..]));
        prop_assert_eq!(&tad.offsets().collect::<Vec<_>>(), &expected);
        prop_assert_eq!(tad.count(), expected.len());
        for index in 0..=expected.len() {
            prop_assert_eq!(tad.offset(index), expected.get(index).copied());
        }
    }
}
