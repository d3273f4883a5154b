//! The ways to make a conversation shorter: where to cut it, and what to keep of a long result.
//!
//! Dropping just enough would move the prompt's start with every turn, and so lose the cache each
//! time. Instead there are only a few places to cut, about a *stride* of tokens apart. They are
//! counted from the conversation's start, so they stay put as it grows, and so does the first of
//! them that leaves it short enough, until that no longer does.
//!
//! Sizes here are estimates, which know nothing of the template. They only space the cuts out, and
//! should rather be too high, which makes the cuts closer, than leave none where one is needed.

use std::ops::Range;

use serde_json::{Value, json};
use tokenrail_error::Result;
use tokenrail_text::Tokenizer;

use crate::images::parts::{Attached, is_image};
use crate::prompt::message::{Message, Role};
use crate::prompt::omitted::{Omitted, Shortened};

/// About what a template puts round a message, a call and a result.
const TURN: &str = "<assistant>\n\n";
const CALL: &str = "<tool_call>\n{\"name\": \"\", \"arguments\": }\n</tool_call>";
const RESULT: &str = "<tool_response>\n\n</tool_response>";
/// A text is read only this far for each token that is asked about, so that a huge one is cheap.
const BYTES_PER_TOKEN: usize = 8;

pub(crate) struct Trimmer<'a> {
    tokenizer: &'a Tokenizer,
    messages: Vec<Message>,
    /// The tokens of each message.
    sizes: Vec<usize>,
}

impl<'a> Trimmer<'a> {
    /// A message of far over `most` tokens is measured by its start. `of_image` gives an image's tokens.
    pub(crate) fn new(
        tokenizer: &'a Tokenizer,
        messages: Vec<Message>,
        most: usize,
        of_image: &dyn Fn(&Attached) -> usize,
    ) -> Result<Self> {
        let count = |text: &str| estimate(tokenizer, text, most);
        let (turn, call, result) = (count(TURN)?, count(CALL)?, count(RESULT)?);
        let mut sizes = Vec::new();
        for message in &messages {
            let markup = if message.role == Role::Tool {
                result
            } else {
                turn
            };
            let mut size = markup + count(&message.content)?;
            size += message.images.iter().map(of_image).sum::<usize>();
            for past in &message.calls {
                size += call + count(&format!("{}{}", past.name, past.arguments))?;
            }
            // Templates keep the reasoning that led to calls, and mostly drop the rest.
            if !message.calls.is_empty() {
                size += count(&message.reasoning)?;
            }
            sizes.push(size);
        }
        Ok(Self {
            tokenizer,
            messages,
            sizes,
        })
    }

    /// The messages that the conversation may go on from, in order: the first, then about one to a
    /// `stride`, and the last that could. The results of one step count as at most `allowance`.
    pub(crate) fn cuts(&self, stride: usize, allowance: usize) -> Vec<usize> {
        let (starts, limits) = (self.starts(), self.limits(allowance));
        let ends = starts.iter().copied().skip(1).chain([self.messages.len()]);
        let (mut cuts, mut since_cut) = (Vec::new(), stride);
        for (&start, end) in starts.iter().zip(ends) {
            let said = (start..end).filter(|&index| self.messages[index].role != Role::System);
            let size: usize = said.map(|index| self.sizes[index].min(limits[index])).sum();
            // A large turn may fit only if nothing comes before it.
            if since_cut >= stride || size >= stride || end == self.messages.len() {
                cuts.push(start);
                since_cut = 0;
            }
            since_cut += size;
        }
        cuts
    }

    /// The conversation from `cut` on, with results shortened to the `allowance` of each step. Of
    /// what came before, it has the system messages and any question that is still being answered.
    pub(crate) fn trim(
        &self,
        given: &[Value],
        cut: usize,
        allowance: usize,
    ) -> Result<(Vec<Value>, Omitted)> {
        let (question, limits) = (self.question_before(cut), self.limits(allowance));
        let (mut kept, mut omitted) = (Vec::new(), Omitted::default());
        for (index, (message, given)) in self.messages.iter().zip(given).enumerate() {
            if index < cut && message.role != Role::System && !question.contains(&index) {
                omitted.dropped.push(index);
                continue;
            }
            let (text, mut given) = (&message.content, given.clone());
            if self.sizes[index] > limits[index]
                && let Some(gap) = self.middle(text, limits[index])?
            {
                let start = text[..gap.start].encode_utf16().count();
                let length = text[gap.clone()].encode_utf16().count();
                let note = format!("\n[{length} characters left out]\n");
                given["content"] = without(message, &given["content"], gap, &note);
                omitted.shortened.push(Shortened {
                    message: index,
                    start,
                    end: start + length,
                });
            }
            kept.push(given);
        }
        Ok((kept, omitted))
    }

    /// Where each turn of the user's starts, and each step that follows results. None lies between a
    /// call and its results, or between the start of a reply and what that replies to.
    fn starts(&self) -> Vec<usize> {
        let (mut starts, mut before, mut asked) = (vec![0], None, 0);
        for (index, message) in self.messages.iter().enumerate() {
            match (before, message.role) {
                (_, Role::System) => continue,
                (_, Role::Tool) => starts.truncate(starts.partition_point(|&it| it <= asked)),
                (Some(Role::Assistant | Role::Tool), Role::User) => starts.push(index),
                (Some(Role::Tool), Role::Assistant) if index + 1 < self.messages.len() => {
                    starts.push(index);
                }
                _ => {}
            }
            if message.role == Role::Assistant {
                asked = index;
            }
            before = Some(message.role);
        }
        starts
    }

    /// The user's last messages in a row before a cut, unless the user speaks next anyway.
    fn question_before(&self, cut: usize) -> Range<usize> {
        let is_user = |message: &Message| message.role == Role::User;
        let last = self.messages[..cut].iter().rposition(is_user);
        let Some(last) = last.filter(|_| !is_user(&self.messages[cut])) else {
            return 0..0;
        };
        let is_answer = |message: &Message| matches!(message.role, Role::Assistant | Role::Tool);
        let answer = self.messages[..last].iter().rposition(is_answer);
        answer.map_or(0, |index| index + 1)..last + 1
    }

    /// The most tokens of each message. A step's short results stay whole, and its long ones share
    /// what those leave of the `allowance`.
    fn limits(&self, allowance: usize) -> Vec<usize> {
        let mut limits = Vec::new();
        for run in self.messages.chunk_by(|a, b| a.role == b.role) {
            let sizes = &self.sizes[limits.len()..][..run.len()];
            let limit = match run[0].role {
                Role::Tool if sizes.iter().sum::<usize>() > allowance => {
                    let short = sizes.iter().filter(|&&size| size <= allowance / run.len());
                    let long = run.len() - short.clone().count();
                    (allowance - short.sum::<usize>()) / long.max(1)
                }
                _ => usize::MAX,
            };
            limits.resize(limits.len() + run.len(), limit);
        }
        limits
    }

    /// The bytes to leave out so that about `tokens` stay, if that is worth a note in their place.
    /// Some of the end stays too, which is where a log has its error and a list its total.
    fn middle(&self, text: &str, tokens: usize) -> Result<Option<Range<usize>>> {
        const NOTE_BYTES: usize = 32;
        let reach = tokens.saturating_mul(BYTES_PER_TOKEN);
        let length = |id: &u32| self.tokenizer.token_bytes(*id).map_or(0, <[u8]>::len);
        let head = &text[..text.floor_char_boundary(reach - reach / 4)];
        let head = self.tokenizer.encode_sentence(head)?;
        let head: usize = head.iter().take(tokens - tokens / 4).map(length).sum();
        let tail = &text[text.ceil_char_boundary(text.len().saturating_sub(reach / 4))..];
        let tail = self.tokenizer.encode_sentence(tail)?;
        let tail: usize = tail.iter().rev().take(tokens / 4).map(length).sum();
        let start = text.floor_char_boundary(head);
        let end = text.ceil_char_boundary(text.len().saturating_sub(tail));
        Ok((start + NOTE_BYTES < end).then_some(start..end))
    }
}

/// A message's `content`, with a note in place of a `gap` in its text. Images in the gap follow the note.
fn without(message: &Message, content: &Value, gap: Range<usize>, note: &str) -> Value {
    let text = [
        &message.content[..gap.start],
        note,
        &message.content[gap.end..],
    ]
    .concat();
    if message.images.is_empty() {
        return text.into();
    }
    let images = content
        .as_array()
        .into_iter()
        .flatten()
        .filter(|it| is_image(it));
    let (mut parts, mut done) = (Vec::new(), 0);
    for (image, &Attached { at, .. }) in images.zip(&message.images) {
        let at = match at <= gap.start {
            true => at,
            false => gap.start + note.len() + at.saturating_sub(gap.end),
        };
        parts.extend([
            json!({ "type": "text", "text": text[done..at] }),
            image.clone(),
        ]);
        done = at;
    }
    parts.push(json!({ "type": "text", "text": text[done..] }));
    parts.into()
}

/// The tokens of a text, exactly unless it has far over `most`.
fn estimate(tokenizer: &Tokenizer, text: &str, most: usize) -> Result<usize> {
    let read = text.floor_char_boundary(most.saturating_mul(BYTES_PER_TOKEN));
    let tokens = tokenizer.encode_sentence(&text[..read])?.len();
    Ok((tokens as u64 * text.len() as u64 / read.max(1) as u64) as usize)
}
