//! Tells a model what its chat template can't about tools.

use std::io;

use serde::Serialize;
use serde_json::ser::{Formatter, Serializer};
use serde_json::{Value, json};
use tokenrail_grammar::{Notation, python_arguments};
use tokenrail_parts::CALLS;

use super::Syntax;
use crate::prompt::message::{Message, Role};

/// Python's strings get `single_quotes`, or else double ones.
fn write_arguments(syntax: &Syntax, arguments: &Value, single_quotes: bool) -> String {
    // A chat in that notation was made only once the part was here.
    let python = || CALLS.call(|| Ok(python_arguments(arguments, single_quotes)));
    match syntax.notation {
        Notation::Python => python().unwrap_or_default(),
        _ => spaced_json(arguments),
    }
}

/// Makes past calls part of the assistant's text.
pub(crate) fn write_calls(syntax: &Syntax, messages: &mut [Message], single_quotes: bool) {
    for message in messages.iter_mut().filter(|m| !m.calls.is_empty()) {
        let past = std::mem::take(&mut message.calls);
        let past = past.iter().map(|c| {
            (
                c.name.as_str(),
                write_arguments(syntax, &c.arguments, single_quotes),
            )
        });
        message.content += &syntax.write(past);
    }
}

/// Has results come from the user.
pub(crate) fn write_results(messages: Vec<Message>) -> Vec<Message> {
    let mut plain: Vec<Message> = Vec::new();
    let mut after_result = false;
    for mut message in messages {
        let is_result = message.role == Role::Tool;
        if is_result {
            let content = format!("<tool_response>\n{}\n</tool_response>", message.content);
            message = Message::new(Role::User, content);
        }
        // Many templates insist that user and assistant take turns.
        match plain.last_mut() {
            Some(last) if after_result && message.role == Role::User => {
                last.content.push('\n');
                last.content += &message.content;
            }
            _ => plain.push(message),
        }
        after_result = is_result;
    }
    plain
}

/// Describes a list of tools in the system message.
pub(crate) fn describe_tools(syntax: &Syntax, tools: &Value, messages: &mut Vec<Message>) {
    let tools = spaced_json(tools);
    let arguments = write_arguments(syntax, &json!({ "argument": "value" }), false);
    let example = syntax.write([("tool_name", arguments)]);
    let instructions = format!(
        "You can use these tools:\n<tools>{tools}</tools>\n\n\
         When a tool helps with the request, call it, with argument values taken from the \
         request, in this format:\n{example}"
    );
    match messages.first_mut().filter(|m| m.role == Role::System) {
        Some(system) => system.content += &format!("\n\n{instructions}"),
        None => messages.insert(0, Message::new(Role::System, instructions)),
    }
}

/// Left to find that its calls are taken back, a model says that it can't answer. The note joins the
/// last message, since for a new one of the user's many templates write the earlier ones afresh. It
/// doesn't speak of tools, or small models would answer about those.
pub(crate) fn ask_for_words(messages: &mut [Message]) {
    let last = messages.last_mut();
    if let Some(last) = last.filter(|it| matches!(it.role, Role::User | Role::Tool)) {
        last.add_note("Give your best answer now, in plain text.");
    }
}

/// JSON with a space after each comma and colon, as models saw it in training.
pub(crate) fn spaced_json(value: &Value) -> String {
    struct Spaced;

    fn comma<W: io::Write + ?Sized>(out: &mut W, first: bool) -> io::Result<()> {
        out.write_all(if first { b"" } else { b", " })
    }

    impl Formatter for Spaced {
        fn begin_array_value<W: io::Write + ?Sized>(
            &mut self,
            out: &mut W,
            first: bool,
        ) -> io::Result<()> {
            comma(out, first)
        }

        fn begin_object_key<W: io::Write + ?Sized>(
            &mut self,
            out: &mut W,
            first: bool,
        ) -> io::Result<()> {
            comma(out, first)
        }

        fn begin_object_value<W: io::Write + ?Sized>(&mut self, out: &mut W) -> io::Result<()> {
            out.write_all(b": ")
        }
    }

    let mut bytes = Vec::new();
    // Writing a `Value` to memory can't fail.
    let _ = value.serialize(&mut Serializer::with_formatter(&mut bytes, Spaced));
    String::from_utf8_lossy(&bytes).into_owned()
}
