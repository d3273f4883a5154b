//! Reads Mistral's tekken.json: some control tokens, and then strings of bytes in the order in which
//! merging makes them.

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;
use tokenrail_error::Result;

use super::description::{Kind, Token, check_size, invalid, unsupported};
use super::families::TEKKEN;
use super::gguf::{GgufVocabulary, padding, scored_merges};
use super::vocabulary::BYTE_CHARACTERS;

/// The control tokens of the files up to version 7, which don't list them.
const FIRST_CONTROLS: &str = "<unk> <s> </s> [INST] [/INST] [AVAILABLE_TOOLS] [/AVAILABLE_TOOLS] \
    [TOOL_RESULTS] [/TOOL_RESULTS] [TOOL_CALLS] [IMG] <pad> [IMG_BREAK] [IMG_END] [PREFIX] [MIDDLE] \
    [SUFFIX] [SYSTEM_PROMPT] [/SYSTEM_PROMPT] [TOOL_CONTENT]";

/// The entries are parsed one by one, since a tree of them all would take many times the file.
#[derive(Deserialize)]
struct File<'a> {
    config: Value,
    #[serde(borrow)]
    vocab: Vec<&'a RawValue>,
    #[serde(default)]
    special_tokens: Value,
}

impl GgufVocabulary {
    /// Describes a tekken.json, padded with unused tokens to `size` if it has fewer. With it comes the
    /// version of its chat format, such as `v13`.
    pub fn from_tekken(json: &str, size: usize) -> Result<(Self, String)> {
        let file: File = serde_json::from_str(json).map_err(invalid)?;
        if file.config["pattern"] != TEKKEN {
            return Err(unsupported("this `pattern`"));
        }
        let count = |key: &str| {
            let count = file.config[key].as_u64().and_then(|n| n.try_into().ok());
            count.ok_or_else(|| invalid(format!("`{key}` is not a count")))
        };
        let (all, controls): (usize, _) = (
            count("default_vocab_size")?,
            count("default_num_special_tokens")?,
        );
        check_size(all.max(size))?;
        let entries = all.checked_sub(controls).and_then(|n| file.vocab.get(..n));
        let entries = entries.ok_or_else(|| invalid("`vocab` has the wrong length"))?;

        let mut tokens = Vec::new();
        for id in 0..controls {
            let name = match &file.special_tokens {
                Value::Null => FIRST_CONTROLS.split(' ').nth(id),
                listed => listed[id]["token_str"].as_str(),
            };
            let text = name.map_or_else(|| format!("<SPECIAL_{id}>"), str::to_owned);
            tokens.push(Token {
                text,
                kind: Kind::Control,
            });
        }
        for (rank, entry) in entries.iter().enumerate() {
            let entry: Value = serde_json::from_str(entry.get()).map_err(invalid)?;
            let text = entry["token_bytes"].as_str().and_then(spell);
            let text = text.filter(|_| entry["rank"] == rank);
            let text =
                text.ok_or_else(|| invalid(format!("entry {rank} of `vocab` is malformed")))?;
            tokens.push(Token {
                text,
                kind: Kind::Normal,
            });
        }
        for id in all..size {
            tokens.push(Token {
                text: padding(id),
                kind: Kind::Unused,
            });
        }

        let scores: Vec<f32> = (0..tokens.len()).map(|id| -(id as f32)).collect();
        let mut this = Self {
            model: "gpt2".into(),
            pre: Some("tekken".into()),
            bos: Some(1),
            eos: Some(2),
            add_space_prefix: Some(false),
            ..Self::default()
        };
        for (left, right) in scored_merges(&tokens, &scores)? {
            this.merges.push(format!("{left} {right}"));
        }
        for token in tokens {
            this.token_types.push(token.kind as i32);
            this.tokens.push(token.text);
        }
        let version = file.config["version"].as_str().unwrap_or_default();
        Ok((this, version.to_owned()))
    }
}

/// Bytes in Base64, as a byte-level vocabulary spells them.
fn spell(base64: &str) -> Option<String> {
    let (mut text, mut bits, mut held) = (String::new(), 0_u32, 0);
    for digit in base64.trim_end_matches('=').bytes() {
        let value = match digit {
            b'A'..=b'Z' => digit - b'A',
            b'a'..=b'z' => digit - b'a' + 26,
            b'0'..=b'9' => digit - b'0' + 52,
            b'+' => 62,
            b'/' => 63,
            _ => return None,
        };
        (bits, held) = (bits << 6 | u32::from(value), held + 6);
        if held >= 8 {
            held -= 8;
            text.push(BYTE_CHARACTERS[usize::from((bits >> held) as u8)]);
        }
    }
    Some(text)
}
