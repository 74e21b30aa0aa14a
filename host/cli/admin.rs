//! Finding the host's admin API, and calling it.

use std::time::Duration;

use anyhow::{Context, bail};
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::{Method, Request, StatusCode};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Serialize;
use serde::de::DeserializeOwned;
use usher_config::{Config, Secret};
use usher_daemon::{api, running_admin_url};
use usher_net::{CallError, CallLimits, Client, ListenAddr, printable};

use crate::init::ConfigFile;

const READ: CallLimits = CallLimits { timeout: Duration::from_secs(60), max_bytes: 1 << 30 };
/// Long enough to compile a large policy, or to replay a full log.
const CHANGE: CallLimits = CallLimits { timeout: Duration::from_secs(3600), ..READ };

/// The flags of every command that talks to a running host.
#[derive(clap::Args)]
pub(crate) struct AdminArgs {
    #[command(flatten)]
    file: ConfigFile,
    /// The host's admin address or URL [default: from the config]
    #[arg(long, env = "USHER_ADMIN", value_name = "ADDR")]
    admin: Option<String>,
    /// The admin token [default: from the config]
    #[arg(long, env = "USHER_ADMIN_TOKEN", hide_env_values = true)]
    token: Option<String>,
}

/// A running host.
pub(crate) struct Admin {
    client: Client,
    url: String,
    token: Option<Secret>,
}

/// The host gave no answer, as opposed to a refusal.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct Unreachable(String);

impl AdminArgs {
    pub(crate) fn connect(&self) -> anyhow::Result<Admin> {
        let (url, token) = match &self.admin {
            Some(url) if url.contains("://") => (url.trim_end_matches('/').to_owned(), None),
            Some(addr) => (local_url(&addr.parse()?)?, None),
            None => self.configured()?,
        };
        // The token in a config that nobody named is not for a host that somebody did.
        let named = || Config::load(self.file.config.as_ref()?).ok()?.daemon.admin_token;
        let token = self.token.as_deref().and_then(Secret::new).or(token).or_else(named);
        Ok(Admin { client: Client::new(), url, token })
    }

    fn configured(&self) -> anyhow::Result<(String, Option<Secret>)> {
        let path = self.file.path();
        let defaults = Config::parse("{}", &path)?.daemon;
        let daemon = match Config::load(&path) {
            Ok(config) => config.daemon,
            Err(_) if self.file.config.is_none() && !path.exists() => defaults,
            // The host runs on its last good config, and its status says what is wrong.
            Err(_) if running_admin_url(&defaults).is_some() => defaults,
            Err(problem) => return Err(problem.into()),
        };
        let url = match (running_admin_url(&daemon), listen_admin_variable()?) {
            (Some(url), _) => url,
            (None, addr) => local_url(&addr.unwrap_or(daemon.admin_addr))?,
        };
        Ok((url, daemon.admin_token))
    }
}

impl Admin {
    /// `path` is relative to `/api/v1/`.
    pub(crate) async fn get<T: DeserializeOwned>(&self, path: &str) -> anyhow::Result<T> {
        self.call(Method::GET, path, Vec::new(), READ).await
    }

    pub(crate) async fn post<T: DeserializeOwned>(
        &self,
        path: &str,
        body: &impl Serialize,
    ) -> anyhow::Result<T> {
        self.call(Method::POST, path, serde_json::to_vec(body)?, CHANGE).await
    }

    async fn call<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: Vec<u8>,
        limits: CallLimits,
    ) -> anyhow::Result<T> {
        let url = &self.url;
        let mut request = Request::builder()
            .method(method)
            .uri(format!("{url}/api/v1/{path}"))
            .header(CONTENT_TYPE, "application/json");
        if let Some(token) = &self.token {
            request = request.header(AUTHORIZATION, format!("Bearer {}", token.expose()));
        }
        let request = request.body(body.into()).context("check --admin and --token")?;
        let reply = self.client.send(request, limits).await.map_err(|error| match error {
            CallError::Connect(why) => Unreachable(format!(
                "no host answers at {url} ({why}); start one with `usher daemon`, \
                 or name it with --admin or --config"
            )),
            error => Unreachable(format!("the host at {url}: {error}")),
        })?;
        let status = reply.status();
        let foreign = || format!("{url} is not the admin port of this version of usher ({status})");
        if status.is_success() {
            return serde_json::from_slice(reply.body()).with_context(foreign);
        }
        match (status, serde_json::from_slice::<api::Error>(reply.body())) {
            (StatusCode::UNAUTHORIZED, _) => {
                bail!("the host at {url} needs its admin token; set USHER_ADMIN_TOKEN to it")
            }
            (StatusCode::PAYLOAD_TOO_LARGE, _) => {
                bail!("that is too large to upload; name the file in the host's config instead")
            }
            (_, Ok(refusal)) => bail!("{}", printable(&refusal.error)),
            (_, Err(_)) => bail!(foreign()),
        }
    }
}

/// `text` as one segment of a path, or one value of a query.
pub(crate) fn escaped(text: &str) -> String {
    utf8_percent_encode(text.trim(), NON_ALPHANUMERIC).to_string()
}

fn listen_admin_variable() -> anyhow::Result<Option<ListenAddr>> {
    let text = std::env::var("ASSIGNER_LISTEN_ADMIN").ok().filter(|text| !text.is_empty());
    text.map(|text| text.parse()).transpose().context("ASSIGNER_LISTEN_ADMIN")
}

fn local_url(addr: &ListenAddr) -> anyhow::Result<String> {
    addr.local_url().with_context(|| format!("the admin address is {addr}; give one with --admin"))
}
