//! Rust: cargo builds a core module, which becomes a component here.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use usher_sandbox::{Sandbox, componentize};

use super::run;

const TARGET: &str = "wasm32-unknown-unknown";
const INSTALL: &str = "curl --proto '=https' --tlsv1.2 -sSf https://sh.rustup.rs | sh -s -- -y \
                       --target wasm32-unknown-unknown";

/// Part of what `cargo metadata` prints.
#[derive(Deserialize)]
struct Metadata {
    packages: Vec<Package>,
    workspace_root: PathBuf,
}

#[derive(Deserialize)]
struct Package {
    name: String,
    version: String,
    manifest_path: PathBuf,
}

/// Part of one line of `cargo build`'s JSON.
#[derive(Deserialize)]
struct Artifact {
    manifest_path: PathBuf,
    filenames: Vec<PathBuf>,
}

pub(super) fn build(dir: &Path) -> Result<Vec<u8>> {
    let library = tool(dir, "rustc", &["--print", "target-libdir", "--target", TARGET])?;
    ensure!(
        Path::new(library.trim()).is_dir(),
        "Rust's WebAssembly target is not installed. Install it with:\n\n    rustup target add {TARGET}"
    );
    // An array of strings in JSON is one in TOML too.
    let flags = format!("target.{TARGET}.rustflags={}", serde_json::json!(path_remappings(dir)?));
    let format = "--message-format=json-render-diagnostics";
    let args = ["build", "--release", "--lib", "--target", TARGET, "--config", &flags, format];
    let path = tool(dir, "cargo", &args)?
        .lines()
        .filter_map(|line| serde_json::from_str::<Artifact>(line).ok())
        .filter(|artifact| artifact.manifest_path.parent() == Some(dir))
        .flat_map(|artifact| artifact.filenames)
        .find(|file| file.extension().is_some_and(|extension| extension == "wasm"))
        .context(
            "cargo built no module; put `crate-type = [\"cdylib\"]` under [lib] in Cargo.toml",
        )?;

    let module = fs::read(path)?;
    let hint = "what cargo built is unusable (does the source call `usher_policy::export!`?)";
    let component = componentize(&module).context(hint)?;
    Sandbox::new(None)?.compile(&component).context(hint)?;
    Ok(component.into_owned())
}

/// Panic messages hold source paths. Without this machine's, a build has the same digest anywhere.
fn path_remappings(dir: &Path) -> Result<BTreeSet<String>> {
    let metadata =
        tool(dir, "cargo", &["metadata", "--format-version=1", "--filter-platform", TARGET])?;
    let Metadata { packages, workspace_root } = serde_json::from_str(&metadata)?;
    let remap = |from: &Path, to: &str| format!("--remap-path-prefix={}={to}", from.display());
    let mut flags = BTreeSet::new();
    for Package { name, version, manifest_path } in &packages {
        // Cargo already gives the workspace's own files relative paths.
        let outside = manifest_path.parent().filter(|it| !it.starts_with(&workspace_root));
        flags.extend(outside.map(|folder| remap(folder, &format!("{name}-{version}"))));
    }

    // Where the standard library's source is installed, rustc uses that path instead of this one.
    let about = tool(dir, "rustc", &["--version", "--verbose"])?;
    let commit = about.lines().find_map(|line| line.strip_prefix("commit-hash: "));
    let sysroot = tool(dir, "rustc", &["--print", "sysroot"])?;
    let source = Path::new(sysroot.trim()).join("lib/rustlib/src/rust");
    flags.insert(remap(&source, &format!("/rustc/{}", commit.unwrap_or_default())));
    Ok(flags)
}

fn tool(dir: &Path, program: &str, args: &[&str]) -> Result<String> {
    run(Command::new(program).args(args).current_dir(dir), INSTALL)
}
