//! [`Notation::Python`](super::Notation::Python): keyword arguments, whose values are literals.
//!
//! A string has either kind of quote. So a key, or an item that may not repeat, has two spellings,
//! which are called *twins*. Each is seen as soon as the other is written.

use serde_json::Value;

use super::{Enclosure, escape, spell};

/// What a keyword can't hold, beside control characters and spaces at its ends. It need not be an
/// identifier, since models copy names such as `from` or `user-id` as they are.
const NOT_IN_KEYWORD: &str = "=,(){\"'";

pub(crate) fn keyword() -> Enclosure {
    Enclosure {
        open: "",
        close: "=",
        forbidden: format!(r"^$|^ | $|[\x00-\x1f{NOT_IN_KEYWORD}]"),
    }
}

/// The text before the value of an argument, in quotes if its name can't be a [`keyword`].
pub(crate) fn spell_keyword(name: &str) -> String {
    let ends_it = |character: char| character < ' ' || NOT_IN_KEYWORD.contains(character);
    match name.is_empty() || name.trim_matches(' ') != name || name.contains(ends_it) {
        true => format!("{}=", Value::from(name)),
        false => format!("{name}="),
    }
}

/// The same string in the other quotes, if `text` is one that escapes only what it must.
pub(crate) fn twin(text: &[u8]) -> Option<Vec<u8>> {
    let &[own @ (b'"' | b'\''), ref inside @ .., _] = text else {
        return None;
    };
    let other = if own == b'"' { b'\'' } else { b'"' };
    let (mut twin, mut bytes) = (vec![other], inside.iter().copied());
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => match bytes.next()? {
                escaped if escaped == own => twin.push(own),
                escaped => twin.extend([b'\\', escaped]),
            },
            _ if byte == other => twin.extend([b'\\', other]),
            _ => twin.push(byte),
        }
    }
    twin.push(other);
    Some(twin)
}

/// Writes a call's arguments in [`Notation::Python`](super::Notation::Python), with its strings in
/// single quotes or else in double ones.
pub fn python_arguments(arguments: &Value, single_quotes: bool) -> String {
    let literal = |value| literal(value, single_quotes);
    let written = match arguments {
        Value::Object(members) => {
            list((members.iter()).map(|(name, value)| spell_keyword(name) + &literal(value)))
        }
        positional => literal(positional),
    };
    format!("({written})")
}

/// It recurses no deeper than a `Value`'s own `Clone` does.
fn literal(value: &Value, single_quotes: bool) -> String {
    let literal = |value: &Value| literal(value, single_quotes);
    match value {
        Value::Null => "None".into(),
        Value::Bool(true) => "True".into(),
        Value::Bool(false) => "False".into(),
        Value::Array(items) => format!("[{}]", list(items.iter().map(literal))),
        Value::Object(members) => {
            let member = |(name, value): (&String, _)| {
                format!("{}: {}", literal(&name.as_str().into()), literal(value))
            };
            format!("{{{}}}", list(members.iter().map(member)))
        }
        Value::Number(_) | Value::String(_) => {
            let json = value.to_string();
            let twin = twin(json.as_bytes()).filter(|_| single_quotes);
            twin.map_or(json, |twin| String::from_utf8_lossy(&twin).into_owned())
        }
    }
}

fn list(parts: impl Iterator<Item = String>) -> String {
    Vec::from_iter(parts).join(", ")
}

#[derive(Clone, Copy, Debug, Default)]
enum State {
    #[default]
    Between,
    BeforeKeyword,
    Keyword,
    /// With the quote that will end it.
    String(u8),
    Backslash(u8),
    /// The rest of `null`, for `None`.
    None(&'static [u8]),
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Reader {
    state: State,
    /// How many lists and dictionaries are open.
    depth: usize,
}

impl Reader {
    /// Whether every byte so far has been passed on.
    pub fn holds_nothing(&self) -> bool {
        !matches!(self.state, State::Backslash(_))
    }

    /// The quote of the string that is open.
    pub fn quote(&self) -> Option<u8> {
        match self.state {
            State::String(quote) | State::Backslash(quote) => Some(quote),
            _ => None,
        }
    }

    pub fn push(&mut self, byte: u8, json: &mut Vec<u8>) {
        self.state = match (self.state, byte) {
            (State::Between, _) | (State::BeforeKeyword, b')' | b'"') => self.between(byte, json),
            (State::BeforeKeyword, ..=b' ') => {
                json.push(byte);
                State::BeforeKeyword
            }
            (State::Keyword, b'=') => {
                json.extend(b"\":");
                State::Between
            }
            (State::BeforeKeyword | State::Keyword, _) => {
                json.extend(matches!(self.state, State::BeforeKeyword).then_some(b'"'));
                escape(byte, json);
                State::Keyword
            }
            (State::String(quote), b'\\') => State::Backslash(quote),
            (State::String(quote), _) if byte == quote => {
                json.push(b'"');
                State::Between
            }
            (State::String(_), _) => {
                escape(byte, json);
                self.state
            }
            (State::Backslash(quote), _) => {
                match byte {
                    b'\'' => json.push(byte),
                    b'x' => json.extend(b"\\u00"),
                    _ if b"\"\\bfnrtu".contains(&byte) => json.extend([b'\\', byte]),
                    // Python keeps a backslash that starts no escape, as in `\d`.
                    _ => json.extend([b'\\', b'\\', byte]),
                }
                State::String(quote)
            }
            (State::None(rest), _) => spell(rest, json).map_or(State::Between, State::None),
        };
    }

    fn between(&mut self, byte: u8, json: &mut Vec<u8>) -> State {
        if byte == b'N' {
            return spell(b"null", json).map_or(State::Between, State::None);
        }
        json.push(match byte {
            b'(' => b'{',
            b')' => b'}',
            b'=' => b':',
            b'\'' => b'"',
            b'T' | b'F' => byte.to_ascii_lowercase(),
            _ => byte,
        });
        match byte {
            b'"' | b'\'' => return State::String(byte),
            b'(' | b',' if self.depth == 0 => return State::BeforeKeyword,
            b'[' | b'{' => self.depth += 1,
            b']' | b'}' => self.depth = self.depth.saturating_sub(1),
            _ => {}
        }
        State::Between
    }
}
