//! A folder that holds a policy's source.

use std::{
    borrow::Cow,
    collections::BTreeMap,
    fs::{self, Permissions},
    io::{self, Write},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    str::FromStr,
    thread,
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result, bail};
use usher_sandbox::read_module;

use crate::build;

const WATCH_INTERVAL: Duration = Duration::from_millis(100);

/// A language that usher can scaffold and build.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Language {
    /// Built by cargo, on the SDK.
    Rust,
    /// Built by componentize-py.
    Python,
    /// Built by ComponentizeJS.
    JavaScript,
}

/// A policy's folder, known by the manifest in it.
#[derive(Clone, Debug)]
pub struct Project {
    dir: PathBuf,
    language: Language,
}

impl Language {
    const ALL: [Self; 3] = [Self::Rust, Self::Python, Self::JavaScript];

    pub(crate) fn manifest(self) -> &'static str {
        match self {
            Self::Rust => "Cargo.toml",
            Self::Python => "pyproject.toml",
            Self::JavaScript => "package.json",
        }
    }

    /// The file that an author edits.
    pub fn main_file(self) -> &'static str {
        match self {
            Self::Rust => "src/lib.rs",
            Self::Python => "policy.py",
            Self::JavaScript => "policy.js",
        }
    }
}

impl FromStr for Language {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        match name.to_ascii_lowercase().as_str() {
            "rust" | "rs" => Ok(Self::Rust),
            "python" | "py" => Ok(Self::Python),
            "js" | "javascript" => Ok(Self::JavaScript),
            _ => Err("choose rust, python or js"),
        }
    }
}

impl Project {
    /// Finds the project in `dir`.
    pub fn open(dir: &Path) -> Result<Self> {
        let has_manifest = |language: &Language| dir.join(language.manifest()).is_file();
        let Some(language) = Language::ALL.into_iter().find(has_manifest) else {
            bail!(
                "{} has no Cargo.toml, pyproject.toml or package.json; name a policy's folder, or \
                 start one with `usher policy new`",
                std::path::absolute(dir)?.display()
            );
        };
        Ok(Self { dir: dir.to_owned(), language })
    }

    /// Where the component goes by default. A host may be following that file.
    pub fn module_path(&self) -> PathBuf {
        self.dir.join("policy.wasm")
    }

    /// Builds the component. The toolchain's messages go to standard error.
    pub fn build(&self) -> Result<Vec<u8>> {
        build::component(&self.dir.canonicalize()?, self.language)
    }

    /// The component of the present sources, which is built only if they have changed.
    pub fn module(&self) -> Result<Vec<u8>> {
        let last = build::last_component(&self.dir);
        let built = last.metadata().and_then(|file| file.modified()).ok();
        // Cargo knows better, since sources may lie outside the folder, and is quick to say so.
        if self.language == Language::Rust || self.sources().into_values().max() >= built {
            return self.build();
        }
        Ok(fs::read(last)?)
    }

    /// Calls `react` now, and again whenever a source has changed.
    pub fn watch(&self, mut react: impl FnMut()) -> ! {
        loop {
            let seen = self.sources();
            react();
            while self.sources() == seen {
                thread::sleep(WATCH_INTERVAL);
            }
            // An editor may save in several steps.
            thread::sleep(WATCH_INTERVAL);
        }
    }

    /// The files that go into a build, and when each last changed.
    fn sources(&self) -> BTreeMap<PathBuf, SystemTime> {
        let (mut sources, mut folders) = (BTreeMap::new(), vec![self.dir.clone()]);
        while let Some(folder) = folders.pop() {
            // A file that has just vanished is a change like any other.
            for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
                let (name, path) = (entry.file_name(), entry.path());
                let name = name.to_string_lossy();
                if name.starts_with('.') || ["target", "node_modules", "venv"].contains(&&*name) {
                    continue;
                }
                let is_source = name == self.language.manifest()
                    || [".rs", ".py", ".js", ".mjs", ".wit"].iter().any(|end| name.ends_with(end));
                if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                    folders.push(path);
                } else if is_source && let Ok(time) = path.metadata().and_then(|it| it.modified()) {
                    sources.insert(path, time);
                }
            }
        }
        sources
    }
}

/// Replaces `path` in one step, so a host that follows it never reads half a file.
pub fn write_module(path: &Path, module: &[u8]) -> Result<()> {
    let write = || -> io::Result<()> {
        let folder = path.parent().unwrap_or(path);
        fs::create_dir_all(folder)?;
        let readable = Permissions::from_mode(0o666);
        let mut file = tempfile::Builder::new().permissions(readable).tempfile_in(folder)?;
        file.write_all(module)?;
        file.persist(path)?;
        Ok(())
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

/// The module that `policy` names: a project's folder, a file or `builtin:NAME`.
pub fn module_of(policy: &str) -> Result<Cow<'static, [u8]>> {
    let path = Path::new(policy);
    Ok(match path.is_dir() {
        true => Project::open(path)?.module()?.into(),
        false => read_module(policy, Path::new(""))?,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_a_build_or_test_writes_or_reads_is_not_a_source() {
        let dir = tempfile::tempdir().unwrap();
        let ours = ["lib/zones.py", "policy.py", "pyproject.toml"];
        let others = ["policy.wasm", "cases.toml", ".venv/x.py", ".usher/wit/policy.wit"];
        for file in ours.iter().chain(&others) {
            write_module(&dir.path().join(file), b"").unwrap();
        }
        let sources = Project::open(dir.path()).unwrap().sources();
        assert_eq!(sources.into_keys().collect::<Vec<_>>(), ours.map(|it| dir.path().join(it)));
    }
}
