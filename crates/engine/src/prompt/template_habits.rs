//! How a template writes a conversation, learnt by rendering [samples](crate::prompt::samples).
//!
//! A reply that comes back in the next request should be written as the model wrote it: that is
//! what the model was trained on, and what the cache holds.

use crate::prompt::conversation::Conversation;
use crate::prompt::message::{Message, Role};
use crate::prompt::samples::{
    self, DESCRIPTION, OPTION, PARAMETER, QUESTION, RESULT, SYSTEM, TEXT, THOUGHT,
};
use crate::prompt::turns::append;
use crate::reply::reasoning::Tags;

#[derive(Debug, Default)]
pub(crate) struct Habits {
    /// Whether it passes over content that is no list of parts, as SmolVLM's first did.
    pub(crate) needs_parts: bool,
    /// Whether a reply follows a space that the model has to write itself, as after `Assistant:`.
    pub(crate) reply_starts_with_space: bool,
    /// Whether it reads a thought only as a part of the content, as Mistral's do.
    pub(crate) thought_is_part: bool,
    /// Whether text beside calls comes after their results and ends the turn, as in Gemma 4's.
    text_follows_results: bool,
    /// The line breaks that it puts before the tag that closes a thought,
    pub(crate) after_thought: &'static str,
    /// after that tag,
    pub(crate) after_close: &'static str,
    /// and between text and calls.
    after_text: &'static str,
    /// Whether it describes the tools that it is given,
    pub(crate) describes_tools: bool,
    /// and puts their descriptions into JSON with no escapes, as Hermes's and Nemo's do.
    pub(crate) pastes_descriptions: bool,
    /// Whether it walks a tool's parameters itself, and so passes over `anyOf` and `$ref`.
    pub(crate) needs_plain_types: bool,
    /// Whether it writes the system message only if the user spoke last, as Nemo's does.
    pub(crate) system_needs_question: bool,
    /// Whether it writes the strings of a call in Python's single quotes.
    pub(crate) single_quotes: bool,
}

impl Habits {
    /// `render` is given habits to try.
    pub(crate) fn learn(
        tags: Option<&Tags>,
        render: &dyn Fn(&Self, Conversation) -> String,
    ) -> Self {
        let with = |needs_parts, thought_is_part| Self {
            needs_parts,
            thought_is_part,
            ..Self::default()
        };
        let asking = |parts| render(&with(parts, false), samples::plain());
        let needs_parts = !asking(false).contains(QUESTION) && asking(true).contains(QUESTION);
        let asked = asking(needs_parts);
        let heading = asked.split_once(TEXT).and_then(|it| it.0.strip_suffix(' '));
        let opening = heading.and_then(|it| it.rsplit(QUESTION).next());
        let sample = |is_part| render(&with(needs_parts, is_part), samples::with_tools());
        let mut answered = samples::plain();
        answered.messages.pop();
        let plain = sample(false);
        let as_part = (tags.is_some() && !plain.contains(THOUGHT)).then(|| sample(true));
        // A template that knows no parts may print the list that holds them.
        let is_in_block = |text: &String| {
            let before = text.split_once(THOUGHT).map(|(before, _)| before);
            before
                .zip(tags)
                .is_some_and(|(it, tags)| tags.opened_by(it))
        };
        let as_part = as_part.filter(is_in_block);
        let written = as_part.as_ref().unwrap_or(&plain);
        let (thought_on, close) = (after(written, THOUGHT), tags.map(|tags| tags.close));
        Self {
            needs_parts,
            reply_starts_with_space: opening.is_some_and(|it| asked.ends_with(it)),
            thought_is_part: as_part.is_some(),
            text_follows_results: after(thought_on, RESULT).contains(TEXT),
            after_thought: line_breaks(thought_on),
            after_close: close.map_or("", |close| line_breaks(after(thought_on, close))),
            after_text: line_breaks(after(written, TEXT)),
            describes_tools: DESCRIPTION.split('"').all(|word| plain.contains(word)),
            pastes_descriptions: plain.contains(DESCRIPTION) && plain.contains("\"description\": "),
            needs_plain_types: plain.contains(PARAMETER) && !plain.contains(OPTION),
            system_needs_question: !render(&with(needs_parts, false), answered).contains(SYSTEM),
            single_quotes: plain.contains("sample='"),
        }
    }

    /// Takes out of past replies what the template will put back.
    pub(crate) fn apply(&self, messages: &mut [Message]) {
        let last_question = messages.iter().rposition(|m| m.role == Role::User);
        for (index, message) in messages.iter_mut().enumerate() {
            drop_suffix(&mut message.reasoning, self.after_thought);
            let is_spaced = self.reply_starts_with_space && message.role == Role::Assistant;
            if is_spaced && message.content.starts_with(' ') {
                message.content.remove(0);
            }
            if message.calls.is_empty() {
                continue;
            }
            drop_suffix(&mut message.content, self.after_text);
            // The thought is the only place before the calls, and the turn has to stay open.
            if self.text_follows_results && Some(index) > last_question {
                let text = std::mem::take(&mut message.content);
                append(&mut message.reasoning, text.trim());
            }
        }
    }
}

pub(crate) fn after<'a>(text: &'a str, mark: &str) -> &'a str {
    text.split_once(mark).map_or("", |(_, rest)| rest)
}

fn line_breaks(text: &str) -> &'static str {
    let mut runs = ["\n\n", "\n"].into_iter();
    runs.find(|run| text.starts_with(run)).unwrap_or_default()
}

fn drop_suffix(text: &mut String, suffix: &str) {
    text.truncate(text.strip_suffix(suffix).unwrap_or(text).len());
}
