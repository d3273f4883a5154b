//! Small conversations whose words are easy to find in what a template makes of them.

use serde_json::{Value, json};

use crate::prompt::conversation::Conversation;
use crate::prompt::message::{Message, PastCall, Role};

pub(crate) const SYSTEM: &str = "sampleSystem";
pub(crate) const QUESTION: &str = "sampleQuestion";
pub(crate) const THOUGHT: &str = "sampleThought";
pub(crate) const TEXT: &str = "sampleText";
pub(crate) const RESULT: &str = "sampleResult";
pub(crate) const PARAMETER: &str = "sampleParameter";
pub(crate) const OPTION: &str = "sampleOption";
pub(crate) const DESCRIPTION: &str = "sampleQuote\"sampleDescription";

fn opening() -> Vec<Message> {
    vec![
        Message::new(Role::System, SYSTEM.into()),
        Message::new(Role::User, QUESTION.into()),
    ]
}

/// A question, its answer and another question.
pub(crate) fn plain() -> Conversation {
    let mut messages = opening();
    messages.push(Message::new(Role::Assistant, TEXT.into()));
    messages.push(Message::new(Role::User, QUESTION.into()));
    Conversation::new(messages, Value::Null)
}

/// A question, a reply that thinks, speaks and calls, and the result.
pub(crate) fn with_tools() -> Conversation {
    let (id, name) = ("sample123", "sample");
    let mut reply = Message::new(Role::Assistant, TEXT.into());
    reply.reasoning = THOUGHT.into();
    reply.calls.push(PastCall {
        id: id.into(),
        name: name.into(),
        arguments: json!({ name: name }),
    });
    let mut result = Message::new(Role::Tool, RESULT.into());
    result.others.insert("tool_call_id".into(), id.into());
    let mut messages = opening();
    messages.extend([reply, result]);

    let option = json!({ "type": "string", "description": OPTION });
    let properties =
        json!({ name: { "type": "string", "description": PARAMETER, "anyOf": [option] } });
    let parameters = json!({ "type": "object", "properties": properties });
    let function = json!({ "name": name, "description": DESCRIPTION, "parameters": parameters });
    let tools = json!([{ "type": "function", "function": function }]);
    Conversation::new(messages, tools)
}
