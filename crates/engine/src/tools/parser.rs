//! Reads calls as they are generated, in constant work for each byte.
//!
//! The text has been through the masks, so it is known to follow the syntax. The parser only has to
//! find where names and arguments begin and end.

use std::sync::Arc;

use serde_json::value::RawValue;
use tokenrail_grammar::Reader;
use tokenrail_text::Utf8Stream;

use super::Readers;
use super::definition::NAME_PUNCTUATION;
use super::syntax::{Syntax, plain_id};
use crate::hash::Hash;
use crate::reply::json_cursor::{Cursor, OpenValue};
use crate::reply::outcome::{Event, ToolCall};

/// A model may mean to make one call twice, as for two dice. So many are a loop.
const SAME_CALLS_IN_A_LOOP: usize = 3;

#[derive(Clone, Debug)]
enum State {
    /// The text since the last call, without whitespace.
    BeforeName(Vec<u8>),
    Name(Vec<u8>),
    /// In `after_name`, which holds no brace and is followed by JSON.
    AfterName,
    Arguments,
}

#[derive(Clone, Debug)]
struct Call {
    id: String,
    name: String,
    /// Whether a guard had a hand in the name.
    made_up: bool,
    arguments: String,
    /// The arguments without the whitespace between their parts.
    compact: Vec<u8>,
    /// Whether it is whole, and an earlier call is the same.
    is_repeat: bool,
    /// The probability of the tokens that led up to its arguments.
    lead: f32,
    reader: Reader,
    cursor: Cursor,
}

impl Call {
    fn is_forced(&self) -> bool {
        self.made_up || !self.cursor.forced.is_empty()
    }
}

#[derive(Default)]
pub(crate) struct WholeCalls {
    pub(crate) given: Vec<ToolCall>,
    pub(crate) withheld: Vec<ToolCall>,
    /// To what was forced, in both lists as one.
    pub(crate) pointers: Vec<String>,
    pub(crate) confidence: Vec<(String, f32)>,
}

#[derive(Clone, Debug)]
pub(crate) struct CallParser {
    /// Whether a call that a guard had a hand in is given out like any other.
    pub(crate) gives_forced: bool,
    pub(crate) minds_repeats: bool,
    /// Whether the model is making one call again and again.
    pub(crate) is_looping: bool,
    /// The probability of the tokens since the last call, or since the trigger began.
    pub(crate) lead: f32,
    /// That of the last token, if it is wanted.
    token: Option<f32>,
    /// Whether the rest is kept from the stream.
    is_silent: bool,
    /// What comes before the first name and before a later one, without whitespace.
    before_names: [Vec<u8>; 2],
    has_after_name: bool,
    readers: Arc<Readers>,
    ids: Hash,
    state: State,
    calls: Vec<Call>,
    characters: Utf8Stream,
    /// Bytes of arguments that have not been given out yet.
    pending: Vec<u8>,
}

impl CallParser {
    /// The calls' ids are derived from `ids`.
    pub(crate) fn new(syntax: &Syntax, readers: Arc<Readers>, ids: Hash) -> Self {
        let before_name = |lead: &str| {
            let text = lead.bytes().chain(syntax.before_name.bytes());
            text.filter(|byte| !byte.is_ascii_whitespace()).collect()
        };
        Self {
            gives_forced: false,
            minds_repeats: false,
            is_looping: false,
            lead: 1.0,
            token: None,
            is_silent: false,
            before_names: [syntax.open, syntax.separator.unwrap_or_default()].map(before_name),
            has_after_name: !syntax.after_name.is_empty(),
            readers,
            ids,
            state: State::BeforeName(Vec::new()),
            calls: Vec::new(),
            characters: Utf8Stream::default(),
            pending: Vec::new(),
        }
    }

    /// The nesting within the current call's arguments.
    pub(crate) fn depth(&self) -> usize {
        self.cursor().map_or(0, Cursor::depth)
    }

    /// Follows the current call's arguments.
    pub(crate) fn cursor(&self) -> Option<&Cursor> {
        self.calls.last().map(|call| &call.cursor)
    }

    pub(crate) fn open_value(&self) -> Option<OpenValue> {
        let call = self.calls.last()?;
        call.cursor.open_value(Some(&call.reader))
    }

    /// Notes the probability of the token that is about to be pushed.
    pub(crate) fn weigh(&mut self, probability: f32) {
        self.lead *= probability;
        self.token = Some(probability);
        if let Some(call) = self.calls.last_mut() {
            call.cursor.token = self.token;
        }
    }

    pub(crate) fn push(&mut self, byte: u8, forced: bool, events: &mut Vec<Event>) {
        let ends_name = matches!(&self.state, State::Name(name) if !name.is_empty());
        if byte.is_ascii_whitespace() && self.depth() == 0 && !ends_name {
            return;
        }
        match &mut self.state {
            State::BeforeName(seen) => {
                seen.push(byte);
                if seen.ends_with(&self.before_names[usize::from(!self.calls.is_empty())]) {
                    self.state = State::Name(Vec::new());
                }
            }
            State::Name(name) if is_in_name(byte) => name.push(byte),
            State::Name(name) => {
                let name = String::from_utf8_lossy(name).into_owned();
                self.begin_call(name, forced);
                self.state = State::AfterName;
                self.push(byte, forced, events);
            }
            State::AfterName if self.has_after_name && byte != b'{' => {}
            State::AfterName => {
                self.state = State::Arguments;
                self.push(byte, forced, events);
            }
            State::Arguments => {
                if let Some(call) = self.calls.last_mut() {
                    let start = self.pending.len();
                    let ends_value = call.reader.push(byte, &mut self.pending);
                    // A space ends a number, so that what is forced later isn't laid at its door.
                    let json = self.pending[start..].iter().copied();
                    for byte in json.chain(ends_value.then_some(b' ')) {
                        call.cursor.push(byte, forced);
                        if call.cursor.is_in_string() || !byte.is_ascii_whitespace() {
                            call.compact.push(byte);
                        }
                    }
                }
                if self.depth() == 0 {
                    self.flush(forced, events);
                    self.count_repeats();
                    self.lead = 1.0;
                    self.state = State::BeforeName(Vec::new());
                }
            }
        }
    }

    /// Gives out the arguments read since the last time. A call's name waits for the first of them,
    /// since clients read none at all as `{}`.
    pub(crate) fn flush(&mut self, forced: bool, events: &mut Vec<Event>) {
        let (text, count) = (self.characters.push(&self.pending), self.calls.len());
        self.pending.clear();
        let Some(call) = self.calls.last_mut().filter(|_| !text.is_empty()) else {
            return;
        };
        let is_first = call.arguments.is_empty();
        call.arguments.push_str(&text);
        self.is_silent |= !self.gives_forced && (forced || call.is_forced());
        if !self.is_silent {
            events.push(Event::ToolCall {
                index: count - 1,
                id: is_first.then(|| call.id.clone()),
                name: is_first.then(|| call.name.clone()),
                arguments: text,
            });
        }
    }

    fn count_repeats(&mut self) {
        if let Some((last, earlier)) = self.calls.split_last_mut().filter(|_| self.minds_repeats) {
            let is_same = |call: &&Call| call.name == last.name && call.compact == last.compact;
            let count = 1 + earlier.iter().filter(is_same).count();
            last.is_repeat = count > 1;
            self.is_looping |= count >= SAME_CALLS_IN_A_LOOP;
        }
    }

    /// The calls whose arguments are complete, without the repeats of a loop.
    pub(crate) fn whole_calls(&self) -> WholeCalls {
        let (mut whole, mut follows_a_gap) = (WholeCalls::default(), false);
        for call in &self.calls {
            if self.is_looping && call.is_repeat {
                follows_a_gap = true;
                continue;
            }
            let index = whole.given.len() + whole.withheld.len();
            let Ok(arguments) = RawValue::from_string(call.arguments.clone()) else {
                break;
            };
            // Without the calls before it, a call may do something else than the model meant.
            if call.made_up || follows_a_gap {
                whole.pointers.push(format!("/{index}"));
            } else {
                let pointers = call.cursor.forced.iter();
                (whole.pointers).extend(pointers.map(|rest| format!("/{index}/arguments{rest}")));
            }
            let values = &call.cursor.confidence;
            let all = (values.iter()).fold(call.lead, |all, (_, one)| all * one);
            whole.confidence.push((format!("/{index}"), all));
            let each = values.iter();
            (whole.confidence)
                .extend(each.map(|(rest, p)| (format!("/{index}/arguments{rest}"), *p)));
            let list = match self.gives_forced || whole.pointers.is_empty() {
                true => &mut whole.given,
                false => &mut whole.withheld,
            };
            list.push(ToolCall {
                id: call.id.clone(),
                name: call.name.clone(),
                arguments,
            });
        }
        whole
    }

    fn begin_call(&mut self, name: String, made_up: bool) {
        let Some(reader) = self.readers.get(&name).cloned() else {
            return;
        };
        let index = self.calls.len();
        let id = plain_id(self.ids.add(&[index as u32, 0]));
        let mut cursor = Cursor::default();
        cursor.token = self.token.map(|_| 1.0);
        self.calls.push(Call {
            id,
            name,
            made_up,
            arguments: String::new(),
            compact: Vec::new(),
            is_repeat: false,
            lead: self.lead,
            reader,
            cursor,
        });
    }
}

fn is_in_name(byte: u8) -> bool {
    !byte.is_ascii() || byte.is_ascii_alphanumeric() || NAME_PUNCTUATION.contains(char::from(byte))
}
