//! `usher init`

use std::path::PathBuf;

use clap::builder::FalseyValueParser;
use usher_config::{Config, InitOptions};

use crate::term::{quoted, say};

/// Write a config file for the host, with a new identity
#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    file: ConfigFile,
    /// List the public network's bootstrap peers, to hear its gossip
    #[arg(long)]
    mainnet: bool,
    /// List no bootstrap peers, which is the default
    #[arg(long, env = "NO_BOOTSTRAP", value_parser = FalseyValueParser::new())]
    no_bootstrap: bool,
    /// The gossip topic [default: /indexer/ingest/mainnet]
    #[arg(long, env = "ASSIGNER_PUBSUB_TOPIC", value_name = "TOPIC")]
    pubsub_topic: Option<String>,
    /// Check that an existing file is in a format that this usher reads
    #[arg(long, short)]
    upgrade: bool,
}

/// The flag by which commands are told of the host's config file.
#[derive(clap::Args)]
pub(crate) struct ConfigFile {
    /// The host's config file [default: $ASSIGNER_PATH/config, or ~/.assigner/config]
    #[arg(long, env = "USHER_CONFIG", value_name = "FILE")]
    pub(crate) config: Option<PathBuf>,
}

impl ConfigFile {
    pub(crate) fn path(&self) -> PathBuf {
        self.config.clone().unwrap_or_else(Config::default_path)
    }
}

pub(crate) fn run(args: Args) -> anyhow::Result<()> {
    let path = args.file.path();
    if args.upgrade {
        Config::load(&path)?;
        say(format!("{} needs no upgrade.", path.display()));
        return Ok(());
    }
    let contradicts = args.mainnet && args.no_bootstrap;
    anyhow::ensure!(!contradicts, "--mainnet contradicts --no-bootstrap or NO_BOOTSTRAP");
    let options = InitOptions { mainnet: args.mainnet, pubsub_topic: args.pubsub_topic };
    let peer_id = usher_config::init(&path, &options)?;
    let flag = args.file.config.map(|file| format!(" --config {}", quoted(&file)));
    say(format!("Wrote {}, with the peer ID {peer_id}.", path.display()));
    say(format!("Start the host with `usher daemon{}`.", flag.unwrap_or_default()));
    say("Add indexers to Assignment.IndexerPool at any time; the host follows the file.");
    Ok(())
}
