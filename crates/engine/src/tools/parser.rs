//! Reads calls as they are generated, in constant work for each byte.
//!
//! The text has been through the masks, so it is known to follow the syntax. The parser only has to
//! find where names and arguments begin and end.

use serde_json::value::RawValue;
use tokenrail_text::Utf8Stream;

use super::Syntax;
use crate::hash::Hash;
use crate::outcome::{Event, ToolCall};

#[derive(Debug)]
enum State {
    /// The text since the last call, without whitespace.
    BeforeName(Vec<u8>),
    Name(Vec<u8>),
    /// How many more bytes of `after_name` are to come, not counting whitespace.
    AfterName(usize),
    Arguments(Nesting),
}

#[derive(Debug)]
struct Call {
    id: String,
    name: String,
    arguments: String,
    whole: bool,
}

#[derive(Debug)]
pub(crate) struct CallParser {
    before_name: Vec<u8>,
    after_name: Vec<u8>,
    ids: Hash,
    state: State,
    calls: Vec<Call>,
    characters: Utf8Stream,
}

impl CallParser {
    /// The calls' ids are derived from `ids`.
    pub(crate) fn new(syntax: &Syntax, ids: Hash) -> Self {
        let visible = |piece: &str| piece.bytes().filter(|b| !b.is_ascii_whitespace()).collect();
        Self {
            before_name: visible(syntax.before_name),
            after_name: visible(syntax.after_name),
            ids,
            state: State::BeforeName(Vec::new()),
            calls: Vec::new(),
            characters: Utf8Stream::default(),
        }
    }

    pub(crate) fn push(&mut self, bytes: &[u8], events: &mut Vec<Event>) {
        let mut arguments = Vec::new();
        for &byte in bytes {
            match &mut self.state {
                State::Arguments(nesting) if nesting.depth > 0 || !byte.is_ascii_whitespace() => {
                    arguments.push(byte);
                    if nesting.closes(byte) {
                        self.add_arguments(&std::mem::take(&mut arguments), true, events);
                        self.state = State::BeforeName(Vec::new());
                    }
                }
                State::Arguments(_) => {}
                _ if byte.is_ascii_whitespace() => {}
                State::BeforeName(seen) => {
                    seen.push(byte);
                    if seen.ends_with(&self.before_name) {
                        self.state = State::Name(Vec::new());
                    }
                }
                State::Name(name) if self.after_name.first() != Some(&byte) => name.push(byte),
                State::Name(name) => {
                    let name = String::from_utf8_lossy(name).into_owned();
                    self.begin_call(name, events);
                    self.skip(self.after_name.len() - 1);
                }
                &mut State::AfterName(left) => self.skip(left - 1),
            }
        }
        self.add_arguments(&arguments, false, events);
    }

    /// The calls whose arguments are complete.
    pub(crate) fn whole_calls(&self) -> Vec<ToolCall> {
        let whole = self.calls.iter().filter(|call| call.whole);
        let calls = whole.filter_map(|call| {
            Some(ToolCall {
                id: call.id.clone(),
                name: call.name.clone(),
                arguments: RawValue::from_string(call.arguments.clone()).ok()?,
            })
        });
        calls.collect()
    }

    fn skip(&mut self, left: usize) {
        self.state = match left {
            0 => State::Arguments(Nesting::default()),
            _ => State::AfterName(left),
        };
    }

    fn begin_call(&mut self, name: String, events: &mut Vec<Event>) {
        let index = self.calls.len();
        // Nine letters and digits: the one form that every template accepts (Mistral's insists).
        let id = format!("{:09x}", self.ids.add(&[index as u32, 0]).0 >> 28);
        events.push(Event::ToolCall {
            index,
            id: Some(id.clone()),
            name: Some(name.clone()),
            arguments: String::new(),
        });
        self.calls.push(Call {
            id,
            name,
            arguments: String::new(),
            whole: false,
        });
    }

    fn add_arguments(&mut self, bytes: &[u8], whole: bool, events: &mut Vec<Event>) {
        let (text, count) = (self.characters.push(bytes), self.calls.len());
        if let Some(call) = self.calls.last_mut().filter(|_| !text.is_empty()) {
            call.arguments.push_str(&text);
            call.whole = whole;
            events.push(Event::ToolCall {
                index: count - 1,
                id: None,
                name: None,
                arguments: text,
            });
        }
    }
}

/// Follows a JSON object to its closing brace.
#[derive(Debug, Default)]
struct Nesting {
    depth: usize,
    in_string: bool,
    escaped: bool,
}

impl Nesting {
    fn closes(&mut self, byte: u8) -> bool {
        match byte {
            _ if self.escaped => self.escaped = false,
            b'\\' => self.escaped = true,
            b'"' => self.in_string = !self.in_string,
            b'{' if !self.in_string => self.depth += 1,
            b'}' if !self.in_string => {
                self.depth = self.depth.saturating_sub(1);
                return self.depth == 0;
            }
            _ => {}
        }
        false
    }
}
