//! Codecs from other crates, through the public traits.

use std::sync::Arc;

use gradpack::{
    ChunkCx, ChunkDecoder, ChunkEncoder, Codec, CodecInfo, DecodeCx, Layout, Params, PlanCx, Registry,
    Result, TensorView, TypeEx, ValuesMut,
};

use crate::common::*;

#[allow(dead_code)]
use crate::exchange::example::custom_codec;

use custom_codec::Truncate;

#[test]
fn outside_codecs_need_a_new_dotted_name() {
    let (mut registry, mut cx) = (Registry::new(), context());
    registry.register(Truncate::default()).unwrap();
    assert_fails(registry.register(Truncate::default()), "already registered");
    for name in ["TRUNCATE", "acme.A+B", ".acme"] {
        assert_fails(
            registry.register(Truncate(gradpack::CodecInfo::lossy(name, ""))),
            "cannot name a codec",
        );
    }
    let frame = registry.compress(&TensorView::from_slice(&[1.5f64]), "ACME.truncate", &mut cx).unwrap();
    assert_eq!(registry.decompress(&frame, &mut cx).unwrap().as_slice::<f64>().unwrap(), [1.5]);
    assert_fails(REGISTRY.decompress(&frame, &mut cx), "acme.TRUNCATE is not registered");
}

/// Decodes every value as the frame's payload version times the number of its decoders that are open.
struct Witness(Truncate, Arc<()>);

struct Testimony(u8, Arc<()>);

impl Codec for Witness {
    fn info(&self) -> &CodecInfo {
        self.0.info()
    }

    fn max_encoded_len(&self, params: &Params, layout: &Layout) -> Result<usize> {
        self.0.max_encoded_len(params, layout)
    }

    fn plan(&self, params: &Params, input: &TensorView, cx: &mut PlanCx) -> Result<Box<dyn ChunkEncoder>> {
        self.0.plan(params, input, cx)
    }

    fn open<'a>(&self, cx: &DecodeCx<'a>) -> Result<Box<dyn ChunkDecoder + 'a>> {
        Ok(Box::new(Testimony(cx.payload_version(), Arc::clone(&self.1))))
    }
}

impl ChunkDecoder for Testimony {
    fn decode(&self, _: &[u8], out: ValuesMut, _: &mut ChunkCx) -> Result<()> {
        out.floats().fill(f32::from(self.0) * (Arc::strong_count(&self.1) - 1) as f32);
        Ok(())
    }
}

/// A registry with the witness at a payload version, and a frame of it.
fn release(version: u8) -> (Registry, Vec<u8>) {
    let info =
        CodecInfo::lossy("acme.WITNESS", "").with_payload_version(version).with_types(&[TypeEx::Float]);
    let mut registry = Registry::new();
    registry.register(Witness(Truncate(info), Arc::default())).unwrap();
    let frame = registry.compress(&TensorView::from_slice(&[0f32]), "acme.WITNESS", &mut context()).unwrap();
    (registry, frame)
}

#[test]
fn a_codec_opens_its_earlier_payload_versions_and_only_its_own_types() {
    let ((old, old_frame), (new, new_frame), mut cx) = (release(1), release(2), context());
    for (frame, version) in [(&old_frame, 1.0), (&new_frame, 2.0)] {
        assert_eq!(floats(&new.decompress(frame, &mut cx).unwrap()), [version]);
    }
    assert_fails(old.decompress(&new_frame, &mut cx), "payload version 2");
    assert_fails(
        new.compress(&TensorView::from_slice(&[0f64]), "acme.WITNESS", &mut cx),
        "does not take DOUBLE",
    );
}

#[test]
fn a_mean_has_one_decoder_open_at_a_time() {
    let ((registry, frame), mut mean) = (release(1), [0.0]);
    registry.mean(&[&frame; 4], &mut mean, &mut context()).unwrap();
    assert_eq!(mean, [1.0]);
}
