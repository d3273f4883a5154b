//! Rearranges a conversation for a template that refuses it. No text is lost.

use crate::prompt::message::{Message, Role};

/// Leaves at most one system message, at the start, and has user and assistant take turns.
pub(crate) fn alternate(messages: Vec<Message>) -> Vec<Message> {
    let mut turns: Vec<Message> = Vec::new();
    for mut message in messages {
        if message.role == Role::System && turns.iter().any(|m| m.role != Role::System) {
            message.role = Role::User;
        }
        let joins = |last: &&mut Message| match (last.role, message.role) {
            (Role::System, Role::System) | (Role::User | Role::Tool, Role::User) => true,
            (Role::Assistant, Role::Assistant) => last.calls.is_empty(),
            _ => false,
        };
        match turns.last_mut().filter(joins) {
            Some(last) => {
                append(&mut last.content, &message.content);
                append(&mut last.reasoning, &message.reasoning);
                last.calls = message.calls;
            }
            None => turns.push(message),
        }
    }
    turns
}

/// Has the user say what the system message does.
pub(crate) fn without_system(mut messages: Vec<Message>) -> Vec<Message> {
    if let Some(system) = messages.first_mut().filter(|m| m.role == Role::System) {
        system.role = Role::User;
    }
    alternate(messages)
}

/// Adds a paragraph.
pub(crate) fn append(text: &mut String, more: &str) {
    if !text.is_empty() && !more.is_empty() {
        text.push_str("\n\n");
    }
    text.push_str(more);
}
