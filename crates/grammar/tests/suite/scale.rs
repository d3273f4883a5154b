//! Long and deep texts, with a mask at every token, on a small stack.

use std::sync::Arc;

use fastrand::Rng;
use serde_json::{Map, Value, json};
use tokenrail_error::Code;
use tokenrail_grammar::{Grammar, Matcher};
use tokenrail_test_support::constraint_cases;

use crate::support::{
    BYTES, PIECES, accepts, allows, compile, parse_strictly, validator, vocabulary_of,
};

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
    let case = constraint_cases()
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

#[test]
fn nested_repetitions_close_without_filling_the_cache() {
    let mut matcher = matcher(Grammar::gbnf("root ::= [^A:=]{81,}{81,}").unwrap());
    assert_eq!(matcher.closing_bytes(), vec![b'a'; 81 * 81]);
    assert!(matcher.cache_bytes() < 16 << 20);
}

#[test]
fn thousands_of_optional_properties_come_in_any_order() {
    let member = |index| (format!("p{index}"), json!({}));
    let properties = Map::from_iter((0..5000).map(member));
    let schema = json!({"properties": properties, "additionalProperties": false});
    let mut matcher = matcher(Grammar::json_schema(&schema).unwrap());
    let backwards = Map::from_iter((0..5000).rev().step_by(100).map(member));
    assert!(accepts(&mut matcher, &json!(backwards).to_string()));
}

#[test]
fn thousands_of_texts_that_must_differ_are_closed_with_short_ones() {
    let unique =
        |items| json!({"type": "array", "items": items, "uniqueItems": true, "minItems": 3000});
    for (schema, start, bytes_each) in [
        (unique(json!({"type": "integer"})), "[7,100,2", 5),
        (
            unique(json!({"type": "integer", "minimum": 1, "maximum": 3000})),
            "[3000,",
            5,
        ),
        (unique(json!({"type": "string"})), r#"["b","aa","#, 5),
        (
            json!({"type": "object", "properties": {"a": false}, "minProperties": 3000}),
            r#"{"b":1,"c"#,
            7,
        ),
    ] {
        let mut matcher = matcher(Grammar::json_schema(&schema).unwrap());
        assert!(matcher.advance_bytes(start.as_bytes()));
        let closing = String::from_utf8(matcher.closing_bytes()).unwrap();
        assert!(
            (closing.len()..=3000 * bytes_each).contains(&matcher.closing_tokens()),
            "{schema}"
        );
        let value = parse_strictly(&format!("{start}{closing}"));
        assert!(validator(&schema).unwrap().is_valid(&value), "{schema}");
    }
    let endless = json!({"type": "object", "minProperties": 5_000_000});
    assert_eq!(
        Grammar::json_schema(&endless).unwrap_err().code(),
        Code::ConstraintTooLarge
    );
}

#[test]
fn a_one_of_may_have_thousands_of_branches_and_a_few_that_overlap() {
    let values: [fn(Value) -> Value; 2] = [|n| n, |n| json!(format!("w{n}"))];
    let tagged = |tag| json!({"type": "object", "properties": {"v": {"const": 1}, "tag": tag}, "required": ["v", "tag"]});
    for (value, is_tagged) in values
        .into_iter()
        .flat_map(|value| [(value, false), (value, true)])
    {
        let value = |index: u32| value(json!(index));
        let mut branches = Vec::from_iter((0..4000).map(|index| json!({"const": value(index)})));
        branches.push(json!({"enum": [value(7), value(4000)]}));
        // This one lists nothing that could tell it from the rest.
        branches.push(
            json!({"not": {"not": {"anyOf": [{"const": value(9)}, {"const": value(4001)}]}}}),
        );
        if is_tagged {
            branches = branches.into_iter().map(tagged).collect();
        }
        let mut matcher = matcher(Grammar::json_schema(&json!({"oneOf": branches})).unwrap());
        for (index, label) in [
            (0, true),
            (7, false),
            (9, false),
            (4000, true),
            (4001, true),
            (4002, false),
        ] {
            let instance = match is_tagged {
                true => json!({"v": 1, "tag": value(index)}),
                false => value(index),
            };
            matcher.reset();
            let is_taken = matcher.advance_bytes(instance.to_string().as_bytes());
            assert_eq!(is_taken && matcher.is_complete(), label, "{instance}");
        }
    }
}

#[test]
fn the_usual_kinds_of_ambiguity_leave_nothing_behind() {
    for (grammar, piece) in [
        (Grammar::lark("start: start start | \"a\""), "a"),
        (Grammar::lark("start: start start | /a+/ |"), "a"),
        (Grammar::gbnf("root ::= s\ns ::= s s | \"a\""), "a"),
        (
            Grammar::lark(
                "start: e\ne: e \"+\" e | e \"*\" e | \"-\" e | e \"!\" | \"(\" e \")\" | \"a\"",
            ),
            "+-a*(a+a)!",
        ),
        (
            Grammar::gbnf(
                "root ::= e\ne ::= and | or | [a-z]+\nand ::= e ws \"&\" ws e\nor ::= e ws \"|\" ws e\nws ::= \" \"*",
            ),
            " & ab|c",
        ),
    ] {
        let mut matcher = matcher(grammar.unwrap());
        assert!(
            accepts(&mut matcher, &format!("a{}", piece.repeat(5000))),
            "{piece}"
        );
        assert!(matcher.cache_bytes() < 1 << 20, "{piece}");
    }
}

#[test]
fn a_guess_that_is_too_ambiguous_leaves_the_matcher_as_it_was() {
    let grammar = "root ::= \"<\" triple \">\"\ntriple ::= triple triple triple | \"a\"";
    let mut matcher = matcher(Grammar::gbnf(grammar).unwrap());
    assert_eq!(matcher.explore(|it| it.advance_bytes(b"<aa")), Some(true));
    assert_eq!(
        matcher.explore(|it| it.advance_bytes(&[b"<", &[b'a'; 5000][..]].concat())),
        None
    );
    assert!(matcher.check_ambiguity().is_ok() && matcher.advance_bytes(b"<aaa>"));
    assert!(matcher.is_complete());
}

#[test]
fn other_ambiguity_meets_a_limit_that_names_its_rule() {
    for grammar in [
        Grammar::lark("start: \"<\" triple end\ntriple: triple triple triple | \"a\"\nend: \">\""),
        Grammar::gbnf("root ::= \"<\" triple \">\"\ntriple ::= triple triple triple | \"a\""),
    ] {
        let mut matcher = matcher(grammar.unwrap());
        assert!(accepts(&mut matcher, &format!("<{}>", "a".repeat(101))));
        assert!(!accepts(&mut matcher, "<aa>") && matcher.check_ambiguity().is_ok());
        matcher.reset();
        assert!(matcher.advance_bytes(b"<"));
        assert!((0..5000).any(|_| !matcher.advance_bytes(b"a")));
        let error = matcher.check_ambiguity().unwrap_err();
        assert_eq!(error.code(), Code::ConstraintTooLarge);
        assert!(error.to_string().contains("`triple`"), "{error}");
        assert!(accepts(&mut matcher, "<aaa>") && matcher.check_ambiguity().is_ok());
    }
}

#[test]
fn a_mask_for_which_each_token_is_a_parse_of_its_own_meets_the_limit_too() {
    let options = (0..10).map(|digit| format!("\"{digit}\" start \"{digit}\" |"));
    let grammar = Grammar::lark(&format!("start: {}", String::from_iter(options))).unwrap();
    let numbers = (0..100_000).map(|number| format!("{number:05}0").into_bytes());
    let mut matcher = Matcher::new(Arc::new(grammar), vocabulary_of(numbers));
    matcher.mask();
    assert!(matcher.check_ambiguity().is_err() && !matcher.advance_bytes(b"1"));
}
