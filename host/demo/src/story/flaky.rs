//! The chapter in which a publisher serves its chain badly, and is indexed in full all the same.

use std::time::Duration;

use anyhow::{Context, ensure};

use super::{Demo, Scene, audit, cast::Actor};
use crate::{Failure, Fault, Flakiness, Publisher, eventually};

/// The share of its requests that the flaky publisher fails, in percent.
pub const FAILING_PERCENT: f64 = 10.0;

const ADS: usize = 60;
const MULTIHASHES_PER_AD: usize = 10;
/// Shorter than real delays and bursts, so that the story keeps moving.
const PAUSE: Duration = Duration::from_secs(1);

impl Demo {
    pub(super) async fn index_a_flaky_publisher(&mut self) -> anyhow::Result<()> {
        let flakiness = Flakiness::new(1, FAILING_PERCENT / 100.0, &Failure::all(PAUSE, PAUSE));
        let publisher = Publisher::start_flaky("flaky", &flakiness).await?;
        let (id, mut actor) = (publisher.id(), Actor::new(publisher, MULTIHASHES_PER_AD));
        (1..ADS).for_each(|_| actor.add_batch());
        let withheld = actor.live[ADS / 2].clone();
        let entries = withheld.entries.context("the advertisement has no entries")?;
        actor.publisher.break_block(entries, Fault::Status(500));
        actor.publish(&self.host).await?;
        let newest = actor.live[ADS - 1].multihashes[0];
        self.actors.push(actor);
        self.wait_until_placed(id).await?;

        let gateway = self.gateway.find.url();
        audit::wait_for(&gateway, &newest, 1).await?;
        let gap = eventually("the host to report the gap", async || {
            let gap = self.events.gap_of(id).await?.context("it reports none")?;
            ensure!(gap.missing_ads > 0, "it reports {}", gap.summary);
            Ok(gap)
        });
        let gap = gap.await?;
        (self.show)(Scene::SetAside { missing: gap.summary, reason: gap.reason });

        let actor = self.actors.last_mut().context("there are no publishers")?;
        actor.publisher.heal();
        actor.publish(&self.host).await?;
        for content in &actor.live {
            audit::wait_for(&gateway, &content.multihashes[0], 1).await?;
        }
        eventually("the gap to close", async || match self.events.gap_of(id).await? {
            Some(gap) => anyhow::bail!("the host reports {} missing", gap.summary),
            None => Ok(()),
        })
        .await?;
        ensure!(flakiness.tally().failures > 0, "no request to the flaky publisher failed");
        (self.show)(Scene::FullyIndexed { ads: actor.live.len(), tally: flakiness.tally() });
        Ok(())
    }
}
