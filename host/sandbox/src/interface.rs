//! The WIT package, and the names of its interfaces.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::LoadError;

/// The text of the package `usher:policy`.
pub const WIT: &str = include_str!("../../../wit/policy.wit");

/// The version in [`WIT`].
pub const WIT_VERSION: &str = "1.0.0";

/// A kind of decision that a policy may make.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Interface {
    /// Where a publisher goes.
    Placement,
    /// When an indexer is cordoned or frozen.
    Freeze,
    /// Which publishers to move.
    Rebalance,
}

impl Interface {
    /// Every kind.
    pub const ALL: [Self; 3] = [Self::Placement, Self::Freeze, Self::Rebalance];

    /// Its name in the package.
    pub fn name(self) -> &'static str {
        match self {
            Self::Placement => "placement",
            Self::Freeze => "freeze",
            Self::Rebalance => "rebalance",
        }
    }

    /// The name of its one function.
    pub(crate) fn function(self) -> &'static str {
        match self {
            Self::Placement => "rank",
            Self::Freeze => "judge",
            Self::Rebalance => "plan",
        }
    }
}

impl fmt::Display for Interface {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// The name of an import or export, such as `usher:policy/placement@1.0.0`, in parts.
pub(crate) struct Name<'a> {
    pub(crate) package: &'a str,
    pub(crate) interface: &'a str,
    pub(crate) version: &'a str,
}

impl<'a> Name<'a> {
    pub(crate) fn parse(name: &'a str) -> Self {
        let (path, version) = name.split_once('@').unwrap_or((name, ""));
        let (package, interface) = path.split_once('/').unwrap_or(("", path));
        Self { package, interface, version }
    }

    pub(crate) fn is_ours(&self) -> bool {
        self.package == "usher:policy"
    }

    /// Any minor version will do, because none changes what an earlier one defined.
    pub(crate) fn check_version(&self) -> Result<(), LoadError> {
        if self.is_ours() && !self.version.starts_with("1.") {
            return Err(LoadError::WrongVersion { found: self.version.to_owned() });
        }
        Ok(())
    }
}
