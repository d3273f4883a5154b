//! The cases that the browser runs too, and the promises that hold along any path through them.

use fastrand::Rng;
use tokenrail_grammar::Matcher;
use tokenrail_test_support::constraint_cases;

use crate::support::{
    BYTES, END, PIECES, accepts, accepts_tokens, allowed, compile, parse_strictly, random_text,
    strings, validator,
};

/// Splits `text` into the longest tokens that fit.
fn tokenize(mut text: &[u8]) -> Vec<u32> {
    let tokens: Vec<_> = (0..PIECES.len() as u32)
        .filter_map(|id| Some((PIECES.token(id)?, id)))
        .collect();
    let mut ids = Vec::new();
    while let Some((bytes, id)) = tokens
        .iter()
        .filter(|(bytes, _)| text.starts_with(bytes))
        .max()
    {
        ids.push(*id);
        text = &text[bytes.len()..];
    }
    ids
}

#[test]
fn every_case_has_its_labels_with_bytes_and_with_longer_tokens() {
    for case in constraint_cases() {
        let grammar = compile(&case).unwrap_or_else(|error| panic!("{}: {error}", case["id"]));
        let mut by_bytes = Matcher::new(grammar.clone(), BYTES.clone());
        let mut by_pieces = Matcher::new(grammar, PIECES.clone());
        for (list, label) in [("accept", true), ("reject", false)] {
            for text in strings(&case[list]) {
                assert_eq!(
                    accepts(&mut by_bytes, &text),
                    label,
                    "{}: {text:?}",
                    case["id"]
                );
                assert_eq!(
                    accepts_tokens(&mut by_pieces, tokenize(text.as_bytes())),
                    label,
                    "{}: {text:?}",
                    case["id"]
                );
            }
        }
    }
}

/// Compares the mask with what a second matcher, which computes none, takes byte by byte.
pub fn assert_mask_is_bytewise(matcher: &mut Matcher, plain: &mut Matcher, text: &[u8]) {
    plain.reset();
    assert!(plain.advance_bytes(text));
    let here = plain.snapshot();
    let takes = |&token: &u32| match PIECES.token(token) {
        Some(bytes) => plain.advance_bytes(bytes) && plain.rollback(&here).is_ok(),
        None => token == END && plain.is_complete(),
    };
    let expected: Vec<u32> = (0..PIECES.len() as u32).filter(takes).collect();
    let actual = allowed(matcher);
    let differs =
        |token: &&u32| expected.binary_search(token).is_ok() != actual.binary_search(token).is_ok();
    if let Some(&token) = expected.iter().chain(&actual).find(differs) {
        let bytes = PIECES.token(token).map(String::from_utf8_lossy);
        panic!(
            "after {:?}, the mask is wrong about {bytes:?}",
            String::from_utf8_lossy(text)
        );
    }
}

#[test]
fn the_fast_mask_equals_trying_every_token_whatever_the_cache_size() {
    let mut rng = Rng::with_seed(2);
    for case in constraint_cases() {
        let grammar = compile(&case).unwrap();
        let mut plain = Matcher::new(grammar.clone(), BYTES.clone());
        let mut matcher = Matcher::new(grammar, PIECES.clone());
        for (walks, steps, cache) in [(6, 25, 64 << 20), (1, 15, 60_000), (1, 3, 0)] {
            matcher.set_cache_limit(cache);
            for _ in 0..walks {
                random_text(&mut matcher, &PIECES, &mut rng, steps, |matcher, text| {
                    assert_mask_is_bytewise(matcher, &mut plain, text)
                });
            }
        }
    }
}

#[test]
fn random_walks_stopped_anywhere_close_to_valid_json() {
    let mut rng = Rng::with_seed(3);
    for case in constraint_cases()
        .iter()
        .filter(|case| case["kind"] == "json_schema")
    {
        let validator = validator(&case["source"]).unwrap();
        let mut matcher = Matcher::new(compile(case).unwrap(), PIECES.clone());
        for steps in 0..80 {
            let text = random_text(&mut matcher, &PIECES, &mut rng, steps, |_, _| {});
            assert!(
                validator.is_valid(&parse_strictly(&text)),
                "{}: {text}",
                case["id"]
            );
        }
    }
}
