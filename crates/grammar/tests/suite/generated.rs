//! Random constraints, held to independent judges in both directions.

use std::collections::BTreeSet;
use std::sync::Arc;

use fastrand::Rng;
use serde_json::{Map, Value, json};
use tokenrail_error::Code;
use tokenrail_grammar::{Grammar, JsonOptions, Matcher};
use tokenrail_test_support::variable;

use crate::cases::assert_mask_is_bytewise;
use crate::support::{BYTES, PIECES, accepts, parse_strictly, random_text, validator};

/// `TOKENRAIL_TEST_ROUNDS` multiplies the number of constraints tried.
pub fn seeds(count: u64) -> impl Iterator<Item = Rng> {
    let rounds = variable("ROUNDS").map_or(1, |rounds| rounds.to_str().unwrap().parse().unwrap());
    (0..count * rounds).map(Rng::with_seed)
}

fn pick<T: Clone>(rng: &mut Rng, options: &[T]) -> T {
    options[rng.usize(..options.len())].clone()
}

fn some<T>(rng: &mut Rng, most: usize, mut make: impl FnMut(&mut Rng) -> T) -> Vec<T> {
    (0..rng.usize(1..=most)).map(|_| make(rng)).collect()
}

fn name(rng: &mut Rng) -> String {
    pick(rng, &["a", "b", "ab", "c"]).into()
}

fn value(rng: &mut Rng, depth: u32) -> Value {
    match rng.u8(..if depth == 0 { 5 } else { 9 }) {
        0 => pick(
            rng,
            &[json!(null), json!(true), json!(false), json!([]), json!({})],
        ),
        1 => json!(rng.i32(-3..13)),
        2 => json!(f64::from(rng.i32(-12..12)) / 2.0 + 0.25),
        3 | 4 => json!(pick(rng, &["", "a", "b", "ab", "ba", "abab", "é\n"])),
        5 | 6 => some(rng, 3, |rng| value(rng, depth - 1)).into(),
        _ => Map::from_iter(some(rng, 3, |rng| (name(rng), value(rng, depth - 1)))).into(),
    }
}

fn schema(rng: &mut Rng, depth: u32) -> Value {
    if rng.u8(..12) == 0 {
        return rng.bool().into();
    }
    let inner = |rng: &mut Rng| schema(rng, depth - 1);
    let pattern = |rng: &mut Rng| pick(rng, &["^a", "b$", "^(ab)*$", "^[ab]$", "a"]).to_owned();
    let keyword = |rng: &mut Rng| match rng.u8(..if depth == 0 { 10 } else { 24 }) {
        0..=2 => (
            "type",
            pick(
                rng,
                &["integer", "number", "string", "array", "object", "object"],
            )
            .into(),
        ),
        3 => ("enum", some(rng, 3, |rng| value(rng, 1)).into()),
        4 => (
            pick(
                rng,
                &["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"],
            ),
            json!(f64::from(rng.i32(-6..24)) / 2.0),
        ),
        5 => (
            "multipleOf",
            pick(rng, &[json!(2), json!(0.25), json!(10), json!(1.5)]),
        ),
        6 => (
            pick(
                rng,
                &[
                    "minLength",
                    "maxLength",
                    "minItems",
                    "maxItems",
                    "minProperties",
                    "maxProperties",
                    "minContains",
                    "maxContains",
                ],
            ),
            rng.u8(..4).into(),
        ),
        7 => ("pattern", pattern(rng).into()),
        8 => ("required", json!([name(rng)])),
        9 => pick(
            rng,
            &[
                ("uniqueItems", json!(true)),
                ("dependentRequired", json!({"a": ["b"]})),
                ("items", json!({"$ref": "#"})),
                ("properties", json!({"c": {"$ref": "#"}})),
            ],
        ),
        10..=13 => (
            pick(rng, &["allOf", "anyOf", "oneOf", "oneOf", "prefixItems"]),
            some(rng, 3, inner).into(),
        ),
        14..=16 => (
            pick(rng, &["properties", "properties", "dependentSchemas"]),
            Map::from_iter(some(rng, 3, |rng| (name(rng), inner(rng)))).into(),
        ),
        17 => (
            "patternProperties",
            Map::from_iter(some(rng, 2, |rng| (pattern(rng), inner(rng)))).into(),
        ),
        18..=20 => (
            pick(
                rng,
                &["not", "not", "if", "then", "else", "additionalProperties"],
            ),
            inner(rng),
        ),
        _ => (
            pick(
                rng,
                &[
                    "items",
                    "contains",
                    "additionalProperties",
                    "propertyNames",
                    "unevaluatedProperties",
                    "unevaluatedItems",
                ],
            ),
            inner(rng),
        ),
    };
    Map::from_iter(
        some(rng, 4, keyword)
            .into_iter()
            .map(|(name, value)| (name.to_owned(), value)),
    )
    .into()
}

#[test]
fn random_schemas_agree_with_a_validator() {
    let (mut compiled, mut tried) = (0, 0);
    for mut rng in seeds(250) {
        let rng = &mut rng;
        let schema = schema(rng, 2);
        let validator = validator(&schema).unwrap();
        let mut options = JsonOptions::default();
        (options.any_order, options.max_whitespace) = (rng.bool(), rng.u16(..2));
        let instances: Vec<_> = (0..60).map(|_| value(rng, 2)).collect();
        tried += 1;
        let grammar = match Grammar::json_schema_with(&schema, &options) {
            Ok(grammar) => Arc::new(grammar),
            Err(error) => {
                let fits = instances
                    .iter()
                    .find(|instance| validator.is_valid(instance));
                assert!(
                    error.code() != Code::ConstraintUnsatisfiable || fits.is_none(),
                    "{fits:?} satisfies {schema}"
                );
                continue;
            }
        };
        compiled += 1;
        let mut plain = Matcher::new(grammar.clone(), BYTES.clone());
        for instance in instances {
            let (accepted, valid) = (
                accepts(&mut plain, &instance.to_string()),
                validator.is_valid(&instance),
            );
            assert!(
                accepted == valid || valid && !options.any_order,
                "{instance} is valid: {valid}, under {schema}"
            );
        }
        for steps in 0..20 {
            let text = random_text(&mut plain, &BYTES, rng, 2 * steps, |_, _| {});
            assert!(
                validator.is_valid(&parse_strictly(&text)),
                "{text} breaks {schema}"
            );
        }
        let mut matcher = Matcher::new(grammar, PIECES.clone());
        random_text(&mut matcher, &PIECES, rng, 8, |matcher, text| {
            assert_mask_is_bytewise(matcher, &mut plain, text)
        });
    }
    assert!(
        compiled * 4 > tried * 3,
        "only {compiled} of {tried} compiled"
    );
}

/// Every text over `a` and `b` of up to six letters.
fn short_texts() -> Vec<String> {
    (1..128u32)
        .map(|bits| format!("{bits:b}")[1..].replace('0', "a").replace('1', "b"))
        .collect()
}

fn pattern(rng: &mut Rng, depth: u32) -> String {
    let part = |rng: &mut Rng| match rng.u8(..if depth == 0 { 5 } else { 9 }) {
        0..=3 => format!(
            "{}{}",
            pick(rng, &["a", "b", ".", "[^a]"]),
            pick(rng, &["", "", "*", "+", "?", "{2}", "*?"])
        ),
        4 => pick(rng, &["^", "$", r"\b", r"\B", "(?<=a)", "(?<!b)"]).to_owned(),
        5 => format!("({}{})", pick(rng, &["?=", "?!"]), pattern(rng, depth - 1)),
        _ => format!(
            "(?:a{}){}",
            pattern(rng, depth - 1),
            pick(rng, &["", "*", "?", "{1,2}"])
        ),
    };
    some(rng, 2, |rng| some(rng, 3, part).concat()).join("|")
}

#[test]
fn random_patterns_agree_with_a_backtracking_engine() {
    for mut rng in seeds(300) {
        let source = pattern(&mut rng, 2);
        let judge = fancy_regex::Regex::new(&source).unwrap();
        let (min, max) = (rng.usize(..4), rng.usize(3..7));
        let grammar = Grammar::json_schema(
            &json!({"type": "string", "pattern": source, "minLength": min, "maxLength": max}),
        );
        let mut matcher = grammar
            .ok()
            .map(|grammar| Matcher::new(Arc::new(grammar), BYTES.clone()));
        for text in short_texts() {
            let expected = (min..=max).contains(&text.len()) && judge.is_match(&text).unwrap();
            assert_eq!(
                matcher
                    .as_mut()
                    .is_some_and(|matcher| accepts(matcher, &format!("\"{text}\""))),
                expected,
                "{source} on {text:?}"
            );
        }
        if let Some(matcher) = &mut matcher {
            random_text(matcher, &BYTES, &mut rng, 5, |_, _| {});
        }
    }
}

#[test]
fn random_grammars_have_the_texts_that_they_derive() {
    const SYMBOLS: [&str; 5] = ["start", "x", "y", "\"a\"", "\"b\""];
    for mut rng in seeds(400) {
        let production =
            |rng: &mut Rng| Vec::from_iter((0..rng.usize(..4)).map(|_| rng.usize(..5)));
        let rules: Vec<_> = (0..3).map(|_| some(&mut rng, 3, production)).collect();
        // The judge derives every short text, by adding to each rule's set until none grows.
        let mut texts = vec![BTreeSet::<String>::new(); 3];
        texts.extend(["a", "b"].map(|letter| BTreeSet::from([letter.to_owned()])));
        let mut before = Vec::new();
        while before != texts {
            before.clone_from(&texts);
            for (rule, symbols) in rules
                .iter()
                .enumerate()
                .flat_map(|(rule, options)| options.iter().map(move |symbols| (rule, symbols)))
            {
                texts[rule].extend(symbols.iter().fold(
                    BTreeSet::from([String::new()]),
                    |heads, &symbol| {
                        let fitting = |head: String| {
                            before[symbol]
                                .iter()
                                .filter({
                                    let room = 6 - head.len();
                                    move |tail| tail.len() <= room
                                })
                                .map(move |tail| head.clone() + tail)
                        };
                        heads.into_iter().flat_map(fitting).collect()
                    },
                ));
            }
        }
        let written = |sign: &str| -> String {
            let sequence = |symbols: &Vec<usize>| {
                Vec::from_iter(symbols.iter().map(|&symbol| SYMBOLS[symbol])).join(" ")
            };
            rules
                .iter()
                .zip(SYMBOLS)
                .map(|(options, name)| {
                    format!(
                        "{name} {sign} {}\n",
                        Vec::from_iter(options.iter().map(sequence)).join(" | ")
                    )
                })
                .collect()
        };
        for grammar in [
            Grammar::lark(&written(":")),
            Grammar::gbnf(&written("::=").replace("start", "root")),
        ] {
            let Ok(grammar) = grammar else {
                assert!(texts[0].is_empty(), "{}", written(":"));
                continue;
            };
            let mut matcher = Matcher::new(Arc::new(grammar), BYTES.clone());
            for text in short_texts() {
                assert_eq!(
                    accepts(&mut matcher, &text),
                    texts[0].contains(&text),
                    "{text:?} under\n{}",
                    written(":")
                );
            }
            for steps in 0..10 {
                random_text(&mut matcher, &BYTES, &mut rng, steps, |_, _| {});
            }
        }
    }
}

#[test]
fn counted_repetition_of_a_rule_is_exact() {
    for (min, max) in (0..10).flat_map(|min| (min..20).map(move |max| (min, max))) {
        let grammar = Grammar::lark(&format!("start: x~{min}..{max}\nx: \"a\"")).unwrap();
        let mut matcher = Matcher::new(Arc::new(grammar), BYTES.clone());
        for count in 0..22 {
            assert_eq!(
                accepts(&mut matcher, &"a".repeat(count)),
                (min..=max).contains(&count),
                "{count} in {min}..{max}"
            );
        }
    }
}
