//! HTTP/1.1 over libp2p streams, one request to a stream.

use std::net::IpAddr;

use bytes::Bytes;
use http::{Request, Response, header};
use http_body_util::Empty;
use hyper::{body::Incoming, client::conn::http1};
use hyper_util::rt::TokioIo;
use libp2p::{Multiaddr, Stream, multiaddr::Protocol};
use tokio::{
    net::lookup_host,
    sync::oneshot,
    time::{Instant, timeout_at},
};
use tokio_util::compat::FuturesAsyncReadCompatExt;
use usher_ipni::{Addr, PeerId, is_public_ip, keep_usable};
use usher_net::{CallError, CallLimits, Reply};

use crate::{Node, streams::StreamRequest};

/// Anyone can announce thousands of addresses, and each would be dialled.
const MAX_ADDRS: usize = 32;

impl Node {
    /// Asks `peer` for `path`, over a connection that is open already or else one to `addrs`, and
    /// returns as soon as the head of the reply has arrived.
    pub async fn open(
        &self,
        peer: PeerId,
        addrs: &[Addr],
        path: &str,
        limits: CallLimits,
    ) -> Result<Response<Reply>, CallError> {
        let request = Request::get(path)
            .header(header::HOST, peer.to_string())
            .header(header::CONNECTION, "close")
            .body(Empty::new())
            .map_err(|error| CallError::Connect(error.to_string()))?;
        let deadline = Instant::now() + limits.timeout;
        let call = async {
            let sent = send(self.stream_to(peer, addrs).await?, request).await;
            sent.map_err(|error| CallError::Broken(error.to_string()))
        };
        let response = timeout_at(deadline, call).await;
        Reply::under_limits(
            response.map_err(|_| CallError::Timeout(limits.timeout))??,
            limits,
            deadline,
        )
    }

    async fn stream_to(&self, peer: PeerId, addrs: &[Addr]) -> Result<Stream, CallError> {
        // Plain HTTP addresses are of no use here, and would be kept first.
        let addrs = addrs.iter().filter(|addr| !addr.is_http()).cloned().collect();
        let addrs: Vec<Multiaddr> = keep_usable(addrs, self.allow_private, MAX_ADDRS, usize::MAX)
            .iter()
            .filter_map(|addr| addr.as_bytes().to_vec().try_into().ok())
            .collect();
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

async fn send(stream: Stream, request: Request<Empty<Bytes>>) -> hyper::Result<Response<Incoming>> {
    let (mut sender, connection) = http1::handshake(TokioIo::new(stream.compat())).await?;
    // This ends when the reply is read or dropped, and its errors reach the reply.
    tokio::spawn(connection);
    sender.send_request(request).await
}
