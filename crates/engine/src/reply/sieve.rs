//! Takes out of an answer the members that turn out to be absent, before anyone sees them.
//!
//! A member is held back from its comma until its value shows what it is. The model goes on from
//! what it wrote, so nothing is run again.
//!
//! A string's *doubt* is the probability that the model gave null in its place, over that of its
//! first token. The thresholds are those that did best on the tuning half of the accuracy benchmark.

use std::sync::Arc;

use crate::constraint::shapes::{Member, Shape, Shapes};
use crate::reply::confidence::Odds;
use crate::reply::json_cursor::Cursor;
use crate::reply::quotes::Sources;

/// The most doubt that is borne in a passage of the conversation, in one that an earlier member of
/// the object has too, and in any other string.
const OF_A_PASSAGE: f32 = 0.1;
const OF_A_REPEAT: f32 = 0.01;
const OF_ANY_OTHER: f32 = 0.002;
/// A model is as doubtful when it is asked to make things up. So doubt counts only in an answer
/// that has this many passages, which shows that it is taken from the conversation.
const PASSAGES_OF_AN_EXTRACT: usize = 2;
/// A longer string is the model's own writing, such as a summary, and is not held back.
const LONGEST_INVENTION: usize = 80;

#[derive(Debug)]
pub(crate) struct Sieve {
    shapes: Arc<Shapes>,
    sources: Arc<Sources>,
    /// A value that was read off an image is in no text, so then nothing is doubted.
    has_images: bool,
    cursor: Cursor,
    open: Vec<Open>,
    /// What has not been let through, but for the open value.
    held: Vec<u8>,
    /// The open string or null, and its member while it is being held.
    value: Vec<u8>,
    on_trial: Option<Member>,
    doubt: f32,
    passages: usize,
    taken_out: Vec<Doubtful>,
}

/// An array or object.
#[derive(Debug, Default)]
struct Open {
    shape: Option<usize>,
    /// Whether it is an object with members that its shape knows.
    is_sifted: bool,
    /// Whether any of its members has been let through.
    has_members: bool,
    passages: Vec<String>,
    /// The doubtful members, which wait for its end.
    waiting: Vec<Doubtful>,
}

#[derive(Debug)]
struct Doubtful {
    pointer: String,
    is_required: bool,
    /// With its comma, if it had one, and its colon.
    key: Vec<u8>,
    value: Vec<u8>,
}

impl Sieve {
    pub(crate) fn new(shapes: Arc<Shapes>, sources: Arc<Sources>, has_images: bool) -> Self {
        Self {
            shapes,
            sources,
            has_images,
            cursor: Cursor::default(),
            open: Vec::new(),
            held: Vec::new(),
            value: Vec::new(),
            on_trial: None,
            doubt: 0.0,
            passages: 0,
            taken_out: Vec::new(),
        }
    }

    /// Pointers to the values that the model finished and that the answer lacks, each with its text
    /// if it had any. An answer that is cut off also lacks those that were waiting.
    pub(crate) fn absent(&self) -> impl Iterator<Item = (&str, Option<String>)> {
        let waiting = self.open.iter().flat_map(|open| &open.waiting);
        let all = self.taken_out.iter().chain(waiting);
        all.map(|it| (it.pointer.as_str(), serde_json::from_slice(&it.value).ok()))
    }

    fn shape(&self) -> Option<&Shape> {
        self.shapes.get(self.open.last()?.shape?)
    }

    fn member_due(&self) -> Option<Member> {
        let key = self.cursor.key_awaiting_value()?;
        self.shape()?.members.get(&key).copied()
    }

    fn is_at_first_token(&self) -> bool {
        self.on_trial.is_some() && self.value == b"\""
    }

    /// Whether the next token bears on a string's doubt.
    pub(crate) fn wants_odds(&self) -> bool {
        let is_doubted = |member: Member| member.may_be_absent() && member.is_free_text;
        !self.has_images && (self.is_at_first_token() || self.member_due().is_some_and(is_doubted))
    }

    /// Notes what the model made of a token that is about to be pushed.
    pub(crate) fn weigh(&mut self, token: &[u8], odds: &Odds<'_>) {
        if self.is_at_first_token() {
            self.doubt /= (odds.share(&|bytes| Some(bytes == token))).max(f32::MIN_POSITIVE);
        } else if self.wants_odds() {
            self.doubt = odds.of_absence();
        }
    }

    /// Takes a byte that the model wrote, and adds to `out` whatever is then sure to stay.
    pub(crate) fn push(&mut self, byte: u8, out: &mut Vec<u8>) {
        let (due, is_between) = (self.member_due(), !self.cursor.is_in_string());
        let is_in_value = self.on_trial.is_some() || self.cursor.is_in_string_value();
        self.cursor.push(byte, false);
        if is_in_value {
            return self.push_value(byte, out);
        }
        let is_sifted = self.open.last().is_some_and(|open| open.is_sifted);
        if is_sifted && (self.cursor.is_in_key_or_after() || b" \t\r\n,".contains(&byte)) {
            return self.held.push(byte);
        }
        self.value = vec![byte];
        self.on_trial = due
            .filter(Member::may_be_absent)
            .filter(|member| match byte {
                b'n' => member.null_is_absence,
                b'"' => member.is_quote || member.is_free_text && self.doubt > 0.0,
                _ => false,
            });
        if self.on_trial.is_some() {
            return;
        }
        self.doubt = 0.0;
        let held = std::mem::take(&mut self.held);
        match byte {
            _ if due.is_some() => self.write_key(&held, out),
            b']' | b'}' if is_between => {
                self.leave(out);
                out.extend(held);
            }
            // A key that the schema doesn't list.
            _ if !held.is_empty() => self.write_key(&held, out),
            _ => {}
        }
        out.push(byte);
        if is_between && matches!(byte, b'[' | b'{') {
            self.enter(due, byte == b'{');
        }
    }

    fn push_value(&mut self, byte: u8, out: &mut Vec<u8>) {
        match self.on_trial {
            None => out.push(byte),
            Some(member) if !member.is_quote && self.value.len() > LONGEST_INVENTION => {
                self.acquit(out);
                out.push(byte);
            }
            Some(_) => {}
        }
        self.value.push(byte);
        if self.cursor.depth() == self.open.len() {
            self.end_value(out);
        }
    }

    /// Decides on a whole null or string.
    fn end_value(&mut self, out: &mut Vec<u8>) {
        let (sources, doubt) = (Arc::clone(&self.sources), std::mem::take(&mut self.doubt));
        let text = serde_json::from_slice::<String>(&self.value).ok();
        let is_quote = self.on_trial.is_some_and(|member| member.is_quote);
        let passage = text.as_ref().and_then(|text| {
            let spelt_out = || sources.spelt_out(text).filter(|_| is_quote);
            sources.passage(text).or_else(spelt_out)
        });
        self.passages += usize::from(passage.is_some());
        let Some(open) = self.open.last_mut() else {
            return;
        };
        let is_believed = match passage {
            Some(it) if open.passages.iter().any(|own| own == it) => doubt < OF_A_REPEAT,
            Some(_) => doubt < OF_A_PASSAGE,
            None => doubt < OF_ANY_OTHER,
        };
        (open.passages).extend(passage.filter(|_| is_believed).map(str::to_owned));
        let Some(member) = self.on_trial else {
            return;
        };
        let is_absent = text.is_none() || member.is_quote && passage.is_none();
        if is_believed && !is_absent {
            if member.is_quote {
                self.value = serde_json::to_vec(&passage).unwrap_or_default();
            }
            return self.acquit(out);
        }
        self.on_trial = None;
        let doubtful = Doubtful {
            pointer: self.cursor.pointer(),
            is_required: member.is_required,
            key: std::mem::take(&mut self.held),
            value: std::mem::take(&mut self.value),
        };
        match is_absent || member.is_quote || self.passages >= PASSAGES_OF_AN_EXTRACT {
            true => self.take_out(doubtful, out),
            false => open.waiting.push(doubtful),
        }
    }

    fn acquit(&mut self, out: &mut Vec<u8>) {
        let key = std::mem::take(&mut self.held);
        self.write_key(&key, out);
        out.extend(&self.value);
        self.on_trial = None;
    }

    fn take_out(&mut self, member: Doubtful, out: &mut Vec<u8>) {
        if member.is_required {
            self.write_key(&member.key, out);
            out.extend(b"null");
        }
        self.taken_out.push(member);
    }

    /// Writes all that comes before a member's value, with a comma if it now needs one.
    fn write_key(&mut self, key: &[u8], out: &mut Vec<u8>) {
        let has_members = |open: &mut Open| std::mem::replace(&mut open.has_members, true);
        let follows = self.open.last_mut().is_some_and(has_members);
        match (key.trim_ascii_start().strip_prefix(b","), follows) {
            (Some(rest), false) => out.extend(rest.strip_prefix(b" ").unwrap_or(rest)),
            (None, true) => out.extend([b",", key].concat()),
            _ => out.extend(key),
        }
    }

    fn enter(&mut self, member: Option<Member>, is_object: bool) {
        let shape = match self.open.is_empty() {
            true => Some(0),
            false if self.cursor.is_item() => self.shape().and_then(|shape| shape.item),
            false => member.map(|member| member.shape),
        };
        let known = shape.and_then(|shape| self.shapes.get(shape));
        self.open.push(Open {
            shape,
            is_sifted: is_object && known.is_some_and(|shape| !shape.members.is_empty()),
            ..Open::default()
        });
    }

    fn leave(&mut self, out: &mut Vec<u8>) {
        let waiting = (self.open.last_mut()).map(|open| std::mem::take(&mut open.waiting));
        for member in waiting.into_iter().flatten() {
            if self.passages >= PASSAGES_OF_AN_EXTRACT {
                self.take_out(member, out);
            } else {
                self.write_key(&member.key, out);
                out.extend(member.value);
            }
        }
        self.open.pop();
    }
}
