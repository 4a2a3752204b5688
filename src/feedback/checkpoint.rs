//! Saving and restoring error feedback.

use std::collections::BTreeMap;

use super::ErrorFeedback;
use super::error_feedback::{Entry, History};
use super::pass::State;
use super::threshold::RANGE;
use crate::element::TypeEx;
use crate::error::{Result, ensure, error};
use crate::frame::record::{checksum, checksums_match};
use crate::tensor::{Layout, Storage, checked_rank};
use crate::wire::{Reader, put_varint};

const MAGIC: &[u8; 4] = b"\x89GPS";
const VERSION: u8 = 1;

impl ErrorFeedback {
    /// The committed state. With the same codec, options and seed, a restored run continues bit for bit.
    pub fn save(&self) -> Vec<u8> {
        let History { steps, unit, tensors } = &self.history;
        let mut bytes = [&MAGIC[..], &[VERSION], &steps.to_le_bytes(), &unit.to_le_bytes()].concat();
        for (key, Entry { layout, committed, .. }) in tensors.iter().filter(|(_, entry)| entry.has_history) {
            put_varint(&mut bytes, key.len() as u64);
            bytes.extend(key.as_bytes());
            bytes.push(layout.rank() as u8);
            layout.shape().iter().for_each(|&extent| put_varint(&mut bytes, extent as u64));
            bytes.extend(committed.threshold.to_le_bytes());
            for values in [&*committed.residual, &committed.velocity, &committed.memory] {
                put_varint(&mut bytes, values.len() as u64);
                bytes.extend(bytemuck::cast_slice(values));
            }
        }
        bytes.extend(checksum(&bytes).to_le_bytes());
        bytes
    }

    /// Replaces the state, and any step under way, with a [saved](Self::save) one. An error changes nothing.
    pub fn restore(&mut self, saved: &[u8]) -> Result<()> {
        let (body, stored) = saved.split_last_chunk().unwrap_or((&[], &[0; 8]));
        ensure!(saved.starts_with(MAGIC), Corrupt, "not a saved gradpack feedback state");
        let mut reader = Reader::new(body, "the feedback state");
        let [.., version] = reader.array::<5>()?;
        ensure!(
            version == VERSION,
            Unsupported,
            "the feedback state has version {version}; this build reads {VERSION}"
        );
        let intact = checksums_match(u64::from_le_bytes(*stored), checksum(body));
        ensure!(intact, Corrupt, "checksum mismatch: the feedback state was cut or altered");
        let (steps, unit) = (reader.u64()?, f64::from_bits(reader.u64()?));
        ensure!(unit.is_normal() && unit > 0.0, Corrupt, "the feedback state's scale is {unit}");
        let mut tensors = BTreeMap::new();
        while !reader.rest().is_empty() {
            let key_len = reader.varint()?;
            let key = str::from_utf8(reader.take(key_len)?)
                .map_err(|_| error!(Corrupt, "a tensor's key is not UTF-8"))?;
            let entry = read_entry(&mut reader).map_err(|error| error.about(format_args!("{key:?}")))?;
            ensure!(
                tensors.insert(key.into(), entry).is_none(),
                Corrupt,
                "the feedback state holds {key:?} twice"
            );
        }
        self.history = History { steps, unit, tensors };
        Ok(())
    }
}

fn read_entry(reader: &mut Reader) -> Result<Entry> {
    let rank = checked_rank(reader.u8()?.into())?;
    let shape = (0..rank).map(|_| reader.varint()).collect::<Result<Vec<_>>>()?;
    let layout = Layout::new(TypeEx::Float, &shape)?;
    let threshold = f64::from_bits(reader.u64()?);
    ensure!(
        threshold == 0.0 || RANGE.contains(&threshold),
        Corrupt,
        "the threshold {threshold} is out of range"
    );
    let (residual, velocity, memory) =
        (read_floats(reader)?, read_floats(reader)?, read_floats(reader)?.to_vec());
    let fits = residual.len() == layout.len() && [0, layout.len()].contains(&velocity.len());
    ensure!(fits, Corrupt, "the residual does not have shape {shape:?}");
    ensure!(
        residual.iter().chain(&velocity).all(|value| value.is_finite()),
        Corrupt,
        "the residual is not finite"
    );
    Ok(Entry::new(layout, State { residual, velocity, memory, threshold }, true))
}

fn read_floats(reader: &mut Reader) -> Result<Storage<f32>> {
    reader.varint().and_then(|len| reader.floats(len))
}
