//! Takes a generation through the headers of a reply that comes in
//! [channels](crate::reply::channels). What follows each header is treated as any model's is.

use std::sync::Arc;

use tokenrail_error::Result;

use crate::decode::generation::{Generation, Verdict};
use crate::lexicon::set;
use crate::reply::Phase;
use crate::reply::channels::{Body, Channels, NEXT_MESSAGE};
use crate::reply::outcome::Event;
use crate::reply::reasoning::Stage;
use crate::request::OnLimit;

impl Generation {
    /// Does `work` if the reply comes in channels.
    pub(crate) fn in_channels<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> Option<T> {
        let part = self.reasoning.channels.as_ref()?.part;
        Some(part.enter(|| work(self)))
    }

    /// The reply must not have begun.
    pub(crate) fn open_channels(&mut self, channels: Channels) {
        let (body, lead) = (channels.body, channels.lead);
        self.reasoning.leave_ending_to(channels);
        if body.is_none() {
            self.begin_header(lead, true);
            self.write_what_is_certain(&mut Vec::new());
        }
    }

    fn begin_header(&mut self, lead: &str, may_think: bool) {
        let reasoning = &mut self.reasoning;
        if let Some(channels) = &mut reasoning.channels {
            let first_token = self.usage.completion_tokens + channels.overhead.heading;
            channels.begin_header(lead, may_think && first_token < reasoning.limit);
            reasoning.stage = Stage::Header;
        }
    }

    /// Goes on from a thought that a guard has ended.
    pub(crate) fn leave_thought(&mut self, events: &mut Vec<Event>) {
        self.begin_header(NEXT_MESSAGE, false);
        self.write_what_is_certain(events);
    }

    /// Holds the prepared mask to a header, or keeps a header's tags out of a message.
    pub(crate) fn mask_channels(&mut self) {
        let is_governed = self.constraint().is_some();
        let (mask, lexicon) = (&mut self.mask, &self.lexicon);
        let Some(channels) = self.reasoning.channels.as_ref().filter(|_| !is_governed) else {
            return;
        };
        if self.reasoning.stage == Stage::Header {
            mask.fill(0);
            let tokens = channels.next_tokens(lexicon);
            return tokens.into_iter().for_each(|id| set(mask, id, true));
        }
        // A thought is never the last message.
        let is_thought = self.reasoning.stage == Stage::Inside;
        let ends = lexicon.ends.iter().filter(|_| is_thought);
        (channels.tags.iter().chain(ends)).for_each(|&id| set(mask, id, false));
    }

    /// Takes a token if it ends a message or is part of a header.
    pub(crate) fn take_markup(
        &mut self,
        token: u32,
        events: &mut Vec<Event>,
    ) -> Option<Result<Verdict>> {
        let channels = self.reasoning.channels.as_ref()?;
        match (self.reasoning.stage, channels.body) {
            (Stage::Header, _) => return Some(self.take_in_header(token, events)),
            _ if token != channels.end => return None,
            (Stage::Inside, _) => self.reasoning.end(events),
            (_, Some(Body::Preamble)) => self.reply.end_message(events),
            // Past answers end so in a prompt, and a model may follow them.
            _ => {
                self.reply.phase = Phase::Stopped;
                self.record(token);
                return Some(Ok(Verdict::Taken));
            }
        }
        self.begin_header(NEXT_MESSAGE, true);
        Some(self.take_in_header(token, events))
    }

    fn take_in_header(&mut self, token: u32, events: &mut Vec<Event>) -> Result<Verdict> {
        let lexicon = Arc::clone(&self.lexicon);
        let bytes = lexicon.bytes(token);
        let Some(channels) = &self.reasoning.channels else {
            return Ok(Verdict::Refused);
        };
        let (body, trigger) = (channels.body_after(bytes), channels.trigger.as_bytes());
        let is_owed = self.guards.on_limit != OnLimit::Truncate;
        if body == Some(Body::Call) {
            let verdict = self.advance_matcher(trigger)?;
            if !matches!(verdict, Verdict::Taken) {
                return Ok(verdict);
            }
        } else if is_owed && !lexicon.fits(&self.escape_text(), self.tokens_left() - 1) {
            return Ok(Verdict::TooLate);
        }
        self.record(token);
        if let Some(channels) = &mut self.reasoning.channels {
            channels.advance(bytes);
            channels.body = body;
        }
        match body {
            None => {}
            Some(Body::Thought) => self.reasoning.resume(events),
            Some(Body::Preamble | Body::Answer) => {
                self.reasoning.stage = Stage::Over;
                self.reply.begin_message(events);
            }
            Some(Body::Call) => {
                (self.reasoning.stage, self.reply.phase) = (Stage::Over, Phase::Calls);
                self.reply.push(trigger, false, events);
            }
        }
        Ok(Verdict::Taken)
    }

    /// Adds what all the possible headers go on with, which needs no forward pass. The last token of
    /// the budget is left to the model, so that the guards act after it.
    pub(crate) fn write_what_is_certain(&mut self, events: &mut Vec<Event>) {
        while self.reasoning.stage == Stage::Header
            && let Some(word) = self
                .reasoning
                .channels
                .as_ref()
                .and_then(|it| it.certain_word())
            && let Some(tokens) = self.lexicon.spell(word)
        {
            for token in tokens {
                if self.tokens_left() <= 1
                    || !matches!(self.take_in_header(token, events), Ok(Verdict::Taken))
                {
                    return;
                }
            }
        }
    }
}
