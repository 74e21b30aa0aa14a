//! Where a publisher serves its chain.

use usher_ipni::Addr;

use crate::Time;

/// How long an address that a publisher has left is still asked for what the new one lacks.
const FORMER_KEPT_FOR: Time = 24 * 3600;
/// Further moves are not remembered, so that a run of them cannot push out the real address.
const MAX_FORMER: usize = 4;

/// One place where a chain may be served.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Source {
    /// One HTTP address, or any number of libp2p ones, whose handshake proves who is there.
    pub addrs: Vec<Addr>,
    /// From the root of the server, once something has been served under it.
    pub path: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct AddressBook {
    /// What has served the signed head or a new valid advertisement, or came with a handoff.
    pub(crate) current: Source,
    /// Anyone can move a publisher, by relaying its signed head. Oldest first.
    pub(crate) former: Vec<Former>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Former {
    pub(crate) source: Source,
    pub(crate) left_at: Time,
}

impl Source {
    /// The places that `addrs` suggest, and never none. As in Go, libp2p is used only if no
    /// address is HTTP.
    fn all(addrs: &[Addr]) -> Vec<Self> {
        let at = |addrs| Self { addrs, path: None };
        let over_http = addrs.iter().filter(|addr| addr.to_url().is_some());
        let sources: Vec<_> = over_http.map(|addr| at(vec![addr.clone()])).collect();
        if sources.is_empty() { vec![at(addrs.to_vec())] } else { sources }
    }

    fn split(&self) -> Vec<Self> {
        if self.path.is_some() { vec![self.clone()] } else { Self::all(&self.addrs) }
    }
}

impl AddressBook {
    /// Whether anything shows that the publisher exists. Anyone can announce in any name.
    pub(crate) fn is_proven(&self) -> bool {
        self.current != Source::default()
    }

    /// Where to fetch blocks from. Anyone who relays the chain becomes its address, so the
    /// addresses before are asked for what that one does not give.
    pub(crate) fn known(&self, now: Time) -> Vec<Source> {
        let former = self.former.iter().filter(|former| former.is_recent(now));
        let former = former.filter(|former| former.source.addrs != self.current.addrs);
        let sources = [&self.current].into_iter().chain(former.map(|former| &former.source));
        sources.flat_map(Source::split).collect()
    }

    /// Whether a relay may have taken the place of an address that still answers.
    pub(crate) fn has_moved(&self, now: Time) -> bool {
        self.former.iter().any(|it| it.is_recent(now) && it.source.addrs != self.current.addrs)
    }

    /// Where to check what the current address says: at those before it, oldest first.
    pub(crate) fn witnesses(&self, now: Time) -> Vec<Source> {
        let mut sources = self.known(now);
        sources.rotate_left(self.current.split().len());
        sources
    }

    /// Where to look for news, best first and never nowhere. A publisher that still lists its
    /// stored address is asked there, and one that does not is asked at its new ones first.
    pub(crate) fn candidates(&self, claimed: &[Addr]) -> Vec<Source> {
        let stored = self.current.split();
        if claimed.is_empty() {
            return stored;
        }
        let mut new = Source::all(claimed);
        let is_still_listed = new.extract_if(.., |new| new.addrs == stored[0].addrs).count() > 0;
        match (self.is_proven(), is_still_listed) {
            (false, _) => new,
            (true, true) => [stored, new].concat(),
            (true, false) => [new, stored].concat(),
        }
    }

    pub(crate) fn contains(&self, source: &Source) -> bool {
        source.addrs.iter().all(|addr| self.current.addrs.contains(addr))
    }

    /// Records that `source` served something that only the publisher could have signed.
    pub(crate) fn move_to(&mut self, source: Source, now: Time) {
        self.former.retain(|former| former.is_recent(now));
        if self.is_proven() && self.current.addrs != source.addrs {
            self.former.retain(|former| former.source.addrs != self.current.addrs);
            if self.former.len() < MAX_FORMER {
                self.former.push(Former { source: self.current.clone(), left_at: now });
            }
        }
        self.current = source;
    }
}

impl Former {
    fn is_recent(&self, now: Time) -> bool {
        now < self.left_at + FORMER_KEPT_FOR
    }
}
