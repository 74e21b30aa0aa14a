//! Which IP addresses anyone on the internet can reach.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::{Ipv4Net, Ipv6Net};

const fn v4(a: u8, b: u8, c: u8, prefix: u8) -> Ipv4Net {
    Ipv4Net::new_assert(Ipv4Addr::new(a, b, c, 0), prefix)
}

const fn v6(a: u16, b: u16, c: u16, prefix: u8) -> Ipv6Net {
    Ipv6Net::new_assert(Ipv6Addr::new(a, b, c, 0, 0, 0, 0, 0), prefix)
}

const NOT_PUBLIC_V4: [Ipv4Net; 15] = [
    v4(0, 0, 0, 8),
    v4(10, 0, 0, 8),
    v4(100, 64, 0, 10),
    v4(127, 0, 0, 8),
    v4(169, 254, 0, 16),
    v4(172, 16, 0, 12),
    v4(192, 0, 0, 26),
    v4(192, 0, 2, 24),
    v4(192, 88, 99, 24),
    v4(192, 168, 0, 16),
    v4(198, 18, 0, 15),
    v4(198, 51, 100, 24),
    v4(203, 0, 113, 24),
    v4(224, 0, 0, 4),
    v4(240, 0, 0, 4),
];
const GLOBAL_UNICAST: Ipv6Net = v6(0x2000, 0, 0, 3);
const DOCUMENTATION: Ipv6Net = v6(0x2001, 0xdb8, 0, 32);
const SIX_TO_FOUR: Ipv6Net = v6(0x2002, 0, 0, 16);
const NAT64: Ipv6Net = v6(0x64, 0xff9b, 0, 96);
const LOCAL_NAT64: Ipv6Net = v6(0x64, 0xff9b, 1, 48);

/// Whether it is safe to dial `ip` at a stranger's word.
///
/// This is stricter than `FilterIPs`: an IPv6 address that wraps an IPv4 one is judged by that.
pub fn is_public_ip(ip: IpAddr) -> bool {
    let wrapped = |bits: u128| Ipv4Addr::from_bits(bits as u32).into();
    passes_ip_filter(match ip.to_canonical() {
        IpAddr::V6(ip) if LOCAL_NAT64.contains(&ip) => return false,
        IpAddr::V6(ip) if NAT64.contains(&ip) => wrapped(ip.to_bits()),
        IpAddr::V6(ip) if SIX_TO_FOUR.contains(&ip) => wrapped(ip.to_bits() >> 80),
        ip => ip,
    })
}

/// Whether Go's `FilterIPs` keeps `ip`.
pub(super) fn passes_ip_filter(ip: IpAddr) -> bool {
    match ip {
        IpAddr::V4(ip) => !NOT_PUBLIC_V4.iter().any(|net| net.contains(&ip)),
        IpAddr::V6(ip) => {
            [GLOBAL_UNICAST, NAT64, LOCAL_NAT64].iter().any(|net| net.contains(&ip))
                && !DOCUMENTATION.contains(&ip)
        }
    }
}
