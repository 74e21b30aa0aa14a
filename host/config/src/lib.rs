//! The host's config file, checked, as plain types.
