//! Where a block waits while it arrives.
//!
//! A publisher decides how long that takes, so nothing ever waits for the memory that it holds:
//! once that is used up, blocks arrive in temporary files.

use std::io::{self, Read, Write};
use std::sync::Arc;

use flate2::read::MultiGzDecoder;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;
use usher_net::CallError;

use super::error::FetchError;
use crate::disk::{TempFile, TempFiles};

/// A body up to this size is read without asking for memory.
pub(super) const SMALL_BODY_BYTES: usize = 32 << 10;
const AHEAD_BYTES: usize = 16 << 20;
const ARRIVING_BYTES: usize = 192 << 20;
const UNPACKED_BYTES: usize = 64 << 20;

/// Memory for blocks and their fingerprints, across all publishers.
pub(super) struct Memory {
    /// For downloads ahead of their turn. Without it, they pause until then.
    ahead: Arc<Semaphore>,
    arriving: Arc<Semaphore>,
    /// For whole blocks whose turn it is, which give it back whatever their publishers do.
    unpacked: Arc<Semaphore>,
    files: Arc<TempFiles>,
}

/// A share of [`Memory`], which is given back when this is dropped.
#[derive(Default)]
pub(super) struct Room(Vec<OwnedSemaphorePermit>);

/// The part of a body that has arrived.
pub(super) struct Spool<'a> {
    memory: &'a Memory,
    /// Cancelled when the block's turn comes, if it has to wait for one.
    turn: Option<&'a CancellationToken>,
    /// What the publisher says that it will send.
    expected_bytes: usize,
    bytes: Vec<u8>,
    room: Room,
    /// How much of `room` was taken for bytes that have yet to arrive.
    unused_room: usize,
    overflow: Option<TempFile<'a>>,
}

impl Memory {
    pub(super) fn new(files: Arc<TempFiles>) -> Self {
        Self::with_budgets([AHEAD_BYTES, ARRIVING_BYTES, UNPACKED_BYTES], files)
    }

    fn with_budgets(budgets: [usize; 3], files: Arc<TempFiles>) -> Self {
        let [ahead, arriving, unpacked] = budgets.map(|bytes| Semaphore::new(bytes).into());
        Self { ahead, arriving, unpacked, files }
    }

    /// Fits a block's `room` to the `bytes` of its fingerprints, which are larger than the block
    /// only if its multihashes are tiny. To wait for more while holding some could deadlock.
    pub(super) fn refit(&self, room: &mut Room, bytes: usize) -> Result<(), FetchError> {
        let lacking = room.shrink_to(bytes);
        if lacking > SMALL_BODY_BYTES {
            let more = self.arriving.clone().try_acquire_many_owned(lacking as u32);
            room.0.push(more.map_err(|_| FetchError::NoMemory)?);
        }
        Ok(())
    }

    pub(super) fn spool<'a>(
        &'a self,
        expected_bytes: usize,
        turn: Option<&'a CancellationToken>,
    ) -> Spool<'a> {
        let (bytes, room) =
            (Vec::with_capacity(expected_bytes.min(SMALL_BODY_BYTES)), Room::default());
        Spool { memory: self, turn, expected_bytes, bytes, room, unused_room: 0, overflow: None }
    }
}

impl Room {
    /// Returns how much of `bytes` it does not cover.
    fn shrink_to(&mut self, mut bytes: usize) -> usize {
        self.0.retain_mut(|permit| {
            drop(permit.split(permit.num_permits().saturating_sub(bytes)));
            bytes -= permit.num_permits();
            permit.num_permits() > 0
        });
        bytes
    }
}

impl Spool<'_> {
    pub(super) async fn push(&mut self, chunk: &[u8]) -> io::Result<()> {
        if self.overflow.is_none() && !self.make_room(chunk.len()).await {
            self.overflow = Some(self.memory.files.create()?);
        }
        match &mut self.overflow {
            Some(file) => file.append(chunk),
            None => self.bytes.write_all(chunk),
        }
    }

    /// The whole body, and the memory that it is counted against.
    pub(super) async fn finish(
        mut self,
        is_gzipped: bool,
        max_bytes: usize,
    ) -> Result<(Vec<u8>, Room), FetchError> {
        if self.overflow.is_none() && !is_gzipped {
            return Ok((self.bytes, self.room));
        }
        self.await_turn().await;
        let permit = self.memory.unpacked.clone().acquire_many_owned(max_bytes as u32).await;
        if let Some(file) = self.overflow {
            file.read_onto(&mut self.bytes)?;
        }
        if is_gzipped {
            let packed = std::mem::take(&mut self.bytes);
            let mut unpacked = MultiGzDecoder::new(&packed[..]).take(max_bytes as u64 + 1);
            let read = unpacked.read_to_end(&mut self.bytes);
            if read.map_err(|error| CallError::Broken(error.to_string()))? > max_bytes {
                return Err(CallError::TooLarge(max_bytes).into());
            }
        }
        Ok((self.bytes, Room(permit.into_iter().collect())))
    }

    async fn make_room(&mut self, bytes: usize) -> bool {
        if self.bytes.len() + bytes <= SMALL_BODY_BYTES {
            return true;
        }
        if bytes > self.unused_room {
            let Memory { ahead, arriving, .. } = self.memory;
            let rest = self.expected_bytes.saturating_sub(self.bytes.len()).max(bytes);
            let permit = tokio::select! {
                biased;
                () = self.await_turn() => arriving.clone().try_acquire_many_owned(bytes as u32).ok(),
                // All of it, so that a few blocks get whole instead of many stopping half-way.
                permit = ahead.clone().acquire_many_owned(rest as u32) => permit.ok(),
            };
            let Some(permit) = permit else { return false };
            self.unused_room += permit.num_permits();
            self.room.0.push(permit);
            self.bytes.reserve(rest);
        }
        self.unused_room -= bytes;
        true
    }

    async fn await_turn(&self) {
        if let Some(turn) = self.turn {
            turn.cancelled().await;
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;
    use crate::Options;
    use crate::disk::Disk;

    const BUDGET: usize = 4 * SMALL_BODY_BYTES;

    fn memory(folder: &tempfile::TempDir) -> Memory {
        let options = Options { freeze_at_percent: None, ..Options::new(folder.path()) };
        Memory::with_budgets([BUDGET; 3], Disk::new(&options).temp_files)
    }

    fn at_once<T>(work: impl Future<Output = T>) -> T {
        work.now_or_never().expect("it does not wait")
    }

    #[test]
    fn a_block_arrives_whole_while_a_slow_one_holds_all_memory() {
        let folder = tempfile::tempdir().unwrap();
        let memory = memory(&folder);
        let mut slow = memory.spool(0, None);
        at_once(slow.push(&vec![0; BUDGET])).unwrap();
        assert_eq!(memory.arriving.available_permits(), 0);

        let block: Vec<u8> = (0..=250).cycle().take(BUDGET).collect();
        let mut spool = memory.spool(0, None);
        block.chunks(10_000).for_each(|chunk| at_once(spool.push(chunk)).unwrap());
        assert!(spool.bytes.len() <= SMALL_BODY_BYTES);
        assert!(at_once(spool.finish(false, BUDGET)).unwrap().0 == block);
    }

    #[test]
    fn a_block_ahead_of_its_turn_takes_room_for_all_of_it_or_waits_with_none() {
        let folder = tempfile::tempdir().unwrap();
        let (memory, turn, piece) =
            (memory(&folder), CancellationToken::new(), vec![0; BUDGET / 2]);
        let [mut first, mut second] = [(); 2].map(|()| memory.spool(BUDGET, Some(&turn)));
        at_once(first.push(&piece)).unwrap();
        assert!(second.push(&piece).now_or_never().is_none());
        assert!(second.bytes.capacity() <= SMALL_BODY_BYTES);
        at_once(first.push(&piece)).unwrap();
    }

    #[test]
    fn fingerprints_count_in_full_even_if_larger_than_their_block() {
        let folder = tempfile::tempdir().unwrap();
        let memory = memory(&folder);
        let mut spool = memory.spool(0, None);
        at_once(spool.push(&vec![0; BUDGET / 2])).unwrap();
        let (_, mut room) = at_once(spool.finish(false, BUDGET)).unwrap();
        for bytes in [BUDGET, BUDGET / 4] {
            memory.refit(&mut room, bytes).unwrap();
            assert_eq!(memory.arriving.available_permits(), BUDGET - bytes);
        }
        assert_eq!(memory.refit(&mut room, BUDGET + 1), Err(FetchError::NoMemory));
    }
}
