//! [`Notation::XmlParameters`](super::Notation::XmlParameters): each member between tags.
//!
//! A string has no quotes, so `12` could be a string or a number. Text is read as another kind of
//! value only if it looks like one and the schema lets that parameter be one. A string that would
//! be misread in this way can't be written.

use std::sync::Arc;

use serde_json::value::RawValue;

use super::{Enclosure, Until, escape};
use crate::collections::Map;
use crate::schema::Kind;

const END_TAG: &str = "</parameter>";
pub(crate) const END_OF_VALUE: &str = "\n</parameter>";
pub(crate) const END_OF_OBJECT: &str = "\n</function>";
const NUMBER: &str = r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?";

/// The kinds that each parameter can be, as [`Kind::bit`]s.
#[derive(Debug, Default)]
pub(crate) struct Kinds {
    pub declared: Map<Vec<u8>, u8>,
    pub undeclared: u8,
}

pub(crate) fn key() -> Enclosure {
    Enclosure {
        open: "\n<parameter=",
        close: ">",
        forbidden: r"[\x00-\x1f>]".into(),
    }
}

/// The strings of a parameter that can be any of `kinds`, with their closing tag: as templates
/// write it, and with no line break before it, as models sometimes do.
pub(crate) fn strings(kinds: u8) -> [Enclosure; 2] {
    let mut forbidden = END_TAG.to_owned();
    for kind in Kind::ALL.into_iter().filter(|kind| kinds & kind.bit() != 0) {
        forbidden += &match (kind, kind.words()) {
            (_, Some([json, python])) => format!("|^{json}$|^{python}$"),
            (Kind::Number, _) => format!("|^{NUMBER}$"),
            (Kind::Array, _) => r"|^\[".into(),
            (Kind::Object, _) => r"|^\{".into(),
            _ => String::new(),
        };
    }
    let on_its_line = format!(r"{forbidden}|\n$");
    [(END_OF_VALUE, forbidden), (END_TAG, on_its_line)].map(|(close, forbidden)| Enclosure {
        open: "",
        close,
        forbidden,
    })
}

#[derive(Clone, Debug)]
enum State {
    Start,
    /// In `<parameter=` or `</function>`.
    Tag,
    Key(Vec<u8>),
    /// At the line break after the key of a parameter with these kinds.
    BeforeValue(u8),
    Value(Value),
}

#[derive(Clone, Debug)]
pub(crate) struct Reader {
    kinds: Arc<Kinds>,
    state: State,
    has_member: bool,
}

impl Reader {
    pub fn new(kinds: Kinds) -> Self {
        Self {
            kinds: Arc::new(kinds),
            state: State::Start,
            has_member: false,
        }
    }

    /// Returns whether `byte` ends a value.
    pub fn push(&mut self, byte: u8, json: &mut Vec<u8>) -> bool {
        match (&mut self.state, byte) {
            (State::Start, _) => {
                json.push(b'{');
                self.state = State::Tag;
            }
            (State::Tag, b'=') => {
                json.extend(std::mem::replace(&mut self.has_member, true).then_some(b','));
                json.push(b'"');
                self.state = State::Key(Vec::new());
            }
            (State::Tag, b'>') => json.push(b'}'),
            (State::Tag, _) => {}
            (State::Key(key), b'>') => {
                json.extend(b"\":");
                let declared = self.kinds.declared.get(key);
                self.state = State::BeforeValue(*declared.unwrap_or(&self.kinds.undeclared));
            }
            (State::Key(key), _) => {
                key.push(byte);
                escape(byte, json);
            }
            (&mut State::BeforeValue(kinds), _) => self.state = State::Value(Value::new(kinds)),
            (State::Value(value), _) => {
                if value.push(byte, json) {
                    self.state = State::Tag;
                    return true;
                }
            }
        }
        false
    }
}

#[derive(Clone, Debug)]
enum Form {
    /// Text that may yet prove to be a number or a keyword.
    Undecided(Vec<u8>),
    String,
    Json,
    /// Within a string of a JSON value, where tags are mere text.
    JsonString {
        escaped: bool,
    },
}

#[derive(Clone, Debug)]
struct Value {
    kinds: u8,
    form: Form,
    end: Until,
    /// A line break is held back, since the last one belongs to the closing tag.
    holds_break: bool,
}

impl Value {
    fn new(kinds: u8) -> Self {
        Self {
            kinds,
            form: Form::Undecided(Vec::new()),
            end: Until::default(),
            holds_break: false,
        }
    }

    fn can_be(&self, kind: Kind) -> bool {
        self.kinds & kind.bit() != 0
    }

    /// Returns whether `byte` completes the closing tag.
    fn push(&mut self, byte: u8, json: &mut Vec<u8>) -> bool {
        if matches!(self.form, Form::JsonString { .. }) {
            self.add(byte, json);
            return false;
        }
        let mut end = self.end;
        let has_ended = end.push(END_TAG, byte, |byte| {
            if std::mem::replace(&mut self.holds_break, byte == b'\n') {
                self.add(b'\n', json);
            }
            if byte != b'\n' {
                self.add(byte, json);
            }
        });
        self.end = end;
        if has_ended {
            self.finish(json);
        }
        has_ended
    }

    fn add(&mut self, byte: u8, json: &mut Vec<u8>) {
        const LONGEST_WORD: usize = "false".len();
        let starts_json = match byte {
            b'[' => self.can_be(Kind::Array),
            b'{' => self.can_be(Kind::Object),
            _ => !self.can_be(Kind::String) && !byte.is_ascii_alphabetic(),
        };
        let may_be_word = self.kinds != Kind::String.bit();
        let may_be_number = self.can_be(Kind::Number) && b"0123456789+-.eE".contains(&byte);
        match &mut self.form {
            Form::Undecided(held) if held.is_empty() && starts_json => {
                json.push(byte);
                self.form = Form::Json;
            }
            Form::Undecided(held) => {
                held.push(byte);
                if !(may_be_word && held.len() <= LONGEST_WORD || may_be_number) {
                    open_string(held, json);
                    self.form = Form::String;
                }
            }
            Form::String => escape(byte, json),
            Form::Json | Form::JsonString { .. } => {
                json.push(byte);
                self.form = match (&self.form, byte) {
                    (Form::Json, b'"') | (Form::JsonString { escaped: true }, _) => {
                        Form::JsonString { escaped: false }
                    }
                    (Form::Json, _) | (_, b'"') => Form::Json,
                    _ => Form::JsonString {
                        escaped: byte == b'\\',
                    },
                };
            }
        }
    }

    fn finish(&self, json: &mut Vec<u8>) {
        match &self.form {
            Form::Undecided(held) => match self.as_scalar(held) {
                Some(scalar) => json.extend(scalar),
                None => {
                    open_string(held, json);
                    json.push(b'"');
                }
            },
            Form::String => json.push(b'"'),
            Form::Json | Form::JsonString { .. } => {}
        }
    }

    /// The JSON of `text`, if it is a number or keyword that the parameter can be.
    fn as_scalar<'a>(&self, text: &'a [u8]) -> Option<&'a [u8]> {
        if let ([b'-' | b'0'..=b'9', ..], [.., b'0'..=b'9']) = (text, text) {
            let is_number = serde_json::from_slice::<&RawValue>(text).is_ok();
            return (is_number && self.can_be(Kind::Number)).then_some(text);
        }
        let kinds = Kind::ALL.into_iter().filter(|&kind| self.can_be(kind));
        let mut spellings = kinds.filter_map(Kind::words);
        let found = spellings.find(|words| words.iter().any(|word| word.as_bytes() == text));
        found.map(|[json, _]| json.as_bytes())
    }
}

fn open_string(start: &[u8], json: &mut Vec<u8>) {
    json.push(b'"');
    start.iter().for_each(|&byte| escape(byte, json));
}
