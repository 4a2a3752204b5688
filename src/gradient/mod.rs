//! What spans steps and senders: error feedback, threshold control and summing frames.

mod sum;
