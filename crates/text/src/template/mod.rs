//! Chat templates, rendered as transformers renders them.

mod budget;
mod clock;
mod exits;
mod python;
mod rewrite;
mod settle;
mod source;
mod tojson;
mod tokens;

use std::fmt;

use minijinja::syntax::SyntaxConfig;
use minijinja::{AutoEscape, Environment, ErrorKind};
use serde_json::{Map, Value};
use tokenrail_error::{Code, Error, Result};

use budget::{BYTES_PER_FUEL, Budget};

const NAME: &str = "chat template";

/// How deep the values that a template is given, assigns or writes as JSON may nest.
const MAX_NESTING: usize = 128;

/// A model's Jinja chat template, compiled.
pub struct ChatTemplate {
    source: String,
    environment: Environment<'static>,
}

impl ChatTemplate {
    /// Compiles a template. A syntax error names its line.
    pub fn new(source: &str) -> Result<Self> {
        let mut environment = Environment::new();
        let mut syntax = SyntaxConfig::builder();
        syntax.trim_blocks(true).lstrip_blocks(true);
        environment.set_syntax(syntax.build().map_err(failure)?);
        environment.set_auto_escape_callback(|_| AutoEscape::None);
        python::install(&mut environment);
        settle::install(&mut environment);
        let prepared = source::prepare(source)?;
        (environment.add_template_owned(NAME, prepared)).map_err(failure)?;
        Ok(Self {
            source: source.to_owned(),
            environment,
        })
    }

    /// Fetches the code that rendering a template may need, which it can't wait for.
    pub async fn fetch_parts(source: &str) -> Result<()> {
        if source.contains(clock::NAME) {
            tokenrail_parts::CLOCK.fetch().await?;
        }
        Ok(())
    }

    /// The template as it was given.
    pub fn source(&self) -> &str {
        &self.source
    }

    /// Renders a conversation, given as the template's variables. Text from outside belongs under
    /// a [`Guard`](crate::Guard). Some templates build a control token round a message's role, so
    /// the caller must check roles.
    pub fn render(&self, given: &Map<String, Value>) -> Result<String> {
        let mut variables = Vec::new();
        for (name, value) in given {
            let value = convert(value, MAX_NESTING).map_err(|error| error.at(name))?;
            variables.push((name.as_str(), value));
        }
        let budget = Budget::of(given);
        let mut environment = self.environment.clone();
        environment.set_fuel(Some(budget.fuel));
        let template = environment.get_template(NAME).map_err(failure)?;
        let rendered = template.render(minijinja::Value::from_pairs(variables));
        let rendered = rendered.map_err(failure)?;
        if rendered.len() as u64 > budget.output_bytes {
            let message = format!(
                "it writes {} bytes, out of all proportion to the conversation; use another template",
                rendered.len()
            );
            return Err(failure_at(None, message));
        }
        Ok(rendered)
    }
}

impl fmt::Debug for ChatTemplate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ChatTemplate").field(&self.source).finish()
    }
}

fn convert(value: &Value, depth_left: usize) -> Result<minijinja::Value> {
    let depth_left = depth_left.checked_sub(1).ok_or_else(|| {
        Code::InvalidRequest.error(format!("values may nest at most {MAX_NESTING} deep"))
    })?;
    let inner = |value| convert(value, depth_left);
    Ok(match value {
        Value::Null => ().into(),
        Value::Bool(value) => (*value).into(),
        Value::Number(number) => match (number.as_i64(), number.as_u64()) {
            (Some(integer), _) => integer.into(),
            (_, Some(integer)) => integer.into(),
            _ => number.as_f64().into(),
        },
        Value::String(text) => text.as_str().into(),
        Value::Array(items) => items.iter().map(inner).collect::<Result<Vec<_>>>()?.into(),
        Value::Object(map) => {
            let pairs = map
                .iter()
                .map(|(key, value)| Ok((minijinja::Value::from(key.as_str()), inner(value)?)));
            minijinja::Value::from_pairs(pairs.collect::<Result<Vec<_>>>()?)
        }
    })
}

fn failure(error: minijinja::Error) -> Error {
    let message = match (error.kind(), error.detail()) {
        (ErrorKind::OutOfFuel, _) => {
            "rendering takes too much time or memory; shorten the conversation or use another \
             template"
                .to_owned()
        }
        (ErrorKind::InvalidOperation, Some(detail)) => detail.to_owned(),
        (kind, Some(detail)) => format!("{kind}: {detail}"),
        (kind, None) => kind.to_string(),
    };
    failure_at(error.line(), message)
}

fn failure_at(line: Option<usize>, message: String) -> Error {
    let error = Code::TemplateFailed.error(message);
    match line {
        Some(line) => error.at(format_args!("{NAME}, line {line}")),
        None => error.at(NAME),
    }
}

/// An error raised from inside a template.
fn raise(message: impl Into<String>) -> minijinja::Error {
    minijinja::Error::new(ErrorKind::InvalidOperation, message.into())
}
