//! Compiling in a child process, which takes a component on standard input and gives back its
//! machine code.
//!
//! The compiler needs tens of megabytes for a Rust policy and hundreds for a Python one. This way
//! the parent keeps none of that, and a module that exhausts or crashes the compiler ends only the
//! child.

use std::{
    io::{self, Read, Write},
    os::unix::process::CommandExt,
    process::{Command, Output, Stdio},
};

use rustix::process::{Resource, Rlimit, setrlimit};

use crate::{LoadError, Sandbox, limits, module::invalid};

/// The hidden command of this program that must run [`compile_stdin`].
pub const COMPILE_COMMAND: &str = "compile-policy";
/// The exit status after which the output is an error message.
const INVALID: i32 = 3;
/// The exit status of any command that ends in an error.
const UNABLE: i32 = 1;

/// The child's side.
pub fn compile_stdin() -> anyhow::Result<()> {
    // Where Linux has to kill something for memory, it should be this.
    _ = std::fs::write("/proc/self/oom_score_adj", "1000");
    let seconds = Some(limits::COMPILE_SECONDS);
    _ = setrlimit(Resource::Cpu, Rlimit { current: seconds, maximum: seconds });
    let mut component = Vec::new();
    io::stdin().read_to_end(&mut component)?;
    let (output, status) = match Sandbox::new(None)?.engine.precompile_component(&component) {
        Ok(code) => (code, 0),
        Err(error) => (format!("{error:#}").into(), INVALID),
    };
    io::stdout().write_all(&output)?;
    io::stdout().flush()?;
    std::process::exit(status)
}

/// The outer error means that no child could do the work, through no fault of the component.
pub(crate) fn compile(component: &[u8]) -> io::Result<Result<Vec<u8>, LoadError>> {
    // Unlike its path, this still names the running program after an upgrade has replaced it.
    let program =
        if cfg!(target_os = "linux") { "/proc/self/exe".into() } else { std::env::current_exe()? };
    let mut command = Command::new(program);
    command.arg0("usher").arg(COMPILE_COMMAND);
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
    // If it stops reading, its exit status says why.
    _ = child.stdin.take().map(|mut stdin| stdin.write_all(component));
    let Output { status, stdout, .. } = child.wait_with_output()?;
    Ok(match status.code() {
        Some(0) => Ok(stdout),
        Some(INVALID) => Err(invalid(String::from_utf8_lossy(&stdout))),
        Some(UNABLE) => return Err(io::Error::other("the child cannot start a compiler")),
        _ => Err(LoadError::CompilerDied(status)),
    })
}
