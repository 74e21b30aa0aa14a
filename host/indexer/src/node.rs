//! Starting and stopping a node.

use std::net::SocketAddr;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::Context;
use futures::StreamExt;
use tokio::runtime::{Builder, Runtime};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tracing::{debug, info};
use usher_ipni::{Announce, PeerId};
use usher_net::{CancellationToken, ServerLimits};

use crate::api::{self, Api};
use crate::database::Database;
use crate::fetch::Fetcher;
use crate::sync::Scheduler;
use crate::{Options, housekeeping};

/// Gossip announces being written at once.
const MAX_GOSSIP_IN_HAND: usize = 1024;

/// A running indexer node. Dropping it stops it, and as a crash would, that loses nothing.
pub struct Indexer {
    id: PeerId,
    database: Arc<Database>,
    addrs: [Option<SocketAddr>; 3],
    servers: JoinSet<()>,
    closing: CancellationToken,
    stopping: CancellationToken,
    /// Syncs have threads of their own, so that decoding entries never delays a lookup.
    sync_runtime: Option<Runtime>,
    threads: Vec<JoinHandle<()>>,
}

impl Indexer {
    /// Opens the store, takes up any unfinished syncs, and serves on the current runtime.
    pub async fn start(options: Options) -> anyhow::Result<Self> {
        let (database, inbox) = Database::open(&options)
            .with_context(|| format!("cannot open the store in {}", options.data.display()))?;
        let listeners = [
            options.listen_find.bind().await.context("--listen-find")?,
            options.listen_ingest.bind().await.context("--listen-ingest")?,
            options.listen_admin.bind().await.context("--listen-admin")?,
        ];
        let (p2p, gossip) = usher_p2p::Node::start(usher_p2p::Options {
            keypair: database.store.folder.identity.clone(),
            listen: options.listen_p2p.clone(),
            topic: options.topic.clone(),
            bootstrap: Vec::new(),
            minimum_peers: 0,
            peering: options.peers.clone(),
            limit_connections: true,
            allow_private: options.allow_private_publishers,
        })
        .await
        .context("--listen-p2p")?;

        let sync_runtime = usher_net::runtime(Builder::new_multi_thread().thread_name("sync"))?;
        let (options, database) = (Arc::new(options), Arc::new(database));
        let Database { store, writer, disk } = &*database;
        // A node that is already too full is frozen before anyone can ask.
        writer.commit_group(store, disk, std::iter::empty());
        let files = disk.temp_files.clone();
        let fetcher = Fetcher::new(p2p, options.allow_private_publishers, files, store.hasher());
        let runtime = sync_runtime.handle().clone();
        let scheduler =
            Arc::new(Scheduler::new(options.clone(), database.clone(), fetcher, runtime));
        sync_runtime.spawn(scheduler.clone().poll_forever());
        sync_runtime.spawn(take_gossip(scheduler.clone(), gossip));
        let api = Arc::new(Api::new(options, database.clone(), scheduler));
        sync_runtime.spawn(api.sources.clone().forget_old_lists());

        let mut indexer = Self {
            id: api.id,
            database: database.clone(),
            addrs: listeners.each_ref().map(|listener| listener.as_ref()?.local_addr().ok()),
            servers: JoinSet::new(),
            closing: CancellationToken::new(),
            stopping: CancellationToken::new(),
            sync_runtime: Some(sync_runtime),
            threads: Vec::new(),
        };
        let checkpointer = indexer.spawn_thread("checkpoint", housekeeping::checkpoint)?;
        indexer.spawn_thread("merge", housekeeping::merge)?;
        indexer.spawn_thread("sweep", housekeeping::sweep)?;
        indexer.spawn_thread("writer", move |Database { store, writer, disk }, stopping| {
            writer.run(inbox, store, disk, || {
                if store.needs_checkpoint() {
                    checkpointer.unpark();
                }
                !stopping.is_cancelled()
            });
        })?;
        for (listener, router) in
            listeners.into_iter().zip([api::find(), api::ingest(), api::admin()])
        {
            let Some(listener) = listener else { continue };
            let (router, limits) = (router.with_state(api.clone()), ServerLimits::default());
            indexer.servers.spawn(usher_net::serve(
                listener,
                router,
                limits,
                indexer.closing.clone(),
            ));
        }
        let [find, ingest, admin] = indexer.addrs.map(|addr| addr.map(tracing::field::display));
        info!(id = %indexer.id(), find, ingest, admin, "indexer started");
        Ok(indexer)
    }

    /// Who it is, to a pool and to libp2p.
    pub fn id(&self) -> PeerId {
        self.id
    }

    /// Where lookups are served, if they are.
    pub fn find_addr(&self) -> Option<SocketAddr> {
        self.addrs[0]
    }

    /// Where announces are taken, if they are.
    pub fn ingest_addr(&self) -> Option<SocketAddr> {
        self.addrs[1]
    }

    /// Where the admin API is served, if it is.
    pub fn admin_addr(&self) -> Option<SocketAddr> {
        self.addrs[2]
    }

    /// Closes the ports, and lets the requests under way finish.
    pub async fn close_ports(&mut self) {
        self.closing.cancel();
        while self.servers.join_next().await.is_some() {}
    }

    /// Stops, and returns once the data folder can be opened again. That waits for any merge.
    pub async fn stop(mut self) {
        self.close_ports().await;
        let (runtime, threads) = (self.sync_runtime.take(), std::mem::take(&mut self.threads));
        let mut database = self.database.clone();
        self.stopping.cancel();
        drop(self.database.writer.submit(|_| Ok(())));
        drop(self);
        let stopped = tokio::task::spawn_blocking(move || {
            drop(runtime);
            threads.iter().for_each(|thread| thread.thread().unpark());
            threads.into_iter().for_each(|thread| _ = thread.join());
            while let Err(still_shared) = Arc::try_unwrap(database) {
                database = still_shared;
                thread::sleep(Duration::from_millis(1));
            }
        });
        _ = stopped.await;
    }

    fn spawn_thread(
        &mut self,
        name: &str,
        work: impl FnOnce(&Database, &CancellationToken) + Send + 'static,
    ) -> std::io::Result<thread::Thread> {
        let (database, stopping) = (self.database.clone(), self.stopping.clone());
        let handle = thread::Builder::new().name(name.into()).spawn(move || {
            // Without any of these threads the node would only seem to work. A restart is safe.
            if catch_unwind(AssertUnwindSafe(|| work(&database, &stopping))).is_err() {
                std::process::abort();
            }
        })?;
        Ok(self.threads.push_mut(handle).thread().clone())
    }
}

impl Drop for Indexer {
    fn drop(&mut self) {
        self.stopping.cancel();
        if let Some(runtime) = self.sync_runtime.take() {
            runtime.shutdown_background();
        }
    }
}

async fn take_gossip(scheduler: Arc<Scheduler>, mut gossip: mpsc::Receiver<Announce>) {
    let announces = futures::stream::poll_fn(|context| gossip.poll_recv(context));
    let scheduler = &scheduler;
    announces
        .for_each_concurrent(MAX_GOSSIP_IN_HAND, |announce| async move {
            let publisher = announce.publisher;
            if let Err(rejection) = scheduler.announce(announce).await {
                debug!(%publisher, "ignoring a gossip announce: {rejection}");
            }
        })
        .await;
}
