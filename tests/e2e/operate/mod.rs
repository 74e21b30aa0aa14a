//! An operator's tasks, on real indexers and signed chains: none loses a multihash or indexes one
//! twice.

mod gaps;
mod membership;
mod pool;
mod steering;
mod story;
