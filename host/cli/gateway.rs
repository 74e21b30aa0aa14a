//! `usher gateway`

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, ensure};
use http::HeaderValue;
use usher_config::parse_duration;
use usher_gateway::{Gateway, Options, Origin};
use usher_net::{ListenAddr, shutdown_signal};

/// Answer lookups for a whole pool, by asking every indexer and merging the results
#[derive(clap::Args)]
pub(crate) struct Args {
    /// An indexer's find URL; repeat it, or separate several with commas
    #[arg(long, value_name = "URL", value_delimiter = ',')]
    backends: Vec<Origin>,
    /// The host's config file, whose pool is followed as it changes, or a JSON list of URLs
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Whom to ask for provider records [default: every backend]
    #[arg(long = "providersBackends", alias = "providers-backends")]
    #[arg(value_name = "URL", value_delimiter = ',')]
    providers_backends: Vec<Origin>,
    /// Where to answer lookups
    #[arg(long, value_name = "ADDR", default_value = ":8080")]
    listen: ListenAddr,
    /// Where to serve Prometheus metrics, or none
    #[arg(long, value_name = "ADDR", default_value = ":8081")]
    metrics: ListenAddr,
    /// How long a backend may take over a JSON answer
    #[arg(long, env = "SERVER_RESULT_MAX_WAIT", value_name = "TIME", default_value = "5s")]
    #[arg(value_parser = parse_duration)]
    timeout: Duration,
    /// How long a backend may take over a streamed answer, or its list of providers
    #[arg(long, env = "SERVER_RESULT_STREAM_MAX_WAIT", value_name = "TIME", default_value = "20s")]
    #[arg(value_parser = parse_duration)]
    stream_timeout: Duration,
    /// How often to read the backends' provider lists when nobody asks for them
    #[arg(
        long,
        env = "SERVER_PCACHE_REFRESH_INTERVAL",
        value_name = "TIME",
        default_value = "30s"
    )]
    #[arg(value_parser = parse_duration)]
    providers_refresh: Duration,
    /// The Cache-Control header of a complete answer with results
    #[arg(long, env = "DELEGATED_ROUTING_CACHE_CONTROL_SUCCESS_HEADER", value_name = "HEADER")]
    #[arg(default_value = usher_ipni::lookup::CACHE_HITS)]
    cache_hits: HeaderValue,
    /// The Cache-Control header of a miss, and of provider records
    #[arg(long, env = "DELEGATED_ROUTING_CACHE_CONTROL_NOT_FOUND_HEADER", value_name = "HEADER")]
    #[arg(default_value = usher_ipni::lookup::CACHE_MISSES)]
    cache_misses: HeaderValue,
    #[command(flatten)]
    indexstar: IndexstarOnly,
}

/// indexstar's other flags: refused if leaving them out would lose results, and otherwise ignored.
#[derive(clap::Args)]
struct IndexstarOnly {
    #[arg(long = "dhBackends", hide = true)]
    encrypted: Vec<String>,
    #[arg(long = "cascadeBackends", hide = true)]
    cascading: Vec<String>,
    #[arg(long = "translateNonStreaming", hide = true, num_args = 0..=1, require_equals = true)]
    _translate: Option<bool>,
    #[arg(long = "detailedProvidersMetrics", hide = true, num_args = 0..=1, require_equals = true)]
    _detailed_metrics: Option<bool>,
    #[arg(long = "homepageURL", hide = true)]
    _homepage: Option<String>,
}

pub(crate) async fn run(args: Args) -> anyhow::Result<()> {
    let IndexstarOnly { encrypted, cascading, .. } = args.indexstar;
    ensure!(encrypted.is_empty(), "--dhBackends: encrypted lookups are not supported");
    ensure!(cascading.is_empty(), "--cascadeBackends: cascading lookups are not supported");
    let waits = [args.timeout, args.stream_timeout, args.providers_refresh];
    ensure!(
        waits.iter().all(|wait| !wait.is_zero() && wait.as_secs() <= 24 * 60 * 60),
        "--timeout, --stream-timeout and --providers-refresh must be above zero and at most a day"
    );
    let gateway = Gateway::new(Options {
        backends: args.backends,
        providers_backends: args.providers_backends,
        config: args.config,
        timeout: args.timeout,
        stream_timeout: args.stream_timeout,
        providers_refresh: args.providers_refresh,
        cache_hits: args.cache_hits,
        cache_misses: args.cache_misses,
    })?;
    let shutdown = shutdown_signal()?;
    let find = args.listen.bind().await?.context("--listen cannot be none")?;
    let metrics = args.metrics.bind().await?;
    if let Some(metrics) = &metrics {
        tracing::info!(addr = %metrics.local_addr()?, "serving metrics");
    }
    tracing::info!(addr = %find.local_addr()?, "answering lookups");
    gateway.serve(find, metrics, shutdown).await;
    Ok(())
}
