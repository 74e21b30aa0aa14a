//! An allocator for instances that live for one decision.

use std::{
    alloc::{GlobalAlloc, Layout, System},
    cell::UnsafeCell,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

/// Enough for a decision among about a hundred indexers.
const SIZE: usize = 64 << 10;
const ALIGN: usize = 16;

/// Hands out a fixed block from front to back, then turns to the system's allocator. Most decisions
/// fit in the block, so their memory never grows, which would cost the host two system calls.
#[repr(C, align(16))]
pub struct Arena {
    block: UnsafeCell<[u8; SIZE]>,
    used: AtomicUsize,
}

impl Arena {
    /// One with nothing handed out.
    pub const fn empty() -> Self {
        Self { block: UnsafeCell::new([0; SIZE]), used: AtomicUsize::new(0) }
    }

    fn contains(&self, pointer: *mut u8) -> bool {
        pointer.addr().wrapping_sub(self.block.get().addr()) < SIZE
    }
}

// SAFETY: the arena never touches the block, and claims each range of it atomically.
unsafe impl Sync for Arena {}

// SAFETY: each range of the block is handed out once, at a multiple of `ALIGN` from its aligned
// start. Everything else is allocated and freed by `System`.
unsafe impl GlobalAlloc for Arena {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let size = layout.size().next_multiple_of(ALIGN);
        let claim = |used| (layout.align() <= ALIGN && size <= SIZE - used).then(|| used + size);
        match self.used.try_update(Relaxed, Relaxed, claim) {
            Ok(start) => self.block.get().cast::<u8>().wrapping_add(start),
            // SAFETY: the caller's promises are passed on.
            Err(_) => unsafe { System.alloc(layout) },
        }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        if !self.contains(pointer) {
            // SAFETY: it is not from the block, so it is from `System`.
            unsafe { System.dealloc(pointer, layout) }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn allocations_are_aligned_and_apart_inside_the_block_and_beyond_it() {
        let arena = Arena::empty();
        let layouts = (1..600).map(|size| Layout::from_size_align(size, 1 << (size % 7)).unwrap());
        // SAFETY: no layout is empty.
        let mut all: Vec<_> = layouts.map(|it| (unsafe { arena.alloc(it) }, it)).collect();
        assert!(arena.contains(all[0].0) && !arena.contains(all[595].0));
        all.sort_by_key(|(pointer, _)| *pointer);
        assert!(all.windows(2).all(|it| it[0].0.addr() + it[0].1.size() <= it[1].0.addr()));
        for (pointer, layout) in all {
            assert_eq!(pointer.addr() % layout.align(), 0);
            // SAFETY: it was allocated above, with this layout.
            unsafe { arena.dealloc(pointer, layout) }
        }
    }
}
