//! Ways to write a JSON object other than JSON, in which some models give a call's arguments.
//!
//! A schema is lowered to the notation's own bytes, so masks hold there as they do for JSON, and a
//! [`Reader`] turns those bytes back into JSON. Both work from the [`Enclosure`]s defined here.

pub(crate) mod bare;
pub(crate) mod python;
pub(crate) mod xml;

use tokenrail_parts::Calling;

/// How an object is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Notation {
    /// `{"city": "Oslo", "days": 2}`
    Json,
    /// Gemma 4's `{city:<|"|>Oslo<|"|>,days:2}`, with keys in any order.
    BareKeys,
    /// Qwen3.5's `>\n<parameter=city>\nOslo\n</parameter>\n</function>`, where the first `>` ends
    /// the function's tag. Arrays and objects inside a parameter are JSON.
    XmlParameters,
    /// LFM2's `(city="Oslo", days=[1, None])`. Strings have either quote, and JSON's `true`, `false`
    /// and `null` are allowed beside Python's words.
    Python,
}

impl Notation {
    /// The text on both sides of a string, if a model may have a control token for it.
    pub fn quote(self) -> Option<&'static str> {
        (self == Self::BareKeys).then_some(bare::QUOTE)
    }
}

/// Characters written with no escapes, between two fixed ASCII texts.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Enclosure {
    pub open: &'static str,
    pub close: &'static str,
    /// A regex that finds what would make the characters read back as something else.
    pub forbidden: String,
}

impl Enclosure {
    pub fn spell(&self, text: &str) -> Vec<u8> {
        [self.open, text, self.close].concat().into_bytes()
    }
}

/// Turns one object in some [`Notation`] into JSON as it is written, in constant work for each
/// byte. It is meant for text that the object's rule has accepted, and checks nothing.
#[derive(Clone, Debug)]
pub struct Reader(pub(crate) Option<(Calling, Reading)>);

#[derive(Clone, Debug)]
pub(crate) enum Reading {
    Bare(bare::Reader),
    Python(python::Reader),
    Xml(xml::Reader),
}

impl Reader {
    /// Adds to `json` what `byte` makes certain. Returns true if it ends a member's value with no
    /// punctuation to show for it, as a closing tag after a number does.
    pub fn push(&mut self, byte: u8, json: &mut Vec<u8>) -> bool {
        let Some((part, reading)) = &mut self.0 else {
            json.push(byte);
            return false;
        };
        part.enter(|| {
            match reading {
                Reading::Bare(reader) => reader.push(byte, json),
                Reading::Python(reader) => reader.push(byte, json),
                Reading::Xml(reader) => return reader.push(byte, json),
            }
            false
        })
    }

    /// What would end the open string, which is inside this many objects and arrays.
    pub fn end_of_string(&self, depth: usize) -> &'static str {
        match self.0.as_ref().map(|(_, reading)| reading) {
            Some(Reading::Bare(_)) => bare::QUOTE,
            Some(Reading::Python(reader)) if reader.quote() == Some(b'\'') => "'",
            Some(Reading::Xml(_)) if depth == 1 => xml::END_OF_VALUE,
            _ => "\"",
        }
    }

    /// For an array inside a value in `notation`, unless that is JSON there.
    pub(crate) fn of_array(notation: Notation, part: Calling) -> Option<Self> {
        let reading = match notation {
            Notation::BareKeys => Reading::Bare(bare::Reader::default()),
            Notation::Python => Reading::Python(python::Reader::default()),
            Notation::Json | Notation::XmlParameters => return None,
        };
        Some(Self(Some((part, reading))))
    }

    /// Whether every byte so far has been passed on, as far as is known.
    pub(crate) fn holds_nothing(&self) -> bool {
        match self.0.as_ref().map(|(_, reading)| reading) {
            Some(Reading::Bare(reader)) => reader.holds_nothing(),
            Some(Reading::Python(reader)) => reader.holds_nothing(),
            Some(Reading::Xml(_)) => false,
            None => true,
        }
    }
}

/// Adds the first byte of `word` to `json`, and gives the rest if there is any.
fn spell(word: &'static [u8], json: &mut Vec<u8>) -> Option<&'static [u8]> {
    json.extend(word.first());
    word.get(1..).filter(|rest| !rest.is_empty())
}

/// Adds a byte of a string to `json`.
fn escape(byte: u8, json: &mut Vec<u8>) {
    match byte {
        b'"' | b'\\' => json.extend([b'\\', byte]),
        b'\n' => json.extend(b"\\n"),
        ..b' ' => json.extend(format!("\\u{byte:04x}").bytes()),
        _ => json.push(byte),
    }
}

/// Looks for a delimiter whose first byte comes only once in it.
#[derive(Clone, Copy, Debug, Default)]
struct Until {
    matched: usize,
}

impl Until {
    /// Gives `before` the bytes that prove to be no part of it, and says whether it is complete.
    fn push(&mut self, delimiter: &str, byte: u8, mut before: impl FnMut(u8)) -> bool {
        let delimiter = delimiter.as_bytes();
        if delimiter.get(self.matched) != Some(&byte) {
            let released = &delimiter[..std::mem::take(&mut self.matched)];
            released.iter().copied().for_each(&mut before);
        }
        match delimiter.get(self.matched) == Some(&byte) {
            true => self.matched += 1,
            false => before(byte),
        }
        self.matched == delimiter.len()
    }
}
