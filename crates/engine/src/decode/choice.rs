//! Gives each of a list of labels its probability, in place of writing a reply.
//!
//! The labels' tokens make a tree, and the model is asked only at its forks. A label's probability
//! is that of the turns which lead to it, so a long label is at no disadvantage.

use serde_json::{Map, Value};
use tokenrail_error::{Code, Result};
use tokenrail_order::Order;
use tokenrail_parts::{ANSWERS, Answers};

use crate::decode::generation::Generation;
use crate::decode::pick::Scores;
use crate::reply::outcome::{Event, FinishReason};
use crate::request::{Request, invalid};

const MAX_LABELS: usize = 1000;
const MAX_LABEL_BYTES: usize = 1000;
/// Stands for all of the model's end tokens.
const END: u32 = u32::MAX;

/// One spelling of a label.
struct Path {
    tokens: Vec<u32>,
    label: usize,
    probability: f32,
}

pub(crate) struct Choice {
    pub(crate) part: Answers,
    labels: Vec<String>,
    /// Sorted by their tokens.
    paths: Vec<Path>,
    /// The tokens before each fork that is yet to be asked about. The last is next.
    forks: Vec<Vec<u32>>,
    /// How many tokens come before any label's.
    start: usize,
}

/// Takes a request's labels out of it, and turns its reasoning off if there are any.
pub(crate) fn take_labels(request: &mut Request) -> Result<Option<Vec<String>>> {
    let Some(labels) = request.labels.take() else {
        return Ok(None);
    };
    ANSWERS.call(|| check(&labels, request))?;
    (request.reasoning_budget, request.drafting) = (Some(0), Some(false));
    Ok(Some(labels))
}

fn check(labels: &[String], request: &Request) -> Result<()> {
    let is_fit = |(index, label): (usize, &String)| {
        (1..=MAX_LABEL_BYTES).contains(&label.len()) && !labels[..index].contains(label)
    };
    if !(1..=MAX_LABELS).contains(&labels.len()) || !labels.iter().enumerate().all(is_fit) {
        return Err(invalid(format!(
            "`labels` is 1 to {MAX_LABELS} different texts, each of 1 to {MAX_LABEL_BYTES} bytes"
        )));
    }
    let grammars = [&request.regex, &request.lark, &request.gbnf];
    if request.schema.is_some()
        || grammars.iter().any(|grammar| grammar.is_some())
        || !(request.tools.is_empty() && request.stop.is_empty() && request.logit_bias.is_empty())
        || request.reasoning_budget > Some(0)
    {
        return Err(invalid(
            "with `labels` the model writes nothing. Leave out the constraint, tools, `stop`, \
             `logitBias` and `reasoningBudget`",
        ));
    }
    Ok(())
}

impl Choice {
    /// `start` is the length of the prompt.
    pub(crate) fn new(
        part: Answers,
        labels: Vec<String>,
        start: usize,
        tokenize: &dyn Fn(&str) -> Vec<u32>,
    ) -> Result<Self> {
        let mut paths = Vec::new();
        let mut add = |label, text: &str| {
            let tokens = tokenize(text);
            let is_spelled = !tokens.is_empty();
            paths.extend(is_spelled.then(|| Path {
                tokens: [tokens, vec![END]].concat(),
                label,
                probability: 1.0,
            }));
            is_spelled
        };
        for (index, label) in labels.iter().enumerate() {
            if !add(index, label) {
                let message = format!("the model's vocabulary can't spell {label:?}");
                return Err(Code::ConstraintUnsatisfiable.error(message).at("labels"));
            }
            // A model that means a label often starts it as it would a sentence.
            let mut capitalised = label.clone();
            capitalised[..label.ceil_char_boundary(1)].make_ascii_uppercase();
            if !labels.contains(&capitalised) {
                add(index, &capitalised);
            }
        }
        paths.order_by(|a, b| a.tokens.cmp(&b.tokens));
        let mut forks = vec![Vec::new()];
        for pair in paths.windows(2) {
            let both = pair[0].tokens.iter().zip(&pair[1].tokens);
            let shared = both.take_while(|(a, b)| a == b && **a != END);
            forks.push(shared.map(|(&token, _)| token).collect());
        }
        forks.order_by(|a: &Vec<u32>, b| b.cmp(a));
        forks.dedup();
        Ok(Self {
            part,
            labels,
            paths,
            forks,
            start,
        })
    }

    /// The most tokens that a label takes, with its end.
    pub(crate) fn longest(&self) -> usize {
        (self.paths.iter()).fold(0, |most, path| most.max(path.tokens.len()))
    }

    /// Shares out the next fork by these logits.
    fn weigh(&mut self, logits: &[f32], ends: &[u32]) {
        let fork = self.forks.pop().unwrap_or_default();
        let turn_of = |path: &Path| path.tokens.strip_prefix(&fork[..])?.first().copied();
        let logit = |turn: u32| match turn {
            END => (ends.iter()).fold(f32::MIN, |most, &end| most.max(logits[end as usize])),
            _ => logits[turn as usize],
        };
        let mut turns: Vec<u32> = self.paths.iter().filter_map(turn_of).collect();
        turns.dedup();
        let largest = (turns.iter()).fold(f32::MIN, |most, &turn| most.max(logit(turn)));
        let weight = |turn| (logit(turn) - largest).exp();
        let total: f32 = turns.iter().map(|&turn| weight(turn)).sum();
        for path in &mut self.paths {
            path.probability *= turn_of(path).map_or(1.0, |turn| weight(turn) / total);
        }
    }

    fn of_label(&self, label: usize) -> f32 {
        let own = self.paths.iter().filter(|path| path.label == label);
        own.map(|path| path.probability).sum::<f32>().min(1.0)
    }

    /// Each label's, once they are all known.
    pub(crate) fn probabilities(&self) -> Option<Map<String, Value>> {
        let each = self.labels.iter().enumerate();
        let each = each.map(|(index, label)| (label.clone(), self.of_label(index).into()));
        self.forks
            .is_empty()
            .then(|| self.part.enter(|| each.collect()))
    }
}

impl Generation {
    /// Takes the scores at a fork, and goes on to the next or answers with the likeliest label.
    pub(crate) fn pass_fork(&mut self, scores: &Scores<'_>, events: &mut Vec<Event>) -> Result<()> {
        let (Some(choice), Scores::All(logits)) = (&mut self.choice, scores) else {
            return Err(Code::Internal.error("the labels were given no logits"));
        };
        // This fails unless they are all finite.
        self.sampler.first_choice(logits)?;
        choice.weigh(logits, &self.lexicon.ends);
        self.draft = None;
        self.tokens.truncate(choice.start);
        if let Some(standing) = &mut self.standing {
            standing.keep_only(choice.start);
        }
        if let Some(fork) = choice.forks.last() {
            self.tokens.extend(fork);
            return Ok(());
        }
        let all = (0..choice.labels.len()).rev();
        let all = all.map(|label| (choice.of_label(label), label));
        let (_, best) = all.max_by(|a, b| a.0.total_cmp(&b.0)).unwrap_or_default();
        let path = choice.paths.iter().find(|path| path.label == best);
        self.usage.completion_tokens += path.map_or(0, |path| path.tokens.len());
        self.reply.trim_start = false;
        (self.reply).push(choice.labels[best].as_bytes(), false, events);
        self.ended = Some(FinishReason::Stop);
        Ok(())
    }
}
