//! The policy commands that need no running host.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use bytesize::ByteSize;
use serde_json::Value;
use usher_authoring::{
    CASES_FILE, Cases, Difference, Inspection, Kind, Language, Outcome, Project, Statement,
    module_of, scaffold, user_sandbox, write_module,
};
use usher_sandbox::WIT;

use super::parse_settings;
use crate::term::{self, count, number, quoted, say, text};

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
    ///
    /// A folder's policy.wasm is written only if every case passes.
    Test {
        /// A policy's folder, a .wasm file or builtin:NAME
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
        /// A policy's folder, a .wasm file or builtin:NAME
        file: String,
        /// Also check these settings, and include them in the digest
        #[arg(long, value_name = "JSON", value_parser = parse_settings)]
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
        Command::Wit => {
            WIT.lines().for_each(say);
            Ok(())
        }
    }
}

fn new(dir: &Path, language: Language, kind: Kind) -> Result<()> {
    scaffold(dir, language, kind)?;
    say(format!("Wrote {}. Next:", dir.join(language.main_file()).display()));
    let dir = quoted(dir);
    let steps = [
        [format!("usher policy test {dir}"), format!("build it, and run its {CASES_FILE}")],
        [format!("usher policy use {dir}"), "put it in force on a host".into()],
    ];
    term::table(None, steps.map(|[command, effect]| [text(command), text(effect).dim()]));
    Ok(())
}

fn build(dir: &Path, output: Option<PathBuf>, watch: bool) -> Result<()> {
    let project = Project::open(dir)?;
    let output = output.unwrap_or_else(|| project.module_path());
    let build = || -> Result<()> {
        let module = project.build()?;
        write_module(&output, &module)?;
        say(format!("Built {} ({})", output.display(), ByteSize(module.len() as u64)));
        Ok(())
    };
    if !watch {
        return build();
    }
    project.watch(|| {
        if let Err(error) = build() {
            format!("error: {error:#}").lines().for_each(|line| say(text(line).bad()));
        }
        say(text("Watching for changes; press Ctrl-C to stop.").dim());
    })
}

fn test(policy: &str, cases: Option<PathBuf>, verbose: bool, json: bool) -> Result<()> {
    let path = Path::new(policy);
    let output = path.is_dir().then(|| Project::open(path)).transpose()?.map(|it| it.module_path());
    let file =
        cases.unwrap_or_else(|| output.as_deref().unwrap_or(path).with_file_name(CASES_FILE));
    let module = module_of(policy)?;
    let cases = Cases::read(&file)?;
    let compiled = user_sandbox()?.compile(&module).with_context(|| policy.to_owned())?;

    let outcomes: Vec<_> = cases.run(&compiled).collect();
    if json {
        term::json(&outcomes)?;
    } else {
        outcomes.iter().for_each(|outcome| show(outcome, &file, verbose));
    }
    let failed = outcomes.iter().filter(|outcome| !outcome.passed).count();
    let all = count(outcomes.len() as u64, "case");
    ensure!(failed == 0, "{failed} of {all} failed");
    if let Some(output) = output {
        write_module(&output, &module)?;
    }
    if !json {
        say(format!("{all} passed."));
    }
    Ok(())
}

fn show(outcome: &Outcome, file: &Path, verbose: bool) {
    let mark = if outcome.passed { text("ok  ").good() } else { text("FAIL").bad() };
    let fuel = outcome.fuel.map(|fuel| format!("  ({} fuel)", number(fuel))).unwrap_or_default();
    say(mark.and("  ").and(&outcome.name).and(text(fuel).dim()));
    if outcome.passed && !verbose {
        return;
    }
    say(text(format!("  {}:{}", file.display(), outcome.line)).dim());
    if let Some(error) = &outcome.error {
        say(text(format!("  The policy failed: {error}")).bad());
    }
    for Difference { key, expected, actual } in &outcome.differences {
        say(text(format!("  - {key} = {expected}")).good().and(text("  (expected)").dim()));
        say(text(format!("  + {key} = {actual}")).bad().and(text("  (actual)").dim()));
    }
    let row = |it: &Statement| [text(it.verdict), text(&it.subject), text(&it.reason)];
    term::table(None, outcome.answer.iter().map(row));
    outcome.log.iter().for_each(|line| say(text("  log: ").dim().and(line)));
}

fn inspect(file: &str, settings: Option<Value>, json: bool) -> Result<()> {
    let module = module_of(file)?;
    let it = Inspection::of(&user_sandbox()?, &module, settings.as_ref().unwrap_or(&Value::Null));
    if json {
        term::json(&it)?;
    } else {
        let identity = it.description.iter().zip(&it.wit_version).flat_map(|(about, wit)| {
            [
                ("Policy", text(format!("{} {}", about.name, about.version))),
                ("Summary", text(&about.summary)),
                ("Decides", term::list(&it.exports)),
                ("Built for", text(format!("usher:policy@{wit}"))),
            ]
        });
        term::fields(identity.chain([
            ("Size", text(ByteSize(it.bytes as u64))),
            ("Digest", text(it.digest)),
            ("Runs here", if it.runs_here { text("yes").good() } else { text("no").bad() }),
        ]));
    }
    match it.problem {
        Some(problem) if !it.runs_here || settings.is_some() => bail!("{file}: {problem}"),
        Some(problem) if !json => say(format!("It needs --settings. With none, {problem}")),
        _ => {}
    }
    Ok(())
}
