//! A message in OpenAI's shape: checking it, and handing it to a template.

use serde_json::{Map, Value, json};
use tokenrail_error::Result;

use crate::hash::Hash;
use crate::images::parts::Attached;
use crate::images::spelling::in_parts;
use crate::prompt::template_habits::Habits;
use crate::prompt::turns::append;
use crate::request::invalid;
use crate::request::long_integers::quote_long_integers;
use crate::tools::{is_name_character, is_plain_id, plain_id};

/// What servers and templates call a past reply's reasoning.
const REASONING_KEYS: [&str; 3] = ["reasoning_content", "reasoning", "thinking"];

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
    /// Its text. Whatever is added goes at the end, so that the images keep their places.
    pub(crate) content: String,
    pub(crate) images: Vec<Attached>,
    pub(crate) reasoning: String,
    pub(crate) calls: Vec<PastCall>,
    /// The fields that only some templates read, such as `tool_call_id`.
    pub(crate) others: Map<String, Value>,
}

#[derive(Clone, Debug)]
pub(crate) struct PastCall {
    pub(crate) id: Value,
    pub(crate) name: String,
    pub(crate) arguments: Value,
}

impl Message {
    pub(crate) fn new(role: Role, content: String) -> Self {
        Self {
            role,
            content,
            images: Vec::new(),
            reasoning: String::new(),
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
        let mut images = Vec::new();
        let content = match fields.remove("content").unwrap_or_default() {
            Value::String(text) => text,
            Value::Null if role == Role::Assistant => String::new(),
            Value::Array(parts) => join_parts(&parts, &mut images)?,
            _ => return Err(invalid("`content` is a string or a list of parts")),
        };
        let given = REASONING_KEYS.map(|key| fields.remove(key).unwrap_or_default());
        let mut thoughts = given.iter().filter_map(Value::as_str);
        let reasoning = thoughts.find(|text| role == Role::Assistant && !text.is_empty());
        Ok(Self {
            role,
            content,
            images,
            reasoning: reasoning.unwrap_or_default().to_owned(),
            calls,
            others: fields,
        })
    }

    /// Adds a paragraph to its last text. A template may order a message's parts by their number.
    pub(crate) fn add_note(&mut self, note: &str) {
        let end = self.content.len();
        append(&mut self.content, note);
        for image in self.images.iter_mut().filter(|it| it.at == end && end > 0) {
            image.at = self.content.len();
        }
    }

    /// Leaves nothing in a name or an id that could end it early, since templates write them without
    /// escapes. Some take only `plain_ids`.
    pub(crate) fn tidy_names(&mut self, plain_ids: bool) {
        let tidy = |name: &mut String| {
            *name = name.replace(|each| each != ' ' && !is_name_character(each), "_");
        };
        self.calls.iter_mut().for_each(|call| tidy(&mut call.name));
        if let Some(Value::String(name)) = self.others.get_mut("name") {
            tidy(name);
        }
        let ids = self.calls.iter_mut().map(|call| &mut call.id);
        for id in ids.chain(self.others.get_mut("tool_call_id")) {
            let fits = match id.as_str() {
                Some(id) if plain_ids => is_plain_id(id),
                Some(id) => id.chars().all(is_name_character),
                None => !plain_ids && (id.is_null() || id.is_number()),
            };
            if !fits {
                let bytes: Vec<u32> = id.to_string().bytes().map(u32::from).collect();
                *id = plain_id(Hash::EMPTY.add(&bytes)).into();
            }
        }
    }

    /// As transformers hands a message to a template. Each `marker` of the user's is an image.
    pub(crate) fn to_json(&self, habits: &Habits, marker: Option<&str>) -> Value {
        let role = match self.role {
            Role::System => "system",
            Role::User => "user",
            Role::Assistant => "assistant",
            Role::Tool => "tool",
        };
        let mut fields = Map::new();
        fields.insert("role".into(), role.into());
        let marker = marker.filter(|it| self.role == Role::User && self.content.contains(it));
        let content = match habits.needs_parts || marker.is_some() {
            true => in_parts(&self.content, marker),
            false => self.content.as_str().into(),
        };
        fields.insert("content".into(), content);
        match self.reasoning.as_str() {
            "" => {}
            thought if habits.thought_is_part => {
                fields["content"] = json!([
                    { "type": "thinking", "thinking": thought },
                    { "type": "text", "text": self.content },
                ]);
            }
            thought => fields.extend(REASONING_KEYS.map(|key| (key.into(), thought.into()))),
        }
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
            Value::String(json) if !json.trim().is_empty() => {
                serde_json::from_str(&quote_long_integers(json))
                    .map_err(|e| invalid(format!("the arguments of `{name}` are not JSON: {e}")))?
            }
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

pub(crate) fn parse_all(messages: Vec<Value>) -> Result<Vec<Message>> {
    let parse = |(i, message)| {
        Message::parse(message).map_err(|error| error.at(format_args!("messages[{i}]")))
    };
    messages.into_iter().enumerate().map(parse).collect()
}

/// The text of some parts, with a line break between those that no image parts.
fn join_parts(parts: &[Value], images: &mut Vec<Attached>) -> Result<String> {
    let (mut content, mut gap) = (String::new(), "");
    for part in parts {
        if let Some(image) = Attached::of(part, content.len()) {
            images.push(image);
            gap = "";
            continue;
        }
        let text = part["text"].as_str().filter(|_| part["type"] == "text");
        let text =
            text.ok_or_else(|| invalid("a content part is of type `text` or `image_url`"))?;
        content.extend([gap, text]);
        gap = "\n";
    }
    Ok(content)
}
