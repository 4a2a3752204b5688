use gradpack::ErrorKind::{InvalidInput, Limit};
use gradpack::{Context, SimdLevel, TensorView, TypeEx};
use proptest::collection::vec;
use proptest::prelude::*;

use super::{naive_offsets, refused};
use crate::common::{REGISTRY, compressor, gaussian, seeded};

/// A permuted, sliced, flipped or broadcast tensor, and its elements in row-major order.
struct Case {
    type_ex: TypeEx,
    shape: Vec<usize>,
    strides: Vec<isize>,
    offset: usize,
    /// Starts with one spare byte, so that no element is aligned.
    memory: Vec<u8>,
    copy: Vec<u8>,
}

/// An extent, a step, unused elements after the axis, and a key that places the axis in memory.
type AxisPlan = (usize, isize, usize, u8);

impl Case {
    fn new(type_ex: TypeEx, axes: &[AxisPlan]) -> Self {
        let mut in_memory: Vec<_> = (0..axes.len()).collect();
        in_memory.sort_by_key(|&axis| axes[axis].3);
        let (mut strides, mut len) = (vec![0; axes.len()], 1);
        for axis in in_memory {
            let (extent, step, spare, _) = axes[axis];
            strides[axis] = step * len as isize;
            len *= (extent * step.unsigned_abs()).max(1) + spare;
        }
        let shape: Vec<_> = axes.iter().map(|axis| axis.0).collect();
        let offsets = naive_offsets(&shape, &strides);
        let offset = offsets.iter().min().map_or(0, |lowest| lowest.unsigned_abs());

        let floats = gaussian(1, len, 30.0);
        let width = type_ex.width();
        let mut memory = vec![0; 1 + len * width];
        gradpack::convert(bytemuck::cast_slice(&floats), TypeEx::Float, &mut memory[1..], type_ex).unwrap();
        let element = |step: &isize| &memory[1 + offset.wrapping_add_signed(*step) * width..][..width];
        let copy = offsets.iter().flat_map(element).copied().collect();
        Self { type_ex, shape, strides, offset, memory, copy }
    }

    fn view(&self) -> TensorView<'_> {
        TensorView::strided(&self.memory[1..], self.type_ex, &self.shape, &self.strides, self.offset).unwrap()
    }

    #[track_caller]
    fn assert_frames_match<'a>(&self, descriptors: impl Iterator<Item = &'a str>, cx: &mut Context) {
        let copy = TensorView::from_bytes(&self.copy, self.type_ex, &self.shape).unwrap();
        for descriptor in descriptors {
            let compressor = compressor(descriptor);
            let mut frame = |view| compressor.compress(view, cx).map_err(|error| error.to_string());
            let view = self.view();
            let (strided, packed) = (frame(&view), frame(&copy));
            assert!(strided == packed, "{descriptor} differs on {view:?}");
            assert!(
                packed.is_ok()
                    || !compressor.info().types().contains(&self.type_ex)
                    || descriptor.contains("axis"),
                "{packed:?}"
            );
        }
    }
}

fn plans(largest: usize, most_axes: usize) -> impl Strategy<Value = (TypeEx, Vec<AxisPlan>)> {
    let types = [TypeEx::Int8, TypeEx::Bfloat16, TypeEx::Float16, TypeEx::Float, TypeEx::Double];
    let step = prop_oneof![6 => Just(1), 2 => -2..3isize];
    let axes =
        vec((0..=largest, step, prop_oneof![2 => Just(0), 1 => 0..3usize], any::<u8>()), 0..=most_axes);
    (proptest::sample::select(types.to_vec()), axes)
}

proptest! {
    #![proptest_config(seeded(600))]

    #[test]
    fn a_view_holds_what_a_naive_index_walk_finds((type_ex, axes) in prop_oneof![plans(90, 2), plans(12, 4), plans(3, 8)]) {
        let case = Case::new(type_ex, &axes);
        prop_assert!(case.view().to_tensor()?.as_bytes() == case.copy);
        prop_assert!(case.view().as_bytes().is_none_or(|bytes| bytes == case.copy));
    }
}

proptest! {
    #![proptest_config(seeded(60))]

    #[test]
    fn a_view_and_its_copy_give_identical_frames_in_every_codec((type_ex, axes) in prop_oneof![plans(70, 2), plans(8, 4)]) {
        let examples = REGISTRY.codecs().flat_map(|codec| codec.examples().iter().map(|example| &**example));
        Case::new(type_ex, &axes).assert_frames_match(examples, &mut crate::common::context());
    }
}

#[test]
fn chunks_that_cut_through_rows_match_at_every_level_and_thread_count() {
    let transposed = |rows, columns| vec![(rows, 1, 0, 0), (columns, 1, 0, 1)];
    let cases = [
        (TypeEx::Float, transposed(411, 523)),
        (TypeEx::Float, transposed(31, 30_011)),
        (TypeEx::Bfloat16, transposed(50_021, 5)),
        (TypeEx::Double, vec![(3, 1, 0, 2), (7, 1, 0, 0), (9973, 1, 1, 1)]),
        (TypeEx::Float, vec![(130, 1, 0, 3), (127, 1, 0, 0), (3, 1, 0, 2), (3, 1, 0, 1)]),
        (TypeEx::Int8, vec![(301, -1, 0, 0), (17, 2, 0, 1), (33, -1, 2, 2)]),
        (TypeEx::Float, vec![(301, 0, 0, 1), (467, -1, 0, 0)]),
    ];
    let mut cx = Context::new().unwrap();
    for (type_ex, axes) in cases {
        let case = Case::new(type_ex, &axes);
        for (level, threads) in SimdLevel::available().flat_map(|level| [(level, 1), (level, 3)]) {
            cx.set_simd(level).unwrap();
            cx.set_threads(threads).unwrap();
            case.assert_frames_match(["NOOP", "FLOAT16"].into_iter(), &mut cx);
        }
    }
}

#[test]
fn strides_that_leave_the_buffer_are_refused() {
    let view = |shape: &[usize], strides: &[isize], offset| {
        TensorView::strided(&[0; 27], TypeEx::Float, shape, strides, offset)
    };
    assert!(view(&[2, 3], &[-3, 1], 3).is_ok());
    assert!(
        view(&[0, 3], &[isize::MAX, isize::MIN], usize::MAX)
            .unwrap()
            .to_tensor()
            .unwrap()
            .as_bytes()
            .is_empty()
    );
    assert_eq!(view(&[1, 2], &[isize::MIN, 2], 0).unwrap().to_tensor().unwrap().as_bytes(), [0; 8]);
    for (strides, offset) in
        [([3, 1], 1), ([-3, 1], 2), ([isize::MAX, 1], 0), ([1, isize::MIN], 5), ([0, 0], usize::MAX)]
    {
        refused(view(&[2, 3], &strides, offset), InvalidInput, "leaves a buffer of 6");
    }
    refused(view(&[2, 3], &[1], 0), InvalidInput, "does not fit strides");
    refused(view(&[usize::MAX, 2], &[0, 0], 0), Limit, "overflows");
    refused(TensorView::new(&[0u8; 5], &[2, 3]), InvalidInput, "takes 6 bytes");
    refused(view(&[2, 3], &[3, 1], 0).unwrap().permute(&[0, 0]), InvalidInput, "not a permutation");
}
