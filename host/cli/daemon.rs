//! `usher daemon`

use std::path::PathBuf;

use usher_config::Secret;
use usher_daemon::{Daemon, Options};
use usher_net::ListenAddr;

use crate::init::ConfigFile;
use crate::term::{count, say, text};

/// Run the host, which places publishers on the pool's indexers and hands them off
///
/// An address is a multiaddr, host:port, :port or none. The config and policy files are followed
/// as they change. SIGHUP reads them again, and SIGTERM delivers what is waiting and stops.
#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    file: ConfigFile,
    /// Where to take announces over HTTP, in place of Daemon.HTTPAddr
    #[arg(long, env = "ASSIGNER_LISTEN_HTTP", value_name = "ADDR", value_parser = addr)]
    listen_http: Option<Override>,
    /// Where to listen for gossip, in place of Daemon.P2PAddr
    #[arg(long, env = "ASSIGNER_LISTEN_P2P", value_name = "ADDR", value_parser = addr)]
    listen_p2p: Option<Override>,
    /// Where to serve the admin API and dashboard, in place of Daemon.AdminAddr
    #[arg(long, env = "ASSIGNER_LISTEN_ADMIN", value_name = "ADDR", value_parser = addr)]
    listen_admin: Option<Override>,
    /// The admin API's token, in place of Daemon.AdminToken
    #[arg(long, env = "USHER_ADMIN_TOKEN", value_name = "TOKEN", hide_env_values = true)]
    admin_token: Option<String>,
    /// The state folder, in place of Daemon.StateDir
    #[arg(long, env = "USHER_STATE_DIR", value_name = "DIR")]
    state_dir: Option<PathBuf>,
    /// Check the config and its policies, and exit
    #[arg(long)]
    check: bool,
}

/// As for the Go assigner, an empty flag or variable overrides nothing.
type Override = Option<ListenAddr>;

pub(crate) async fn run(args: Args) -> anyhow::Result<()> {
    let options = Options {
        config: args.file.path(),
        listen_http: args.listen_http.flatten(),
        listen_p2p: args.listen_p2p.flatten(),
        listen_admin: args.listen_admin.flatten(),
        admin_token: args.admin_token.as_deref().and_then(Secret::new),
        state_dir: args.state_dir,
    };
    if args.check {
        let config = options.check()?;
        config.warnings.iter().for_each(|warning| say(text("warning: ").warning().and(warning)));
        let assignment = &config.assignment;
        say(format!(
            "The config is good: {}, {}, replication {}.",
            count(assignment.indexer_pool.len() as u64, "indexer"),
            count(assignment.forward_announce_urls.len() as u64, "forward URL"),
            assignment.replication,
        ));
        return Ok(());
    }
    // The host's tables double as they grow. Returning the old halves at once costs nothing here.
    mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, 0);
    let daemon = Daemon::start(options, usher_net::shutdown_signal()?).await?;
    if let Some(addr) = daemon.announce_addr() {
        say(format!("Announces: http://{addr}/announce"));
    }
    if let Some(url) = daemon.admin_url() {
        say(format!("Admin:     {url}"));
    }
    // Scripts written for the Go assigner wait for these words.
    say("Daemon is ready");
    daemon.run().await
}

fn addr(text: &str) -> anyhow::Result<Override> {
    Ok((!text.is_empty()).then(|| text.parse()).transpose()?)
}
