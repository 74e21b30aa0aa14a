//! The request to stop.

use std::io;

use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

/// A token that is cancelled at SIGINT or SIGTERM. A second signal ends the process at once.
///
/// Call it inside the runtime, before telling anyone that the process is ready.
pub fn shutdown_signal() -> io::Result<CancellationToken> {
    // A limit on file size would otherwise kill the process, where it should fail one write.
    _ = signal(SignalKind::from_raw(rustix::process::Signal::XFSZ.as_raw()))?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut next = async move || {
        tokio::select! {
            _ = interrupt.recv() => SignalKind::interrupt(),
            _ = terminate.recv() => SignalKind::terminate(),
        }
    };
    let token = CancellationToken::new();
    let shutdown = token.clone();
    tokio::spawn(async move {
        next().await;
        tracing::info!("shutting down; a second signal stops at once");
        shutdown.cancel();
        std::process::exit(128 + next().await.as_raw_value());
    });
    Ok(token)
}
