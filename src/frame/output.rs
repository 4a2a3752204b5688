//! Laying records of unknown lengths end to end, in order, from several threads.

use std::sync::{Condvar, Mutex, PoisonError};

use crate::error::Result;
use crate::exec::{Buffer, grown, lock};
use crate::simd::{Isa, Store, update};

const YIELDS_BEFORE_SLEEP: usize = 100;

/// The part of a frame that its chunks go into.
pub(super) struct Output<'a> {
    state: Mutex<State<'a>>,
    turn: Condvar,
    /// Whether a single thread writes, so that a record can be built where it will lie.
    alone: bool,
    /// How records that were built elsewhere are copied in.
    copying: (Isa, Store),
}

struct State<'a> {
    free: &'a mut [u8],
    /// The bytes of all records so far, also of those that found no room.
    len: usize,
    next: usize,
    abandoned: bool,
}

impl<'a> State<'a> {
    fn claim(&mut self, len: usize) -> Option<&'a mut [u8]> {
        self.len += len;
        self.next += 1;
        let claimed = self.free.split_off_mut(..len);
        if claimed.is_none() {
            self.free = &mut [];
        }
        claimed
    }
}

impl<'a> Output<'a> {
    pub(super) fn new(free: &'a mut [u8], alone: bool, isa: Isa) -> Self {
        Self {
            copying: (isa, Store::for_output(free.len())),
            state: Mutex::new(State { free, len: 0, next: 0, abandoned: false }),
            turn: Condvar::new(),
            alone,
        }
    }

    /// The bytes that the records take. If that is more than there was room for, they are not all there.
    pub(super) fn len(&self) -> usize {
        lock(&self.state).len
    }

    /// Adds record `index`, which `build` writes into `room` bytes. Indices must be handed out in order.
    pub(super) fn append(
        &self,
        index: usize,
        room: usize,
        staging: &mut Buffer<u8>,
        build: impl FnOnce(&mut [u8]) -> Result<usize>,
    ) -> Result<()> {
        if self.alone {
            let mut state = lock(&self.state);
            if let Some(record) = state.free.get_mut(..room) {
                let len = build(record)?;
                state.claim(len);
                return Ok(());
            }
        }
        let mut turn = Turn { output: self, taken: false };
        let record = grown(staging, room)?;
        let len = build(record)?;
        let waiting = |state: &mut State| state.next != index && !state.abandoned;
        // The record before is usually moments from done, and waking from sleep takes as long as a record.
        for _ in (0..YIELDS_BEFORE_SLEEP).take_while(|_| waiting(&mut lock(&self.state))) {
            std::thread::yield_now();
        }
        let place = self
            .turn
            .wait_while(lock(&self.state), waiting)
            .unwrap_or_else(PoisonError::into_inner)
            .claim(len);
        turn.taken = true;
        drop(turn);
        if let Some(place) = place {
            update::copy(self.copying.0, &record[..len], place, self.copying.1);
        }
        Ok(())
    }
}

/// Wakes the threads behind this one, also when its record failed or panicked and will never come.
struct Turn<'o, 'a> {
    output: &'o Output<'a>,
    taken: bool,
}

impl Drop for Turn<'_, '_> {
    fn drop(&mut self) {
        if !self.taken {
            lock(&self.output.state).abandoned = true;
        }
        if !self.output.alone {
            self.output.turn.notify_all();
        }
    }
}
