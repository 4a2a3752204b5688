//! Laying records of unknown lengths end to end, in order, from several threads.

use std::sync::{Condvar, Mutex, PoisonError};

use crate::error::Result;
use crate::exec::{Buffer, grown, lock};
use crate::simd::{Isa, OutBytes, Store, update};

const YIELDS_BEFORE_SLEEP: usize = 100;

/// The part of a frame that its chunks go into.
pub(super) struct Output<'a> {
    state: Mutex<State<'a>>,
    turn: Condvar,
    /// How records that were built elsewhere are copied in.
    copying: (Isa, Store),
}

struct State<'a> {
    free: OutBytes<'a>,
    /// The bytes of all records so far, also of those that found no room.
    len: usize,
    next: usize,
    abandoned: bool,
    /// The threads that wait for their turn. Waking none would still take a system call.
    sleepers: usize,
}

impl<'a> State<'a> {
    fn claim(&mut self, len: usize) -> Option<&'a mut [u8]> {
        self.len += len;
        self.next += 1;
        let claimed = self.free.split_off_first(len);
        if claimed.is_none() {
            self.free = OutBytes::default();
        }
        claimed
    }
}

impl<'a> Output<'a> {
    pub(super) fn new(free: OutBytes<'a>, isa: Isa) -> Self {
        Self {
            copying: (isa, Store::for_output(free.len())),
            state: Mutex::new(State { free, len: 0, next: 0, abandoned: false, sleepers: 0 }),
            turn: Condvar::new(),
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
        let (mut turn, mut state) = (Turn { output: self, taken: false }, lock(&self.state));
        // With all before it in place, as always on one thread, a record is built where it will lie.
        if state.next == index && state.free.len() >= room {
            let mut free = std::mem::take(&mut state.free);
            drop(state);
            let len = build(free.first(room).unwrap_or_default())?;
            let mut state = lock(&self.state);
            state.free = free;
            state.claim(len);
            turn.taken = true;
            return Ok(());
        }
        drop(state);
        let record = grown(staging, room)?;
        let len = build(record)?;
        let waiting = |state: &mut State| state.next != index && !state.abandoned;
        // The record before is usually moments from done, and waking from sleep takes as long as a record.
        for _ in (0..YIELDS_BEFORE_SLEEP).take_while(|_| waiting(&mut lock(&self.state))) {
            std::thread::yield_now();
        }
        let mut state = lock(&self.state);
        state.sleepers += 1;
        state = self.turn.wait_while(state, waiting).unwrap_or_else(PoisonError::into_inner);
        state.sleepers -= 1;
        let place = state.claim(len);
        drop(state);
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
        let mut state = lock(&self.output.state);
        state.abandoned |= !self.taken;
        if state.sleepers > 0 {
            self.output.turn.notify_all();
        }
    }
}
