//! Loads, checks and calls WebAssembly policies.
