//! A tool's parameters for a template that reads only one `type` of each, as Gemma 4's does.
//!
//! This is only what the model is shown. Its calls are held to the schema as it was given.

use serde_json::{Map, Value};

/// A recursive schema has no end when it is written out, and a shared one may be repeated very often.
const MAX_DEPTH: usize = 6;
const MAX_COPIED_BYTES: usize = 1 << 16;

/// Writes out references, and turns each choice of schemas into one that says `nullable`.
pub(crate) fn make_plain(parameters: &mut Value) {
    let (root, mut copied) = (parameters.clone(), 0);
    let mut pending = std::collections::VecDeque::from([(parameters, 0)]);
    while let Some((schema, depth)) = pending.pop_front() {
        let Value::Object(schema) = schema else {
            continue;
        };
        loop {
            let reference = schema.shift_remove("$ref");
            let target = (reference.as_ref()).and_then(|to| root.pointer(to.as_str()?.get(1..)?));
            if let Some(target) = target {
                if depth > MAX_DEPTH || copied > MAX_COPIED_BYTES {
                    let kind = target["type"].as_str();
                    schema.extend(kind.map(|kind| ("type".to_owned(), kind.into())));
                    break;
                }
                copied += target.to_string().len();
            }
            let Some(Value::Object(inner)) = target.cloned().or_else(|| take_choice(schema)) else {
                break;
            };
            for (keyword, value) in inner {
                schema.entry(keyword).or_insert(value);
            }
        }
        name_one_type(schema);
        schema.retain(|keyword, _| !["$defs", "definitions"].contains(&keyword.as_str()));
        for (keyword, value) in schema {
            match (keyword.as_str(), value) {
                ("properties", Value::Object(named)) => {
                    pending.extend(named.values_mut().map(|value| (value, depth + 1)));
                }
                ("items", value) => pending.push_back((value, depth + 1)),
                _ => {}
            }
        }
    }
}

/// The first schema of a choice but for null. The description gets them all, if there are more.
fn take_choice(schema: &mut Map<String, Value>) -> Option<Value> {
    let mut keywords = ["anyOf", "oneOf", "allOf"].into_iter();
    let (keyword, Value::Array(mut options)) =
        keywords.find_map(|keyword| Some((keyword, schema.shift_remove(keyword)?)))?
    else {
        return None;
    };
    let count = options.len();
    options.retain(|option| option["type"] != "null");
    if options.len() < count {
        schema.insert("nullable".into(), true.into());
    }
    let first = options.first().cloned();
    if options.len() > 1 {
        describe(schema, keyword, options);
    }
    first
}

fn name_one_type(schema: &mut Map<String, Value>) {
    if let Some(value) = schema.shift_remove("const") {
        schema.insert("enum".into(), vec![value].into());
    }
    let listed = schema.get("enum").map(|values| &values[0]);
    if listed.is_some_and(Value::is_string) {
        schema.entry("type").or_insert("string".into());
    }
    if let Some(Value::Array(mut types)) = schema.get("type").cloned() {
        if types.contains(&"null".into()) {
            schema.insert("nullable".into(), true.into());
        }
        types.retain(|name| name != "null");
        schema.insert(
            "type".into(),
            types.first().cloned().unwrap_or("null".into()),
        );
        if types.len() > 1 {
            describe(schema, "types", types);
        }
    }
}

fn describe(schema: &mut Map<String, Value>, label: &str, options: Vec<Value>) {
    let own = schema.get("description").and_then(Value::as_str);
    let text = format!("{} ({label}: {})", own.unwrap_or(""), Value::from(options));
    schema.insert("description".into(), text.trim_start().into());
}
