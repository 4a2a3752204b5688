//! The stored form of error feedback. `docs/format.md` has the layout.

use std::collections::BTreeMap;

use super::threshold::RANGE;
use super::{Clock, State};
use crate::element::TypeEx;
use crate::error::{Result, ensure, error};
use crate::frame::record::{checksum, checksums_match};
use crate::simd::{Isa, reduce};
use crate::tensor::{Layout, Storage, checked_rank};
use crate::wire::{Reader, put_varint};

const MAGIC: &[u8; 4] = b"\x89GPS";
/// Version 1 lacks the seed, and the norms that keep a residual in proportion.
pub(crate) const VERSION: u8 = 2;

/// One sender's states, owned or borrowed.
pub(crate) struct Checkpoint<'a, S> {
    pub(crate) clock: Clock,
    pub(crate) run: Option<u64>,
    pub(crate) tensors: BTreeMap<&'a str, (Layout, S)>,
}

impl Checkpoint<'_, &State> {
    /// In the lowest version that holds all of it, so that more releases can read it.
    pub(super) fn write(&self) -> Vec<u8> {
        let needs_more =
            self.run.is_some() || self.tensors.values().any(|(_, state)| state.gradient_norm > 0.0);
        let (version, Clock { steps, unit, .. }) = (if needs_more { VERSION } else { 1 }, self.clock);
        let mut bytes = [&MAGIC[..], &[version], &steps.to_le_bytes(), &unit.to_le_bytes()].concat();
        if needs_more {
            bytes.extend(self.run.unwrap_or(0).to_le_bytes());
        }
        for (key, (layout, state)) in &self.tensors {
            put_varint(&mut bytes, key.len() as u64);
            bytes.extend(key.as_bytes());
            put_shape(&mut bytes, layout.shape());
            put_state(&mut bytes, state, version);
        }
        seal(bytes)
    }
}

impl<'a> Checkpoint<'a, State> {
    pub(crate) fn read(saved: &'a [u8]) -> Result<Self> {
        let (version, mut reader) = open(saved, MAGIC, 1..=VERSION, "the feedback state")?;
        let (steps, unit) = (reader.u64()?, f64::from_bits(reader.u64()?));
        ensure!(unit.is_normal() && unit > 0.0, Corrupt, "the feedback state's scale is {unit}");
        let run = (version > 1).then(|| reader.u64()).transpose()?.filter(|&run| run != 0);
        let mut tensors = BTreeMap::new();
        while !reader.rest().is_empty() {
            let key_len = reader.varint()?;
            let key = str::from_utf8(reader.take(key_len)?)
                .map_err(|_| error!(Corrupt, "a tensor's key is not UTF-8"))?;
            let entry = read_layout(&mut reader, TypeEx::Float).and_then(|layout| {
                read_state(&mut reader, layout.len(), version).map(|state| (layout, state))
            });
            let entry = entry.map_err(|error| error.about(format_args!("{key:?}")))?;
            ensure!(tensors.insert(key, entry).is_none(), Corrupt, "the feedback state holds {key:?} twice");
        }
        Ok(Self { clock: Clock { steps, unit, overflows: 0 }, run, tensors })
    }
}

/// Appends the hash of all the bytes.
pub(crate) fn seal(mut bytes: Vec<u8>) -> Vec<u8> {
    bytes.extend(checksum(&bytes).to_le_bytes());
    bytes
}

/// The version of [sealed](seal) bytes that start with `magic`, and what follows it.
pub(crate) fn open<'a>(
    saved: &'a [u8],
    magic: &[u8; 4],
    versions: std::ops::RangeInclusive<u8>,
    subject: &'static str,
) -> Result<(u8, Reader<'a>)> {
    let (body, stored) = saved.split_last_chunk().unwrap_or((&[], &[0; 8]));
    ensure!(saved.starts_with(magic), Corrupt, "{subject} is not one that gradpack saved");
    let mut reader = Reader::new(body, subject);
    let [.., version] = reader.array::<5>()?;
    ensure!(
        versions.contains(&version),
        Unsupported,
        "{subject} has version {version}; this build reads up to {}",
        versions.end()
    );
    let intact = checksums_match(u64::from_le_bytes(*stored), checksum(body));
    ensure!(intact, Corrupt, "checksum mismatch: {subject} was cut or altered");
    Ok((version, reader))
}

pub(crate) fn put_shape(bytes: &mut Vec<u8>, shape: &[usize]) {
    bytes.push(shape.len() as u8);
    shape.iter().for_each(|&extent| put_varint(bytes, extent as u64));
}

pub(crate) fn read_layout(reader: &mut Reader, type_ex: TypeEx) -> Result<Layout> {
    let axes = checked_rank(reader.u8()?.into())?;
    Layout::new(type_ex, &(0..axes).map(|_| reader.varint()).collect::<Result<Vec<_>>>()?)
}

pub(crate) fn put_floats(bytes: &mut Vec<u8>, values: &[f32]) {
    put_varint(bytes, values.len() as u64);
    bytes.extend(bytemuck::cast_slice(values));
}

pub(crate) fn read_floats(reader: &mut Reader) -> Result<Storage<f32>> {
    reader.varint().and_then(|len| reader.floats(len))
}

pub(crate) fn put_state(bytes: &mut Vec<u8>, state: &State, version: u8) {
    bytes.extend(state.threshold.to_le_bytes());
    [&*state.residual, &state.velocity, &state.memory]
        .into_iter()
        .for_each(|values| put_floats(bytes, values));
    if version > 1 {
        bytes.extend([state.squares, state.gradient_norm].map(f64::to_le_bytes).as_flattened());
    }
}

/// Reads the state of a tensor of `len` elements.
pub(crate) fn read_state(reader: &mut Reader, len: usize, version: u8) -> Result<State> {
    let threshold = f64::from_bits(reader.u64()?);
    ensure!(
        threshold == 0.0 || RANGE.contains(&threshold),
        Corrupt,
        "the threshold {threshold} is out of range"
    );
    let (residual, velocity, memory) =
        (read_floats(reader)?, read_floats(reader)?, read_floats(reader)?.to_vec());
    let fits = residual.len() == len && [0, len].contains(&velocity.len());
    ensure!(fits, Corrupt, "the residual does not have {len} elements");
    let [squares, gradient_norm] = match version {
        1 => [reduce::sum_of_squares(Isa::Scalar, &residual), 0.0],
        _ => [reader.u64()?, reader.u64()?].map(f64::from_bits),
    };
    let is_finite = residual.iter().chain(&velocity).all(|value| value.is_finite())
        && [squares, gradient_norm].iter().all(|value| (0.0..=f64::MAX).contains(value));
    ensure!(is_finite, Corrupt, "the residual is not finite");
    Ok(State { residual, squares, gradient_norm, velocity, memory, threshold })
}
