//! A model folder's JSON files.

use std::fmt::Display;

use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Map, Value};
use tokenrail_error::{Code, Error, Result};
use tokenrail_text::decode_text;
use tokenrail_weights::{Files, read_whole};

/// A JSON object, read key by key so that an error can name the key.
#[derive(Debug, Default)]
pub(crate) struct Json(Map<String, Value>);

impl From<Map<String, Value>> for Json {
    fn from(object: Map<String, Value>) -> Self {
        Self(object)
    }
}

impl Json {
    /// The file `name`, if there is one.
    pub(crate) async fn open(files: &mut impl Files, name: &str) -> Result<Option<Self>> {
        let Some(text) = read_text(files, name).await? else {
            return Ok(None);
        };
        let object = serde_json::from_str(&text);
        let object = object.map_err(|error| malformed(&error).at(files.describe(name)))?;
        Ok(Some(Self(object)))
    }

    /// An object that is written in the source.
    pub(crate) fn literal(text: &str) -> Self {
        let object = serde_json::from_str(text);
        debug_assert!(object.is_ok(), "{text}");
        Self(object.unwrap_or_default())
    }

    /// With the keys that it lacks taken from another. One that is null is not lacking.
    pub(crate) fn over(mut self, other: &Self) -> Self {
        for (key, value) in &other.0 {
            self.0.entry(key).or_insert_with(|| value.clone());
        }
        self
    }

    /// A copy, with the keys that it lacks taken from an object that is written in the source.
    pub(crate) fn with_defaults(&self, defaults: &str) -> Self {
        Self::default().over(self).over(&Self::literal(defaults))
    }

    /// So that a null is lacking too.
    pub(crate) fn without_nulls(mut self) -> Self {
        self.0.retain(|_, value| !value.is_null());
        self
    }

    /// Just these of its keys.
    pub(crate) fn only(&self, keys: &[&str]) -> Self {
        let kept = self
            .0
            .iter()
            .filter(|(key, _)| keys.contains(&key.as_str()));
        Self(
            kept.map(|(key, value)| (key.clone(), value.clone()))
                .collect(),
        )
    }

    pub(crate) fn keys(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    /// The value of a key, unless it is absent or null.
    pub(crate) fn get<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        let value = self.0.get(key).filter(|value| !value.is_null());
        let value = value.map(T::deserialize).transpose();
        value.map_err(|error| Code::ModelInvalid.error(format!("`{key}` is wrong: {error}")))
    }

    pub(crate) fn require<T: DeserializeOwned>(&self, key: &str) -> Result<T> {
        let missing = || Code::ModelInvalid.error(format!("`{key}` is missing"));
        self.get(key)?.ok_or_else(missing)
    }

    /// The object under a key; an empty one if there is none.
    pub(crate) fn object(&self, key: &str) -> Result<Self> {
        Ok(Self(self.get(key)?.unwrap_or_default()))
    }
}

pub(crate) async fn read_text(files: &mut impl Files, name: &str) -> Result<Option<String>> {
    let Some(bytes) = read_whole(files, name).await? else {
        return Ok(None);
    };
    let invalid = |error: Error| match str::from_utf8(&bytes) {
        Err(utf8) if utf8.error_len().is_none() => truncated(&error),
        _ => Code::ModelInvalid.error(error.to_string()),
    };
    let text = decode_text(&bytes).map_err(|error| invalid(error).at(files.describe(name)))?;
    Ok(Some(text))
}

/// The error for a folder that lacks a file which every model has.
pub(crate) fn missing(files: &impl Files, name: &str) -> Error {
    let message = format!(
        "there is no {name} here. A model is a GGUF file, or a folder with config.json, \
         tokenizer.json and safetensors"
    );
    Code::ModelNotFound.error(message).at(files.describe(""))
}

/// The same, unless the folder has it in one of these forms that are not read.
pub(crate) async fn missing_or_foreign(
    files: &mut impl Files,
    name: &str,
    forms: &[&str],
) -> Error {
    for form in forms {
        if let Ok(Some(_)) = files.size(form).await {
            let message =
                format!("this format is not supported. Use a copy with {name}, or a GGUF");
            return Code::ModelUnsupported
                .error(message)
                .at(files.describe(form));
        }
    }
    missing(files, name)
}

/// The error for a JSON text, if it ends too soon.
pub(crate) fn find_truncation(json: &str) -> Option<Error> {
    let error = serde_json::from_str::<IgnoredAny>(json).err();
    error.filter(|error| error.is_eof()).map(|e| truncated(&e))
}

fn truncated(cause: &impl Display) -> Error {
    Code::ModelTruncated.error(format!("the file is truncated: {cause}. Download it again"))
}

fn malformed(error: &serde_json::Error) -> Error {
    if error.is_eof() {
        truncated(error)
    } else {
        Code::ModelInvalid.error(format!("this is not a JSON object: {error}"))
    }
}
