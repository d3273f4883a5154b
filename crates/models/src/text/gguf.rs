//! The tokenizer's and the template's keys in GGUF.

use tokenrail_error::Result;
use tokenrail_text::{GgufVocabulary, Tokenizer};
use tokenrail_weights::gguf::{Metadata, Value};

use super::{Sampling, Text, end_tokens, known_tokens, named_ends};
use crate::families::ARCHITECTURE_KEY;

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
const SEPARATOR: &str = "tokenizer.ggml.seperator_token_id";
/// What older files call a WordPiece model's BOS.
const CLS: &str = "tokenizer.ggml.cls_token_id";
const ADD_EOS: &str = "tokenizer.ggml.add_eos_token";
const NFC: &str = "tokenizer.ggml.normalizer.nfc";
const LOWERCASE: &str = "tokenizer.ggml.normalizer.lowercase";
const STRIP_ACCENTS: &str = "tokenizer.ggml.normalizer.strip_accents";
const CHARACTER_MAP: &str = "tokenizer.ggml.precompiled_charsmap";
const SQUEEZES_SPACES: &str = "tokenizer.ggml.remove_extra_whitespaces";
const SUPPRESSED: &str = "tokenizer.ggml.suppress_tokens";
const NAME: &str = "general.name";
const ADD_SPACE_PREFIX: &str = "tokenizer.ggml.add_space_prefix";
const TEMPLATE: &str = "tokenizer.chat_template";
const TOOL_TEMPLATE: &str = "tokenizer.chat_template.tool_use";
/// Our own key, since GGUF's have room for only three.
const ALL_ENDS: &str = "tokenrail.end_token_ids";
const OTHER_ENDS: [&str; 2] = ["tokenizer.ggml.eot_token_id", "tokenizer.ggml.eom_token_id"];
/// Our own keys, since GGUF has none for tokens that swallow white space.
const STRIP_LEFT: &str = "tokenrail.strip_left_token_ids";
const STRIP_RIGHT: &str = "tokenrail.strip_right_token_ids";

impl Text {
    pub(crate) fn from_gguf(metadata: &Metadata) -> Result<Self> {
        let (bos, eos) = (
            metadata.get(BOS)?.or(metadata.get(CLS)?),
            metadata.get(EOS)?,
        );
        let mut ends = Vec::from_iter(eos);
        ends.extend(metadata.get::<Vec<u32>>(ALL_ENDS)?.unwrap_or_default());
        for key in OTHER_ENDS {
            ends.extend(metadata.get::<u32>(key)?);
        }
        // Ollama's files don't say that Gemma, unlike Llama, puts no space before a text.
        let family: Option<String> = metadata.get(ARCHITECTURE_KEY)?;
        let is_gemma = family.is_some_and(|name| name.starts_with("gemma"));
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
            add_space_prefix: metadata
                .get(ADD_SPACE_PREFIX)?
                .or(is_gemma.then_some(false)),
            add_eos: metadata.get(ADD_EOS)?,
            separator: metadata.get(SEPARATOR)?,
            nfc: metadata.get(NFC)?,
            lowercase: metadata.get(LOWERCASE)?,
            strip_accents: metadata.get(STRIP_ACCENTS)?,
            character_map: metadata.get(CHARACTER_MAP)?.unwrap_or_default(),
            squeezes_spaces: metadata.get(SQUEEZES_SPACES)?,
            ends: ends.clone(),
            // Only a hint, and some files hold a path in another encoding there.
            name: metadata.get(NAME).unwrap_or_default(),
            strip_left: metadata.get(STRIP_LEFT)?.unwrap_or_default(),
            strip_right: metadata.get(STRIP_RIGHT)?.unwrap_or_default(),
        })?;
        let suppressed: Vec<u32> = metadata.get(SUPPRESSED)?.unwrap_or_default();
        // GGUF has no list of end tokens, so converters leave the rest to be known by name.
        ends.extend(named_ends(&tokenizer).map(|(_, id)| id));
        Ok(Self {
            template: metadata.get(TEMPLATE)?,
            tool_template: metadata.get(TOOL_TEMPLATE)?,
            bos_token: bos.and_then(|id| tokenizer.token_text(id)),
            eos_token: eos.and_then(|id| tokenizer.token_text(id)),
            end_tokens: end_tokens(&tokenizer, ends),
            suppressed_tokens: known_tokens(&tokenizer, suppressed),
            sampling: Sampling::from_gguf(metadata),
            tokenizer,
        })
    }

    /// The inverse of [`Self::from_gguf`].
    pub(super) fn write(&self, vocabulary: GgufVocabulary, metadata: &mut Metadata) {
        fn filled<T>(items: Vec<T>) -> Option<Vec<T>> {
            (!items.is_empty()).then_some(items)
        }
        let id_of = |token: &Option<String>| self.tokenizer.token_id(token.as_deref()?);
        let bos = self.tokenizer.bos();
        let eos = vocabulary.eos.or(id_of(&self.eos_token));
        let eos = eos.or(self.end_tokens.first().copied());
        // llama.cpp reads them only as signed.
        let suppressed = self.suppressed_tokens.iter().map(|id| id.cast_signed());
        let entries = [
            (MODEL, Some(vocabulary.model.into())),
            (PRE, vocabulary.pre.map(Value::from)),
            (TOKENS, Some(vocabulary.tokens.into())),
            (TOKEN_TYPES, filled(vocabulary.token_types).map(Value::from)),
            (SCORES, filled(vocabulary.scores).map(Value::from)),
            (MERGES, filled(vocabulary.merges).map(Value::from)),
            (BOS, bos.or(id_of(&self.bos_token)).map(Value::from)),
            (EOS, eos.map(Value::from)),
            (UNKNOWN, vocabulary.unknown.map(Value::from)),
            (SEPARATOR, vocabulary.separator.map(Value::from)),
            (ADD_BOS, Some(bos.is_some().into())),
            (ADD_EOS, vocabulary.add_eos.map(Value::from)),
            (NFC, vocabulary.nfc.map(Value::from)),
            (LOWERCASE, vocabulary.lowercase.map(Value::from)),
            (STRIP_ACCENTS, vocabulary.strip_accents.map(Value::from)),
            (
                CHARACTER_MAP,
                filled(vocabulary.character_map).map(Value::from),
            ),
            (SQUEEZES_SPACES, vocabulary.squeezes_spaces.map(Value::from)),
            (NAME, vocabulary.name.map(Value::from)),
            (STRIP_LEFT, filled(vocabulary.strip_left).map(Value::from)),
            (STRIP_RIGHT, filled(vocabulary.strip_right).map(Value::from)),
            (
                ADD_SPACE_PREFIX,
                vocabulary.add_space_prefix.map(Value::from),
            ),
            (TEMPLATE, self.template.clone().map(Value::from)),
            (TOOL_TEMPLATE, self.tool_template.clone().map(Value::from)),
            (SUPPRESSED, filled(suppressed.collect()).map(Value::from)),
            (ALL_ENDS, filled(self.end_tokens.clone()).map(Value::from)),
        ];
        for (key, value) in entries {
            if let Some(value) = value {
                metadata.set(key, value);
            }
        }
        self.sampling.write(metadata);
        let other_ends = self.end_tokens.iter().filter(|&&id| Some(id) != eos);
        for (key, &id) in OTHER_ENDS.iter().zip(other_ends) {
            metadata.set(key, id);
        }
    }
}
