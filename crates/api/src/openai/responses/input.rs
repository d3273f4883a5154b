//! Reads a request's items into the engine's messages.

use std::collections::HashSet;

use serde_json::{Value, json};
use tokenrail_engine::Result;

use super::item::COPY_PREFIX;
use super::store::ItemStore;
use super::tools::{INPUT, SEARCH, Tools, full_name};
use crate::fields::{Fields, invalid};
use crate::openai::request::mend_cut_calls;
use crate::{image_part, text_part};

struct Conversation<'a> {
    messages: Vec<Value>,
    effort: Option<String>,
    tools: &'a mut Tools,
    store: Option<&'a ItemStore>,
    /// Each may come once, so that a small body can't stand for more than the store holds.
    referred_to: HashSet<String>,
}

/// Takes `instructions` and `input`. Gives the messages, and any effort of reasoning that an item
/// sets. Some items add to the `tools`.
pub(super) fn read(
    fields: &mut Fields,
    tools: &mut Tools,
    store: Option<&ItemStore>,
) -> Result<(Vec<Value>, Option<String>)> {
    let mut conversation = Conversation {
        messages: Vec::new(),
        effort: None,
        tools,
        store,
        referred_to: HashSet::new(),
    };
    let instructions = fields.take::<String>("instructions")?;
    if let Some(text) = instructions.filter(|text| !text.is_empty()) {
        conversation.say("system", vec![text_part(text)]);
    }
    match fields.peek("input") {
        Some(Value::Array(_)) => fields.each("input", |item| conversation.add(item))?,
        _ => conversation.say("user", vec![text_part(fields.require("input")?)]),
    }
    mend_cut_calls(&mut conversation.messages);
    Ok((conversation.messages, conversation.effort))
}

/// A text, or a list of texts and images.
fn parts(item: &mut Fields, name: &str) -> Result<Vec<Value>> {
    if item.peek(name).is_some_and(Value::is_string) {
        return Ok(vec![text_part(item.require(name)?)]);
    }
    let mut parts = Vec::new();
    item.each(name, |mut part| {
        let field = match part.require::<String>("type")?.as_str() {
            "input_text" | "output_text" | "reasoning_text" | "summary_text" | "text" => "text",
            "refusal" => "refusal",
            // What one of Codex's agents tells another, as this model wrote it.
            "encrypted_content" => "encrypted_content",
            "input_image" => return image(part).map(|image| parts.push(image)),
            other => {
                return Err(invalid(format!(
                    "only text and images are supported, not `{other:.40}`"
                )));
            }
        };
        parts.push(text_part(part.require(field)?));
        Ok(())
    })?;
    Ok(parts)
}

fn image(mut part: Fields) -> Result<Value> {
    let advice = "no files are stored, so send the image itself as a data URL in `image_url`";
    part.refuse(&["file_id"], &Value::Null, advice)?;
    let detail: Option<String> = part.take("detail")?;
    Ok(image_part(part.require("image_url")?, detail.as_deref()))
}

/// The lines of parts that have to be all text.
fn text(item: &mut Fields, name: &str) -> Result<String> {
    let parts = parts(item, name)?;
    let lines: Option<Vec<_>> = parts.iter().map(|part| part["text"].as_str()).collect();
    let lines = lines.ok_or_else(|| invalid("only text can stand here").at(name))?;
    Ok(lines.join("\n"))
}

impl Conversation<'_> {
    fn add(&mut self, mut item: Fields) -> Result<()> {
        let is_reference = match item.peek("type") {
            Some(kind) => kind == "item_reference",
            None => item.peek("role").is_none() && item.peek("id").is_some(),
        };
        if is_reference {
            item = self.stored(item.require("id")?)?;
        }
        match item.take::<String>("type")?.as_deref().unwrap_or("message") {
            "message" => self.add_message(item)?,
            "agent_message" => self.say("user", parts(&mut item, "content")?),
            "configuration_update" => {
                let advice = "give it in the request's own field";
                item.refuse(&["text", "tools"], &Value::Null, advice)?;
                let mut reasoning: Fields = item.take("reasoning")?.unwrap_or_default();
                self.effort = reasoning.take("effort")?.or(self.effort.take());
            }
            "reasoning" => self.add_thought(item)?,
            "function_call" => {
                let arguments = item.require("arguments")?;
                self.add_call(item, None, arguments)?;
            }
            "custom_tool_call" => {
                let arguments = json!({ INPUT: item.require::<String>("input")? });
                self.add_call(item, None, arguments)?;
            }
            "tool_search_call" => {
                let arguments = item.require("arguments")?;
                self.add_call(item, Some(SEARCH), arguments)?;
            }
            "function_call_output" | "custom_tool_call_output" => {
                let content = parts(&mut item, "output")?;
                self.add_result(item, content)?;
            }
            "tool_search_output" => {
                let found = item.peek("tools").and_then(Value::as_array);
                let names = found.into_iter().flatten().map(|tool| &tool["name"]);
                let found = json!({ "tools": Vec::from_iter(names) }).to_string();
                self.tools.add_all(&mut item)?;
                self.add_result(item, vec![text_part(found)])?;
            }
            "additional_tools" => self.tools.add_all(&mut item)?,
            other => {
                return Err(invalid(format!(
                    "items of type `{other}` are not supported"
                )));
            }
        }
        Ok(())
    }

    fn stored(&mut self, id: String) -> Result<Fields> {
        let Some(json) = self.store.and_then(|store| store.get(&id)) else {
            return Err(invalid(format!(
                "the item `{id}` is not stored here. Send the item itself, which the AI SDK does \
                 under `store: false`"
            )));
        };
        match self.referred_to.insert(id) {
            true => Fields::parse(&json),
            false => Err(invalid("this item is referred to twice")),
        }
    }

    fn add_message(&mut self, mut item: Fields) -> Result<()> {
        let role = match item.require::<String>("role")?.as_str() {
            "system" | "developer" => "system",
            "user" => "user",
            "assistant" => "assistant",
            _ => return Err(invalid("this is developer, system, user or assistant").at("role")),
        };
        if item.peek("content").is_none() {
            return Err(invalid("this field is required").at("content"));
        }
        self.say(role, parts(&mut item, "content")?);
        Ok(())
    }

    /// Items in a row make one message, but for the user's: a reply comes as several items, and
    /// many templates read only one system message.
    fn message_of(&mut self, role: &str) -> &mut Value {
        if role == "user" || self.messages.last().is_none_or(|it| it["role"] != role) {
            self.messages.push(json!({ "role": role, "content": [] }));
        }
        let last = self.messages.len() - 1;
        &mut self.messages[last]
    }

    fn say(&mut self, role: &str, mut parts: Vec<Value>) {
        parts.retain(|part| part["text"] != "");
        if let Value::Array(content) = &mut self.message_of(role)["content"] {
            content.extend(parts);
        }
    }

    /// Whichever of its three forms the client has kept. What OpenAI has encrypted is of no use.
    fn add_thought(&mut self, mut item: Fields) -> Result<()> {
        let copy = item
            .take::<String>("encrypted_content")?
            .unwrap_or_default();
        let forms = [
            text(&mut item, "content")?,
            copy.strip_prefix(COPY_PREFIX)
                .unwrap_or_default()
                .to_owned(),
            text(&mut item, "summary")?,
        ];
        if let Some(thought) = forms.into_iter().find(|text| !text.is_empty()) {
            match &mut self.message_of("assistant")["reasoning_content"] {
                Value::String(earlier) => earlier.extend(["\n", &thought]),
                none => *none = thought.into(),
            }
        }
        Ok(())
    }

    fn add_call(&mut self, mut item: Fields, name: Option<&str>, arguments: Value) -> Result<()> {
        let name = name.map_or_else(|| item.require("name"), |name| Ok(name.to_owned()))?;
        let name = full_name(item.take::<String>("namespace")?.as_deref(), &name);
        let id: String = item.require("call_id")?;
        let call = json!({ "id": id, "function": { "name": name, "arguments": arguments } });
        match &mut self.message_of("assistant")["tool_calls"] {
            Value::Array(calls) => calls.push(call),
            none => *none = json!([call]),
        }
        Ok(())
    }

    fn add_result(&mut self, mut item: Fields, content: Vec<Value>) -> Result<()> {
        let id: String = item.require("call_id")?;
        (self.messages).push(json!({ "role": "tool", "tool_call_id": id, "content": content }));
        Ok(())
    }
}
