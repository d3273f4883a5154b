//! The tools of a request, each as the function that the model is shown.

use std::collections::{HashMap, HashSet};

use serde_json::{Value, json};
use tokenrail_engine::{Request, Result, ToolChoice};

use crate::fields::{Fields, invalid};

/// The one argument of the function that stands for a custom tool.
pub(super) const INPUT: &str = "input";
pub(super) const SEARCH: &str = "tool_search";
/// The namespace of tools that have none.
const USUAL_NAMESPACE: &str = "functions";
/// The fields of a function that have no effect here.
const IDLE: [&str; 5] = [
    "allowed_callers",
    "async",
    "defer_loading",
    "execution",
    "output_schema",
];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Kind {
    #[default]
    Function,
    /// It takes a text.
    Custom,
    /// The client's search for more tools.
    Search,
}

/// A tool as the client knows it.
#[derive(Clone, Debug, Default)]
pub(super) struct Tool {
    pub(super) kind: Kind,
    pub(super) name: String,
    pub(super) namespace: Option<String>,
}

#[derive(Default)]
pub(super) struct Tools {
    functions: Vec<Value>,
    /// By the name that the model knows, with its place among the functions.
    known: HashMap<String, (usize, Tool)>,
    /// The names in the list that is being read.
    listed: HashSet<String>,
    pub(super) warnings: Vec<String>,
}

/// What the model calls a tool.
pub(super) fn full_name(namespace: Option<&str>, name: &str) -> String {
    match namespace.filter(|&it| !it.is_empty() && it != USUAL_NAMESPACE) {
        Some(namespace) => format!("{namespace}.{name}"),
        None => name.to_owned(),
    }
}

impl Tools {
    /// Takes an object's `tools`. Each replaces any of its name in an earlier list.
    pub(super) fn add_all(&mut self, fields: &mut Fields) -> Result<()> {
        self.listed.clear();
        fields.each("tools", |mut tool| {
            if tool.peek("type").is_none_or(|kind| kind != "namespace") {
                return self.add(tool, None, None);
            }
            let namespace: String = tool.require("name")?;
            // The model has no other place to read it than before the first tool's own.
            let mut preface = tool.take::<String>("description")?;
            tool.each("tools", |it| self.add(it, Some(&namespace), preface.take()))
        })
    }

    fn add(
        &mut self,
        mut fields: Fields,
        namespace: Option<&str>,
        preface: Option<String>,
    ) -> Result<()> {
        let is_the_clients = fields.peek("execution").is_some_and(|it| it == "client");
        let (kind, name) = match fields.require::<String>("type")?.as_str() {
            "function" => (Kind::Function, fields.require("name")?),
            "custom" => (Kind::Custom, fields.require("name")?),
            SEARCH if is_the_clients => (Kind::Search, SEARCH.to_owned()),
            _ if fields.peek("name").is_some() => {
                return Err(invalid("a tool with a name is a function or custom").at("type"));
            }
            other => {
                let warning = "only function and custom tools are offered to the model";
                (self.warnings).push(format!("tools: `{other}` is left out, as {warning}"));
                return Ok(());
            }
        };
        let full_name = full_name(namespace, &name);
        if !self.listed.insert(full_name.clone()) {
            return Err(invalid(format!("`{full_name}` is defined twice")));
        }
        let texts = preface.into_iter().chain(fields.take("description")?);
        let description = Vec::from_iter(texts.filter(|text| !text.is_empty())).join("\n\n");
        let mut function = json!({ "name": full_name, "description": description });
        if kind == Kind::Custom {
            let format = fields.take("format")?;
            function["parameters"] = text_parameters(format).map_err(|e| e.at("format"))?;
        } else {
            // The engine finds the schema among the rest, or says that its name is misspelt.
            fields.take_any::<Value>(&IDLE)?;
            fields
                .into_iter()
                .for_each(|(key, value)| function[key] = value);
        }
        let known = self.known.get(&full_name).map(|&(index, _)| index);
        let index = known.unwrap_or(self.functions.len());
        self.functions
            .resize(self.functions.len().max(index + 1), Value::Null);
        self.functions[index] = json!({ "type": "function", "function": function });
        let namespace = namespace.map(str::to_owned);
        self.known.insert(
            full_name,
            (
                index,
                Tool {
                    kind,
                    name,
                    namespace,
                },
            ),
        );
        Ok(())
    }

    /// Gives a request its tools, and its choice among them.
    pub(super) fn offer(&mut self, request: &mut Request, mut choice: Value) -> Result<()> {
        request.tools = std::mem::take(&mut self.functions);
        if choice["type"] == "allowed_tools" {
            let allowed = choice["tools"].as_array().into_iter().flatten();
            let names: HashSet<_> = allowed.filter_map(|it| self.chosen(it)).collect();
            let is_allowed = |name: &str| names.contains(name);
            (request.tools).retain(|it| it["function"]["name"].as_str().is_some_and(is_allowed));
            choice = choice["mode"].take();
        }
        let advice = "this is auto, none, required, a function, a custom tool, or allowed_tools";
        request.tool_choice = match choice {
            Value::Object(_) => self.chosen(&choice).map(ToolChoice::Named),
            word => ToolChoice::try_from(word).ok(),
        }
        .ok_or_else(|| invalid(advice))?;
        Ok(())
    }

    fn chosen(&self, choice: &Value) -> Option<String> {
        let name = match choice["type"].as_str()? {
            "function" | "custom" => choice["name"].as_str()?,
            SEARCH => SEARCH,
            _ => return None,
        };
        Some(full_name(choice["namespace"].as_str(), name))
    }

    /// The tool that the model has called.
    pub(super) fn named(&self, full_name: &str) -> Tool {
        let known = self.known.get(full_name);
        known.map(|(_, tool)| tool.clone()).unwrap_or_default()
    }
}

/// Models are trained to call functions, so a custom tool's text is a function's one argument.
fn text_parameters(format: Option<Fields>) -> Result<Value> {
    let mut input = json!({ "type": "string" });
    if let Some(mut format) = format {
        match format.require::<String>("type")?.as_str() {
            "text" => format.refuse(&["definition"], &Value::Null, "use the type `grammar`")?,
            "grammar" => {
                let (keyword, kind) = match format.require::<String>("syntax")?.as_str() {
                    "lark" => ("x-lark", "Lark grammar"),
                    "regex" => ("x-regex", "regular expression"),
                    _ => return Err(invalid("this is lark or regex").at("syntax")),
                };
                let definition: String = format.require("definition")?;
                // Some templates show no keyword that they don't know.
                input["description"] = format!("It matches this {kind}:\n{definition}").into();
                input[keyword] = definition.into();
            }
            _ => return Err(invalid("this is text or grammar").at("type")),
        }
    }
    Ok(json!({ "type": "object", "properties": { INPUT: input }, "required": [INPUT] }))
}
