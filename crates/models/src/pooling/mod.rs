//! What a model that writes no text makes of one: an embedding, or a score for each of its labels.

mod folder;

use tokenrail_error::{Code, Result};
use tokenrail_plan::Limits;
use tokenrail_text::Tokenizer;

use crate::architecture::{Architecture, Norms};
use crate::roles::Part;
pub(crate) use folder::complete;

/// The context of a model that states none for its texts. A text runs in one step, which takes
/// memory for every token of the context.
pub(crate) const USUAL_LENGTH: usize = 2048;
/// The most texts in a step, where each needs the state of only one token.
const MAX_TEXTS: usize = 64;
/// The parts of the products that follow an embedding's pooling.
pub(crate) const DENSE_PARTS: [Part; 2] = [Part::FirstDense, Part::SecondDense];

/// How a text's states become one result.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Pooling {
    /// The tokens whose results are averaged.
    pub over: Pooled,
    /// The longest text that it was tuned for, if that is stated.
    pub(crate) length: Option<usize>,
    /// The values of an embedding that are kept unless a request says, if not all.
    pub dimensions: Option<usize>,
    /// Whether texts are put in lower case before they are tokenised.
    pub lowercases: bool,
    /// What goes before a text, unless the file has lost that.
    pub prompts: Option<Prompts>,
    /// What each state passes through. That comes before the mean, so no product of a model that
    /// pools all tokens has an activation.
    pub(crate) products: Vec<Product>,
    /// Whether a step marks each token of the second type with a [ready](tokenrail_plan::Ready) row of
    /// ones. Otherwise all are of the first.
    pub marks_second: bool,
    /// Makes the result a score for each label, in place of an embedding.
    pub classifier: Option<Classifier>,
}

/// The tokens whose states make a result.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Pooled {
    /// All of them, which is what sentence-transformers takes when a model doesn't say.
    #[default]
    All,
    /// The first, `[CLS]`.
    First,
    /// The last.
    Last,
}

/// The starts of texts that tell a model what an embedding is for.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Prompts {
    /// Each one's name, such as `query`, and its text.
    pub named: Vec<(String, String)>,
    /// The text for when none is named.
    pub default: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Product {
    pub(crate) part: Part,
    pub(crate) width: usize,
    pub(crate) is_biased: bool,
    pub(crate) has_tanh: bool,
}

/// What a classifier's logits mean. A reranker is a classifier of pairs, with one label.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Classifier {
    /// One for each logit.
    pub labels: Vec<String>,
    /// As transformers' pipeline scores a text.
    pub of_text: Scale,
    /// As sentence-transformers' `CrossEncoder` scores a pair.
    pub of_pair: Scale,
}

/// How logits become scores.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scale {
    /// They are the scores.
    Logits,
    /// Each by itself, to between 0 and 1.
    Sigmoid,
    /// Together, to shares of 1.
    Softmax,
}

impl Classifier {
    /// One of whose scores nothing is stated.
    pub(crate) fn new(labels: Vec<String>) -> Self {
        let (of_text, of_pair) = match labels.len() {
            1 => (Scale::Sigmoid, Scale::Sigmoid),
            _ => (Scale::Softmax, Scale::Logits),
        };
        Self {
            labels,
            of_text,
            of_pair,
        }
    }

    /// What transformers calls labels that have no names.
    pub(crate) fn numbered(count: usize) -> Vec<String> {
        (0..count).map(|index| format!("LABEL_{index}")).collect()
    }
}

impl Pooling {
    /// The mean of the states of a text, which has no prompt.
    pub(crate) fn plain() -> Self {
        Self {
            prompts: Some(Prompts::default()),
            ..Self::default()
        }
    }

    /// Gives it the head that BERT's and RoBERTa's classifiers both have.
    pub(crate) fn classify(&mut self, model: &Architecture, classifier: Classifier) {
        self.marks_second = matches!(
            model.norms,
            Norms::After {
                token_types: Some(2..),
                ..
            }
        );
        let shapes = [
            (Part::Pooler, model.width),
            (Part::Labels, classifier.labels.len()),
        ];
        let product = |(part, width)| Product {
            part,
            width,
            is_biased: true,
            has_tanh: part == Part::Pooler,
        };
        (self.over, self.products) = (Pooled::First, shapes.map(product).into());
        self.classifier = Some(classifier);
    }

    /// Refuses an older GGUF that would pool a text's last word, in place of the token that ends it.
    pub(crate) fn check_ending(&self, tokenizer: &Tokenizer) -> Result<()> {
        let is_from_llama_cpp = self.prompts.is_none();
        let opening = usize::from(tokenizer.bos().is_some());
        if is_from_llama_cpp
            && self.over == Pooled::Last
            && tokenizer.encode_sentence("")?.len() == opening
        {
            return Err(Code::ModelUnsupported.error(
                "this model embeds a text by its end token, and the file doesn't add one \
                 (`tokenizer.ggml.add_eos_token`). Convert it again with a current converter",
            ));
        }
        Ok(())
    }

    /// A token may attend to those after it, so a text has to run in one step.
    pub(crate) fn limits(&self, context: usize) -> Limits {
        Limits {
            batch: context,
            outputs: match self.over {
                Pooled::All => context,
                Pooled::First | Pooled::Last => context.min(MAX_TEXTS),
            },
            slots: context,
        }
    }
}
