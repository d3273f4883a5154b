//! Guesses the next tokens, so that one forward pass can check several.
//!
//! A guess is only ever kept if the model then picks that very token, so drafting changes the time
//! that a reply takes and not its text. The exception is a token that the constraint *forces*: that
//! is taken with no logits at all, spelled as the tokenizer would spell it.
//!
//! Guesses are made in bytes. The constraint gives what must come, the text so far shows how it is
//! likely to be laid out, and a value that has begun is continued from where the prompt has it.

use std::sync::Arc;

use tokenrail_grammar::Matcher;
use tokenrail_models::Text;

use crate::decode::earlier_text::Recall;
use crate::lexicon::Lexicon;
use crate::reply::json_cursor::OpenValue;

/// Forced text beyond this waits for the next step.
const MAX_BYTES: usize = 256;
const JSON_WHITESPACE: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Guess {
    pub(crate) token: u32,
    pub(crate) is_forced: bool,
}

#[derive(Default)]
pub(crate) struct Draft {
    pub(crate) guesses: Vec<Guess>,
    /// Whether nothing can follow the last guess.
    pub(crate) is_final: bool,
    /// The guesses that need logits, where one past the last is the token after them all.
    pub(crate) wanted: Vec<usize>,
    /// A draft model's ends where a guess can be made with this tokenizer. So the same tokens are
    /// forced with it as without it.
    pub(crate) yields_to: Option<Arc<Text>>,
}

/// Where a reply stands.
pub(crate) enum Situation {
    Free,
    /// In free text that ends with the first bytes of the trigger.
    Trigger {
        trigger: &'static str,
        written: usize,
    },
    /// Under a regex or grammar.
    Pattern,
    /// In JSON or another notation for it, and perhaps within a value.
    Json(Option<OpenValue>),
}

impl Draft {
    /// Guesses what comes next. The matcher is left wherever the guess took it.
    pub(crate) fn new(
        situation: Situation,
        matcher: Option<&mut Matcher>,
        recall: &Recall,
        tokenize: impl FnOnce(&str) -> Vec<u32>,
        lexicon: &Lexicon,
    ) -> Self {
        let mut sketch = Sketch {
            matcher: matcher.filter(|_| !matches!(situation, Situation::Free)),
            recall,
            is_json: !matches!(situation, Situation::Pattern),
            text: Vec::new(),
            forced: Vec::new(),
            is_final: false,
        };
        match situation {
            Situation::Free | Situation::Pattern => sketch.after_text(),
            Situation::Trigger { trigger, written } => {
                sketch.after_trigger(trigger.as_bytes(), written)
            }
            Situation::Json(value) => sketch.after_json(value),
        }
        sketch.finish(tokenize, lexicon)
    }

    /// Drops the first guess, which has come true.
    pub(crate) fn advance(&mut self) {
        self.guesses.remove(0);
        self.wanted.retain(|&index| index > 0);
        self.wanted.iter_mut().for_each(|index| *index -= 1);
    }

    /// Cuts the draft to so many guesses and rows of logits, and works out which those rows are.
    pub(crate) fn fit(&mut self, room: usize, outputs: usize) {
        self.is_final &= self.guesses.len() <= room;
        self.guesses.truncate(room);
        let len = self.guesses.len();
        let open = (0..len).filter(|&index| !self.guesses[index].is_forced);
        let mut wanted: Vec<usize> = open.collect();
        if !self.is_final || wanted.is_empty() {
            wanted.push(len);
        }
        wanted.truncate(outputs);
        self.wanted = wanted;
    }
}

/// A draft's text, as it is put together. It moves the matcher along.
struct Sketch<'a> {
    is_json: bool,
    matcher: Option<&'a mut Matcher>,
    recall: &'a Recall,
    text: Vec<u8>,
    /// For each byte, whether no other could stand there.
    forced: Vec<bool>,
    is_final: bool,
}

impl Sketch<'_> {
    /// Adds as much of `bytes` as the constraint allows, and says whether that was all.
    fn add(&mut self, bytes: &[u8], is_forced: bool) -> bool {
        bytes.iter().all(|&byte| {
            let is_allowed = self
                .matcher
                .as_mut()
                .is_none_or(|m| m.advance_bytes(&[byte]));
            if is_allowed {
                self.text.push(byte);
                self.forced.push(is_forced);
            }
            is_allowed
        })
    }

    /// Goes on from a trigger of which the reply has the first `written` bytes.
    fn after_trigger(&mut self, trigger: &[u8], written: usize) {
        let (start, rest) = trigger.split_at(written);
        if self
            .matcher
            .as_mut()
            .is_some_and(|m| m.advance_bytes(start))
            && self.add(rest, false)
        {
            self.structure(false);
        }
    }

    /// Goes on in text that has no structure but what the constraint gives it.
    fn after_text(&mut self) {
        self.structure(false);
        if self.text.is_empty() {
            self.add(self.recall.rest_of_passage(), false);
        }
    }

    /// Goes on in JSON, or in another notation for it.
    fn after_json(&mut self, value: Option<OpenValue>) {
        self.structure(false);
        let Some(value) = value.filter(|_| self.text.is_empty()) else {
            return;
        };
        let (rest, ends) = self
            .recall
            .rest_of_value(value.len, value.closing.is_some());
        let has_ended = self.add(rest, false) && ends;
        if has_ended && self.add(value.closing.unwrap_or_default().as_bytes(), false) {
            self.structure(value.closing.is_none());
        }
    }

    /// Adds what the constraint leaves no choice in, but for whitespace. `after_number` rules out
    /// more digits.
    fn structure(&mut self, mut after_number: bool) {
        while self.text.len() < MAX_BYTES {
            let Some(matcher) = self.matcher.as_mut() else {
                return;
            };
            let is_complete = matcher.is_complete();
            let goes_on = |byte: &u8| !(after_number && b"0123456789.eE".contains(byte));
            let options = matcher.next_bytes().filter(goes_on);
            let options: Vec<u8> = options.take(JSON_WHITESPACE + 3).collect();
            // A string of JSON can hold a space, but no line break.
            let is_gap = self.is_json && options.contains(&b'\n');
            let mut visible = options.clone();
            visible.retain(|byte| !(is_gap && byte.is_ascii_whitespace()));
            let last = self.text.last().or(self.recall.last()).copied();
            let next = match (&options[..], &visible[..], last) {
                _ if is_complete => {
                    self.is_final = options.is_empty();
                    return;
                }
                (&[only], ..) => {
                    self.add(&[only], !std::mem::take(&mut after_number));
                    continue;
                }
                (_, &[only], _) => Some(only),
                // Most lists of calls hold one, and most calls end with their last nested value.
                (_, &[b',', closing], Some(b'}' | b']')) if is_gap => Some(closing),
                // Most models write the required properties first.
                _ => matcher.required_byte(),
            };
            let gap = last
                .filter(|_| is_gap)
                .map(|last| self.recall.gap(last, next));
            if !self.add(gap.unwrap_or_default(), false)
                || !next.is_some_and(|b| self.add(&[b], false))
            {
                return;
            }
            after_number = false;
        }
    }

    fn finish(self, tokenize: impl FnOnce(&str) -> Vec<u32>, lexicon: &Lexicon) -> Draft {
        let whole = self
            .text
            .utf8_chunks()
            .next()
            .map_or("", |chunk| chunk.valid());
        if whole.is_empty() {
            return Draft::default();
        }
        let is_final = self.is_final && whole.len() == self.text.len();
        let tokens = tokenize(whole);
        let mut ends = vec![0];
        for &token in &tokens {
            ends.push(ends[ends.len() - 1] + lexicon.bytes(token).len());
        }
        let guess = |(index, &token): (usize, &u32)| {
            // The last token of a forced stretch might have gone on past it, so it is only a guess.
            let next_end = ends.get(index + 2).or(ends.last().filter(|_| is_final));
            let is_forced =
                next_end.is_some_and(|&end| !self.forced[ends[index]..end].contains(&false));
            Guess { token, is_forced }
        };
        Draft {
            guesses: tokens.iter().enumerate().map(guess).collect(),
            is_final,
            ..Draft::default()
        }
    }
}
