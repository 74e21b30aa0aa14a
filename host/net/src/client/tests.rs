//! Dialling one host under the name of another, against TLS servers on loopback.

use std::assert_matches;

use rustls::pki_types::PrivateKeyDer;
use rustls::{RootCertStore, ServerConfig};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;

use super::*;

const NAME: &str = "publisher.invalid";
const LIMITS: CallLimits = CallLimits { timeout: Duration::from_secs(30), max_bytes: 1000 };

/// Has a certificate for [`NAME`]. Each reply gives the number of its connection, the name that
/// the handshake asked for, and the `Host` header.
struct Server {
    port: u16,
    roots: RootCertStore,
}

impl Server {
    async fn start() -> Self {
        let own = rcgen::generate_simple_self_signed([NAME.into()]).unwrap();
        let key = PrivateKeyDer::Pkcs8(own.signing_key.serialize_der().into());
        let provider = rustls::crypto::aws_lc_rs::default_provider();
        let config = ServerConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(vec![own.cert.der().clone()], key);
        let tls = TlsAcceptor::from(Arc::new(config.unwrap()));
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let port = listener.local_addr().unwrap().port();
        tokio::spawn(async move {
            for number in 1..100 {
                let tcp = listener.accept().await.unwrap().0;
                let Ok(stream) = tls.accept(tcp).await else { continue };
                let name = stream.get_ref().1.server_name().unwrap().to_owned();
                let mut lines = BufReader::new(stream).lines();
                tokio::spawn(async move {
                    while let Ok(Some(line)) = lines.next_line().await {
                        let Some(host) = line.strip_prefix("host: ") else { continue };
                        let body = format!("{number} {name} {host}");
                        let head = format!("HTTP/1.1 200 OK\r\ncontent-length: {}", body.len());
                        let reply = format!("{head}\r\n\r\n{body}");
                        lines.get_mut().write_all(reply.as_bytes()).await.unwrap();
                    }
                });
            }
        });
        let mut roots = RootCertStore::empty();
        roots.add(own.cert.der().clone()).unwrap();
        Self { port, roots }
    }

    fn client(&self, allows: fn(IpAddr) -> bool) -> Client {
        Client(Arc::new(Pool::new(Connector::new(allows).trusting(self.roots.clone()))))
    }

    async fn get(&self, client: &Client, name: &str, dialled: &str) -> Result<Bytes, CallError> {
        let request = Request::get(format!("https://{name}:{}/", self.port));
        let request = request.extension(DialHost(dialled.into())).body(Bytes::new()).unwrap();
        client.send(request, LIMITS).await.map(Response::into_body)
    }
}

#[tokio::test]
async fn each_dial_host_has_its_own_connections_under_the_urls_name() {
    let server = Server::start().await;
    let client = server.client(|ip| ip == std::net::Ipv4Addr::LOCALHOST);
    for (dialled, connection) in [("127.0.0.1", 1), ("localhost", 2), ("127.0.0.1", 1)] {
        let reply = server.get(&client, NAME, dialled).await.unwrap();
        assert_eq!(reply, format!("{connection} {NAME} {NAME}"));
    }
}

#[tokio::test]
async fn the_certificate_must_be_for_the_urls_name() {
    let server = Server::start().await;
    let outcome = server.get(&server.client(|_| true), "other.invalid", "127.0.0.1").await;
    assert_matches!(outcome, Err(CallError::Connect(why)) if why.contains("not valid for name"));
}

#[tokio::test]
async fn the_address_filter_judges_what_is_dialled() {
    let server = Server::start().await;
    let client = server.client(|_| false);
    for dialled in ["127.0.0.1", "localhost", "::ffff:127.0.0.1", "[::ffff:127.0.0.1]"] {
        let outcome = server.get(&client, NAME, dialled).await;
        assert_matches!(outcome, Err(CallError::Forbidden(ip)) if ip.to_canonical().is_loopback());
    }
}
