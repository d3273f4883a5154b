//! Times whole requests, from compiling to the result, at one size and at ten times that size.
//! `cargo xtask bench --only growth` runs it.

mod scripted;

use std::collections::HashMap;
use std::error::Error;
use std::time::Instant;

use pollster::block_on;
use serde_json::{Map, Value, json};
use tokenrail_engine::{Event, Request};

const ROUNDS: usize = 3;
const PROMPT: &str = "Go:";

/// From a size to a request, and the reply that the model wants to give.
type Case = fn(usize) -> (Value, String);

const CASES: [(&str, usize, Case); 9] = [
    ("integers under `minItems`", 200, |size| {
        let schema = json!({ "type": "array", "items": { "type": "integer" }, "minItems": size });
        (
            json!({ "schema": schema }),
            json!(numbers(size)).to_string(),
        )
    }),
    ("unique integers", 200, |size| {
        unique(json!({ "type": "integer" }), json!(numbers(size)), size)
    }),
    ("unique integers that fill their range", 200, |size| {
        let range = json!({ "type": "integer", "minimum": 10_001, "maximum": 10_000 + size });
        unique(range, (10_001..=10_000 + size).collect(), size)
    }),
    ("unique strings", 200, |size| {
        unique(json!({ "type": "string" }), words(size).collect(), size)
    }),
    ("`minProperties`", 200, |size| {
        let members = Map::from_iter(words(size).map(|word| (word, json!(true))));
        let schema = json!({ "type": "object", "minProperties": size });
        (json!({ "schema": schema }), json!(members).to_string())
    }),
    ("`oneOf` of constants", 500, |size| {
        let branches = words(size).map(|word| json!({ "const": word, "title": word }));
        let schema = json!({ "oneOf": Vec::from_iter(branches) });
        (
            json!({ "schema": schema }),
            json!(words(size).last()).to_string(),
        )
    }),
    ("`oneOf` of tagged objects", 500, |size| {
        let branch = |word: String| {
            let properties = json!({ "kind": { "const": word }, "size": { "type": "integer" } });
            json!({ "type": "object", "properties": properties, "required": ["kind", "size"] })
        };
        let schema = json!({ "oneOf": Vec::from_iter(words(size).map(branch)) });
        let reply = json!({ "kind": words(size).last(), "size": 12 });
        (json!({ "schema": schema }), reply.to_string())
    }),
    ("terms under `sum: sum \"+\" sum`", 200, |size| {
        let terms = Vec::from_iter(numbers(size).iter().map(usize::to_string));
        (
            json!({ "lark": "start: sum\nsum: sum \"+\" sum | /[0-9]+/" }),
            terms.join("+"),
        )
    }),
    ("unique strings, with no token to spare", 20, |size| {
        let (mut request, reply) = unique(json!({ "type": "string" }), words(size).collect(), size);
        request["maxTokens"] = json!(5 * size);
        request["onLimit"] = json!("close");
        (request, reply)
    }),
];

/// All different, and in no order that the engine could guess.
fn numbers(count: usize) -> Vec<usize> {
    Vec::from_iter((1..=count).map(|index| 10_000 + index * 7919 % 90_000))
}

fn words(count: usize) -> impl Iterator<Item = String> {
    numbers(count)
        .into_iter()
        .map(|number| format!("w{number:x}"))
}

fn unique(item: Value, reply: Value, size: usize) -> (Value, String) {
    let schema = json!({ "type": "array", "items": item, "minItems": size, "uniqueItems": true });
    (json!({ "schema": schema }), reply.to_string())
}

/// Milliseconds for the request, on an engine that has seen no other.
fn time(mut request: Value, reply: &str) -> Result<f64, Box<dyn Error>> {
    let model = scripted::model()?;
    let (tokenizer, end) = (&model.text().tokenizer, model.text().end_tokens[0]);
    let piece = |id| tokenizer.token_bytes(id).unwrap_or_default().to_vec();
    let pieces = Vec::from_iter((0..model.plan().tokens as u32).map(piece));
    let ids: HashMap<Vec<u8>, u32> = pieces.iter().cloned().zip(0..).collect();
    let text = [PROMPT, reply].concat().into_bytes();
    // The bytes before each position.
    let mut offsets = vec![0];
    let mut engine = scripted::engine(model, move |position, token| {
        offsets.truncate(position + 1);
        offsets.push(offsets[position] + pieces[token as usize].len());
        let rest = text.get(offsets[position + 1]..).unwrap_or_default();
        let mut longest_first = (1..=rest.len().min(8)).rev();
        longest_first
            .find_map(|len| ids.get(&rest[..len]).copied())
            .unwrap_or(end)
    })?;
    request["prompt"] = json!(PROMPT);
    // A draft searches the last 16 KiB, so its cost would grow until the text is longer than these.
    request["drafting"] = json!(false);
    let (may_be_closed, request) = (request["onLimit"] == "close", request.to_string());

    let start = Instant::now();
    let mut generation = engine.start(Request::from_json(&request)?)?;
    loop {
        if let Some(Event::Result { result }) = block_on(engine.advance(&mut generation))?.pop() {
            return match result.text == reply || may_be_closed {
                true => Ok(start.elapsed().as_secs_f64() * 1e3),
                false => Err(format!("the reply went astray: {:.200}", result.text).into()),
            };
        }
    }
}

/// Milliseconds to render and tokenise a conversation.
fn time_prompt(messages: &[String]) -> Result<f64, Box<dyn Error>> {
    let engine = scripted::engine(scripted::model()?, |_, token| token)?;
    let message = |text| json!({ "role": "user", "content": text });
    let request = json!({ "messages": Vec::from_iter(messages.iter().map(message)) }).to_string();
    let start = Instant::now();
    engine.start(Request::from_json(&request)?)?;
    Ok(start.elapsed().as_secs_f64() * 1e3)
}

fn print_row(
    name: &str,
    size: usize,
    time: impl Fn(usize) -> Result<f64, Box<dyn Error>>,
) -> Result<(), Box<dyn Error>> {
    let (mut small, mut large) = (f64::INFINITY, f64::INFINITY);
    for _ in 0..ROUNDS {
        small = small.min(time(size)?);
        large = large.min(time(10 * size)?);
    }
    let ratio = large / small;
    println!("| {name} | {size} | {small:.1} | {large:.1} | {ratio:.1} |");
    Ok(())
}

fn main() -> Result<(), Box<dyn Error>> {
    println!("| case | size | ms | ms at ten times the size | ratio |");
    println!("| --- | --- | --- | --- | --- |");
    print_row("words in a prompt", 10_000, |size| {
        time_prompt(&[Vec::from_iter(words(size)).join(" ")])
    })?;
    print_row("messages in a prompt", 500, |size| {
        time_prompt(&Vec::from_iter(words(size)))
    })?;
    for (name, size, case) in CASES {
        print_row(name, size, |size| {
            let (request, reply) = case(size);
            time(request, &reply)
        })?;
    }
    Ok(())
}
