//! IPNI wire formats.
