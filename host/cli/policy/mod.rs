//! `usher policy`.

mod author;
pub(crate) mod rollout;

use anyhow::anyhow;
use serde_json::Value;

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

fn parse_settings(text: &str) -> anyhow::Result<Value> {
    let object = serde_json::from_str(text);
    object.map(Value::Object).map_err(|error| anyhow!("write a JSON object, in quotes: {error}"))
}
