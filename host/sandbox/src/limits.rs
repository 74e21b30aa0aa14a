//! What one call may use. Every limit depends only on the request, so a replay meets the same ones.

/// The largest module that is read.
pub const MODULE_BYTES: u64 = 128 << 20;

/// The CPU time that a child process gets to compile a module.
pub const COMPILE_SECONDS: u64 = 600;

/// All of an instance's memories and tables.
pub const MEMORY_BYTES: usize = 128 << 20;

/// An answer, with its reasons.
pub const ANSWER_BYTES: usize = 4 << 20;

/// One reason, or one field of a description. The rest is cut.
pub const REASON_BYTES: usize = 500;

/// The log of one call. The rest is dropped, and the call goes on.
pub const LOG_BYTES: usize = 16 << 10;

/// The fuel for a call whose request lists `items` indexers and publishers. One unit is about one
/// WebAssembly instruction.
pub fn fuel(items: usize, settings_bytes: usize) -> u64 {
    250_000_000 + 2_000_000 * items as u64 + 1_000 * settings_bytes as u64
}
