//! What the exchange needs of a network.

use crate::error::Result;

/// Moves one rank's messages, in rounds. In a round, a rank sends at most one message to each other rank.
///
/// All ranks start the same rounds in the same order, and finish them in that order. Several may be open at
/// once, so that one travels while the next is encoded.
pub trait Transport {
    /// A received message, of exactly the length that was sent.
    type Message: AsRef<[u8]>;

    /// Starts a round. `outgoing` has a rank and the message for it, and `incoming` a rank and the most bytes
    /// that its message can have. This may wait for peers to start the round, but not for them to finish any.
    fn start(&mut self, outgoing: &[(usize, &[u8])], incoming: &[(usize, usize)]) -> Result<()>;

    /// Waits for the oldest open round, and gives its messages in the order of its `incoming`.
    fn finish(&mut self) -> Result<Vec<Self::Message>>;
}
