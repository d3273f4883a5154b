//! A request's prompt as tokens, in the room that the context has.

use tokenrail_error::{Code, Error, Result};
use tokenrail_text::Prompt as Written;

use super::Starter;
use crate::constraint::form::Form;
use crate::images::spelling::Shown;
use crate::prompt::continuation::Prefill;
use crate::prompt::expected::Expected;
use crate::prompt::message;
use crate::reply::reasoning::Tags;
use crate::request::{Request, invalid};
use crate::tools::Offer;

const NO_ROOM: &str = "the context has no room to show the model the schema or labels. They are \
    enforced all the same";

pub(super) struct Prompt<'a> {
    pub(super) text: String,
    pub(super) tokens: Vec<u32>,
    /// The tags of the model's reasoning, if it has any.
    pub(super) tags: Option<&'static Tags>,
    /// Whether the prompt ends inside them.
    pub(super) thinking: bool,
    /// The start of the reply, if the request gives it.
    pub(super) prefill: Option<Prefill>,
    pub(super) shown: Option<Shown<'a>>,
}

impl Starter {
    /// The prompt, with what is expected of the answer if there is room for that.
    pub(super) fn telling_prompt(
        &self,
        request: &mut Request,
        offer: Option<&Offer>,
        form: &Form,
        most: usize,
        warnings: &mut Vec<String>,
    ) -> Result<Prompt<'_>> {
        let expected = form.expected.as_ref().filter(|_| request.prompt.is_none());
        if let Some((expected, part)) = expected.zip(form.part) {
            match part.enter(|| self.prompt_with(expected, request, offer))? {
                Some(prompt) => return Ok(prompt),
                None => warnings.push(NO_ROOM.to_owned()),
            }
        }
        self.prompt(request, (offer, None), most)
    }

    /// `None` if `expected` would take over half of the room that the answer has, and leave it less
    /// than it asks for. The request is then as it was.
    fn prompt_with(
        &self,
        expected: &Expected,
        request: &mut Request,
        offer: Option<&Offer>,
    ) -> Result<Option<Prompt<'_>>> {
        let mut copy = request.clone();
        let prompt = match self.prompt(&mut copy, (offer, Some(expected)), self.context) {
            Err(error) if error.code() == Code::ContextExceeded => return Ok(None),
            prompt => prompt?,
        };
        let cost = self.text.tokenizer.encode(&expected.0)?.len();
        let wanted = request.max_tokens.map_or(cost, |n| cost.min(n as usize));
        if prompt.tokens.len() + wanted > self.context {
            return Ok(None);
        }
        *request = copy;
        Ok(Some(prompt))
    }

    /// Refuses a prompt as soon as it has over `most` tokens.
    pub(super) fn prompt(
        &self,
        request: &mut Request,
        asked: (Option<&Offer>, Option<&Expected>),
        most: usize,
    ) -> Result<Prompt<'_>> {
        let (text, context) = (&*self.text, self.context);
        let advise = |error: Error| match error.code() {
            code @ Code::ContextExceeded => code
                .error(format!(
                    "{error}, and the context is {context} tokens. Shorten the prompt"
                ))
                .overflowing(most.saturating_add(1), context),
            _ => error,
        };
        let mut shown = None;
        let (written, prefill, tags) = match (request.prompt.take(), request.messages.is_empty()) {
            (None, false) => {
                let chat = self.chat.as_ref().map_err(Clone::clone)?;
                let messages = message::parse_all(std::mem::take(&mut request.messages))?;
                shown = Shown::of(&messages, request, self.sight.get().map(|it| &**it))?;
                let written = chat.prompt(text, request, (messages, shown.as_ref()), asked, most);
                let (written, prefill) = written.map_err(advise)?;
                let has_answered = prefill.as_ref().is_some_and(|it| !it.is_thinking);
                (written, prefill, chat.reasoning.filter(|_| !has_answered))
            }
            (Some(_), true) if !request.chat_template_kwargs.is_empty() => {
                return Err(invalid("a raw prompt has no template to take variables"));
            }
            (Some(prompt), true) => (Written::trusted(prompt), None, None),
            (None, true) => return Err(invalid("there are no messages")),
            (Some(_), false) => return Err(invalid("give messages or a prompt, not both")),
        };
        let thinking = tags.is_some_and(|t| prefill.is_some() || t.opened_by(written.text()));
        let mut tokens = (text.tokenizer.encode_prompt(&written, most)).map_err(advise)?;
        text.tokenizer.ensure_bos(&mut tokens);
        if let Some(shown) = &shown {
            (shown.part.enter(|| shown.repeat(&mut tokens, most))).map_err(advise)?;
        }
        let size = self.logits;
        match tokens.iter().max() {
            None => Err(invalid("the prompt is empty")),
            Some(&token) if token as usize >= size => Err(Code::ModelInvalid.error(format!(
                "the tokenizer made token {token}, but the model has only {size}"
            ))),
            Some(_) => Ok(Prompt {
                text: written.into_text(),
                tokens,
                tags,
                thinking,
                prefill,
                shown,
            }),
        }
    }
}
