//! Python: componentize-py puts the policy and an interpreter into one component.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};
use serde::Deserialize;

use super::{Manifest, Scratch, WORLD, read_manifest, run};
use crate::Language;

const TOOL: &str = "componentize-py";
/// The names in the generated bindings change from one version to the next.
const TOOL_VERSION: &str = "0.25.1";
const INSTALL: &str = if cfg!(target_os = "macos") {
    "brew install python"
} else {
    "sudo apt install python3 python3-venv"
};

#[derive(Deserialize)]
struct PyProject {
    tool: Manifest,
}

pub(super) fn build(dir: &Path) -> Result<Vec<u8>> {
    let project: PyProject = toml::from_str(&read_manifest(dir, Language::Python)?).context(
        "pyproject.toml needs a line such as `exports = [\"placement\"]` under [tool.usher]",
    )?;
    let scratch = Scratch::prepare(dir, &project.tool)?;
    let venv = dir.join(".venv");
    let program = find_or_install(&venv)?;
    let tool = || {
        let mut command = Command::new(&program);
        command
            .current_dir(dir)
            .args(["--quiet", "--world", WORLD, "--wit-path"])
            .arg(&scratch.wit);
        // The policy may import any pure-Python package that is installed there.
        command.envs(venv.is_dir().then_some(("VIRTUAL_ENV", &venv)));
        command
    };
    run(tool().arg("bindings").arg(&scratch.types), INSTALL)?;
    run(tool().args(["componentize", "policy", "--output"]).arg(&scratch.component), INSTALL)?;
    Ok(fs::read(&scratch.component)?)
}

fn find_or_install(venv: &Path) -> Result<PathBuf> {
    let local = venv.join("bin").join(TOOL);
    let is_right = |program: &Path| {
        let version = Command::new(program).arg("--version").output();
        version.is_ok_and(|it| it.stdout.trim_ascii().ends_with(TOOL_VERSION.as_bytes()))
    };
    if let Some(program) = [&local, Path::new(TOOL)].into_iter().find(|it| is_right(it)) {
        return Ok(program.to_owned());
    }

    eprintln!("Installing {TOOL} {TOOL_VERSION} into {}", venv.display());
    run(Command::new("python3").arg("--version"), INSTALL)?;
    run(Command::new("python3").args(["-m", "venv"]).arg(venv), INSTALL).map_err(|_| {
        anyhow::anyhow!("Python cannot make a virtual environment. Fix that with:\n\n    {INSTALL}")
    })?;
    let pip = ["-m", "pip", "install", "--quiet", "--disable-pip-version-check"];
    let requirement = format!("{TOOL}=={TOOL_VERSION}");
    run(Command::new(venv.join("bin/python")).args(pip).arg(&requirement), INSTALL)
        .with_context(|| format!("cannot install the compiler; try `pip install {requirement}`"))?;
    Ok(local)
}
