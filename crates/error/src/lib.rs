//! The error value that every tokenrail crate returns.
//!
//! A panic aborts the wasm instance, so whatever a user can cause is an [`Error`]: a stable
//! [`Code`] for programs, and for people the place and a message that says what to do.

use std::fmt;

use serde::Serialize;
use serde::ser::{SerializeStruct, Serializer};

/// The result of anything in tokenrail that can fail.
pub type Result<T> = std::result::Result<T, Error>;

/// The [advice](Error::advising) for a GPU that can't run a model.
pub const USE_THE_CPU: &str = "use the cpu back end";

/// The kind of a failure. Its [string form](Code::as_str) is stable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Code {
    /// The model, or one of its files, does not exist.
    ModelNotFound,
    /// A model file ends before its header says it should.
    ModelTruncated,
    /// A model file is malformed or contradicts itself.
    ModelInvalid,
    /// The model is well formed but uses something that tokenrail does not run.
    ModelUnsupported,
    /// A server could not be reached, or refused.
    DownloadFailed,
    /// A local file could not be read or written.
    Io,
    /// A schema, regex or grammar is malformed.
    ConstraintInvalid,
    /// A constraint uses something that can't be enforced.
    ConstraintUnsupported,
    /// No text satisfies a constraint.
    ConstraintUnsatisfiable,
    /// A constraint is past a stated size limit.
    ConstraintTooLarge,
    /// A request or an option is malformed or out of range.
    InvalidRequest,
    /// The chat template is missing, or rejected the conversation.
    TemplateFailed,
    /// The prompt leaves no room in the context.
    ContextExceeded,
    /// The token limit is below what the shortest valid reply needs.
    LimitTooLow,
    /// The reply reached its token limit, and the request asked to fail then.
    LimitReached,
    /// The model produced NaN or infinity.
    NonFiniteLogits,
    /// The back end does not exist on this machine, or can't run this model.
    BackendUnavailable,
    /// The back end failed while it ran.
    BackendFailed,
    /// The GPU was reset or taken away. The model has to be loaded again.
    DeviceLost,
    /// Host or device memory ran out.
    OutOfMemory,
    /// A fault in tokenrail itself.
    Internal,
}

impl Code {
    /// The name that JSON output and JavaScript errors carry.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::ModelNotFound => "model_not_found",
            Self::ModelTruncated => "model_truncated",
            Self::ModelInvalid => "model_invalid",
            Self::ModelUnsupported => "model_unsupported",
            Self::DownloadFailed => "download_failed",
            Self::Io => "io",
            Self::ConstraintInvalid => "constraint_invalid",
            Self::ConstraintUnsupported => "constraint_unsupported",
            Self::ConstraintUnsatisfiable => "constraint_unsatisfiable",
            Self::ConstraintTooLarge => "constraint_too_large",
            Self::InvalidRequest => "invalid_request",
            Self::TemplateFailed => "template_failed",
            Self::ContextExceeded => "context_exceeded",
            Self::LimitTooLow => "limit_too_low",
            Self::LimitReached => "limit_reached",
            Self::NonFiniteLogits => "non_finite_logits",
            Self::BackendUnavailable => "backend_unavailable",
            Self::BackendFailed => "backend_failed",
            Self::DeviceLost => "device_lost",
            Self::OutOfMemory => "out_of_memory",
            Self::Internal => "internal",
        }
    }

    /// Whether another back end might succeed, as it would not with a bad file or request.
    pub fn blames_device(self) -> bool {
        matches!(
            self,
            Self::BackendUnavailable | Self::BackendFailed | Self::DeviceLost | Self::OutOfMemory
        )
    }

    /// An error of this kind.
    pub fn error(self, message: impl Into<String>) -> Error {
        Error::new(self, message.into())
    }
}

/// A failure. It displays as `place: cause; advice`, and serialises as `{code, message, place?}`
/// with that whole text as the message, and then any [numbers](Self::counting) as further fields.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error(Box<Parts>);

/// Boxed, since code that moves them at every `?` would add to the wasm module.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Parts {
    code: Code,
    place: Option<String>,
    cause: String,
    advice: Option<&'static str>,
    /// Further sentences, each after a full stop.
    sequel: String,
    overflow: Option<[usize; 2]>,
    /// Those of the message that a program may want, by name.
    numbers: Vec<(&'static str, usize)>,
}

impl Error {
    fn new(code: Code, cause: String) -> Self {
        Self(Box::new(Parts {
            code,
            place: None,
            cause,
            advice: None,
            sequel: String::new(),
            overflow: None,
            numbers: Vec::new(),
        }))
    }

    /// Names the place: a file, a tensor, a JSON pointer, a line and column. Calling it again adds
    /// an enclosing place in front.
    #[must_use]
    pub fn at(mut self, place: impl fmt::Display) -> Self {
        self.0.place = Some(match self.place() {
            Some(inner) => format!("{place}, {inner}"),
            None => place.to_string(),
        });
        self
    }

    /// Names a place in a text, which programs get as `line` and `column`. Both count from 1, and
    /// the column is in characters.
    #[must_use]
    pub fn at_line(mut self, line: usize, column: usize) -> Self {
        // As with places, the first is the innermost.
        if self.0.numbers.is_empty() {
            self.0.numbers = vec![("line", line), ("column", column)];
        }
        self.at(format_args!("line {line}, column {column}"))
    }

    /// Notes that at least so many `tokens` were needed, over a `limit`.
    #[must_use]
    pub fn counting(mut self, tokens: usize, limit: usize) -> Self {
        self.0.numbers = vec![("tokens", tokens), ("limit", limit)];
        self
    }

    /// Adds advice that a caller may take on the user's behalf, and then [drop](Self::without_advice).
    /// What only the user can do belongs in the message.
    #[must_use]
    pub fn advising(mut self, advice: &'static str) -> Self {
        self.0.advice = Some(advice);
        self
    }

    /// The same failure, for a caller that is taking the advice or has a better way out.
    #[must_use]
    pub fn without_advice(mut self) -> Self {
        self.0.advice = None;
        self
    }

    /// Adds a sentence at the end, after any advice.
    #[must_use]
    pub fn followed_by(mut self, sentence: impl fmt::Display) -> Self {
        self.0.sequel = format!("{}. {sentence}", self.0.sequel);
        self
    }

    /// Notes that a prompt has at least so many `tokens`, and may have only `most`.
    #[must_use]
    pub fn overflowing(mut self, tokens: usize, most: usize) -> Self {
        self.0.overflow = Some([tokens, most]);
        self.counting(tokens, most)
    }

    /// The two counts of [`Self::overflowing`], for a dialect that has its own words for them.
    pub fn overflow(&self) -> Option<[usize; 2]> {
        self.0.overflow
    }

    /// The kind of failure.
    pub fn code(&self) -> Code {
        self.0.code
    }

    /// Where it happened, if that is known.
    pub fn place(&self) -> Option<&str> {
        self.0.place.as_deref()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(place) = self.place() {
            write!(f, "{place}: ")?;
        }
        f.write_str(&self.0.cause)?;
        if let Some(advice) = self.0.advice {
            write!(f, "; {advice}")?;
        }
        f.write_str(&self.0.sequel)
    }
}

impl std::error::Error for Error {}

impl Serialize for Error {
    fn serialize<S: Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
        let mut fields = serializer.serialize_struct("Error", 3 + self.0.numbers.len())?;
        fields.serialize_field("code", self.code().as_str())?;
        fields.serialize_field("message", &self.to_string())?;
        match self.place() {
            Some(place) => fields.serialize_field("place", place)?,
            None => fields.skip_field("place")?,
        }
        for (name, number) in &self.0.numbers {
            fields.serialize_field(name, number)?;
        }
        fields.end()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn places_read_from_the_outside_in() {
        let error = Code::ModelInvalid.error("bad shape");
        let error = error.at("tensor `a`").at("model.gguf");
        assert_eq!(error.to_string(), "model.gguf, tensor `a`: bad shape");
    }

    #[test]
    fn advice_can_be_dropped_from_before_a_later_sentence() {
        let error = Code::BackendFailed.error("it failed").advising(USE_THE_CPU);
        let error = error.followed_by("Or wait").at("gate");
        let whole = "gate: it failed; use the cpu back end. Or wait";
        assert_eq!(error.to_string(), whole);
        let rest = error.without_advice();
        assert_eq!(rest.to_string(), "gate: it failed. Or wait");
    }
}
