//! A text that would complete constrained output, and that is known to fit in the tokens left.

use tokenrail_grammar::Matcher;

use crate::decode::generation::MAX_OWED_BYTES;
use crate::lexicon::Lexicon;

pub(crate) enum Escape {
    Text(Vec<u8>),
    /// The matcher's closing text, which takes at most this many tokens. While they are to spare it
    /// is not spelled out, since that would cost each token as much as all that is still owed.
    Within(usize),
}

impl Escape {
    /// In bytes, or a little more. It is zero just when the output is complete.
    pub(crate) fn len(&self) -> usize {
        match self {
            Self::Text(text) => text.len(),
            &Self::Within(tokens) => tokens,
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The escape once `matcher` has taken `bytes`, if there is one that fits in `left` tokens.
    /// Output that `truncates` needs none that fits.
    pub(crate) fn after(
        &self,
        bytes: &[u8],
        matcher: &mut Matcher,
        lexicon: &Lexicon,
        left: usize,
        truncates: bool,
    ) -> Option<Self> {
        let free = if truncates { MAX_OWED_BYTES } else { 0 };
        let fits = |text: &[u8]| text.len() <= free || lexicon.fits(text, left);
        // A model that follows the escape needs no new one.
        if let Self::Text(text) = self
            && let Some(rest) = text.strip_prefix(bytes)
            && !matcher.is_complete()
            && fits(rest)
        {
            return Some(Self::Text(rest.to_vec()));
        }
        let tokens = matcher.closing_tokens();
        if tokens <= left.max(free) {
            return Some(Self::Within(tokens));
        }
        let text = matcher.closing_bytes();
        fits(&text).then_some(Self::Text(text))
    }

    /// Spells it out, if that has been put off.
    pub(crate) fn text(&self, matcher: Option<&mut Matcher>) -> Vec<u8> {
        match self {
            Self::Text(text) => text.clone(),
            Self::Within(_) => matcher.map(Matcher::closing_bytes).unwrap_or_default(),
        }
    }
}
