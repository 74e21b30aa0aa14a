//! The indexer node.
