//! Puts images into a prompt.

use serde_json::{Value, json};
use tokenrail_error::{Code, Result};
use tokenrail_models::{Layout, Sight};
use tokenrail_parts::{Seeing, VISION};
use tokenrail_text::Disguise;

use super::parts::Attached;
use crate::prompt::conversation::Conversation;
use crate::prompt::message::Message;
use crate::request::Request;

/// Each may be megabytes of pixels while it waits for the encoder.
const MAX_IMAGES: usize = 256;
/// Of them all. A file of a few bytes can take a second to decode.
const MAX_MEGAPIXELS: u64 = 1024;

/// The images of a conversation, in order.
pub(crate) struct Shown<'a> {
    pub(crate) part: Seeing,
    pub(crate) sight: &'a Sight,
    pub(crate) all: Vec<(Attached, Layout)>,
}

impl<'a> Shown<'a> {
    /// `None` if there are none.
    pub(crate) fn of(
        messages: &[Message],
        request: &Request,
        sight: Option<&'a Sight>,
    ) -> Result<Option<Self>> {
        let attached = || messages.iter().flat_map(|message| &message.images);
        let Some(sight) = sight.filter(|_| attached().next().is_some()) else {
            return Ok(None);
        };
        let part = VISION.here()?;
        part.enter(|| {
            let (mut all, mut pixels) = (Vec::new(), 0);
            for &image in attached() {
                let size = request.images[image.index].size();
                pixels += size.width as u64 * size.height as u64;
                if all.len() == MAX_IMAGES || pixels > MAX_MEGAPIXELS * 1_000_000 {
                    return Err(Code::ContextExceeded.error(format!(
                        "a conversation may hold {MAX_IMAGES} images, of {MAX_MEGAPIXELS} megapixels in all"
                    )));
                }
                all.push((image, sight.layout(size, image.is_low)));
            }
            Ok(Some(Self { part, sight, all }))
        })
    }

    /// A message's text for a template, with the marker in the place of each image.
    fn mark(&self, message: &Message, disguise: &Disguise) -> String {
        let (mut marked, mut done) = (String::new(), 0);
        for image in &message.images {
            marked += &disguise.text(&message.content[done..image.at], "");
            marked += self.sight.marker();
            done = image.at;
        }
        marked + &disguise.text(&message.content[done..], "")
    }

    /// Renders the disguised `conversation` of those `given`, with its images spelled out. A template that
    /// doesn't write a marker for each part that is an image is given the markers as text.
    pub(crate) fn write(
        &self,
        given: &Conversation,
        mut conversation: Conversation,
        disguise: &Disguise,
        write: &dyn Fn(Conversation) -> Result<String>,
    ) -> Result<String> {
        let pairs = conversation.messages.iter_mut().zip(&given.messages);
        for (copy, message) in pairs.filter(|(_, message)| !message.images.is_empty()) {
            copy.content = self.mark(message, disguise);
        }
        let marker = self.sight.marker();
        let is_whole = |text: &String| text.matches(marker).count() == self.all.len();
        let in_parts = write(Conversation {
            marker: Some(marker),
            ..conversation.clone()
        });
        let text = match in_parts.ok().filter(is_whole) {
            Some(text) => text,
            None => write(conversation)?,
        };
        if !is_whole(&text) {
            // A first rendering may have the user's own marker. `repeat` refuses a last one.
            return Ok(text.replace(marker, ""));
        }
        let images = self.all.iter().map(|(_, layout)| layout.text.as_str());
        let pairs = text.split(marker).zip(images.chain([""]));
        Ok(pairs.flat_map(|(text, image)| [text, image]).collect())
    }

    /// Repeats each stand-in for every embedding of its run, unless that makes over `most` tokens.
    pub(crate) fn repeat(&self, tokens: &mut Vec<u32>, most: usize) -> Result<()> {
        let (layouts, stand_in) = (self.all.iter().map(|it| &it.1), self.sight.stand_in());
        let runs = layouts.flat_map(|it| std::iter::repeat_n(it.run_tokens, it.runs));
        if tokens.iter().filter(|&&token| token == stand_in).count() != runs.clone().count() {
            let message = "the model's chat template leaves out an image of this conversation";
            return Err(Code::TemplateFailed.error(message));
        }
        let len = tokens.len() + runs.clone().map(|len| len - 1).sum::<usize>();
        if len > most {
            let message = format!("with its images the prompt is {len} tokens");
            return Err(Code::ContextExceeded.error(message));
        }
        let mut runs = runs;
        for token in std::mem::take(tokens) {
            let count = (token == stand_in).then(|| runs.next()).flatten();
            tokens.extend(std::iter::repeat_n(token, count.unwrap_or(1)));
        }
        Ok(())
    }
}

/// A message's content as parts, with one that is an image for each `marker`.
pub(crate) fn in_parts(content: &str, marker: Option<&str>) -> Value {
    let (mut parts, mut rest) = (Vec::new(), content);
    while let Some((text, after)) = marker.and_then(|marker| rest.split_once(marker)) {
        parts.extend((!text.is_empty()).then(|| json!({ "type": "text", "text": text })));
        parts.push(json!({ "type": "image" }));
        rest = after;
    }
    if parts.is_empty() || !rest.is_empty() {
        parts.push(json!({ "type": "text", "text": rest }));
    }
    parts.into()
}
