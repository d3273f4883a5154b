//! [`Notation::BareKeys`](super::Notation::BareKeys): JSON's shape, with no quotes round keys, no
//! escapes in strings and no whitespace.

use super::{Enclosure, Until, escape, spell};

pub(crate) const QUOTE: &str = "<|\"|>";

pub(crate) fn string() -> Enclosure {
    Enclosure {
        open: QUOTE,
        close: QUOTE,
        forbidden: regex_syntax::escape(QUOTE),
    }
}

pub(crate) fn key() -> Enclosure {
    Enclosure {
        open: "",
        close: ":",
        forbidden: r"^$|^ |[\x00-\x1f:{},<]".into(),
    }
}

/// For a declared name that can't be bare.
pub(crate) fn quoted_key() -> Enclosure {
    Enclosure {
        close: "<|\"|>:",
        ..string()
    }
}

#[derive(Clone, Copy, Debug, Default)]
enum State {
    #[default]
    Between,
    BeforeKey,
    Key,
    /// This many bytes of an opening quote are to come.
    Quote(usize),
    String(Until),
    /// The rest of `null`, for Python's `None`.
    None(&'static [u8]),
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Reader {
    state: State,
    /// The opening brackets that are not yet closed.
    open: Vec<u8>,
}

impl Reader {
    /// Whether every byte so far has been passed on.
    pub fn holds_nothing(&self) -> bool {
        !matches!(
            self.state,
            State::Quote(_) | State::String(Until { matched: 1.. })
        )
    }

    pub fn push(&mut self, byte: u8, json: &mut Vec<u8>) {
        self.state = match (self.state, byte) {
            (State::Between, _) | (State::BeforeKey, b'}' | b'<') => self.between(byte, json),
            (State::BeforeKey, _) => {
                json.push(b'"');
                escape(byte, json);
                State::Key
            }
            (State::Key, b':') => {
                json.extend(b"\":");
                State::Between
            }
            (State::Key, _) => {
                escape(byte, json);
                State::Key
            }
            (State::Quote(1), _) => State::String(Until::default()),
            (State::Quote(left), _) => State::Quote(left - 1),
            (State::String(mut until), _) => match until.push(QUOTE, byte, |b| escape(b, json)) {
                true => {
                    json.push(b'"');
                    State::Between
                }
                false => State::String(until),
            },
            (State::None(rest), _) => spell(rest, json).map_or(State::Between, State::None),
        };
    }

    fn between(&mut self, byte: u8, json: &mut Vec<u8>) -> State {
        match byte {
            b'<' => {
                json.push(b'"');
                return State::Quote(QUOTE.len() - 1);
            }
            b'N' => return spell(b"null", json).map_or(State::Between, State::None),
            b'{' | b'[' => self.open.push(byte),
            b'}' | b']' => drop(self.open.pop()),
            _ => {}
        }
        json.push(byte);
        match (byte, self.open.last()) {
            (b'{' | b',', Some(b'{')) => State::BeforeKey,
            _ => State::Between,
        }
    }
}
