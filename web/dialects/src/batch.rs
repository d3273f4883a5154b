//! A request for embeddings or for a ranking.

use serde_json::{Value, json};
use tokenrail_api::{Context, Ranking, openai::Embeddings};
use tokenrail_engine::{BatchRequest, Code, Error, Ranked, Results, Task};
use wasm_bindgen::prelude::*;

use crate::{context, refused};

enum Form {
    Embeddings(Embeddings),
    Ranking(Ranking),
}

/// A request that has been read, and the results so far.
#[wasm_bindgen]
pub struct Batch {
    request: BatchRequest,
    form: Form,
    vectors: Vec<Vec<f32>>,
    ranking: Vec<Ranked>,
}

#[wasm_bindgen]
impl Batch {
    /// Reads the body of the route `embeddings` or `rerank`.
    pub fn read(route: &str, body: &str, refuses_unknown: bool) -> Result<Batch, String> {
        let context = Context {
            refuses_unknown,
            ..context(0.0, 0.0)
        };
        let read = match route {
            "rerank" => Ranking::read(body, &context).map(|(it, form)| (it, Form::Ranking(form))),
            _ => Embeddings::read(body, &context).map(|(it, form)| (it, Form::Embeddings(form))),
        };
        let (request, form) = read.map_err(refused)?;
        Ok(Self {
            request,
            form,
            vectors: Vec::new(),
            ranking: Vec::new(),
        })
    }

    /// The `texts`, any `query`, and the options of the model's `embed` or `rerank`.
    pub fn request(&self) -> Result<String, String> {
        let mut fields = match &self.request.task {
            Task::Embed { prompt, dimensions } => {
                json!({ "prompt": prompt, "dimensions": dimensions })
            }
            Task::Rerank {
                query,
                top,
                document_tokens: None,
            } => json!({ "query": query, "top": top }),
            _ => return Err(refused(only_on_the_server())),
        };
        fields["texts"] = json!(self.request.texts);
        fields["truncate"] = self.request.truncate.into();
        Ok(fields.to_string())
    }

    /// Takes the next text's embedding.
    pub fn embedded(&mut self, vector: Vec<f32>) {
        self.vectors.push(vector);
    }

    /// Takes the next best document.
    pub fn ranked(&mut self, index: usize, score: f32) {
        self.ranking.push(Ranked { index, score });
    }

    /// The body of the reply. It has a `usage` if the texts' tokens are known.
    pub fn reply(&mut self, tokens: Option<usize>) -> Result<String, String> {
        let count = tokens.unwrap_or(0);
        let body = match &self.form {
            Form::Embeddings(form) => {
                form.reply(&Results::Vectors(std::mem::take(&mut self.vectors)), count)
            }
            Form::Ranking(form) => {
                form.reply(&Results::Ranking(std::mem::take(&mut self.ranking)), count)
            }
        };
        let mut body = body.map_err(refused)?;
        if let (Value::Object(fields), None) = (&mut body, tokens) {
            fields.swap_remove("usage");
        }
        Ok(body.to_string())
    }
}

fn only_on_the_server() -> Error {
    let message = "only the server takes this: shorten the documents, or set `truncate`";
    Code::InvalidRequest.error(message).at("max_tokens_per_doc")
}
