//! A server running as a child process.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
};

use anyhow::{Context, bail};
use rustix::process::{Pid, Signal, kill_process};

use crate::probe::{call, eventually, successful};

/// A server that can be killed and started again on the same ports and data.
#[derive(Debug)]
pub struct Process {
    /// The arguments of the next start.
    pub args: Vec<String>,
    program: PathBuf,
    health_url: String,
    log_path: PathBuf,
    child: Option<Child>,
}

impl Process {
    /// Runs `program`, with its output appended to `log_path`, and waits for `health_url`.
    pub async fn start(
        program: &Path,
        args: Vec<String>,
        health_url: String,
        log_path: PathBuf,
    ) -> anyhow::Result<Self> {
        let mut process = Self { args, program: program.into(), health_url, log_path, child: None };
        process.restart().await?;
        Ok(process)
    }

    /// Kills the process if it is running, starts it, and waits until it is healthy.
    pub async fn restart(&mut self) -> anyhow::Result<()> {
        self.kill();
        let log = File::options().create(true).append(true).open(&self.log_path)?;
        let mut command = command(&self.program);
        command.args(&self.args).stdout(log.try_clone()?).stderr(log);
        let child = command.spawn().with_context(|| format!("cannot run {:?}", self.program))?;
        self.child = Some(child);
        let url = self.health_url.clone();
        eventually(&url, async || {
            if self.is_running() {
                successful(call("GET", &url, "").await?, &url)?;
            }
            Ok(())
        })
        .await?;
        self.ensure_running()
    }

    /// Sends SIGKILL, and waits for the end.
    pub fn kill(&mut self) {
        if let Some(mut child) = self.child.take() {
            _ = child.kill();
            _ = child.wait();
        }
    }

    /// Sends SIGTERM, and waits for the end.
    pub async fn terminate(&mut self) -> anyhow::Result<ExitStatus> {
        self.signal(Signal::TERM)?;
        let child = self.child.as_mut().context("it is not running")?;
        eventually("an exit", async || child.try_wait()?.context("it is still running")).await
    }

    /// Sends a signal, such as `Signal::STOP` to make the server hang.
    pub fn signal(&mut self, signal: Signal) -> anyhow::Result<()> {
        self.ensure_running()?;
        let child = self.child.as_ref().context("it is not running")?;
        Ok(kill_process(Pid::from_child(child), signal)?)
    }

    /// The process ID, unless it was killed.
    pub fn id(&self) -> Option<u32> {
        self.child.as_ref().map(Child::id)
    }

    /// A number from a file of its folder in `/proc`, such as `VmHWM` in `status`. Linux only.
    pub fn figure(&self, file: &str, name: &str) -> anyhow::Result<u64> {
        let text = self.read_proc(file)?;
        let rest = text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
        let figure = rest.and_then(|rest| rest.split_whitespace().next());
        Ok(figure.with_context(|| format!("no {name} in {file}"))?.parse()?)
    }

    /// The user and system time that it has used. Linux only.
    pub fn cpu_time(&self) -> anyhow::Result<std::time::Duration> {
        let stat = self.read_proc("stat")?;
        let ticks = stat.rsplit(") ").next().unwrap_or_default().split(' ').skip(11).take(2);
        Ok(std::time::Duration::from_millis(
            10 * ticks.map(str::parse::<u64>).sum::<Result<u64, _>>()?,
        ))
    }

    fn read_proc(&self, file: &str) -> anyhow::Result<String> {
        Ok(fs::read_to_string(format!("/proc/{}/{file}", self.id().context("it is not running")?))?)
    }

    /// Whether it has neither exited nor been killed.
    pub fn is_running(&mut self) -> bool {
        self.child.as_mut().is_some_and(|child| matches!(child.try_wait(), Ok(None)))
    }

    /// Fails, with the end of the log, if the process has ended.
    pub fn ensure_running(&mut self) -> anyhow::Result<()> {
        if !self.is_running() {
            let status = self.child.as_mut().and_then(|child| child.try_wait().ok()?);
            let how = status.map_or("killed".into(), |status| status.to_string());
            let command = self.args.join(" ");
            bail!("`usher {command}` has stopped ({how}). Its log ends:\n{}", self.log_tail());
        }
        Ok(())
    }

    /// All that it has written, over all its runs.
    pub fn log(&self) -> String {
        fs::read_to_string(&self.log_path).unwrap_or_default()
    }

    fn log_tail(&self) -> String {
        let log = self.log();
        let lines: Vec<_> = log.lines().collect();
        lines[lines.len().saturating_sub(20)..].join("\n")
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            eprintln!("--- the end of {}\n{}", self.log_path.display(), self.log_tail());
        }
    }
}

/// A command that none of the user's settings for a real pool can reach.
pub(crate) fn command(program: &Path) -> Command {
    let mut command = Command::new(program);
    let passed = ["PATH", "HOME", "TMPDIR", "RUST_BACKTRACE", "USHER_LOG", "LLVM_PROFILE_FILE"];
    let passed = passed.into_iter().filter_map(|name| Some((name, std::env::var_os(name)?)));
    command.env_clear().envs(passed).stdin(Stdio::null());
    command
}
