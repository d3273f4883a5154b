//! What a text's outputs become.

use serde::Serialize;
use tokenrail_error::{Code, Result};
use tokenrail_models::{Pooling, Scale};
use tokenrail_order::Order;

use super::request::{Task, invalid};

/// What a [`Batch`](super::Batch) has made.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Results {
    /// One of length 1 for each text, in their order.
    Vectors(Vec<Vec<f32>>),
    /// The documents. Once the batch is done, the best is first.
    Ranking(Vec<Ranked>),
    /// For each text in their order, all labels with the best first.
    Labels(Vec<Vec<LabelScore>>),
}

/// How well a document answers the query.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Ranked {
    /// Its place among the documents as they were given.
    pub index: usize,
    /// Higher is better. Its range is the model's own.
    pub score: f32,
}

/// How well a label suits a text.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct LabelScore {
    /// The model's name for it.
    pub label: String,
    /// A probability, unless the model was trained to give some other number.
    pub score: f32,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Scoring {
    /// The values of an output that count.
    width: usize,
    /// An embedding has none, and is scaled to length 1.
    scale: Option<Scale>,
    /// Of a ranking.
    top: usize,
}

impl Scoring {
    /// For a model whose outputs have `width` values. With it come the results of no texts.
    pub(super) fn new(task: &Task, pooling: &Pooling, width: usize) -> Result<(Self, Results)> {
        let mut this = Self {
            width,
            scale: None,
            top: usize::MAX,
        };
        let results = match (task, &pooling.classifier) {
            (Task::Embed { dimensions, .. }, None) => {
                let usual = pooling.dimensions.map_or(width, |count| count.min(width));
                this.width = dimensions.unwrap_or(usual);
                if !(1..=width).contains(&this.width) {
                    let message = format!("this model's embeddings can have 1 to {width} values");
                    return Err(invalid(message).at("dimensions"));
                }
                Results::Vectors(Vec::new())
            }
            (Task::Embed { .. }, Some(_)) => {
                let message = "this model makes scores, not embeddings. Use `rerank` or `classify`";
                return Err(invalid(message));
            }
            (_, None) => {
                return Err(invalid(
                    "this model makes embeddings, not scores. Use `embed`, or a reranker such as \
                     cross-encoder/ms-marco-MiniLM-L6-v2",
                ));
            }
            (Task::Rerank { .. }, Some(_)) if width > 1 => {
                let message = format!("a reranker has one label, not {width}. Use `classify`");
                return Err(invalid(message));
            }
            (Task::Rerank { top: Some(0), .. }, _) => {
                return Err(invalid("this must be at least 1").at("top"));
            }
            (Task::Rerank { top, .. }, Some(classifier)) => {
                (this.scale, this.top) = (Some(classifier.of_pair), top.unwrap_or(usize::MAX));
                Results::Ranking(Vec::new())
            }
            (Task::Classify, Some(classifier)) => {
                this.scale = Some(classifier.of_text);
                Results::Labels(Vec::new())
            }
        };
        Ok((this, results))
    }

    /// The vector or the scores of a text, from the outputs of its tokens that are pooled.
    pub(super) fn of<'a>(&self, outputs: impl Iterator<Item = &'a [f32]>) -> Result<Vec<f32>> {
        let mut sums = vec![0.0; self.width];
        for output in outputs {
            for (sum, &x) in sums.iter_mut().zip(output) {
                *sum += f64::from(x);
            }
        }
        let length = sums.iter().map(|x| x * x).sum::<f64>().sqrt();
        if !length.is_finite() || length == 0.0 && self.scale.is_none() {
            return Err(Code::NonFiniteLogits.error(format!(
                "a text's result has the length {length}, so the model's file or the device is at \
                 fault. `inspect` checks the first, and `selftest` the second"
            )));
        }
        let each = |score: &dyn Fn(f64) -> f64| sums.iter().map(|&x| score(x) as f32).collect();
        Ok(match self.scale {
            None => each(&|x| x / length),
            Some(Scale::Logits) => each(&|x| x),
            Some(Scale::Sigmoid) => each(&|x| 1.0 / (1.0 + (-x).exp())),
            Some(Scale::Softmax) => {
                let most = sums.iter().copied().fold(f64::MIN, f64::max);
                let total: f64 = sums.iter().map(|x| (x - most).exp()).sum();
                each(&|x| (x - most).exp() / total)
            }
        })
    }

    pub(super) fn finish(&self, results: &mut Results) {
        if let Results::Ranking(all) = results {
            all.order_by(|a, b| b.score.total_cmp(&a.score).then(a.index.cmp(&b.index)));
            all.truncate(self.top);
        }
    }
}

impl Results {
    /// Adds those of the next texts.
    pub(super) fn extend(&mut self, made: Vec<Vec<f32>>, pooling: &Pooling) {
        match self {
            Self::Vectors(all) => all.extend(made),
            Self::Ranking(all) => {
                let scores = (all.len()..).zip(made.into_iter().flatten());
                all.extend(scores.map(|(index, score)| Ranked { index, score }));
            }
            Self::Labels(all) => all.extend(made.into_iter().map(|scores| {
                let labels = pooling.classifier.iter().flat_map(|it| &it.labels).cloned();
                let pairs = labels.zip(scores);
                let mut pairs =
                    Vec::from_iter(pairs.map(|(label, score)| LabelScore { label, score }));
                pairs.order_by(|a, b| b.score.total_cmp(&a.score));
                pairs
            })),
        }
    }
}
