//! Vocabularies, and ways to drive a matcher that check its promises as they go.

use std::collections::BTreeSet;
use std::sync::{Arc, LazyLock};

use fastrand::Rng;
use serde_json::Value;
use tokenrail_error::Result;
use tokenrail_grammar::{Grammar, Matcher, Vocabulary};
use tokenrail_test_support::constraint_cases;

pub static BYTES: LazyLock<Arc<Vocabulary>> = LazyLock::new(|| Arc::new(Vocabulary::bytes()));

/// Every byte, and pieces of the cases cut anywhere: across keys, escapes and characters.
pub static PIECES: LazyLock<Arc<Vocabulary>> = LazyLock::new(|| {
    let mut rng = Rng::with_seed(1);
    let mut pieces = BTreeSet::new();
    let awkward = r#"{"a":1,"a":2,"b":"","":[],"ab":{"a":0,"a":0}} ["a","b","a","ab"] [1,12,1,2] "\u00e9\ud83d\ude00\n" Über_Maß-2.5/x 中文 ABCdef"#;
    let texts = constraint_cases()
        .into_iter()
        .flat_map(|case| [strings(&case["accept"]), strings(&case["reject"])].concat());
    for text in texts
        .chain(std::iter::repeat_n(awkward.to_owned(), 100))
        .filter(|text| !text.is_empty())
    {
        for _ in 0..6 {
            let start = rng.usize(..text.len());
            let longest = if rng.u8(..8) == 0 { 40 } else { 9 };
            pieces.insert(
                text.as_bytes()[start..text.len().min(start + rng.usize(2..longest))].to_vec(),
            );
        }
    }
    vocabulary_of(pieces)
});

/// Ids up to 255 are bytes, 256 is the end, 257 is a control token, and `pieces` follow.
pub fn vocabulary_of(pieces: impl IntoIterator<Item = Vec<u8>>) -> Arc<Vocabulary> {
    let bytes = (0..=u8::MAX).map(|byte| Some(vec![byte]));
    let tokens: Vec<_> = bytes
        .chain([None, None])
        .chain(pieces.into_iter().map(Some))
        .collect();
    Arc::new(Vocabulary::new(tokens.iter().map(Option::as_deref), &[END]).unwrap())
}

pub const END: u32 = 256;

pub fn strings(list: &Value) -> Vec<String> {
    serde_json::from_value(list.clone()).unwrap()
}

pub fn compile(case: &Value) -> Result<Arc<Grammar>> {
    let text = case["source"].as_str().unwrap_or_default();
    let grammar = match case["kind"].as_str().unwrap() {
        "json_schema" => Grammar::json_schema(&case["source"]),
        "regex" => Grammar::regex(text),
        "lark" => Grammar::lark(text),
        "gbnf" => Grammar::gbnf(text),
        other => panic!("unknown kind {other}"),
    };
    grammar.map(Arc::new)
}

pub fn allows(matcher: &mut Matcher, token: u32) -> bool {
    matcher.mask()[token as usize / 32] >> (token % 32) & 1 == 1
}

pub fn allowed(matcher: &mut Matcher) -> Vec<u32> {
    let words = (0..).zip(matcher.mask()).filter(|&(_, &word)| word != 0);
    words
        .flat_map(|(index, word)| {
            (0..32)
                .filter(move |bit| word >> bit & 1 == 1)
                .map(move |bit| 32 * index + bit)
        })
        .collect()
}

/// Whether the masks allow each of `tokens` and then the end. `advance` must agree with them.
pub fn accepts_tokens(matcher: &mut Matcher, tokens: impl IntoIterator<Item = u32>) -> bool {
    matcher.reset();
    tokens.into_iter().chain([END]).all(|token| {
        let is_allowed = allows(matcher, token);
        assert_eq!(matcher.advance(token), is_allowed, "token {token}");
        is_allowed
    })
}

pub fn accepts(matcher: &mut Matcher, text: &str) -> bool {
    accepts_tokens(matcher, text.bytes().map(u32::from))
}

/// Takes up to `steps` random tokens, calling `check` before each, and then the closing text.
pub fn random_text(
    matcher: &mut Matcher,
    vocabulary: &Vocabulary,
    rng: &mut Rng,
    steps: usize,
    mut check: impl FnMut(&mut Matcher, &[u8]),
) -> String {
    matcher.reset();
    let mut text = Vec::new();
    for _ in 0..steps {
        check(matcher, &text);
        let mut options = allowed(matcher);
        assert!(
            !options.is_empty(),
            "dead end after {:?}",
            String::from_utf8_lossy(&text)
        );
        // Left to chance, a walk would spend itself on whitespace and on the inside of one string.
        let favoured: &[u8] = [&b""[..], b"\",:[{", b"\",]}", b"ab01\""][rng.usize(..4)];
        let is_favoured = |&token: &u32| {
            vocabulary
                .token(token)
                .is_some_and(|bytes| favoured.contains(&bytes[0]))
        };
        if options.iter().any(is_favoured) {
            options.retain(is_favoured);
        }
        let token = options[rng.usize(..options.len())];
        assert!(matcher.advance(token));
        let Some(bytes) = vocabulary.token(token) else {
            break;
        };
        text.extend(bytes);
    }
    let closing = matcher.closing_bytes();
    let bound = matcher.closing_tokens();
    assert!(closing.len() <= bound && closing.is_empty() == (bound == 0));
    assert!(
        matcher.advance_bytes(&closing) && matcher.is_complete(),
        "{:?} doesn't close {:?}",
        String::from_utf8_lossy(&closing),
        String::from_utf8_lossy(&text)
    );
    String::from_utf8([text, closing].concat()).unwrap()
}

pub fn validator(schema: &Value) -> Option<jsonschema::Validator> {
    jsonschema::options()
        .should_validate_formats(true)
        .build(schema)
        .ok()
}

/// Parses `text`, and fails if an object in it has a key twice.
pub fn parse_strictly(text: &str) -> Value {
    let value: Value = serde_json::from_str(text).unwrap_or_else(|error| panic!("{error}: {text}"));
    // A repeated key loses a member, and with it a colon outside any string.
    let colons = |text: &str| {
        let plain = text.replace("\\\\", "").replace("\\\"", "");
        plain
            .split('"')
            .step_by(2)
            .map(|outside| outside.matches(':').count())
            .sum::<usize>()
    };
    assert_eq!(
        colons(text),
        colons(&value.to_string()),
        "a key repeats in {text}"
    );
    value
}
