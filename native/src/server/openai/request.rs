//! Reads OpenAI's requests.

use serde::Deserialize;
use serde_json::{Value, json};
use tokenrail_engine::{Request, Result};

use crate::server::fields::{Fields, invalid};
use crate::server::queue::Order;
use crate::server::{Settings, options};

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a string or a list of strings")]
enum Texts {
    One(String),
    Many(Vec<String>),
}

impl Texts {
    fn into_vec(self) -> Vec<String> {
        match self {
            Self::One(text) => vec![text],
            Self::Many(texts) => texts,
        }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Effort {
    None,
    Minimal,
    Low,
    Medium,
    #[serde(other)]
    High,
}

pub(super) fn chat(fields: &mut Fields, settings: &Settings) -> Result<Order> {
    fields.refuse(&["functions"], &json!([]), "use `tools`")?;
    let mut order = common(fields, settings)?;
    let request = &mut order.request;
    request.messages = fields.require("messages")?;
    request.tools = fields.take("tools")?.unwrap_or_default();
    request.tool_choice = fields.take("tool_choice")?.unwrap_or_default();
    request.parallel_tool_calls = fields.take("parallel_tool_calls")?;
    if fields.take("logprobs")? == Some(true) {
        request.top_tokens = fields.take("top_logprobs")?.or(Some(0));
    }
    let mut switches: Fields = fields.take("chat_template_kwargs")?.unwrap_or_default();
    let budget = match fields.take("reasoning_effort")? {
        _ if switches.take("enable_thinking")? == Some(false) => Some(0),
        Some(Effort::None) => Some(0),
        Some(Effort::Minimal) => Some(256),
        Some(Effort::Low) => Some(1024),
        Some(Effort::Medium) => Some(4096),
        Some(Effort::High) | None => None,
    };
    request.reasoning_budget = request.reasoning_budget.or(budget);
    Ok(order)
}

pub(super) fn completion(fields: &mut Fields, settings: &Settings) -> Result<Order> {
    fields.refuse(&["echo"], &json!(false), "the reply never holds the prompt")?;
    fields.refuse(&["suffix"], &json!(""), "text is only continued")?;
    let mut order = common(fields, settings)?;
    let prompts = <[String; 1]>::try_from(fields.require::<Texts>("prompt")?.into_vec());
    let [prompt] = prompts.map_err(|_| invalid("send one prompt to a request").at("prompt"))?;
    order.request.prompt = Some(prompt);
    order.request.top_tokens = fields.take("logprobs")?;
    Ok(order)
}

fn common(fields: &mut Fields, settings: &Settings) -> Result<Order> {
    fields.refuse(
        &["n", "best_of"],
        &json!(1),
        "send a request for each reply",
    )?;
    let mut order = options::read(fields, settings)?;
    order.request.stop = fields.take("stop")?.map_or(Vec::new(), Texts::into_vec);
    order.request.stop.retain(|stop| !stop.is_empty());
    if let Some(format) = fields.take("response_format")? {
        set_format(&mut order.request, format).map_err(|error| error.at("response_format"))?;
    }
    Ok(order)
}

fn set_format(request: &mut Request, mut format: Fields) -> Result<()> {
    // llama.cpp takes the schema beside the type too.
    let schema: Option<Value> = format.take("schema")?;
    let schema = match (format.require::<String>("type")?.as_str(), schema) {
        ("text", None) => return Ok(()),
        ("json_object" | "json_schema", Some(schema)) => schema,
        ("json_object", None) => json!({ "type": "object" }),
        ("json_schema", None) => {
            let schema = format.require::<Fields>("json_schema")?.require("schema");
            schema.map_err(|error| error.at("json_schema"))?
        }
        _ => return Err(invalid("its `type` is text, json_object or json_schema")),
    };
    options::set_schema(request, schema)
}
