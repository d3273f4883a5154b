//! Running the scripts that judge by other libraries.

use std::io::Write;
use std::process::{Command, Stdio};

use crate::{provided, reference_script};

/// What a script of `tests/reference` prints for some input, if its interpreter is provided.
pub fn run_script(interpreter: &str, words: &[&str], input: String) -> Option<String> {
    let mut child = Command::new(provided(interpreter)?)
        .arg(reference_script(words[0]))
        .args(&words[1..])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut stdin = child.stdin.take().unwrap();
    std::thread::spawn(move || stdin.write_all(input.as_bytes()));
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success());
    Some(String::from_utf8(output.stdout).unwrap())
}
