//! The tokenizer's and the template's keys in GGUF.

use tokenrail_error::Result;
use tokenrail_text::{GgufVocabulary, Tokenizer};
use tokenrail_weights::gguf::{Metadata, Value};

use super::{Text, known_tokens};

const MODEL: &str = "tokenizer.ggml.model";
const PRE: &str = "tokenizer.ggml.pre";
const TOKENS: &str = "tokenizer.ggml.tokens";
const TOKEN_TYPES: &str = "tokenizer.ggml.token_type";
const SCORES: &str = "tokenizer.ggml.scores";
const MERGES: &str = "tokenizer.ggml.merges";
const BOS: &str = "tokenizer.ggml.bos_token_id";
const EOS: &str = "tokenizer.ggml.eos_token_id";
const UNKNOWN: &str = "tokenizer.ggml.unknown_token_id";
const ADD_BOS: &str = "tokenizer.ggml.add_bos_token";
const ADD_SPACE_PREFIX: &str = "tokenizer.ggml.add_space_prefix";
const TEMPLATE: &str = "tokenizer.chat_template";
const TOOL_TEMPLATE: &str = "tokenizer.chat_template.tool_use";
/// Our own key, since GGUF's have room for only three.
const ALL_ENDS: &str = "tokenrail.end_token_ids";
const OTHER_ENDS: [&str; 2] = ["tokenizer.ggml.eot_token_id", "tokenizer.ggml.eom_token_id"];

/// GGUF has no list of end tokens, so converters leave these to be known by name.
const ENDS_BY_NAME: [&str; 7] = [
    "<|im_end|>",
    "<|eot_id|>",
    "<|eom_id|>",
    "<|end|>",
    "<end_of_turn>",
    "<|endoftext|>",
    "<|end_of_text|>",
];

impl Text {
    pub(crate) fn from_gguf(metadata: &Metadata) -> Result<Self> {
        let (bos, eos) = (metadata.get(BOS)?, metadata.get(EOS)?);
        let tokenizer = Tokenizer::from_gguf(GgufVocabulary {
            model: metadata.require(MODEL)?,
            pre: metadata.get(PRE)?,
            tokens: metadata.require(TOKENS)?,
            token_types: metadata.get(TOKEN_TYPES)?.unwrap_or_default(),
            scores: metadata.get(SCORES)?.unwrap_or_default(),
            merges: metadata.get(MERGES)?.unwrap_or_default(),
            bos,
            eos,
            unknown: metadata.get(UNKNOWN)?,
            add_bos: metadata.get(ADD_BOS)?,
            add_space_prefix: metadata.get(ADD_SPACE_PREFIX)?,
        })?;
        let mut ends = Vec::from_iter(eos);
        ends.extend(metadata.get::<Vec<u32>>(ALL_ENDS)?.unwrap_or_default());
        for key in OTHER_ENDS {
            ends.extend(metadata.get::<u32>(key)?);
        }
        let named = ENDS_BY_NAME.iter().filter_map(|n| tokenizer.token_id(n));
        ends.extend(named.filter(|&id| tokenizer.token_bytes(id).is_none()));
        Ok(Self {
            template: metadata.get(TEMPLATE)?,
            tool_template: metadata.get(TOOL_TEMPLATE)?,
            bos_token: bos.and_then(|id| tokenizer.token_text(id)),
            eos_token: eos.and_then(|id| tokenizer.token_text(id)),
            end_tokens: known_tokens(&tokenizer, ends),
            tokenizer,
        })
    }

    /// The inverse of [`Self::from_gguf`].
    pub(super) fn write(&self, vocabulary: GgufVocabulary, metadata: &mut Metadata) {
        fn filled<T>(items: Vec<T>) -> Option<Vec<T>> {
            (!items.is_empty()).then_some(items)
        }
        let id_of = |token: &Option<String>| self.tokenizer.token_id(token.as_deref()?);
        let eos = id_of(&self.eos_token).or(self.end_tokens.first().copied());
        let entries = [
            (MODEL, Some(vocabulary.model.into())),
            (PRE, vocabulary.pre.map(Value::from)),
            (TOKENS, Some(vocabulary.tokens.into())),
            (TOKEN_TYPES, filled(vocabulary.token_types).map(Value::from)),
            (SCORES, filled(vocabulary.scores).map(Value::from)),
            (MERGES, filled(vocabulary.merges).map(Value::from)),
            (
                BOS,
                vocabulary.bos.or(id_of(&self.bos_token)).map(Value::from),
            ),
            (EOS, eos.map(Value::from)),
            (UNKNOWN, vocabulary.unknown.map(Value::from)),
            (ADD_BOS, vocabulary.add_bos.map(Value::from)),
            (
                ADD_SPACE_PREFIX,
                vocabulary.add_space_prefix.map(Value::from),
            ),
            (TEMPLATE, self.template.clone().map(Value::from)),
            (TOOL_TEMPLATE, self.tool_template.clone().map(Value::from)),
            (ALL_ENDS, filled(self.end_tokens.clone()).map(Value::from)),
        ];
        for (key, value) in entries {
            if let Some(value) = value {
                metadata.set(key, value);
            }
        }
        let other_ends = self.end_tokens.iter().filter(|&&id| Some(id) != eos);
        for (key, &id) in OTHER_ENDS.iter().zip(other_ends) {
            metadata.set(key, id);
        }
    }
}
