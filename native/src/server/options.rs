//! The fields that every vendor's route takes: sampling, llama.cpp's extras, and our own.

use serde_json::Value;
use tokenrail_engine::{OnLimit, Request, Result};

use super::Settings;
use super::fields::Fields;
use super::queue::Order;
use crate::commands::random_seed;

/// Constraints in other servers' spellings. Ignoring them as unknown would drop them in silence.
const FOREIGN_CONSTRAINTS: [&str; 6] = [
    "guided_json",
    "guided_regex",
    "guided_choice",
    "guided_grammar",
    "structured_outputs",
    "grammar_lazy",
];

/// A count for which a negative number means no limit, as in llama.cpp.
pub(super) fn count(fields: &mut Fields, names: &[&str]) -> Result<Option<u32>> {
    let count = fields.take_any::<i64>(names)?.filter(|&count| count >= 0);
    Ok(count.map(|count| u32::try_from(count).unwrap_or(u32::MAX)))
}

pub(super) fn read(fields: &mut Fields, settings: &Settings) -> Result<Order> {
    let advice = "use `response_format`, `regex`, `lark` or `grammar`";
    fields.refuse(&FOREIGN_CONSTRAINTS, &Value::Bool(false), advice)?;
    let default = settings.on_limit.map(OnLimit::from);
    let on_limit = fields.take("on_limit")?.or(default);
    let seed = fields.take::<i128>("seed")?.filter(|&seed| seed != -1);
    let request = Request {
        max_tokens: count(
            fields,
            &["max_completion_tokens", "max_tokens", "n_predict"],
        )?,
        on_limit: on_limit.unwrap_or_default(),
        schema: fields.take("json_schema")?,
        gbnf: fields
            .take("grammar")?
            .filter(|text: &String| !text.is_empty()),
        regex: fields.take("regex")?,
        lark: fields.take("lark")?,
        any_order: fields.take("any_order")?.unwrap_or_default(),
        loop_limit: fields.take("loop_limit")?,
        stop_when_done: fields.take("stop_when_done")?,
        reasoning_budget: count(fields, &["reasoning_budget", "thinking_budget_tokens"])?,
        drafting: fields.take("drafting")?,
        temperature: fields.take("temperature")?,
        top_k: count(fields, &["top_k"])?,
        top_p: fields.take("top_p")?,
        min_p: fields.take("min_p")?,
        seed: Some(seed.map_or_else(random_seed, |seed| seed as u64)),
        repeat_penalty: fields.take_any(&["repeat_penalty", "repetition_penalty"])?,
        presence_penalty: fields.take("presence_penalty")?,
        frequency_penalty: fields.take("frequency_penalty")?,
        logit_bias: fields.take("logit_bias")?.unwrap_or_default(),
        ..Request::default()
    };
    Ok(Order {
        request,
        takes_forced_calls: on_limit == Some(OnLimit::Close),
    })
}

/// Sets a schema from the vendor's own field, unless `json_schema` has given one too.
pub(super) fn set_schema(request: &mut Request, schema: Value) -> Result<()> {
    match request.schema.replace(schema) {
        Some(_) => Err(super::fields::invalid(
            "give this or `json_schema`, not both",
        )),
        None => Ok(()),
    }
}
