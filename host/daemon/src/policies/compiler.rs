//! Compiling in a child process, which leaves the result in the cache.
//!
//! The compiler needs tens of megabytes for a Rust policy and hundreds for a Python one. This way
//! the host keeps none of that, and a memory limit ends the child instead of the host.

use std::io::{self, Read, Write};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Command, ExitStatus, Stdio};

use anyhow::ensure;
use usher_sandbox::Sandbox;

/// The hidden command of this program that runs [`compile_stdin`].
pub const COMPILE_COMMAND: &str = "compile-into-cache";
const SIGKILL: i32 = 9;

/// The child's side: compiles the module on standard input into `cache`.
pub fn compile_stdin(cache: &Path) -> anyhow::Result<()> {
    // Where Linux has to kill something for memory, it should be this.
    _ = std::fs::write("/proc/self/oom_score_adj", "1000");
    let mut module = Vec::new();
    io::stdin().read_to_end(&mut module)?;
    Sandbox::new(Some(cache))?.compile(&module)?;
    Ok(())
}

/// Fails only if the child was killed. Any other failure shows when the host loads the module.
pub(super) fn fill_cache(cache: &Path, module: &[u8]) -> anyhow::Result<()> {
    let killed = run_child(cache, module).is_ok_and(|status| status.signal() == Some(SIGKILL));
    ensure!(!killed, "its compiler was killed, probably for want of memory; allow the host more");
    Ok(())
}

fn run_child(cache: &Path, module: &[u8]) -> io::Result<ExitStatus> {
    let mut command = Command::new(std::env::current_exe()?);
    command.arg(COMPILE_COMMAND).arg("--").arg(cache);
    let mut child = command.stdin(Stdio::piped()).stderr(Stdio::null()).spawn()?;
    // If it stops reading, its exit status says why.
    _ = child.stdin.take().map(|mut stdin| stdin.write_all(module));
    child.wait()
}
