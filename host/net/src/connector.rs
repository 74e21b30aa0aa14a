//! Opening connections: name lookup, an optional filter on addresses, and TLS on demand.

use std::collections::HashMap;
use std::error::Error;
use std::io;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll};
use std::time::Duration;

use http::Uri;
use http::uri::Scheme;
use hyper_rustls::{ConfigBuilderExt, HttpsConnector, MaybeHttpsStream};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::dns::Name;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use rustls::{ClientConfig, ConfigBuilder, WantsVerifier};
use tokio::net::{TcpStream, lookup_host};
use tokio::sync::OnceCell;
use tower::{Service, ServiceExt};

use crate::DialHost;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) type BoxError = Box<dyn Error + Send + Sync>;
pub(crate) type Stream = MaybeHttpsStream<TokioIo<TcpStream>>;
type Lookup = OnceCell<Result<Vec<SocketAddr>, Arc<io::Error>>>;
type Pending<T> = Pin<Box<dyn Future<Output = Result<T, BoxError>> + Send>>;

/// The address filter refused every address of a host.
#[derive(Debug, thiserror::Error)]
#[error("the address {0} is not allowed")]
pub(crate) struct Forbidden(pub(crate) IpAddr);

pub(crate) struct Connector {
    resolver: Resolver,
    http: HttpConnector<Resolver>,
    /// Built on first use: the system's roots take megabytes, and most pools are plain HTTP.
    tls: OnceCell<Arc<ClientConfig>>,
}

impl Connector {
    pub(crate) fn new(allows: impl Fn(IpAddr) -> bool + Send + Sync + 'static) -> Self {
        let resolver = Resolver { allows: Arc::new(allows), under_way: Arc::default() };
        let mut http = HttpConnector::new_with_resolver(resolver.clone());
        http.enforce_http(false);
        http.set_nodelay(true);
        http.set_connect_timeout(Some(CONNECT_TIMEOUT));
        Self { resolver, http, tls: OnceCell::new() }
    }

    /// A connector that trusts only `roots`.
    #[cfg(test)]
    pub(crate) fn trusting(self, roots: rustls::RootCertStore) -> Self {
        let tls = tls_builder().with_root_certificates(roots).with_no_client_auth();
        Self { tls: Arc::new(tls).into(), ..self }
    }

    /// Connects to the server that `uri` names, at `dial_host` if there is one.
    pub(crate) async fn connect(
        &self,
        uri: Uri,
        dial_host: Option<&DialHost>,
    ) -> Result<Stream, BoxError> {
        let dialled = dial_host.map_or_else(|| Ok(uri.clone()), |host| with_host(&uri, host))?;
        // hyper does not show literal addresses to the resolver.
        if let Ok(ip) = dialled.host().unwrap_or_default().trim_matches(['[', ']']).parse() {
            self.resolver.filter(vec![SocketAddr::new(ip, 0)])?;
        }
        let mut http = self.http.clone();
        if uri.scheme() == Some(&Scheme::HTTP) {
            return Ok(MaybeHttpsStream::Http(http.call(dialled).await?));
        }
        let tls = self.tls.get_or_try_init(|| async {
            tls_builder().with_native_roots().map(|tls| Arc::new(tls.with_no_client_auth()))
        });
        let tls = tls.await?.clone();
        let tcp = http.map_request(move |_: Uri| dialled.clone());
        let connecting = HttpsConnector::from((tcp, tls)).call(uri);
        connecting.await
    }
}

fn tls_builder() -> ConfigBuilder<ClientConfig, WantsVerifier> {
    ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()
        .expect("the default provider supports the default versions")
}

fn with_host(uri: &Uri, DialHost(host): &DialHost) -> Result<Uri, BoxError> {
    let host = host.parse::<Ipv6Addr>().map_or_else(|_| host.clone(), |ip| format!("[{ip}]"));
    let port = uri.port().map(|port| format!(":{port}")).unwrap_or_default();
    let mut parts = uri.clone().into_parts();
    parts.authority = Some(format!("{host}{port}").parse()?);
    Ok(Uri::from_parts(parts)?)
}

#[derive(Clone)]
struct Resolver {
    allows: Arc<dyn Fn(IpAddr) -> bool + Send + Sync>,
    /// Each lookup takes a thread, so connections that open together share one.
    under_way: Arc<Mutex<HashMap<Name, Weak<Lookup>>>>,
}

impl Resolver {
    async fn look_up(&self, name: Name) -> Result<Vec<SocketAddr>, Arc<io::Error>> {
        let lookup = self.join(&name);
        let ask = async || Ok(lookup_host((name.as_str(), 0)).await?.collect());
        lookup.get_or_init(ask).await.clone()
    }

    fn join(&self, name: &Name) -> Arc<Lookup> {
        let mut under_way = self.under_way.lock();
        under_way.retain(|_, lookup| lookup.strong_count() > 0);
        under_way.get(name).and_then(Weak::upgrade).unwrap_or_else(|| {
            let lookup = Arc::default();
            under_way.insert(name.clone(), Arc::downgrade(&lookup));
            lookup
        })
    }

    fn filter(&self, addrs: Vec<SocketAddr>) -> Result<Vec<SocketAddr>, Forbidden> {
        let (allowed, refused): (Vec<_>, Vec<_>) =
            addrs.into_iter().partition(|addr| (self.allows)(addr.ip().to_canonical()));
        match refused.first() {
            Some(addr) if allowed.is_empty() => Err(Forbidden(addr.ip())),
            _ => Ok(allowed),
        }
    }
}

impl Service<Name> for Resolver {
    type Response = std::vec::IntoIter<SocketAddr>;
    type Error = BoxError;
    type Future = Pending<Self::Response>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, name: Name) -> Self::Future {
        let resolver = self.clone();
        Box::pin(async move {
            let addrs = resolver.look_up(name).await?;
            Ok(resolver.filter(addrs)?.into_iter())
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lookup_is_shared_while_it_is_under_way_and_then_forgotten() {
        let resolver = Connector::new(|_| true).resolver;
        let [a, b] = ["a.example", "b.example"].map(|name| name.parse().unwrap());
        let first = resolver.join(&a);
        assert!(
            Arc::ptr_eq(&first, &resolver.join(&a)) && !Arc::ptr_eq(&first, &resolver.join(&b))
        );
        first.set(Ok(Vec::new())).unwrap();
        drop(first);
        assert!(resolver.join(&a).get().is_none());
        assert_eq!(resolver.under_way.lock().len(), 1);
    }
}
