//! The course of one call: encode and send round after round, then average what came.

use std::collections::BTreeMap;
use std::iter::once;
use std::sync::{Mutex, PoisonError};

use super::message::Outgoing;
use super::receiver::{self, Findings};
use super::schedule::{self, Frames, Round};
use super::side::{Call, Hop};
use super::{Sent, Transport, sender};
use crate::error::Result;
use crate::exec::{Buffer, Context, grown, lock};

/// Each shard's elements.
type Elements<'t> = BTreeMap<usize, &'t mut [u8]>;

/// Room for the symbols of each shard, which a rank codes at most once in a call.
type Symbols<'s> = BTreeMap<usize, Mutex<&'s mut [u8]>>;

pub(super) struct Collective<'a, T> {
    pub(super) call: Call<'a>,
    pub(super) transport: &'a mut T,
    /// Messages that are done with, kept for their memory.
    pub(super) spare_messages: &'a mut Vec<Sent>,
}

impl<T: Transport> Collective<'_, T> {
    /// Takes the tensors through one or both hops, and says what it found in each shard that it wrote.
    /// None is written until every message has come intact.
    pub(super) fn run(
        &mut self,
        hops: &[Hop],
        tensors: &mut [(usize, &mut [u8])],
        cx: &mut Context,
    ) -> Result<Vec<(usize, Findings)>> {
        #[derive(Default)]
        struct Kept(Buffer<u8>);

        let plan = &self.call.side.plan;
        let shards = tensors.iter().flat_map(|(number, _)| plan.of_tensor[*number].clone());
        let lens =
            shards.map(|index| Ok((index, plan.shards[index].symbols_len()?))).collect::<Result<Vec<_>>>()?;
        cx.with_scratch(|Kept(buffer), cx| {
            let mut rest = grown(buffer, lens.iter().map(|(_, len)| len).sum())?;
            let room = |(index, len)| (index, Mutex::new(rest.split_off_mut(..len).unwrap_or_default()));
            self.run_keeping(hops, tensors, lens.into_iter().map(room).collect(), cx)
        })
    }

    fn run_keeping(
        &mut self,
        hops: &[Hop],
        tensors: &mut [(usize, &mut [u8])],
        symbols: Symbols,
        cx: &mut Context,
    ) -> Result<Vec<(usize, Findings)>> {
        let (call, side) = (self.call, self.call.side);
        let groups = schedule::rounds(&side.plan, tensors.iter().map(|(number, _)| *number));
        let rounds = |hop| groups.iter().map(move |shards| Round { side, shards, hop });
        let (mut elements, first, last) = (Elements::new(), hops[0], hops[hops.len() - 1]);
        for (number, bytes) in tensors {
            let mut rest = &mut **bytes;
            for index in side.plan.of_tensor[*number].clone() {
                elements.insert(
                    index,
                    rest.split_off_mut(..side.plan.shards[index].layout.byte_len()).unwrap_or_default(),
                );
            }
        }
        let encode = |index, message: &mut _, cx: &mut _| {
            sender::encode(call, (index, first), elements[&index], (message, &mut lock(&symbols[&index])), cx)
        };
        let mut kept = self.start(rounds(first), encode, cx)?;
        for ((reduce, broadcast), kept) in
            rounds(first).zip(rounds(last)).zip(&mut kept).filter(|_| first != last)
        {
            let received = self.transport.finish()?;
            let frames = reduce.read(&[], &received, cx)?;
            let encode_mean = |index, message: &mut _, cx: &mut _| {
                let encode = |mean: &[u8], _, cx: &mut _| {
                    sender::encode(call, (index, last), mean, (message, &mut lock(&symbols[&index])), cx)
                };
                with_mean(call, (index, &frames), &*elements[&index], cx, encode).map(drop)
            };
            let own = self.start(once(broadcast), encode_mean, cx)?.remove(0);
            self.spare_messages.push(std::mem::replace(kept, own));
        }
        let received = groups.iter().map(|_| self.transport.finish()).collect::<Result<Vec<_>>>()?;
        let mut frames = Frames::new();
        for ((round, own), received) in rounds(last).zip(&kept).zip(&received) {
            frames.append(&mut round.read(own, received, cx)?);
        }
        for (index, symbols) in symbols {
            let own = frames.get_mut(&index).into_iter().flatten().find(|frame| frame.sender == side.rank);
            if let Some(own) = own {
                own.symbols = symbols.into_inner().unwrap_or_else(PoisonError::into_inner);
            }
        }
        let is_owner = |index: usize| last == Hop::Reduce && side.plan.shards[index].owner == Some(side.rank);
        elements.retain(|&index, _| frames.contains_key(&index) || is_owner(index));
        let average = |(index, out): (usize, &mut [u8]), cx: &mut Context| {
            let findings = match is_owner(index) {
                false => receiver::average(call, index, (&frames[&index], None), out, cx),
                true => with_mean(call, (index, &frames), out, cx, |mean, out, _| {
                    out.copy_from_slice(mean);
                    Ok(())
                }),
            };
            Ok((index, findings?))
        };
        let jobs = elements
            .into_iter()
            .map(|(index, out)| ((index, out), side.plan.shards[index].layout.byte_len()));
        let found = cx.map(jobs.collect(), usize::MAX, average, |found| found.collect())?;
        drop(frames);
        self.spare_messages.append(&mut kept);
        Ok(found)
    }

    /// Has `encode` append each frame that this rank sends, and starts each round as soon as it has its frames.
    /// Returns the rank's messages to itself.
    fn start<'r>(
        &mut self,
        rounds: impl Iterator<Item = Round<'r>> + Clone,
        encode: impl Fn(usize, &mut Outgoing, &mut Context) -> Result<()> + Sync,
        cx: &mut Context,
    ) -> Result<Vec<Sent>> {
        let shards = rounds.clone().flat_map(|round| round.outgoing().flatten());
        let jobs: Vec<_> = shards.map(|(index, shard)| (index, shard.layout.byte_len())).collect();
        if cx.threads() == 1 || jobs.len() == 1 {
            return rounds
                .map(|round| self.send(round, |index, message| encode(index, message, cx)))
                .collect();
        }
        let encode_apart = |index, cx: &mut _| {
            let mut frame = Outgoing::default();
            encode(index, &mut frame, cx).map(|()| frame)
        };
        cx.map(jobs, usize::MAX, encode_apart, |frames| {
            let mut append = |_, message: &mut Outgoing| {
                message.append_written(frames.next().expect("each shard has a job")?.bytes())
            };
            rounds.map(|round| self.send(round, &mut append)).collect()
        })
    }

    /// Starts a round with the frames that `append` adds, and returns the rank's message to itself.
    fn send(
        &mut self,
        round: Round,
        mut append: impl FnMut(usize, &mut Outgoing) -> Result<()>,
    ) -> Result<Sent> {
        let (rank, ranks, mut messages) = (round.side.rank, round.side.ranks, Vec::new());
        for mut shards in round.outgoing() {
            let mut message = Outgoing::reusing(self.spare_messages);
            shards.try_for_each(|(index, _)| append(index, &mut message))?;
            messages.push(message.finish());
        }
        let place = |receiver: usize| if round.is_same_for_all() { 0 } else { receiver };
        let peers = (0..ranks).filter(|&peer| peer != rank && !messages[place(peer)].is_empty());
        let outgoing: Vec<_> = peers.map(|peer| (peer, messages[place(peer)].clone())).collect();
        self.transport.start(&outgoing, &round.incoming()?)?;
        let own = messages.swap_remove(place(rank));
        self.spare_messages.append(&mut messages);
        Ok(own)
    }
}

/// Lends `work` the mean of a shard that this rank owns, and the rank's `own` elements again.
fn with_mean<Own: AsRef<[u8]>>(
    call: Call,
    (index, frames): (usize, &Frames),
    own: Own,
    cx: &mut Context,
    work: impl FnOnce(&[u8], Own, &mut Context) -> Result<()>,
) -> Result<Findings> {
    #[derive(Default)]
    struct Mean(Buffer<u8>);

    cx.with_scratch(|Mean(buffer), cx| {
        let (mean, frames) =
            (grown(buffer, own.as_ref().len())?, frames.get(&index).map_or(&[][..], Vec::as_slice));
        let findings = receiver::average(call, index, (frames, Some(own.as_ref())), mean, cx)?;
        work(mean, own, cx).map(|()| findings)
    })
}
