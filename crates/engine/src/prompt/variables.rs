//! A request's own variables for the chat template, among them the switches for reasoning.

use serde_json::{Map, Value};
use tokenrail_error::Result;

use crate::reply::reasoning::Tags;
use crate::request::{Request, invalid};

/// What the engine gives a template, or decides from the messages.
const OWNED: [&str; 6] = [
    "messages",
    "tools",
    "add_generation_prompt",
    "continue_final_message",
    "bos_token",
    "eos_token",
];
const SWITCH: &str = "enable_thinking";
pub(super) const EFFORT: &str = "reasoning_effort";
/// The tokens of reasoning that a low effort stands for.
pub(super) const LOW_BUDGET: u32 = 1024;

/// Takes the variables out of a request, and makes their switches agree with its reasoning budget.
/// A reply that `is_thinking` already has reasoning on.
pub(crate) fn take(
    request: &mut Request,
    tags: Option<&Tags>,
    is_thinking: bool,
) -> Result<Map<String, Value>> {
    let mut variables = std::mem::take(&mut request.chat_template_kwargs);
    let refuse = |name, why| Err(invalid(format!("the template's `{name}` {why}")));
    if let Some(name) = OWNED.into_iter().find(|&name| variables.contains_key(name)) {
        return refuse(
            name,
            "can't be set: it comes from the request and the model",
        );
    }
    variables.retain(|name, value| !(value.is_null() && [SWITCH, EFFORT].contains(&name.as_str())));
    let effort = match variables.get(EFFORT).map(Value::as_str) {
        None => None,
        Some(Some("none")) => Some(0),
        Some(Some("minimal")) => Some(256),
        Some(Some("low")) => Some(LOW_BUDGET),
        Some(Some("medium")) => Some(4096),
        Some(Some(_)) => Some(u32::MAX),
        Some(None) => return refuse(EFFORT, "is a word, such as \"low\""),
    };
    let budget = match variables.get(SWITCH) {
        None => effort,
        Some(Value::Bool(false)) => Some(0),
        Some(Value::Bool(true)) => effort.or(Some(u32::MAX)),
        Some(_) => return refuse(SWITCH, "is true or false"),
    };
    request.reasoning_budget = request.reasoning_budget.or(budget);
    let thinks = request.reasoning_budget.map(|budget| budget > 0);
    if let Some(thinks) = is_thinking.then_some(true).or(thinks) {
        variables.insert(SWITCH.into(), thinks.into());
        if let Some(efforts) = tags.and_then(|tags| tags.efforts) {
            variables.insert(EFFORT.into(), efforts[usize::from(thinks)].into());
        }
    }
    Ok(variables)
}
