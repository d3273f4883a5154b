//! `/v1/embeddings`

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde_json::{Value, json};
use tokenrail_engine::{BatchRequest, Code, Result, Results, Task};

use crate::fields::Fields;
use crate::{Context, batch_usage, check_batch};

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

/// How to answer a request for embeddings.
pub struct Embeddings {
    encoding: Encoding,
    model: String,
}

impl Embeddings {
    /// Reads a request.
    pub fn read(body: &str, context: &Context) -> Result<(BatchRequest, Self)> {
        let mut fields = Fields::parse(body)?;
        let texts = match fields.require("input")? {
            Input::One(text) => vec![text],
            Input::Many(texts) => texts,
        };
        check_batch(&texts, 1, "input")?;
        let request = BatchRequest {
            task: Task::Embed {
                prompt: fields.take("prompt_name")?,
                dimensions: fields.take("dimensions")?,
            },
            texts,
            truncate: fields.take("truncate")?.unwrap_or(false),
        };
        let this = Self {
            encoding: fields.take("encoding_format")?.unwrap_or(Encoding::Float),
            model: fields.take_model(context)?,
        };
        fields.finish(context)?;
        Ok((request, this))
    }

    /// The body of its reply, for texts of so many tokens in all.
    pub fn reply(&self, results: &Results, tokens: usize) -> Result<Value> {
        let Results::Vectors(vectors) = results else {
            return Err(Code::Internal.error("the texts were not embedded"));
        };
        let entry = |(index, vector): (usize, &Vec<f32>)| {
            let bytes = || Vec::from_iter(vector.iter().flat_map(|x| x.to_le_bytes()));
            let vector = match self.encoding {
                Encoding::Float => json!(vector),
                Encoding::Base64 => json!(BASE64_STANDARD.encode(bytes())),
            };
            json!({ "object": "embedding", "index": index, "embedding": vector })
        };
        let data: Vec<_> = vectors.iter().enumerate().map(entry).collect();
        let usage = batch_usage(tokens);
        Ok(json!({ "object": "list", "data": data, "model": self.model, "usage": usage }))
    }
}
