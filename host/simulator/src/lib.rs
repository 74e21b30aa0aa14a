//! Runs the real engine and the real policies against a modelled pool, on a made-up clock.
//!
//! A [`Scenario`] and a seed fix a *world*: the indexers, their outages, and every advertisement
//! that will be published. Each [`Contender`] then gets that same world. The modelled indexers
//! answer the engine's calls as real ones would, and that is all that a policy learns of them; the
//! true rates serve only to judge it.
//!
//! ```
//! use usher_sandbox::Sandbox;
//! use usher_simulator::{Comparison, Contender, Scenario, load_policy};
//!
//! let scenario = Scenario::parse("tiny", r#"
//!     duration = "1d"
//!     poll_interval = "1h"
//!     indexers = [{ count = 2, capacity = "1TiB" }]
//!     publishers = [{ count = 10 }]
//! "#)?;
//! let policy = load_policy(&Sandbox::new(None)?, "builtin:least-assigned")?;
//! let comparison = Comparison::run(&scenario, &[Contender::new(policy)], 1..=1, &|_| ())?;
//! assert_eq!(comparison.results[0].medians.freezes, 0.0);
//! # anyhow::Ok(())
//! ```

mod comparison;
mod contender;
mod driver;
mod figures;
mod indexer;
mod live;
mod pool;
mod recorder;
mod report;
mod scenario;
mod traffic;
mod world;

pub use comparison::{Comparison, Standing};
pub use contender::{Contender, load_policy};
pub use figures::Figures;
pub use live::{LiveIndexer, LivePublisher, Snapshot};
pub use recorder::{Freeze, Outcome};
pub use report::{Cell, Row};
pub use scenario::Scenario;

/// Time since the start of a run.
type Millis = u64;

const SECOND: Millis = 1_000;
const DAY: Millis = 86_400 * SECOND;
/// Every run starts on Monday, 1 January 2024, at midnight UTC.
const EPOCH: Millis = 1_704_067_200_000;

fn unix_seconds(time: Millis) -> u64 {
    (EPOCH + time) / SECOND
}

fn seconds(time: Millis) -> f64 {
    time as f64 / SECOND as f64
}
