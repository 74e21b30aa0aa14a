//! The `Limits` section: bounds on what outsiders can make the host keep.

use crate::Problem;
use crate::node::Node;

/// A smaller size is most likely a number without its unit.
const MIN_SIZE: u64 = 64 << 10;

/// Bounds on memory, disk and rates. What is `None` takes the engine's default.
#[derive(Clone, Debug, PartialEq)]
pub struct Limits {
    /// How many new publishers get in at once.
    pub new_publisher_burst: Option<u32>,
    /// How fast that allowance comes back.
    pub new_publishers_per_hour: Option<u32>,
    /// With this many publishers known, no new one gets in.
    pub max_publishers: Option<usize>,
    /// The memory for announces that wait for delivery.
    pub queue_bytes: Option<usize>,
    /// The disk that the decision log may take.
    pub decision_log_bytes: u64,
}

impl Limits {
    pub(crate) fn read(node: &Node) -> Result<Self, Problem> {
        node.own_keys(&[
            "NewPublisherBurst",
            "NewPublishersPerHour",
            "MaxPublishers",
            "QueueSize",
            "DecisionLogSize",
        ])?;
        Ok(Self {
            new_publisher_burst: node.get("NewPublisherBurst").count()?,
            new_publishers_per_hour: node.get("NewPublishersPerHour").count()?,
            max_publishers: node.get("MaxPublishers").count()?.map(|count| count as usize),
            queue_bytes: size(&node.get("QueueSize"))?.map(|bytes| bytes as usize),
            decision_log_bytes: size(&node.get("DecisionLogSize"))?.unwrap_or(256 << 20),
        })
    }
}

fn size(node: &Node) -> Result<Option<u64>, Problem> {
    match node.size()? {
        Some(..MIN_SIZE) => Err(node.problem("must be 64KiB or more, as in \"256MiB\"")),
        size => Ok(size),
    }
}
