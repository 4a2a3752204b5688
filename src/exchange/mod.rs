//! Averaging a model's tensors over several processes, called ranks, with compressed messages.
//!
//! Each rank builds a [`Reducer`] from the same tensors and options, and lends it a [`Transport`] for each
//! call. `examples/average_over_channels.rs` is a whole program.

mod agreement;
mod budget;
mod collective;
mod message;
mod options;
mod plan;
mod preconditioner;
mod receiver;
mod reducer;
mod schedule;
mod sender;
mod side;
mod state;
mod transport;

pub use options::{Options, Route};
pub use reducer::{Reducer, Stats};
pub use state::StateV1;
pub use transport::{Sent, Transport};
