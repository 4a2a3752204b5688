//! The exchange, with a thread for each rank.

mod collectives;
mod defaults;
#[path = "../../../examples/average_over_channels.rs"]
pub mod example;
mod failures;
mod lead;
mod state;

use example::Channels;
use gradpack::exchange::{Options, Reducer, Route};
use gradpack::{Context, Layout, TypeEx};

use crate::common::*;

const SHAPES: [&[usize]; 5] = [&[96, 80], &[96], &[24, 8, 3, 3], &[5000], &[0, 3]];
const ROUTES: [Route; 2] = [Route::Gather, Route::Scatter];

/// One rank, with all that a call needs.
struct Rank {
    number: usize,
    count: usize,
    channels: Channels,
    cx: Context,
}

/// Each rank's result of `work`.
fn on_ranks<R: Send>(count: usize, work: impl Fn(&mut Rank) -> R + Sync) -> Vec<R> {
    std::thread::scope(|scope| {
        let (work, mesh) = (&work, Channels::mesh(count).into_iter().enumerate());
        let start = |(number, channels)| {
            scope.spawn(move || work(&mut Rank { number, count, channels, cx: context() }))
        };
        mesh.map(start).collect::<Vec<_>>().into_iter().map(|rank| rank.join().unwrap()).collect()
    })
}

fn options(set: impl FnOnce(&mut Options)) -> Options {
    let mut options = Options::default();
    set(&mut options);
    options
}

/// Normal values for each of `shapes`, which differ by rank and step.
fn gradients(shapes: &[&[usize]], rank: usize, step: usize) -> Vec<Vec<f32>> {
    let seed = |index: usize| (1_000_000 * rank + 100 * step + index) as u64;
    shapes
        .iter()
        .enumerate()
        .map(|(index, shape)| gaussian(seed(index), shape.iter().product(), 1.0))
        .collect()
}

/// The mean over `ranks` of the gradients of [`SHAPES`], end to end.
fn true_mean(ranks: usize, step: usize) -> Vec<f32> {
    let all: Vec<_> = (0..ranks).map(|rank| gradients(&SHAPES, rank, step).concat()).collect();
    (0..all[0].len())
        .map(|index| all.iter().map(|values| values[index]).sum::<f32>() / ranks as f32)
        .collect()
}

fn arguments(tensors: &mut [Vec<f32>]) -> Vec<(usize, &mut [u8])> {
    tensors.iter_mut().map(|tensor| bytemuck::cast_slice_mut(tensor)).enumerate().collect()
}

#[track_caller]
fn assert_identical(results: &[Vec<f32>]) {
    assert!(results.iter().all(|result| bits(result) == bits(&results[0])), "the ranks differ");
}

impl Rank {
    fn reducer(&self, descriptor: &str, shapes: &[&[usize]], options: &Options) -> Reducer {
        let layouts = shapes.iter().map(|shape| Layout::new(TypeEx::Float, shape).unwrap()).collect();
        Reducer::new(&compressor(descriptor), layouts, self.number, self.count, options).unwrap()
    }

    /// A whole step on `tensors`. Returns their means, end to end.
    fn average(&mut self, reducer: &mut Reducer, mut tensors: Vec<Vec<f32>>) -> Vec<f32> {
        reducer.all_reduce(&mut arguments(&mut tensors), &mut self.channels, &mut self.cx).unwrap();
        reducer.end_step();
        tensors.concat()
    }

    /// A whole step on this rank's gradients of [`SHAPES`].
    fn step(&mut self, reducer: &mut Reducer, step: usize) -> Vec<f32> {
        self.average(reducer, gradients(&SHAPES, self.number, step))
    }
}
