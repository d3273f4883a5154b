//! Makes room in the context for a reply, if the request allows that.

use serde_json::{Value, json};
use tokenrail_error::{Code, Result};
use tokenrail_models::Sight;
use tokenrail_parts::{ANSWERS, VISION};

use super::Starter;
use crate::constraint::form::Form;
use crate::images::parts::Attached;
use crate::prompt::expected::Expected;
use crate::prompt::message::{self, Role};
use crate::prompt::omitted::Omitted;
use crate::prompt::trimming::Trimmer;
use crate::request::{OnOverflow, Request};
use crate::tools::Offer;

/// A result that is shorter than this says nothing.
const LEAST_ALLOWANCE: usize = 32;

/// Counts what other messages would make of a request's prompt.
#[derive(Clone, Copy)]
struct Scale<'a> {
    starter: &'a Starter,
    /// It has no messages.
    request: &'a Request,
    offer: Option<&'a Offer>,
    expected: Option<&'a Expected>,
}

impl Starter {
    /// Takes out of the request's messages what the context has no room for.
    pub(super) fn make_room(
        &self,
        request: &mut Request,
        offer: Option<&Offer>,
        form: &mut Form,
    ) -> Result<Omitted> {
        if request.on_overflow != Some(OnOverflow::Drop) || request.messages.is_empty() {
            return Ok(Omitted::default());
        }
        let given = std::mem::take(&mut request.messages);
        // The tool choice must not move the cut. Its few words come out of the reply's room.
        let offer = offer.cloned().map(|offer| Offer {
            wants_words: false,
            ..offer
        });
        let scale = Scale {
            starter: self,
            request,
            offer: offer.as_ref(),
            expected: form.expected.as_ref(),
        };
        let wanted = request.max_tokens.unwrap_or(0) as usize;
        let room = self.context - wanted.clamp(self.context / 8, self.context / 4);
        // Some templates take time in the square of the messages, so they get no hopeless number.
        // An error that is not for their number comes again later.
        let fits = |most| given.len() <= most && scale.fits(given.clone(), most) == Ok(true);
        let part = match (!fits(room)).then(|| ANSWERS.here()) {
            Some(Ok(part)) => part,
            // A loaded model answers without a network, for as long as there is any room.
            Some(Err(error)) if !fits(self.context - 1) => return Err(error),
            _ => {
                request.messages = given;
                return Ok(Omitted::default());
            }
        };
        let (kept, omitted) = part.enter(|| scale.trim(&given, room))?;
        request.messages = kept;
        part.enter(|| form.forget(&omitted.dropped));
        Ok(omitted)
    }
}

impl Scale<'_> {
    /// It may stop counting once there are over `most`.
    fn tokens(self, messages: Vec<Value>, most: usize) -> Result<usize> {
        let mut request = self.request.clone();
        request.messages = messages;
        match (self.starter).prompt(&mut request, (self.offer, self.expected), most) {
            Err(error) if error.code() == Code::ContextExceeded => Ok(usize::MAX),
            prompt => Ok(prompt?.tokens.len()),
        }
    }

    fn fits(self, messages: Vec<Value>, most: usize) -> Result<bool> {
        Ok(self.tokens(messages, most)? <= most)
    }

    /// If nothing fits, this gives the shortest conversation that makes sense, to be refused.
    fn trim(self, given: &[Value], room: usize) -> Result<(Vec<Value>, Omitted)> {
        let (tokenizer, context) = (&self.starter.text.tokenizer, self.starter.context);
        let messages = message::parse_all(given.to_vec())?;
        // The sizes come only from what every later request of the conversation has too.
        let system = messages.iter().take_while(|it| it.role == Role::System);
        let mut opening = given[..system.count()].to_vec();
        opening.push(json!({ "role": "user", "content": "." }));
        let expected = None;
        let fixed = Self { expected, ..self }.tokens(opening, context)?;
        let free = (context - context / 8).saturating_sub(fixed);
        let free = free.max(context / 8);
        // Two steps with long results fit together, so that the model can compare them.
        let (stride, mut allowance) = (free / 2, free * 2 / 5);
        let of_image = |image: &Attached| {
            let (sight, picture) = (self.starter.sight.get(), &self.request.images[image.index]);
            let tokens = |sight: &Sight| sight.layout(picture.size(), image.is_low).tokens();
            let tokens = sight.and_then(|sight| VISION.call(|| Ok(tokens(sight))).ok());
            tokens.unwrap_or(0)
        };
        let trimmer = Trimmer::new(tokenizer, messages, stride, &of_image)?;
        let cuts = trimmer.cuts(stride, allowance);
        let fits = |cut, allowance, most| self.fits(trimmer.trim(given, cut, allowance)?.0, most);

        let cut = cuts[first_that(cuts.len(), &|it| fits(cuts[it], allowance, room))?];
        // With nothing left to drop, results give way until the reply has half of its room.
        while allowance / 2 >= LEAST_ALLOWANCE && !fits(cut, allowance, room.midpoint(context))? {
            allowance /= 2;
        }
        trimmer.trim(given, cut, allowance)
    }
}

/// The first index from which on `holds` does, or else the last. It searches from the end, so that
/// it asks about few that are far before the answer.
fn first_that(count: usize, holds: &dyn Fn(usize) -> Result<bool>) -> Result<usize> {
    let (mut low, mut high, mut leap) = (0, count - 1, 1);
    while low < high {
        let tried = high.saturating_sub(leap).max(low.midpoint(high));
        match holds(tried)? {
            true => (high, leap) = (tried, 2 * leap),
            false => low = tried + 1,
        }
    }
    Ok(high)
}
