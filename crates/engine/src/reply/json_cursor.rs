//! Follows valid JSON byte by byte, to know where in it the text is and which values were forced.

use tokenrail_grammar::Reader;

use crate::reply::confidence::Within;

#[derive(Clone, Debug)]
enum Place {
    Item(usize),
    /// The key as written, quotes included. Empty until the next key starts.
    Member(Vec<u8>),
}

/// An open array or object.
#[derive(Clone, Debug)]
struct Frame {
    place: Place,
    /// How many values had been listed as forced before it opened.
    listed: usize,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Lexeme {
    #[default]
    None,
    String {
        is_key: bool,
        escaped: bool,
    },
    Number,
    /// `true`, `false` or `null`, with this many bytes to go.
    Word(u8),
}

/// A string or number of which some has been written.
#[derive(Clone, Copy, Debug)]
pub(crate) struct OpenValue {
    /// Its bytes so far, without a quote.
    pub(crate) len: usize,
    /// What would end it, if it is a string.
    pub(crate) closing: Option<&'static str>,
}

/// A value is listed as forced if a guard wrote any of it or of its key, or ended it. Of a value
/// that was filled in whole only the outermost is listed, and of one cut short only the innermost.
#[derive(Clone, Debug, Default)]
pub(crate) struct Cursor {
    frames: Vec<Frame>,
    lexeme: Lexeme,
    /// The bytes of the open lexeme after its first.
    lexeme_len: usize,
    /// The nesting of an open value that is listed already.
    listed_at: Option<usize>,
    key_was_forced: bool,
    /// Whether a key has ended, and its value not begun.
    awaits_value: bool,
    /// JSON pointers.
    pub(crate) forced: Vec<String>,
    /// The probability of the token that is being pushed, if it is wanted. A scalar leaves it at 1.
    pub(crate) token: Option<f32>,
    /// Each scalar's pointer, with the product of those.
    pub(crate) confidence: Vec<(String, f32)>,
}

impl Cursor {
    /// How many arrays, objects and lexemes are open.
    pub(crate) fn depth(&self) -> usize {
        self.frames.len() + usize::from(self.lexeme != Lexeme::None)
    }

    pub(crate) fn is_in_string(&self) -> bool {
        matches!(self.lexeme, Lexeme::String { .. })
    }

    pub(crate) fn is_in_string_value(&self) -> bool {
        matches!(self.lexeme, Lexeme::String { is_key: false, .. })
    }

    /// Whether a key has begun, and its value not.
    pub(crate) fn is_in_key_or_after(&self) -> bool {
        self.awaits_value || self.is_in_string() && !self.is_in_string_value()
    }

    /// Whether the innermost array or object is an item of an array.
    pub(crate) fn is_item(&self) -> bool {
        matches!(
            self.frames[..],
            [
                ..,
                Frame {
                    place: Place::Item(_),
                    ..
                },
                _
            ]
        )
    }

    pub(crate) fn within(&self) -> Within {
        match self.lexeme {
            Lexeme::String { .. } => Within::String,
            Lexeme::Number => Within::Number,
            Lexeme::None | Lexeme::Word(_) => Within::Neither,
        }
    }

    /// The key whose value comes next.
    pub(crate) fn key_awaiting_value(&self) -> Option<String> {
        match &self.frames.last().filter(|_| self.awaits_value)?.place {
            Place::Member(key) => serde_json::from_slice(key).ok(),
            Place::Item(_) => None,
        }
    }

    /// With a `reader`, the model writes that one's notation.
    pub(crate) fn open_value(&self, reader: Option<&Reader>) -> Option<OpenValue> {
        let (len, closing) = match self.lexeme {
            Lexeme::Number => (self.lexeme_len + 1, None),
            Lexeme::String { is_key: false, .. } => (
                self.lexeme_len,
                Some(reader.map_or("\"", |it| it.end_of_string(self.frames.len()))),
            ),
            _ => return None,
        };
        (len > 0).then_some(OpenValue { len, closing })
    }

    pub(crate) fn push(&mut self, byte: u8, forced: bool) {
        self.lexeme_len += 1;
        if self.is_in_string_value() || matches!(self.lexeme, Lexeme::Number | Lexeme::Word(_)) {
            self.weigh();
        }
        match self.lexeme {
            Lexeme::None => self.push_between(byte, forced),
            Lexeme::String { is_key, escaped } => {
                self.lexeme = match byte {
                    b'"' if !escaped => Lexeme::None,
                    _ => Lexeme::String {
                        is_key,
                        escaped: byte == b'\\' && !escaped,
                    },
                };
                match is_key {
                    true => self.push_key(byte, forced),
                    false => self.touch(forced),
                }
            }
            Lexeme::Word(left) => {
                self.lexeme = match left {
                    1 => Lexeme::None,
                    _ => Lexeme::Word(left - 1),
                };
                self.touch(forced);
            }
            Lexeme::Number => {
                let goes_on = matches!(byte, b'0'..=b'9' | b'.' | b'e' | b'E' | b'+' | b'-');
                if !goes_on {
                    self.lexeme = Lexeme::None;
                }
                self.touch(forced);
                if !goes_on {
                    self.push_between(byte, forced);
                }
            }
        }
    }

    fn push_between(&mut self, byte: u8, forced: bool) {
        let place = self.frames.last_mut().map(|frame| &mut frame.place);
        match (byte, place) {
            (b' ' | b'\t' | b'\n' | b'\r' | b':', _) => {}
            (b',', Some(Place::Item(index))) => *index += 1,
            (b',', Some(Place::Member(key))) => key.clear(),
            (b']' | b'}', _) => {
                let listed = self.frames.pop().map(|frame| frame.listed);
                self.touch(forced && listed == Some(self.forced.len()));
            }
            (b'"', Some(Place::Member(key))) if key.is_empty() => {
                self.lexeme = Lexeme::String {
                    is_key: true,
                    escaped: false,
                };
                self.push_key(byte, forced);
            }
            _ => self.start_value(byte, forced),
        }
    }

    fn push_key(&mut self, byte: u8, forced: bool) {
        self.key_was_forced |= forced;
        self.awaits_value = self.lexeme == Lexeme::None;
        if let Some(Place::Member(key)) = self.frames.last_mut().map(|frame| &mut frame.place) {
            key.push(byte);
        }
    }

    fn start_value(&mut self, byte: u8, forced: bool) {
        if std::mem::take(&mut self.key_was_forced) || forced {
            self.list();
        }
        (self.lexeme_len, self.awaits_value) = (0, false);
        if self.token.is_some() && !matches!(byte, b'[' | b'{') {
            self.confidence.push((self.pointer(), 1.0));
            self.weigh();
        }
        let listed = self.forced.len();
        let mut open = |place| self.frames.push(Frame { place, listed });
        match byte {
            b'[' => open(Place::Item(0)),
            b'{' => open(Place::Member(Vec::new())),
            b't' | b'n' => self.lexeme = Lexeme::Word(3),
            b'f' => self.lexeme = Lexeme::Word(4),
            b'"' => {
                self.lexeme = Lexeme::String {
                    is_key: false,
                    escaped: false,
                }
            }
            _ => self.lexeme = Lexeme::Number,
        }
    }

    fn weigh(&mut self) {
        if let (Some(token), Some((_, scalar))) = (&mut self.token, self.confidence.last_mut()) {
            *scalar *= std::mem::replace(token, 1.0);
        }
    }

    /// Accounts for a byte of the current value, which may have been its last.
    fn touch(&mut self, forced: bool) {
        if forced {
            self.list();
        }
        if self.listed_at == Some(self.depth()) {
            self.listed_at = None;
        }
    }

    fn list(&mut self) {
        if self.listed_at.is_some() {
            return;
        }
        self.listed_at = Some(self.frames.len());
        self.forced.push(self.pointer());
    }

    /// To the value that is open, or has just ended.
    pub(crate) fn pointer(&self) -> String {
        let step = |frame: &Frame| match &frame.place {
            Place::Item(index) => format!("/{index}"),
            Place::Member(key) => {
                let key: String = serde_json::from_slice(key).unwrap_or_default();
                pointer_step(&key)
            }
        };
        self.frames.iter().map(step).collect()
    }
}

/// What a JSON pointer to an object gains to become one to this member of it.
pub(crate) fn pointer_step(key: &str) -> String {
    format!("/{}", key.replace('~', "~0").replace('/', "~1"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_what_was_cut_short_or_filled_in() {
        // Each `|` switches between the model's bytes and a guard's.
        let cases: [(&str, &[&str]); 10] = [
            (r#"{"a": "x\"}", "b": [1, true]}"#, &[]),
            (r#"{"a": "lo|","b":{"c":0},"d":[]}"#, &["/a", "/b", "/d"]),
            (r#"{"a": [1, [2, 3|]]}"#, &["/a/1/1"]),
            (r#"{"a": [true|]}"#, &["/a"]),
            (r#"{"a": [nu|ll]}"#, &["/a/0"]),
            (r#"{"a": "done"|}"#, &[""]),
            (r#"{"a/\u0062~": [{"c|d":0}]}"#, &["/a~1b~0/0/cd"]),
            (r#"{"a": "aaa|"|, "b": "own"}"#, &["/a"]),
            (r#"{"aaa|"|: "own", "b": 1}"#, &["/aaa"]),
            (r#"|{"a":[0]}"#, &[""]),
        ];
        for (text, expected) in cases {
            let mut cursor = Cursor::default();
            for (i, part) in text.split('|').enumerate() {
                part.bytes().for_each(|byte| cursor.push(byte, i % 2 == 1));
            }
            assert_eq!(cursor.forced, expected, "{text}");
            assert_eq!(cursor.depth(), 0, "{text}");
        }
    }
}
