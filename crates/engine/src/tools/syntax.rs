//! How each family of models writes its calls. To add a syntax, describe it and list it in [`KNOWN`].

use tokenrail_error::Result;
use tokenrail_grammar::{GrammarBuilder, Notation, Rule};
use tokenrail_models::Text;

use crate::hash::Hash;

/// Stands in a piece for a call's id, which is this many letters and digits.
const ID: (char, usize) = ('#', 9);

/// An id in the one form that every template accepts. Mistral's insist on it.
pub(crate) fn plain_id(hash: Hash) -> String {
    format!("{:09x}", hash.0 >> 28)
}

pub(crate) fn is_plain_id(id: &str) -> bool {
    id.len() == ID.1 && id.bytes().all(|byte| byte.is_ascii_alphanumeric())
}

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
    /// What `inspect` calls it.
    pub(crate) name: &'static str,
    /// Text in a chat template that shows that the model uses this syntax.
    evidence: &'static [&'static str],
    /// Whether the template is sure to write tools, past calls and results itself.
    pub(crate) in_template: bool,
    /// The start of the calls' text: what turns free text into a call.
    pub(crate) trigger: &'static str,
    /// Whether the trigger is plain JSON, and so means a call only at the start of a reply.
    pub(crate) bare: bool,
    /// Whether a call is a message of a reply that comes in [channels](crate::reply::channels).
    pub(crate) has_channels: bool,
    pub(super) open: &'static str,
    pub(super) before_name: &'static str,
    pub(super) after_name: &'static str,
    /// How the arguments are written.
    pub(crate) notation: Notation,
    pub(super) after_arguments: &'static str,
    /// `None` if a reply holds one call.
    pub(super) separator: Option<&'static str>,
    pub(super) close: &'static str,
    /// Whether the model declines to call by writing `open close`.
    pub(super) may_be_empty: bool,
}

/// The first whose evidence is all there is the template's.
const KNOWN: [&Syntax; 10] = [
    &HARMONY,
    &PYTHON,
    &QWEN_XML,
    &GEMMA_4,
    &HERMES,
    &HERMES_UNTEMPLATED,
    &MISTRAL_WITH_IDS,
    &MISTRAL,
    &MISTRAL_LIST,
    &LLAMA_3,
];

/// The JSON list that SmolLM2 was trained on. Its template knows nothing of tools, and the syntax
/// is easy to follow from a description, so it also serves every template that is not recognised.
const LIST: Syntax = Syntax {
    name: "list",
    evidence: &[],
    in_template: false,
    trigger: "<tool_call>",
    bare: false,
    has_channels: false,
    open: "<tool_call>[\n",
    before_name: "{\"name\": \"",
    after_name: "\", \"arguments\": ",
    notation: Notation::Json,
    after_arguments: "}",
    separator: Some(",\n"),
    close: "\n]</tool_call>",
    may_be_empty: true,
};

/// Hermes, Qwen2.5 and Qwen3: each call in its own tags.
const HERMES: Syntax = Syntax {
    name: "hermes",
    evidence: &["<tool_call>", "arguments\": ", "tool_calls"],
    in_template: true,
    open: "",
    before_name: "<tool_call>\n{\"name\": \"",
    after_arguments: "}\n</tool_call>",
    separator: Some("\n"),
    close: "\n",
    may_be_empty: false,
    ..LIST
};

/// SmolLM3, whose template drops past calls.
const HERMES_UNTEMPLATED: Syntax = Syntax {
    evidence: &["<tool_call>", "arguments\": "],
    in_template: false,
    ..HERMES
};

/// Qwen3.5 and Qwen3-Coder.
const QWEN_XML: Syntax = Syntax {
    name: "qwen-xml",
    evidence: &["<tool_call>", "<function=", "<parameter="],
    before_name: "<tool_call>\n<function=",
    after_name: "",
    notation: Notation::XmlParameters,
    after_arguments: "\n</tool_call>",
    ..HERMES
};

const GEMMA_4: Syntax = Syntax {
    name: "gemma-4",
    evidence: &["<|tool_call>", "<|\"|>"],
    trigger: "<|tool_call>",
    before_name: "<|tool_call>call:",
    after_name: "",
    notation: Notation::BareKeys,
    after_arguments: "<tool_call|>",
    separator: Some(""),
    close: "",
    ..HERMES
};

/// Ministral 3, Mistral Small 4 and later.
const MISTRAL: Syntax = Syntax {
    name: "mistral",
    evidence: &["[TOOL_CALLS]", "[ARGS]"],
    trigger: "[TOOL_CALLS]",
    before_name: "[TOOL_CALLS]",
    after_name: "[ARGS]",
    after_arguments: "",
    separator: Some(""),
    close: "",
    ..HERMES
};

/// Mistral Small 3.2.
const MISTRAL_WITH_IDS: Syntax = Syntax {
    name: "mistral-with-ids",
    evidence: &["[TOOL_CALLS]", "[ARGS]", "[CALL_ID]"],
    after_name: "[CALL_ID]#[ARGS]",
    ..MISTRAL
};

/// Mistral 7B v0.3, Mixtral 8x22B and Nemo.
const MISTRAL_LIST: Syntax = Syntax {
    name: "mistral-list",
    evidence: &["[TOOL_CALLS]"],
    in_template: true,
    trigger: "[TOOL_CALLS]",
    open: "[TOOL_CALLS] [",
    after_arguments: ", \"id\": \"#\"}",
    separator: Some(", "),
    close: "]",
    may_be_empty: false,
    ..LIST
};

/// Llama 3.1 to 3.3: the whole reply is one JSON object.
const LLAMA_3: Syntax = Syntax {
    name: "llama-3",
    evidence: &["<|start_header_id|>", "\"parameters\": "],
    trigger: "{\"name\"",
    bare: true,
    before_name: "{\"name\": \"",
    after_name: "\", \"parameters\": ",
    after_arguments: "}",
    separator: None,
    close: "",
    ..HERMES
};

/// LFM2 and LFM2.5. Their templates drop past calls, or write them with no escapes.
const PYTHON: Syntax = Syntax {
    name: "python",
    evidence: &["List of tools: ", "<|im_start|>"],
    trigger: "<|tool_call_start|>",
    open: "<|tool_call_start|>[\n",
    before_name: "",
    after_name: "",
    notation: Notation::Python,
    after_arguments: "",
    separator: Some(", "),
    close: "\n]<|tool_call_end|>",
    ..LIST
};

/// gpt-oss. The trigger stands for each of the ways in which a header comes to its recipient.
const HARMONY: Syntax = Syntax {
    name: "harmony",
    evidence: &["<|start|>assistant", "<|channel|>", "<|message|>"],
    trigger: "<|start|>assistant to",
    has_channels: true,
    before_name: "<|start|>assistant to=functions.",
    after_name: "<|channel|>commentary <|constrain|>json<|message|>",
    after_arguments: "",
    separator: None,
    close: "",
    ..HERMES
};

/// All that Harmony's `after_name` may be. The channel may have come before the recipient.
const REST_OF_HEADER: &str =
    r"( ?<\|channel\|>(commentary|analysis))?( ?<\|constrain\|> ?json| json)?<\|message\|>";

impl Syntax {
    /// For when a model's own syntax is unknown, or can't be used.
    pub(crate) const GENERIC: &'static Self = &LIST;

    pub(crate) fn of(text: &Text) -> &'static Self {
        let source = text.tool_template.as_deref().or(text.template.as_deref());
        // Templates write their JSON inside Jinja strings of either kind of quote.
        let source = source.unwrap_or_default().replace("\\\"", "\"");
        let fits = |syntax: &&Self| syntax.evidence.iter().all(|text| source.contains(text));
        KNOWN.into_iter().find(fits).unwrap_or(Self::GENERIC)
    }

    /// Whether some of its code is in [`CALLS`](tokenrail_parts::CALLS).
    pub(crate) fn needs_part(&self) -> bool {
        self.has_channels || self.notation != Notation::Json
    }

    pub(crate) fn pieces(&self) -> [&'static str; 6] {
        [
            self.open,
            self.before_name,
            self.after_name,
            self.after_arguments,
            self.separator.unwrap_or_default(),
            self.close,
        ]
    }

    pub(crate) fn has_ids(&self) -> bool {
        self.pieces().iter().any(|piece| piece.contains(ID.0))
    }

    /// One call, with capitals for what varies.
    pub(crate) fn example(&self) -> String {
        let arguments = match self.notation {
            Notation::Python => "(ARGUMENTS)",
            _ => "ARGUMENTS",
        };
        let call = self.write([("NAME", arguments.to_owned())]);
        call.replace(ID.0, "ID")
    }

    /// A rule for each of the pieces.
    pub(super) fn rules(&self, builder: &mut GrammarBuilder) -> Result<[Rule; 6]> {
        let gap = builder.regex(r"[ \t\n]{0,2}")?;
        let id = builder.regex(&format!("[a-zA-Z0-9]{{{}}}", ID.1))?;
        let mut rules = self.pieces().map(|piece| {
            let mut parts = Vec::new();
            for part in piece.split_inclusive([' ', '\n', ID.0]) {
                let word = part.trim_end_matches([' ', '\n', ID.0]);
                parts.push(builder.literal(word));
                if word != part {
                    parts.push(if part.ends_with(ID.0) { id } else { gap });
                }
            }
            builder.sequence(&parts)
        });
        if self.has_channels {
            rules[2] = builder.regex(REST_OF_HEADER)?;
        }
        Ok(rules)
    }

    /// The text of these calls, given as names and the text of their arguments.
    pub(super) fn write<'a>(&self, calls: impl IntoIterator<Item = (&'a str, String)>) -> String {
        let [
            open,
            before_name,
            after_name,
            after_arguments,
            separator,
            close,
        ] = self.pieces();
        let calls = calls.into_iter().map(|(name, arguments)| {
            format!("{before_name}{name}{after_name}{arguments}{after_arguments}")
        });
        let calls = calls.collect::<Vec<_>>().join(separator);
        // Shown a list with a call on each line, small models add calls until they run out of tools.
        format!("{}{calls}{}", open.trim(), close.trim())
    }
}
