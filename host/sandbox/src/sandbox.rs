//! The wasmtime engine, set up for short, deterministic calls.

use std::{
    fmt,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    path::Path,
    sync::Arc,
};

use anyhow::Context;
use serde_json::Value;
use wasmtime::{
    Config, Enabled, Engine, PoolingAllocationConfig, WasmFeatures, component::Component,
};

use crate::{
    Compiled, LoadError, Policy, cache::Cache, child, componentize, digest::hash_module, limits,
    module::invalid, slots::Slots,
};

/// Calls that run at once. Each reserves 4 GiB of address space for a memory, but no RAM.
const CALLS: u32 = 16;

// What one component may be made of. CPython, with its shared libraries, is the largest known.
const MEMORIES: u32 = 2;
const TABLES: u32 = 8;
const CORE_INSTANCES: u32 = 128;
const TABLE_ELEMENTS: usize = 100_000;

/// What a policy may use. It is listed because wasmtime's default grows with its releases.
const FEATURES: WasmFeatures = WasmFeatures::WASM3
    .difference(WasmFeatures::GC_TYPES)
    .difference(WasmFeatures::EXCEPTIONS)
    .difference(WasmFeatures::THREADS)
    .union(WasmFeatures::COMPONENT_MODEL);

/// Compiles policies, and lends them the memory to run in. Clones share it.
#[derive(Clone)]
pub struct Sandbox {
    pub(crate) engine: Engine,
    cache: Option<Cache>,
    in_child: bool,
    slots: Arc<Slots>,
}

impl Sandbox {
    /// Compiled modules are kept in `cache_dir`, which must be a folder of their own: the least
    /// recently used, and anything else in it, are deleted. Whoever can write there can run code as
    /// this process.
    pub fn new(cache_dir: Option<&Path>) -> anyhow::Result<Self> {
        let mut config = Config::new();
        config
            .wasm_features(WasmFeatures::all(), false)
            .wasm_features(FEATURES, true)
            .consume_fuel(true)
            .cranelift_nan_canonicalization(true)
            .relaxed_simd_deterministic(true)
            .generate_address_map(false);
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
        let cache = cache_dir.map(|dir| Cache(dir.to_owned()));
        Ok(Self { engine, cache, in_child: false, slots: Arc::new(Slots::new(CALLS)) })
    }

    /// Leaves compiling to a child process. The program must answer to
    /// [`COMPILE_COMMAND`](crate::COMPILE_COMMAND).
    pub fn compiling_in_child(self) -> Self {
        Self { in_child: true, ..self }
    }

    /// Compiles a module and has it check `settings`. See [`Self::compile`].
    pub fn load(&self, module: &[u8], settings: &Value) -> Result<Policy, LoadError> {
        self.compile(module)?.configure(settings)
    }

    /// Compiles a component or core module, and checks that it is a policy. Unless it is cached,
    /// that takes every core for milliseconds (Rust) or seconds (Python, JavaScript).
    pub fn compile(&self, module: &[u8]) -> Result<Compiled, LoadError> {
        let hash = hash_module(module);
        let build = (env!("CARGO_PKG_VERSION"), self.engine.precompile_compatibility_hash());
        let build = BuildHasherDefault::<DefaultHasher>::new().hash_one(build);
        let name = format!("{}-{build:016x}", hex::encode(hash));
        let cached = self.cache.as_ref().and_then(|cache| cache.get(&name));
        let component = match cached.and_then(|code| self.component_from(&code).ok()) {
            Some(component) => component,
            None => {
                let code = self.machine_code(&componentize(module)?)?;
                let component = self.component_from(&code)?;
                self.cache.iter().for_each(|cache| cache.put(&name, &code));
                component
            }
        };
        // The allocator would sit on the buffer, which has tens of megabytes for a Python policy.
        mimalloc::collect(true);
        Compiled::new(&component, hash, self.slots.clone())
    }

    #[expect(unsafe_code, reason = "wasmtime cannot tell where machine code comes from")]
    fn component_from(&self, code: &[u8]) -> Result<Component, LoadError> {
        // SAFETY: it is the output of `precompile_component`, from this process, from its child, or
        // from a folder that only the owner can write, with its checksum intact.
        unsafe { Component::deserialize(&self.engine, code) }.map_err(invalid)
    }

    fn machine_code(&self, component: &[u8]) -> Result<Vec<u8>, LoadError> {
        // Where no process may be started, a policy is still needed.
        let from_child = self.in_child.then(|| child::compile(component).ok()).flatten();
        from_child.unwrap_or_else(|| self.engine.precompile_component(component).map_err(invalid))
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
