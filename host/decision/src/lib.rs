//! What policies are asked and what they answer, as plain data.
//!
//! These types mirror the package in `wit/`. The engine builds the questions, the sandbox puts them
//! to a policy, and the decision log stores them, so none of the three needs to know the others.
//! Throughout, an unknown figure is `None`, never zero.

mod answer;
mod facts;
mod question;

pub use answer::{Choice, InvalidAnswer, Move, MovePlan, Ranking, Stance, Verdict, Verdicts};
pub use facts::{Indexer, IndexerState, Profile, Publisher};
pub use question::{
    Candidate, Cause, FreezeRequest, Holder, Movable, PlacementRequest, RebalanceRequest,
};
