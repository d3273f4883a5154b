//! Turns a request into a generation, or refuses it.

mod lasting;
mod overflow;
mod prompt;
mod warrant;

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tokenrail_error::{Code, Result};
use tokenrail_models::{Adapters, Model, Sight, Text};
use tokenrail_parts::CALLS;
use tokenrail_sampler::Sampler;

use crate::constraint::form::Form;
use crate::constraint::{Answer, Recent};
use crate::decode::choice::{Choice, take_labels};
use crate::decode::earlier_text::Recall;
use crate::decode::escape::Escape;
use crate::decode::generation::{Generation, Guards, MAX_OWED_BYTES};
use crate::decode::loops::{self, LoopDetector};
use crate::decode::run_ahead::Trust;
use crate::drafter::Account;
use crate::hash::Hash;
use crate::images::album::Album;
use crate::images::spelling::Shown;
use crate::lexicon::Lexicon;
use crate::prompt::conversation::Chat;
use crate::reply::Reply;
use crate::reply::channels::{Channels, Opening, Overhead};
use crate::reply::outcome::Usage;
use crate::reply::reasoning::{Reasoning, Stage};
use crate::reply::token_notes::{MAX_TOP_TOKENS, Notes};
use crate::request::{OnLimit, Request, invalid};
use crate::tools::{CallParser, Calls, Offer, Syntax, stray_tags};
use prompt::Prompt;

/// OpenAI's limit is 4.
const MAX_STOPS: usize = 256;
const MAX_STOP_BYTES: usize = 4096;
/// How far past the context a prompt is still counted, to say how much too long it is.
const MAX_EXCESS_TOKENS: usize = 1 << 15;

/// What a model would be given for a request.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RenderedPrompt {
    /// The text, with the template's control tokens spelled out.
    pub text: String,
    /// How many tokens that is.
    pub tokens: usize,
}

/// All that a request needs before it meets the back end. A large schema or prompt keeps it busy for
/// seconds, so it is apart from the engine, and threads may share it.
pub struct Starter {
    text: Arc<Text>,
    adapters: Arc<Adapters>,
    /// A missing or broken template only matters to requests that have messages.
    chat: Result<Chat>,
    lexicon: Arc<Lexicon>,
    pub(crate) recent: Recent,
    /// Set once the engine has an image encoder.
    pub(crate) sight: OnceLock<Arc<Sight>>,
    pub(crate) album: Album,
    /// Whether the engine has a shelf.
    stores: AtomicBool,
    is_encoder: bool,
    logits: usize,
    context: usize,
    trained_context: usize,
}

impl Starter {
    pub(crate) fn new(model: &Model) -> Self {
        let (text, logits) = (model.text(), model.plan().tokens);
        let chat = Chat::new(text);
        let markup = chat.as_ref().map(Chat::markup).unwrap_or_default();
        Self {
            text: Arc::clone(text),
            adapters: Arc::clone(model.adapters()),
            chat,
            lexicon: Arc::new(Lexicon::new(text, logits, &markup)),
            recent: Recent::default(),
            sight: OnceLock::new(),
            album: Album::default(),
            stores: AtomicBool::new(false),
            is_encoder: model.pooling().is_some(),
            logits,
            context: model.context(),
            trained_context: model.trained_context(),
        }
    }

    /// Fetches the code that a model's chat template calls for. A page does so before it makes an
    /// engine, which can't wait for it.
    pub async fn fetch_parts(text: &Text) -> Result<()> {
        match Syntax::of(text).needs_part() {
            true => CALLS.fetch().await,
            false => Ok(()),
        }
    }

    /// Whether the engine has an image encoder.
    pub fn sees(&self) -> bool {
        self.sight.get().is_some()
    }

    /// Checks a request, compiles its constraint and renders its prompt. Whatever is wrong with a
    /// request is refused here, before any work on the back end.
    pub fn start(&self, request: Request) -> Result<Generation> {
        self.start_with(request, None)
    }

    /// As [`Self::start`], for a raw prompt of just these tokens.
    pub fn start_from_tokens(&self, mut request: Request, tokens: Vec<u32>) -> Result<Generation> {
        let (tokenizer, mut text) = (&self.text.tokenizer, Vec::new());
        for (index, &token) in tokens.iter().enumerate() {
            let spelling = (tokenizer.token_text(token)).filter(|_| (token as usize) < self.logits);
            let unknown = || invalid(format!("the model has no token {token}"));
            let spelling = spelling.ok_or_else(|| unknown().at(format_args!("prompt[{index}]")))?;
            text.extend(tokenizer.token_bytes(token).unwrap_or(spelling.as_bytes()));
        }
        if tokens.is_empty() {
            return Err(invalid("the prompt is empty"));
        }
        self.budget(tokens.len(), 1, None)?;
        request.prompt = Some(String::from_utf8_lossy(&text).into_owned());
        self.start_with(request, Some(tokens))
    }

    /// `tokens` stand in for those of the prompt's text, which may be tokenised in another way.
    fn start_with(&self, mut request: Request, tokens: Option<Vec<u32>>) -> Result<Generation> {
        self.check_generates()?;
        let adapter = self.adapters.number_of(request.adapter.as_deref())?;
        self.take_images(&mut request)?;
        let (labels, answer) = (take_labels(&mut request)?, Answer::take(&mut request)?);
        let (offer, calls) = self.tools(&request, answer.as_ref(), labels.is_some())?;
        let (answer, offer, calls) = (answer.as_ref(), offer.as_ref(), calls.as_ref());
        let mut form = Form::of(&request, answer, calls, labels.as_deref())?;
        check_stops(&request.stop)?;
        // They end free text alone, and a constrained answer has none.
        request.stop.retain(|_| answer.is_none());
        if request.top_tokens > Some(MAX_TOP_TOKENS) {
            return Err(invalid(format!("`topTokens` is at most {MAX_TOP_TOKENS}")));
        }
        let settings = request.sampling(self.text.sampling);
        let answers_greedily = request.temperature.is_none() && settings.temperature > 0.0;
        let seed = request.seed.unwrap_or(request.entropy);
        let seed = [seed as u32, (seed >> 32) as u32];
        let sampler = Sampler::new(settings, self.logits)?;
        let omitted = self.make_room(&mut request, offer, &mut form)?;
        let caches = (&*self.lexicon, &self.recent);
        let (mut compiled, mut warnings) =
            form.compile((answer, calls), request.any_order, caches)?;
        let free_text = self.chat.as_ref().ok().filter(|_| answer.is_none());
        let stray = free_text.map(|chat| stray_tags(&request, chat.syntax, calls.is_some()));
        let stray = stray.transpose()?.unwrap_or_default();
        warnings.append(&mut form.warnings);
        warnings.extend(omitted.warning());
        let from_text = calls.filter(|_| answer.is_none());
        let warrant = self.warrant(&request, offer, from_text, &mut warnings);
        let most = self.context + MAX_EXCESS_TOKENS;
        let is_chat = request.prompt.is_none();
        let opening = self.opening(&mut request);
        let mut prompt = self.telling_prompt(&mut request, offer, &form, most, &mut warnings)?;
        if let Some(tokens) = tokens {
            prompt.tokens = tokens;
        }
        let write = |other: &mut Request| {
            let written = self.telling_prompt(other, offer, &form, most, &mut Vec::new());
            written.ok().map(|prompt| prompt.tokens)
        };
        let lasting = opening.and_then(|opening| self.lasting(opening, &prompt.tokens, &write));

        let call_ids = Hash::EMPTY.add(&seed).add(&prompt.tokens);
        let readers = compiled.as_ref().map(|c| Arc::clone(&c.readers));
        let syntax = calls.map_or(Syntax::GENERIC, |calls| calls.syntax);
        let mut parser = CallParser::new(syntax, readers.unwrap_or_default(), call_ids);
        parser.gives_forced = request.on_limit == Some(OnLimit::Close);
        parser.minds_repeats = request.loop_limit != Some(0);
        let mut reply = Reply::new(answer, calls, &request.stop, &stray, parser);
        if let Some(prefill) = &prompt.prefill {
            prefill.resume(calls, &mut reply, compiled.as_mut())?;
        }
        reply.remarks = form.remarks(request.confidence);
        let owed = compiled.as_mut().filter(|_| reply.is_constrained());
        let escape = owed.map(|c| c.matcher.closing_bytes()).unwrap_or_default();
        let channels = self.channels(&request, &prompt, calls, answer.is_none(), is_chat)?;
        let overhead = channels.as_ref().map(|channels| channels.overhead);
        let (budget, reasoning) = self.share_out_tokens(&request, &prompt, &escape, overhead)?;
        let loop_limit = request
            .loop_limit
            .map_or(loops::DEFAULT_LIMIT, |n| n as usize);
        let find = |shown: Shown<'_>| shown.part.enter(|| self.album.find(shown, &request));
        let unseen = prompt.shown.map(find).transpose()?;
        let drafts = request.drafting != Some(false) && request.top_tokens.is_none();
        let mut generation = Generation {
            lexicon: Arc::clone(&self.lexicon),
            usage: Usage {
                prompt_tokens: prompt.tokens.len(),
                ..Usage::default()
            },
            prompt_text: prompt.text,
            continued: prompt.prefill.map(|prefill| prefill.given),
            omitted,
            tokens: prompt.tokens,
            adapter,
            unseen,
            seen: Vec::new(),
            trust: Trust::new(reply.is_constrained() || sampler.adjusts()),
            account: Account::default(),
            standing: None,
            lasting,
            draft: None,
            withdraw_to: None,
            recall: drafts.then(Recall::default),
            notes: request.top_tokens.map(Notes::new),
            choice: None,
            warrant,
            probation: None,
            warnings,
            sampler,
            answers_greedily,
            reasoning,
            reply,
            compiled,
            guards: Guards {
                budget,
                on_limit: request.on_limit.unwrap_or(OnLimit::Close),
                stop_when_done: request.stop_when_done.unwrap_or(true),
                escape: Escape::Text(escape),
                loops: LoopDetector::new(loop_limit),
                loops_met: 0,
                has_text: false,
            },
            mask: Vec::new(),
            ended: None,
            failure: None,
            own_time: Duration::ZERO,
            rests: false,
        };
        if let Some(channels) = channels {
            (channels.part).enter(|| generation.open_channels(channels));
        }
        if prompt.thinking && generation.reasoning.limit == 0 {
            generation.end_reasoning(&mut Vec::new());
        }
        if let Some((labels, part)) = labels.zip(form.part) {
            let (start, tokenizer) = (generation.tokens.len(), &self.text.tokenizer);
            let last = generation.tokens[start - 1];
            let is_spaced = |chat: &Chat| chat.habits.reply_starts_with_space;
            let is_spaced = is_chat
                && generation.continued.is_none()
                && self.chat.as_ref().is_ok_and(is_spaced)
                && !labels.iter().any(|label| label.starts_with(' '));
            let lead = if is_spaced { " " } else { "" };
            let tokenize = |text: &str| {
                self.lexicon
                    .tokenize_after(last, &[lead, text].concat(), tokenizer)
            };
            let choice = part.enter(|| Choice::new(part, labels, start, &tokenize))?;
            self.budget(start, choice.longest(), None)?;
            generation.choice = Some(choice);
        }
        Ok(generation)
    }

    /// Renders a request's prompt, however long, and neither compiles nor runs anything.
    pub fn render(&self, mut request: Request) -> Result<RenderedPrompt> {
        self.check_generates()?;
        self.adapters.number_of(request.adapter.as_deref())?;
        self.take_images(&mut request)?;
        let (labels, answer) = (take_labels(&mut request)?, Answer::take(&mut request)?);
        let (offer, calls) = self.tools(&request, answer.as_ref(), labels.is_some())?;
        let (offer, warnings) = (offer.as_ref(), &mut Vec::new());
        let mut form = Form::of(&request, answer.as_ref(), calls.as_ref(), labels.as_deref())?;
        self.make_room(&mut request, offer, &mut form)?;
        let Prompt { text, tokens, .. } =
            self.telling_prompt(&mut request, offer, &form, usize::MAX, warnings)?;
        let tokens = tokens.len();
        Ok(RenderedPrompt { text, tokens })
    }

    fn check_generates(&self) -> Result<()> {
        match self.is_encoder {
            false => Ok(()),
            true => Err(invalid(
                "this model is an encoder: it makes embeddings, not text. Use `embed`, or a \
                 language model",
            )),
        }
    }

    fn tools(
        &self,
        request: &Request,
        answer: Option<&Answer>,
        has_labels: bool,
    ) -> Result<(Option<Offer>, Option<Calls>)> {
        let own_syntax = self.chat.as_ref().ok().map(|chat| chat.syntax);
        // A bare call could not be told from an answer that is JSON too.
        let syntax = own_syntax.filter(|syntax| !(syntax.bare && answer.is_some()));
        let is_free = answer.is_none() && !has_labels;
        let offer = Offer::of(request, syntax.unwrap_or(Syntax::GENERIC), is_free)?;
        let calls = Calls::of(request, offer.as_ref())?;
        Ok((offer, calls))
    }

    /// `None` unless the reply comes in channels, as that to a raw prompt never does.
    fn channels(
        &self,
        request: &Request,
        prompt: &Prompt<'_>,
        calls: Option<&Calls>,
        is_free: bool,
        is_chat: bool,
    ) -> Result<Option<Channels>> {
        let part = self.chat.as_ref().ok().and_then(|chat| chat.channels);
        let Some(part) = part.filter(|_| is_chat) else {
            return Ok(None);
        };
        part.enter(|| {
            let opening = Opening::of(&prompt.text, prompt.thinking, prompt.prefill.is_some());
            let thinks = request.reasoning_budget != Some(0);
            Channels::new(part, &self.lexicon, opening, calls, (is_free, thinks)).map(Some)
        })
    }

    /// The reply's budget, and the part of it that reasoning may use. `shortest` is the shortest
    /// output known to satisfy the constraint.
    fn share_out_tokens(
        &self,
        request: &Request,
        prompt: &Prompt<'_>,
        shortest: &[u8],
        overhead: Option<Overhead>,
    ) -> Result<(usize, Reasoning)> {
        let spell = |text: &[u8]| {
            let message = "the model's vocabulary can't spell the text that has to be written";
            let tokens = self.lexicon.spell(text);
            tokens.ok_or_else(|| Code::ConstraintUnsatisfiable.error(message))
        };
        let (mut closing, mut gap, mut heading) = (Vec::new(), Vec::new(), 0);
        if let (Some(tags), Ok(Chat { habits, .. })) = (prompt.tags, &self.chat) {
            closing = spell([habits.after_thought, tags.close].concat().as_bytes())?;
            gap = spell(habits.after_close.as_bytes())?;
            // A model that is denied the tag writes the label as its answer, so the tag, the label
            // and a line break come on top of the budget.
            if !tags.label.is_empty() && !prompt.thinking {
                let line_break = usize::from(habits.after_thought.is_empty());
                heading = 1 + spell(tags.label.as_bytes())?.len() + line_break;
            }
        }
        let ending = closing.len() + gap.len();
        let Overhead {
            opening,
            heading,
            ending,
        } = overhead.unwrap_or(Overhead {
            opening: if prompt.thinking { ending } else { 0 },
            heading,
            ending,
        });
        let answer = match request.on_limit {
            Some(OnLimit::Truncate) if shortest.len() <= MAX_OWED_BYTES => 1,
            _ => spell(shortest)?.len().max(1),
        };
        let needed = answer + opening;
        let budget = self.budget(prompt.tokens.len(), needed, request.max_tokens)?;

        let room = budget.saturating_sub(ending + answer.max(budget / 4));
        let limit = request
            .reasoning_budget
            .map_or(room, |n| room.min(heading.saturating_add(n as usize)));
        let open = prompt.tags.map(|tags| tags.open);
        let stage = match open.and_then(|tag| self.text.tokenizer.token_id(tag)) {
            _ if prompt.thinking => Stage::Inside,
            Some(token) => Stage::MayOpen(token),
            None => Stage::Over,
        };
        Ok((
            budget,
            Reasoning::new(prompt.tags, stage, limit, [closing, gap]),
        ))
    }

    fn budget(&self, prompt: usize, needed: usize, max_tokens: Option<u32>) -> Result<usize> {
        let (context, longest) = (self.context, self.trained_context);
        if prompt + needed > context {
            let or_else = match prompt + needed <= longest {
                true => format!(", or load the model with a larger context (up to {longest})"),
                false => String::new(),
            };
            let error = Code::ContextExceeded.error(format!(
                "the prompt is {prompt} tokens and the reply needs at least {needed}, but the \
                 context is {context}. Shorten the prompt{or_else}"
            ));
            let reserved = if prompt > context { 0 } else { needed };
            return Err(error.overflowing(prompt, context.saturating_sub(reserved)));
        }
        match max_tokens.map(|limit| limit as usize) {
            Some(0) => Err(invalid("the token limit must be at least 1")),
            Some(limit) if limit < needed => Err(Code::LimitTooLow
                .error(format!(
                    "the shortest valid reply known needs {needed} tokens, but the limit is {limit}"
                ))
                .counting(needed, limit)),
            limit => Ok(limit.unwrap_or(context).min(context - prompt)),
        }
    }
}

fn check_stops(stops: &[String]) -> Result<()> {
    let fits = |stop: &String| (1..=MAX_STOP_BYTES).contains(&stop.len());
    if stops.len() > MAX_STOPS || !stops.iter().all(fits) {
        Err(invalid(format!(
            "there may be {MAX_STOPS} stop strings, each of 1 to {MAX_STOP_BYTES} bytes"
        )))
    } else {
        Ok(())
    }
}
