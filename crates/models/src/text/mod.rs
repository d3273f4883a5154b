//! A model's tokenizer, chat template and end tokens, from either kind of file.

mod folder;
mod gguf;
mod sampling;
mod tekken;

use tokenrail_error::Result;
use tokenrail_text::Tokenizer;
use tokenrail_weights::Files;

use crate::checkpoint::{CONFIG, Description, Source};
use crate::json::Json;
use crate::parts::GgufParts;
pub(crate) use folder::TextFiles;
pub use sampling::Sampling;

/// The tokens that end a turn in the families that have them.
const ENDS_BY_NAME: [&str; 14] = [
    "<|im_end|>",
    "<|eot_id|>",
    "<|eom_id|>",
    "<|end|>",
    "<|return|>",
    "<|call|>",
    "<end_of_turn>",
    "<turn|>",
    "<|tool_response>",
    "<|endoftext|>",
    "<|end_of_text|>",
    "<｜end▁of▁sentence｜>",
    "<eos>",
    "</s>",
];

/// Everything that a model says about its text.
#[non_exhaustive]
pub struct Text {
    /// Turns text into tokens and tokens into bytes.
    pub tokenizer: Tokenizer,
    /// The Jinja source of the chat template. A base model has none.
    pub template: Option<String>,
    /// The template named `tool_use`, which some models keep for conversations with tools.
    pub tool_template: Option<String>,
    /// What the template knows as `bos_token`.
    pub bos_token: Option<String>,
    /// What the template knows as `eos_token`.
    pub eos_token: Option<String>,
    /// The tokens that end a reply.
    pub end_tokens: Vec<u32>,
    /// Tokens that the model's makers say it must not write, such as those that stand for sound.
    pub suppressed_tokens: Vec<u32>,
    /// How they say that it should be sampled.
    pub sampling: Sampling,
}

impl Text {
    /// Reads no weights, so it works on a vocabulary-only GGUF and on any architecture.
    pub async fn open(files: &mut impl Files, source: &Source) -> Result<Self> {
        match source {
            Source::Gguf(name) => {
                let parts = GgufParts::open(files, name).await?;
                Description::Gguf(parts.metadata).text(&parts.place).await
            }
            Source::Folder => {
                let config = Json::open(files, CONFIG).await?.unwrap_or_default();
                let text_files = Box::new(TextFiles::open(files, &config).await?);
                Description::Folder(text_files).text("").await
            }
        }
    }
}

/// Those of [`ENDS_BY_NAME`] that are control tokens. To Gemma 3, `</s>` is HTML.
fn named_ends(tokenizer: &Tokenizer) -> impl Iterator<Item = (&str, u32)> {
    let named = ENDS_BY_NAME.into_iter();
    let named = named.filter_map(|name| Some((name, tokenizer.token_id(name)?)));
    named.filter(|&(_, id)| tokenizer.token_bytes(id).is_none())
}

/// Those of `ids` that end a reply. In gpt-oss's Harmony `<|end|>` ends only one message of it,
/// whatever a file says.
fn end_tokens(tokenizer: &Tokenizer, mut ids: Vec<u32>) -> Vec<u32> {
    let is_harmony = ["<|return|>", "<|call|>"].map(|name| tokenizer.token_id(name).is_some());
    let end_of_message = tokenizer
        .token_id("<|end|>")
        .filter(|_| is_harmony == [true; 2]);
    ids.retain(|&id| Some(id) != end_of_message);
    known_tokens(tokenizer, ids)
}

/// The ids that the tokenizer has, each once, in their order.
fn known_tokens(tokenizer: &Tokenizer, ids: impl IntoIterator<Item = u32>) -> Vec<u32> {
    let mut seen = std::collections::BTreeSet::new();
    let known = |id: &u32| (*id as usize) < tokenizer.len() && seen.insert(*id);
    ids.into_iter().filter(known).collect()
}
