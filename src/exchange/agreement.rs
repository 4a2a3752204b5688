//! Rounds of a few bytes, in which the ranks settle what they must all believe.

use twox_hash::XxHash3_64;

use super::Transport;
use super::preconditioner::Preconditioner;
use super::side::{Memory, Side};
use crate::error::{Result, ensure, error};

/// Sends each other rank its `word`, and gives theirs.
fn swap<const LEN: usize>(
    side: &Side,
    transport: &mut impl Transport,
    word: impl Fn(usize) -> [u8; LEN],
) -> Result<Vec<(usize, [u8; LEN])>> {
    let words: Vec<_> =
        (0..side.ranks).filter(|&peer| peer != side.rank).map(|peer| (peer, word(peer))).collect();
    let outgoing: Vec<_> = words.iter().map(|(peer, word)| (*peer, word.to_vec().into())).collect();
    transport.start(&outgoing, &words.iter().map(|(peer, _)| (*peer, LEN)).collect::<Vec<_>>())?;
    let received = transport.finish()?;
    ensure!(
        received.len() == words.len(),
        InvalidInput,
        "the transport gave {} messages, not {}",
        received.len(),
        words.len()
    );
    let parse = |((peer, _), message): (&(usize, _), &[u8])| {
        let word = message.try_into().map_err(|_| {
            error!(Corrupt, "a message from rank {peer} is out of turn; did only some ranks load a state?")
        })?;
        Ok((*peer, word))
    };
    words.iter().zip(received.iter().map(AsRef::as_ref)).map(parse).collect()
}

/// Whether any rank has met an overflow.
pub(super) fn any_overflow(side: &Side, has_overflow: bool, transport: &mut impl Transport) -> Result<bool> {
    Ok(swap(side, transport, |_| [has_overflow.into()])?.iter().any(|(_, word)| *word != [0]) || has_overflow)
}

/// Restarts preconditioners that differ between ranks, as when not all loaded states of one step.
/// A sender and a receiver with different scales would give wrong means without any error.
pub(super) fn align_preconditioners(
    side: &Side,
    memory: &mut Memory,
    transport: &mut impl Transport,
) -> Result<()> {
    let fold = |digest: u64, preconditioner: &Preconditioner| {
        XxHash3_64::oneshot_with_seed(digest, bytemuck::cast_slice(preconditioner.powers()))
    };
    let shared = memory.shared.iter().flatten().fold(0, fold);
    // The other rank of a pair is the shard's sender on its owner, and its owner on its sender.
    let peer_of = |sender: usize, owner: Option<usize>| {
        if sender == side.rank { owner.unwrap_or(sender) } else { sender }
    };
    let mut paired = vec![0; side.ranks];
    for (shard, kept) in side.plan.shards.iter().zip(memory.shards_mut()) {
        for (&sender, preconditioner) in &kept.paired {
            let digest = &mut paired[peer_of(sender, shard.owner)];
            *digest = fold(*digest, preconditioner);
        }
    }
    let theirs = swap::<16>(side, transport, |peer| bytemuck::cast([shared, paired[peer]]))?;
    let mut differs = vec![false; side.ranks];
    for (peer, word) in theirs {
        let [their_shared, their_paired]: [u64; 2] = bytemuck::cast(word);
        differs[peer] = their_paired != paired[peer];
        if their_shared != shared {
            memory.shared.iter_mut().flatten().for_each(Preconditioner::reset);
        }
    }
    for (shard, kept) in side.plan.shards.iter().zip(memory.shards_mut()) {
        kept.paired.retain(|&sender, _| !differs[peer_of(sender, shard.owner)]);
    }
    Ok(())
}
