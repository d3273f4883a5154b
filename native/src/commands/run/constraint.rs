//! The flags that say what shape a reply must have.

use std::path::{Path, PathBuf};

use serde_json::Value;
use tokenrail_engine::{Code, Error, Request, Result, ToolChoice};

use crate::input;

#[derive(clap::Args)]
#[command(next_help_heading = "Constraints")]
#[group(skip)]
pub(super) struct Args {
    /// Reply with JSON that this JSON Schema accepts
    #[arg(long, value_name = "FILE", group = "shape")]
    schema: Option<PathBuf>,
    /// Reply with text that this regular expression matches whole
    #[arg(
        long,
        value_name = "REGEX",
        group = "shape",
        allow_hyphen_values = true
    )]
    regex: Option<String>,
    /// Reply in the language of this .lark or .gbnf grammar
    #[arg(long, value_name = "FILE", group = "shape")]
    grammar: Option<PathBuf>,
    /// Answer with the likeliest of these texts; --json gives the probability of each
    #[arg(long = "label", value_name = "TEXT", group = "shape")]
    labels: Vec<String>,
    /// Offer these tools: a JSON array in OpenAI's shape
    #[arg(long, value_name = "FILE")]
    tools: Option<PathBuf>,
    /// auto, none, required, or the name of the tool to call [default: auto]
    #[arg(long, value_name = "CHOICE", requires = "tools")]
    tool_choice: Option<String>,
    /// Let an object's required properties come in any order, not only as its schema lists them
    #[arg(long)]
    any_order: bool,
    /// Leave the schema or the labels out of the prompt
    #[arg(long)]
    hide_schema: bool,
    /// With --json, give the probability of each value and call
    #[arg(long)]
    confidence: bool,
}

impl Args {
    pub(super) fn apply(&self, request: &mut Request) -> Result<()> {
        request.any_order = self.any_order;
        request.show_schema = Some(!self.hide_schema);
        request.confidence = self.confidence;
        request.labels = Some(self.labels.clone()).filter(|labels| !labels.is_empty());
        request.regex.clone_from(&self.regex);
        if let Some(path) = &self.schema {
            request.schema = Some(input::read_json(path, Code::ConstraintInvalid)?);
        }
        if let Some(path) = &self.grammar {
            let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
            let slot = match extension.to_str() {
                Some("lark") => &mut request.lark,
                Some("gbnf") => &mut request.gbnf,
                _ => {
                    let message = "a grammar's name must end in .lark or .gbnf, to give its syntax";
                    return Err(Code::InvalidRequest.error(message).at(path.display()));
                }
            };
            *slot = Some(input::read_file(path)?);
        }
        if let Some(path) = &self.tools {
            request.tools = read_tools(path)?;
        }
        request.tool_choice = match self.tool_choice.as_deref() {
            None | Some("auto") => ToolChoice::Auto,
            Some("none") => ToolChoice::None,
            Some("required") => ToolChoice::Required,
            Some(name) => ToolChoice::Named(name.to_owned()),
        };
        Ok(())
    }

    /// Adds the file that an error is about, if there is one.
    pub(super) fn name_file(&self, error: Error) -> Error {
        let is_about_a_constraint = matches!(
            error.code(),
            Code::ConstraintInvalid
                | Code::ConstraintUnsupported
                | Code::ConstraintUnsatisfiable
                | Code::ConstraintTooLarge
        );
        let place = error.place().unwrap_or_default();
        let file = if place.starts_with("tools") || place.starts_with("tool `") {
            self.tools.as_ref()
        } else if is_about_a_constraint && self.regex.is_none() {
            let answer = self.schema.as_ref().or(self.grammar.as_ref());
            answer.or(self.tools.as_ref())
        } else {
            None
        };
        match file {
            Some(file) => error.at(file.display()),
            None => error,
        }
    }
}

fn read_tools(path: &Path) -> Result<Vec<Value>> {
    let tools = match input::read_json(path, Code::InvalidRequest)? {
        Value::Object(mut wrapper) => wrapper.remove("tools"),
        tools => Some(tools),
    };
    if let Some(Value::Array(tools)) = tools {
        return Ok(tools);
    }
    let shape = r#"[{"type": "function", "function": {"name": ..., "parameters": ...}}]"#;
    let error = Code::InvalidRequest.error(format!("expected an array of tools, as in {shape}"));
    Err(error.at(path.display()))
}
