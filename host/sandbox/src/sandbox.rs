//! The wasmtime engine, set up for short, deterministic calls.

use std::{fmt, path::Path, sync::Arc};

use anyhow::Context;
use serde_json::Value;
use wasmtime::{
    Cache, CacheConfig, Config, Enabled, Engine, PoolingAllocationConfig, component::Component,
};

use crate::{
    Compiled, LoadError, Policy, componentize, digest::hash_module, limits, module::invalid,
    slots::Slots,
};

/// Calls that run at once. Each reserves 4 GiB of address space for a memory, but no RAM.
const CALLS: u32 = 16;

// What one component may be made of. CPython, with its shared libraries, is the largest known.
const MEMORIES: u32 = 2;
const TABLES: u32 = 8;
const CORE_INSTANCES: u32 = 128;
const TABLE_ELEMENTS: usize = 100_000;

const CACHE_BYTES: u64 = 512 << 20;
const CACHE_FILES: u64 = 1024;

/// Compiles policies, and lends them the memory to run in. Clones share it.
#[derive(Clone)]
pub struct Sandbox {
    engine: Engine,
    slots: Arc<Slots>,
}

impl Sandbox {
    /// Compiled modules are kept in `cache_dir`, which must be a folder of their own: the least
    /// recently used, and anything else in it, are deleted. Whoever can write there can run code as
    /// this process.
    pub fn new(cache_dir: Option<&Path>) -> anyhow::Result<Self> {
        let mut config = Config::new();
        config
            .consume_fuel(true)
            .cranelift_nan_canonicalization(true)
            .relaxed_simd_deterministic(true)
            .generate_address_map(false)
            .cache(cache_dir.map(cache).transpose()?);
        let engine = Engine::new(config.clone().allocation_strategy(pool())).or_else(|_| {
            // The pool's address space is refused, as under `ulimit -v`. Mapping a small memory for
            // each call is slower, and gives the same answers.
            Engine::new(
                config
                    .memory_reservation(0)
                    .memory_guard_size(64 << 10)
                    .memory_reservation_for_growth(16 << 20),
            )
        });
        let engine = engine.map_err(anyhow::Error::from).context("cannot start the sandbox")?;
        Ok(Self { engine, slots: Arc::new(Slots::new(CALLS)) })
    }

    /// Compiles a module and has it check `settings`. See [`Self::compile`].
    pub fn load(&self, module: &[u8], settings: &Value) -> Result<Policy, LoadError> {
        self.compile(module)?.configure(settings)
    }

    /// Compiles a component or core module, and checks that it is a policy. Unless it is cached,
    /// that takes every core for milliseconds (Rust) or seconds (Python, JavaScript).
    pub fn compile(&self, module: &[u8]) -> Result<Compiled, LoadError> {
        let bytes = componentize(module)?;
        // Unlike those of rayon's global pool, these threads end, and take their stacks with them.
        let threads = rayon::ThreadPoolBuilder::new().thread_name(|_| "policy-compiler".to_owned());
        let component = threads
            .build_scoped(rayon::ThreadBuilder::run, |pool| {
                let component = pool.install(|| Component::from_binary(&self.engine, &bytes));
                // The allocator would sit on what the compiler used: 350 MiB after a Python policy.
                pool.broadcast(|_| mimalloc::collect(true));
                component
            })
            .map_err(invalid)?
            .map_err(invalid)?;
        mimalloc::collect(true);
        Compiled::new(&component, hash_module(module), self.slots.clone())
    }
}

impl fmt::Debug for Sandbox {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sandbox").finish_non_exhaustive()
    }
}

fn pool() -> PoolingAllocationConfig {
    // Wiping a used memory in place is faster than having the kernel fault it in again. Where the
    // kernel lists the dirty pages only those are wiped; elsewhere, this much always is.
    let wiped_in_place =
        if PoolingAllocationConfig::is_pagemap_scan_available() { 4 << 20 } else { 256 << 10 };
    let mut pool = PoolingAllocationConfig::new();
    pool.total_component_instances(CALLS)
        .max_memories_per_component(MEMORIES)
        .max_memories_per_module(MEMORIES)
        .total_memories(CALLS * MEMORIES)
        .max_memory_size(limits::MEMORY_BYTES)
        .max_tables_per_component(TABLES)
        .max_tables_per_module(TABLES)
        .total_tables(CALLS * TABLES)
        .table_elements(TABLE_ELEMENTS)
        .max_core_instances_per_component(CORE_INSTANCES)
        .total_core_instances(CALLS * CORE_INSTANCES)
        .max_component_instance_size(8 << 20)
        .max_unused_warm_slots(8)
        .linear_memory_keep_resident(wiped_in_place)
        .table_keep_resident(64 << 10)
        .pagemap_scan(Enabled::Auto);
    pool
}

fn cache(dir: &Path) -> anyhow::Result<Cache> {
    let mut config = CacheConfig::new();
    config
        .with_directory(std::path::absolute(dir)?)
        .with_files_total_size_soft_limit(CACHE_BYTES)
        .with_file_count_soft_limit(CACHE_FILES)
        // Recompressing a large module harder would take a core from the host for minutes.
        .with_optimized_compression_usage_counter_threshold(u64::MAX);
    let cache = Cache::new(config).map_err(anyhow::Error::from);
    cache.with_context(|| format!("cannot keep compiled policies in {}", dir.display()))
}
