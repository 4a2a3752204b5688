//! A codec from outside the crate: `cargo run --example custom_codec`.
//!
//! `acme.TRUNCATE:bytes=N` keeps the top `N` bytes of each `f32`. The frame does the rest: strides, other
//! float types, threads, checksums, byte stages, summing and error feedback.

use gradpack::{
    ChunkCx, ChunkDecoder, ChunkEncoder, Codec, CodecInfo, Context, DecodeCx, Error, ErrorKind, Layout,
    Parameter, Params, PlanCx, Registry, Result, TensorView, Values, ValuesMut,
};

/// The registry entry.
pub struct Truncate(pub CodecInfo);

impl Default for Truncate {
    fn default() -> Self {
        Self(
            CodecInfo::lossy("acme.TRUNCATE", "The top bytes of each f32")
                .with_parameter(
                    Parameter::integer("bytes", 2..=3, "bytes kept of each value").with_default("3"),
                )
                .with_example("acme.TRUNCATE:bytes=3"),
        )
    }
}

/// The number of bytes kept.
struct Kept(usize);

impl Kept {
    fn new(params: &Params) -> Self {
        Self(params.integer("bytes").unwrap_or(3) as usize)
    }
}

impl Codec for Truncate {
    fn info(&self) -> &CodecInfo {
        &self.0
    }

    fn max_encoded_len(&self, params: &Params, layout: &Layout) -> Result<usize> {
        Ok(layout.len().saturating_mul(Kept::new(params).0).saturating_add(1))
    }

    fn plan(&self, params: &Params, _: &TensorView, cx: &mut PlanCx) -> Result<Box<dyn ChunkEncoder>> {
        let kept = Kept::new(params);
        // The decoder sees no parameters, so what it needs goes into the frame.
        cx.side_info().push(kept.0 as u8);
        Ok(Box::new(kept))
    }

    fn open<'a>(&self, cx: &DecodeCx<'a>) -> Result<Box<dyn ChunkDecoder + 'a>> {
        match *cx.side_info() {
            [kept @ 2..=3] => Ok(Box::new(Kept(kept.into()))),
            _ => Err(Error::new(ErrorKind::Corrupt, "the number of bytes kept is not 2 or 3")),
        }
    }
}

impl ChunkEncoder for Kept {
    fn max_len(&self, len: usize) -> usize {
        len * self.0
    }

    fn item_width(&self) -> usize {
        self.0
    }

    fn encode(&self, values: Values, out: &mut [u8], _: &mut ChunkCx) -> Result<usize> {
        for (value, item) in values.floats().iter().zip(out.chunks_exact_mut(self.0)) {
            item.copy_from_slice(&value.to_le_bytes()[4 - self.0..]);
        }
        Ok(self.max_len(values.floats().len()))
    }
}

impl ChunkDecoder for Kept {
    fn decode(&self, payload: &[u8], out: ValuesMut, cx: &mut ChunkCx) -> Result<()> {
        if payload.len() != self.max_len(cx.range().len()) {
            return Err(Error::new(ErrorKind::Corrupt, "the payload has the wrong length"));
        }
        for (item, value) in payload.chunks_exact(self.0).zip(out.floats()) {
            let mut bytes = [0; 4];
            bytes[4 - self.0..].copy_from_slice(item);
            *value = f32::from_le_bytes(bytes);
        }
        Ok(())
    }
}

fn main() -> Result<()> {
    let (mut registry, mut cx) = (Registry::new(), Context::new()?);
    registry.register(Truncate::default())?;

    let gradient: Vec<f32> = (0..100_000).map(|i| (i as f32).sin() * 1e-3).collect();
    let frame =
        registry.compress(&TensorView::from_slice(&gradient), "acme.truncate:bytes=2 + zstd", &mut cx)?;
    let decoded = registry.decompress(&frame, &mut cx)?;
    let errors =
        gradient.iter().zip(decoded.as_slice::<f32>()?).map(|(sent, received)| (sent - received).abs());
    let error = errors.fold(0.0, f32::max);
    assert!(error < 1e-3 / 128.0);
    println!("{} bytes became {}, with errors up to {error:.1e}", size_of_val(&*gradient), frame.len());
    Ok(())
}

#[test]
fn the_example_runs() -> Result<()> {
    main()
}
