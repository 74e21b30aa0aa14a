//! Drives each language's own toolchain.

mod javascript;
mod python;
mod rust;

use std::{
    fs, io,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use usher_sandbox::{Interface, WIT, WIT_VERSION};

use crate::Language;

/// The world that Python and JavaScript policies are built for.
const WORLD: &str = "project";
const SCRATCH: &str = ".usher";

/// Builds the project in `dir`, which is an absolute path.
pub(crate) fn component(dir: &Path, language: Language) -> Result<Vec<u8>> {
    match language {
        Language::Rust => rust::build(dir),
        Language::Python => python::build(dir),
        Language::JavaScript => javascript::build(dir),
    }
}

/// Where the last Python or JavaScript build of the project in `dir` left its component.
pub(crate) fn last_component(dir: &Path) -> PathBuf {
    dir.join(SCRATCH).join("policy.wasm")
}

/// The `usher` section of a Python or JavaScript manifest.
#[derive(Deserialize)]
struct Manifest {
    usher: Section,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Section {
    exports: Vec<Interface>,
}

/// What each build generates in the project's `.usher` folder.
struct Scratch {
    wit: PathBuf,
    /// For generated types, which editors and type checkers read.
    types: PathBuf,
    component: PathBuf,
}

impl Scratch {
    fn prepare(project: &Path, manifest: &Manifest) -> Result<Self> {
        let exports = &manifest.usher.exports;
        ensure!(!exports.is_empty(), "`exports` is empty; list placement, freeze or rebalance");
        let dir = project.join(SCRATCH);
        let (wit, types) = (dir.join("wit"), dir.join("types"));
        // componentize-py will not write over its own bindings.
        if types.exists() {
            fs::remove_dir_all(&types)?;
        }
        fs::create_dir_all(&wit).with_context(|| format!("cannot create {}", wit.display()))?;
        fs::write(wit.join("policy.wit"), WIT)?;
        let includes: String = exports.iter().map(|it| format!(" include {it}-policy;")).collect();
        let world = format!("package usher:policy@{WIT_VERSION};\nworld {WORLD} {{{includes} }}\n");
        fs::write(wit.join("project.wit"), world)?;
        Ok(Self { wit, types, component: last_component(project) })
    }
}

/// Runs a tool, whose messages go to the user, and returns its standard output.
fn run(command: &mut Command, install: &str) -> Result<String> {
    let program = Path::new(command.get_program()).file_name().unwrap_or_default();
    let program = program.display().to_string();
    let output = match command.stdin(Stdio::null()).stderr(Stdio::inherit()).output() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            bail!("{program} is not installed. Install it with:\n\n    {install}")
        }
        output => output.with_context(|| format!("cannot run {program}"))?,
    };
    ensure!(output.status.success(), "{program} failed ({}); see above", output.status);
    Ok(String::from_utf8_lossy_owned(output.stdout))
}

fn read_manifest(dir: &Path, language: Language) -> Result<String> {
    let text = fs::read_to_string(dir.join(language.manifest()))?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}
