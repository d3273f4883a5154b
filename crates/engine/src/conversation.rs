//! Turns OpenAI-shaped messages into a prompt's tokens.

use serde_json::{Map, Value, json};
use tokenrail_error::{Code, Result};
use tokenrail_models::Text;
use tokenrail_text::{ChatTemplate, Prompt};

use crate::reasoning::Tags;
use crate::request::invalid;
use crate::tools::{Calls, Syntax, explain};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    System,
    User,
    Assistant,
    Tool,
}

/// A checked message.
#[derive(Clone, Debug)]
pub(crate) struct Message {
    pub(crate) role: Role,
    pub(crate) content: String,
    pub(crate) calls: Vec<PastCall>,
    /// The fields that only some templates read, such as `tool_call_id`.
    others: Map<String, Value>,
}

#[derive(Clone, Debug)]
pub(crate) struct PastCall {
    id: Value,
    pub(crate) name: String,
    pub(crate) arguments: Value,
}

impl Message {
    pub(crate) fn new(role: Role, content: String) -> Self {
        Self {
            role,
            content,
            calls: Vec::new(),
            others: Map::new(),
        }
    }

    fn parse(message: Value) -> Result<Self> {
        let Value::Object(mut fields) = message else {
            return Err(invalid("a message is an object with `role` and `content`"));
        };
        // Some templates build a control token from the role, so it can't be free text.
        let role = match fields.remove("role").as_ref().and_then(Value::as_str) {
            Some("system" | "developer") => Role::System,
            Some("user") => Role::User,
            Some("assistant") => Role::Assistant,
            Some("tool") => Role::Tool,
            _ => return Err(invalid("`role` is system, user, assistant or tool")),
        };
        let calls = match fields.remove("tool_calls").or(fields.remove("toolCalls")) {
            None | Some(Value::Null) => Vec::new(),
            Some(Value::Array(calls)) if role == Role::Assistant => {
                calls.iter().map(PastCall::parse).collect::<Result<_>>()?
            }
            Some(_) => return Err(invalid("`tool_calls` is an assistant's list of calls")),
        };
        let content = match fields.remove("content").unwrap_or_default() {
            Value::String(text) => text,
            Value::Null if role == Role::Assistant => String::new(),
            Value::Array(parts) => parts.iter().map(text_part).collect::<Result<_>>()?,
            _ => return Err(invalid("`content` is a string or a list of text parts")),
        };
        Ok(Self {
            role,
            content,
            calls,
            others: fields,
        })
    }

    /// As transformers hands a message to a template.
    fn to_json(&self) -> Value {
        let role = match self.role {
            Role::System => "system",
            Role::User => "user",
            Role::Assistant => "assistant",
            Role::Tool => "tool",
        };
        let mut fields = Map::new();
        fields.insert("role".into(), role.into());
        fields.insert("content".into(), self.content.as_str().into());
        if !self.calls.is_empty() {
            let calls = self.calls.iter().map(|call| {
                let function = json!({ "name": call.name, "arguments": call.arguments });
                json!({ "id": call.id, "type": "function", "function": function })
            });
            fields.insert("tool_calls".into(), calls.collect());
        }
        fields.extend(self.others.clone());
        fields.into()
    }
}

impl PastCall {
    /// Takes OpenAI's shape, and the flat one of our own results.
    fn parse(call: &Value) -> Result<Self> {
        let function = call.get("function").unwrap_or(call);
        let name = function["name"].as_str();
        let name = name.ok_or_else(|| invalid("a tool call lacks its function's `name`"))?;
        let arguments = match &function["arguments"] {
            Value::String(json) if !json.trim().is_empty() => serde_json::from_str(json)
                .map_err(|e| invalid(format!("the arguments of `{name}` are not JSON: {e}")))?,
            Value::Null | Value::String(_) => json!({}),
            arguments => arguments.clone(),
        };
        Ok(Self {
            id: call["id"].clone(),
            name: name.to_owned(),
            arguments,
        })
    }
}

fn text_part(part: &Value) -> Result<&str> {
    let text = part["text"].as_str().filter(|_| part["type"] == "text");
    text.ok_or_else(|| invalid("only content parts of type `text` are supported"))
}

/// A model's chat template and the call syntax that goes with it.
pub(crate) struct Chat {
    template: ChatTemplate,
    /// Used instead when there are tools.
    tool_template: Option<ChatTemplate>,
    pub(crate) syntax: &'static Syntax,
    pub(crate) reasoning: Option<&'static Tags>,
}

impl Chat {
    pub(crate) fn new(text: &Text) -> Result<Self> {
        let source = text.template.as_deref().ok_or_else(|| {
            let message = "the model has no chat template. Use an instruct model, or a raw prompt";
            Code::TemplateFailed.error(message)
        })?;
        let for_tools = text.tool_template.as_deref();
        Ok(Self {
            template: ChatTemplate::new(source)?,
            tool_template: for_tools.map(ChatTemplate::new).transpose()?,
            syntax: Syntax::of_template(for_tools.unwrap_or(source)),
            reasoning: Tags::of_template(source),
        })
    }

    /// All the fixed text of the model's calls and reasoning.
    pub(crate) fn markup(&self) -> String {
        let tags = self
            .reasoning
            .iter()
            .flat_map(|tags| [tags.open, tags.close]);
        let pieces = self.syntax.pieces().into_iter();
        pieces
            .chain(self.syntax.notation.quote())
            .chain(tags)
            .collect()
    }

    /// Writes a conversation up to where the model's reply starts.
    pub(crate) fn prompt(
        &self,
        text: &Text,
        messages: Vec<Value>,
        calls: Option<&Calls>,
        may_think: bool,
    ) -> Result<Prompt> {
        let parse = |(i, message)| {
            Message::parse(message).map_err(|error| error.at(format_args!("messages[{i}]")))
        };
        let messages = messages.into_iter().enumerate().map(parse);
        let mut messages = messages.collect::<Result<Vec<_>>>()?;
        let mut tools = Value::Null;
        let syntax = calls.map_or(self.syntax, |calls| calls.syntax);
        if !syntax.in_template {
            messages = explain(syntax, messages, calls);
        } else if let Some(calls) = calls {
            tools = calls.tools.iter().map(|t| t.definition.clone()).collect();
        }
        let rendered = self.render(text, &messages, &tools, may_think);
        // Some templates refuse a system message, which the description of tools may have added.
        rendered.or_else(|error| match messages.as_mut_slice() {
            [system, user, ..] if (system.role, user.role) == (Role::System, Role::User) => {
                user.content = format!("{}\n\n{}", system.content, user.content);
                self.render(text, &messages[1..], &tools, may_think)
                    .map_err(|_| error)
            }
            _ => Err(error),
        })
    }

    fn render(
        &self,
        text: &Text,
        messages: &[Message],
        tools: &Value,
        may_think: bool,
    ) -> Result<Prompt> {
        let mut trusted = Map::new();
        trusted.insert("add_generation_prompt".into(), true.into());
        if !may_think {
            trusted.insert("enable_thinking".into(), false.into());
        }
        for (name, token) in [
            ("bos_token", &text.bos_token),
            ("eos_token", &text.eos_token),
        ] {
            trusted.extend(token.as_deref().map(|token| (name.into(), token.into())));
        }
        let mut untrusted = Map::new();
        let messages = messages.iter().map(Message::to_json).collect();
        untrusted.insert("messages".into(), messages);
        untrusted.insert("tools".into(), tools.clone());
        let for_tools = self.tool_template.as_ref().filter(|_| !tools.is_null());
        for_tools
            .unwrap_or(&self.template)
            .render(&trusted, &untrusted, &text.tokenizer)
    }
}
