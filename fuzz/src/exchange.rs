//! Any bytes as the messages that one rank of an exchange receives, or as its saved state.

use gradpack::exchange::{Options, Reducer, Route, Sent, Transport};
use gradpack::{Registry, Result, TypeEx};

use crate::input::{Input, put_u24};
use crate::{chosen_codecs, context, samples};

const RANKS: usize = 2;
const TENSORS: [(TypeEx, &[usize]); 3] =
    [(TypeEx::Float, &[3]), (TypeEx::Float, &[40, 30]), (TypeEx::Bfloat16, &[20, 14])];

/// Reads each message from the input, behind its length, and keeps what is sent in the same form.
struct Scripted<'a> {
    input: Input<'a>,
    expected: Vec<usize>,
    sent: Vec<u8>,
}

impl<'a> Transport for Scripted<'a> {
    type Message = &'a [u8];

    fn start(&mut self, outgoing: &[(usize, Sent)], incoming: &[(usize, usize)]) -> Result<()> {
        for (_, message) in outgoing {
            put_u24(&mut self.sent, message.len());
            self.sent.extend(&**message);
        }
        self.expected.push(incoming.len());
        Ok(())
    }

    fn finish(&mut self) -> Result<Vec<&'a [u8]>> {
        let next = |_| {
            let len = self.input.u24().min(self.input.0.len());
            self.input.0.split_off(..len).unwrap()
        };
        Ok((0..self.expected.remove(0)).map(next).collect())
    }
}

/// In place of a message's length, this says that the rest is a state to restore.
const STATE: &[u8] = &[0xFF; 3];

/// One step of `rank`, whose descriptor and route lead the input. Returns what it sent, and its state.
fn step(registry: &Registry, rank: usize, input: &[u8]) -> Option<[Vec<u8>; 2]> {
    let mut input = Input(input);
    let descriptor = input.line()?;
    registry.codecs().flat_map(|info| info.examples()).find(|example| *example == descriptor)?;
    let mut options = Options::default();
    (options.route, options.exact_below) = (input.pick(&[Route::Gather, Route::Scatter]), Some(4));
    options.seed = Some(0);
    let mut tensors = TENSORS.map(|(type_ex, shape)| samples::small(type_ex, shape));
    let layouts = tensors.iter().map(|tensor| tensor.layout().clone()).collect();
    let mut reducer =
        Reducer::new(&registry.compressor(descriptor).unwrap(), layouts, rank, RANKS, &options).ok()?;
    if let Some(state) = input.0.strip_prefix(STATE) {
        let fresh = reducer.save();
        assert!(
            reducer.restore(state).is_ok() || reducer.save() == fresh,
            "a refused state changed something"
        );
        input = Input(&[]);
    }
    let mut transport = Scripted { input, expected: Vec::new(), sent: Vec::new() };
    let mut arguments: Vec<_> = tensors.iter_mut().map(|tensor| tensor.as_bytes_mut()).enumerate().collect();
    if reducer.all_reduce(&mut arguments, &mut transport, &mut context()).is_ok() {
        reducer.end_step();
        reducer.restore(&reducer.save()).expect("no message spoils the state");
    }
    Some([transport.sent, reducer.save()])
}

pub fn run(registry: &Registry, input: &[u8]) {
    step(registry, 0, input);
}

pub fn seeds(registry: &Registry) -> Vec<Vec<u8>> {
    let examples = chosen_codecs(registry).flat_map(|info| info.examples());
    let starts =
        examples.flat_map(|example| [0, 1].map(|route| [example.as_bytes(), &[b'\n', route]].concat()));
    // Each answer gets one round further: the preconditioners' digests, the first hop, then the second.
    let conversation = |start: Vec<u8>| {
        let answer = |[heard, _]: [Vec<u8>; 2], rank| step(registry, rank, &[&*start, &heard].concat());
        let [messages, _] = [1, 0, 1, 0, 1].into_iter().try_fold(Default::default(), answer)?;
        let [_, state] = answer([messages.clone(), Vec::new()], 0)?;
        Some([[&*start, &messages].concat(), [&start, STATE, &state].concat()])
    };
    starts.filter_map(conversation).flatten().collect()
}
