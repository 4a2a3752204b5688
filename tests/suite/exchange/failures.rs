//! Wrong arguments, damaged messages and overflow.

use gradpack::Result;
use gradpack::exchange::{Sent, Transport};

use super::*;

/// A transport that alters what it receives.
struct Damaging<'a>(&'a mut Channels, fn(&mut Vec<u8>));

impl Transport for Damaging<'_> {
    type Message = Vec<u8>;

    fn start(&mut self, outgoing: &[(usize, Sent)], incoming: &[(usize, usize)]) -> Result<()> {
        self.0.start(outgoing, incoming)
    }

    fn finish(&mut self) -> Result<Vec<Vec<u8>>> {
        let mut messages = self.0.finish()?;
        messages.iter_mut().for_each(self.1);
        Ok(messages)
    }
}

#[test]
fn a_damaged_message_names_its_sender_and_changes_no_tensor() {
    let damages: [fn(&mut Vec<u8>); 5] = [
        |message| message[9] ^= 1,
        |message| *message.last_mut().unwrap() ^= 1,
        |message| message.truncate(50),
        |message| message.push(0),
        |message| *message = compress("RATE:bits=2", &[1.0, -1.0], &[2]),
    ];
    for damage in damages {
        on_ranks(2, |rank| {
            let mut reducer = rank.reducer("RATE:bits=2", &SHAPES, &Options::default());
            let mut tensors = gradients(&SHAPES, rank.number, 0);
            let mut transport = Damaging(&mut rank.channels, damage);
            let result = reducer.all_reduce(&mut arguments(&mut tensors), &mut transport, &mut rank.cx);
            assert_fails(result, &format!("from rank {}", 1 - rank.number));
            assert_eq!(tensors, gradients(&SHAPES, rank.number, 0));
        });
    }
}

#[test]
fn wrong_arguments_are_refused_before_anything_is_sent() {
    let layouts = |type_ex| vec![Layout::new(type_ex, &[4]).unwrap()];
    let build =
        |type_ex, rank, options| Reducer::new(&compressor("SIGN"), layouts(type_ex), rank, 2, &options);
    assert_fails(build(TypeEx::Float, 2, Options::default()), "no rank 2");
    assert_fails(build(TypeEx::Int32, 0, Options::default()), "INT32");
    assert_fails(build(TypeEx::Float, 0, options(|options| options.owners = Some(vec![2]))), "owner");
    assert_fails(build(TypeEx::Float, 0, options(|options| options.decay = Some(2.0))), "decay");

    let mut reducer = build(TypeEx::Float, 0, Options::default()).unwrap();
    let mut channels = Channels::mesh(2).remove(0);
    let mut call =
        |tensors: &mut [(usize, &mut [u8])]| reducer.all_reduce(tensors, &mut channels, &mut context());
    assert_fails(call(&mut [(1, &mut [0; 16])]), "tensor 1 is unknown");
    assert_fails(call(&mut [(0, &mut [0; 16]), (0, &mut [0; 16])]), "twice");
    assert_fails(call(&mut [(0, &mut [0; 12])]), "tensor 0");
}

#[test]
fn an_overflow_on_one_rank_reaches_all_and_leaves_no_trace() {
    for route in ROUTES {
        on_ranks(3, |rank| {
            let options = options(|options| options.route = route);
            let [mut reducer, mut twin] = [(); 2].map(|()| rank.reducer("RATE:bits=2", &SHAPES, &options));
            assert_eq!(rank.step(&mut reducer, 0), rank.step(&mut twin, 0));
            let mut tensors = gradients(&SHAPES, rank.number, 9);
            tensors[0][5] = if rank.number == 1 { f32::INFINITY } else { 0.0 };
            assert!(!rank.average(&mut reducer, tensors).iter().all(|value| value.is_finite()));
            assert_eq!(rank.step(&mut reducer, 1), rank.step(&mut twin, 1));
            assert_eq!((reducer.stats().steps, reducer.stats().skipped_steps), (2, 1));
        });
    }
}
