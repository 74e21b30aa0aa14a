//! The host: drives the engine against real indexers and policies.
