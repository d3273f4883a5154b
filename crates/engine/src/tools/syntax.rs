//! How each family of models writes its calls. To add a syntax, describe it here.

use tokenrail_error::Result;
use tokenrail_grammar::{GrammarBuilder, Rule};

/// The text round the names and arguments of a reply's calls:
///
/// ```text
/// open call (separator call)* close
/// call = before_name NAME after_name ARGUMENTS after_arguments
/// ```
///
/// The grammar, the parser and the rendering of past calls all come from it. Where a piece has
/// whitespace, the model may write up to two whitespace characters of any kind, or none.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Syntax {
    /// Text in a chat template that shows that the model uses this syntax.
    evidence: &'static [&'static str],
    /// Whether the template describes tools and past calls itself.
    pub(crate) in_template: bool,
    /// The start of the calls' text: what turns free text into a call.
    pub(crate) trigger: &'static str,
    pub(crate) open: &'static str,
    pub(crate) before_name: &'static str,
    pub(crate) after_name: &'static str,
    pub(crate) after_arguments: &'static str,
    pub(crate) separator: &'static str,
    pub(crate) close: &'static str,
    /// Whether the model declines to call by writing `open close`.
    pub(crate) may_be_empty: bool,
}

/// Hermes, Qwen2.5 and Qwen3: each call in its own tags.
const HERMES: Syntax = Syntax {
    evidence: &["<tool_call>", "tool_calls", "arguments\": "],
    in_template: true,
    trigger: "<tool_call>",
    open: "",
    before_name: "<tool_call>\n{\"name\": \"",
    after_name: "\", \"arguments\": ",
    after_arguments: "}\n</tool_call>",
    separator: "\n",
    close: "",
    may_be_empty: false,
};

/// The JSON list that SmolLM2 was trained on. Its template knows nothing of tools, and the syntax
/// is easy to follow from a description, so it also serves every template that is not recognised.
const LIST: Syntax = Syntax {
    evidence: &[],
    in_template: false,
    trigger: "<tool_call>",
    open: "<tool_call>[\n",
    before_name: "{\"name\": \"",
    after_name: "\", \"arguments\": ",
    after_arguments: "}",
    separator: ",\n",
    close: "\n]</tool_call>",
    may_be_empty: true,
};

impl Syntax {
    /// For a prompt that has no template.
    pub(crate) const GENERIC: &'static Self = &LIST;

    pub(crate) fn of_template(source: &str) -> &'static Self {
        // Templates write their JSON inside Jinja strings of either kind of quote.
        let source = source.replace("\\\"", "\"");
        let fits = |syntax: &&Self| syntax.evidence.iter().all(|text| source.contains(text));
        [&HERMES].into_iter().find(fits).unwrap_or(Self::GENERIC)
    }

    /// The rules for the six pieces, in their order above.
    pub(super) fn rules(&self, builder: &mut GrammarBuilder) -> Result<[Rule; 6]> {
        let gap = builder.regex(r"[ \t\n]{0,2}")?;
        let pieces = [
            self.open,
            self.before_name,
            self.after_name,
            self.after_arguments,
            self.separator,
            self.close,
        ];
        Ok(pieces.map(|piece| {
            let words = piece.split([' ', '\n']).map(|word| builder.literal(word));
            let parts: Vec<Rule> = words.flat_map(|word| [gap, word]).skip(1).collect();
            builder.sequence(&parts)
        }))
    }

    /// The text of these calls, given as names and the JSON of their arguments.
    pub(super) fn write<'a>(&self, calls: impl IntoIterator<Item = (&'a str, String)>) -> String {
        let calls = calls.into_iter().map(|(name, arguments)| {
            let (before, between, after) =
                (self.before_name, self.after_name, self.after_arguments);
            format!("{before}{name}{between}{arguments}{after}")
        });
        let calls = calls.collect::<Vec<_>>().join(self.separator);
        format!("{}{calls}{}", self.open, self.close)
    }
}
