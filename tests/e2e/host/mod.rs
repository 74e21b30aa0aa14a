//! The host by itself, over stand-ins for indexers.

mod admin;
mod announces;
mod lifecycle;
mod policies;
pub(crate) mod pool;
mod reload;
mod rollout;
mod stored;
mod swap_load;

use anyhow::{Result, ensure};
use pool::Pool;
use usher_demo::{call, eventually};

#[tokio::test]
async fn swaps_under_load_lose_nothing_and_each_decision_has_one_version() -> Result<()> {
    let report = swap_load::run(6).await?;
    assert_eq!(report.write_to_decision_ms.len(), 6);
    assert!(report.announces > 6);
    // Only a gross leak shows in so few swaps; the benchmark makes a thousand.
    assert!(report.resident_kib.iter().all(|&kib| kib < 2 * report.resident_kib[0]));
    Ok(())
}

impl Pool {
    /// Runs a command that must succeed, and returns what it printed.
    async fn run(&self, args: &[&str]) -> Result<String> {
        let output = self.host.run(args).await?;
        ensure!(output.status.success(), "{args:?}: {}", String::from_utf8_lossy(&output.stderr));
        Ok(String::from_utf8(output.stdout)?)
    }

    async fn run_json(&self, args: &[&str]) -> Result<serde_json::Value> {
        Ok(serde_json::from_str(&self.run(&[args, &["--json"]].concat()).await?)?)
    }

    /// Runs a command that must fail, and returns its error.
    async fn refused(&self, args: &[&str]) -> Result<String> {
        let output = self.host.run(args).await?;
        ensure!(!output.status.success(), "{args:?} succeeded");
        Ok(String::from_utf8(output.stderr)?)
    }

    /// Waits until `usher status` says `text`.
    async fn reports(&self, text: &str) -> Result<()> {
        eventually(text, async || contains(&self.run(&["status"]).await?, text)).await
    }

    async fn metrics(&self) -> Result<String> {
        let reply = call("GET", &(self.host.admin.url() + "/metrics"), "").await?;
        Ok(String::from_utf8(reply.body().to_vec())?)
    }
}

/// Runs of spaces count as one, so that a check does not depend on the width of a column.
pub(crate) fn contains(output: &str, expected: &str) -> Result<()> {
    let words = output.split_whitespace().collect::<Vec<_>>().join(" ");
    ensure!(words.contains(expected), "no {expected:?} in:\n{output}");
    Ok(())
}

fn id(publisher: u64) -> String {
    usher_ipni::PeerId::from_seed(publisher).to_string()
}
