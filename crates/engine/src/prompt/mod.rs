//! From a conversation to the text that the model reads.

pub(crate) mod continuation;
pub(crate) mod conversation;
pub(crate) mod expected;
pub(crate) mod harmony;
pub(crate) mod message;
pub(crate) mod omitted;
pub(crate) mod outside_text;
pub(crate) mod samples;
pub(crate) mod template_habits;
pub(crate) mod trimming;
pub(crate) mod turns;
pub(crate) mod variables;
