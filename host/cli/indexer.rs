//! `usher indexer`

use std::collections::HashSet;
use std::path::PathBuf;
use std::time::Duration;

use bytesize::ByteSize;
use usher_indexer::{Delegates, Indexer, Multiaddr, Options};
use usher_ipni::PeerId;
use usher_net::{ListenAddr, shutdown_signal};

/// Run an indexer node, alone or in a pool
///
/// An address is a multiaddr, host:port or none.
#[derive(clap::Args)]
pub(crate) struct Args {
    /// The folder of the store. For a new store it must be empty, or not exist
    #[arg(long, value_name = "DIR", env = "USHER_INDEXER_DATA")]
    data: PathBuf,
    /// Where to answer lookups
    #[arg(long, value_name = "ADDR", default_value = "0.0.0.0:3000")]
    listen_find: ListenAddr,
    /// Where to take announces
    #[arg(long, value_name = "ADDR", default_value = "0.0.0.0:3001")]
    listen_ingest: ListenAddr,
    /// Where to serve the admin API and metrics, which have no authentication
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:3002")]
    listen_admin: ListenAddr,
    /// Where to take libp2p connections, for gossip
    #[arg(long, value_name = "ADDR", default_value = "0.0.0.0:3003")]
    listen_p2p: ListenAddr,
    /// Join a pool: ingest only the publishers that its host assigns
    #[arg(long)]
    use_assigner: bool,
    /// Freeze at this usage of the file system, or of --capacity; a negative value means never
    #[arg(long, value_name = "N", default_value_t = Options::FREEZE_AT_PERCENT)]
    #[arg(allow_negative_numbers = true, value_parser = parse_threshold)]
    freeze_at_percent: f64,
    /// Measure usage as the store's share of this size, such as 20TiB
    #[arg(long, value_name = "SIZE", value_parser = size_from(ByteSize::kib(64)))]
    capacity: Option<ByteSize>,
    /// The memory for caching the store's blocks and the results of lookups, such as 2GiB
    #[arg(long, value_name = "SIZE", default_value_t = ByteSize(Options::CACHE))]
    #[arg(value_parser = size_from(ByteSize::mib(1)))]
    cache: ByteSize,
    /// Fetch from publishers at private, loopback and link-local addresses too
    #[arg(long)]
    allow_private_publishers: bool,
    /// Ingest only these publishers (repeatable)
    #[arg(long, value_name = "ID", value_delimiter = ',')]
    allow: Vec<PeerId>,
    /// Do not ingest these publishers, nor return these providers (repeatable)
    #[arg(long, value_name = "ID", value_delimiter = ',')]
    block: Vec<PeerId>,
    /// Let only these publishers advertise in a provider's name (repeatable)
    ///
    /// `PROVIDER=` allows none but the provider itself. `others` stands for every provider that is
    /// not named.
    #[arg(long, value_name = "PROVIDER=ID,...", value_parser = parse_delegates)]
    publishers_for: Vec<(Option<PeerId>, HashSet<PeerId>)>,
    /// How long a publisher may be silent in the middle of a request
    #[arg(long, value_name = "TIME", default_value = "90s", value_parser = parse_interval)]
    request_timeout: Duration,
    /// Ask a publisher for its head after this long without news
    #[arg(long, value_name = "TIME", default_value = "1h", value_parser = parse_interval)]
    poll_interval: Duration,
    /// A gossip peer to stay connected to, ending in /p2p/ID (repeatable)
    #[arg(long, value_name = "MULTIADDR")]
    peer: Vec<Multiaddr>,
    /// The gossip topic of announces
    #[arg(long, value_name = "TOPIC", default_value = Options::TOPIC)]
    pubsub_topic: String,
}

pub(crate) async fn run(args: Args) -> anyhow::Result<()> {
    let shutdown = shutdown_signal()?;
    let mut delegates = Delegates::default();
    for (provider, publishers) in args.publishers_for {
        let allowed = match provider {
            Some(provider) => delegates.by_provider.entry(provider).or_default(),
            None => delegates.otherwise.get_or_insert_default(),
        };
        allowed.extend(publishers);
    }
    let mut indexer = Indexer::start(Options {
        data: args.data,
        listen_find: args.listen_find,
        listen_ingest: args.listen_ingest,
        listen_admin: args.listen_admin,
        listen_p2p: args.listen_p2p,
        topic: args.pubsub_topic,
        peers: args.peer,
        use_assigner: args.use_assigner,
        freeze_at_percent: Some(args.freeze_at_percent).filter(|percent| *percent >= 0.0),
        capacity: args.capacity.map(|size| size.0),
        cache: args.cache.0,
        allow_private_publishers: args.allow_private_publishers,
        allow: args.allow.into_iter().collect(),
        block: args.block.into_iter().collect(),
        delegates,
        request_timeout: args.request_timeout,
        poll_interval: args.poll_interval,
    })
    .await?;
    crate::term::say("Indexer is ready");
    shutdown.cancelled().await;
    indexer.close_ports().await;
    Ok(())
}

fn parse_delegates(text: &str) -> Result<(Option<PeerId>, HashSet<PeerId>), String> {
    let id = |text: &str| text.parse().map_err(|error| format!("{text:?} is {error}"));
    let (provider, publishers) = text.split_once('=').ok_or("write PROVIDER=ID,ID or PROVIDER=")?;
    let provider = Some(provider.trim()).filter(|name| !name.eq_ignore_ascii_case("others"));
    let publishers = publishers.split(',').map(str::trim).filter(|text| !text.is_empty());
    Ok((provider.map(id).transpose()?, publishers.map(id).collect::<Result<_, _>>()?))
}

fn parse_threshold(text: &str) -> Result<f64, &'static str> {
    let percent = text.trim_end_matches('%').parse().ok();
    percent
        .filter(|percent| *percent <= 100.0 && *percent != 0.0)
        .ok_or("give a percentage above 0 and up to 100, or a negative number to never freeze")
}

fn size_from(least: ByteSize) -> impl Fn(&str) -> Result<ByteSize, String> + Clone {
    move |text| {
        let size = text.parse()?;
        let advice = format!("that is {size}; give at least {least}, with its unit");
        (size >= least).then_some(size).ok_or(advice)
    }
}

fn parse_interval(text: &str) -> Result<Duration, String> {
    let interval = usher_config::parse_duration(text)?;
    (interval >= Duration::from_millis(100)).then_some(interval).ok_or("give at least 100ms".into())
}
