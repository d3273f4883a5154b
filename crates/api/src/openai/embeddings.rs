//! `/v1/embeddings`

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde_json::{Value, json};
use tokenrail_engine::{Embedding, Result};

use crate::Context;
use crate::fields::{Fields, invalid};

/// As OpenAI's own limit.
const MAX_TEXTS: usize = 2048;

#[derive(Deserialize)]
#[serde(
    untagged,
    expecting = "a text or a list of texts; token ids are another tokenizer's, and are not taken"
)]
enum Input {
    One(String),
    Many(Vec<String>),
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Encoding {
    Float,
    Base64,
}

/// A request for embeddings.
pub struct Embeddings {
    /// What to embed.
    pub texts: Vec<String>,
    /// Whether a text that is too long may be cut.
    pub truncate: bool,
    encoding: Encoding,
    model: String,
}

impl Embeddings {
    /// Reads a request to a model whose embeddings have `width` values.
    pub fn read(body: &str, width: usize, context: &Context) -> Result<Self> {
        let mut fields = Fields::parse(body)?;
        let texts = match fields.require("input")? {
            Input::One(text) => vec![text],
            Input::Many(texts) => texts,
        };
        if !(1..=MAX_TEXTS).contains(&texts.len()) {
            return Err(invalid(format!("give 1 to {MAX_TEXTS} texts")).at("input"));
        }
        let advice = "a model's embeddings have one size";
        fields.refuse(&["dimensions"], &json!(width), advice)?;
        Ok(Self {
            texts,
            encoding: fields.take("encoding_format")?.unwrap_or(Encoding::Float),
            model: fields.take_model(context)?,
            truncate: fields.take("truncate")?.unwrap_or(false),
        })
    }

    /// The body of its reply.
    pub fn reply(&self, embedding: &Embedding) -> Value {
        let entry = |(index, vector): (usize, &Vec<f32>)| {
            let bytes = || Vec::from_iter(vector.iter().flat_map(|x| x.to_le_bytes()));
            let vector = match self.encoding {
                Encoding::Float => json!(vector),
                Encoding::Base64 => json!(BASE64_STANDARD.encode(bytes())),
            };
            json!({ "object": "embedding", "index": index, "embedding": vector })
        };
        let data: Vec<_> = embedding.vectors.iter().enumerate().map(entry).collect();
        let usage = json!({ "prompt_tokens": embedding.tokens, "total_tokens": embedding.tokens });
        json!({ "object": "list", "data": data, "model": self.model, "usage": usage })
    }
}
