//! Moves a generation along a draft, for as far as the model agrees with it.

use std::sync::Arc;

use tokenrail_error::Result;
use tokenrail_grammar::Matcher;
use tokenrail_plan::Wanted;
use tokenrail_text::Tokenizer;

use crate::decode::draft::{Draft, Situation};
use crate::decode::generation::{Generation, Verdict};
use crate::decode::pick::Scores;
use crate::lexicon::allows;
use crate::reply::outcome::Event;
use crate::reply::reasoning::Stage;

/// Where a row of scores leaves a draft.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Progress {
    /// As it was, since the scores were too few.
    Unsettled,
    /// It has held so far, and what is left of it needs the next row.
    Holding,
    Over,
}

impl Generation {
    /// Guesses the next tokens, as far as the budget goes.
    pub(crate) fn guess(&mut self, tokenizer: &Tokenizer) -> Draft {
        let situation = match self.reasoning.stage {
            Stage::MayOpen(_) | Stage::Header => return Draft::default(),
            Stage::Inside => Situation::Free,
            Stage::Over => self.reply.situation(),
        };
        let (Some(recall), Some(&last)) = (&mut self.recall, self.tokens.last()) else {
            return Draft::default();
        };
        recall.catch_up(&self.tokens, &self.lexicon);
        let tokenize = |text: &str| self.lexicon.tokenize_after(last, text, tokenizer);
        let sketch = |matcher: Option<&mut Matcher>| {
            Draft::new(situation, matcher, recall, tokenize, &self.lexicon)
        };
        let mut draft = match &mut self.compiled {
            Some(it) => (it.matcher.explore(|it| sketch(Some(it)))).unwrap_or_default(),
            None => sketch(None),
        };
        if draft.guesses.len() >= self.tokens_left() {
            draft.guesses.truncate(self.tokens_left().saturating_sub(1));
            draft.is_final = false;
        }
        draft
    }

    /// Takes the forced tokens at the front of a draft, which need no forward pass.
    pub(crate) fn take_forced(&mut self, draft: &mut Draft, events: &mut Vec<Event>) -> Result<()> {
        if draft.guesses.first().is_some_and(|guess| guess.is_forced) {
            self.prepare();
            if !self.follow_forced(draft, events)? {
                *draft = Draft::default();
            }
        }
        Ok(())
    }

    /// For each of the rows that check the draft, a mask of the tokens that could be picked there. It
    /// may end early. If the text is complete, the stop rule needs the best of the others too, so
    /// there is a mask only if the caller `learns_of_others` anyway.
    pub(crate) fn masks_of_draft(&mut self, learns_of_others: bool) -> Vec<Wanted> {
        let draft = self.draft.take().unwrap_or_default();
        let wanted = self.masks_along(&draft, learns_of_others);
        self.draft = Some(draft);
        wanted
    }

    fn masks_along(&mut self, draft: &Draft, learns_of_others: bool) -> Vec<Wanted> {
        let applies = self.recall.is_some() && self.reasoning.stage == Stage::Over;
        let lexicon = Arc::clone(&self.lexicon);
        let Some(matcher) = self.constraint().filter(|_| applies) else {
            return Vec::new();
        };
        let mut rows = Vec::new();
        let explored = matcher.explore(|matcher| {
            for guess in draft.guesses.iter().map(Some).chain([None]) {
                if rows.len() < draft.wanted.len() && !guess.is_some_and(|guess| guess.is_forced) {
                    let is_enough = learns_of_others || !matcher.is_complete();
                    rows.push(is_enough.then(|| matcher.mask().to_vec()));
                }
                if !guess.is_some_and(|guess| matcher.advance_bytes(lexicon.bytes(guess.token))) {
                    break;
                }
            }
        });
        explored.map_or(Vec::new(), |()| rows)
    }

    /// Adds the token that the model picks. If the draft guessed it, that goes on as far as it is
    /// forced, and what is left of it stays. The mask must be prepared, and is again if it holds.
    pub(crate) fn check_row(
        &mut self,
        scores: &Scores<'_>,
        events: &mut Vec<Event>,
    ) -> Result<Progress> {
        if let Some(part) = self.choice.as_ref().map(|choice| choice.part) {
            part.enter(|| self.pass_fork(scores, events))?;
            return Ok(Progress::Over);
        }
        if let Some(part) = self.warrant.as_ref().map(|warrant| warrant.part)
            && part.enter(|| self.test_call(scores, events))?
        {
            return Ok(Progress::Over);
        }
        let len = self.tokens.len();
        if !self.extend(scores, events)? {
            return Ok(Progress::Unsettled);
        }
        let mut draft = self.draft.take().unwrap_or_default();
        if !(self.advance_draft(&mut draft, len) && self.follow_forced(&mut draft, events)?)
            || draft.wanted.is_empty()
        {
            return Ok(Progress::Over);
        }
        if let Some(text) = &draft.yields_to
            && !self.guess(&text.tokenizer).guesses.is_empty()
        {
            return Ok(Progress::Over);
        }
        self.draft = Some(draft);
        Ok(Progress::Holding)
    }

    /// Goes past the first guess and prepares the next mask, if that guess is all that has been added
    /// to `len` tokens.
    fn advance_draft(&mut self, draft: &mut Draft, len: usize) -> bool {
        let guess = draft.guesses.first();
        let goes_on = self.ended.is_none() && self.withdraw_to.is_none();
        let holds = goes_on && guess.is_some_and(|g| self.tokens[len..] == [g.token]);
        if holds {
            draft.advance();
            self.prepare();
        }
        holds
    }

    /// Takes the forced guesses at the front, and says whether the draft still holds.
    fn follow_forced(&mut self, draft: &mut Draft, events: &mut Vec<Event>) -> Result<bool> {
        while let Some(&guess) = draft.guesses.first().filter(|guess| guess.is_forced) {
            let len = self.tokens.len();
            self.follow(guess.token, events)?;
            if !self.advance_draft(draft, len) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Adds a token that the constraint forces, unless the prepared mask has something against it.
    fn follow(&mut self, token: u32, events: &mut Vec<Event>) -> Result<()> {
        if !allows(&self.mask, token) {
            return Ok(());
        }
        match self.take(token, events)? {
            Verdict::Taken => self.guard(token, events),
            Verdict::Refused | Verdict::TooLate => Ok(()),
        }
    }
}
