use std::process::Command;

use crate::USHER;

#[test]
fn a_script_names_the_commands() {
    let output = Command::new(USHER).args(["completions", "bash"]).output().unwrap();
    assert!(output.status.success());
    assert!(String::from_utf8(output.stdout).unwrap().contains("--log-level"));
}
