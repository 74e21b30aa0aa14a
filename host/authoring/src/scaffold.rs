//! Writes a small working policy to start from.

use std::{fs, path::Path, str::FromStr};

use anyhow::{Context, Result, ensure};
use usher_sandbox::WIT;

use crate::{CASES_FILE, Language};

macro_rules! template {
    ($path:literal) => {
        include_str!(concat!("../templates/", $path))
    };
}

macro_rules! vendored {
    ($($path:literal),+) => {
        [$((concat!("vendor/usher/", $path), include_str!(concat!("../../../", $path)))),+]
    };
}

/// The SDK is copied into a Rust project, laid out as here so that it still finds the WIT.
const SDK: [(&str, &str); 7] = vendored!(
    "policies/sdk/Cargo.toml",
    "policies/sdk/src/answer.rs",
    "policies/sdk/src/arena.rs",
    "policies/sdk/src/bindings.rs",
    "policies/sdk/src/facts.rs",
    "policies/sdk/src/glue.rs",
    "policies/sdk/src/lib.rs"
);

/// The kind of decision that a new policy starts out making.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Where a publisher goes.
    Placement,
    /// When an indexer is cordoned or frozen.
    Freeze,
}

impl FromStr for Kind {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        match name.to_ascii_lowercase().as_str() {
            "placement" => Ok(Self::Placement),
            "freeze" => Ok(Self::Freeze),
            _ => Err("choose placement or freeze"),
        }
    }
}

/// Fills `dir`, which must be new or empty, with a project named after it.
pub fn scaffold(dir: &Path, language: Language, kind: Kind) -> Result<()> {
    let in_use =
        fs::read_dir(dir).into_iter().flatten().flatten().any(|it| it.file_name() != ".git");
    ensure!(!in_use, "{} is not empty; choose a new folder", dir.display());
    fs::create_dir_all(dir).with_context(|| format!("cannot create {}", dir.display()))?;
    let name = package_name(&dir.canonicalize()?.file_name().unwrap_or_default().to_string_lossy());
    for (file, text) in files(language, kind, &name) {
        let path = dir.join(file);
        fs::create_dir_all(path.parent().unwrap_or(dir))
            .and_then(|()| fs::write(&path, text))
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(())
}

fn files(language: Language, kind: Kind, name: &str) -> Vec<(&'static str, String)> {
    let (interface, key, summary, settings, cases) = match kind {
        Kind::Placement => (
            "placement",
            "Placement",
            "Places on the indexer with the fewest publishers, avoiding some by name",
            r#"{ "avoid": ["a"] }"#,
            template!("placement.toml"),
        ),
        Kind::Freeze => (
            "freeze",
            "Freeze",
            "Freezes an indexer whose disk is too full",
            r#"{ "freeze_at_percent": 80 }"#,
            template!("freeze.toml"),
        ),
    };
    let source = match (language, kind) {
        (Language::Rust, Kind::Placement) => template!("rust/placement.rs"),
        (Language::Rust, Kind::Freeze) => template!("rust/freeze.rs"),
        (Language::Python, Kind::Placement) => template!("python/placement.py"),
        (Language::Python, Kind::Freeze) => template!("python/freeze.py"),
        (Language::JavaScript, Kind::Placement) => template!("js/placement.js"),
        (Language::JavaScript, Kind::Freeze) => template!("js/freeze.js"),
    };
    let (manifest, notes, ignored) = match language {
        Language::Rust => {
            (template!("rust/manifest.toml"), template!("rust/notes.md"), "target/\n")
        }
        Language::Python => (
            template!("python/manifest.toml"),
            template!("python/notes.md"),
            ".usher/\n.venv/\n__pycache__/\n",
        ),
        Language::JavaScript => {
            (template!("js/manifest.json"), template!("js/notes.md"), ".usher/\nnode_modules/\n")
        }
    };
    let values = [
        ("name", name),
        ("summary", summary),
        ("interface", interface),
        ("key", key),
        ("settings", settings),
        ("source", language.main_file()),
        ("notes", notes.trim_end()),
    ];
    let fill = |template: &str| {
        let put = |text: String, (key, value): &(&str, &str)| {
            text.replace(&format!("{{{{{key}}}}}"), value)
        };
        values.iter().fold(template.to_owned(), put)
    };

    let mut files = vec![
        (language.main_file(), fill(source)),
        (language.manifest(), fill(manifest)),
        (CASES_FILE, cases.to_owned()),
        ("README.md", fill(template!("README.md"))),
        (".gitignore", format!("policy.wasm\n{ignored}")),
    ];
    match language {
        Language::Rust => {
            files.extend(SDK.map(|(file, text)| (file, text.to_owned())));
            files.push(("vendor/usher/wit/policy.wit", WIT.to_owned()));
        }
        Language::Python => {}
        Language::JavaScript => files.push(("tsconfig.json", template!("js/tsconfig.json").into())),
    }
    files
}

/// A name that cargo, pip and npm all accept, and that no dependency has.
fn package_name(folder: &str) -> String {
    let folder = folder.to_ascii_lowercase();
    let words = folder.split(|it: char| !it.is_ascii_alphanumeric()).filter(|it| !it.is_empty());
    match words.collect::<Vec<_>>().join("-") {
        name if name.is_empty() => "policy".to_owned(),
        name if name.starts_with(|it: char| it.is_ascii_digit()) => format!("policy-{name}"),
        name if ["usher-policy", "serde"].contains(&&*name) => format!("my-{name}"),
        name => name,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_folder_name_gives_a_valid_package_name() {
        let folders = ["zones", "My \"Policy\" v2", "2027_rules", "策略", "usher_policy"];
        let names = ["zones", "my-policy-v2", "policy-2027-rules", "policy", "my-usher-policy"];
        assert_eq!(folders.map(package_name), names);
    }

    #[test]
    fn every_source_file_of_the_sdk_is_copied() {
        let sources = concat!(env!("CARGO_MANIFEST_DIR"), "/../../policies/sdk/src");
        for entry in fs::read_dir(sources).unwrap() {
            let file = format!("/src/{}", entry.unwrap().file_name().display());
            assert!(SDK.iter().any(|(path, _)| path.ends_with(&file)), "{file} is not in SDK");
        }
    }
}
