//! Tool calls: what may be called, how a model writes a call, and reading one back.

mod definition;
mod explain;
mod parser;
mod plain_form;
mod stray;
mod syntax;

use std::collections::HashMap;

use tokenrail_error::Result;
use tokenrail_grammar::{GrammarBuilder, JsonOptions, Reader, Rule};

use crate::request::{Request, ToolChoice, invalid};
pub(crate) use definition::{Tool, is_name_character};
pub(crate) use explain::{ask_for_words, describe_tools, spaced_json, write_calls, write_results};
pub(crate) use parser::CallParser;
pub(crate) use plain_form::make_plain;
pub(crate) use stray::stray_tags;
pub(crate) use syntax::{Syntax, is_plain_id, plain_id};

/// What turns arguments into JSON, by the name of their tool.
pub(crate) type Readers = HashMap<String, Reader>;

/// The tools that the model is shown. The tool choice has no say in them, since they come at the
/// start of the prompt, and a change there would cost the whole cache.
#[derive(Clone)]
pub(crate) struct Offer {
    pub(crate) syntax: &'static Syntax,
    pub(crate) tools: Vec<Tool>,
    /// Whether the reply has to be free text, which the end of the prompt then says.
    pub(crate) wants_words: bool,
}

impl Offer {
    /// `None` if there are no tools. An answer `is_free` if it has neither a constraint nor labels.
    pub(crate) fn of(
        request: &Request,
        syntax: &'static Syntax,
        is_free: bool,
    ) -> Result<Option<Self>> {
        let tools = Tool::parse_all(&request.tools)?;
        Ok((!tools.is_empty()).then_some(Self {
            syntax,
            tools,
            wants_words: is_free && request.tool_choice == ToolChoice::None,
        }))
    }
}

/// The calls that a request allows.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Calls {
    pub(crate) syntax: &'static Syntax,
    /// Only the named one, if the request names one.
    pub(crate) tools: Vec<Tool>,
    /// Whether the reply has to be calls, rather than text that may lead to some.
    pub(crate) required: bool,
    pub(crate) parallel: bool,
}

impl Calls {
    /// `None` if the model may call nothing.
    pub(crate) fn of(request: &Request, offer: Option<&Offer>) -> Result<Option<Self>> {
        let choice = &request.tool_choice;
        let (syntax, mut tools) = match (choice, offer) {
            (ToolChoice::None, _) | (ToolChoice::Auto, None) => return Ok(None),
            (_, Some(offer)) => (offer.syntax, offer.tools.clone()),
            (_, None) => {
                return Err(invalid(
                    "the tool choice asks for a call, but there are no tools",
                ));
            }
        };
        if let ToolChoice::Named(name) = choice {
            if tools.iter().all(|tool| tool.name != *name) {
                let names: Vec<_> = tools.iter().map(|tool| tool.name.as_str()).collect();
                let names = names.join(", ");
                return Err(invalid(format!("there is no tool `{name}` among: {names}")));
            }
            tools.retain(|tool| tool.name == *name);
        }
        let named = matches!(choice, ToolChoice::Named(_));
        Ok(Some(Self {
            syntax,
            tools,
            required: *choice != ToolChoice::Auto,
            parallel: syntax.separator.is_some() && request.parallel_tool_calls.unwrap_or(!named),
        }))
    }

    /// Everything from the trigger on. Each name is followed by its own tool's arguments. A reply that
    /// `owes_answer` can't get out of that with an empty list of calls.
    pub(crate) fn rule(
        &self,
        builder: &mut GrammarBuilder,
        json: &JsonOptions,
        owes_answer: bool,
    ) -> Result<(Rule, Readers)> {
        let syntax = self.syntax;
        let [
            open,
            before_name,
            after_name,
            after_arguments,
            separator,
            close,
        ] = syntax.rules(builder)?;
        let (mut named, mut readers) = (Vec::new(), Readers::new());
        for tool in &self.tools {
            let arguments = builder.notated(&tool.schema, json, syntax.notation);
            let (arguments, reader) =
                arguments.map_err(|e| e.at(format_args!("tool `{}`", tool.name)))?;
            readers.insert(tool.name.clone(), reader);
            let name = builder.literal(&tool.name);
            named.push(builder.sequence(&[name, after_name, arguments]));
        }
        let named = builder.choice(&named);
        let mut calls = builder.sequence(&[before_name, named, after_arguments]);
        if self.parallel {
            let another = builder.sequence(&[separator, calls]);
            let more = builder.repeat(another);
            calls = builder.sequence(&[calls, more]);
        }
        let mut options = vec![builder.sequence(&[open, calls, close])];
        if syntax.may_be_empty && !self.required && !owes_answer {
            options.push(builder.sequence(&[open, close]));
        }
        Ok((builder.choice(&options), readers))
    }
}
