//! Choosing cases, and printing their figures.

use std::fmt::Display;
use std::time::Duration;

use anyhow::{Result, bail};

pub(crate) const USHER: &str = env!("CARGO_BIN_EXE_usher");

/// The cases that the command line names, or else all, and how many times the usual size to run.
pub(crate) fn asked(all: &[&'static str]) -> Result<(Vec<&'static str>, u64)> {
    usher_net::raise_descriptor_limit();
    let (mut names, mut scale) = (Vec::new(), 1);
    for arg in std::env::args().skip(1).filter(|arg| !arg.starts_with('-')) {
        match (all.iter().find(|name| **name == arg), arg.parse()) {
            (Some(name), _) => names.push(*name),
            (None, Ok(number)) => scale = number,
            (None, Err(_)) => bail!("{arg:?} is neither a scale nor one of {}", all.join(", ")),
        }
    }
    Ok((if names.is_empty() { all.to_vec() } else { names }, scale))
}

pub(crate) fn spread(mut delays: Vec<Duration>) -> String {
    delays.sort();
    format!("median {:.1?}, p99 {:.1?}", delays[delays.len() / 2], delays[delays.len() * 99 / 100])
}

pub(crate) fn row(name: &str, figures: impl Display) {
    println!("  {name:<38}{figures}");
}
