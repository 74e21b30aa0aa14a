//! TCP, QUIC and WebSocket, with a guard on what is dialled.

use std::{
    net::IpAddr,
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

use futures::{
    AsyncRead, AsyncWrite, FutureExt, TryFutureExt,
    future::{BoxFuture, Either},
};
use libp2p::{
    Multiaddr, PeerId, Transport, TransportError,
    core::{
        UpgradeInfo,
        muxing::StreamMuxerBox,
        transport::{Boxed, DialOpts, ListenerId, TransportEvent},
        upgrade::{InboundConnectionUpgrade, OutboundConnectionUpgrade, SelectUpgrade, Version},
    },
    dns::{self, ResolverConfig, ResolverOpts},
    multiaddr::Protocol,
    noise, quic,
    swarm::DialError,
    tcp, tls, websocket, yamux,
};
use usher_ipni::{Keypair, is_public_ip};

use crate::Options;

/// For connecting and both handshakes, in either direction.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);

/// Far above the encrypted records that peers send. The default of 256 MiB needs no handshake.
const MAX_WEBSOCKET_FRAME: usize = 1 << 20;

pub(crate) type Stack = Boxed<(PeerId, StreamMuxerBox)>;

pub(crate) fn build(options: &Options) -> anyhow::Result<Stack> {
    let unguarded = stack(&options.keypair, |_| true)?;
    if options.allow_private {
        return Ok(unguarded);
    }
    let configured = [&options.bootstrap[..], &options.peering].concat();
    let admits = move |addr: &Multiaddr| configured.contains(addr);
    let guarded = stack(&options.keypair, has_only_public_ips)?;
    Ok(either(Guard { inner: unguarded, admits }, guarded))
}

/// A failed dial in one short line.
pub(crate) fn describe(error: &DialError) -> String {
    match error {
        DialError::NoAddresses => "no address is known for the peer".to_owned(),
        DialError::Transport(errors) if let [(addr, error), ..] = &errors[..] => {
            let cause = anyhow::Chain::new(error).last().unwrap_or(error);
            format!("{addr}: {}", cause.to_string().replace('\n', " "))
        }
        error => error.to_string(),
    }
}

/// `admits` sits under name resolution, so it sees the very addresses that are dialled.
fn stack(keypair: &Keypair, admits: fn(&Multiaddr) -> bool) -> anyhow::Result<Stack> {
    let tcp = || Guard { inner: tcp::tokio::Transport::new(tcp::Config::default()), admits };
    let security =
        Security(SelectUpgrade::new(tls::Config::new(keypair)?, noise::Config::new(keypair)?));
    let sockets = || {
        let quic = Guard { inner: quic::tokio::Transport::new(quic::Config::new(keypair)), admits };
        let quic = quic.map(|(peer, connection), _| (peer, StreamMuxerBox::new(connection)));
        either(upgraded(tcp().boxed(), security.clone()), quic.boxed())
    };
    // A secure WebSocket needs the host's name, so it resolves beneath itself.
    let mut websocket = websocket::Config::new(resolving(tcp));
    websocket.set_max_data_size(MAX_WEBSOCKET_FRAME);
    let websocket = upgraded(websocket.boxed(), security.clone());
    Ok(either(websocket, resolving(sockets).boxed()))
}

fn upgraded<C>(transport: Boxed<C>, security: Security) -> Stack
where
    C: AsyncRead + AsyncWrite + Send + Unpin + 'static,
{
    let secured = transport.upgrade(Version::V1Lazy).authenticate(security);
    secured.multiplex(yamux::Config::default()).timeout(CONNECT_TIMEOUT).boxed()
}

fn resolving<T>(inner: impl Fn() -> T) -> dns::tokio::Transport<T> {
    // A machine with no resolver settings, such as a bare container, can still dial IP addresses.
    dns::tokio::Transport::system(inner()).unwrap_or_else(|_| {
        let no_servers = ResolverConfig::from_parts(None, Vec::new(), Vec::new());
        dns::tokio::Transport::custom(inner(), no_servers, ResolverOpts::default())
    })
}

fn either<T>(first: T, second: Stack) -> Stack
where
    T: Transport<Output = (PeerId, StreamMuxerBox), Error = std::io::Error>
        + Send
        + Unpin
        + 'static,
    T::Dial: Send,
    T::ListenerUpgrade: Send,
{
    first.or_transport(second).map(|output, _| output.into_inner()).boxed()
}

/// Transports dial the last IP address that they find, so each one counts.
fn has_only_public_ips(addr: &Multiaddr) -> bool {
    addr.iter().all(|protocol| match protocol {
        Protocol::Ip4(ip) => is_public_ip(IpAddr::V4(ip)),
        Protocol::Ip6(ip) => is_public_ip(IpAddr::V6(ip)),
        _ => true,
    })
}

/// A transport that dials only the addresses that `admits` accepts, and listens on any.
struct Guard<T, F> {
    inner: T,
    admits: F,
}

impl<T: Transport + Unpin, F: Fn(&Multiaddr) -> bool + Unpin> Transport for Guard<T, F> {
    type Output = T::Output;
    type Error = T::Error;
    type ListenerUpgrade = T::ListenerUpgrade;
    type Dial = T::Dial;

    fn dial(
        &mut self,
        addr: Multiaddr,
        opts: DialOpts,
    ) -> Result<T::Dial, TransportError<T::Error>> {
        if !(self.admits)(&addr) {
            return Err(TransportError::MultiaddrNotSupported(addr));
        }
        self.inner.dial(addr, opts)
    }

    fn listen_on(
        &mut self,
        id: ListenerId,
        addr: Multiaddr,
    ) -> Result<(), TransportError<T::Error>> {
        self.inner.listen_on(id, addr)
    }

    fn remove_listener(&mut self, id: ListenerId) -> bool {
        self.inner.remove_listener(id)
    }

    fn poll(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<TransportEvent<T::ListenerUpgrade, T::Error>> {
        Pin::new(&mut self.inner).poll(cx)
    }
}

/// TLS or else Noise, as Go offers them. libp2p has this only inside its swarm builder, which has
/// no place for a guard.
#[derive(Clone)]
struct Security(Choice);

type Choice = SelectUpgrade<tls::Config, noise::Config>;
type Secured<C> = (PeerId, Either<tls::TlsStream<C>, noise::Output<C>>);

impl UpgradeInfo for Security {
    type Info = <Choice as UpgradeInfo>::Info;
    type InfoIter = <Choice as UpgradeInfo>::InfoIter;

    fn protocol_info(&self) -> Self::InfoIter {
        self.0.protocol_info()
    }
}

impl<C: AsyncRead + AsyncWrite + Send + Unpin + 'static> InboundConnectionUpgrade<C> for Security {
    type Output = Secured<C>;
    type Error = <Choice as InboundConnectionUpgrade<C>>::Error;
    type Future = BoxFuture<'static, Result<Secured<C>, Self::Error>>;

    fn upgrade_inbound(self, socket: C, info: Self::Info) -> Self::Future {
        self.0.upgrade_inbound(socket, info).map_ok(Either::factor_first).boxed()
    }
}

impl<C: AsyncRead + AsyncWrite + Send + Unpin + 'static> OutboundConnectionUpgrade<C> for Security {
    type Output = Secured<C>;
    type Error = <Choice as OutboundConnectionUpgrade<C>>::Error;
    type Future = BoxFuture<'static, Result<Secured<C>, Self::Error>>;

    fn upgrade_outbound(self, socket: C, info: Self::Info) -> Self::Future {
        self.0.upgrade_outbound(socket, info).map_ok(Either::factor_first).boxed()
    }
}
