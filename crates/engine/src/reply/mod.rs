//! Sorts the text of a reply into answer and calls.

pub(crate) mod channels;
pub(crate) mod confidence;
pub(crate) mod json_cursor;
pub(crate) mod outcome;
pub(crate) mod quotes;
pub(crate) mod reasoning;
pub(crate) mod remarks;
pub(crate) mod search;
pub(crate) mod sieve;
pub(crate) mod token_notes;

use std::borrow::Cow;

use serde_json::Map;
use serde_json::value::RawValue;
use tokenrail_grammar::Notation;
use tokenrail_text::Utf8Stream;

use crate::constraint::Answer;
use crate::decode::draft::Situation;
use crate::reply::confidence::{Odds, Within};
use crate::reply::json_cursor::Cursor;
use crate::reply::outcome::{Event, FinishReason, Outcome, ToolCall, Usage};
use crate::reply::remarks::Remarks;
use crate::reply::search::Search;
use crate::tools::{CallParser, Calls, Syntax};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Phase {
    /// Any text, until a stop string or the trigger.
    Free,
    /// Constrained text that is not known to be calls.
    Answer,
    Calls,
    /// A stop string has been written.
    Stopped,
}

/// What to add to `text` before another paragraph.
fn paragraph_break(text: &str) -> String {
    let is_due = !text.is_empty() && !text.ends_with("\n\n");
    if is_due { "\n\n" } else { "" }.to_owned()
}

#[derive(Clone, Debug)]
pub(crate) struct Reply {
    pub(crate) phase: Phase,
    search: Search,
    trigger: &'static str,
    parser: CallParser,
    notation: Notation,
    /// Follows an answer that is JSON.
    cursor: Option<Cursor>,
    pub(crate) remarks: Option<Remarks>,
    characters: Utf8Stream,
    text: String,
    /// How much of the text has been given out as events.
    sent: usize,
    stop: Option<String>,
    /// Whether to drop whitespace before the answer, which only parts it from the reasoning.
    pub(crate) trim_start: bool,
    /// The least JSON nesting since the last push began.
    pub(crate) least_depth: usize,
    /// If the last push ended a stray tag, how many bytes there have been since the tag's start.
    /// They are left out of the text.
    pub(crate) strayed: Option<usize>,
}

impl Reply {
    pub(crate) fn new(
        answer: Option<&Answer>,
        calls: Option<&Calls>,
        stops: &[String],
        stray: &[String],
        parser: CallParser,
    ) -> Self {
        let syntax = calls.map_or(Syntax::GENERIC, |calls| calls.syntax);
        let is_anchored = syntax.bare || syntax.has_channels || answer.is_some();
        let trigger = calls.map(|_| (syntax.trigger, is_anchored));
        Self {
            phase: match answer {
                _ if calls.is_some_and(|calls| calls.required) => Phase::Calls,
                Some(_) => Phase::Answer,
                None => Phase::Free,
            },
            search: Search::new(trigger, stops.iter().map(String::as_str)).with_stray(stray),
            trigger: syntax.trigger,
            stop: None,
            parser,
            notation: syntax.notation,
            cursor: answer.and_then(Answer::schema).map(|_| Cursor::default()),
            remarks: None,
            characters: Utf8Stream::default(),
            text: String::new(),
            sent: 0,
            trim_start: false,
            least_depth: 0,
            strayed: None,
        }
    }

    pub(crate) fn is_constrained(&self) -> bool {
        matches!(self.phase, Phase::Answer | Phase::Calls)
    }

    pub(crate) fn is_blank(&self) -> bool {
        self.text.trim_ascii().is_empty()
    }

    pub(crate) fn whole_calls(&self) -> Vec<ToolCall> {
        self.parser.whole_calls().given
    }

    pub(crate) fn repeats_a_call(&self) -> bool {
        self.parser.is_looping
    }

    /// Whether this text would be a tag of the call syntax here, and not part of a value.
    pub(crate) fn reads_as_tag(&self, text: &[u8]) -> bool {
        let is_quote = self
            .notation
            .quote()
            .is_some_and(|quote| quote.as_bytes() == text);
        let may_start_calls = self.search.has_trigger && self.text.is_empty();
        match self.phase {
            Phase::Calls => self.depth() == 0 || is_quote,
            _ => self.depth() == 0 && may_start_calls,
        }
    }

    /// What a draft has to go on from.
    pub(crate) fn situation(&self) -> Situation {
        let (trigger, written) = (self.trigger, self.search.trigger_progress());
        match (self.phase, &self.cursor) {
            (Phase::Calls, _) => Situation::Json(self.parser.open_value()),
            (Phase::Answer, Some(cursor)) => Situation::Json(cursor.open_value(None)),
            (Phase::Answer, None) => Situation::Pattern,
            // In the midst of text, one byte of a trigger is most likely something else.
            _ if written > usize::from(!self.text.is_empty()) => {
                Situation::Trigger { trigger, written }
            }
            _ => Situation::Free,
        }
    }

    /// How deep the text is in JSON values.
    pub(crate) fn depth(&self) -> usize {
        self.cursor.as_ref().map_or(0, Cursor::depth) + self.parser.depth()
    }

    /// What the constraint would have to accept for these bytes to be added: all of them, none of
    /// them, or the trigger that they complete and what follows it.
    pub(crate) fn constrained_part<'a>(&self, bytes: &'a [u8]) -> Option<Cow<'a, [u8]>> {
        if self.is_constrained() {
            return Some(bytes.into());
        }
        let found = self.search.peek(bytes).filter(|found| found.is_trigger)?;
        Some(
            [self.trigger.as_bytes(), &bytes[found.end..]]
                .concat()
                .into(),
        )
    }

    /// Whether taking members out has left a whole answer something other than JSON.
    pub(crate) fn is_spoilt(&self) -> bool {
        let is_sifted = self.remarks.as_ref().is_some_and(|it| it.sieve.is_some());
        is_sifted
            && self.phase == Phase::Answer
            && RawValue::from_string(self.text.clone()).is_err()
    }

    pub(crate) fn is_weighed(&self) -> bool {
        self.remarks.as_ref().is_some_and(|it| it.is_weighed)
    }

    /// Whether [`Self::weigh`] needs the logits of the next position.
    pub(crate) fn wants_odds(&self) -> bool {
        self.remarks.as_ref().is_some_and(Remarks::wants_odds)
    }

    /// Notes what the model made of a token that is about to be pushed.
    pub(crate) fn weigh(&mut self, token: &[u8], odds: &Odds<'_>) {
        let Some(remarks) = &mut self.remarks else {
            return;
        };
        let probability = remarks.part.enter(|| {
            (remarks.sieve.iter_mut()).for_each(|sieve| sieve.weigh(token, odds));
            let in_call = self.parser.cursor().filter(|_| self.phase == Phase::Calls);
            let within = in_call.or(self.cursor.as_ref()).map(Cursor::within);
            let within = within.unwrap_or(Within::Neither);
            remarks.is_weighed.then(|| odds.of_meaning(token, within))
        });
        if let Some(probability) = probability {
            self.note_probability(probability);
        }
    }

    fn note_probability(&mut self, probability: f32) {
        self.parser.weigh(probability);
        if let Some(cursor) = &mut self.cursor {
            cursor.token = Some(probability);
        }
    }

    /// Adds bytes that the constraint has accepted. `forced` ones come from a guard.
    pub(crate) fn push(&mut self, bytes: &[u8], forced: bool, events: &mut Vec<Event>) {
        if self.is_weighed() && forced {
            self.note_probability(0.0);
        }
        self.sort(bytes, forced, events);
        if self.is_weighed() {
            // The next may be one that the constraint leaves no choice about.
            self.note_probability(1.0);
            if self.phase != Phase::Calls && self.search.trigger_progress() == 0 {
                self.parser.lead = 1.0;
            }
        }
    }

    fn sort(&mut self, bytes: &[u8], forced: bool, events: &mut Vec<Event>) {
        (self.least_depth, self.strayed) = (self.depth(), None);
        if self.phase == Phase::Calls {
            return self.add_calls(bytes, forced, events);
        }
        let (text, found) = self.search.push(bytes);
        self.add_text(&text, forced, events);
        match found {
            Some(found) if found.is_trigger => {
                self.phase = Phase::Calls;
                self.add_calls(self.trigger.as_bytes(), forced, events);
                self.add_calls(&bytes[found.end..], forced, events);
            }
            Some(found) if found.is_stray => {
                self.strayed = Some(self.search.text_of(found).len() + bytes.len() - found.end);
            }
            Some(found) => {
                (self.phase, self.stop) = (Phase::Stopped, Some(self.search.text_of(found)))
            }
            None => {}
        }
    }

    /// Starts a constrained answer with text that the prompt ends in. It is given out with the
    /// model's first text, so that the whole satisfies the constraint.
    pub(crate) fn prefill(&mut self, text: &str) {
        self.push(text.as_bytes(), false, &mut Vec::new());
        self.sent = 0;
    }

    /// Parts the text of a message from that of the one before.
    pub(crate) fn begin_message(&mut self, events: &mut Vec<Event>) {
        self.emit(paragraph_break(&self.text), events);
    }

    /// Lets go of the text that was held back, since nothing can complete a tag or a character now.
    pub(crate) fn end_message(&mut self, events: &mut Vec<Event>) {
        let held = self.search.flush();
        self.add_text(&held, false, events);
        let rest = self.characters.finish();
        self.emit(rest, events);
    }

    /// How much of a closing text it takes to get out of the value at `depth`.
    pub(crate) fn bytes_to_leave(&self, depth: usize, closing: &[u8]) -> Option<usize> {
        let mut trial = self.clone();
        let leaves = |&byte: &u8| {
            trial.push(&[byte], false, &mut Vec::new());
            trial.depth() < depth
        };
        closing.iter().position(leaves).map(|last| last + 1)
    }

    fn add_calls(&mut self, bytes: &[u8], forced: bool, events: &mut Vec<Event>) {
        for &byte in bytes {
            self.parser.push(byte, forced, events);
            self.least_depth = self.least_depth.min(self.parser.depth());
        }
        self.parser.flush(forced, events);
    }

    fn add_text(&mut self, bytes: &[u8], forced: bool, events: &mut Vec<Event>) {
        if let Some(cursor) = &mut self.cursor {
            for &byte in bytes {
                cursor.push(byte, forced);
                self.least_depth = self.least_depth.min(cursor.depth());
            }
        }
        let sifted = self.remarks.as_mut().and_then(|it| it.sift(bytes));
        let mut bytes = sifted.as_deref().unwrap_or(bytes);
        if self.trim_start && self.phase == Phase::Free && self.text.is_empty() {
            bytes = bytes.trim_ascii_start();
        }
        let text = self.characters.push(bytes);
        self.emit(text, events);
    }

    fn emit(&mut self, text: String, events: &mut Vec<Event>) {
        self.text.push_str(&text);
        if self.sent < self.text.len() {
            let text = self.text[self.sent..].to_owned();
            self.sent = self.text.len();
            events.push(Event::Text { text });
        }
    }

    /// Lets go of the text that was held back, and sums up. `whole` is whether the constraint is
    /// satisfied, if there is one.
    pub(crate) fn finish(
        &mut self,
        reason: FinishReason,
        whole: bool,
        usage: Usage,
        events: &mut Vec<Event>,
    ) -> Outcome {
        let unfinished_tag = self.search.tag_progress();
        let mut held = self.search.flush();
        // One byte is most likely something else.
        if reason != FinishReason::Stop && unfinished_tag > 1 {
            held.truncate(held.len().saturating_sub(unfinished_tag));
        }
        self.add_text(&held, false, events);
        let rest = self.characters.finish();
        self.emit(rest, events);

        let calls = self.parser.whole_calls();
        let (tool_calls, mut forced) = (calls.given, calls.pointers);
        let (mut value, mut weighed) = (None, &calls.confidence);
        if let Some(cursor) = self
            .cursor
            .as_ref()
            .filter(|_| whole && self.phase == Phase::Answer)
        {
            value = RawValue::from_string(self.text.clone()).ok();
            forced.clone_from(&cursor.forced);
            weighed = &cursor.confidence;
        }
        // It is valid, but the model did not choose to end it here.
        if whole && self.is_constrained() && reason != FinishReason::Stop && forced.is_empty() {
            forced.push(String::new());
        }
        let mut outcome = Outcome {
            doubted: Map::new(),
            quotes: Vec::new(),
            confidence: None,
            probabilities: None,
            text: self.text.clone(),
            reasoning: String::new(),
            continued: None,
            dropped: Vec::new(),
            shortened: Vec::new(),
            value,
            finish_reason: match reason {
                FinishReason::Stop if !tool_calls.is_empty() => FinishReason::ToolCalls,
                reason => reason,
            },
            tool_calls,
            forced_calls: calls.withheld,
            forced,
            usage,
            stop: self.stop.clone(),
            is_truncated: false,
        };
        if let Some(remarks) = &self.remarks {
            remarks.add_to(&mut outcome, weighed);
        }
        outcome
    }
}
