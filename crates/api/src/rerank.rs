//! `/v1/rerank`, as Cohere's, Jina's and llama.cpp's clients send it.

use serde::Deserialize;
use serde_json::{Value, json};
use tokenrail_engine::{BatchRequest, Code, Ranked, Result, Results, Task};

use crate::fields::{Fields, invalid};
use crate::{Context, batch_usage, check_batch};

#[derive(Deserialize)]
#[serde(
    untagged,
    expecting = "each document to be a text, or an object with a `text`"
)]
enum Document {
    Text(String),
    Object { text: String },
}

/// How to answer a request for a ranking.
pub struct Ranking {
    /// If they are to be sent back.
    documents: Option<Vec<String>>,
    /// Whether it gave `texts`, and so wants a bare list as Text Embeddings Inference gives.
    is_bare: bool,
    model: String,
}

impl Ranking {
    /// Reads a request.
    pub fn read(body: &str, context: &Context) -> Result<(BatchRequest, Self)> {
        let mut fields = Fields::parse(body)?;
        let is_bare = fields.peek("documents").is_none() && fields.peek("texts").is_some();
        let name = if is_bare { "texts" } else { "documents" };
        let documents: Vec<Document> = fields.require(name)?;
        let text = |(Document::Text(text) | Document::Object { text })| text;
        let texts: Vec<String> = documents.into_iter().map(text).collect();
        check_batch(&texts, 1, name)?;
        fields.refuse(&["rank_fields"], &json!(["text"]), "only `text` is read")?;
        fields.refuse(&["max_chunks_per_doc"], &json!(1), "split long documents")?;
        fields.refuse(&["raw_scores"], &json!(false), "scores are the model's own")?;
        let mut count = |name| match fields.take(name)? {
            Some(0) => Err(invalid("this must be at least 1").at(name)),
            count => Ok(count),
        };
        let (top, document_tokens) = (count("top_n")?, count("max_tokens_per_doc")?);
        let task = Task::Rerank {
            query: fields.require("query")?,
            top,
            document_tokens,
        };
        let returns = fields.take_any(&["return_documents", "return_text"])?;
        let this = Self {
            documents: (returns == Some(true)).then(|| texts.clone()),
            is_bare,
            model: fields.take_model(context)?,
        };
        let truncate = fields.take_any(&["truncate", "truncation"])?;
        let request = BatchRequest {
            task,
            texts,
            truncate: truncate.unwrap_or(false),
        };
        fields.finish(context)?;
        Ok((request, this))
    }

    /// The body of its reply, for texts of so many tokens in all.
    pub fn reply(&self, results: &Results, tokens: usize) -> Result<Value> {
        let Results::Ranking(ranking) = results else {
            return Err(Code::Internal.error("the texts were not ranked"));
        };
        let entry = |&Ranked { index, score }: &Ranked| {
            let name = if self.is_bare {
                "score"
            } else {
                "relevance_score"
            };
            let mut entry = json!({ "index": index, name: score });
            match self.documents.as_ref().and_then(|all| all.get(index)) {
                Some(text) if self.is_bare => entry["text"] = json!(text),
                Some(text) => entry["document"] = json!({ "text": text }),
                None => {}
            }
            entry
        };
        let (results, usage) = (ranking.iter().map(entry).collect(), batch_usage(tokens));
        Ok(match self.is_bare {
            true => results,
            false => {
                json!({ "object": "list", "model": self.model, "results": results, "usage": usage })
            }
        })
    }
}
