//! What a generation gives back, piece by piece and in the end.

use std::ops::Not;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use crate::prompt::omitted::Shortened;
use crate::reply::quotes::Quote;
use crate::reply::token_notes::TokenNote;

/// Something that a step produced.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(tag = "type", rename_all = "camelCase")]
#[allow(clippy::large_enum_variant, reason = "a step has only a few")]
pub enum Event {
    /// More of the answer. It never splits a character.
    Text {
        /// What is new.
        text: String,
    },
    /// More of what the model thinks before it answers.
    Reasoning {
        /// What is new.
        text: String,
    },
    /// More of a tool call. Only the result says whether it may be run. What a guard writes of one
    /// is left out, with all after it, unless the request asks for [`crate::OnLimit::Close`].
    ToolCall {
        /// Which of the reply's calls.
        index: usize,
        /// On a call's first event.
        #[serde(skip_serializing_if = "Option::is_none")]
        id: Option<String>,
        /// On a call's first event.
        #[serde(skip_serializing_if = "Option::is_none")]
        name: Option<String>,
        /// The next piece of the arguments' JSON.
        arguments: String,
    },
    /// A token, if the request has `topTokens`.
    Token(TokenNote),
    /// The last event. Read it as an [`Outcome`]: under a tag, serde can't keep JSON as text.
    #[serde(skip_deserializing)]
    Result {
        /// The whole reply.
        result: Outcome,
    },
}

/// A finished reply. JSON values keep the model's own text, so no digit is lost and no depth of
/// nesting needs a stack.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Outcome {
    /// The answer, without tool calls.
    pub text: String,
    /// What the model thought before it answered.
    pub reasoning: String,
    /// What the last message had of the reply, if it was the assistant's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub continued: Option<Continued>,
    /// The answer as JSON, under a schema, if it is whole.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value: Option<Box<RawValue>>,
    /// The whole calls. Each has a tool's name and arguments that its schema accepts.
    pub tool_calls: Vec<ToolCall>,
    /// The first call that a guard cut short or filled in, and those after it, which may count on
    /// it. They are valid, and not what the model meant.
    pub forced_calls: Vec<ToolCall>,
    /// Why it ended.
    pub finish_reason: FinishReason,
    /// JSON pointers of what a guard cut short or filled in: into `value`, or if the reply is calls,
    /// into `tool_calls` followed by `forced_calls`. The empty pointer says that the whole was ended
    /// for the model.
    pub forced: Vec<String>,
    /// The strings that the model wrote for optional members but that were left out as made up,
    /// each under the pointer that it would have had.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    pub doubted: Map<String, Value>,
    /// If a schema has `x-quote`, where each string that is a passage of the conversation stands.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub quotes: Vec<Quote>,
    /// If the request asks for it, the probability of each call and of each string, number, boolean
    /// and null, under pointers like those of `forced`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub confidence: Option<Map<String, Value>>,
    /// The probability of each of the request's labels. The text is the likeliest.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub probabilities: Option<Map<String, Value>>,
    /// The indices of the messages that [`crate::OnOverflow::Drop`] left out.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub dropped: Vec<usize>,
    /// What it left out of the tools' results that it kept.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub shortened: Vec<Shortened>,
    /// Token counts.
    pub usage: Usage,
    /// The stop string that ended it, if one did.
    #[serde(skip)]
    pub stop: Option<String>,
    /// Whether it was cut off as the request asked, so that its events may end in half a call.
    #[serde(default, rename = "truncated", skip_serializing_if = "Not::not")]
    pub(crate) is_truncated: bool,
}

impl Outcome {
    /// What is forced in a call, as pointers into it.
    pub fn forced_in(&self, call: usize) -> Vec<&str> {
        let prefix = format!("/{call}");
        let rests = self.forced.iter().filter_map(|p| p.strip_prefix(&prefix));
        rests
            .filter(|rest| rest.is_empty() || rest.starts_with('/'))
            .collect()
    }

    /// Whether it has calls to run, all the model's own, and no half of one after them.
    pub fn awaits_results(&self) -> bool {
        let mut calls = 0..self.tool_calls.len();
        !self.is_truncated && !calls.is_empty() && calls.all(|call| self.forced_in(call).is_empty())
    }
}

/// The start of a reply, as a request gave it.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[non_exhaustive]
pub struct Continued {
    /// The start of the answer. Under a constraint, the reply's own text has it too.
    pub text: String,
    /// The start of the reasoning, without its tags.
    pub reasoning: String,
}

/// A call that the model made.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[non_exhaustive]
pub struct ToolCall {
    /// For the `tool_call_id` of the message that answers it.
    pub id: String,
    /// The tool.
    pub name: String,
    /// A JSON object.
    pub arguments: Box<RawValue>,
}

/// Why a reply ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum FinishReason {
    /// The model finished its answer, or wrote a stop string.
    Stop,
    /// The model finished its calls.
    ToolCalls,
    /// The token limit or the end of the context was reached.
    Length,
    /// The model fell into a loop, which a guard ended.
    Loop,
    /// The caller stopped it.
    Abort,
}

/// Token counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Usage {
    /// Tokens of the prompt.
    pub prompt_tokens: usize,
    /// Those of them that were in the cache from an earlier request.
    pub cached_tokens: usize,
    /// Tokens generated, the end token included if the model wrote one.
    pub completion_tokens: usize,
}
