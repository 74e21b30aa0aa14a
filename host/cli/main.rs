//! The `usher` command: arguments and output, no logic.

mod admin;
mod completions;
mod daemon;
mod demo;
mod explain;
mod gateway;
mod indexer;
mod init;
mod policy;
mod simulate;
mod status;
mod steer;
mod term;

use std::process::ExitCode;
use std::time::Duration;

use clap::{Parser, Subcommand};
use usher_net::{logs, printable};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// An IPNI host, indexer and gateway, with placement by hot-swappable WebAssembly policies
#[derive(Parser)]
#[command(name = "usher", version, max_term_width = 100)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// error, warn, info, debug or trace, then any number of ,MODULE=LEVEL [default: info]
    #[arg(long, global = true, env = "USHER_LOG", value_name = "LEVEL", help_heading = "Logging")]
    #[arg(value_parser = logs::parse_filter)]
    log_level: Option<logs::Filter>,
    /// text or json
    #[arg(long, global = true, env = "USHER_LOG_FORMAT", help_heading = "Logging")]
    #[arg(value_name = "FORMAT", default_value = "text")]
    log_format: logs::Format,
}

/// Each command's help is the doc comment on its arguments.
#[derive(Subcommand)]
enum Command {
    Demo(demo::Args),
    Init(init::Args),
    Gateway(gateway::Args),
    Daemon(daemon::Args),
    Indexer(indexer::Args),
    Status(status::Args),
    Explain(explain::Args),
    #[command(flatten)]
    Steer(steer::Command),
    Policy(policy::Args),
    Simulate(simulate::Args),
    Completions(completions::Args),
    #[command(name = usher_sandbox::COMPILE_COMMAND, hide = true)]
    Compile,
}

impl Command {
    fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Demo(args) => block_on(demo::run(args)),
            Self::Init(args) => init::run(args),
            Self::Gateway(args) => block_on(gateway::run(args)),
            Self::Daemon(args) => block_on(daemon::run(args)),
            Self::Indexer(args) => block_on(indexer::run(args)),
            Self::Status(args) => block_on(status::run(args)),
            Self::Explain(args) => block_on(explain::run(args)),
            Self::Steer(command) => block_on(steer::run(command)),
            Self::Policy(args) => policy::run(args),
            Self::Simulate(args) => block_on(simulate::run(args)),
            Self::Completions(args) => completions::run(args),
            Self::Compile => usher_sandbox::compile_stdin(),
        }
    }
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    logs::init(cli.log_format, cli.log_level);
    usher_net::raise_descriptor_limit();
    let Err(error) = cli.command.run() else { return ExitCode::SUCCESS };
    let message = format!("error: {error:#}");
    message.lines().for_each(|line| eprintln!("{}", printable(line)));
    ExitCode::FAILURE
}

/// Runs an async command on a runtime with a worker for each core.
fn block_on(command: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
    let runtime = usher_net::runtime(&mut tokio::runtime::Builder::new_multi_thread())?;
    runtime.spawn(return_free_memory());
    let result = runtime.block_on(command);
    // Do not wait for blocking work that nobody wants any more, such as a name lookup.
    runtime.shutdown_background();
    result
}

/// The allocator does this only once in so many allocations, so a server that has gone quiet would
/// keep all that its last burst took.
async fn return_free_memory() {
    loop {
        tokio::time::sleep(Duration::from_secs(5)).await;
        mimalloc::collect(true);
    }
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    #[test]
    fn the_commands_are_consistent() {
        super::Cli::command().debug_assert();
    }
}
