//! Long and deep texts, with a mask at every token, on a small stack.

use std::sync::Arc;

use fastrand::Rng;
use serde_json::json;
use tokenrail_grammar::{Grammar, Matcher};

use crate::support::{BYTES, PIECES, accepts, allows, cases, compile};

pub fn on_stack(bytes: usize, test: impl FnOnce() + Send + 'static) {
    std::thread::Builder::new()
        .stack_size(bytes)
        .spawn(test)
        .unwrap()
        .join()
        .unwrap();
}

fn on_small_stack(test: impl FnOnce() + Send + 'static) {
    on_stack(256 << 10, test);
}

fn matcher(grammar: Grammar) -> Matcher {
    Matcher::new(Arc::new(grammar), BYTES.clone())
}

fn arithmetic() -> Matcher {
    let case = cases()
        .into_iter()
        .find(|case| case["id"] == "lark-arithmetic")
        .unwrap();
    Matcher::new(compile(&case).unwrap(), BYTES.clone())
}

#[test]
fn a_hundred_thousand_terms_leave_nothing_behind() {
    on_small_stack(|| {
        let mut matcher = arithmetic();
        assert!(accepts(
            &mut matcher,
            &format!("5{}", "+1*2".repeat(100_000))
        ));
        assert!(matcher.cache_bytes() < 1 << 20);
    });
}

#[test]
fn a_hundred_thousand_nested_brackets_close_and_drop() {
    on_small_stack(|| {
        let (open, close) = ("(".repeat(100_000), ")".repeat(100_000));
        let mut matcher = arithmetic();
        assert!(accepts(&mut matcher, &format!("{open}1{close}")));
        matcher.reset();
        assert!(matcher.advance_bytes(open.as_bytes()));
        let deep = matcher.snapshot();
        assert_eq!(matcher.closing_bytes(), format!("0{close}").as_bytes());
        drop(matcher);
        drop(deep.clone());
    });
}

#[test]
fn right_recursion_leaves_nothing_behind() {
    on_small_stack(|| {
        let mut matcher =
            matcher(Grammar::gbnf("root ::= [a-z] rest\nrest ::= (\",\" root)?").unwrap());
        assert!(accepts(&mut matcher, &format!("a{}", ",b".repeat(100_000))));
        assert!(matcher.cache_bytes() < 1 << 20);
    });
}

#[test]
fn an_exponential_dfa_runs_for_a_million_characters_within_its_cache() {
    on_small_stack(|| {
        for limit in [64 << 20, 16 << 10] {
            let mut matcher = matcher(Grammar::regex("(a|b)*a(a|b){24}").unwrap());
            matcher.set_cache_limit(limit);
            let mut rng = Rng::with_seed(5);
            let mut recent = 0u32;
            for _ in 0..1_000_000 {
                let is_a = rng.bool();
                let token = u32::from(if is_a { b'a' } else { b'b' });
                assert!(allows(&mut matcher, token) && matcher.advance(token));
                recent = recent << 1 | u32::from(is_a);
                assert_eq!(matcher.is_complete(), recent >> 24 & 1 == 1);
                assert!(matcher.cache_bytes() <= limit);
            }
        }
    });
}

#[test]
fn a_string_fills_half_a_million_characters_and_no_more() {
    on_small_stack(|| {
        let grammar =
            Grammar::json_schema(&json!({"type": "string", "maxLength": 500_000})).unwrap();
        let mut matcher = matcher(grammar);
        let letter = u32::from(b'x');
        assert!(matcher.advance_bytes(b"\""));
        for _ in 0..500_000 {
            assert!(allows(&mut matcher, letter) && matcher.advance(letter));
        }
        assert_eq!(crate::support::allowed(&mut matcher), [u32::from(b'"')]);
    });
}

#[test]
fn an_enum_of_ten_thousand_strings_takes_just_those() {
    on_small_stack(|| {
        let word = |index: u32| format!("{:x}", index.wrapping_mul(0x9e37_79b9));
        let grammar =
            Grammar::json_schema(&json!({"enum": Vec::from_iter((0..10_000).map(word))})).unwrap();
        let mut matcher = Matcher::new(Arc::new(grammar), PIECES.clone());
        for index in 0..11_000 {
            assert_eq!(
                accepts(&mut matcher, &format!("\"{}\"", word(index))),
                index < 10_000
            );
        }
    });
}

#[test]
fn json_may_be_deep_and_its_keys_many_and_long() {
    on_small_stack(|| {
        let mut matcher = matcher(Grammar::json_schema(&json!({})).unwrap());
        assert!(accepts(
            &mut matcher,
            &format!("{}0{}", "[{\"a\":".repeat(10_000), "}]".repeat(10_000))
        ));
        let members: String = (0..10_000)
            .map(|index| format!("\"k{index}\":0,"))
            .collect();
        let long = "k".repeat(100_000);
        assert!(accepts(&mut matcher, &format!("{{{members}\"{long}\":0}}")));
        assert!(!accepts(&mut matcher, &format!("{{{members}\"k5000\":0}}")));
        assert!(!accepts(
            &mut matcher,
            &format!("{{\"{long}\":0,\"{long}\":0}}")
        ));
    });
}

#[test]
fn a_long_closing_text_is_the_shortest() {
    let pairs = format!("root ::= pair{{522,}}\npair ::= .* {}", ". ".repeat(40));
    let grammars = [
        (Grammar::gbnf(&pairs), 522 * 40),
        (Grammar::regex(".{14255}"), 14255),
    ];
    for (grammar, len) in grammars {
        assert_eq!(matcher(grammar.unwrap()).closing_bytes(), vec![b'a'; len]);
    }
}
