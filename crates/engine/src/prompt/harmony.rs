//! Fits a conversation to gpt-oss's template, which drops or refuses some of what others take.

use std::collections::HashMap;

use serde_json::{Map, Value};
use tokenrail_error::Result;

use crate::prompt::conversation::Conversation;
use crate::prompt::message::{Message, Role};
use crate::prompt::turns::append;
use crate::prompt::variables::{EFFORT, LOW_BUDGET};
use crate::reply::channels::{NEXT_MESSAGE, PREAMBLE};
use crate::request::invalid;

/// Checks a request's variables, and fits them to its reasoning `budget`.
pub(crate) fn fit_variables(variables: &mut Map<String, Value>, budget: Option<u32>) -> Result<()> {
    let built_in = variables.get("builtin_tools");
    if built_in.is_some_and(|it| !it.is_null() && it.as_array().is_none_or(|it| !it.is_empty())) {
        let message = "the template's `builtin_tools` can't be called. Offer them as `tools`";
        return Err(invalid(message));
    }
    name_effort(variables, budget);
    Ok(())
}

/// Leaves as the effort one of the three words that the model knows, or none for its own default.
fn name_effort(variables: &mut Map<String, Value>, budget: Option<u32>) {
    let word = match (variables.get(EFFORT).and_then(Value::as_str), budget) {
        (Some("none" | "minimal" | "low"), _) | (_, Some(0)) | (None, Some(..=LOW_BUDGET)) => "low",
        (Some("medium"), _) => "medium",
        (Some(_), _) => "high",
        (None, _) => return,
    };
    variables.insert(EFFORT.into(), word.into());
}

pub(crate) fn arrange(conversation: &mut Conversation) {
    let mut given = std::mem::take(&mut conversation.messages)
        .into_iter()
        .peekable();
    let arranged = &mut conversation.messages;
    while let Some(mut message) = given.next() {
        // The template reads only one system message, at the start.
        match (message.role, &mut arranged[..]) {
            (Role::System, []) => {}
            (Role::System, [first]) if first.role == Role::System => {
                append(&mut first.content, &message.content);
                continue;
            }
            (Role::System, _) => message.role = Role::User,
            _ => {}
        }
        if message.calls.is_empty() {
            arranged.push(message);
        } else {
            let results = std::iter::from_fn(|| given.next_if(|next| next.role == Role::Tool));
            add_calls(message, results, arranged);
        }
    }
    let tools = conversation.tools.as_array_mut().into_iter().flatten();
    let parameters = tools.filter_map(|tool| tool.pointer_mut("/function/parameters/properties"));
    for schema in parameters
        .filter_map(Value::as_object_mut)
        .flat_map(Map::values_mut)
    {
        // The template adds such a default to its text as if it were a string.
        if schema["enum"].is_array()
            && let Some(default) = schema.get_mut("default").filter(|it| !it.is_string())
        {
            *default = default.to_string().into();
        }
    }
}

/// The template writes only a message's first call, and names each result after the last call. So
/// every call gets a message of its own, with its results behind it.
fn add_calls(
    mut message: Message,
    results: impl Iterator<Item = Message>,
    arranged: &mut Vec<Message>,
) {
    // It also refuses text beside a thought, so that goes behind it as the model wrote it.
    if !message.reasoning.is_empty() && !message.content.is_empty() {
        let text = std::mem::take(&mut message.content);
        message.reasoning.extend([NEXT_MESSAGE, PREAMBLE, &text]);
    }
    let calls = std::mem::take(&mut message.calls);
    let mut places = HashMap::new();
    for (index, call) in calls.iter().enumerate().filter(|it| !it.1.id.is_null()) {
        // An id that several calls have tells nothing.
        let place = places.entry(call.id.to_string());
        place.and_modify(|it| *it = None).or_insert(Some(index));
    }
    let mut answers = vec![Vec::new(); calls.len()];
    for (index, result) in results.enumerate() {
        let id = result.others.get("tool_call_id");
        let place = id.and_then(|id| *places.get(&id.to_string())?);
        answers[place.unwrap_or(index.min(calls.len() - 1))].push(result);
    }
    for (call, results) in calls.into_iter().zip(answers) {
        message.calls.push(call);
        let blank = Message::new(Role::Assistant, String::new());
        arranged.push(std::mem::replace(&mut message, blank));
        arranged.extend(results);
    }
}
