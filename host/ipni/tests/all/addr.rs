use usher_ipni::{Addr, AddrError, PeerId, is_public_ip, keep_usable};

fn addr(text: &str) -> Addr {
    text.parse().unwrap()
}

#[test]
fn text_is_written_as_go_writes_it() {
    let peer = PeerId::from_seed(1);
    for text in [
        "/ip4/127.0.0.1/udp/4001/quic-v1/webtransport",
        "/ip6zone/eth0/ip6/fe80::1/tcp/1/tls/sni/example.org/ws",
        "/dns/example.org/https/http-path/%2Fa+b%2B%FF",
        "/dns4/example.org/tcp/80/http/httpath/pub%2Fone",
        "/ip4/10.0.0.1/tcp/1/plaintextv2",
        "/unix/run/ipni.sock",
        &format!("/dnsaddr/example.org/p2p/{peer}/p2p-circuit/p2p/{peer}"),
    ] {
        assert_eq!(addr(text).to_string(), text);
    }
    assert_eq!(addr(&format!("/ipfs/{peer}/")), addr(&format!("/p2p/{peer}")));
}

#[test]
fn what_go_cannot_read_is_refused() {
    for text in ["", "/", "ip4/1.2.3.4", "/ip4", "/dns//tcp/1", "/tcp/65536", "/dns/a\nb"] {
        assert_eq!(text.parse::<Addr>(), Err(AddrError::Malformed), "{text:?}");
    }
    for text in ["/carrier-pigeon", "/p2p-webrtc-star", "/x-parity-ws/%2Fpath"] {
        assert_eq!(text.parse::<Addr>(), Err(AddrError::UnknownProtocol), "{text:?}");
    }
}

#[test]
fn http_addresses_give_urls() {
    for (text, url) in [
        ("/ip4/127.0.0.1/tcp/3104/http", Some("http://127.0.0.1:3104")),
        ("/ip6/::1/tcp/443/tls/http", Some("https://[::1]:443")),
        ("/dns/example.org/https", Some("https://example.org")),
        ("/dns/h/http/http-path/%2Fpub%2Fone%2F", Some("http://h/pub/one")),
        ("/dns/h/http/httpath/pub%2Fone", Some("http://h/pub/one")),
        ("/dns/h/http/http-path/a%3Fb%23c+d", Some("http://h/a%3Fb%23c%20d")),
        ("/dns/user@h/http", None),
        ("/dns/h:1?/http", None),
        ("/ip4/127.0.0.1/tcp/3104", None),
        ("/http", None),
    ] {
        assert_eq!(addr(text).to_url().as_deref(), url, "{text}");
    }
}

#[test]
fn the_ip_filter_judges_the_first_component() {
    for text in ["/ip4/8.8.8.8", "/ip4/192.0.0.64", "/ip6/2600::1", "/dns/a.localhost", "/http"] {
        assert!(addr(text).is_public(), "{text}");
    }
    for text in [
        "/ip4/100.127.0.1/tcp/1",
        "/ip4/172.31.0.1",
        "/ip4/255.255.255.255",
        "/ip6/::1",
        "/ip6/2001:db8::1",
        "/ip6zone/eth0/ip6/fe80::1",
        "/dns6/localhost",
    ] {
        assert!(!addr(text).is_public(), "{text}");
    }
}

#[test]
fn a_wrapped_ipv4_address_is_judged_as_itself() {
    for wrapper in ["::ffff:{}", "64:ff9b::{}", "2002:{}::1"] {
        let is_public = |v4| is_public_ip(wrapper.replace("{}", v4).parse().unwrap());
        assert!(is_public("808:808") && !is_public("a00:1") && !is_public("7f00:1"), "{wrapper}");
    }
}

#[test]
fn sni_names_the_server_and_the_first_component_is_dialled() {
    for (text, url, dialled) in [
        ("/ip4/192.0.2.1/tcp/443/tls/sni/a.org/http", Some("https://a.org:443"), Some("192.0.2.1")),
        ("/ip6/::1/tcp/1/tls/sni/a.org/http/http-path/p", Some("https://a.org:1/p"), Some("[::1]")),
        ("/dns4/b.org/tcp/1/tls/sni/a.org/http", Some("https://a.org:1"), Some("b.org")),
        ("/dns/A.org/tcp/1/tls/sni/a.org/http", Some("https://a.org:1"), None),
        ("/ip4/192.0.2.1/tcp/1/tls/http", Some("https://192.0.2.1:1"), None),
        ("/ip4/192.0.2.1/tcp/1/tls/sni/a.org/ws", None, None),
        ("/ip4/192.0.2.1/tcp/1/tls/sni/user@a.org/http", None, None),
        ("/dns/user@b.org/tcp/1/tls/sni/a.org/http", None, None),
    ] {
        assert_eq!(addr(text).to_url().as_deref(), url, "{text}");
        assert_eq!(addr(text).dial_host().as_deref(), dialled, "{text}");
    }
}

#[test]
fn usable_addresses_are_kept_first() {
    let given = [
        "/ip4/0.0.0.0/tcp/80/http",
        "/ip4/10.0.0.1/tcp/80/http",
        "/dns/a.org/udp/1/quic-v1/webtransport",
        "/dns/a.org/udp/1/quic-v1",
        "/dns/localhost/tcp/1",
        "/dns/a.org/tcp/1",
        "/dns/a.org/https",
        "/dns/a.org/tcp/1",
    ]
    .map(addr);
    let kept = |allow_private, max_count| -> Vec<_> {
        let kept = keep_usable(given.to_vec(), allow_private, max_count, usize::MAX);
        kept.iter().map(|addr| given.iter().position(|given| given == addr).unwrap()).collect()
    };
    assert_eq!(kept(false, 99), [6, 3, 5, 0, 1, 2, 4]);
    assert_eq!(kept(true, 99), [1, 6, 3, 4, 5, 0, 2]);
    assert_eq!(kept(false, 2), [6, 3]);
}

#[test]
fn an_address_too_long_for_the_room_is_passed_over() {
    let long = addr(&format!("/dns/a.org/https/http-path/{}", "x".repeat(100)));
    let [a, b] = ["/dns/a.org/tcp/1", "/dns/b.org/tcp/1"].map(addr);
    let room = a.as_bytes().len() + b.as_bytes().len();
    let given = vec![long, a.clone(), a.clone(), b.clone()];
    assert_eq!(keep_usable(given.clone(), false, 2, room), [a.clone(), b]);
    assert_eq!(keep_usable(given, false, 2, room - 1), [a]);
}
