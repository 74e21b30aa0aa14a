//! `usher policy new|build|test|inspect`, as far as they need no toolchain. `.ci/checks` does the rest.

use std::{
    fs,
    process::Command,
    time::{Duration, SystemTime},
};

use serde_json::Value;
use tempfile::TempDir;

const PROBE: &[u8] = include_bytes!("../../policies/built/probe.wasm");

/// An empty folder, on a machine with nothing installed.
struct Desk(TempDir);

impl Desk {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn write(&self, file: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.0.path().join(file), contents).unwrap();
    }

    /// Standard output on success, or that and standard error on failure.
    fn policy(&self, args: &str) -> Result<String, String> {
        let mut command = Command::new(crate::USHER);
        command.arg("policy").args(args.split(' ')).current_dir(&self.0);
        let output =
            command.env_clear().env("HOME", self.0.path()).env("PATH", "").output().unwrap();
        let [out, err] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
        if output.status.success() { Ok(out) } else { Err(out + &err) }
    }
}

#[test]
fn a_missing_toolchain_gets_an_install_command() {
    let desk = Desk::new();
    for (language, advice) in
        [("rust", "rustup"), ("Python", "install python"), ("js", "install node")]
    {
        desk.policy(&format!("new {language} --lang {language}")).unwrap();
        let error = desk.policy(&format!("build {language}")).unwrap_err();
        assert!(error.contains("is not installed") && error.contains(advice), "{error}");
    }
}

#[test]
fn new_overwrites_nothing() {
    let desk = Desk::new();
    desk.write("README.md", "mine");
    assert!(desk.policy("new .").unwrap_err().contains("is not empty"));
    assert_eq!(fs::read_to_string(desk.0.path().join("README.md")).unwrap(), "mine");
}

#[test]
fn a_failing_case_shows_the_difference_the_answer_and_the_fuel() {
    let desk = Desk::new();
    let case = |name, choice| {
        format!(
            "[[case]]\nname = '{name}'\nexpect.choice = '{choice}'\n\
             pool = [{{ name = 'a', assignments = 2 }}, {{ name = 'b' }}]\n"
        )
    };
    desk.write("cases.toml", case("right", "b") + &case("wrong", "a"));
    let report = desk.policy("test builtin:least-assigned").unwrap_err();
    let lines: Vec<_> = report.lines().map(str::trim).collect();
    assert!(lines[0].starts_with("ok    right  (") && lines[0].ends_with(" fuel)"), "{report}");
    assert!(lines[1].starts_with("FAIL  wrong"), "{report}");
    assert_eq!(
        lines[2..],
        [
            "cases.toml:5",
            "- choice = \"a\"  (expected)",
            "+ choice = \"b\"  (actual)",
            "ranked  b  holds 0 publishers",
            "ranked  a  holds 2 publishers",
            "error: 1 of 2 cases failed"
        ]
    );
}

#[test]
fn only_a_build_that_passes_its_cases_replaces_the_file_that_a_host_may_follow() {
    let desk = Desk::new();
    desk.policy("new . --lang python").unwrap();
    // A build that is newer than its sources needs no toolchain.
    fs::create_dir(desk.0.path().join(".usher")).unwrap();
    desk.write(".usher/policy.wasm", PROBE);
    let built = fs::File::open(desk.0.path().join(".usher/policy.wasm")).unwrap();
    built.set_modified(SystemTime::now() + Duration::from_secs(60)).unwrap();
    let case = "[[case]]\nname = 'x'\nsettings.pick = 'a'\npool = [{ name = 'a' }, { name = 'b' }]";
    let followed = || fs::read(desk.0.path().join("policy.wasm")).unwrap();
    desk.write("policy.wasm", "live");

    assert!(desk.policy("inspect .").unwrap().contains("probe"));
    desk.write("cases.toml", format!("{case}\nexpect.choice = 'b'"));
    assert!(desk.policy("test").unwrap_err().contains("1 of 1 case failed"));
    assert_eq!(followed(), b"live");

    desk.write("cases.toml", format!("{case}\nexpect.choice = 'a'"));
    desk.policy("test").unwrap();
    assert!(followed() == PROBE);
}

#[test]
fn new_suggests_commands_that_can_be_pasted() {
    assert!(Desk::new().policy("new a&b").unwrap().contains("usher policy use 'a&b'"));
}

#[test]
fn inspect_says_what_a_module_is_and_whether_it_runs() {
    let desk = Desk::new();
    desk.write("whole.wasm", PROBE);
    desk.write("half.wasm", &PROBE[..PROBE.len() / 2]);

    let report: Value = desk.policy("inspect whole.wasm --json").unwrap().parse().unwrap();
    assert_eq!((&report["name"], &report["runs_here"]), (&"probe".into(), &true.into()));
    assert_eq!(report["exports"], serde_json::json!(["placement", "freeze", "rebalance"]));

    let error = desk.policy("inspect half.wasm").unwrap_err();
    assert!(error.contains("Runs here  no") && error.contains("half.wasm: it is cut short"));
    let error = desk.policy(r#"inspect whole.wasm --settings {"pick":1}"#).unwrap_err();
    assert!(error.contains("Runs here  yes") && error.contains("pick: invalid type"), "{error}");
}

#[test]
#[cfg(target_os = "linux")]
fn a_limit_on_address_space_changes_no_answer() {
    let desk = Desk::new();
    desk.write("cases.toml", "[[case]]\nname = 'x'\npool = [{ name = 'a' }]\nexpect.choice = 'a'");
    let args = "test builtin:least-assigned --json";
    let limited = Command::new("sh")
        .args(["-c", &format!("ulimit -v 8000000 && exec \"$0\" policy {args}"), crate::USHER])
        .current_dir(&desk.0)
        .env("XDG_CACHE_HOME", desk.0.path())
        .output()
        .unwrap();
    assert_eq!(String::from_utf8(limited.stdout).unwrap(), desk.policy(args).unwrap());
}
