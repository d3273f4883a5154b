//! The block in which a model thinks before it answers. Nothing in it is a call or a stop string.

use tokenrail_text::Utf8Stream;

use crate::reply::channels::Channels;
use crate::reply::outcome::Event;
use crate::reply::paragraph_break;
use crate::reply::search::Search;

/// How a family marks the block.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Tags {
    pub(crate) open: &'static str,
    /// Follows `open`, and is no part of the thought.
    pub(crate) label: &'static str,
    pub(crate) close: &'static str,
    /// The values of the template's `reasoning_effort` for off and on, if that is its switch.
    pub(crate) efforts: Option<[&'static str; 2]>,
}

const ALL_TAGS: &[Tags] = &[
    Tags {
        open: "<think>",
        label: "",
        close: "</think>",
        efforts: None,
    },
    Tags {
        open: "[THINK]",
        label: "",
        close: "[/THINK]",
        efforts: Some(["none", "high"]),
    },
    Tags {
        open: "<|channel>",
        label: "thought",
        close: "<channel|>",
        efforts: None,
    },
];

impl Tags {
    pub(crate) fn of_template(source: &str) -> Option<&'static Self> {
        let named = |tags: &&Self| source.contains(tags.open) || source.contains(tags.close);
        ALL_TAGS.iter().find(named)
    }

    /// Whether the prompt leaves the model inside a block.
    pub(crate) fn opened_by(&self, prompt: &str) -> bool {
        let prompt = prompt.trim_end().strip_suffix(self.label);
        prompt.is_some_and(|prompt| prompt.ends_with(self.open))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stage {
    /// The reply's first token may be this one, which opens a block, unless the limit is zero.
    MayOpen(u32),
    Inside,
    /// Between two messages of a reply that comes in [`Channels`].
    Header,
    Over,
}

#[derive(Debug)]
pub(crate) struct Reasoning {
    pub(crate) stage: Stage,
    /// Once the reply has this many tokens, the block is closed for the model.
    pub(crate) limit: usize,
    /// The tokens that do so.
    pub(crate) closing: Vec<u32>,
    /// The tokens that part the block from the answer. A constraint would not let the model write them.
    pub(crate) gap: Vec<u32>,
    pub(crate) channels: Option<Box<Channels>>,
    label: &'static [u8],
    close: Search,
    characters: Utf8Stream,
    pub(crate) text: String,
}

impl Reasoning {
    pub(crate) fn new(
        tags: Option<&Tags>,
        stage: Stage,
        limit: usize,
        [closing, gap]: [Vec<u32>; 2],
    ) -> Self {
        // A prompt that opens the block has the label too.
        let unopened = tags.filter(|_| stage != Stage::Inside);
        Self {
            stage,
            limit,
            closing,
            gap,
            channels: None,
            label: unopened.map_or("", |tags| tags.label).as_bytes(),
            close: Search::new(None, tags.map(|tags| tags.close)),
            characters: Utf8Stream::default(),
            text: String::new(),
        }
    }

    /// From now on only a token ends the block, and never text that spells it.
    pub(crate) fn leave_ending_to(&mut self, channels: Channels) {
        (self.closing, self.gap) = (Vec::new(), Vec::new());
        self.close = Search::new(None, None);
        self.channels = Some(Box::new(channels));
    }

    /// Opens a block, which may not be the first.
    pub(crate) fn resume(&mut self, events: &mut Vec<Event>) {
        self.stage = Stage::Inside;
        self.emit(paragraph_break(&self.text), events);
    }

    /// Adds a token's bytes to the block, unless the token runs on past the closing tag into the
    /// answer, where no mask has seen it.
    pub(crate) fn push(&mut self, bytes: &[u8], events: &mut Vec<Event>) -> bool {
        let rest = self.close.peek(bytes).map(|found| &bytes[found.end..]);
        if rest.is_some_and(|rest| !rest.trim_ascii().is_empty()) {
            return false;
        }
        let (text, found) = self.close.push(bytes);
        self.add(&text, events);
        if found.is_some() {
            self.end(events);
        }
        true
    }

    pub(crate) fn end(&mut self, events: &mut Vec<Event>) {
        let held = self.close.flush();
        self.add(&held, events);
        let rest = self.characters.finish();
        self.emit(rest, events);
        self.stage = Stage::Over;
    }

    fn add(&mut self, mut bytes: &[u8], events: &mut Vec<Event>) {
        while let ([first, rest @ ..], [expected, label @ ..]) = (bytes, self.label) {
            (bytes, self.label) = match first == expected {
                true => (rest, label),
                false => (bytes, &[][..]),
            };
        }
        if self.text.is_empty() {
            bytes = bytes.trim_ascii_start();
        }
        let text = self.characters.push(bytes);
        self.emit(text, events);
    }

    fn emit(&mut self, text: String, events: &mut Vec<Event>) {
        if !text.is_empty() {
            self.text.push_str(&text);
            events.push(Event::Reasoning { text });
        }
    }
}
