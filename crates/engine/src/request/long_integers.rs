//! Integers past 64 bits, which a JSON reader rounds to a float without a word.

use std::borrow::Cow;

use tokenrail_error::Result;

use crate::request::invalid;

/// Makes a request's or a schema's JSON safe to read. In `messages`, a long integer is only shown to
/// the model, so it keeps its digits as a string. Anywhere else it is refused.
pub fn keep_long_integers(json: &str) -> Result<Cow<'_, str>> {
    let found = find(json);
    let Some(stray) = found.iter().find(|it| it.field != "\"messages\"") else {
        return Ok(quoted(json, &found));
    };
    let before = &json[..stray.start];
    let line = before.matches('\n').count() + 1;
    let column = before.chars().rev().take_while(|&it| it != '\n').count() + 1;
    let message = format!(
        "the integer {:.40} is past 64 bits, and would be rounded. Make it a string, or end it in \
         zeros after 15 digits",
        stray.digits
    );
    Err(invalid(message).at_line(line, column))
}

/// Turns each long integer into a string of its digits.
pub(crate) fn quote_long_integers(json: &str) -> Cow<'_, str> {
    quoted(json, &find(json))
}

struct LongInteger<'a> {
    start: usize,
    digits: &'a str,
    /// The outermost key that it is under, with its quotes.
    field: &'a str,
}

fn find(json: &str) -> Vec<LongInteger<'_>> {
    let bytes = json.as_bytes();
    let (mut found, mut field, mut depth, mut at) = (Vec::new(), "", 0, 0);
    while let Some(&first) = bytes.get(at) {
        let start = at;
        at += 1;
        match first {
            b'{' | b'[' => depth += 1,
            b'}' | b']' => depth -= 1,
            b'"' => {
                while let Some(&byte) = bytes.get(at) {
                    at += 1 + usize::from(byte == b'\\');
                    if byte == b'"' {
                        break;
                    }
                }
                if depth == 1 {
                    field = json.get(start..at).unwrap_or_default();
                }
            }
            b'-' | b'0'..=b'9' => {
                let in_number = |byte: &&u8| b"0123456789+-.eE".contains(byte);
                at += bytes[at..].iter().take_while(in_number).count();
                let digits = &json[start..at];
                if is_rounded(digits) {
                    found.push(LongInteger {
                        start,
                        digits,
                        field,
                    });
                }
            }
            _ => {}
        }
    }
    found
}

fn is_rounded(number: &str) -> bool {
    let number = match number.split_once('.') {
        Some((whole, fraction)) if fraction.bytes().all(|byte| byte == b'0') => whole,
        _ => number,
    };
    let size = number.strip_prefix('-').unwrap_or(number);
    size.bytes().all(|byte| byte.is_ascii_digit())
        && number.parse::<u64>().is_err()
        && number.parse::<i64>().is_err()
        && number.parse().is_ok_and(|it: f64| it.to_string() != number)
}

fn quoted<'a>(json: &'a str, found: &[LongInteger]) -> Cow<'a, str> {
    if found.is_empty() {
        return json.into();
    }
    let (mut text, mut copied) = (String::new(), 0);
    for integer in found {
        text.extend([&json[copied..integer.start], "\"", integer.digits, "\""]);
        copied = integer.start + integer.digits.len();
    }
    (text + &json[copied..]).into()
}
