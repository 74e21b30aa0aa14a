//! The host's config file, checked, as plain types.
//!
//! The format is the Go assigner's JSON, with comments and trailing commas allowed and some keys
//! added. Each module holds one section: its type, its defaults and its checks.

mod assignment;
mod daemon;
mod duration;
mod identity;
mod init;
mod limits;
mod network;
mod node;
mod policies;

use std::fmt;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use jsonc_parser::{CollectOptions, ParseOptions, ast::Value, parse_to_ast};

pub use assignment::{AllowList, Assignment, DEFAULT_TOPIC, Member};
pub use daemon::{Daemon, Logging};
pub use duration::parse_duration;
pub use identity::{Identity, Secret};
pub use init::{InitOptions, init};
pub use limits::Limits;
pub use network::Network;
use node::{Node, Source};
pub use policies::{DEFAULT_PLACEMENT, DEFAULT_REBALANCE, Policies, PolicySource, Rebalancing};

/// Far above a pool of thousands of indexers, or an allow list of a million publishers.
const MAX_FILE_BYTES: u64 = 128 << 20;

/// A whole config file, with defaults filled in.
#[derive(Clone, Debug)]
pub struct Config {
    /// Where it was read from.
    pub path: PathBuf,
    /// `Identity`
    pub identity: Identity,
    /// `Assignment`
    pub assignment: Assignment,
    /// `Policies`
    pub policies: Policies,
    /// `Limits`
    pub limits: Limits,
    /// `Daemon`
    pub daemon: Daemon,
    /// `Bootstrap` and `Peering`
    pub network: Network,
    /// `Logging`
    pub logging: Logging,
    /// What is odd about the file, but does not stop it from being used.
    pub warnings: Vec<Problem>,
}

/// Something wrong with a config file: where it is, and how to put it right.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct Problem {
    path: PathBuf,
    line: Option<usize>,
    message: String,
}

impl Config {
    /// `$ASSIGNER_PATH/config`, or else `~/.assigner/config`, as for the Go assigner.
    pub fn default_path() -> PathBuf {
        let folder = std::env::var_os("ASSIGNER_PATH").filter(|folder| !folder.is_empty());
        expand_home(folder.map_or("~/.assigner".into(), PathBuf::from)).join("config")
    }

    /// Reads and checks the file at `path`.
    pub fn load(path: &Path) -> Result<Self, Problem> {
        Self::parse(&read_text(path)?, path)
    }

    /// Checks `text`, as the content of a file at `path`.
    pub fn parse(text: &str, path: &Path) -> Result<Self, Problem> {
        let text = text.trim_start_matches(BYTE_ORDER_MARK);
        let value = parse_json(text, path)?;
        let source = Source { path, text, warnings: Default::default() };
        let root = Node::root(&source, &value);
        root.shared_keys(&[
            "Version",
            "Identity",
            "Assignment",
            "Policies",
            "Limits",
            "Daemon",
            "Bootstrap",
            "Peering",
            "Logging",
        ])?;
        if root.get("Version").integer(0..=i64::MAX)?.is_some_and(|version| version > 1) {
            root.get("Version").warn("this usher knows version 1, and reads the file as that");
        }
        Ok(Self {
            path: path.to_owned(),
            identity: Identity::read(&root.get("Identity"))?,
            assignment: Assignment::read(&root.get("Assignment"))?,
            policies: Policies::read(&root.get("Policies"))?,
            limits: Limits::read(&root.get("Limits"))?,
            daemon: Daemon::read(&root.get("Daemon"), path)?,
            network: Network::read(&root.get("Bootstrap"), &root.get("Peering"))?,
            logging: Logging::read(&root.get("Logging"))?,
            warnings: source.warnings.take(),
        })
    }

    /// The folder that paths in the file are relative to.
    pub fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(Path::new(""))
    }
}

/// The URLs in the file at `path`, if it is a list, as indexstar's config is.
pub fn url_list(path: &Path) -> Result<Option<Vec<String>>, Problem> {
    let text = read_text(path)?;
    let text = text.trim_start_matches(BYTE_ORDER_MARK);
    let value = parse_json(text, path)?;
    let source = Source { path, text, warnings: Default::default() };
    let urls = |_| Node::root(&source, &value).list(|item| item.parse("a URL"));
    value.as_array().map(urls).transpose()
}

fn read_text(path: &Path) -> Result<String, Problem> {
    let mut text = String::new();
    let read = File::open(path).and_then(|f| f.take(MAX_FILE_BYTES).read_to_string(&mut text));
    let message = match read {
        Ok(size) if (size as u64) < MAX_FILE_BYTES => return Ok(text),
        Ok(_) => "the file is over 128 MiB; is it really the config?".into(),
        Err(error) => match error.kind() {
            io::ErrorKind::NotFound => "no such file; `usher init` writes one".into(),
            io::ErrorKind::InvalidData => "the file is not UTF-8; save it as UTF-8".into(),
            _ => format!("cannot read the file: {error}"),
        },
    };
    Err(Problem::of_file(path, message))
}

fn parse_json<'a>(text: &'a str, path: &Path) -> Result<Value<'a>, Problem> {
    let parsed = parse_to_ast(text, &CollectOptions::default(), &SYNTAX).map_err(|error| {
        let message = format!("not JSON at column {}: {}", error.column_display(), error.kind());
        Problem { line: Some(error.line_display()), ..Problem::of_file(path, message) }
    })?;
    parsed.value.ok_or_else(|| Problem::of_file(path, "the file is empty"))
}

const BYTE_ORDER_MARK: char = '\u{feff}';

/// JSON, plus comments and trailing commas.
const SYNTAX: ParseOptions = ParseOptions {
    allow_comments: true,
    allow_trailing_commas: true,
    allow_loose_object_property_names: false,
    allow_missing_commas: false,
    allow_single_quoted_strings: false,
    allow_hexadecimal_numbers: false,
    allow_unary_plus_numbers: false,
    allow_bare_decimal_point_numbers: false,
    allow_non_finite_numbers: false,
    allow_extended_string_escapes: false,
};

impl Problem {
    fn of_file(path: &Path, message: impl fmt::Display) -> Self {
        Self { path: path.to_owned(), line: None, message: message.to_string() }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            Some(line) => write!(f, "{}:{line}: {}", self.path.display(), self.message),
            None => write!(f, "{}: {}", self.path.display(), self.message),
        }
    }
}

fn expand_home(path: PathBuf) -> PathBuf {
    match (path.strip_prefix("~"), std::env::home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => path,
    }
}
