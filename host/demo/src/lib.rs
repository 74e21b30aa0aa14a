//! Generated publishers, and a pool around them.
