//! `usher policy`.

mod author;
pub(crate) mod rollout;

/// Write, test and roll out policies
#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    #[command(flatten)]
    Author(author::Command),
    #[command(flatten)]
    Rollout(rollout::Command),
}

pub(crate) fn run(args: Args) -> anyhow::Result<()> {
    match args.command {
        Command::Author(command) => author::run(command),
        Command::Rollout(command) => crate::block_on(rollout::run(command)),
    }
}
