//! The fields that every vendor's route takes: sampling, llama.cpp's extras, and our own.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, json};
use tokenrail_engine::{Request, Result};

use crate::Context;
use crate::fields::{Fields, invalid};

/// Constraints in other programs' spellings. Ignoring them as unknown would drop them in silence.
const FOREIGN_CONSTRAINTS: [&str; 11] = [
    "schema",
    "responseFormat",
    "gbnf",
    "ebnf",
    "structural_tag",
    "guided_json",
    "guided_regex",
    "guided_choice",
    "guided_grammar",
    "structured_outputs",
    "grammar_lazy",
];

/// A count for which a negative number means no limit, as in llama.cpp.
pub(crate) fn count(fields: &mut Fields, names: &[&str]) -> Result<Option<u32>> {
    let count = fields.take_any::<i64>(names)?.filter(|&count| count >= 0);
    Ok(count.map(|count| u32::try_from(count).unwrap_or(u32::MAX)))
}

pub(crate) fn read(fields: &mut Fields, context: &Context) -> Result<Request> {
    let advice = "use `response_format`, `regex`, `lark` or `grammar`";
    fields.refuse(&FOREIGN_CONSTRAINTS, &Value::Bool(false), advice)?;
    let seed = fields.take::<i128>("seed")?.filter(|&seed| seed != -1);
    let top_k = fields.take::<i64>("top_k")?;
    let mut request = Request {
        adapter: adapter(fields, context)?,
        max_tokens: count(
            fields,
            &["max_completion_tokens", "max_tokens", "n_predict"],
        )?,
        on_limit: fields.take("on_limit")?.or(context.on_limit),
        schema: fields.take("json_schema")?,
        gbnf: fields
            .take("grammar")?
            .filter(|text: &String| !text.is_empty()),
        regex: fields.take("regex")?,
        lark: fields.take("lark")?,
        any_order: fields.take("any_order")?.unwrap_or_default(),
        show_schema: fields.take("show_schema")?,
        confidence: fields.take("confidence")?.unwrap_or_default(),
        labels: fields.take("labels")?,
        loop_limit: fields.take("loop_limit")?,
        stop_when_done: fields.take("stop_when_done")?,
        reasoning_budget: count(fields, &["reasoning_budget", "thinking_budget_tokens"])?,
        persist: fields.take("persist")?.unwrap_or_default(),
        drafting: fields.take("drafting")?,
        temperature: fields.take("temperature")?,
        // A negative one means none, which is not the same as leaving it to the model.
        top_k: top_k.map(|k| k.clamp(0, u32::MAX.into()) as u32),
        top_p: fields.take("top_p")?,
        min_p: fields.take("min_p")?,
        seed: seed.map(|seed| seed as u64),
        entropy: context.entropy,
        repeat_penalty: fields.take_any(&["repeat_penalty", "repetition_penalty"])?,
        presence_penalty: fields.take("presence_penalty")?,
        frequency_penalty: fields.take("frequency_penalty")?,
        logit_bias: logit_bias(fields)?,
        ..Request::default()
    };
    if let Some(format) = fields.take("response_format")? {
        set_format(&mut request, format, context).map_err(|error| error.at("response_format"))?;
    }
    Ok(request)
}

/// The adapter that `model` names, as in vLLM, or else our own field's. Where there are adapters, a
/// misspelt one must not pass for the bare model.
fn adapter(fields: &mut Fields, context: &Context) -> Result<Option<String>> {
    fields.refuse(&["lora"], &json!([]), "name one adapter, as `adapter`")?;
    let own: Option<String> = fields.take("adapter")?;
    let model = fields.peek("model").and_then(Value::as_str);
    let Some(name) = model.filter(|&it| it != context.model && !context.adapters.is_empty()) else {
        return Ok(own);
    };
    if !context.adapters.iter().any(|it| it == name) {
        let (model, adapters) = (context.model, context.adapters.join(", "));
        let message = format!("there is no such model: use {model}, or its adapters {adapters}");
        return Err(invalid(message).at("model"));
    }
    match own.is_some_and(|own| own != name) {
        true => Err(invalid("`model` names another adapter").at("adapter")),
        false => Ok(Some(name.to_owned())),
    }
}

/// OpenAI's map, or llama.cpp's list of pairs, in which `false` bans a token.
fn logit_bias(fields: &mut Fields) -> Result<BTreeMap<u32, f32>> {
    let given = fields.take("logit_bias")?.unwrap_or(json!({}));
    let biases = match given {
        Value::Array(mut pairs) => {
            let values = pairs.iter_mut().filter_map(|pair| pair.get_mut(1));
            values
                .filter(|v| **v == false)
                .for_each(|v| *v = json!(-1e30));
            Vec::<(u32, f32)>::deserialize(Value::Array(pairs)).map(BTreeMap::from_iter)
        }
        map => BTreeMap::deserialize(map),
    };
    biases.map_err(|error| invalid(error.to_string()).at("logit_bias"))
}

pub(crate) fn set_format(
    request: &mut Request,
    mut format: Fields,
    context: &Context,
) -> Result<()> {
    // llama.cpp takes the schema beside the type too.
    let mut schema: Option<Value> = format.take("schema")?;
    if let Some(mut named) = format.take::<Fields>("json_schema")? {
        let inner = named
            .require("schema")
            .map_err(|error| error.at("json_schema"))?;
        if schema.replace(inner).is_some() {
            return Err(invalid("give `schema` or `json_schema`, not both"));
        }
    }
    let kind: String = format.require("type")?;
    format.finish(context)?;
    match (kind.as_str(), schema) {
        ("text", None) => Ok(()),
        ("json_object" | "json_schema", Some(schema)) => set_schema(request, schema),
        ("json_object", None) => set_schema(request, json!({ "type": "object" })),
        _ => Err(invalid(
            "its `type` is text, json_object, or json_schema with a schema",
        )),
    }
}

/// Sets a schema from the vendor's own field, unless `json_schema` has given one too.
pub(crate) fn set_schema(request: &mut Request, schema: Value) -> Result<()> {
    match request.schema.replace(schema) {
        Some(_) => Err(invalid("give this or `json_schema`, not both")),
        None => Ok(()),
    }
}
