//! Starting and stopping a node, and the state that its parts share.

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
use tracing::{debug, info, warn};
use usher_ipni::{Announce, PeerId};
use usher_net::{CancellationToken, ServerLimits};

use crate::disk::Disk;
use crate::ledger::Txn;
use crate::lookup::Lookups;
use crate::readers::Readers;
use crate::store::{self, CHECKPOINT_BYTES, Folder, Store};
use crate::sync::{self, Activity, Schedule, Sources, Transport};
use crate::writer::Writer;
use crate::{Options, api, housekeeping};

/// A checkpoint briefly stores its data twice, which a small capacity must have room for.
const CHECKPOINTS_PER_CAPACITY: u64 = 64;
const MIN_CHECKPOINT_BYTES: u64 = 256 << 10;
/// Gossip announces being written at once.
const MAX_GOSSIP_IN_HAND: usize = 1024;

/// A running indexer node. Dropping it stops it, and as a crash would, that loses nothing.
pub struct Indexer {
    pub(crate) shared: Arc<Shared>,
    addrs: [Option<SocketAddr>; 3],
    servers: JoinSet<()>,
    closing: CancellationToken,
    /// Syncs have threads of their own, so that decoding entries never delays a lookup.
    sync_runtime: Option<Runtime>,
    threads: Vec<JoinHandle<()>>,
}

pub(crate) struct Shared {
    pub(crate) id: PeerId,
    pub(crate) options: Options,
    pub(crate) store: Store,
    pub(crate) writer: Writer,
    pub(crate) disk: Disk,
    pub(crate) lookups: Lookups,
    pub(crate) readers: Readers,
    pub(crate) schedule: Schedule,
    pub(crate) transport: Transport,
    pub(crate) sources: Sources,
    pub(crate) activity: Activity,
    pub(crate) requests: api::Requests,
    pub(crate) stopping: CancellationToken,
}

impl Indexer {
    /// Opens the store, takes up any unfinished syncs, and serves on the current runtime.
    pub async fn start(options: Options) -> anyhow::Result<Self> {
        let store = open_store(&options)
            .with_context(|| format!("cannot open the store in {}", options.data.display()))?;
        let listeners = [
            options.listen_find.bind().await.context("--listen-find")?,
            options.listen_ingest.bind().await.context("--listen-ingest")?,
            options.listen_admin.bind().await.context("--listen-admin")?,
        ];
        let (p2p, gossip) = usher_p2p::Node::start(usher_p2p::Options {
            keypair: store.folder.identity.clone(),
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
        let (writer, inbox) = Writer::new();
        let disk = Disk::new(&options);
        let transport =
            Transport::new(p2p, options.allow_private_publishers, disk.temp_files.clone());
        let shared = Arc::new(Shared {
            id: PeerId::from(&store.folder.identity),
            store,
            writer,
            disk,
            lookups: Lookups::new(options.result_cache()),
            readers: Readers::default(),
            schedule: Schedule::new(sync_runtime.handle().clone()),
            transport,
            sources: Sources::default(),
            activity: Activity::default(),
            requests: api::Requests::default(),
            stopping: CancellationToken::new(),
            options,
        });
        // A node that is already too full is frozen before anyone can ask.
        shared.writer.commit_group(&shared.store, &shared.disk, std::iter::empty());
        sync_runtime.spawn(sync::poll_forever(shared.clone()));
        sync_runtime.spawn(take_gossip(shared.clone(), gossip));

        let mut indexer = Self {
            addrs: listeners.each_ref().map(|listener| listener.as_ref()?.local_addr().ok()),
            shared,
            servers: JoinSet::new(),
            closing: CancellationToken::new(),
            sync_runtime: Some(sync_runtime),
            threads: Vec::new(),
        };
        let checkpointer = indexer.spawn_thread("checkpoint", housekeeping::checkpoint)?;
        indexer.spawn_thread("merge", housekeeping::merge)?;
        indexer.spawn_thread("sweep", housekeeping::sweep)?;
        indexer.spawn_thread("writer", move |shared| {
            shared.writer.run(inbox, &shared.store, &shared.disk, || {
                if shared.store.needs_checkpoint() {
                    checkpointer.unpark();
                }
                !shared.stopping.is_cancelled()
            });
        })?;
        for (listener, router) in
            listeners.into_iter().zip([api::find(), api::ingest(), api::admin()])
        {
            let Some(listener) = listener else { continue };
            let (router, limits) =
                (router.with_state(indexer.shared.clone()), ServerLimits::default());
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
        self.shared.id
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
        let mut shared = self.shared.clone();
        self.shared.stopping.cancel();
        drop(self.shared.writer.submit(|_| Ok(())));
        drop(self);
        let stopped = tokio::task::spawn_blocking(move || {
            drop(runtime);
            threads.iter().for_each(|thread| thread.thread().unpark());
            threads.into_iter().for_each(|thread| _ = thread.join());
            while let Err(still_shared) = Arc::try_unwrap(shared) {
                shared = still_shared;
                thread::sleep(Duration::from_millis(1));
            }
        });
        _ = stopped.await;
    }

    fn spawn_thread(
        &mut self,
        name: &str,
        work: impl FnOnce(&Shared) + Send + 'static,
    ) -> std::io::Result<thread::Thread> {
        let shared = self.shared.clone();
        let handle = thread::Builder::new().name(name.into()).spawn(move || {
            // Without any of these threads the node would only seem to work. A restart is safe.
            if catch_unwind(AssertUnwindSafe(|| work(&shared))).is_err() {
                std::process::abort();
            }
        })?;
        Ok(self.threads.push_mut(handle).thread().clone())
    }
}

impl Drop for Indexer {
    fn drop(&mut self) {
        self.shared.stopping.cancel();
        if let Some(runtime) = self.sync_runtime.take() {
            runtime.shutdown_background();
        }
    }
}

impl Shared {
    /// Commits a change to a chain, and then uses `tell` on its sync even if the caller is gone.
    pub(crate) async fn change_chain<R: Send + 'static>(
        self: &Arc<Self>,
        publisher: PeerId,
        tell: fn(&Arc<Self>, PeerId),
        change: impl FnOnce(&mut Txn<'_>) -> store::Result<R> + Send + 'static,
    ) -> store::Result<R> {
        let (shared, committed) = (self.clone(), self.writer.submit(change));
        let told =
            tokio::spawn(async move { committed.await.inspect(|_| tell(&shared, publisher)) });
        told.await.unwrap_or(Err(store::Error::Closed))
    }
}

fn open_store(options: &Options) -> anyhow::Result<Store> {
    let folder = Folder::open(&options.data)?;
    if let Err(error) = folder.keep_reserve() {
        warn!("cannot set aside room to record a freeze: {error}");
    }
    let share = options.capacity.map_or(u64::MAX, |bytes| bytes / CHECKPOINTS_PER_CAPACITY);
    let checkpoint_bytes = share.clamp(MIN_CHECKPOINT_BYTES, CHECKPOINT_BYTES);
    let store = Store::open(folder, checkpoint_bytes, options.block_cache())?;
    // Under another key, every lookup would miss and no removal would find its context.
    anyhow::ensure!(crate::ledger::fits_hash_key(&store)?, "hash.key is that of another store");
    Ok(store)
}

async fn take_gossip(shared: Arc<Shared>, mut gossip: mpsc::Receiver<Announce>) {
    let announces = futures::stream::poll_fn(|context| gossip.poll_recv(context));
    let shared = &shared;
    announces
        .for_each_concurrent(MAX_GOSSIP_IN_HAND, |announce| async move {
            let publisher = announce.publisher;
            if let Err(rejection) = sync::announce(shared, announce).await {
                debug!(%publisher, "ignoring a gossip announce: {rejection}");
            }
        })
        .await;
}
