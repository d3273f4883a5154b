//! The syntax of calls and results that a model may write where only an answer belongs.

use tokenrail_error::Result;

use super::{Syntax, Tool};
use crate::request::Request;

/// No answer has these, and no call starts with them.
const TAGS: [&str; 6] = [
    "<tool_response>",
    "</tool_response>",
    "[TOOL_RESULTS]",
    "</tool_call>",
    "<|tool_call_end|>",
    "<function=",
];

/// What must not reach the user as text. A conversation that has nothing to do with tools may speak
/// of their tags freely.
pub(crate) fn stray_tags(
    request: &Request,
    syntax: &Syntax,
    may_call: bool,
) -> Result<Vec<String>> {
    let has_results = request.messages.iter().any(|m| m["role"] == "tool");
    if request.tools.is_empty() && !has_results {
        return Ok(Vec::new());
    }
    let mut tags = Vec::from(TAGS.map(str::to_owned));
    match (may_call, syntax.bare) {
        (true, _) => {}
        (false, false) => tags.push(syntax.trigger.to_owned()),
        // Such a trigger is fair JSON, until it names a tool.
        (false, true) => {
            for tool in Tool::parse_all(&request.tools)? {
                let start = format!("{}{}\"", syntax.before_name, tool.name);
                tags.extend([start.replace(' ', ""), start]);
            }
        }
    }
    Ok(tags)
}
