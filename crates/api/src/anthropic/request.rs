//! Reads Anthropic's requests into the engine's, whose messages and tools have OpenAI's shape.

use serde::Deserialize;
use serde_json::{Value, json};
use tokenrail_engine::{Request, Result, ToolChoice};

use crate::fields::{Fields, invalid};
use crate::{Context, options};

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Block {
    Text {
        text: String,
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
    let system = text_parts(fields.take("system")?.unwrap_or_default());
    let system = system.map_err(|error| error.at("system"))?;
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
        let added = add_message(&mut request.messages, message);
        added.map_err(|error| error.at(format_args!("messages[{index}]")))?;
    }
    let tools: Vec<Fields> = fields.take("tools")?.unwrap_or_default();
    for (index, fields) in tools.into_iter().enumerate() {
        let tool = tool(fields).map_err(|error| error.at(format_args!("tools[{index}]")));
        request.tools.push(tool?);
    }
    if let Some(choice) = fields.take("tool_choice")? {
        set_choice(&mut request, choice).map_err(|error| error.at("tool_choice"))?;
    }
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

fn blocks(content: Value) -> Result<Vec<Block>> {
    match content {
        Value::String(text) => Ok(vec![Block::Text { text }]),
        Value::Null => Ok(Vec::new()),
        list => serde_json::from_value(list).map_err(|error| invalid(error.to_string())),
    }
}

fn text_part(text: String) -> Value {
    json!({ "type": "text", "text": text })
}

fn text_parts(content: Value) -> Result<Vec<Value>> {
    let part = |block| match block {
        Block::Text { text } => Ok(text_part(text)),
        _ => Err(invalid("only text blocks can stand here")),
    };
    blocks(content)?.into_iter().map(part).collect()
}

/// Each result of a tool becomes a message of its own.
fn add_message(messages: &mut Vec<Value>, mut fields: Fields) -> Result<()> {
    let (role, before) = (fields.require::<String>("role")?, messages.len());
    if !["user", "assistant", "system"].contains(&role.as_str()) {
        return Err(invalid("`role` is user or assistant"));
    }
    let (mut texts, mut reasoning, mut calls) = (Vec::new(), Vec::new(), Vec::new());
    for block in blocks(fields.require("content")?)? {
        match block {
            Block::Text { text } => texts.push(text_part(text)),
            Block::Thinking { thinking } => reasoning.push(thinking),
            Block::RedactedThinking => {}
            Block::ToolUse { id, name, input } => {
                calls.push(json!({ "id": id, "function": { "name": name, "arguments": input } }));
            }
            Block::ToolResult {
                tool_use_id,
                content,
                is_error,
            } => {
                let mut content = text_parts(content)?;
                if is_error == Some(true) {
                    let first = content.first().and_then(|part| part["text"].as_str());
                    let marked = text_part(format!("Error: {}", first.unwrap_or_default()));
                    content.splice(..content.len().min(1), [marked]);
                }
                messages.push(
                    json!({ "role": "tool", "tool_call_id": tool_use_id, "content": content }),
                );
            }
        }
    }
    if texts.is_empty() && calls.is_empty() && messages.len() > before {
        return Ok(());
    }
    let mut message = json!({ "role": role, "content": texts });
    if !calls.is_empty() {
        message["tool_calls"] = calls.into();
    }
    if !reasoning.is_empty() {
        message["reasoning_content"] = reasoning.join("\n").into();
    }
    messages.push(message);
    Ok(())
}

fn tool(mut fields: Fields) -> Result<Value> {
    let advice = "a tool needs its own `input_schema`";
    fields.refuse(&["type"], &json!("custom"), advice)?;
    let mut function = json!({ "name": fields.require::<String>("name")? });
    if let Some(description) = fields.take::<String>("description")? {
        function["description"] = description.into();
    }
    function["parameters"] = fields.require("input_schema")?;
    Ok(json!({ "type": "function", "function": function }))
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
