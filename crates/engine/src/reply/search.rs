//! Finds stop strings and triggers in text as it arrives, however it is split into tokens.
//!
//! Each pattern has a Knuth-Morris-Pratt automaton, so a byte costs constant work on average and
//! earlier text is never read again.

#[derive(Clone, Debug)]
struct Pattern {
    bytes: Vec<u8>,
    /// For each prefix, the length of its longest proper suffix that is a prefix too.
    fallback: Vec<usize>,
    matched: usize,
    /// Whether it only counts at the very start of the text.
    anchored: bool,
}

impl Pattern {
    /// The state of an anchored pattern that the text did not start with.
    const DEAD: usize = usize::MAX;

    fn new(text: &str, anchored: bool) -> Self {
        let bytes = text.as_bytes();
        let mut pattern = Self {
            bytes: bytes.to_vec(),
            fallback: vec![0; 2],
            matched: 0,
            anchored: false,
        };
        for &byte in bytes.iter().skip(1) {
            let shorter = pattern.fallback[pattern.fallback.len() - 1];
            pattern.fallback.push(pattern.next(shorter, byte));
        }
        Self {
            anchored,
            ..pattern
        }
    }

    fn next(&self, mut matched: usize, byte: u8) -> usize {
        while self.bytes.get(matched) != Some(&byte) {
            if self.anchored {
                return Self::DEAD;
            }
            if matched == 0 {
                return 0;
            }
            matched = self.fallback[matched];
        }
        matched + 1
    }
}

/// A match within the bytes just offered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Found {
    pub(crate) is_trigger: bool,
    pub(crate) is_stray: bool,
    pattern: usize,
    /// How many of the bytes it takes to complete it.
    pub(crate) end: usize,
}

/// Passes text on, holding back only what may turn out to start a pattern.
#[derive(Clone, Debug)]
pub(crate) struct Search {
    /// The trigger is first, if there is one.
    patterns: Vec<Pattern>,
    pub(crate) has_trigger: bool,
    /// The patterns from this one on are stray tags.
    first_stray: usize,
    held: Vec<u8>,
}

impl Search {
    /// The patterns must not be empty. Where two end at the same byte, the longer one wins.
    /// With the trigger comes whether it only counts at the very start.
    pub(crate) fn new<'a>(
        trigger: Option<(&str, bool)>,
        stops: impl IntoIterator<Item = &'a str>,
    ) -> Self {
        let trigger = trigger.map(|(text, anchored)| Pattern::new(text, anchored));
        let stops = stops.into_iter().map(|stop| Pattern::new(stop, false));
        let has_trigger = trigger.is_some();
        let patterns: Vec<_> = trigger.into_iter().chain(stops).collect();
        Self {
            has_trigger,
            first_stray: patterns.len(),
            patterns,
            held: Vec::new(),
        }
    }

    /// Looks for these too.
    pub(crate) fn with_stray(mut self, tags: &[String]) -> Self {
        (self.patterns).extend(tags.iter().map(|tag| Pattern::new(tag, false)));
        self
    }

    /// The most bytes of the trigger or of a stray tag that the text ends with.
    pub(crate) fn tag_progress(&self) -> usize {
        let stray = self.patterns[self.first_stray..].iter();
        stray.fold(self.trigger_progress(), |most, tag| most.max(tag.matched))
    }

    /// How many bytes of the trigger the text ends with.
    pub(crate) fn trigger_progress(&self) -> usize {
        let trigger = self.patterns.first().filter(|_| self.has_trigger);
        trigger
            .filter(|p| p.matched != Pattern::DEAD)
            .map_or(0, |p| p.matched)
    }

    /// The first match that these bytes would complete.
    pub(crate) fn peek(&self, bytes: &[u8]) -> Option<Found> {
        let matches = self.patterns.iter().enumerate();
        let matches = matches.filter_map(|(index, pattern)| {
            let mut matched = pattern.matched;
            let last = bytes.iter().position(|&byte| {
                matched = pattern.next(matched, byte);
                matched == pattern.bytes.len()
            })?;
            Some((last + 1, usize::MAX - matched, index))
        });
        matches.min().map(|(end, _, index)| Found {
            is_trigger: self.has_trigger && index == 0,
            is_stray: index >= self.first_stray,
            pattern: index,
            end,
        })
    }

    pub(crate) fn text_of(&self, found: Found) -> String {
        String::from_utf8_lossy(&self.patterns[found.pattern].bytes).into_owned()
    }

    /// Takes bytes up to the end of the first match. Gives the text that is now known to be no part
    /// of one.
    pub(crate) fn push(&mut self, bytes: &[u8]) -> (Vec<u8>, Option<Found>) {
        let found = self.peek(bytes);
        if let Some(found) = found {
            self.held.extend(&bytes[..found.end]);
            let mut text = self.flush();
            text.truncate(text.len() - self.patterns[found.pattern].bytes.len());
            return (text, Some(found));
        }
        for pattern in &mut self.patterns {
            let advance = |matched, &byte| pattern.next(matched, byte);
            pattern.matched = bytes.iter().fold(pattern.matched, advance);
        }
        self.held.extend(bytes);
        let keep = self
            .patterns
            .iter()
            .map(|pattern| pattern.matched)
            .filter(|&n| n != Pattern::DEAD)
            .max();
        let free = self.held.len() - keep.unwrap_or(0);
        (self.held.drain(..free).collect(), None)
    }

    /// Gives up what was held back, and starts afresh.
    pub(crate) fn flush(&mut self) -> Vec<u8> {
        for pattern in &mut self.patterns {
            pattern.matched = 0;
        }
        std::mem::take(&mut self.held)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn agrees_with_a_plain_search_however_the_text_is_split() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let mut word = |len| -> String {
                let len = rng.usize(len);
                (0..len).map(|_| rng.char('a'..='b')).collect()
            };
            let (patterns, text) = ([word(3..7), word(3..7)], word(0..24));
            let spans = patterns.iter().filter_map(|pattern| {
                let start = text.find(pattern)?;
                Some((start + pattern.len(), start))
            });
            let first = spans.min();

            let mut search = Search::new(None, patterns.iter().map(String::as_str));
            let (mut passed, mut found) = (Vec::new(), None);
            for piece in text.as_bytes().chunks(rng.usize(1..5)) {
                if found.is_none() {
                    let (free, hit) = search.push(piece);
                    passed.extend(free);
                    found = hit;
                }
            }
            passed.extend(search.flush());
            let end = first.map_or(text.len(), |(_, start)| start);
            assert_eq!(passed, &text.as_bytes()[..end], "{patterns:?} in {text}");
            assert_eq!(found.is_some(), first.is_some());
        }
    }
}
