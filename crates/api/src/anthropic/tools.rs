//! The tools of a request, and which of them its conversation has come to offer.

use std::collections::HashMap;

use serde::Deserialize;
use serde_json::{Value, json};
use tokenrail_engine::{Result, ToolChoice};

use crate::fields::Fields;

/// The tool that a block adds or removes.
#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(super) enum Change {
    ToolReference { name: String },
    ToolDefinition { definition: Fields },
}

#[derive(Default)]
pub(super) struct Tools {
    /// Names, and definitions in OpenAI's shape.
    declared: Vec<(String, Value)>,
    /// The definitions that came in messages, each of which replaces any earlier one.
    redefined: HashMap<String, usize>,
    is_offered: HashMap<String, bool>,
}

impl Tools {
    /// One that is deferred is not offered until a block refers to it.
    pub(super) fn declare(&mut self, mut fields: Fields) -> Result<()> {
        let advice = "a tool needs its own `input_schema`";
        fields.refuse(&["type"], &json!("custom"), advice)?;
        let name: String = fields.require("name")?;
        let mut function = json!({ "name": name });
        if let Some(description) = fields.take::<String>("description")? {
            function["description"] = description.into();
        }
        function["parameters"] = fields.require("input_schema")?;
        self.offer(name.clone(), fields.take("defer_loading")? != Some(true));
        (self.declared).push((name, json!({ "type": "function", "function": function })));
        Ok(())
    }

    /// Gives what the model is told in place of the block.
    pub(super) fn offer(&mut self, name: String, is_offered: bool) -> String {
        let when = if is_offered { "now" } else { "no longer" };
        let text = format!("The tool {name} is {when} available.");
        self.is_offered.insert(name, is_offered);
        text
    }

    /// As [`Self::offer`].
    pub(super) fn change(&mut self, change: Change, is_offered: bool) -> Result<String> {
        let name = match change {
            Change::ToolReference { name } => name,
            Change::ToolDefinition { definition } => {
                let index = self.declared.len();
                self.declare(definition)?;
                let name = self.declared[index].0.clone();
                self.redefined.insert(name.clone(), index);
                name
            }
        };
        Ok(self.offer(name, is_offered))
    }

    pub(super) fn offered(mut self, choice: &ToolChoice) -> Vec<Value> {
        if let ToolChoice::Named(name) = choice {
            self.offer(name.clone(), true);
        }
        let offered = self
            .declared
            .into_iter()
            .enumerate()
            .filter(|(index, (name, _))| {
                let is_current = self.redefined.get(name).is_none_or(|last| last == index);
                is_current && self.is_offered.get(name) == Some(&true)
            });
        offered.map(|(_, (_, tool))| tool).collect()
    }
}
