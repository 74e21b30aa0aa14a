//! `usher demo`. Its whole story is played by `.ci/checks/demo.sh`.

use std::{
    io::{BufRead, BufReader},
    net::TcpStream,
    path::Path,
    process::{Command, Stdio},
};

use rustix::process::{Pid, Signal, kill_process};

use crate::USHER;

#[test]
fn an_interrupted_demo_leaves_nothing_behind() {
    let mut demo = Command::new(USHER).arg("demo").stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(demo.stdout.take().unwrap()).lines().map(Result::unwrap);
    let mut field = |name: &str| {
        lines.find_map(|line| Some(line.trim().strip_prefix(name)?.trim().to_owned())).unwrap()
    };
    let (gateway, folder) = (field("gateway"), field("files"));
    let gateway = gateway.trim_start_matches("http://").split(' ').next().unwrap();
    let is_there = || (TcpStream::connect(gateway).is_ok(), Path::new(&folder).exists());
    let before = is_there();

    kill_process(Pid::from_child(&demo), Signal::INT).unwrap();
    assert!(demo.wait().unwrap().success());
    assert_eq!((before, is_there()), ((true, true), (false, false)));
}
