//! Reads Anthropic's requests into the engine's, whose messages and tools have OpenAI's shape.

use serde::Deserialize;
use serde_json::{Value, json};
use tokenrail_engine::{Request, Result, ToolChoice};

use super::tools::{Change, Tools};
use crate::fields::{self, Fields, invalid};
use crate::{Context, image_part, options, text_part};

/// Starts a line of Claude Code's system prompt that is meant for Anthropic, and not for the model.
/// It changes from one request to the next, so that nothing after it would be found in the cache.
const BILLING_HEADER: &str = "x-anthropic-billing-header:";

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Block {
    Text {
        text: String,
    },
    Image {
        source: Fields,
    },
    Thinking {
        thinking: String,
    },
    RedactedThinking,
    ToolUse {
        id: String,
        name: String,
        input: Value,
    },
    ToolResult {
        tool_use_id: String,
        #[serde(default)]
        content: Value,
        is_error: Option<bool>,
    },
    /// A tool that the client's search has found.
    ToolReference {
        tool_name: String,
    },
    ToolAddition {
        tool: Change,
    },
    ToolRemoval {
        tool: Change,
    },
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Thinking {
    Enabled {
        budget_tokens: u32,
    },
    Disabled,
    #[serde(other)]
    Adaptive,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Format {
    JsonSchema { schema: Value },
}

pub(super) fn read(fields: &mut Fields, context: &Context) -> Result<Request> {
    let mut request = options::read(fields, context)?;
    let mut tools = Tools::default();
    fields.each("tools", |tool| tools.declare(tool))?;
    let system = parts(fields.take("system")?.unwrap_or_default(), &mut tools);
    let mut system = system.map_err(|error| error.at("system"))?;
    drop_billing_header(&mut system);
    if system.iter().any(|part| part["text"] != "") {
        request
            .messages
            .push(json!({ "role": "system", "content": system }));
    }
    for (index, message) in fields
        .require::<Vec<Fields>>("messages")?
        .into_iter()
        .enumerate()
    {
        let added = add_message(&mut request.messages, message, &mut tools);
        added.map_err(|error| error.at(format_args!("messages[{index}]")))?;
    }
    if let Some(choice) = fields.take("tool_choice")? {
        set_choice(&mut request, choice).map_err(|error| error.at("tool_choice"))?;
    }
    request.tools = tools.offered(&request.tool_choice);
    request.stop = fields.take("stop_sequences")?.unwrap_or_default();
    request.chat_template_kwargs = fields.take("chat_template_kwargs")?.unwrap_or_default();
    let has_switch = ["enable_thinking", "reasoning_effort"]
        .iter()
        .any(|&name| request.chat_template_kwargs.contains_key(name));
    request.reasoning_budget = request.reasoning_budget.or(match fields.take("thinking")? {
        Some(Thinking::Enabled { budget_tokens }) => Some(budget_tokens),
        Some(Thinking::Adaptive) => Some(u32::MAX),
        None if has_switch => None,
        Some(Thinking::Disabled) | None => Some(0),
    });
    let mut output: Fields = fields.take("output_config")?.unwrap_or_default();
    let format = output
        .take("format")
        .map_err(|error| error.at("output_config"))?;
    for Format::JsonSchema { schema } in format.into_iter().chain(fields.take("output_format")?) {
        options::set_schema(&mut request, schema).map_err(|error| error.at("output_config"))?;
    }
    Ok(request)
}

fn drop_billing_header(system: &mut Vec<Value>) {
    let first = system.first().and_then(|part| part["text"].as_str());
    if let Some(header) = first.filter(|text| text.starts_with(BILLING_HEADER)) {
        let rest = header.split_once('\n').map(|(_, rest)| rest.to_owned());
        system.splice(..1, rest.map(text_part));
    }
}

fn blocks(content: Value) -> Result<Vec<Block>> {
    match content {
        Value::String(text) => Ok(vec![Block::Text { text }]),
        Value::Null => Ok(Vec::new()),
        list => fields::read(list),
    }
}

fn image(mut source: Fields) -> Result<Value> {
    let mut url = || match source.require::<String>("type")?.as_str() {
        "base64" => {
            let kind: String = source.require("media_type")?;
            let data: String = source.require("data")?;
            Ok(format!("data:{kind};base64,{data}"))
        }
        "url" => source.require("url"),
        _ => Err(invalid("no files are stored here, so this is base64 or url").at("type")),
    };
    let url = url().map_err(|error| error.at("an image's source"))?;
    Ok(image_part(url, None))
}

fn parts(content: Value, tools: &mut Tools) -> Result<Vec<Value>> {
    let part = |block| match block {
        Block::Text { text } => Ok(text_part(text)),
        Block::ToolReference { tool_name } => Ok(text_part(tools.offer(tool_name, true))),
        Block::Image { source } => image(source),
        _ => Err(invalid("only text and image blocks can stand here")),
    };
    blocks(content)?.into_iter().map(part).collect()
}

/// Each result of a tool becomes a message of its own.
fn add_message(messages: &mut Vec<Value>, mut fields: Fields, tools: &mut Tools) -> Result<()> {
    let (role, before) = (fields.require::<String>("role")?, messages.len());
    if !["user", "assistant", "system"].contains(&role.as_str()) {
        return Err(invalid("`role` is user or assistant"));
    }
    let (mut said, mut reasoning, mut calls) = (Vec::new(), Vec::new(), Vec::new());
    for block in blocks(fields.require("content")?)? {
        match block {
            Block::Text { text } => said.push(text_part(text)),
            Block::Image { source } => said.push(image(source)?),
            Block::Thinking { thinking } => reasoning.push(thinking),
            Block::RedactedThinking => {}
            Block::ToolReference { tool_name } => {
                said.push(text_part(tools.offer(tool_name, true)))
            }
            Block::ToolAddition { tool } => said.push(text_part(tools.change(tool, true)?)),
            Block::ToolRemoval { tool } => said.push(text_part(tools.change(tool, false)?)),
            Block::ToolUse { id, name, input } => {
                calls.push(json!({ "id": id, "function": { "name": name, "arguments": input } }));
            }
            Block::ToolResult {
                tool_use_id,
                content,
                is_error,
            } => {
                let mut content = parts(content, tools)?;
                if is_error == Some(true) {
                    let first = content.first().and_then(|part| part["text"].as_str());
                    let marked = text_part(format!("Error: {}", first.unwrap_or_default()));
                    content.splice(..usize::from(first.is_some()), [marked]);
                }
                messages.push(
                    json!({ "role": "tool", "tool_call_id": tool_use_id, "content": content }),
                );
            }
        }
    }
    if said.is_empty() && calls.is_empty() && messages.len() > before {
        return Ok(());
    }
    let mut message = json!({ "role": role, "content": said });
    if !calls.is_empty() {
        message["tool_calls"] = calls.into();
    }
    if !reasoning.is_empty() {
        message["reasoning_content"] = reasoning.join("\n").into();
    }
    messages.push(message);
    Ok(())
}

fn set_choice(request: &mut Request, mut choice: Fields) -> Result<()> {
    request.tool_choice = match choice.require::<String>("type")?.as_str() {
        "auto" => ToolChoice::Auto,
        "none" => ToolChoice::None,
        "any" => ToolChoice::Required,
        "tool" => ToolChoice::Named(choice.require("name")?),
        _ => return Err(invalid("its `type` is auto, none, any or tool")),
    };
    let just_one: Option<bool> = choice.take("disable_parallel_tool_use")?;
    request.parallel_tool_calls = just_one.map(|just_one| !just_one);
    Ok(())
}
