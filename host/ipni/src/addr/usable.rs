//! Choosing among more addresses than there is room for.

use std::collections::HashSet;

use super::{Addr, Host, is_public_ip};

/// How a publisher can be reached at an address, best first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Reach {
    Http,
    Libp2p,
    Undialable,
}

/// The best of `addrs` that fit in `max_count` addresses and `max_bytes` of binary form, each once.
///
/// HTTP addresses that can be dialled come first, then libp2p ones, then the rest, each kind in its
/// given order. One that is too long for the room left is passed over. Names are not resolved.
pub fn keep_usable(
    mut addrs: Vec<Addr>,
    allow_private: bool,
    max_count: usize,
    max_bytes: usize,
) -> Vec<Addr> {
    addrs.sort_by_cached_key(|addr| reach(addr, allow_private));
    let (mut kept, mut room) = (HashSet::new(), max_bytes);
    addrs.retain(|addr| {
        let len = addr.as_bytes().len();
        let is_kept = kept.len() < max_count && len <= room && kept.insert(addr.clone());
        if is_kept {
            room -= len;
        }
        is_kept
    });
    // The caller may hold these for long, and a stranger chose how many there were.
    addrs.shrink_to_fit();
    addrs
}

fn reach(addr: &Addr, allow_private: bool) -> Reach {
    let may_dial = match addr.host() {
        Some(Host::Ip(ip)) => {
            !ip.to_canonical().is_unspecified() && (allow_private || is_public_ip(ip))
        }
        Some(Host::Name(name)) => allow_private || !is_localhost(&name),
        None => false,
    };
    if !may_dial || addr.tcp_port() == Some(0) {
        return Reach::Undialable;
    }
    let protocols: Vec<_> = addr.protocols().filter(|&name| name != "p2p").collect();
    match protocols[..] {
        _ if protocols.contains(&"p2p-circuit") => Reach::Undialable,
        [_, "udp", "quic-v1"] => Reach::Libp2p,
        [_, "udp", ..] => Reach::Undialable,
        ["dnsaddr"] | [_, "tcp"] | [_, "tcp", "ws" | "wss"] | [_, "tcp", "tls", "ws"] => {
            Reach::Libp2p
        }
        _ if addr.to_url().is_some() => Reach::Http,
        _ => Reach::Undialable,
    }
}

fn is_localhost(name: &str) -> bool {
    let last_label = name.trim_end_matches('.').rsplit('.').next();
    last_label.is_some_and(|label| label.eq_ignore_ascii_case("localhost"))
}
