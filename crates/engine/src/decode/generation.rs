//! One request in progress: choosing each token, and the guards that make it end well.
//!
//! Under a constraint the generation always holds an [`Escape`]: a text that would complete
//! the output, and that is known to fit in the tokens left. A token is taken only if there is still
//! such a text after it. Otherwise the escape is written instead, which needs no forward pass.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokenrail_error::{Code, Error, Result};
use tokenrail_grammar::Matcher;
use tokenrail_sampler::Sampler;

use crate::cache::key::Seen;
use crate::cache::lanes::Standing;
use crate::constraint::Compiled;
use crate::decode::choice::Choice;
use crate::decode::draft::Draft;
use crate::decode::earlier_text::Recall;
use crate::decode::escape::Escape;
use crate::decode::loops::{Footprint, LoopDetector};
use crate::decode::pick::{Pick, Scores};
use crate::decode::probation::Probation;
use crate::decode::run_ahead::Trust;
use crate::decode::warrant::Warrant;
use crate::drafter::Account;
use crate::images::album::Unseen;
use crate::lexicon::{Lexicon, set};
use crate::prompt::omitted::Omitted;
use crate::reply::confidence::Odds;
use crate::reply::outcome::{Continued, Event, FinishReason, Outcome, Usage};
use crate::reply::reasoning::{Reasoning, Stage};
use crate::reply::token_notes::Notes;
use crate::reply::{Phase, Reply};
use crate::request::OnLimit;

/// After leaving this many looping values, the next loop ends the whole reply.
const MAX_LOOPS_LEFT: usize = 3;
/// Even output that may be truncated can't owe more than this unless it fits, since each token
/// costs time in proportion.
pub(crate) const MAX_OWED_BYTES: usize = 1 << 16;

/// A request that has been started. It borrows nothing from the engine, so it may be dropped at any
/// point, and several may be advanced in turn.
pub struct Generation {
    pub(crate) lexicon: Arc<Lexicon>,
    pub(crate) prompt_text: String,
    pub(crate) continued: Option<Continued>,
    pub(crate) omitted: Omitted,
    /// The prompt and what has been generated.
    pub(crate) tokens: Vec<u32>,
    /// The number of its adapter, or 0.
    pub(crate) adapter: u32,
    /// The prompt's images, until they are encoded.
    pub(crate) unseen: Option<Unseen>,
    /// What they then make of each position. The last serves all later ones too.
    pub(crate) seen: Vec<Seen>,
    pub(crate) usage: Usage,
    /// `None` until a step has run.
    pub(crate) standing: Option<Standing>,
    /// How many tokens of its prompt may be stored. `None` if it has nothing to do with stored ones.
    pub(crate) lasting: Option<usize>,
    /// What follows the tokens, until a step has checked it.
    pub(crate) draft: Option<Draft>,
    /// How many of the tokens are to stay, if the rest are taken back.
    pub(crate) withdraw_to: Option<usize>,
    /// What drafts are copied from. `None` if drafting is off.
    pub(crate) recall: Option<Recall>,
    pub(crate) trust: Trust,
    pub(crate) account: Account,
    pub(crate) notes: Option<Notes>,
    pub(crate) choice: Option<Choice>,
    pub(crate) warrant: Option<Warrant>,
    pub(crate) probation: Option<Probation>,
    pub(crate) warnings: Vec<String>,
    pub(crate) sampler: Sampler,
    /// Whether the sampler draws only for reasoning.
    pub(crate) answers_greedily: bool,
    pub(crate) reasoning: Reasoning,
    pub(crate) reply: Reply,
    /// Follows the constrained part of the reply.
    pub(crate) compiled: Option<Compiled>,
    pub(crate) guards: Guards,
    /// The tokens allowed next.
    pub(crate) mask: Vec<u32>,
    pub(crate) ended: Option<FinishReason>,
    /// An error is final: the state after it is not fit to go on from.
    pub(crate) failure: Option<Error>,
    pub(crate) own_time: Duration,
    pub(crate) rests: bool,
}

pub(crate) struct Guards {
    /// The most tokens to generate.
    pub(crate) budget: usize,
    pub(crate) on_limit: OnLimit,
    pub(crate) stop_when_done: bool,
    pub(crate) escape: Escape,
    pub(crate) loops: LoopDetector,
    pub(crate) loops_met: usize,
    /// Whether the constraint has seen any text. Nothing at all is no answer to stop at.
    pub(crate) has_text: bool,
}

pub(crate) enum Verdict {
    Taken,
    /// It can't come next, though no mask could tell: it straddles a trigger or a closing tag.
    Refused,
    /// The output could not be completed after it.
    TooLate,
}

impl Generation {
    /// What the constraint holds that has no effect, such as an unknown `format`.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// The prompt, with the template's control tokens spelled out.
    pub fn prompt_text(&self) -> &str {
        &self.prompt_text
    }

    /// The tokens counted so far.
    pub fn usage(&self) -> Usage {
        self.usage
    }

    /// The time spent on its own masks, drafts and sampling since this was last asked. It is zero
    /// in wasm, which has no clock.
    pub fn take_own_time(&mut self) -> Duration {
        std::mem::take(&mut self.own_time)
    }

    /// Has it sit out the passes that it shares with others, and keep its claim to the cache.
    pub fn set_resting(&mut self, rests: bool) {
        self.rests = rests;
    }

    pub(crate) fn timed<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        let started = (!cfg!(target_arch = "wasm32")).then(Instant::now);
        let result = work(self);
        self.own_time += started.map_or(Duration::ZERO, |started| started.elapsed());
        result
    }

    /// Ends the generation with what it has so far.
    pub fn abort(mut self) -> Outcome {
        let reason = self.ended.unwrap_or(FinishReason::Abort);
        self.finish(reason, &mut Vec::new())
    }

    pub(crate) fn is_running(&self) -> bool {
        self.ended.is_none() && self.failure.is_none()
    }

    /// Whether it wants a part in the next pass.
    pub(crate) fn is_due(&self) -> bool {
        self.is_running() && !self.rests && self.unseen.is_none()
    }

    pub(crate) fn finish(&mut self, reason: FinishReason, events: &mut Vec<Event>) -> Outcome {
        let whole = self.guards.escape.is_empty() && reason != FinishReason::Abort;
        self.reasoning.end(events);
        Outcome {
            reasoning: self.reasoning.text.clone(),
            continued: self.continued.clone(),
            dropped: self.omitted.dropped.clone(),
            shortened: self.omitted.shortened.clone(),
            probabilities: self.choice.as_ref().and_then(Choice::probabilities),
            is_truncated: self.guards.on_limit == OnLimit::Truncate && reason != FinishReason::Stop,
            ..self.reply.finish(reason, whole, self.usage, events)
        }
    }

    /// The matcher, while it governs the next token.
    pub(crate) fn constraint(&mut self) -> Option<&mut Matcher> {
        let is_before = matches!(self.reasoning.stage, Stage::Inside | Stage::Header);
        let governs = self.reply.is_constrained() && !is_before;
        let compiled = self.compiled.as_mut().filter(|_| governs);
        compiled.map(|compiled| &mut compiled.matcher)
    }

    pub(crate) fn tokens_left(&self) -> usize {
        self.guards.budget - self.usage.completion_tokens
    }

    /// Works out the next mask, and whether the next token is drawn.
    pub(crate) fn prepare(&mut self) {
        let is_answering = self.reasoning.stage != Stage::Inside;
        self.sampler
            .hold_greedy(self.answers_greedily && is_answering);
        let (lexicon, mut mask) = (Arc::clone(&self.lexicon), std::mem::take(&mut self.mask));
        let is_governed = self.constraint().is_some();
        if let Some(compiled) = self.compiled.as_mut().filter(|_| is_governed) {
            compiled.write_mask(&mut mask, &lexicon, &|name| self.reply.reads_as_tag(name));
        } else {
            mask.clone_from(&lexicon.free_mask);
            // Reasoning may not end a reply that owes an answer.
            let forbidden = lexicon.ends.iter().filter(|_| self.reply.is_constrained());
            forbidden.for_each(|&id| set(&mut mask, id, false));
            if self.reply.strayed.is_some() {
                self.demand_words(&mut mask);
            }
        }
        if let Stage::MayOpen(token) = self.reasoning.stage {
            set(&mut mask, token, self.reasoning.limit > 0);
        }
        self.mask = mask;
        self.in_channels(Self::mask_channels);
    }

    /// Picks a token under the prepared mask, adds it, and lets the guards act. If the scores are too
    /// few to settle the pick, it says so, and can be called again with more.
    pub(crate) fn extend(&mut self, scores: &Scores<'_>, events: &mut Vec<Event>) -> Result<bool> {
        if let Some(compiled) = &self.compiled {
            compiled.matcher.check_ambiguity()?;
        }
        while let Some(Pick { token, is_done }) = self.pick(scores)? {
            if self.lexicon.ends.contains(&token) {
                self.record(token);
                self.weigh(scores);
                self.end(FinishReason::Stop)?;
            } else if is_done {
                self.end(FinishReason::Stop)?;
            } else {
                if let (Scores::All(logits), true) = (scores, self.reasoning.stage != Stage::Inside)
                {
                    let (mask, lexicon) = (&self.mask, &self.lexicon);
                    let odds = Odds {
                        logits,
                        mask,
                        lexicon,
                    };
                    self.reply.weigh(lexicon.bytes(token), &odds);
                }
                match self.take(token, events)? {
                    Verdict::Taken => {
                        self.weigh(scores);
                        self.guard(token, events)?;
                    }
                    Verdict::TooLate => self.close(FinishReason::Length, events)?,
                    Verdict::Refused => {
                        set(&mut self.mask, token, false);
                        continue;
                    }
                }
            }
            return Ok(true);
        }
        Ok(false)
    }

    pub(crate) fn take(&mut self, token: u32, events: &mut Vec<Event>) -> Result<Verdict> {
        if let Some(verdict) = self
            .in_channels(|it| it.take_markup(token, events))
            .flatten()
        {
            return verdict;
        }
        let lexicon = Arc::clone(&self.lexicon);
        let bytes = lexicon.bytes(token);
        match self.reasoning.stage {
            Stage::MayOpen(open) if open == token => self.reasoning.stage = Stage::Inside,
            Stage::Inside => match self.reasoning.push(bytes, events) {
                true => self.reply.trim_start = true,
                false => return Ok(Verdict::Refused),
            },
            Stage::MayOpen(_) | Stage::Header | Stage::Over => {
                if let Some(part) = self.reply.constrained_part(bytes)
                    && let verdict @ (Verdict::Refused | Verdict::TooLate) =
                        self.advance_matcher(&part)?
                {
                    return Ok(verdict);
                }
                self.reasoning.stage = Stage::Over;
                self.reply.push(bytes, false, events);
            }
        }
        self.record(token);
        self.mark_stray_tokens();
        Ok(Verdict::Taken)
    }

    /// Moves the matcher and the escape on by one token's bytes, or changes nothing.
    pub(crate) fn advance_matcher(&mut self, bytes: &[u8]) -> Result<Verdict> {
        let left = self.tokens_left() - 1;
        let (guards, lexicon) = (&mut self.guards, &self.lexicon);
        let Some(Compiled { matcher, .. }) = &mut self.compiled else {
            return Ok(Verdict::Refused);
        };
        let before = matcher.snapshot();
        if !matcher.advance_bytes(bytes) {
            matcher.check_ambiguity()?;
            return Ok(Verdict::Refused);
        }
        let truncates = guards.on_limit == OnLimit::Truncate;
        let Some(escape) = guards
            .escape
            .after(bytes, matcher, lexicon, left, truncates)
        else {
            matcher.rollback(&before)?;
            return Ok(Verdict::TooLate);
        };
        (guards.escape, guards.has_text) = (escape, true);
        Ok(Verdict::Taken)
    }

    pub(crate) fn record(&mut self, token: u32) {
        self.sampler.accept(token);
        self.tokens.push(token);
        self.usage.completion_tokens += 1;
        if let Some(notes) = &mut self.notes {
            notes.add(token, &self.lexicon);
        }
    }

    fn weigh(&mut self, scores: &Scores<'_>) {
        if let (Some(notes), Scores::All(logits)) = (&mut self.notes, scores) {
            notes.weigh(logits, &self.mask, &self.lexicon);
        }
    }

    pub(crate) fn guard(&mut self, token: u32, events: &mut Vec<Event>) -> Result<()> {
        let looping = self.guards.loops.push(Footprint {
            token,
            depth: self.reply.least_depth,
            owed: self.guards.escape.len(),
        });
        self.in_channels(|it| it.write_what_is_certain(events));
        if self.reasoning.stage == Stage::Inside {
            if looping.is_some() || self.usage.completion_tokens >= self.reasoning.limit {
                self.end_reasoning(events);
            }
        } else if self.reply.trim_start && !self.reasoning.gap.is_empty() {
            // The model has just closed its block. In free text it writes the gap itself.
            let gap = std::mem::take(&mut self.reasoning.gap);
            if self.reply.is_constrained() {
                self.record_what_fits(gap);
            }
        } else if self.reply.repeats_a_call() {
            return self.close(FinishReason::Loop, events);
        } else if let Some(depth) = looping {
            self.guards.loops_met += 1;
            if !self.leave_value(depth, events) {
                return self.close(FinishReason::Loop, events);
            }
        }
        if self.reply.phase == Phase::Stopped || self.only_the_end_is_possible() {
            self.end(FinishReason::Stop)
        } else if self.tokens_left() == 0 {
            self.close(FinishReason::Length, events)
        } else {
            Ok(())
        }
    }

    pub(crate) fn end_reasoning(&mut self, events: &mut Vec<Event>) {
        self.reasoning.end(events);
        self.reply.trim_start = true;
        let mut closing = std::mem::take(&mut self.reasoning.closing);
        closing.append(&mut self.reasoning.gap);
        self.record_what_fits(closing);
        self.in_channels(|it| it.leave_thought(events));
    }

    fn record_what_fits(&mut self, tokens: Vec<u32>) {
        for token in tokens.into_iter().take(self.tokens_left()) {
            self.record(token);
        }
    }

    /// Spares the forward pass whose only possible result is the end token.
    fn only_the_end_is_possible(&mut self) -> bool {
        let lexicon = Arc::clone(&self.lexicon);
        self.guards.escape.is_empty()
            && self.constraint().is_some_and(|matcher| {
                let allowed = matcher.mask().iter().map(|word| word.count_ones() as usize);
                allowed.sum::<usize>() == lexicon.ends.len()
            })
    }

    pub(crate) fn escape_text(&mut self) -> Vec<u8> {
        let matcher = self.compiled.as_mut().map(|compiled| &mut compiled.matcher);
        self.guards.escape.text(matcher)
    }

    /// Writes as much of the escape as ends the JSON value at `depth`, if the rest still fits then.
    fn leave_value(&mut self, depth: usize, events: &mut Vec<Event>) -> bool {
        let escape = self.escape_text();
        let len = self.reply.bytes_to_leave(depth, &escape);
        let Some(len) = len.filter(|_| self.guards.loops_met <= MAX_LOOPS_LEFT) else {
            return false;
        };
        let (now, later) = escape.split_at(len);
        let tokens = self.lexicon.spell(now).filter(|tokens| {
            let left = self.tokens_left().checked_sub(tokens.len());
            left.is_some_and(|left| self.lexicon.fits(later, left))
        });
        tokens
            .map(|tokens| self.force(&tokens, &escape, events))
            .is_some()
    }

    /// Completes the output, unless the request would rather have it cut off or refused.
    fn close(&mut self, reason: FinishReason, events: &mut Vec<Event>) -> Result<()> {
        let budget = self.guards.budget;
        if reason == FinishReason::Length && self.guards.on_limit == OnLimit::Error {
            let message = format!("the reply did not end within {budget} tokens. Allow it more");
            return Err(Code::LimitReached.error(message));
        }
        // No forward pass follows, so a header need not be finished.
        if self.reasoning.stage == Stage::Header {
            self.reasoning.stage = Stage::Over;
        }
        let escape = self.escape_text();
        let tokens = self.lexicon.spell(&escape);
        if let Some(tokens) = tokens.filter(|tokens| tokens.len() <= self.tokens_left()) {
            self.force(&tokens, &escape, events);
        }
        self.end(reason)
    }

    /// Writes tokens that spell the front of the escape.
    fn force(&mut self, tokens: &[u32], escape: &[u8], events: &mut Vec<Event>) {
        let lexicon = Arc::clone(&self.lexicon);
        let mut written = 0;
        for &token in tokens {
            let bytes = lexicon.bytes(token);
            if !self.constraint().is_some_and(|m| m.advance_bytes(bytes)) {
                break;
            }
            self.reply.push(bytes, true, events);
            self.record(token);
            written += bytes.len();
        }
        self.guards.escape = Escape::Text(escape[written..].to_vec());
    }

    fn end(&mut self, reason: FinishReason) -> Result<()> {
        self.ended = Some(match reason {
            FinishReason::Stop if self.guards.loops_met > 0 => FinishReason::Loop,
            reason => reason,
        });
        // The product's one promise, checked by the matcher itself.
        let owed = self.guards.on_limit != OnLimit::Truncate || reason == FinishReason::Stop;
        if let Some(matcher) = self.constraint().filter(|m| owed && !m.is_complete()) {
            matcher.check_ambiguity()?;
            return Err(Code::Internal.error("the constrained output could not be completed"));
        }
        if owed && self.reply.is_spoilt() {
            return Err(Code::Internal.error("the answer was spoilt as members were taken out"));
        }
        Ok(())
    }
}
