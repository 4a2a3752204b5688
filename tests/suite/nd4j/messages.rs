use gradpack::ErrorKind::{Corrupt, InvalidInput, Unsupported};
use gradpack::nd4j::{Algorithm, Message};
use gradpack::{Layout, Order, ShapeInfo, TypeEx, f16};
use proptest::prelude::*;

use super::*;
use crate::common::seeded;
use crate::tensor::refused;

/// The bits of 0.001.
const T: i32 = 981_668_463;

#[test]
fn a_threshold_message_is_that_of_nd4j_and_decoding_adds() {
    let original = [1.0f32, 2.0, 0.0, 0.0, -1.0, -1.0];
    let mut residual = original;
    let message = Message::encode_threshold(&mut residual, 1e-3, None).unwrap();
    assert_eq!(message.words(), [4, 6, T, 0, 1, 2, -5, -6]);
    assert_eq!(residual, [1.0 - 1e-3, 2.0 - 1e-3, 0.0, 0.0, -1.0 + 1e-3, -1.0 + 1e-3]);
    assert_eq!((message.is_bitmap(), message.element_count(), message.threshold()), (false, 6, 1e-3));

    let mut sum = [0.0f32; 6];
    message.add_to(&mut sum).unwrap();
    Message::from_words(&[4, 6, T, 0, -6, 2, -5, 1]).unwrap().add_to(&mut sum).unwrap();
    assert_eq!(sum, [2e-3, 2e-3, 0.0, 0.0, -2e-3, -2e-3]);

    let array = vector(&original, Container::Stream, Era::JavaCpp);
    assert_eq!(array.compress(Algorithm::Threshold).unwrap().payload(), Some(message.as_bytes()));
    assert_eq!(values::<f32>(&array), original);
}

#[test]
fn a_cap_leaves_later_hits_in_the_residual() {
    let mut residual = [1.0f32; 1000];
    let message = Message::encode_threshold(&mut residual, 1.0, Some(100)).unwrap();
    assert_eq!(
        (message.words().len(), message.step_count(), residual.iter().sum::<f32>()),
        (104, 100, 900.0)
    );
}

#[test]
fn one_hit_or_none_is_a_message_and_nan_is_never_sent() {
    let mut residual = [f32::NAN, -1e-3, 9e-4];
    assert_eq!(Message::encode_threshold(&mut residual, 1e-3, None).unwrap().words(), [1, 3, T, 0, -2]);
    assert_eq!(Message::encode_threshold(&mut residual, 1e-3, None).unwrap().words(), [0, 3, T, 0]);
    assert_eq!(Message::encode_bitmap(&mut residual, 1e-3).unwrap().words(), [3, 3, T, 1, 0]);
    assert_eq!(Message::encode_threshold::<f64>(&mut [], 1e-3, None).unwrap().words(), [0, 0, T, 0]);
}

#[test]
fn comparisons_are_made_in_the_element_type() {
    // The f32 nearest to 0.001 is above the f64 nearest, and 0.1 as f16 is below 0.1 as f32.
    assert_eq!(
        Message::encode_threshold(&mut [1e-3f64, f64::from(1e-3f32)], 1e-3, None).unwrap().words()[4..],
        [2]
    );
    assert_eq!(Message::encode_threshold(&mut [f16::from_f32(0.1)], 0.1, None).unwrap().words()[4..], [1]);
}

#[test]
fn a_bitmap_message_is_that_of_nd4j() {
    let mut residual = [0.0f32, -6e-4, 1e-3, -1e-3, 0.0, 0.0];
    let message = Message::encode_bitmap(&mut residual, 1e-3).unwrap();
    assert_eq!(
        (message.words(), message.step_count(), message.is_bitmap()),
        (&[6, 6, T, 1, 655_372][..], 3, true)
    );
    assert_eq!(residual, [0.0, -6e-4 + 5e-4, 0.0, 0.0, 0.0, 0.0]);
    let mut doubles = [1.0f64; 6];
    message.add_to(&mut doubles).unwrap();
    let step = f64::from(1e-3f32);
    assert_eq!(doubles, [1.0, 1.0 - step / 2.0, 1.0 + step, 1.0 - step, 1.0, 1.0]);

    let word_count = |len| Message::encode_bitmap(&mut vec![0.0f32; len], 1.0).unwrap().words().len();
    assert_eq!([15, 31, 32].map(word_count), [5, 6, 7]);
    assert_eq!(Message::encode_bitmap(&mut [0.75f32, -0.5, -0.49], 1.0).unwrap().words()[4], 1 << 17);
}

#[test]
fn a_saved_message_has_the_shape_words_of_its_era() {
    let original = ShapeInfo::packed(Layout::new(TypeEx::Float, &[4, 5]).unwrap(), Order::RowMajor);
    let message = Message::from_words(&[1, 20, T, 0, -20]).unwrap();
    let words: Vec<_> = message.words().iter().flat_map(|word| word.to_be_bytes()).collect();
    let old = [2, 4, 5, 5, 1, 0, 1, 99];
    let headers = [("JAVACPP", &old[..]), ("LONG_SHAPE", &old), (MIXED, &[1, 5, 1, 131_072, 1, 99])];
    for (era, (mode, shape_words)) in ERAS.into_iter().zip(headers) {
        let file = [stream_header(mode, shape_words, 5, "INT"), words.clone()].concat();
        assert_eq!(written(&Array::from_message(&message, &original, era).unwrap()), file);
        let array = read(&[&file]).unwrap();
        assert_eq!(Message::from_bytes(array.buffer().as_bytes()).unwrap(), message);
        assert_eq!((values(&array), written(&array)), (message.words().to_vec(), file));
    }
    refused(read(&[&stream_header("JAVACPP", &old, 5, "INT"), &[0; 20]]), Corrupt, "leaves a buffer of 5");
}

#[test]
fn an_old_message_is_never_written_as_something_else() {
    let original = ShapeInfo::packed(Layout::new(TypeEx::Float, &[2]).unwrap(), Order::RowMajor);
    let message = Message::from_words(&[1, 2, T, 0, -2]).unwrap();
    let array = Array::from_message(&message, &original, Era::JavaCpp).unwrap();
    let with = |words: &[i32]| Array::with_header(&TensorView::from_slice(words), array.header().clone());
    assert_eq!(written(&with(message.words()).unwrap()), written(&array));
    refused(with(&[1, 3, T, 0, -2]), InvalidInput, "would not read back");
    refused(array.compress(Algorithm::Gzip), Unsupported, "cannot be compressed");
}

#[test]
fn bad_messages_are_refused_by_name_before_anything_is_written() {
    let cases: [(&[i32], &str); 15] = [
        (&[0, 6, T], "no whole header"),
        (&[1, 6, T, 0, 0], "entry 0 is out of range"),
        (&[2, 6, T, 0, 1, 7], "entry 7 is out of range"),
        (&[1, 6, T, 0, -7], "entry -7 is out of range"),
        (&[1, i32::MAX, T, 0, i32::MIN], "out of range"),
        (&[i32::MAX, 6, T, 0, 1], "but holds 1"),
        (&[-1, 6, T, 0], "counts -1 entries"),
        (&[0, -6, T, 0], "negative"),
        (&[0, 6, 0x7FC0_0000, 0], "threshold is NaN"),
        (&[0, 6, T, 2], "kind is 2"),
        (&[5, 6, T, 1, 0], "both 5 and 6"),
        (&[16, 16, T, 1, 0], "takes 2 words"),
        (&[6, 6, T, 1, 1 << 6], "out of range"),
        (&[6, 6, T, 1, 1 << 22], "out of range"),
        (&[16, 16, T, 1, 0, 1], "out of range"),
    ];
    for (words, message) in cases {
        refused(Message::from_words(words), Corrupt, message);
    }
    refused(Message::from_bytes(&[0; 17]), Corrupt, "not whole words");

    let mut floats = [1.0f32; 5];
    refused(
        Message::from_words(&[1, 6, T, 0, 1]).unwrap().add_to(&mut floats),
        InvalidInput,
        "for 6 elements, not 5",
    );
    for threshold in [0.0, -1.0, f32::NAN, f32::INFINITY] {
        refused(Message::encode_threshold(&mut floats, threshold, None), InvalidInput, "threshold");
        refused(Message::encode_bitmap(&mut floats, threshold), InvalidInput, "threshold");
    }
    assert_eq!(floats, [1.0; 5]);
    refused(Message::encode_bitmap(&mut [f16::ONE], 1e-9), InvalidInput, "as FLOAT16");
    refused(Message::encode_bitmap(&mut [1i32], 1.0), Unsupported, "INT32");
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn what_is_sent_and_what_is_left_make_up_the_input(quarters in proptest::collection::vec(-9..9i8, 0..100), cap in 0..120usize) {
        let input: Vec<f32> = quarters.iter().map(|&count| f32::from(count) / 4.0).collect();
        let hits = input.iter().filter(|value| value.abs() >= 1.0).count();
        let halves = input.iter().filter(|&&value| -1.0 < value && value <= -0.5).count();
        let (mut sparse, mut dense) = (input.clone(), input.clone());
        let messages = [Message::encode_threshold(&mut sparse, 1.0, Some(cap))?, Message::encode_bitmap(&mut dense, 1.0)?];
        prop_assert_eq!([messages[0].step_count(), messages[1].step_count()], [hits.min(cap), hits + halves]);
        for (message, mut residual) in messages.into_iter().zip([sparse, dense]) {
            Message::from_bytes(message.as_bytes())?.add_to(&mut residual)?;
            prop_assert_eq!(&residual, &input);
        }
    }
}
