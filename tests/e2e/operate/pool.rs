//! A pool that keeps account of where each multihash belongs.
//!
//! Indexers have names of one letter, so a string such as `"ab"` stands for a set of them.

use std::process::Output;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use usher_daemon::api::{IndexerState, Status};
use usher_demo::{Content, Host, Indexer, Lab, Publisher, eventually, get_json, lookup};

const MULTIHASHES_PER_AD: usize = 3;

pub(super) struct Pool {
    pub(super) host: Host,
    pub(super) publishers: Vec<Publisher>,
    indexers: Vec<Indexer>,
    /// They keep their ports, which the host still calls, from other tests.
    destroyed: Vec<Indexer>,
    ledger: Vec<Entry>,
    lab: Lab,
}

/// What is expected of one advertisement.
struct Entry {
    publisher: usize,
    content: Content,
    /// The indexers that have it: none, once it is removed.
    found_on: String,
    fetches: usize,
}

impl Pool {
    /// The config's folder holds `probe.wasm`.
    pub(super) async fn start(names: &str, configure: impl FnOnce(&mut Value)) -> Result<Self> {
        let lab = Lab::new(crate::USHER)?;
        std::fs::create_dir(lab.path().join("host"))?;
        std::fs::write(lab.path().join("host/probe.wasm"), crate::host::pool::PROBE)?;
        let mut indexers = Vec::new();
        for name in names.chars() {
            indexers.push(start_indexer(&lab, &name.to_string()).await?);
        }
        let host = lab.host("host", &Vec::from_iter(&indexers), configure).await?;
        let pool =
            Self { host, publishers: vec![], indexers, destroyed: vec![], ledger: vec![], lab };
        pool.is_read().await?;
        Ok(pool)
    }

    pub(super) fn indexer(&mut self, name: &str) -> &mut Indexer {
        self.indexers.iter_mut().find(|it| it.name == name).expect("a name in the pool")
    }

    pub(super) fn id(&self, publisher: usize) -> String {
        self.publishers[publisher].id().to_string()
    }

    /// Starts an indexer, and adds it to the config.
    pub(super) async fn add_indexer(&mut self, name: &str) -> Result<()> {
        self.indexers.push(start_indexer(&self.lab, name).await?);
        self.list_indexers()?;
        self.is_read().await
    }

    /// Kills an indexer for good. It stays in the config until [`Self::list_indexers`].
    pub(super) fn destroy(&mut self, name: &str) {
        self.indexer(name).process.kill();
        self.destroyed.extend(self.indexers.extract_if(.., |it| it.name == name));
    }

    /// Makes the config list just the living indexers, at their true URLs.
    pub(super) fn list_indexers(&mut self) -> Result<()> {
        let entries = self.indexers.iter().map(Indexer::pool_entry);
        self.host.edit_config(|config| config["Assignment"]["IndexerPool"] = entries.collect())
    }

    /// Kills the host, and starts it again.
    pub(super) async fn restart_host(&mut self) -> Result<()> {
        self.host.process.restart().await?;
        self.is_read().await
    }

    async fn is_read(&self) -> Result<()> {
        eventually("the host to read its pool", async || {
            let status: Status = get_json(&(self.host.admin.url() + "/api/v1/status")).await?;
            let read = status.indexers.iter().filter(|it| it.state != IndexerState::Unread);
            ensure!(read.count() >= self.indexers.len(), "{:?}", status.indexers);
            Ok(())
        })
        .await
    }

    /// Runs a command that must succeed, and returns what it printed.
    pub(super) async fn run(&self, line: &str) -> Result<String> {
        let Output { status, stdout, stderr } = self.attempt(line).await?;
        ensure!(status.success(), "usher {line}: {}", String::from_utf8(stderr)?);
        Ok(String::from_utf8(stdout)?)
    }

    /// Runs a command that must fail with an error that has `why` in it.
    pub(super) async fn refused(&self, line: &str, why: &str) -> Result<()> {
        let output = self.attempt(line).await?;
        let error = String::from_utf8_lossy(&output.stderr);
        ensure!(!output.status.success() && error.contains(why), "usher {line}: {output:?}");
        Ok(())
    }

    async fn attempt(&self, line: &str) -> Result<Output> {
        let args: Vec<&str> = line.split(' ').collect();
        let output = tokio::time::timeout(std::time::Duration::from_mins(1), self.host.run(&args));
        output.await.with_context(|| format!("usher {line}"))?
    }

    /// Repeats a command until it prints `text`.
    pub(super) async fn prints(&self, line: &str, text: &str) -> Result<()> {
        eventually(text, async || crate::host::contains(&self.run(line).await?, text)).await
    }

    /// Waits until these are the active holders, by the indexers' own word: a word per publisher.
    pub(super) async fn holders_become(&self, expected: &str) -> Result<()> {
        eventually(expected, async || {
            let holders = self.holders().await?.join(" ");
            ensure!(holders == expected, "the active holders are {holders:?}");
            Ok(())
        })
        .await
    }

    /// The active holders of each publisher.
    pub(super) async fn holders(&self) -> Result<Vec<String>> {
        let mut holders = vec![String::new(); self.publishers.len()];
        for indexer in &self.indexers {
            let (assigned, status) = (indexer.assigned().await?, indexer.status().await?);
            for (publisher, names) in self.publishers.iter().zip(&mut holders) {
                let listed = assigned.iter().find(|it| it.publisher == publisher.id());
                if listed.is_some_and(|it| !it.frozen && !status.frozen) {
                    names.push_str(&indexer.name);
                }
            }
        }
        Ok(holders)
    }

    /// Brings in a new publisher for each of `homes`, where its context `first` must be indexed.
    pub(super) async fn join(&mut self, homes: &str) -> Result<()> {
        for home in homes.split(' ') {
            let number = self.publishers.len();
            self.publishers.push(Publisher::start(&format!("publisher {number}")).await?);
            self.publish(number, "first", home);
            self.announce(number).await?;
            self.check(self.ledger.last().expect("just published")).await?;
        }
        Ok(())
    }

    /// Has every publisher add a context, which its one word of `homes` must index.
    pub(super) async fn advertise(&mut self, context: &str, homes: &str) -> Result<()> {
        for (publisher, home) in homes.split(' ').enumerate() {
            self.publish(publisher, context, home);
            self.announce(publisher).await?;
        }
        self.audit().await?;
        self.holders_become(homes).await
    }

    /// Adds a context without announcing it.
    pub(super) fn publish(&mut self, publisher: usize, context: &str, home: &str) {
        let content = self.publishers[publisher].add(context, MULTIHASHES_PER_AD);
        self.ledger.push(Entry { publisher, content, found_on: home.into(), fetches: home.len() });
    }

    pub(super) async fn announce(&self, publisher: usize) -> Result<()> {
        self.publishers[publisher].announce(&self.host.announce.url()).await
    }

    /// Expects a context to be fetched once more, and then to be on just these indexers.
    pub(super) fn expect_refetch(&mut self, publisher: usize, context: &str, found_on: &str) {
        let is_it = |it: &&mut Entry| it.publisher == publisher && it.content.context == context;
        let entry = self.ledger.iter_mut().find(is_it).expect("it was published");
        (entry.found_on, entry.fetches) = (found_on.into(), entry.fetches + 1);
    }

    /// Waits until every multihash is just where it belongs, and was fetched just as often.
    pub(super) async fn audit(&self) -> Result<()> {
        for entry in &self.ledger {
            self.check(entry).await?;
        }
        Ok(())
    }

    /// Removes the contexts, oldest first, with an audit after each. That also shows that former
    /// holders, which have to read the chain as far as a removal, indexed nothing on the way.
    pub(super) async fn remove_all(mut self) -> Result<()> {
        self.audit().await?;
        while let Some(oldest) = self.ledger.iter().find(|it| !it.found_on.is_empty()) {
            let context = oldest.content.context.clone();
            for entry in self.ledger.iter_mut().filter(|it| it.content.context == context) {
                let publisher = &self.publishers[entry.publisher];
                publisher.remove(&context);
                publisher.announce(&self.host.announce.url()).await?;
                entry.found_on.clear();
            }
            self.audit().await?;
        }
        Ok(())
    }

    async fn check(&self, entry: &Entry) -> Result<()> {
        let (Entry { content, .. }, publisher) = (entry, &self.publishers[entry.publisher]);
        let what = format!("{} of {} on {:?}", content.context, publisher.name(), entry.found_on);
        eventually(&what, async || {
            for multihash in &content.multihashes {
                let mut found_on = String::new();
                for indexer in &self.indexers {
                    let results = lookup(&indexer.find.url(), multihash).await?;
                    found_on += &indexer.name.repeat(results.len());
                }
                ensure!(found_on == entry.found_on, "it is on {found_on:?}");
            }
            Ok(())
        })
        .await?;
        let fetches = publisher.fetches(content.entries.context("it has entries")?);
        ensure!(fetches == entry.fetches, "{what} was fetched {fetches} times");
        Ok(())
    }
}

async fn start_indexer(lab: &Lab, name: &str) -> Result<Indexer> {
    // With a capacity, it does not matter how full this machine's disk is.
    lab.indexer(name, &["--use-assigner", "--capacity=1GiB"]).await
}
