//! The `Assignment` section: the pool, and what happens to an announce.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use url::Url;
use usher_ipni::PeerId;

use crate::Problem;
use crate::node::Node;

/// The gossip topic of the public network.
pub const DEFAULT_TOPIC: &str = "/indexer/ingest/mainnet";
const DEFAULT_POLL_INTERVAL: Duration = Duration::from_secs(5);
const MIN_POLL_INTERVAL: Duration = Duration::from_millis(10);

/// The pool, and what happens to an announce. Every URL is a bare origin: `http://host:port`.
#[derive(Clone, Debug, PartialEq)]
pub struct Assignment {
    /// Whether private and unroutable addresses are removed from announces.
    pub filter_ips: bool,
    /// Servers that receive every accepted announce.
    pub forward_announce_urls: Vec<String>,
    /// How often each indexer's status is read.
    pub poll_interval: Duration,
    /// The indexers. With none, the host only relays.
    pub indexer_pool: Vec<Member>,
    /// Whose announces are accepted.
    pub policy: AllowList,
    /// The gossip topic.
    pub pubsub_topic: String,
    /// The active holders that each publisher gets; at least 1.
    pub replication: u32,
    /// The same for publishers that are some indexer's preset.
    pub preset_replication: u32,
    /// Whether announces after the first are sent on to the publisher's holders.
    pub resend_http: bool,
    /// Whether announces that arrive over HTTP are published on gossip.
    pub resend_pubsub: bool,
}

/// One indexer of the pool.
#[derive(Clone, Debug, PartialEq)]
pub struct Member {
    /// Unique in the pool. By default, the host and port of `admin_url`.
    pub name: String,
    /// Where the host assigns, freezes and polls.
    pub admin_url: String,
    /// Where other indexers read its freeze points, and a gateway its index.
    pub find_url: Option<String>,
    /// Where announces go.
    pub ingest_url: String,
    /// Publishers that go only to indexers that list them.
    pub preset_peers: Vec<PeerId>,
    /// For policies.
    pub labels: BTreeMap<String, String>,
    /// The bytes that its usage is a percentage of.
    pub capacity: Option<u64>,
}

/// Whose announces are accepted.
#[derive(Clone, Debug, PartialEq)]
pub struct AllowList {
    /// The answer for publishers that are not listed.
    pub allow: bool,
    /// Publishers that get the opposite answer.
    pub except: Vec<PeerId>,
}

impl Assignment {
    pub(crate) fn read(node: &Node) -> Result<Self, Problem> {
        node.shared_keys(&[
            "FilterIPs",
            "ForwardAnnounceURLs",
            "PollInterval",
            "IndexerPool",
            "Policy",
            "PubSubTopic",
            "Replication",
            "PresetReplication",
            "ResendHttp",
            "ResendPubsub",
        ])?;
        Ok(Self {
            filter_ips: node.get("FilterIPs").flag()?.unwrap_or(false),
            forward_announce_urls: forward_urls(&node.get("ForwardAnnounceURLs"))?,
            poll_interval: poll_interval(&node.get("PollInterval"))?,
            indexer_pool: pool(&node.get("IndexerPool"))?,
            policy: AllowList::read(&node.get("Policy"))?,
            pubsub_topic: node.get("PubSubTopic").text()?.unwrap_or(DEFAULT_TOPIC).to_owned(),
            replication: replication(&node.get("Replication"))?,
            preset_replication: replication(&node.get("PresetReplication"))?,
            resend_http: node.get("ResendHttp").flag()?.unwrap_or(true),
            resend_pubsub: node.get("ResendPubsub").flag()?.unwrap_or(false),
        })
    }
}

impl Member {
    fn read(node: &Node) -> Result<Self, Problem> {
        node.shared_keys(&[
            "AdminURL",
            "FindURL",
            "IngestURL",
            "PresetPeers",
            "Name",
            "Labels",
            "Capacity",
        ])?;
        let required = |key: &str, port: u16| {
            let url = node.get(key);
            let fix = format!("is missing; add a URL such as \"http://indexer:{port}\"");
            origin(&url)?.ok_or_else(|| url.problem(fix))
        };
        let admin_url = required("AdminURL", 3002)?;
        let host = admin_url.rsplit('/').next().unwrap_or_default();
        let label = |value: &Node| Ok(value.text()?.unwrap_or_default().to_owned());
        Ok(Self {
            name: node.get("Name").text()?.unwrap_or(host).to_owned(),
            find_url: origin(&node.get("FindURL"))?,
            ingest_url: required("IngestURL", 3001)?,
            preset_peers: peers(&node.get("PresetPeers"))?,
            labels: node.get("Labels").map(label)?,
            capacity: node.get("Capacity").size()?,
            admin_url,
        })
    }
}

impl AllowList {
    fn read(node: &Node) -> Result<Self, Problem> {
        node.shared_keys(&["Allow", "Except"])?;
        let allow = node.get("Allow").flag()?.unwrap_or(true);
        let except = peers(&node.get("Except"))?;
        if !allow && except.is_empty() {
            node.warn("no publisher is allowed; list some in Except, or set Allow to true");
        }
        Ok(Self { allow, except })
    }
}

fn pool(node: &Node) -> Result<Vec<Member>, Problem> {
    let mut owners = HashMap::new();
    let mut members = Vec::new();
    for (index, entry) in node.items()?.iter().enumerate() {
        let member = Member::read(entry)?;
        let unique = [
            ("AdminURL", Some(&member.admin_url)),
            ("FindURL", member.find_url.as_ref()),
            ("IngestURL", Some(&member.ingest_url)),
            ("Name", Some(&member.name)),
        ];
        for (key, value) in unique {
            let Some(value) = value else { continue };
            let owner = *owners.entry(value.to_lowercase()).or_insert(index);
            if owner != index {
                return Err(entry.get(key).problem(format!(
                    "{value:?} is also in IndexerPool[{owner}]; \
                     list each indexer once, with its own name and URLs"
                )));
            }
        }
        members.push(member);
    }
    Ok(members)
}

/// Go skips a bad forward URL, so files in use may have one.
fn forward_urls(node: &Node) -> Result<Vec<String>, Problem> {
    let mut urls = Vec::new();
    for item in node.items()? {
        match item.text()?.map(parse_url) {
            Some(Err(why)) => item.warn(format!("skipped: {why}")),
            _ => urls.extend(origin(&item)?.filter(|url| !urls.contains(url))),
        }
    }
    Ok(urls)
}

fn origin(node: &Node) -> Result<Option<String>, Problem> {
    let Some(text) = node.text()? else { return Ok(None) };
    let url = parse_url(text).map_err(|why| node.problem(why))?;
    if !url.username().is_empty() || url.password().is_some() {
        return Err(node.problem("a user name or password in a URL is not supported; remove it"));
    }
    if url.path() != "/" {
        node.warn(format!("the path {} is not used; only the host and port are", url.path()));
    }
    Ok(Some(url.origin().ascii_serialization()))
}

fn parse_url(text: &str) -> Result<Url, String> {
    let with_scheme = if text.contains("://") { text.to_owned() } else { format!("http://{text}") };
    // The URL parser would take a multiaddr's "ip4" for a host name.
    let url = Url::parse(&with_scheme).ok().filter(|_| !text.starts_with('/'));
    url.filter(|url| matches!(url.scheme(), "http" | "https")).ok_or_else(|| {
        format!("{text:?} is not a URL of the form http://host:port or https://host")
    })
}

fn peers(node: &Node) -> Result<Vec<PeerId>, Problem> {
    node.list(|item| item.parse("a peer ID, such as 12D3KooW… or Qm…"))
}

/// As in Go, zero or less means 1.
fn replication(node: &Node) -> Result<u32, Problem> {
    Ok(node.integer(i64::MIN..=u16::MAX.into())?.map_or(1, |copies| copies.max(1) as u32))
}

fn poll_interval(node: &Node) -> Result<Duration, Problem> {
    match node.duration()? {
        None | Some(Duration::ZERO) => Ok(DEFAULT_POLL_INTERVAL),
        Some(interval) if interval < MIN_POLL_INTERVAL => {
            Err(node.problem(format!("must be {MIN_POLL_INTERVAL:?} or more")))
        }
        Some(interval) => Ok(interval),
    }
}
