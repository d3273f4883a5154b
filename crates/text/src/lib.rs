//! Tokenizers, token bytes and chat templates.
//!
//! Text goes in through a [`ChatTemplate`] under a [`Guard`], which makes a [`Prompt`], and a
//! [`Tokenizer`], which makes ids. It comes out through [`Tokenizer::token_bytes`] and a
//! [`Utf8Stream`].
//!
//! A prompt remembers which of its text came from users and tools, so a message that spells
//! `<|im_end|>` or `</tool_response>` stays a message.

mod encoding;
mod guard;
mod prompt;
mod stream;
mod template;
mod tokenizer;

pub use encoding::{decode_text, splits_at_newlines};
pub use guard::{Disguise, Guard};
pub use prompt::Prompt;
pub use stream::Utf8Stream;
pub use template::ChatTemplate;
pub use tokenizer::{GgufVocabulary, PairFrame, SpecialTokens, Tokenizer, token_bytes};
