//! Answers lookups for a whole pool.
