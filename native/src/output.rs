//! Results to stdout and remarks to stderr, with no way for their text to drive a terminal.

use std::borrow::Cow;
use std::fmt::{Display, Write as _};
use std::io::{self, IsTerminal, Write};

use serde::Serialize;
use serde_json::{Value, json};
use tokenrail_engine::{Code, Error};

pub(crate) type CommandResult<T = ()> = Result<T, Failure>;

/// Why a command stopped early.
pub(crate) enum Failure {
    Error(Error),
    /// An error that the result on stdout already holds.
    Reported(Error),
    /// Whatever read stdout has gone, so there is nobody to tell.
    ClosedPipe,
    /// Ctrl-C stopped it, and what it had so far is on stdout.
    Interrupted,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}

/// Writes to stdout at once. Pipes and files get the exact text.
pub(crate) fn print(text: &str) -> CommandResult {
    let mut stdout = io::stdout().lock();
    let text = if stdout.is_terminal() {
        inert(text)
    } else {
        Cow::Borrowed(text)
    };
    let written = stdout.write_all(text.as_bytes());
    match written.and_then(|()| stdout.flush()) {
        Ok(()) => Ok(()),
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Err(Failure::ClosedPipe),
        Err(error) => Err(io_error("stdout", "write", &error).into()),
    }
}

/// Writes a value to stdout as one line of JSON.
pub(crate) fn print_json(value: &impl Serialize) -> CommandResult {
    let json = serde_json::to_string(value);
    let json = json.map_err(|error| Code::Internal.error(error.to_string()))?;
    // A value keeps the model's own layout. In JSON a raw line break can only be whitespace.
    print(&(json.replace(['\n', '\r'], "") + "\n"))
}

/// Writes a line to stderr.
pub(crate) fn note(message: impl Display) {
    aside(&format!("{message}\n"));
}

pub(crate) fn note_error(error: &Error) {
    note(format_args!("error[{}]: {error}", error.code().as_str()));
}

/// Writes to stderr, always made inert: messages quote models and servers, and logs end up in
/// terminals too.
pub(crate) fn aside(text: &str) {
    let _ = io::stderr().write_all(inert(text).as_bytes());
}

/// The JSON that stands in for a result that failed.
pub(crate) fn error_body(error: &Error) -> Value {
    json!({ "error": error })
}

/// A failure to `verb` a local file or stream.
pub(crate) fn io_error(place: impl Display, verb: &str, error: &io::Error) -> Error {
    Code::Io
        .error(format!("can't {verb} it: {error}"))
        .at(place)
}

/// Spells out control characters. The spelling is JSON's, so that printed JSON keeps its meaning.
pub(crate) fn inert(text: &str) -> Cow<'_, str> {
    let is_active = |c: char| c.is_control() && c != '\n' && c != '\t';
    if !text.contains(is_active) {
        return Cow::Borrowed(text);
    }
    let mut safe = String::with_capacity(text.len());
    for c in text.chars().filter(|&c| c != '\r') {
        if is_active(c) {
            let _ = write!(safe, "\\u{:04x}", u32::from(c));
        } else {
            safe.push(c);
        }
    }
    Cow::Owned(safe)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_of_both_ranges_are_spelled_out() {
        assert_eq!(
            inert("\x1b]0;title\x07 \u{9b}2J\x7f\r\n\té"),
            "\\u001b]0;title\\u0007 \\u009b2J\\u007f\n\té"
        );
    }
}
