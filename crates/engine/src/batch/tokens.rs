//! Texts to tokens: each with its prompt, or as a pair with the query.

use std::collections::VecDeque;

use tokenrail_error::{Code, Error, Result};
use tokenrail_models::Pooling;
use tokenrail_text::Tokenizer;

use super::request::{BatchRequest, Task, invalid};

/// What sentence-transformers takes for the prompt of a document, in this order.
const DOCUMENT_PROMPTS: [&str; 3] = ["document", "passage", "corpus"];

/// One text, or one pair. It is never empty.
#[derive(Debug)]
pub(super) struct Sequence {
    pub(super) tokens: Vec<u32>,
    /// The tokens from here on are of the second type.
    pub(super) marked_from: usize,
}

struct Reader<'a> {
    pooling: &'a Pooling,
    tokenizer: &'a Tokenizer,
    context: usize,
    truncate: bool,
}

pub(super) fn of(
    request: &BatchRequest,
    pooling: &Pooling,
    tokenizer: &Tokenizer,
    context: usize,
) -> Result<VecDeque<Sequence>> {
    let reader = Reader {
        pooling,
        tokenizer,
        context,
        truncate: request.truncate,
    };
    let each = |list: &str, read: &dyn Fn(&str) -> Result<Sequence>| {
        let texts = request.texts.iter().enumerate();
        let read = texts.map(|(i, text)| read(text).map_err(|e| e.at(format!("{list}[{i}]"))));
        read.collect()
    };
    match &request.task {
        Task::Embed { prompt, .. } => {
            let prompt = prompt_text(pooling, prompt.as_deref()).map_err(|e| e.at("prompt"))?;
            each("input", &|text| reader.single([prompt, text].concat()))
        }
        Task::Classify => each("input", &|text| reader.single(text.to_owned())),
        Task::Rerank {
            query,
            document_tokens,
            ..
        } => {
            let query = reader.plain(query).map_err(|error| error.at("query"))?;
            each("documents", &|text| {
                let mut document = reader.plain(text)?;
                document.truncate(document_tokens.unwrap_or(usize::MAX));
                reader.pair(&query, &document)
            })
        }
    }
}

/// `query` and `document` suit any model, since one that has no such prompt needs none.
fn prompt_text<'a>(pooling: &'a Pooling, name: Option<&str>) -> Result<&'a str> {
    let Some(prompts) = &pooling.prompts else {
        return name.map_or(Ok(""), |_| {
            Err(invalid(
                "this GGUF has lost the model's prompts. Start each text with the one on the \
                 model's page, or use its safetensors or a GGUF from `tokenrail convert`",
            ))
        });
    };
    let find = |name: &str| {
        let found = prompts.named.iter().find(|(own, _)| own == name);
        found.map(|(_, text)| text.as_str())
    };
    let mut documents = DOCUMENT_PROMPTS.into_iter().filter_map(find);
    match name {
        None => Ok(&prompts.default),
        Some("query") => Ok(find("query").unwrap_or_default()),
        Some("document") => Ok(documents.find(|it| !it.is_empty()).unwrap_or_default()),
        Some(name) => find(name).ok_or_else(|| {
            let own = prompts.named.iter().map(|(name, _)| name.as_str());
            let mut names = vec!["query", "document"];
            names.extend(own.filter(|name| !["query", "document"].contains(name)));
            let names = names.join(", ");
            invalid(format!("this model has no such prompt. It has: {names}"))
        }),
    }
}

impl Reader<'_> {
    fn plain(&self, text: &str) -> Result<Vec<u32>> {
        match self.pooling.lowercases {
            true => self.tokenizer.encode_plain(&text.to_lowercase()),
            false => self.tokenizer.encode_plain(text),
        }
    }

    fn single(&self, mut text: String) -> Result<Sequence> {
        if self.pooling.lowercases {
            text = text.to_lowercase();
        }
        let mut tokens = self.tokenizer.encode_sentence(&text)?;
        let len = tokens.len();
        if len == 0 {
            return Err(invalid("this text has no tokens"));
        }
        if len > self.context {
            let frame = self.tokenizer.encode_sentence("")?.len();
            if !self.truncate || frame > self.context {
                return Err(self.too_long("this text has", len));
            }
            // The tokens that close a text stay.
            let closing = frame.saturating_sub(self.tokenizer.bos().iter().len());
            tokens.drain(self.context - closing..len - closing);
        }
        Ok(Sequence {
            marked_from: tokens.len(),
            tokens,
        })
    }

    fn pair(&self, first: &[u32], second: &[u32]) -> Result<Sequence> {
        let frame = self.tokenizer.pair_frame();
        let frame = frame.filter(|frame| !frame.before.is_empty() && frame.second_type <= 1);
        let frame = frame.ok_or_else(|| {
            Code::ModelUnsupported.error("this model's tokenizer doesn't say how to join two texts")
        })?;
        let own = frame.before.len() + frame.between.len() + frame.after.len();
        let len = own + first.len() + second.len();
        if len > self.context && (!self.truncate || own > self.context) {
            return Err(self.too_long("this document and the query have", len));
        }
        let [kept, second_kept] = shares([first.len(), second.len()], self.context - own);
        let mut tokens = [&frame.before, &first[..kept], &frame.between].concat();
        let second_start = tokens.len();
        tokens.extend(second[..second_kept].iter().chain(&frame.after));
        Ok(Sequence {
            marked_from: match self.pooling.marks_second && frame.second_type == 1 {
                true => second_start,
                false => tokens.len(),
            },
            tokens,
        })
    }

    fn too_long(&self, subject: &str, len: usize) -> Error {
        let context = self.context;
        Code::ContextExceeded.error(format!(
            "{subject} {len} tokens, and the model reads {context}. Split it, or set `truncate` to \
             leave out the rest"
        ))
        .counting(len, context)
    }
}

/// How much of each of two texts is kept, when the longer one gives way first.
fn shares([first, second]: [usize; 2], room: usize) -> [usize; 2] {
    let (shorter, longer) = (first.min(second), first.max(second));
    let shorter = match shorter + longer <= room {
        true => shorter,
        false => shorter.min(room / 2),
    };
    let longer = longer.min(room - shorter);
    match first > second {
        true => [longer, shorter],
        false => [shorter, longer],
    }
}
