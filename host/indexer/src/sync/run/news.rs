//! Turning announces and signed heads into walks, and learning where the publisher is.

use usher_ipni::Cid;
use usher_ipni::chain::SignedHead;

use super::{Result, Run, known_routes, read_ad, routes};
use crate::ledger::{Announced, Chain, Next, Walk};
use crate::now;
use crate::sync::activity::Phase;
use crate::sync::source::{Resource, Route};
use crate::sync::{FetchError, SyncError};

/// An announce that has failed this often is dropped if the signed head gives no sign of it.
const ANNOUNCE_ATTEMPTS: u32 = 5;

/// What one run has tried, so that it tries nothing twice.
#[derive(Default)]
pub(super) struct News {
    announced: Option<Announced>,
    announce_error: Option<SyncError>,
    /// The head and the queue come before another announce, or a stream of them would starve both.
    pub(super) has_had_turn: bool,
    asks_head: bool,
    head_error: Option<SyncError>,
}

impl News {
    pub(super) fn new(asks_head: bool) -> Self {
        Self { asks_head, ..Self::default() }
    }

    pub(super) fn error(self) -> Option<SyncError> {
        self.announce_error.or(self.head_error)
    }
}

impl Run {
    /// Follows one piece of news that has not been tried. Says whether there was any.
    pub(super) async fn follow_news(&mut self, chain: &Chain, news: &mut News) -> Result<bool> {
        if let Some(announced) = &chain.announced
            && news.announced != chain.announced
            && !std::mem::replace(&mut news.has_had_turn, true)
        {
            news.announced = Some(announced.clone());
            news.announce_error = soften(self.follow_announce(chain, announced).await)?;
            // A forged announce may have displaced a real one.
            news.asks_head |= match news.announce_error {
                Some(SyncError::UntrustedTip(_)) => true,
                Some(_) => chain.is_proven(),
                None => false,
            };
            return Ok(true);
        }
        if chain.announced.is_none() {
            // The signed head has made up for it.
            news.announce_error.take_if(|error| !matches!(error, SyncError::InvalidTip(..)));
        }

        let needs_head =
            std::mem::take(&mut news.asks_head) || chain.wants_head || chain.queue.doubted;
        if !needs_head || news.head_error.is_some() {
            return Ok(false);
        }
        if let Some(error) = soften(self.follow_head(chain).await)? {
            let followed_announce = news.announced.is_some() && news.announce_error.is_none();
            if !self.does_without_head(chain, &error, followed_announce).await? {
                news.head_error = Some(error);
            }
        }
        Ok(true)
    }

    async fn follow_announce(&mut self, chain: &Chain, announced: &Announced) -> Result<()> {
        let routes = routes(chain, &announced.addrs);
        let walk = match announced.ad {
            Some(tip) => Walk::begin(&self.shared.store, chain, tip, false)?,
            None => None,
        };
        let has_moved = !routes[0].addrs.iter().all(|addr| chain.addrs.contains(addr));
        let may_have_another = self.earlier_failures > 0 && routes.len() > 1;
        match walk {
            Some(walk) => self.begin_walk(chain, walk, &routes, Some(announced.clone())).await,
            // With nothing new to serve, only the signed head can prove an address.
            None if has_moved || may_have_another || announced.ad.is_none() => {
                let (route, head) = self.fetch_head(&routes).await?;
                self.take_head(chain, route, head, Some(announced.clone())).await
            }
            None => self.note(chain, settle(Some(announced.clone()))).await,
        }
    }

    async fn follow_head(&mut self, chain: &Chain) -> Result<()> {
        let claimed = chain.announced.as_ref().filter(|_| !chain.is_proven());
        let routes = routes(chain, claimed.map_or(&[], |announced| &announced.addrs));
        let (route, head) = self.fetch_head(&routes).await?;
        let outdone = |announced: &Announced| {
            announced.ad == Some(head) || self.earlier_failures >= ANNOUNCE_ATTEMPTS
        };
        self.take_head(chain, route, head, chain.announced.clone().filter(outdone)).await
    }

    async fn fetch_head(&self, routes: &[Route]) -> Result<(Route, Cid)> {
        let read = |body: &[u8]| match SignedHead::verify(body)? {
            SignedHead { head, signer } if signer == self.publisher => Ok(head),
            SignedHead { signer, .. } => Err(FetchError::Impostor(signer)),
        };
        let located = self.shared.transport.locate(routes, Resource::Head, read).await;
        located.map_err(|error| error.fetching("the head"))
    }

    async fn take_head(
        &mut self,
        chain: &Chain,
        route: Route,
        head: Cid,
        announced: Option<Announced>,
    ) -> Result<()> {
        let is_stored = stored_route(chain).as_ref() == Some(&route) && chain.path.is_some();
        if !is_stored {
            self.note(chain, self.prove(route.clone())).await?;
        }
        let begun = match Walk::begin(&self.shared.store, chain, head, true)? {
            Some(walk) => self.begin_walk(chain, walk, &[route], announced.clone()).await,
            None => Ok(()),
        };
        // Polling an idle chain writes nothing.
        let is_answered = matches!(begun, Ok(()) | Err(SyncError::InvalidTip(..)));
        if is_answered && (chain.wants_head || announced.is_some()) {
            let settle = settle(announced);
            self.note(chain, |chain| {
                chain.wants_head = false;
                settle(chain);
            })
            .await?;
        }
        begun
    }

    /// Some publishers serve no head. Says whether the chain can go on regardless.
    async fn does_without_head(
        &self,
        chain: &Chain,
        error: &SyncError,
        followed_announce: bool,
    ) -> Result<bool> {
        let has_none = matches!(error, SyncError::Fetch { why, .. } if why.is_gone());
        // Before an inherited point we have no receipts, so an old tip would look like a new chain.
        let settled =
            if chain.queue.doubted { has_none && !chain.inherited } else { followed_announce };
        if settled {
            self.note(chain, |chain| (chain.wants_head, chain.queue.doubted) = (false, false))
                .await?;
        }
        Ok(settled)
    }

    /// Fetches the tip, which is all that can prove a route or refute an announce.
    async fn begin_walk(
        &mut self,
        chain: &Chain,
        mut walk: Walk,
        routes: &[Route],
        announced: Option<Announced>,
    ) -> Result<()> {
        let shared = self.shared.clone();
        let store = &shared.store;
        let (mut steps, mut prove) = (Vec::new(), None);
        if let Next::Fetch(tip) = walk.next(store, chain)? {
            if let Some((_, reason)) = chain.refused.clone().filter(|(refused, _)| *refused == tip)
            {
                self.note(chain, settle(announced)).await?;
                return Err(SyncError::InvalidTip(tip, reason));
            }
            let read = |block: &[u8]| read_ad(store, chain.publisher, tip, block);
            let located = self.shared.transport.locate(routes, Resource::Ad(tip), read).await;
            let (route, (ad, previous)) = located.map_err(|error| error.fetching(tip))?;
            let ad = match ad {
                Ok(ad) if walk.trusts(store, chain, &ad)? => ad,
                Ok(_) => return Err(SyncError::UntrustedTip(tip)),
                Err(reason) => {
                    let (refused, settle) = (Some((tip, reason.clone())), settle(announced));
                    self.note(chain, |chain| {
                        chain.refused = refused;
                        settle(chain);
                    })
                    .await?;
                    return Err(SyncError::InvalidTip(tip, reason));
                }
            };
            if ad.is_removal && !walk.vouched {
                self.confirm_removal(chain, &route, tip).await?;
            }
            steps.push(walk.take(chain, Ok(ad), previous));
            prove = Some(self.prove(route));
            self.shared.activity.resume(self.publisher, Phase::Scan, Some(tip), 0);
        }
        let (visit, next) = (chain.visit(), walk.next(store, chain)?);
        self.shared.activity.scanned(self.publisher, &steps, next);
        self.commit(move |txn| {
            let recorded = txn.record_walk(visit, walk, steps, next)?;
            txn.note(visit, |chain| {
                prove.into_iter().for_each(|prove| prove(chain));
                settle(announced)(chain);
            })?;
            Ok(recorded)
        })
        .await
    }

    /// A signature leaves out the context, so a relay can turn the newest removal on another.
    /// From an address that is new, only the signed head shows that it has not.
    async fn confirm_removal(&self, chain: &Chain, route: &Route, tip: Cid) -> Result<()> {
        let known = known_routes(chain);
        let others = known.former.iter().chain([&*known.current]);
        let mut routes = vec![route.clone()];
        routes.extend(others.filter(|other| other.addrs != route.addrs).cloned());
        if !chain.is_proven() || routes.len() == 1 {
            return Ok(());
        }
        match self.fetch_head(&routes).await {
            Ok((_, head)) if head == tip => Ok(()),
            Ok(_) => Err(SyncError::UnconfirmedRemoval(tip)),
            Err(SyncError::Fetch { why, .. }) if why.is_gone() => Ok(()),
            Err(error) => Err(error),
        }
    }

    fn prove(&self, route: Route) -> impl FnOnce(&mut Chain) + use<> {
        let pooled = self.shared.options.use_assigner;
        move |chain| chain.prove(route.addrs, route.path, pooled, now())
    }
}

/// Sets aside an error that is the publisher's, and passes on one that is ours.
fn soften(result: Result<()>) -> Result<Option<SyncError>> {
    match result {
        Err(error @ (SyncError::Stale | SyncError::Store(_))) => Err(error),
        other => Ok(other.err()),
    }
}

/// Marks an announce as dealt with, unless a newer one has taken its place.
fn settle(announced: Option<Announced>) -> impl FnOnce(&mut Chain) + Send + 'static {
    move |chain| _ = chain.announced.take_if(|waiting| Some(&*waiting) == announced.as_ref())
}

fn stored_route(chain: &Chain) -> Option<Route> {
    chain.is_proven().then(|| routes(chain, &[]).swap_remove(0))
}
