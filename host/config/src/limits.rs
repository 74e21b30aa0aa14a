//! The `Limits` section: bounds on what outsiders can make the host keep.

use crate::Problem;
use crate::node::Node;

const MIN_DECISION_LOG_BYTES: u64 = 64 << 10;

/// Bounds on memory, disk and rates. What is left out takes the engine's default.
#[derive(Clone, Debug, PartialEq)]
pub struct Limits {
    /// The disk that the decision log may take.
    pub decision_log_bytes: u64,
}

impl Limits {
    pub(crate) fn read(node: &Node) -> Result<Self, Problem> {
        node.own_keys(&["DecisionLogSize"])?;
        let log_size = node.get("DecisionLogSize");
        let decision_log_bytes = log_size.size()?.unwrap_or(256 << 20);
        if decision_log_bytes < MIN_DECISION_LOG_BYTES {
            return Err(log_size.problem("must be 64KiB or more; give a unit, as in \"256MiB\""));
        }
        Ok(Self { decision_log_bytes })
    }
}
