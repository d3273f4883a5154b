//! Finds values in the conversation that they were taken from.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use tokenrail_grammar::is_passage;

use crate::reply::json_cursor::Cursor;

const NUMBERS: &str = "zero one two three four five six seven eight nine ten eleven twelve thirteen \
    fourteen fifteen sixteen seventeen eighteen nineteen twenty";

/// Where a string of the reply stands in the conversation.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[non_exhaustive]
pub struct Quote {
    /// A JSON pointer to the string, as in [`crate::Outcome::forced`].
    pub pointer: String,
    /// The index of the message, or 0 for a raw prompt.
    pub message: usize,
    /// Its offset in the message's text, in UTF-16 units as JavaScript counts.
    pub start: usize,
    /// The offset just past it.
    pub end: usize,
}

/// The text of each message.
#[derive(Debug, Default)]
pub(crate) struct Sources {
    pub(crate) texts: Vec<String>,
    in_lower_case: Vec<String>,
}

impl Sources {
    pub(crate) fn new(texts: Vec<String>) -> Self {
        Self {
            in_lower_case: texts.iter().map(|text| text.to_ascii_lowercase()).collect(),
            texts,
        }
    }

    /// The passage that is `value`, or failing that, is so but for the case of ASCII letters.
    pub(crate) fn passage(&self, value: &str) -> Option<&str> {
        let any_case = || find(&self.in_lower_case, &value.to_ascii_lowercase());
        let (message, range) = find(&self.texts, value).or_else(any_case)?;
        self.texts[message].get(range)
    }

    /// The passage that spells out a small number, which models write in digits even as they quote.
    pub(crate) fn spelt_out(&self, digits: &str) -> Option<&str> {
        self.passage(NUMBERS.split(' ').nth(digits.parse().ok()?)?)
    }

    /// Each string of `json` that is a passage. Its pointer starts with `root`.
    pub(crate) fn quotes_in(&self, json: &str, root: &str) -> Vec<Quote> {
        let (mut cursor, mut quotes, mut start) = (Cursor::default(), Vec::new(), 0);
        for (at, byte) in json.bytes().enumerate() {
            let was_in_value = cursor.is_in_string_value();
            cursor.push(byte, false);
            if !was_in_value {
                start = at;
            } else if !cursor.is_in_string() {
                let value: String = serde_json::from_str(&json[start..=at]).unwrap_or_default();
                quotes.extend(find(&self.texts, &value).map(|(message, range)| {
                    let offset = |at| self.texts[message][..at].encode_utf16().count();
                    Quote {
                        pointer: root.to_owned() + &cursor.pointer(),
                        message,
                        start: offset(range.start),
                        end: offset(range.end),
                    }
                }));
            }
        }
        quotes
    }
}

/// The first place in the last text that has `value` as a passage.
fn find(texts: &[String], value: &str) -> Option<(usize, Range<usize>)> {
    let step = value.chars().next()?.len_utf8();
    texts.iter().enumerate().rev().find_map(|(message, text)| {
        let mut from = 0;
        loop {
            let start = from + text[from..].find(value)?;
            if is_passage(text, start..start + value.len()) {
                return Some((message, start..start + value.len()));
            }
            from = start + step;
        }
    })
}
