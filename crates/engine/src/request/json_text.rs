//! JSON that a person wrote, whose mistakes need a place and plain words.

use serde_json::Value;
use tokenrail_error::{Code, Result};

use crate::request::long_integers::keep_long_integers;

/// Reads a schema or the like. A syntax error has the code `malformed`, and its line and column.
pub fn parse_json(text: &str, malformed: Code) -> Result<Value> {
    let text = keep_long_integers(text.strip_prefix('\u{feff}').unwrap_or(text))?;
    serde_json::from_str(&text).map_err(|error| {
        let line = text.lines().nth(error.line().saturating_sub(1));
        let line = line.unwrap_or("");
        // serde_json counts bytes, and editors count characters.
        let (before, rest) =
            line.split_at(line.floor_char_boundary(error.column().saturating_sub(1)));
        let message = error.to_string();
        let cause = common_slip(rest).or(message.split(" at line ").next());
        let message = format!("this is not JSON: {}", cause.unwrap_or(&message));
        (malformed.error(message)).at_line(error.line(), before.chars().count() + 1)
    })
}

/// Names what people put in JSON by habit, given the text from the error on.
fn common_slip(rest: &str) -> Option<&'static str> {
    let slips: [(&[&str], _); 5] = [
        (&["//", "/*", "#"], "remove the comment"),
        (&["```"], "remove the Markdown fence"),
        (&["'", "“", "”"], "strings take straight double quotes"),
        (&["True", "False", "None"], "write true, false and null"),
        (&["NaN", "Infinity"], "numbers must be finite"),
    ];
    let begins = |starts: &[&str]| starts.iter().any(|start| rest.starts_with(start));
    slips
        .into_iter()
        .find_map(|(starts, advice)| begins(starts).then_some(advice))
}
