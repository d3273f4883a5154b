//! What a caller asks for.

pub(crate) mod json_text;
pub(crate) mod long_integers;
pub(crate) mod start;

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use tokenrail_error::{Code, Error, Result};
use tokenrail_image::Picture;
use tokenrail_models::Sampling;
use tokenrail_sampler::Settings;

use crate::request::long_integers::keep_long_integers;

/// One reply's input and settings. In JSON the names are camelCase, and an unknown one is an
/// error, since a misspelt `schema` would otherwise drop the constraint.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Request {
    /// The conversation, in OpenAI's shape. A last message of the assistant's is continued.
    pub messages: Vec<Value>,
    /// Pictures that a message's part can name, as `{"type": "image", "index": 0}`. A part may also
    /// hold a data URL, as OpenAI's do.
    #[serde(skip)]
    pub images: Vec<Arc<dyn Picture>>,
    /// Text to continue with no chat template, instead of `messages`.
    pub prompt: Option<String>,
    /// The name of one of the model's adapters. By default the model runs without any.
    pub adapter: Option<String>,
    /// More variables for the chat template. Unless `reasoning_budget` is given, `enable_thinking`
    /// and `reasoning_effort` also set that.
    pub chat_template_kwargs: Map<String, Value>,
    /// What the model may call, in OpenAI's shape.
    pub tools: Vec<Value>,
    /// Whether it may, must or must not call one.
    pub tool_choice: ToolChoice,
    /// Whether one reply may hold several calls. It may by default, unless a tool is named.
    pub parallel_tool_calls: Option<bool>,
    /// A JSON Schema for the answer, or its text.
    pub schema: Option<Value>,
    /// A regular expression for the whole answer.
    pub regex: Option<String>,
    /// A Lark grammar for the answer.
    pub lark: Option<String>,
    /// A GBNF grammar for the answer.
    pub gbnf: Option<String>,
    /// Texts to choose among, in place of writing a reply. The result has the probability of each.
    pub labels: Option<Vec<String>>,
    /// Whether the prompt describes the schema or the labels. It does by default.
    pub show_schema: Option<bool>,
    /// Asks for the probability of each value and call.
    pub confidence: bool,
    /// Lets the required properties of an object come in any order, not only as its schema has them.
    pub any_order: bool,
    /// Strings that end free text. They are left out of it.
    pub stop: Vec<String>,
    /// The most tokens to generate. By default, all the room in the context.
    pub max_tokens: Option<u32>,
    /// What happens to a reply that reaches `max_tokens` or the end of the context. By default it
    /// is closed, but a call that a guard had a hand in is kept apart from the others.
    pub on_limit: Option<OnLimit>,
    /// What happens to a conversation that is too long for the context. By default it is refused.
    pub on_overflow: Option<OnOverflow>,
    /// How many tokens a repeating cycle may last: 320 by default, and 0 for no limit.
    pub loop_limit: Option<u32>,
    /// Whether complete constrained text ends when the model would rather leave the constraint. It
    /// does by default.
    pub stop_when_done: Option<bool>,
    /// The most tokens of reasoning. It never gets more than three quarters of the reply's. Zero
    /// also turns reasoning off in the template, and any other number turns it on.
    pub reasoning_budget: Option<u32>,
    /// How much of a long prompt has its cache stored, where the front end stores any.
    pub persist: Persist,
    /// Whether forced and guessed tokens go through the model several at a time. They do by default.
    pub drafting: Option<bool>,
    /// Asks for an event about each token, with this many of the model's likeliest. Every token then
    /// needs its logits, so there is no drafting.
    pub top_tokens: Option<u32>,
    /// Zero is greedy. By default the answer is, and reasoning is sampled as the model's files say.
    pub temperature: Option<f32>,
    /// Keeps the likeliest `top_k` tokens.
    pub top_k: Option<u32>,
    /// Keeps the likeliest tokens that together reach this probability.
    pub top_p: Option<f32>,
    /// Keeps tokens with at least this share of the likeliest one's probability.
    pub min_p: Option<f32>,
    /// Makes sampling and the ids of calls repeat.
    pub seed: Option<u64>,
    /// A random number from the front end, since the engine has none. It stands in for a seed.
    pub entropy: u64,
    /// Scales down the logits of tokens already generated.
    pub repeat_penalty: Option<f32>,
    /// Taken once from the logit of each token already generated.
    pub presence_penalty: Option<f32>,
    /// Taken from a token's logit for each time that it was generated.
    pub frequency_penalty: Option<f32>,
    /// Added to the logits of these token ids.
    pub logit_bias: BTreeMap<u32, f32>,
}

/// What happens when a reply runs out of tokens.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum OnLimit {
    /// Constrained output is completed in time, and says which values were forced. A call that was
    /// completed so is among the others.
    Close,
    /// It stops where it is. An unfinished value or call is left out of the result.
    Truncate,
    /// The request fails.
    Error,
}

/// What of a prompt may outlive the engine. A stored cache gives its text away.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Persist {
    /// Nothing.
    None,
    /// The system messages that it starts with, and the tools.
    #[default]
    System,
    /// All of it.
    Conversation,
}

/// What happens when a conversation outgrows the context.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum OnOverflow {
    /// The request is refused.
    Error,
    /// Old turns are left out and long results of tools are shortened. The result says which.
    Drop,
}

/// Whether the model calls a tool.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(try_from = "Value", into = "Value")]
pub enum ToolChoice {
    /// The model decides. Once it starts a call, the call is enforced.
    #[default]
    Auto,
    /// It answers in text.
    None,
    /// It calls one of the tools.
    Required,
    /// It calls this tool.
    Named(String),
}

impl TryFrom<Value> for ToolChoice {
    type Error = &'static str;

    fn try_from(value: Value) -> std::result::Result<Self, Self::Error> {
        let name = value["function"]["name"].as_str();
        match value.as_str().or(name.or(value["name"].as_str())) {
            Some("auto") if value.is_string() => Ok(Self::Auto),
            Some("none") if value.is_string() => Ok(Self::None),
            Some("required") if value.is_string() => Ok(Self::Required),
            Some(name) => Ok(Self::Named(name.to_owned())),
            None if value.is_null() => Ok(Self::Auto),
            None => Err("`toolChoice` is \"auto\", \"none\", \"required\" or a tool's name"),
        }
    }
}

impl From<ToolChoice> for Value {
    fn from(choice: ToolChoice) -> Self {
        match choice {
            ToolChoice::Auto => "auto".into(),
            ToolChoice::None => "none".into(),
            ToolChoice::Required => "required".into(),
            ToolChoice::Named(name) => json!({ "type": "function", "function": { "name": name } }),
        }
    }
}

impl Request {
    /// Reads a request from JSON. An error names the field.
    pub fn from_json(json: &str) -> Result<Self> {
        let json = keep_long_integers(json)?;
        let mut reader = serde_json::Deserializer::from_str(&json);
        let request = serde_path_to_error::deserialize(&mut reader);
        let request = request.map_err(|error| invalid(error.to_string()))?;
        reader.end().map_err(|error| invalid(error.to_string()))?;
        Ok(request)
    }

    /// The settings, with the model's `own` for those that the request leaves out. Without a
    /// temperature they are for reasoning alone, and the reply repeats.
    pub(crate) fn sampling(&self, own: Sampling) -> Settings {
        let default = Settings::default();
        let unseeded = self.temperature.map_or(default.seed, |_| self.entropy);
        Settings {
            temperature: self.temperature.unwrap_or(own.temperature),
            top_k: self.top_k.or(own.top_k).unwrap_or(default.top_k),
            top_p: self.top_p.or(own.top_p).unwrap_or(default.top_p),
            min_p: self.min_p.or(own.min_p).unwrap_or(default.min_p),
            seed: self.seed.unwrap_or(unseeded),
            repeat_penalty: self.repeat_penalty.unwrap_or(default.repeat_penalty),
            presence_penalty: self.presence_penalty.unwrap_or(default.presence_penalty),
            frequency_penalty: self.frequency_penalty.unwrap_or(default.frequency_penalty),
            logit_bias: self.logit_bias.clone().into_iter().collect(),
        }
    }
}

pub(crate) fn invalid(message: impl Into<String>) -> Error {
    Code::InvalidRequest.error(message)
}
