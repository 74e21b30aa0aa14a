//! A closed, deterministic WASI 0.2, for the runtimes of Python, JavaScript and the like.
//!
//! Nothing here touches the system, so nothing has to be locked down. Output goes to the call's
//! log, the clock stands at the request's time, sleeping takes none, and all else fails the call.

use rand_chacha::rand_core::Rng;
use wasmtime::{
    StoreContextMut,
    component::{ComponentType, Lower, Resource},
};

use crate::{
    CallError,
    guest::{Guest, charge},
    imports::Function,
    interface::Name,
    limits,
};

/// A stream, pollable or other resource.
type Handle = Resource<()>;

const STDOUT: u32 = 1;
const STDERR: u32 = 2;
const NOTHING: u32 = 0;

/// The most that a guest is told it may write at once.
const WRITE_BYTES: u64 = 64 << 10;

#[derive(ComponentType, Lower)]
#[component(variant)]
enum StreamError {
    #[component(name = "last-operation-failed")]
    #[expect(dead_code, reason = "the type must list it, though no stream here fails")]
    Failed(Handle),
    #[component(name = "closed")]
    Closed,
}

#[derive(ComponentType, Lower)]
#[component(record)]
struct Datetime {
    seconds: u64,
    nanoseconds: u32,
}

pub(crate) fn define(interface: &Name<'_>, function: Function<'_, '_>) -> wasmtime::Result<()> {
    let handle = |id| Ok((Handle::new_own(id),));
    match (interface.interface, function.name) {
        ("environment", "get-environment") => {
            function.runs(|_, ()| Ok((Vec::<(String, String)>::new(),)))
        }
        ("environment", "get-arguments") => function.runs(|_, ()| Ok((Vec::<String>::new(),))),
        ("environment", "initial-cwd") => function.runs(|_, ()| Ok((None::<String>,))),
        ("preopens", "get-directories") => {
            function.runs(|_, ()| Ok((Vec::<(Handle, String)>::new(),)))
        }
        ("exit", "exit") => function.runs(|store, _: (Result<(), ()>,)| -> wasmtime::Result<()> {
            let words = store.data().output.last_words();
            Err(CallError::Crashed(words.unwrap_or_else(|| "it exited".to_owned())).into())
        }),

        (_, "get-terminal-stdin" | "get-terminal-stdout" | "get-terminal-stderr") => {
            function.runs(|_, ()| Ok((None::<Handle>,)))
        }
        ("stdin", "get-stdin") => function.runs(move |_, ()| handle(NOTHING)),
        ("stdout", "get-stdout") => function.runs(move |_, ()| handle(STDOUT)),
        ("stderr", "get-stderr") => function.runs(move |_, ()| handle(STDERR)),
        ("streams", "[method]input-stream.read" | "[method]input-stream.blocking-read") => {
            function.runs(|_, _: (Handle, u64)| Ok((Err::<Vec<u8>, _>(StreamError::Closed),)))
        }
        ("streams", "[method]output-stream.check-write") => {
            function.runs(|_, _: (Handle,)| Ok((Ok::<_, StreamError>(WRITE_BYTES),)))
        }
        (
            "streams",
            "[method]output-stream.write" | "[method]output-stream.blocking-write-and-flush",
        ) => function.runs(write),
        ("streams", "[method]output-stream.flush" | "[method]output-stream.blocking-flush") => {
            function.runs(|_, _: (Handle,)| Ok((Ok::<_, StreamError>(()),)))
        }
        ("streams", "[method]input-stream.subscribe" | "[method]output-stream.subscribe") => {
            function.runs(move |_, _: (Handle,)| handle(NOTHING))
        }

        ("poll", "[method]pollable.ready") => function.runs(|_, _: (Handle,)| Ok((true,))),
        ("poll", "[method]pollable.block") => function.runs(|_, _: (Handle,)| Ok(())),
        ("poll", "poll") => function.runs(|store, (pollables,): (Vec<Handle>,)| {
            charge(store, 100 * pollables.len())?;
            Ok(((0..pollables.len() as u32).collect::<Vec<_>>(),))
        }),

        ("wall-clock", "now") => function.runs(|store, ()| Ok((datetime(store.data().now_ms),))),
        ("wall-clock", "resolution") => function.runs(|_, ()| Ok((datetime(1),))),
        ("monotonic-clock", "now") => {
            function.runs(|store, ()| Ok((store.data().now_ms.saturating_mul(1_000_000),)))
        }
        ("monotonic-clock", "resolution") => function.runs(|_, ()| Ok((1_000_000_u64,))),
        ("monotonic-clock", "subscribe-instant" | "subscribe-duration") => {
            function.runs(move |_, _: (u64,)| handle(NOTHING))
        }

        (_, "get-random-bytes" | "get-insecure-random-bytes") => function.runs(random_bytes),
        (_, "get-random-u64" | "get-insecure-random-u64") => {
            function.runs(|store, ()| Ok((store.data_mut().random.next_u64(),)))
        }
        ("insecure-seed", "insecure-seed") => function.runs(|store, ()| {
            let random = &mut store.data_mut().random;
            Ok(((random.next_u64(), random.next_u64()),))
        }),

        _ => function.forbid(interface),
    }
}

fn write(
    store: &mut StoreContextMut<'_, Guest>,
    (stream, bytes): (Handle, Vec<u8>),
) -> wasmtime::Result<(Result<(), StreamError>,)> {
    charge(store, bytes.len())?;
    let output = &mut store.data_mut().output;
    match stream.rep() {
        STDERR => output.write_error(&bytes),
        _ => output.write(&bytes),
    }
    Ok((Ok(()),))
}

fn random_bytes(
    store: &mut StoreContextMut<'_, Guest>,
    (count,): (u64,),
) -> wasmtime::Result<(Vec<u8>,)> {
    if count > limits::MEMORY_BYTES as u64 {
        return Err(CallError::OutOfMemory.into());
    }
    charge(store, count as usize)?;
    let mut bytes = vec![0; count as usize];
    store.data_mut().random.fill_bytes(&mut bytes);
    Ok((bytes,))
}

fn datetime(ms: u64) -> Datetime {
    Datetime { seconds: ms / 1000, nanoseconds: (ms % 1000) as u32 * 1_000_000 }
}
