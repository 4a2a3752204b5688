//! What the exchange needs of a network.

use std::ops::Deref;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::error::Result;

/// A message to send. A clone shares its bytes, and keeps them as they are for as long as it lives.
#[derive(Clone, Debug)]
pub struct Sent {
    pub(super) room: Arc<Vec<u8>>,
    pub(super) len: usize,
}

impl Deref for Sent {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.room[..self.len]
    }
}

impl From<Vec<u8>> for Sent {
    fn from(bytes: Vec<u8>) -> Self {
        Self { len: bytes.len(), room: bytes.into() }
    }
}

/// Moves one rank's messages, in rounds. In a round, a rank sends at most one message to each other rank.
///
/// All ranks start the same rounds in the same order, and finish them in that order. Several may be open at
/// once, so that one travels while the next is encoded. A transport that sends later keeps a clone of a [`Sent`].
pub trait Transport {
    /// A received message, of exactly the length that was sent.
    type Message: AsRef<[u8]>;

    /// Starts a round. `outgoing` has a rank and the message for it, and `incoming` a rank and the most bytes
    /// that its message can have. This may wait for peers to start the round, but not for them to finish any.
    fn start(&mut self, outgoing: &[(usize, Sent)], incoming: &[(usize, usize)]) -> Result<()>;

    /// Waits for the oldest open round, and gives its messages in the order of its `incoming`.
    fn finish(&mut self) -> Result<Vec<Self::Message>>;
}

/// A transport, with the bytes and the time that have gone into it.
pub(super) struct Metered<'a, T> {
    transport: &'a mut T,
    pub(super) sent_bytes: u64,
    pub(super) waited: Duration,
}

impl<'a, T> Metered<'a, T> {
    pub(super) fn new(transport: &'a mut T) -> Self {
        Self { transport, sent_bytes: 0, waited: Duration::ZERO }
    }

    fn timed<R>(&mut self, work: impl FnOnce(&mut T) -> R) -> R {
        let start = Instant::now();
        let result = work(self.transport);
        self.waited += start.elapsed();
        result
    }
}

impl<T: Transport> Transport for Metered<'_, T> {
    type Message = T::Message;

    fn start(&mut self, outgoing: &[(usize, Sent)], incoming: &[(usize, usize)]) -> Result<()> {
        self.sent_bytes += outgoing.iter().map(|(_, message)| message.len() as u64).sum::<u64>();
        self.timed(|transport| transport.start(outgoing, incoming))
    }

    fn finish(&mut self) -> Result<Vec<Self::Message>> {
        self.timed(T::finish)
    }
}
