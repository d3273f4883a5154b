//! The fields of a request's JSON objects.

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use tokenrail_engine::{Code, Error, Result, keep_long_integers};

use crate::Context;

pub(crate) fn invalid(message: impl Into<String>) -> Error {
    Code::InvalidRequest.error(message)
}

/// Reads a value. serde quotes a string that is out of place, and that may be a whole image.
pub(crate) fn read<T: DeserializeOwned>(value: Value) -> Result<T> {
    serde_json::from_value(value).map_err(|error| invalid(abridged(error.to_string())))
}

/// A message with its middle left out, if it is long.
fn abridged(mut message: String) -> String {
    const KEPT: usize = 200;
    if message.len() > 3 * KEPT {
        let ends = [KEPT, message.len() - KEPT].map(|at| message.floor_char_boundary(at));
        message.replace_range(ends[0]..ends[1], "…");
    }
    message
}

/// These say nothing about the reply.
const BOOKKEEPING: [&str; 5] = [
    "user",
    "metadata",
    "store",
    "service_tier",
    "safety_identifier",
];

/// An object whose fields are taken one by one, so that an error can name its own.
#[derive(Default, serde::Deserialize)]
#[serde(transparent)]
pub(crate) struct Fields(Map<String, Value>);

impl IntoIterator for Fields {
    type Item = (String, Value);
    type IntoIter = serde_json::map::IntoIter;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

impl Fields {
    pub(crate) fn parse(body: &str) -> Result<Self> {
        let fields = serde_json::from_str(&keep_long_integers(body)?);
        fields.map_err(|error| invalid(abridged(format!("the body is not a JSON object: {error}"))))
    }

    /// The name to answer under: the one that was asked for, if any was.
    pub(crate) fn take_model(&mut self, context: &Context) -> Result<String> {
        Ok(self
            .take("model")?
            .unwrap_or_else(|| context.model.to_owned()))
    }

    /// A field that is null counts as left out.
    pub(crate) fn take<T: DeserializeOwned>(&mut self, name: &str) -> Result<Option<T>> {
        let value = self.0.swap_remove(name).unwrap_or_default();
        read(value).map_err(|error| error.at(name))
    }

    pub(crate) fn peek(&self, name: &str) -> Option<&Value> {
        self.0.get(name).filter(|value| !value.is_null())
    }

    /// Takes any list of objects, and reads each. An error names its own.
    pub(crate) fn each(
        &mut self,
        name: &str,
        mut read: impl FnMut(Self) -> Result<()>,
    ) -> Result<()> {
        let list: Vec<Self> = self.take(name)?.unwrap_or_default();
        for (index, fields) in list.into_iter().enumerate() {
            read(fields).map_err(|error| error.at(format_args!("{name}[{index}]")))?;
        }
        Ok(())
    }

    pub(crate) fn require<T: DeserializeOwned>(&mut self, name: &str) -> Result<T> {
        let value = self.take(name)?;
        value.ok_or_else(|| invalid("this field is required").at(name))
    }

    /// The first of these names that is given.
    pub(crate) fn take_any<T: DeserializeOwned>(&mut self, names: &[&str]) -> Result<Option<T>> {
        let mut first = None;
        for name in names {
            first = first.or(self.take(name)?);
        }
        Ok(first)
    }

    /// Refuses fields that would change the reply, unless they have their harmless value.
    pub(crate) fn refuse(&mut self, names: &[&str], harmless: &Value, advice: &str) -> Result<()> {
        for name in names {
            if self
                .take(name)?
                .is_some_and(|value: Value| value != *harmless)
            {
                return Err(invalid(format!("this is not supported: {advice}")).at(name));
            }
        }
        Ok(())
    }

    /// Ignores the fields that are left, or refuses them if the front end wants that.
    pub(crate) fn finish(self, context: &Context) -> Result<()> {
        let is_idle = |name: &str| BOOKKEEPING.contains(&name) || name.starts_with("prompt_cache_");
        let mut left = self.0.iter().filter(|_| context.refuses_unknown);
        match left.find(|(name, value)| !value.is_null() && !is_idle(name)) {
            Some((name, _)) => Err(invalid("there is no such field").at(name)),
            None => Ok(()),
        }
    }
}
