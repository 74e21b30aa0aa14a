//! Where a block waits while it arrives.
//!
//! A publisher decides how long that takes, so nothing ever waits for the memory that it holds:
//! once that is used up, blocks arrive in temporary files.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::path::PathBuf;
use std::sync::Arc;

use flate2::read::MultiGzDecoder;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;
use usher_net::CallError;

use super::FetchError;

/// A body up to this size is read without asking for memory.
pub(super) const SMALL_BODY_BYTES: usize = 32 << 10;
pub(super) const AHEAD_BYTES: usize = 16 << 20;
const ARRIVING_BYTES: usize = 192 << 20;
const UNPACKED_BYTES: usize = 64 << 20;

/// Memory for blocks and their fingerprints, across all publishers.
pub(super) struct Memory {
    /// For downloads ahead of their turn. Without it, they pause until then.
    ahead: Arc<Semaphore>,
    arriving: Arc<Semaphore>,
    /// For whole blocks whose turn it is, which give it back whatever their publishers do.
    unpacked: Arc<Semaphore>,
    folder: PathBuf,
}

/// A share of [`Memory`], which is given back when this is dropped.
#[derive(Default)]
pub(super) struct Room(Vec<OwnedSemaphorePermit>);

/// The part of a body that has arrived.
pub(super) struct Spool<'a> {
    memory: &'a Memory,
    /// Cancelled when the block's turn comes, if it has to wait for one.
    turn: Option<&'a CancellationToken>,
    bytes: Vec<u8>,
    room: Room,
    overflow: Option<File>,
}

impl Memory {
    pub(super) fn new(folder: PathBuf) -> Self {
        let [ahead, arriving, unpacked] =
            [AHEAD_BYTES, ARRIVING_BYTES, UNPACKED_BYTES].map(|bytes| Semaphore::new(bytes).into());
        Self { ahead, arriving, unpacked, folder }
    }

    pub(super) fn spool<'a>(
        &'a self,
        expected_bytes: usize,
        turn: Option<&'a CancellationToken>,
    ) -> Spool<'a> {
        let bytes = Vec::with_capacity(expected_bytes);
        Spool { memory: self, turn, bytes, room: Room::default(), overflow: None }
    }
}

impl Room {
    pub(super) fn shrink_to(&mut self, mut bytes: usize) {
        self.0.retain_mut(|permit| {
            drop(permit.split(permit.num_permits().saturating_sub(bytes)));
            bytes -= permit.num_permits();
            permit.num_permits() > 0
        });
    }
}

impl Spool<'_> {
    pub(super) async fn push(&mut self, chunk: &[u8]) -> io::Result<()> {
        if self.overflow.is_none() && !self.make_room(chunk.len()).await {
            self.overflow = Some(tempfile::tempfile_in(&self.memory.folder)?);
        }
        match &mut self.overflow {
            Some(file) => file.write_all(chunk),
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
        if let Some(mut file) = self.overflow {
            file.rewind().and_then(|()| file.read_to_end(&mut self.bytes))?;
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
        let (Memory { ahead, arriving, .. }, bytes) = (self.memory, bytes as u32);
        let permit = tokio::select! {
            biased;
            () = self.await_turn() => arriving.clone().try_acquire_many_owned(bytes).ok(),
            permit = ahead.clone().acquire_many_owned(bytes) => permit.ok(),
        };
        permit.map(|permit| self.room.0.push(permit)).is_some()
    }

    async fn await_turn(&self) {
        if let Some(turn) = self.turn {
            turn.cancelled().await;
        }
    }
}
