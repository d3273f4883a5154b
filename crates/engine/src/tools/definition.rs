//! Checks tool definitions, and derives the schema that each one's arguments are held to.

use std::collections::HashSet;

use serde_json::{Map, Value, json};
use tokenrail_error::Result;

use crate::request::invalid;

/// OpenAI's limit is 64.
const MAX_NAME_BYTES: usize = 256;
pub(super) const NAME_PUNCTUATION: &str = "_-./:";
/// Where OpenAI, Anthropic and MCP keep the schema.
const SCHEMA_KEYS: [&str; 3] = ["parameters", "input_schema", "inputSchema"];
const OTHER_KEYS: [&str; 5] = ["name", "description", "strict", "title", "type"];

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Tool {
    pub(crate) name: String,
    /// What the model is shown, in OpenAI's shape.
    pub(crate) definition: Value,
    /// What its arguments are held to.
    pub(crate) schema: Value,
}

impl Tool {
    pub(crate) fn parse_all(tools: &[Value]) -> Result<Vec<Self>> {
        let mut names = HashSet::new();
        let parse = |(i, tool)| {
            let tool = Self::parse(tool).and_then(|tool| match names.insert(tool.name.clone()) {
                true => Ok(tool),
                false => Err(invalid(format!("`{}` is defined twice", tool.name))),
            });
            tool.map_err(|error| error.at(format_args!("tools[{i}]")))
        };
        tools.iter().enumerate().map(parse).collect()
    }

    fn parse(tool: &Value) -> Result<Self> {
        if tool.get("type").is_some_and(|kind| kind != "function") {
            return Err(invalid("only tools of type `function` are supported"));
        }
        let function = tool.get("function").unwrap_or(tool);
        let (Some(fields), Some(name)) = (function.as_object(), function["name"].as_str()) else {
            return Err(invalid(
                "a tool is {\"type\": \"function\", \"function\": {\"name\": …}}",
            ));
        };
        if name.is_empty() || name.len() > MAX_NAME_BYTES || !name.chars().all(is_name_character) {
            return Err(invalid(format!(
                "a tool's name is 1 to {MAX_NAME_BYTES} letters, digits and `_-./:`, not {name:?}"
            )));
        }
        let mut parameters = parameters(tool, fields)?;
        translate_types(&mut parameters);
        let mut shown = Map::new();
        shown.insert("name".into(), name.into());
        let description = fields.get("description").filter(|text| !text.is_null());
        shown.insert(
            "description".into(),
            description.cloned().unwrap_or("".into()),
        );
        shown.insert("parameters".into(), parameters.clone());
        Ok(Self {
            name: name.to_owned(),
            definition: json!({ "type": "function", "function": shown }),
            schema: arguments_schema(parameters)?,
        })
    }
}

pub(crate) fn is_name_character(character: char) -> bool {
    character.is_alphanumeric() || NAME_PUNCTUATION.contains(character)
}

fn parameters(tool: &Value, function: &Map<String, Value>) -> Result<Value> {
    let given = SCHEMA_KEYS
        .iter()
        .filter_map(|key| function.get(*key).or(tool.get(key)));
    if let Some(schema) = given.into_iter().find(|schema| !schema.is_null()) {
        return Ok(schema.clone());
    }
    // A misspelt `parameters` must not quietly become a tool with no arguments.
    let known = |key: &str| SCHEMA_KEYS.contains(&key) || OTHER_KEYS.contains(&key);
    match function.keys().find(|key| !known(key)) {
        Some(key) => Err(invalid(format!("it has `{key}` but no `parameters`"))),
        None => Ok(json!({ "type": "object", "properties": {} })),
    }
}

/// Arguments are an object. A function takes only the arguments that it lists, so a plain list of
/// properties is closed unless it says otherwise: small models invent arguments when they may.
fn arguments_schema(parameters: Value) -> Result<Value> {
    /// What may describe or demand properties that `properties` doesn't list.
    const OPENING: [&str; 16] = [
        "additionalProperties",
        "patternProperties",
        "propertyNames",
        "unevaluatedProperties",
        "minProperties",
        "dependencies",
        "dependentRequired",
        "dependentSchemas",
        "allOf",
        "anyOf",
        "oneOf",
        "not",
        "if",
        "$ref",
        "enum",
        "const",
    ];
    let Value::Object(mut schema) = parameters else {
        return Err(invalid("`parameters` must be a JSON Schema object"));
    };
    match schema.get("type") {
        Some(Value::Array(types)) if types.contains(&"object".into()) => {}
        Some(kind) if kind != "object" => {
            return Err(invalid(format!(
                "`parameters` has type {kind}, not \"object\""
            )));
        }
        _ => {}
    }
    let listed = |name: &Value| {
        let properties = schema.get("properties");
        properties.and_then(|all| all.get(name.as_str()?)).is_some()
    };
    let required = schema.get("required").and_then(Value::as_array);
    let is_plain = !OPENING.iter().any(|key| schema.contains_key(*key));
    if is_plain && !schema.contains_key("properties") {
        let mut stray = schema.iter().filter(|(key, _)| !key.starts_with("x-"));
        if let Some((key, _)) = stray.find(|(_, value)| value["type"].is_string()) {
            return Err(invalid(format!(
                "`{key}` belongs in the `properties` of `parameters`"
            )));
        }
    }
    if is_plain
        && (schema.is_empty() || schema.contains_key("properties"))
        && required.into_iter().flatten().all(listed)
    {
        schema.insert("additionalProperties".into(), false.into());
    }
    // Older drafts would ignore the type beside a `$ref`.
    if let Some(reference) = schema.shift_remove("$ref")
        && let Value::Array(parts) = schema.entry("allOf").or_insert(json!([]))
    {
        parts.insert(0, json!({ "$ref": reference }));
    }
    schema.insert("type".into(), "object".into());
    Ok(schema.into())
}

/// Function-calling data sets spell types as Python, Java and JavaScript do.
fn translate_types(schema: &mut Value) {
    let mut pending = vec![schema];
    while let Some(schema) = pending.pop() {
        let Value::Object(schema) = schema else {
            pending.extend(schema.as_array_mut().into_iter().flatten());
            continue;
        };
        let name = schema.get("type").and_then(Value::as_str);
        match name.map(str::to_ascii_lowercase).as_deref() {
            Some("any") => drop(schema.shift_remove("type")),
            Some(name) => schema.extend(json_type(name).map(|name| ("type".into(), name.into()))),
            None => {}
        }
        for (keyword, value) in schema {
            match (keyword.as_str(), value) {
                ("properties" | "$defs" | "definitions", Value::Object(named)) => {
                    pending.extend(named.values_mut());
                }
                ("items" | "additionalProperties" | "anyOf" | "oneOf" | "allOf", value) => {
                    pending.push(value);
                }
                _ => {}
            }
        }
    }
}

fn json_type(name: &str) -> Option<&'static str> {
    Some(match name {
        "object" | "dict" | "hashmap" | "hashtable" | "map" => "object",
        "array" | "list" | "tuple" | "arraylist" | "queue" | "stack" => "array",
        "string" | "str" | "char" => "string",
        "integer" | "int" | "long" | "short" | "byte" | "bigint" => "integer",
        "number" | "float" | "double" => "number",
        "boolean" | "bool" => "boolean",
        _ => return None,
    })
}
