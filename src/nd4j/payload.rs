//! The bytes that ND4J's compressors make of a data buffer.

use std::io::{BufReader, Read, Write};

use flate2::Compression;
use flate2::bufread::GzDecoder;
use flate2::write::GzEncoder;

use super::descriptor::Algorithm;
use super::era::{self, Era};
use super::message::Message;
use super::record::{self, Mode, Record};
use crate::element::TypeEx;
use crate::error::{Result, ensure, error};
use crate::simd::convert::convert;
use crate::tensor::{FloatBuffer, Layout, Tensor};

const DEFAULT_THRESHOLD: f32 = 1e-3;

/// Deflate spends at least two bits on 258 bytes.
const LARGEST_DEFLATE_RATIO: usize = 1032;

/// What each element becomes, for the compressors that are casts.
fn item_type(algorithm: Algorithm, original: TypeEx) -> TypeEx {
    match algorithm {
        Algorithm::Float8 => TypeEx::Float8,
        Algorithm::Float16 => TypeEx::Float16,
        Algorithm::Int8 => TypeEx::Int8,
        Algorithm::Int16 => TypeEx::Int16,
        Algorithm::Uint8 => TypeEx::Uint8,
        Algorithm::Noop | Algorithm::Gzip | Algorithm::Threshold => original,
    }
}

pub(super) fn encode(algorithm: Algorithm, buffer: &Tensor, era: Era) -> Result<Vec<u8>> {
    let (type_ex, len) = (buffer.layout().type_ex(), buffer.layout().len());
    match algorithm {
        Algorithm::Threshold => encode_threshold(buffer, DEFAULT_THRESHOLD),
        Algorithm::Gzip => {
            record::check_values(buffer.as_bytes(), type_ex, Mode::of(era))?;
            let mut start = Vec::new();
            Record::put(&mut start, Mode::of(era), len, era::name_of(type_ex)?)?;
            let mut gzip = GzEncoder::new(Vec::new(), Compression::default());
            gzip.write_all(&start)?;
            record::write_values(&mut gzip, buffer.as_bytes(), type_ex, Mode::of(era))?;
            Ok(gzip.finish()?)
        }
        _ => {
            let item = item_type(algorithm, type_ex);
            let mut payload = vec![0; len * item.width()];
            match buffer.as_slice::<f64>() {
                // ND4J rounds twice, and the second rounding can land on another value than one alone.
                Ok(doubles) if item != type_ex => {
                    let floats = FloatBuffer::converted(doubles)?;
                    convert(bytemuck::cast_slice(&floats), TypeEx::Float, &mut payload, item)?;
                }
                _ => convert(buffer.as_bytes(), type_ex, &mut payload, item)?,
            }
            Ok(payload)
        }
    }
}

pub(super) fn encode_threshold(buffer: &Tensor, threshold: f32) -> Result<Vec<u8>> {
    let message = Message::threshold_of_bytes(
        buffer.clone().as_bytes_mut(),
        buffer.layout().type_ex(),
        threshold,
        None,
    )?;
    Ok(message.as_bytes().to_vec())
}

/// The caller has held `layout` to its size limit.
pub(super) fn decode(algorithm: Algorithm, payload: &[u8], layout: &Layout) -> Result<Tensor> {
    match algorithm {
        Algorithm::Gzip => inflate(payload, layout),
        Algorithm::Threshold => {
            let message = Message::from_bytes(payload)?;
            message.check_len(layout.len()).map_err(|cause| error!(Corrupt, "{cause}"))?;
            let mut buffer = Tensor::zeros(layout.clone())?;
            message.add_to_bytes(buffer.as_bytes_mut(), layout.type_ex())?;
            Ok(buffer)
        }
        _ => {
            let item = item_type(algorithm, layout.type_ex());
            ensure!(
                layout.len().checked_mul(item.width()) == Some(payload.len()),
                Corrupt,
                "a payload of {} bytes does not hold {} elements",
                payload.len(),
                layout.len()
            );
            let mut buffer = Tensor::zeros(layout.clone())?;
            convert(payload, item, buffer.as_bytes_mut(), layout.type_ex())?;
            Ok(buffer)
        }
    }
}

/// The element type that a GZIP payload says it holds. Only its start is inflated.
pub(super) fn type_in_gzip(payload: impl Read) -> Result<TypeEx> {
    era::type_named(&Record::read(&mut GzDecoder::new(BufReader::with_capacity(1024, payload)))?.type_name)
}

/// Inflates what the descriptor announced and one byte more, so a bomb is never unpacked.
fn inflate(payload: &[u8], layout: &Layout) -> Result<Tensor> {
    let len = layout.len();
    ensure!(
        len * Mode::of(Era::JavaCpp).stored_type(layout.type_ex()).width() / LARGEST_DEFLATE_RATIO
            <= payload.len(),
        Corrupt,
        "a payload of {} bytes cannot hold {len} elements",
        payload.len()
    );
    let mut gzip = GzDecoder::new(payload);
    let Record { mut mode, count, type_name } = Record::read(&mut gzip)?;
    let type_ex = era::type_named(&type_name)?;
    ensure!(
        count == len && type_ex == layout.type_ex(),
        Corrupt,
        "the payload holds {count} elements of {type_ex}, not {len} of {}",
        layout.type_ex()
    );
    // A gzip member ends with its inflated length, modulo 2^32.
    let mut start = Vec::new();
    Record::put(&mut start, mode, count, &type_name)?;
    let fits = |width: usize| payload.ends_with(&((start.len() + len * width) as u32).to_le_bytes());
    mode.has_wide_longs = !fits(mode.stored_type(type_ex).width()) && fits(type_ex.width());
    let mut buffer = Tensor::zeros(layout.clone())?;
    record::read_values(&mut gzip, buffer.as_bytes_mut(), type_ex, mode)?;
    // Reaching the end also verifies the checksum.
    let ends =
        gzip.read(&mut [0]).map_err(|cause| error!(Corrupt, "{cause}"))? == 0 && gzip.into_inner().is_empty();
    ensure!(ends, Corrupt, "the payload holds more than its {len} elements");
    Ok(buffer)
}
