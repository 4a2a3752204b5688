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

    /// The turns of `count` records, which must be handed out in order.
    pub(super) fn turns(&self, count: usize) -> impl ExactSizeIterator<Item = Turn<'_, 'a>> + Send {
        (0..count).map(|index| Turn { output: self, index, taken: false })
    }
}

/// A record's place in the order. It wakes the threads behind it, also when its record fails and will never come.
pub(super) struct Turn<'o, 'a> {
    output: &'o Output<'a>,
    index: usize,
    taken: bool,
}

impl Turn<'_, '_> {
    /// Adds the record that `build` writes into `room` bytes.
    pub(super) fn append(
        mut self,
        room: usize,
        staging: &mut Buffer<u8>,
        build: impl FnOnce(&mut [u8]) -> Result<usize>,
    ) -> Result<()> {
        let (output, index) = (self.output, self.index);
        let mut state = lock(&output.state);
        // With all before it in place, as always on one thread, a record is built where it will lie.
        if state.next == index && state.free.len() >= room {
            let mut free = std::mem::take(&mut state.free);
            drop(state);
            let len = build(free.first(room).unwrap_or_default())?;
            let mut state = lock(&output.state);
            state.free = free;
            state.claim(len);
            self.taken = true;
            return Ok(());
        }
        drop(state);
        let record = grown(staging, room)?;
        let len = build(record)?;
        let waiting = |state: &mut State| state.next != index && !state.abandoned;
        // The record before is usually moments from done, and waking from sleep takes as long as a record.
        for _ in (0..YIELDS_BEFORE_SLEEP).take_while(|_| waiting(&mut lock(&output.state))) {
            std::thread::yield_now();
        }
        let mut state = lock(&output.state);
        state.sleepers += 1;
        state = output.turn.wait_while(state, waiting).unwrap_or_else(PoisonError::into_inner);
        state.sleepers -= 1;
        let place = state.claim(len);
        drop(state);
        self.taken = true;
        drop(self);
        if let Some(place) = place {
            update::copy(output.copying.0, &record[..len], place, output.copying.1);
        }
        Ok(())
    }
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

#[test]
fn a_record_that_is_never_begun_keeps_no_later_one_waiting() {
    let mut bytes = [0; 8];
    let output = Output::new((&mut bytes[..]).into(), Isa::Scalar);
    let mut turns = output.turns(2);
    let (first, second) = (turns.next(), turns.next().unwrap());
    std::thread::scope(|scope| {
        let waiter = scope.spawn(|| second.append(4, &mut Buffer::default(), |_| Ok(4)));
        drop(first);
        assert!(waiter.join().unwrap().is_ok());
    });
}
