//! The text of a reply: what may come next, and sorting what came into answer and calls.

use serde_json::value::RawValue;
use tokenrail_grammar::Matcher;
use tokenrail_text::Utf8Stream;

use crate::constraint::Answer;
use crate::hash::Hash;
use crate::outcome::{Event, FinishReason, Outcome, Usage};
use crate::search::Search;
use crate::tools::{CallParser, Calls, Syntax};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    /// Any text, until a stop string or the trigger.
    Free,
    /// Constrained, but the first byte has yet to show whether this is an answer or calls.
    Undecided,
    Answer,
    Calls,
    Stopped,
}

pub(crate) struct Reply {
    phase: Phase,
    /// Follows every phase but free text.
    matcher: Option<Matcher>,
    /// The trigger, if there is one, is its first pattern.
    search: Search,
    trigger: Option<&'static str>,
    parser: CallParser,
    characters: Utf8Stream,
    text: String,
    answer_is_json: bool,
}

impl Reply {
    pub(crate) fn new(
        matcher: Option<Matcher>,
        answer: Option<&Answer>,
        calls: Option<&Calls>,
        stop: &[String],
        call_ids: Hash,
    ) -> Self {
        let trigger = calls.map(|calls| calls.syntax.trigger);
        Self {
            phase: match (answer, calls) {
                (_, Some(calls)) if calls.required => Phase::Calls,
                (Some(_), Some(_)) => Phase::Undecided,
                (Some(_), None) => Phase::Answer,
                (None, _) => Phase::Free,
            },
            matcher,
            search: Search::new(trigger.into_iter().chain(stop.iter().map(String::as_str))),
            trigger,
            parser: CallParser::new(calls.map_or(Syntax::GENERIC, |c| c.syntax), call_ids),
            characters: Utf8Stream::default(),
            text: String::new(),
            answer_is_json: matches!(answer, Some(Answer::Schema(_))),
        }
    }

    pub(crate) fn trigger(&self) -> Option<&'static str> {
        self.trigger
    }

    /// The matcher, while the text is constrained.
    pub(crate) fn constraint(&mut self) -> Option<&mut Matcher> {
        let constrained = !matches!(self.phase, Phase::Free | Phase::Stopped);
        self.matcher.as_mut().filter(|_| constrained)
    }

    pub(crate) fn is_stopped(&self) -> bool {
        self.phase == Phase::Stopped
    }

    /// Adds a token's bytes, unless they would break the constraint. The mask rules that out but
    /// for one case: a token of free text that runs on past the trigger.
    pub(crate) fn push(&mut self, bytes: &[u8], events: &mut Vec<Event>) -> bool {
        if self.phase == Phase::Free {
            return self.push_free(bytes, events);
        }
        if !self.constraint().is_some_and(|m| m.advance_bytes(bytes)) {
            return false;
        }
        if self.phase == Phase::Undecided {
            let calls = self.trigger.and_then(|t| t.as_bytes().first()) == bytes.first();
            self.phase = if calls { Phase::Calls } else { Phase::Answer };
        }
        match self.phase {
            Phase::Calls => self.parser.push(bytes, events),
            _ => self.add_text(bytes, events),
        }
        true
    }

    fn push_free(&mut self, bytes: &[u8], events: &mut Vec<Event>) -> bool {
        let found = self.search.peek(bytes).filter(|found| found.pattern == 0);
        let call = self.trigger.zip(found);
        let call = call.map(|(trigger, found)| [trigger.as_bytes(), &bytes[found.end..]].concat());
        if let (Some(call), Some(matcher)) = (&call, &mut self.matcher)
            && !matcher.advance_bytes(call)
        {
            return false;
        }
        let (text, found) = self.search.push(bytes);
        self.add_text(&text, events);
        if let Some(call) = call {
            self.phase = Phase::Calls;
            self.parser.push(&call, events);
        } else if found.is_some() {
            self.phase = Phase::Stopped;
        }
        true
    }

    fn add_text(&mut self, bytes: &[u8], events: &mut Vec<Event>) {
        let text = self.characters.push(bytes);
        self.emit(text, events);
    }

    fn emit(&mut self, text: String, events: &mut Vec<Event>) {
        if !text.is_empty() {
            self.text.push_str(&text);
            events.push(Event::Text { text });
        }
    }

    /// The matcher of a finished reply, for another request to use.
    pub(crate) fn take_matcher(&mut self) -> Option<Matcher> {
        self.matcher.take()
    }

    /// Lets go of the text that was held back, and sums up.
    pub(crate) fn finish(
        &mut self,
        reason: FinishReason,
        usage: Usage,
        events: &mut Vec<Event>,
    ) -> Outcome {
        let held = self.search.flush();
        self.add_text(&held, events);
        let rest = self.characters.finish();
        self.emit(rest, events);

        let whole = reason == FinishReason::Stop;
        let has_value = whole && self.answer_is_json && self.phase == Phase::Answer;
        let value = has_value.then(|| RawValue::from_string(self.text.clone()).ok());
        let tool_calls = self.parser.whole_calls();
        Outcome {
            text: self.text.clone(),
            reasoning: String::new(),
            value: value.flatten(),
            finish_reason: match whole && !tool_calls.is_empty() {
                true => FinishReason::ToolCalls,
                false => reason,
            },
            tool_calls,
            forced: Vec::new(),
            usage,
        }
    }
}
