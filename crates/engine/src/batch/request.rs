//! What is asked of some texts.

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use tokenrail_error::{Code, Error, Result};

/// Some texts, and what to make of each.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BatchRequest {
    /// What to make.
    pub task: Task,
    /// For a ranking, the documents.
    pub texts: Vec<String>,
    /// Leaves out the end of a text that is longer than the context, which is otherwise an error.
    pub truncate: bool,
}

/// What to make of each text.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Task {
    /// A vector of length 1.
    Embed {
        /// The name of the model's prompt that goes before each text, such as `query`.
        prompt: Option<String>,
        /// Keeps only so many of a vector's first values.
        dimensions: Option<usize>,
    },
    /// A score for how well it answers a query.
    Rerank {
        /// The query.
        query: String,
        /// Keeps only so many of the best.
        top: Option<usize>,
        /// Reads only so many tokens of each document.
        document_tokens: Option<usize>,
    },
    /// A score for each of the model's labels.
    Classify,
}

pub(super) fn invalid(message: impl Into<String>) -> Error {
    Code::InvalidRequest.error(message)
}

impl BatchRequest {
    /// Reads an object with a `task` of `embed`, `rerank` or `classify`, and with the other fields
    /// beside it.
    pub fn from_json(json: &str) -> Result<Self> {
        let fields = serde_json::from_str(json);
        let mut fields: Map<String, Value> =
            fields.map_err(|_| invalid("the request is not a JSON object"))?;
        let fields = &mut fields;
        let count = "a whole number";
        let task = match take::<String>(fields, "task", "a string")?.as_deref() {
            Some("embed") => Task::Embed {
                prompt: take(fields, "prompt", "a name, such as \"query\"")?,
                dimensions: take(fields, "dimensions", count)?,
            },
            Some("rerank") => Task::Rerank {
                query: require(fields, "query", "a string")?,
                top: take(fields, "top", count)?,
                document_tokens: None,
            },
            Some("classify") => Task::Classify,
            _ => return Err(invalid("this must be embed, rerank or classify").at("task")),
        };
        let request = Self {
            task,
            texts: require(fields, "texts", "an array of strings")?,
            truncate: take(fields, "truncate", "true or false")?.unwrap_or(false),
        };
        match fields.keys().next() {
            Some(name) => Err(invalid("this task has no such field").at(name)),
            None => Ok(request),
        }
    }
}

fn take<T: DeserializeOwned>(
    fields: &mut Map<String, Value>,
    name: &str,
    kind: &str,
) -> Result<Option<T>> {
    let value = serde_json::from_value(fields.remove(name).unwrap_or_default());
    value.map_err(|_| invalid(format!("this must be {kind}")).at(name))
}

fn require<T: DeserializeOwned>(
    fields: &mut Map<String, Value>,
    name: &str,
    kind: &str,
) -> Result<T> {
    take(fields, name, kind)?.ok_or_else(|| invalid(format!("this must be {kind}")).at(name))
}
