//! The policy commands that need no running host.

use std::{
    io::{self, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use bytesize::ByteSize;
use serde_json::Value;
use usher_authoring::{
    CASES_FILE, Cases, Inspection, Kind, Language, Outcome, Project, scaffold, user_sandbox,
};
use usher_net::printable;
use usher_sandbox::{WIT, read_module};

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Start a policy: a small working one, with settings, test cases and a README
    New {
        /// A new or empty folder
        dir: PathBuf,
        /// rust, python or js
        #[arg(long, default_value = "rust")]
        lang: Language,
        /// placement or freeze
        #[arg(long, default_value = "placement")]
        kind: Kind,
    },
    /// Build a policy's folder into a WebAssembly component
    Build {
        /// The policy's folder
        #[arg(default_value = ".")]
        dir: PathBuf,
        /// Where to write it [default: DIR/policy.wasm]
        #[arg(short, long, value_name = "FILE")]
        output: Option<PathBuf>,
        /// Build again whenever a source changes
        #[arg(long)]
        watch: bool,
    },
    /// Run test cases against a policy, in the sandbox that the host uses
    Test {
        /// A folder, which is built first, or a .wasm file, or builtin:NAME
        #[arg(default_value = ".")]
        policy: String,
        /// The test cases [default: cases.toml beside the policy]
        #[arg(long, value_name = "FILE")]
        cases: Option<PathBuf>,
        /// Show answers and log lines for cases that pass, too
        #[arg(short, long)]
        verbose: bool,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Say what a module is, and whether this host can run it
    Inspect {
        /// A .wasm file, or builtin:NAME
        file: String,
        /// Also check these settings, and include them in the digest
        #[arg(long, value_name = "JSON", value_parser = |text: &str| text.parse::<Value>())]
        settings: Option<Value>,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Print the WIT package that policies are built against
    Wit,
}

pub(super) fn run(command: Command) -> Result<()> {
    match command {
        Command::New { dir, lang, kind } => new(&dir, lang, kind),
        Command::Build { dir, output, watch } => build(&dir, output, watch),
        Command::Test { policy, cases, verbose, json } => test(&policy, cases, verbose, json),
        Command::Inspect { file, settings, json } => inspect(&file, settings, json),
        Command::Wit => Ok(io::stdout().write_all(WIT.as_bytes())?),
    }
}

fn new(dir: &Path, language: Language, kind: Kind) -> Result<()> {
    scaffold(dir, language, kind)?;
    say(format!("Wrote {}. In its folder, run:\n", dir.join(language.main_file()).display()))?;
    say("  usher policy test              build it, and run the cases in cases.toml")?;
    say("  usher policy use policy.wasm   put it in force on the running host")
}

fn build(dir: &Path, output: Option<PathBuf>, watch: bool) -> Result<()> {
    let project = Project::open(dir)?;
    let output = output.unwrap_or_else(|| project.module_path());
    let build = || {
        let size = ByteSize(project.build(&output)?);
        say(format!("Built {} ({size})", output.display()))
    };
    if !watch {
        return build();
    }
    project.watch(|| {
        if let Err(error) = build() {
            eprintln!("error: {error:#}");
        }
        eprintln!("Watching for changes; press Ctrl-C to stop");
    })
}

fn test(policy: &str, cases: Option<PathBuf>, verbose: bool, json: bool) -> Result<()> {
    let path = Path::new(policy);
    let project = path.is_dir().then(|| Project::open(path)).transpose()?;
    let beside = project.as_ref().map_or_else(|| path.to_owned(), Project::module_path);
    let file = cases.unwrap_or_else(|| beside.with_file_name(CASES_FILE));
    let cases = Cases::read(&file)?;
    let spec = match project {
        Some(project) => project.refresh()?.display().to_string(),
        None => policy.to_owned(),
    };
    let module = read_module(&spec, Path::new(""))?;
    let compiled = user_sandbox()?.compile(&module).context(spec)?;

    let outcomes: Vec<_> = cases.run(&compiled).collect();
    if json {
        say(serde_json::to_string_pretty(&outcomes)?)?;
    } else {
        outcomes.iter().try_for_each(|outcome| show(outcome, &file, verbose))?;
    }
    let failed = outcomes.iter().filter(|outcome| !outcome.passed).count();
    ensure!(failed == 0, "{failed} of {} cases failed", outcomes.len());
    if json { Ok(()) } else { say(format!("\n{0} of {0} cases passed", outcomes.len())) }
}

fn show(outcome: &Outcome, file: &Path, verbose: bool) -> Result<()> {
    let mark = if outcome.passed { "ok  " } else { "FAIL" };
    let fuel = outcome.fuel.map(|fuel| format!("  ({fuel} fuel)")).unwrap_or_default();
    say(format!("{mark}  {}{fuel}", outcome.name))?;
    if outcome.passed && !verbose {
        return Ok(());
    }
    let mut lines = vec![format!("{}:{}", file.display(), outcome.line)];
    lines.extend(outcome.error.iter().map(|error| format!("The policy failed: {error}")));
    for difference in &outcome.differences {
        lines.push(format!("- {} = {}   (expected)", difference.key, difference.expected));
        lines.push(format!("+ {} = {}   (actual)", difference.key, difference.actual));
    }
    let width = outcome.answer.iter().map(|it| it.subject.chars().count()).max().unwrap_or(0);
    for it in &outcome.answer {
        lines.push(format!("{:7}  {:width$}  {}", it.verdict, it.subject, it.reason));
    }
    lines.extend(outcome.log.iter().map(|line| format!("log: {line}")));
    lines.iter().try_for_each(|line| say(format!("      {line}")))
}

fn inspect(file: &str, settings: Option<Value>, json: bool) -> Result<()> {
    let module = read_module(file, Path::new(""))?;
    let it = Inspection::of(&user_sandbox()?, &module, settings.as_ref().unwrap_or(&Value::Null));
    if json {
        say(serde_json::to_string_pretty(&it)?)?;
    } else {
        if let (Some(about), Some(wit)) = (&it.description, &it.wit_version) {
            let kinds: Vec<_> = it.exports.iter().map(|kind| kind.name()).collect();
            say(format!("Policy     {} {}", about.name, about.version))?;
            say(format!("Summary    {}", about.summary))?;
            say(format!("Decides    {}", kinds.join(", ")))?;
            say(format!("Built for  usher:policy@{wit}"))?;
        }
        say(format!("Size       {}", ByteSize(it.bytes as u64)))?;
        say(format!("Digest     {}", it.digest))?;
        say(format!("Runs here  {}", if it.runs_here { "yes" } else { "no" }))?;
    }
    match it.problem {
        Some(problem) if !it.runs_here || settings.is_some() => bail!("{file}: {problem}"),
        Some(problem) if !json => say(format!("\nIt needs --settings. With none, {problem}")),
        _ => Ok(()),
    }
}

/// Prints text that may come from a file or a policy.
fn say(text: impl AsRef<str>) -> Result<()> {
    let mut out = io::stdout().lock();
    Ok(text.as_ref().split('\n').try_for_each(|line| writeln!(out, "{}", printable(line)))?)
}
