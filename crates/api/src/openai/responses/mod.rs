//! `/v1/responses`, in which a conversation and a reply are both lists of *items*.

mod input;
mod item;
mod reply;
mod store;
mod tools;

use serde_json::{Value, json};
use tokenrail_engine::{Request, Result};

use super::request;
use crate::fields::Fields;
use crate::{Context, Exchange, Writer, options};
use reply::Response;
pub use store::ItemStore;
use tools::Tools;

const NO_TRUNCATION: &str = "truncation: a prompt that is too long is refused, and never shortened";

/// `/v1/responses`
pub fn responses(body: &str, context: &Context) -> Result<Exchange> {
    let mut fields = Fields::parse(body)?;
    let mut head = head(&fields, context);
    refuse_state(&mut fields)?;
    let mut request = request::common(&mut fields, context)?;
    head["model"] = fields.take_model(context)?.into();
    request.max_tokens =
        options::count(&mut fields, &["max_output_tokens"])?.or(request.max_tokens);
    request.parallel_tool_calls = fields.take("parallel_tool_calls")?;
    if let Some(text) = fields.take("text")? {
        set_format(&mut request, text, context).map_err(|error| error.at("text"))?;
    }

    let mut tools = Tools::default();
    tools.add_all(&mut fields)?;
    let store = context.items.map(AsRef::as_ref);
    let (messages, later_effort) = input::read(&mut fields, &mut tools, store)?;
    request.messages = messages;
    let choice = fields.take("tool_choice")?.unwrap_or_default();
    (tools.offer(&mut request, choice)).map_err(|error| error.at("tool_choice"))?;

    let mut reasoning: Fields = fields.take("reasoning")?.unwrap_or_default();
    let effort = reasoning.take("effort").map_err(|e| e.at("reasoning"))?;
    request::set_variables(&mut request, &mut fields, later_effort.or(effort))?;
    let included: Vec<String> = fields.take("include")?.unwrap_or_default();
    let includes = |name: &str| included.iter().any(|it| it == name);
    let top_tokens = fields.take("top_logprobs")?.unwrap_or(0);
    request.top_tokens = includes("message.output_text.logprobs").then_some(top_tokens);
    let thoughts = item::Thoughts {
        as_summary: reasoning.take::<Value>("summary")?.is_some(),
        with_copy: includes("reasoning.encrypted_content"),
    };

    let mut warnings = std::mem::take(&mut tools.warnings);
    if fields.take::<String>("truncation")?.as_deref() == Some("auto") {
        warnings.push(NO_TRUNCATION.to_owned());
    }
    let stores = fields.take("store")? != Some(false);
    let streams = fields.take("stream")?.unwrap_or(false);
    // Neither bears on what is done here: the first only limits hosted tools.
    fields.take_any::<Value>(&["max_tool_calls", "stream_options"])?;
    fields.finish(context)?;
    let store = context.items.filter(|_| stores).cloned();
    let style = Response::new(context.entropy, head, tools, thoughts, store);
    let writer = Writer::for_vendor(style, &request, streams).warning(warnings);
    Ok(Exchange::new(request, writer))
}

/// What a response says of itself, and gives back of its request.
fn head(fields: &Fields, context: &Context) -> Value {
    let mut head = json!({
        "id": format!("resp_{:016x}", context.entropy),
        "object": "response",
        "created_at": context.now,
        "model": null,
        "error": null,
        "incomplete_details": null,
        "usage": null,
    });
    let defaults = [
        ("instructions", Value::Null),
        ("max_output_tokens", Value::Null),
        ("metadata", json!({})),
        ("parallel_tool_calls", json!(true)),
        ("reasoning", Value::Null),
        ("temperature", Value::Null),
        ("text", json!({ "format": { "type": "text" } })),
        ("tool_choice", json!("auto")),
        ("tools", json!([])),
        ("top_p", Value::Null),
    ];
    for (name, default) in defaults {
        head[name] = fields.peek(name).cloned().unwrap_or(default);
    }
    head
}

fn refuse_state(fields: &mut Fields) -> Result<()> {
    let advice = "no conversation is stored, so send all of it in `input`";
    let stored = ["previous_response_id", "conversation", "prompt"];
    fields.refuse(&stored, &Value::Null, advice)?;
    fields.refuse(
        &["background"],
        &json!(false),
        "wait for the reply, or stream it",
    )?;
    fields.refuse(&["n"], &json!(1), "use /v1/chat/completions")
}

fn set_format(request: &mut Request, mut text: Fields, context: &Context) -> Result<()> {
    text.take::<String>("verbosity")?;
    if let Some(mut format) = text.take::<Fields>("format")? {
        format.take_any::<Value>(&["name", "description", "strict"])?;
        options::set_format(request, format, context).map_err(|error| error.at("format"))?;
    }
    text.finish(context)
}
