//! A publisher: its chain, and the ways in which it fails to serve it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use rand::RngExt;
use rand_chacha::ChaCha8Rng;
use usher_ipni::chain::{Advertisement, Signature};
use usher_ipni::{Addr, Cid, PeerId};
use usher_ledger::{Ad, AdBlock, Content, Entries, Failure, FailureKind, Resource};

/// How long a request may be silent.
const TIMEOUT: Duration = Duration::from_secs(90);

pub(crate) struct Publisher {
    pub(crate) id: PeerId,
    pub(crate) addr: Addr,
    /// Every advertisement, of every branch, oldest first.
    pub(crate) ads: Vec<Published>,
    pub(crate) head: Option<usize>,
    by_cid: HashMap<Cid, usize>,
    blocks: HashMap<Cid, Block>,
    keys_made: u128,
    pub(crate) faults: Faults,
    /// What is never served again, even once the faults end.
    pub(crate) lost: HashMap<Resource, Fault>,
    pub(crate) requests: Vec<(Duration, Resource)>,
}

#[derive(Clone, Debug)]
pub(crate) struct Published {
    pub(crate) cid: Cid,
    pub(crate) ad: Advertisement,
    pub(crate) is_valid: bool,
    pub(crate) parent: Option<usize>,
    /// Its blocks of entries, with their multihashes. The first is the root.
    pub(crate) blocks: Vec<(Cid, Vec<u128>)>,
}

struct Block {
    keys: Vec<u128>,
    links: Vec<Cid>,
    root: Cid,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Fault {
    NotFound,
    Error,
    Hang,
    /// It is served after this many seconds.
    Slow(u64),
    RetryAfter(u64),
    Unavailable(u64),
}

#[derive(Default)]
pub(crate) struct Faults {
    pub(crate) everywhere: Option<Fault>,
    pub(crate) at: HashMap<Resource, Fault>,
    pub(crate) failure_rate: f64,
    /// Requests a second, and how many the present second has had.
    pub(crate) rate_limit: Option<u32>,
    pub(crate) used: (u64, u32),
    /// A cache serves this as the head.
    pub(crate) stale_head: Option<usize>,
    /// With this, later blocks are served only of the entries whose root was last asked for.
    pub(crate) cached: Option<Vec<Cid>>,
}

/// How an advertisement's blocks link to each other.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Shape {
    List,
    /// Each links twice to the next, and once to the one after.
    Lattice,
}

impl Publisher {
    pub(crate) fn new(number: u8) -> Self {
        Self {
            id: PeerId::from_seed(number.into()),
            addr: Addr::http(([192, 0, 2, number], 80).into()),
            ads: Vec::new(),
            head: None,
            by_cid: HashMap::new(),
            blocks: HashMap::new(),
            keys_made: u128::from(number) << 32,
            faults: Faults::default(),
            lost: HashMap::new(),
            requests: Vec::new(),
        }
    }

    /// An advertisement of its own, with nothing but a context.
    pub(crate) fn draft(&self, context: &str) -> Advertisement {
        Advertisement {
            previous: None,
            provider: self.id,
            addrs: Vec::new(),
            entries: None,
            context_id: context.to_owned().into(),
            metadata: Default::default(),
            is_removal: false,
            extension: None,
        }
    }

    pub(crate) fn add(&mut self, context: &str, blocks: usize) -> Published {
        self.publish(
            Advertisement { metadata: "m".into(), ..self.draft(context) },
            blocks,
            Shape::List,
        )
    }

    pub(crate) fn remove(&mut self, context: &str) -> Published {
        self.publish(Advertisement { is_removal: true, ..self.draft(context) }, 0, Shape::List)
    }

    /// Makes `ad` the head, with two new multihashes in each of `blocks` blocks.
    pub(crate) fn publish(
        &mut self,
        mut ad: Advertisement,
        blocks: usize,
        shape: Shape,
    ) -> Published {
        let name = |part: usize| {
            Cid::of(Cid::DAG_JSON, format!("{} {} {part}", self.addr, self.ads.len()).as_bytes())
        };
        let (cid, names) = (name(0), (1..=blocks).map(name).collect::<Vec<_>>());
        let mut contents = Vec::new();
        for (index, &name) in names.iter().enumerate() {
            let steps: &[usize] = if shape == Shape::List { &[1] } else { &[1, 2, 1] };
            let links = steps.iter().filter_map(|step| names.get(index + step).copied()).collect();
            let keys = vec![self.keys_made, self.keys_made + 1];
            self.keys_made += 2;
            contents.push((name, keys.clone()));
            self.blocks.insert(name, Block { keys, links, root: names[0] });
        }
        (ad.previous, ad.entries) =
            (self.head.map(|head| self.ads[head].cid), names.first().copied());
        let parent = self.head.replace(self.ads.len());
        self.by_cid.insert(cid, self.ads.len());
        self.ads.push_mut(Published { cid, ad, is_valid: true, parent, blocks: contents }).clone()
    }

    /// The present chain, oldest first.
    pub(crate) fn chain(&self) -> Vec<&Published> {
        let indexes = std::iter::successors(self.head, |&index| self.ads[index].parent);
        let mut chain: Vec<_> = indexes.map(|index| &self.ads[index]).collect();
        chain.reverse();
        chain
    }

    pub(crate) fn fetches(&self, resource: Resource) -> usize {
        self.requests.iter().filter(|(_, asked)| *asked == resource).count()
    }

    /// The reply to a request, and how much longer than usual it takes.
    pub(crate) fn serve(
        &mut self,
        resource: Resource,
        now: Duration,
        rng: &mut ChaCha8Rng,
    ) -> (Result<Content, Failure>, Duration) {
        self.requests.push((now, resource));
        let fail = |kind, message: &str| Err(Failure { kind, message: message.into() });
        match self.fault(resource, now, rng) {
            None => (Ok(self.content(resource)), Duration::ZERO),
            Some(Fault::Slow(seconds)) => {
                (Ok(self.content(resource)), Duration::from_secs(seconds))
            }
            Some(Fault::NotFound) => (fail(FailureKind::Absent, "404"), Duration::ZERO),
            Some(Fault::Error) => (fail(FailureKind::Other, "500"), Duration::ZERO),
            Some(Fault::Hang) => (fail(FailureKind::Timeout, "silence"), TIMEOUT),
            Some(Fault::Unavailable(seconds)) => (
                fail(FailureKind::Unavailable(Duration::from_secs(seconds)), "503"),
                Duration::ZERO,
            ),
            Some(Fault::RetryAfter(seconds)) => {
                (fail(FailureKind::RetryAfter(Duration::from_secs(seconds)), "429"), Duration::ZERO)
            }
        }
    }

    fn fault(&mut self, resource: Resource, now: Duration, rng: &mut ChaCha8Rng) -> Option<Fault> {
        let faults = &mut self.faults;
        let used = if faults.used.0 == now.as_secs() { faults.used.1 + 1 } else { 1 };
        faults.used = (now.as_secs(), used);
        if faults.rate_limit.is_some_and(|limit| used > limit) {
            return Some(Fault::RetryAfter(1));
        }
        if rng.random_bool(faults.failure_rate) {
            return Some(
                [Fault::NotFound, Fault::Error, Fault::RetryAfter(2)][rng.random_range(0..3)],
            );
        }
        let fault = self.lost.get(&resource).or(faults.at.get(&resource)).copied();
        if let (Some(cached), Resource::Entries(cid)) = (&mut faults.cached, resource) {
            let root = self.blocks[&cid].root;
            if cid == root {
                *cached = vec![root];
            } else if !cached.contains(&root) {
                return Some(Fault::NotFound);
            }
        }
        let has_no_head = resource == Resource::Head && self.head.is_none();
        fault
            .or(faults.everywhere)
            .filter(|_| !has_no_head)
            .or(has_no_head.then_some(Fault::NotFound))
    }

    fn content(&self, resource: Resource) -> Content {
        match resource {
            Resource::Head => {
                Content::Head(self.ads[self.faults.stale_head.or(self.head).unwrap()].cid)
            }
            Resource::Ad(cid) => {
                let Published { ad, is_valid, .. } = &self.ads[self.by_cid[&cid]];
                let fingerprint = *cid.multihash().last_chunk().unwrap();
                let valid = Ad::new(ad.clone(), Signature { signer: self.id, fingerprint });
                let ad_or_reason = is_valid.then_some(valid).ok_or("invalid signature".into());
                Content::Ad(Box::new(AdBlock { ad: ad_or_reason, previous: ad.previous }))
            }
            Resource::Entries(cid) => {
                let Block { keys, links, .. } = &self.blocks[&cid];
                let (keys, links) = (Arc::new(keys.clone()), links.clone());
                Content::Entries(Ok(Entries { keys, links, bytes: 200 }))
            }
        }
    }
}

impl Published {
    pub(crate) fn keys(&self) -> impl Iterator<Item = u128> {
        self.blocks.iter().flat_map(|(_, keys)| keys).copied()
    }

    pub(crate) fn block(&self, index: usize) -> Resource {
        Resource::Entries(self.blocks[index].0)
    }

    pub(crate) fn itself(&self) -> Resource {
        Resource::Ad(self.cid)
    }
}
