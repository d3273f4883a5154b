//! The tokenizer's and the template's files in a transformers folder.

use serde::Deserialize;
use tokenrail_error::{Error, Result};
use tokenrail_parts::GGUF;
use tokenrail_text::{GgufVocabulary, SpecialTokens, Tokenizer};
use tokenrail_weights::Files;
use tokenrail_weights::gguf::Metadata;

use super::{Sampling, Text, end_tokens, known_tokens, named_ends, tekken};
use crate::checkpoint::CONFIG;
use crate::json::{Json, find_truncation, missing_or_foreign, read_text};

const TOKENIZER: &str = "tokenizer.json";
/// Mistral's own form of a tokenizer.
const TEKKEN: &str = "tekken.json";
const FOREIGN_TOKENIZERS: [&str; 3] = ["tokenizer.model", "vocab.json", "vocab.txt"];
const SETTINGS: &str = "tokenizer_config.json";
const GENERATION: &str = "generation_config.json";
const SPECIAL: &str = "special_tokens_map.json";
const TEMPLATE: &str = "chat_template.jinja";
/// Where models that also take images kept their template for a time.
const TEMPLATE_JSON: &str = "chat_template.json";
/// The name of the template for ordinary conversations.
const DEFAULT: &str = "default";

/// What the files say, before a tokenizer is built from it.
pub(crate) struct TextFiles {
    tokenizer: String,
    tokenizer_place: String,
    is_tekken: bool,
    template: Option<String>,
    tool_template: Option<String>,
    special: SpecialTokens,
    end_ids: Vec<u32>,
    suppressed: Vec<u32>,
    sampling: Sampling,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "a token, or an object with its `content`")]
enum Token {
    Text(String),
    Object { content: String },
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "a token id or a list of them")]
enum Ids {
    One(i64),
    Many(Vec<i64>),
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "a template or a list of named ones")]
enum Templates {
    One(String),
    Many(Vec<NamedTemplate>),
}

#[derive(Deserialize)]
struct NamedTemplate {
    name: String,
    template: String,
}

impl TextFiles {
    pub(crate) async fn open(files: &mut impl Files, config: &Json) -> Result<Self> {
        let is_tekken = files.size(TOKENIZER).await?.is_none();
        let name = if is_tekken { TEKKEN } else { TOKENIZER };
        let Some(tokenizer) = read_text(files, name).await? else {
            return Err(missing_or_foreign(files, TOKENIZER, &FOREIGN_TOKENIZERS).await);
        };
        let settings = Json::open(files, SETTINGS).await?.unwrap_or_default();
        let generation = Json::open(files, GENERATION).await?.unwrap_or_default();
        let template_file = read_text(files, TEMPLATE).await?;

        let settings_place = files.describe(SETTINGS);
        let in_settings = |error: Error| error.at(&settings_place);
        let mut ids = end_ids(&generation).map_err(|e| e.at(files.describe(GENERATION)))?;
        let in_config = |error: Error| error.at(files.describe(CONFIG));
        for config in [config, &config.object("text_config").map_err(in_config)?] {
            ids.extend(end_ids(config).map_err(in_config)?);
        }
        let suppressed = generation.get("suppress_tokens");
        let mut this = Self {
            tokenizer,
            tokenizer_place: files.describe(name),
            is_tekken,
            template: template_file.or(template(&settings, DEFAULT).map_err(in_settings)?),
            tool_template: template(&settings, "tool_use").map_err(in_settings)?,
            special: special_tokens(&settings).map_err(in_settings)?,
            end_ids: ids,
            suppressed: suppressed
                .map_err(|e| e.at(files.describe(GENERATION)))?
                .unwrap_or_default(),
            sampling: Sampling::from_json(&generation),
        };
        // Each further file costs a request, so it is looked for only if something is lacking.
        if this.template.is_none()
            && let Some(json) = Json::open(files, TEMPLATE_JSON).await?
        {
            let found = template(&json, DEFAULT);
            this.template = found.map_err(|error| error.at(files.describe(TEMPLATE_JSON)))?;
        }
        let special = &mut this.special;
        if is_tekken {
            (special.bos, special.eos) = (Some("<s>".into()), Some("</s>".into()));
        }
        if (special.bos.is_none() || special.eos.is_none())
            && let Some(json) = Json::open(files, SPECIAL).await?
        {
            let found = special_tokens(&json).map_err(|e| e.at(files.describe(SPECIAL)))?;
            special.bos = special.bos.take().or(found.bos);
            special.eos = special.eos.take().or(found.eos);
        }
        Ok(this)
    }

    pub(crate) fn text(&self) -> Result<Text> {
        let built = self
            .tokenizer()
            .map_err(|e| find_truncation(&self.tokenizer).unwrap_or(e));
        let (tokenizer, implied) = built.map_err(|error| error.at(&self.tokenizer_place))?;
        let mut ends = self.end_ids.clone();
        let eos = self.special.eos.as_deref();
        ends.extend(eos.and_then(|token| tokenizer.token_id(token)));
        // Some chat models declare only the end token of their base model.
        let template = self.template.as_deref().unwrap_or_default();
        let in_template = named_ends(&tokenizer).filter(|(name, _)| template.contains(name));
        ends.extend(in_template.map(|(_, id)| id));
        Ok(Text {
            template: self.template.clone().or(implied),
            tool_template: self.tool_template.clone(),
            bos_token: self.special.bos.clone(),
            eos_token: self.special.eos.clone(),
            end_tokens: end_tokens(&tokenizer, ends),
            suppressed_tokens: known_tokens(&tokenizer, self.suppressed.iter().copied()),
            sampling: self.sampling,
            tokenizer,
        })
    }

    /// With it comes the template that it implies, if it does.
    fn tokenizer(&self) -> Result<(Tokenizer, Option<String>)> {
        if !self.is_tekken {
            return Ok((
                Tokenizer::from_json_with(&self.tokenizer, &self.special)?,
                None,
            ));
        }
        // It is read as a GGUF's vocabulary.
        GGUF.call(|| self.tekken())
    }

    fn tekken(&self) -> Result<(Tokenizer, Option<String>)> {
        let (vocabulary, version) = GgufVocabulary::from_tekken(&self.tokenizer, 0)?;
        let tokenizer = Tokenizer::from_gguf(vocabulary)?;
        let template = tekken::template(&version, tokenizer.token_id("[THINK]").is_some());
        Ok((tokenizer, template))
    }

    /// Describes the same text in GGUF's keys, for a model with `size` rows of embeddings.
    pub(crate) fn write(&self, size: usize, metadata: &mut Metadata) -> Result<()> {
        let vocabulary = match self.is_tekken {
            true => GgufVocabulary::from_tekken(&self.tokenizer, size).map(|(it, _)| it),
            false => GgufVocabulary::from_tokenizer_json(&self.tokenizer, size),
        };
        let vocabulary = vocabulary.map_err(|error| error.at(&self.tokenizer_place))?;
        self.text()?.write(vocabulary, metadata);
        Ok(())
    }
}

fn special_tokens(settings: &Json) -> Result<SpecialTokens> {
    Ok(SpecialTokens {
        bos: token(settings, "bos_token")?,
        eos: token(settings, "eos_token")?,
        add_bos: settings.get("add_bos_token")?.unwrap_or(false),
    })
}

fn token(settings: &Json, key: &str) -> Result<Option<String>> {
    let token = settings.get(key)?;
    Ok(token.map(|(Token::Text(content) | Token::Object { content })| content))
}

fn template(settings: &Json, name: &str) -> Result<Option<String>> {
    Ok(match settings.get("chat_template")? {
        None => None,
        Some(Templates::One(template)) => (name == DEFAULT).then_some(template),
        Some(Templates::Many(all)) => {
            let found = all.into_iter().find(|named| named.name == name);
            found.map(|named| named.template)
        }
    })
}

fn end_ids(config: &Json) -> Result<Vec<u32>> {
    let ids = match config.get("eos_token_id")? {
        None => Vec::new(),
        Some(Ids::One(id)) => vec![id],
        Some(Ids::Many(ids)) => ids,
    };
    // Some configurations say -1 for none.
    Ok(ids
        .into_iter()
        .filter_map(|id| id.try_into().ok())
        .collect())
}
