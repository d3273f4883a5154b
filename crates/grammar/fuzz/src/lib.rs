//! What every target checks: a constraint is refused, or else keeps its promises.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, LazyLock};

use tokenrail_grammar::{Grammar, Matcher, Vocabulary};

static BYTES: LazyLock<Arc<Vocabulary>> = LazyLock::new(|| Arc::new(Vocabulary::bytes()));

/// Takes a few walks through the masks, steered by `seed`, closes each, and returns the texts.
pub fn walk(grammar: Option<Grammar>, seed: &str) -> Vec<String> {
    let Some(grammar) = grammar else {
        return Vec::new();
    };
    let mut matcher = Matcher::new(Arc::new(grammar), BYTES.clone());
    let mut hasher = DefaultHasher::new();
    seed.hash(&mut hasher);
    let mut finish = |steps: usize| {
        matcher.reset();
        let mut text = Vec::new();
        for step in 0..steps {
            let mask = matcher.mask();
            let allowed: Vec<u8> = (0..=u8::MAX)
                .filter(|&byte| mask[usize::from(byte / 32)] >> (byte % 32) & 1 == 1)
                .collect();
            if allowed.is_empty() {
                assert!(matcher.is_complete(), "a dead end");
                break;
            }
            step.hash(&mut hasher);
            let byte = allowed[hasher.finish() as usize % allowed.len()];
            assert!(matcher.advance(byte.into()), "the mask allowed too much");
            text.push(byte);
        }
        let closing = matcher.closing_bytes();
        // Reading back megabytes would slow the fuzzer and teach it nothing.
        if closing.len() > 300 {
            return None;
        }
        assert!(
            matcher.advance_bytes(&closing) && matcher.is_complete(),
            "the closing text doesn't close"
        );
        Some(String::from_utf8([text, closing].concat()).expect("a finished text is UTF-8"))
    };
    [0, 6, 24].into_iter().filter_map(&mut finish).collect()
}
