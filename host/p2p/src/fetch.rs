//! HTTP/1.1 over libp2p streams, one request to a stream.

use std::net::IpAddr;

use bytes::Bytes;
use http::{Request, Response, header};
use http_body_util::{BodyExt, Empty, LengthLimitError, Limited};
use hyper_util::rt::TokioIo;
use libp2p::{Multiaddr, Stream, multiaddr::Protocol};
use tokio::{net::lookup_host, sync::oneshot, time::timeout};
use tokio_util::compat::FuturesAsyncReadCompatExt;
use usher_ipni::{Addr, PeerId, is_public_ip};
use usher_net::{CallError, CallLimits};

use crate::{Node, streams::StreamRequest};

/// Anyone can announce thousands of addresses, and each would be dialled.
const MAX_ADDRS: usize = 32;

impl Node {
    /// Gets `path` from `peer`, over a connection that is open already or else one to `addrs`.
    pub async fn get(
        &self,
        peer: PeerId,
        addrs: &[Addr],
        path: &str,
        limits: CallLimits,
    ) -> Result<Response<Bytes>, CallError> {
        let request = Request::get(path)
            .header(header::HOST, peer.to_string())
            .header(header::CONNECTION, "close")
            .body(Empty::new())
            .map_err(|error| CallError::Connect(error.to_string()))?;
        let call =
            async { exchange(self.open(peer, addrs).await?, request, limits.max_bytes).await };
        timeout(limits.timeout, call).await.map_err(|_| CallError::Timeout(limits.timeout))?
    }

    async fn open(&self, peer: PeerId, addrs: &[Addr]) -> Result<Stream, CallError> {
        let readable = addrs.iter().filter_map(|addr| addr.as_bytes().to_vec().try_into().ok());
        let addrs: Vec<Multiaddr> = readable.take(MAX_ADDRS).collect();
        let (reply, opened) = oneshot::channel();
        let request = StreamRequest { peer: peer.into(), addrs: addrs.clone(), reply };
        _ = self.open_stream.send(request).await;
        match opened.await {
            Ok(Ok(stream)) => Ok(stream),
            Ok(Err(why)) if self.allow_private => Err(CallError::Connect(why)),
            Ok(Err(why)) => Err(only_private(&addrs)
                .await
                .map_or(CallError::Connect(why), CallError::Forbidden)),
            Err(_) => Err(CallError::Connect("the peer opened no stream for HTTP".into())),
        }
    }
}

/// One of the IP addresses that `addrs` lead to, if none of them is public. This only explains a
/// failed dial: it is the transport that refuses such addresses.
async fn only_private(addrs: &[Multiaddr]) -> Option<IpAddr> {
    let mut ips = Vec::new();
    for addr in addrs {
        match addr.iter().next()? {
            Protocol::Ip4(ip) => ips.push(ip.into()),
            Protocol::Ip6(ip) => ips.push(ip.into()),
            Protocol::Dns(name) | Protocol::Dns4(name) | Protocol::Dns6(name) => {
                ips.extend(lookup_host((&*name, 0)).await.ok()?.map(|socket| socket.ip()));
            }
            _ => return None,
        }
    }
    ips.first().copied().filter(|_| !ips.iter().any(|&ip| is_public_ip(ip)))
}

async fn exchange(
    stream: Stream,
    request: Request<Empty<Bytes>>,
    max_bytes: usize,
) -> Result<Response<Bytes>, CallError> {
    let broken = |error: hyper::Error| CallError::Broken(error.to_string());
    let io = TokioIo::new(stream.compat());
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(io).await.map_err(broken)?;
    let call = async {
        let (head, body) = sender.send_request(request).await.map_err(broken)?.into_parts();
        match Limited::new(body, max_bytes).collect().await {
            Ok(body) => Ok(Response::from_parts(head, body.to_bytes())),
            Err(error) if error.is::<LengthLimitError>() => Err(CallError::TooLarge(max_bytes)),
            Err(error) => Err(CallError::Broken(error.to_string())),
        }
    };
    // The connection's own errors reach the call too, so only the call's outcome counts.
    let drive = async {
        _ = connection.await;
        std::future::pending().await
    };
    tokio::select! {
        outcome = call => outcome,
        never = drive => never,
    }
}
