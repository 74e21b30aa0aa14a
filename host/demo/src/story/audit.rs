//! Checking every multihash of the story through the gateway.

use anyhow::ensure;
use futures::{TryStreamExt, stream};
use usher_ipni::{base58, find::ProviderResult};

use super::cast::Actor;
use crate::{Content, eventually, lookup};

const LOOKUPS_AT_ONCE: usize = 16;

/// How many multihashes were looked up, all with the right answer.
#[derive(Clone, Copy, Debug)]
pub struct Audit {
    /// Those found once, under the provider and context that advertised them.
    pub found: usize,
    /// Those that were removed, and are not found.
    pub gone: usize,
}

impl Audit {
    pub(super) async fn of(actors: &[Actor], gateway: &str) -> anyhow::Result<Self> {
        let mut audit = Self { found: 0, gone: 0 };
        for actor in actors {
            // Once the last addition and the last removal show, no wrong answer has an excuse.
            for (content, results) in [(actor.live.last(), 1), (actor.removed.last(), 0)] {
                if let Some(multihash) = content.and_then(|content| content.multihashes.last()) {
                    wait_for(gateway, multihash, results).await?;
                }
            }
            for content in &actor.live {
                let is_right = |found: &[ProviderResult]| {
                    matches!(found, [only] if only.provider.id == actor.publisher.id()
                        && only.context_id == content.context)
                };
                audit.found += check(gateway, actor, content, is_right).await?;
            }
            for content in &actor.removed {
                audit.gone += check(gateway, actor, content, <[_]>::is_empty).await?;
            }
        }
        Ok(audit)
    }
}

/// Waits until the gateway has this many `results` for `multihash`.
pub(super) async fn wait_for(
    gateway: &str,
    multihash: &[u8],
    results: usize,
) -> anyhow::Result<()> {
    eventually(&format!("{results} results for {}", base58::encode(multihash)), async || {
        let found = lookup(gateway, multihash).await?;
        ensure!(found.len() == results, "the gateway has {found:?}");
        Ok(())
    })
    .await
}

async fn check(
    gateway: &str,
    actor: &Actor,
    content: &Content,
    is_right: impl Fn(&[ProviderResult]) -> bool,
) -> anyhow::Result<usize> {
    let check_one = async |multihash: &[u8; 34]| {
        let found = lookup(gateway, multihash).await?;
        ensure!(
            is_right(&found),
            "wrong answer for {}, of {} by {}: {found:?}",
            base58::encode(multihash),
            content.context,
            actor.publisher.name(),
        );
        Ok(())
    };
    let multihashes = stream::iter(content.multihashes.iter().map(Ok));
    multihashes.try_for_each_concurrent(LOOKUPS_AT_ONCE, &check_one).await?;
    Ok(content.multihashes.len())
}
