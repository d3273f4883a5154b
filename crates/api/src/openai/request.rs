//! Reads OpenAI's requests.

use std::collections::HashSet;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokenrail_engine::{Request, Result, ToolChoice};

use crate::fields::{Fields, invalid};
use crate::{Context, options};

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a string or a list of strings")]
enum Texts {
    One(String),
    Many(Vec<String>),
}

impl Texts {
    fn into_vec(self) -> Vec<String> {
        match self {
            Self::One(text) => vec![text],
            Self::Many(texts) => texts,
        }
    }
}

#[derive(Deserialize)]
#[serde(
    untagged,
    expecting = "send one prompt to a request, as a text or a list of token ids"
)]
enum Prompt {
    Text(String),
    Tokens(Vec<u32>),
    TextInList([String; 1]),
    TokensInList([Vec<u32>; 1]),
}

pub(super) fn chat(fields: &mut Fields, context: &Context) -> Result<Request> {
    fields.refuse(&["functions"], &json!([]), "use `tools`")?;
    let mut request = common(fields, context)?;
    request.messages = fields.require("messages")?;
    request.tools = fields.take("tools")?.unwrap_or_default();
    mend_cut_calls(&mut request.messages);
    let choice = fields.take("tool_choice")?.unwrap_or_default();
    set_choice(&mut request, choice).map_err(|error| error.at("tool_choice"))?;
    request.parallel_tool_calls = fields.take("parallel_tool_calls")?;
    let top_tokens = fields.take("top_logprobs")?.unwrap_or(0);
    request.top_tokens = (fields.take("logprobs")? == Some(true)).then_some(top_tokens);
    let effort = fields.take("reasoning_effort")?;
    set_variables(&mut request, fields, effort)?;
    Ok(request)
}

/// Sets the template's variables, with the `effort` of reasoning among them.
pub(super) fn set_variables(
    request: &mut Request,
    fields: &mut Fields,
    effort: Option<String>,
) -> Result<()> {
    request.chat_template_kwargs = fields.take("chat_template_kwargs")?.unwrap_or_default();
    if let Some(effort) = effort {
        (request.chat_template_kwargs).insert("reasoning_effort".into(), effort.into());
    }
    Ok(())
}

/// Gives the prompt apart if it is tokens.
pub(super) fn completion(
    fields: &mut Fields,
    context: &Context,
) -> Result<(Request, Option<Vec<u32>>)> {
    fields.refuse(&["echo"], &json!(false), "the reply never holds the prompt")?;
    fields.refuse(&["tools"], &json!([]), "use /v1/chat/completions")?;
    fields.refuse(&["suffix"], &json!(""), "text is only continued")?;
    let mut request = common(fields, context)?;
    request.top_tokens = fields.take("logprobs")?;
    match fields.require("prompt")? {
        Prompt::Tokens(tokens) | Prompt::TokensInList([tokens]) => Ok((request, Some(tokens))),
        Prompt::Text(text) | Prompt::TextInList([text]) => {
            request.prompt = Some(text);
            Ok((request, None))
        }
    }
}

pub(super) fn common(fields: &mut Fields, context: &Context) -> Result<Request> {
    let mut request = options::read(fields, context)?;
    request.stop = fields.take("stop")?.map_or(Vec::new(), Texts::into_vec);
    request.stop.retain(|stop| !stop.is_empty());
    Ok(request)
}

fn set_choice(request: &mut Request, choice: Value) -> Result<()> {
    let (mut choice, tools) = (choice, &mut request.tools);
    if choice["type"] == "allowed_tools" {
        let allowed = choice["allowed_tools"].take();
        let names = allowed["tools"].as_array().into_iter().flatten();
        let names: HashSet<_> = names
            .map(|tool| tool["function"]["name"].as_str())
            .collect();
        tools.retain(|tool| names.contains(&tool["function"]["name"].as_str()));
        choice = allowed["mode"].clone();
    }
    let advice = |_| invalid("this is auto, none, required, a function, or allowed_tools");
    request.tool_choice = ToolChoice::try_from(choice).map_err(advice)?;
    Ok(())
}

/// A client sends back the calls that it was given, and one that was cut off must not end the
/// conversation. Templates need an object, so it is shown as having had no arguments.
pub(super) fn mend_cut_calls(messages: &mut [Value]) {
    let lists = messages
        .iter_mut()
        .filter_map(|m| m.get_mut("tool_calls")?.as_array_mut());
    let all = lists
        .flatten()
        .filter_map(|call| call.pointer_mut("/function/arguments"));
    let is_cut = |text: &str| serde_json::from_str::<IgnoredAny>(text).is_err();
    for arguments in all.filter(|arguments| arguments.as_str().is_some_and(is_cut)) {
        *arguments = json!({});
    }
}
