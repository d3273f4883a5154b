//! Finding what was set up for the tests, and skipping those that lack something.

use std::ffi::OsString;
use std::fmt::Display;
use std::io::{self, Write};
use std::path::PathBuf;
use std::{env, thread};

/// Says that the running test is skipped. When `CI` is set, it fails instead.
pub fn skip(cause: impl Display) {
    assert!(env::var_os("CI").is_none(), "CI runs every test: {cause}");
    let test = thread::current();
    let test = test.name().unwrap_or("a test");
    // The harness hides `eprintln!` in a test that passes.
    _ = writeln!(io::stderr(), "skipped {test}: {cause}");
}

/// `TOKENRAIL_TEST_{name}`, for a test that runs without it too.
pub fn variable(name: &str) -> Option<OsString> {
    env::var_os(format!("TOKENRAIL_TEST_{name}"))
}

/// The path in `TOKENRAIL_TEST_{name}`. Without one, the test is [skipped](skip).
pub fn provided(name: &str) -> Option<PathBuf> {
    let path = variable(name).map(PathBuf::from);
    if path.is_none() {
        skip(format!("TOKENRAIL_TEST_{name} is not set"));
    }
    path
}
