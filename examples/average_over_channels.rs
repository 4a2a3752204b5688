//! Averages gradients between threads, with a codec from outside the crate:
//! `cargo run --example average_over_channels`.
//!
//! Each thread is a rank. Over a real network, only [`Channels`] would change.

#[allow(dead_code)]
#[path = "custom_codec.rs"]
pub mod custom_codec;

use std::collections::VecDeque;
use std::sync::mpsc::{Receiver, Sender, channel};

use gradpack::exchange::{Options, Reducer, Sent, Transport};
use gradpack::{Context, Error, ErrorKind, Layout, Registry, Result, TypeEx};

/// One rank's channel to each rank and from each.
pub struct Channels {
    to: Vec<Sender<Vec<u8>>>,
    from: Vec<Receiver<Vec<u8>>>,
    /// The senders of each open round.
    rounds: VecDeque<Vec<usize>>,
}

impl Channels {
    /// Connects every rank to every other.
    pub fn mesh(ranks: usize) -> Vec<Self> {
        let unconnected = || Self { to: Vec::new(), from: Vec::new(), rounds: VecDeque::new() };
        let mut mesh: Vec<_> = std::iter::repeat_with(unconnected).take(ranks).collect();
        for pair in 0..ranks * ranks {
            let (to, from) = channel();
            mesh[pair / ranks].to.push(to);
            mesh[pair % ranks].from.push(from);
        }
        mesh
    }
}

fn gone(peer: usize) -> Error {
    Error::new(ErrorKind::Io, format!("rank {peer} has gone"))
}

impl Transport for Channels {
    type Message = Vec<u8>;

    fn start(&mut self, outgoing: &[(usize, Sent)], incoming: &[(usize, usize)]) -> Result<()> {
        self.rounds.push_back(incoming.iter().map(|&(peer, _)| peer).collect());
        outgoing
            .iter()
            .try_for_each(|(peer, message)| self.to[*peer].send(message.to_vec()).map_err(|_| gone(*peer)))
    }

    fn finish(&mut self) -> Result<Vec<Vec<u8>>> {
        let senders = self.rounds.pop_front().unwrap_or_default();
        senders.into_iter().map(|peer| self.from[peer].recv().map_err(|_| gone(peer))).collect()
    }
}

const RANKS: usize = 4;
const SHAPE: [usize; 2] = [300, 200];

/// One rank's steps. Rank `r` has `r + 1` times a common gradient, so the mean is 2.5 times that.
fn train(registry: &Registry, rank: usize, mut channels: Channels) -> Result<()> {
    let (compressor, mut cx) = (registry.compressor("acme.TRUNCATE:bytes=2")?, Context::new()?);
    let layouts = vec![Layout::new(TypeEx::Float, &SHAPE)?];
    let mut reducer = Reducer::new(&compressor, layouts, rank, RANKS, &Options::default())?;
    for step in 0..5 {
        let common = || (0..SHAPE[0] * SHAPE[1]).map(|index| ((index + step) as f32).sin());
        let mut gradient: Vec<f32> = common().map(|value| value * (rank + 1) as f32).collect();
        reducer.all_reduce(&mut [(0, bytemuck::cast_slice_mut(&mut gradient))], &mut channels, &mut cx)?;
        reducer.end_step();
        assert!(gradient.iter().zip(common()).all(|(mean, value)| (mean - 2.5 * value).abs() < 0.05));
    }
    let stats = reducer.stats();
    println!(
        "rank {rank} sent {} bytes for {} of gradients, by {}",
        stats.sent_bytes,
        stats.gradient_bytes,
        reducer.route()
    );
    Ok(())
}

fn main() -> Result<()> {
    let mut registry = Registry::new();
    registry.register(custom_codec::Truncate::default())?;
    std::thread::scope(|scope| {
        let (registry, mesh) = (&registry, Channels::mesh(RANKS).into_iter().enumerate());
        let ranks: Vec<_> =
            mesh.map(|(rank, channels)| scope.spawn(move || train(registry, rank, channels))).collect();
        ranks.into_iter().try_for_each(|rank| rank.join().expect("no rank panics"))
    })
}

#[test]
fn the_example_runs() -> Result<()> {
    main()
}
