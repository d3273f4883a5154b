//! Moves a generation along a draft, for as far as the model agrees with it.

use std::rc::Rc;

use tokenrail_error::Result;
use tokenrail_plan::Wanted;
use tokenrail_text::Tokenizer;

use crate::draft::{Draft, Situation};
use crate::generation::{Generation, Verdict};
use crate::lexicon::allows;
use crate::outcome::Event;
use crate::reasoning::Stage;

impl Generation {
    /// Guesses the next tokens, as far as the budget goes.
    pub(crate) fn guess(&mut self, tokenizer: &Tokenizer) -> Result<Draft> {
        let situation = match self.reasoning.stage {
            Stage::MayOpen(_) => return Ok(Draft::default()),
            Stage::Inside => Situation::Free,
            Stage::Over => self.reply.situation(),
        };
        let (Some(recall), Some(&last)) = (&mut self.recall, self.tokens.last()) else {
            return Ok(Draft::default());
        };
        recall.catch_up(&self.tokens, &self.lexicon);
        let tokenize = |text: &str| self.lexicon.tokenize_after(last, text, tokenizer);
        let mut matcher = self.compiled.as_mut().map(|compiled| &mut compiled.matcher);
        let before = matcher.as_ref().map(|matcher| matcher.snapshot());
        let mut draft = Draft::new(
            situation,
            matcher.as_deref_mut(),
            recall,
            tokenize,
            &self.lexicon,
        );
        if let Some((matcher, before)) = matcher.zip(before) {
            matcher.rollback(&before)?;
        }
        if draft.guesses.len() >= self.tokens_left() {
            draft.guesses.truncate(self.tokens_left().saturating_sub(1));
            draft.is_final = false;
        }
        Ok(draft)
    }

    /// Takes the forced tokens at the front of a draft, which need no forward pass.
    pub(crate) fn take_forced(&mut self, draft: &mut Draft, events: &mut Vec<Event>) -> Result<()> {
        let count = draft.guesses.iter().take_while(|g| g.is_forced).count();
        let forced = Draft {
            guesses: draft.guesses.drain(..count).collect(),
            ..Draft::default()
        };
        let len = self.tokens.len();
        if count > 0 {
            self.prepare();
            self.check_draft(&forced, std::iter::empty(), events)?;
        }
        if !forced
            .guesses
            .iter()
            .map(|g| &g.token)
            .eq(&self.tokens[len..])
        {
            *draft = Draft::default();
        }
        Ok(())
    }

    /// The logits that could be read in each of the rows that check the draft. Rows past the last
    /// entry need them all.
    pub(crate) fn logits_wanted(&mut self) -> Vec<Wanted> {
        let draft = self.draft.take().unwrap_or_default();
        let wanted = self.masks_along(&draft);
        self.draft = Some(draft);
        wanted
    }

    fn masks_along(&mut self, draft: &Draft) -> Vec<Wanted> {
        let applies = self.recall.is_some() && self.reasoning.stage == Stage::Over;
        let lexicon = Rc::clone(&self.lexicon);
        let Some(matcher) = self.constraint().filter(|_| applies) else {
            return Vec::new();
        };
        let (before, mut rows) = (matcher.snapshot(), Vec::new());
        for guess in draft.guesses.iter().map(Some).chain([None]) {
            if rows.len() < draft.wanted.len() && !guess.is_some_and(|guess| guess.is_forced) {
                // At complete text, the stop rule looks at the tokens outside the mask too.
                rows.push((!matcher.is_complete()).then(|| matcher.mask().to_vec()));
            }
            if !guess.is_some_and(|guess| matcher.advance_bytes(lexicon.bytes(guess.token))) {
                break;
            }
        }
        matcher.rollback(&before).map_or(Vec::new(), |()| rows)
    }

    /// Goes on for as long as the model agrees with the draft, and then by the token that it picks
    /// instead. `logits` has a row for each guess that isn't forced. The mask must be prepared.
    pub(crate) fn check_draft<'a>(
        &mut self,
        draft: &Draft,
        mut logits: impl Iterator<Item = &'a [f32]>,
        events: &mut Vec<Event>,
    ) -> Result<()> {
        for guess in draft.guesses.iter().map(Some).chain([None]) {
            let len = self.tokens.len();
            match guess {
                Some(guess) if guess.is_forced => self.follow(guess.token, events)?,
                _ => logits
                    .next()
                    .map_or(Ok(()), |row| self.extend(row, events))?,
            }
            if self.ended.is_some() || guess.is_none_or(|g| self.tokens[len..] != [g.token]) {
                break;
            }
            self.prepare();
        }
        Ok(())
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
