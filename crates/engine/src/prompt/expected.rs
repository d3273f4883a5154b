//! Tells the model what its answer has to be. Masks only forbid: without this, a schema's
//! descriptions would do nothing, and the model would learn of each key only as it is forced on it.

use serde_json::Value;

use crate::prompt::message::{Message, Role};
use crate::tools::spaced_json;

/// A paragraph for the prompt.
pub(crate) struct Expected(pub(crate) String);

impl Expected {
    pub(crate) fn of_labels(labels: &[String]) -> Self {
        let labels = labels.join("\n");
        Self(format!(
            "Answer with one of these, and nothing else:\n{labels}"
        ))
    }

    /// There is none if the schema says no more than "JSON".
    pub(crate) fn of_schema(schema: &Value, has_optional: bool) -> Option<Self> {
        let mut keywords = schema.as_object()?.keys();
        keywords.find(|keyword| !["type", "$schema"].contains(&keyword.as_str()))?;
        let schema = spaced_json(schema);
        let absent = if has_optional {
            "\nUse null for a field that has no value."
        } else {
            ""
        };
        Some(Self(format!(
            "Answer with JSON that fits this schema:\n{schema}{absent}"
        )))
    }

    /// It joins the system message, where requests with one schema share it in the cache, or the
    /// user's last, where requests with one conversation share that: whichever is longer is shared.
    pub(crate) fn add_to(&self, messages: &mut Vec<Message>, has_tools: bool) {
        let has_system = messages.first().is_some_and(|it| it.role == Role::System);
        if let Some(last) = messages.iter().rposition(|it| it.role == Role::User) {
            let said = &messages[usize::from(has_system)..=last];
            let has_images = said.iter().any(|message| !message.images.is_empty());
            let said: usize = said.iter().map(|message| message.content.len()).sum();
            // Templates put tools after the system message.
            if has_tools || has_images || said > self.0.len() {
                return messages[last].add_note(&self.0);
            }
        }
        match has_system {
            true => messages[0].add_note(&self.0),
            false => messages.insert(0, Message::new(Role::System, self.0.clone())),
        }
    }
}
