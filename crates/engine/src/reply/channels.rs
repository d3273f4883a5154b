//! Harmony, in which gpt-oss's reply is a row of messages. Each has a *header*, which names its
//! channel or the tool that it goes to:
//!
//! ```text
//! <|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>final<|message|>Yes.<|return|>
//! ```
//!
//! The model is held to the headers that the request allows, so none is ever misread or shown.

use tokenrail_error::{Code, Result};
use tokenrail_parts::Calling;

use crate::lexicon::Lexicon;
use crate::reply::reasoning::Tags;
use crate::tools::Calls;

pub(crate) const ANALYSIS: Tags = Tags {
    open: "<|channel|>analysis<|message|>",
    label: "",
    close: "<|end|>",
    efforts: None,
};
pub(crate) const PREAMBLE: &str = "<|channel|>commentary<|message|>";
const FINAL: &str = "<|channel|>final<|message|>";
/// What ends a prompt,
const ROLE: &str = "<|start|>assistant";
/// and what comes between a message and the next one's header.
pub(crate) const NEXT_MESSAGE: &str = "<|end|><|start|>assistant";
const OTHER_TAGS: [&str; 4] = ["<|start|>", "<|channel|>", "<|constrain|>", "<|message|>"];

/// What follows a header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Body {
    Thought,
    /// Text for the user, which more messages follow.
    Preamble,
    Answer,
    /// Its header goes on with a tool's name, under the request's constraint.
    Call,
}

/// Where the prompt leaves the model.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Opening {
    Header,
    Thought,
    Text,
}

impl Opening {
    pub(crate) fn of(prompt: &str, is_thinking: bool, is_continued: bool) -> Self {
        match is_thinking {
            true => Self::Thought,
            false if !is_continued && prompt.ends_with(ROLE) => Self::Header,
            false => Self::Text,
        }
    }
}

/// The fewest tokens that headers take.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Overhead {
    /// From the prompt to the answer,
    pub(crate) opening: usize,
    /// from the prompt to a thought,
    pub(crate) heading: usize,
    /// and from a thought to the answer.
    pub(crate) ending: usize,
}

#[derive(Debug)]
pub(crate) struct Channels {
    pub(crate) part: Calling,
    /// The token that ends a message,
    pub(crate) end: u32,
    /// and those that only a header has.
    pub(crate) tags: Vec<u32>,
    pub(crate) overhead: Overhead,
    /// What the model's text is now. `None` if the reply has to start with a header.
    pub(crate) body: Option<Body>,
    /// What starts a call in the constraint.
    pub(crate) trigger: &'static str,
    /// Those that the request allows.
    headers: Vec<(&'static str, Body)>,
    /// The rest of each that the model may be writing.
    rests: Vec<(Vec<u8>, Body)>,
    /// What comes before the first header.
    pub(crate) lead: &'static str,
}

impl Channels {
    /// An answer `is_free` if it has no constraint. With `thinks` false, reasoning is off.
    pub(crate) fn new(
        part: Calling,
        lexicon: &Lexicon,
        opening: Opening,
        calls: Option<&Calls>,
        (is_free, thinks): (bool, bool),
    ) -> Result<Self> {
        let token = |tag: &str| {
            let found = (lexicon.markers.iter()).find(|&&id| lexicon.bytes(id) == tag.as_bytes());
            found.copied().ok_or_else(|| {
                Code::ModelInvalid.error(format!(
                    "the chat template is Harmony's, but `{tag}` is no control token of the model's"
                ))
            })
        };
        let answers = !calls.is_some_and(|calls| calls.required);
        let (calls_tools, speaks) = (calls.is_some(), calls.is_some() && answers && is_free);
        let all = [
            (FINAL, Body::Answer, answers),
            // With reasoning off, as for labels, nothing is left to ask the model before its answer.
            (
                "<|channel|>final <|constrain|>json<|message|>",
                Body::Answer,
                answers && thinks,
            ),
            (
                "<|channel|>final json<|message|>",
                Body::Answer,
                answers && thinks,
            ),
            (ANALYSIS.open, Body::Thought, true),
            (PREAMBLE, Body::Preamble, speaks),
            (" to", Body::Call, calls_tools),
            ("<|channel|>commentary to", Body::Call, calls_tools),
            ("<|channel|>analysis to", Body::Call, calls_tools),
        ];
        let allowed = all.into_iter().filter(|&(.., is_allowed)| is_allowed);
        let (body, lead) = match opening {
            Opening::Header => (None, ""),
            Opening::Thought => (Some(Body::Thought), ""),
            Opening::Text if !answers => (None, NEXT_MESSAGE),
            Opening::Text if speaks => (Some(Body::Preamble), ""),
            Opening::Text => (Some(Body::Answer), ""),
        };
        let cost = |text: &str| lexicon.spell(text.as_bytes()).map_or(0, |it| it.len());
        let ending = cost(NEXT_MESSAGE) + cost(FINAL);
        let overhead = Overhead {
            opening: match body {
                None => cost(lead) + cost(FINAL),
                Some(Body::Thought) => ending,
                Some(_) => 0,
            },
            heading: usize::from(thinks && opening == Opening::Header) * cost(ANALYSIS.open),
            ending,
        };
        Ok(Self {
            part,
            end: token(ANALYSIS.close)?,
            tags: OTHER_TAGS.into_iter().map(token).collect::<Result<_>>()?,
            overhead,
            body,
            trigger: calls.map_or("", |calls| calls.syntax.trigger),
            headers: allowed.map(|(header, body, _)| (header, body)).collect(),
            rests: Vec::new(),
            lead,
        })
    }

    /// Expects `lead` and then a header.
    pub(crate) fn begin_header(&mut self, lead: &str, may_think: bool) {
        // A model that is let name that channel means to think, and not to call.
        let allowed = (self.headers.iter()).filter(|it| may_think || !it.0.contains("analysis"));
        let rest = |&(header, body): &(&str, Body)| ([lead, header].concat().into_bytes(), body);
        self.rests = allowed.map(rest).collect();
    }

    /// The tokens that go on with some header. A tag can't be spelled out.
    pub(crate) fn next_tokens(&self, lexicon: &Lexicon) -> Vec<u32> {
        let mut tokens = Vec::new();
        for (rest, _) in &self.rests {
            let word = first_word(rest);
            let shortest = if word.starts_with(b"<") {
                word.len()
            } else {
                1
            };
            for len in shortest..=word.len() {
                let spelled = lexicon.spell(&word[..len]);
                tokens.extend(spelled.into_iter().filter(|it| it.len() == 1).flatten());
            }
        }
        tokens
    }

    /// The tag or word that comes next in every header.
    pub(crate) fn certain_word(&self) -> Option<&[u8]> {
        let mut words = self.rests.iter().map(|(rest, _)| first_word(rest));
        let first = words.next()?;
        words.all(|word| word == first).then_some(first)
    }

    /// What would follow, if these bytes are all that a header lacks.
    pub(crate) fn body_after(&self, bytes: &[u8]) -> Option<Body> {
        let found = self.rests.iter().find(|(rest, _)| rest == bytes);
        found.map(|&(_, body)| body)
    }

    pub(crate) fn advance(&mut self, bytes: &[u8]) {
        self.rests.retain(|(rest, _)| rest.starts_with(bytes));
        for (rest, _) in &mut self.rests {
            rest.drain(..bytes.len());
        }
    }
}

/// A tag, or else the text up to the next tag or space.
fn first_word(text: &[u8]) -> &[u8] {
    let ends_at = |&at: &usize| b"< ".contains(&text[at]) || text[at - 1] == b'>';
    &text[..(1..text.len()).find(ends_at).unwrap_or(text.len())]
}
