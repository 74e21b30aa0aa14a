//! Test cases that a policy's author writes, run in the real sandbox.

mod file;
mod request;
mod run;

use std::{fs, path::Path};

use anyhow::{Context, Result, anyhow, ensure};
pub use run::{Difference, Outcome, Statement};
use usher_sandbox::Compiled;

use self::{file::File, request::Case};

/// Where a project keeps its cases.
pub const CASES_FILE: &str = "cases.toml";

/// The cases of one file, each known to make sense.
pub struct Cases(Vec<Case>);

impl Cases {
    /// Reads and checks a file. An error names the line.
    pub fn read(path: &Path) -> Result<Self> {
        let text = fs::read_to_string(path).with_context(|| {
            format!("cannot read the test cases in {}, a UTF-8 TOML file", path.display())
        })?;
        Self::parse(&text).with_context(|| path.display().to_string())
    }

    fn parse(text: &str) -> Result<Self> {
        let file: File = toml::from_str(text).map_err(|it| anyhow!("{}", it.to_string().trim()))?;
        ensure!(!file.case.is_empty(), "there are no cases; begin each with a line `[[case]]`");
        let (mut cases, mut line, mut counted) = (Vec::new(), 1, 0);
        for case in file.case {
            let start = case.span().start;
            line += text[counted..start].matches('\n').count();
            counted = start;
            let name = case.get_ref().name.clone();
            let case = Case::new(case.into_inner(), line, &file.settings);
            cases.push(case.with_context(|| format!("line {line}, case {name:?}"))?);
        }
        Ok(Self(cases))
    }

    /// Puts each case to the policy, in the order written.
    pub fn run<'a>(&'a self, policy: &'a Compiled) -> impl Iterator<Item = Outcome> + 'a {
        self.0.iter().map(|case| run::run(case, policy))
    }
}

#[cfg(test)]
mod tests;
