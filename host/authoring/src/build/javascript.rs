//! JavaScript: ComponentizeJS puts the policy and an engine into one component.

use std::{fs, path::Path, process::Command};

use anyhow::{Context, Result, ensure};

use super::{Manifest, Scratch, WORLD, read_manifest, run};
use crate::Language;

const INSTALL: &str =
    if cfg!(target_os = "macos") { "brew install node" } else { "sudo apt install nodejs npm" };

pub(super) fn build(dir: &Path) -> Result<Vec<u8>> {
    let manifest: Manifest = serde_json::from_str(&read_manifest(dir, Language::JavaScript)?)
        .context(r#"package.json needs a key such as "usher": { "exports": ["placement"] }"#)?;
    let version = run(Command::new("node").arg("--version"), INSTALL)?;
    let major = version.trim_start_matches('v').split('.').next().and_then(|it| it.parse().ok());
    ensure!(
        major >= Some(26_u32),
        "Node.js is {}, and must be 26 or later. Install it with:\n\n    npm install --global n && n lts",
        version.trim()
    );
    let scratch = Scratch::prepare(dir, &manifest)?;
    let [compiler, jco] =
        ["componentize-js", "jco"].map(|it| dir.join("node_modules/.bin").join(it));
    if !compiler.exists() || !jco.exists() {
        eprintln!("Running npm install in {}", dir.display());
        let install = ["install", "--include=dev", "--no-audit", "--no-fund", "--loglevel=error"];
        run(Command::new("npm").args(install).current_dir(dir), INSTALL)?;
    }

    let tool = |program: &Path, args: &[&str], output: &Path| {
        let mut command = Command::new(program);
        command.current_dir(dir).args(args).arg(&scratch.wit).args(["--world-name", WORLD, "-o"]);
        run(command.arg(output), "npm install --save-dev @bytecodealliance/componentize-js")
    };
    tool(&jco, &["types"], &scratch.types)?;
    let args = [Language::JavaScript.main_file(), "--disable", "http", "fetch-event", "--wit"];
    tool(&compiler, &args, &scratch.component)?;
    Ok(fs::read(&scratch.component)?)
}
