//! Masks on real vocabularies, against a check of each token by itself.

use std::path::Path;

use pollster::block_on;
use serde_json::{Value, json};
use tokenrail_engine::{Masks, Source, Text};
use tokenrail_test_support::{Data, Folder};
use tokenrail_weights::gguf::Gguf;

use crate::support::file_names;

/// Each token's bytes, worked out from the file alone. Those that are no text have none.
fn pieces(folder: &Path, name: &str) -> Vec<Vec<u8>> {
    let keys = block_on(Gguf::open(&mut Folder(folder.to_owned()), name))
        .unwrap()
        .metadata;
    let model: String = keys.require("tokenizer.ggml.model").unwrap();
    let tokens: Vec<String> = keys.require("tokenizer.ggml.tokens").unwrap();
    let types: Vec<i32> = keys.require("tokenizer.ggml.token_type").unwrap();
    // GPT-2 spells these bytes as the characters from U+0100 on, and the rest as Latin-1.
    let hidden: Vec<u8> = (0..=32).chain(127..=160).chain([173]).collect();
    let byte = |c: char| {
        u8::try_from(c)
            .ok()
            .or_else(|| hidden.get(c as usize - 256).copied())
    };
    let piece = |(id, (text, kind)): (usize, (String, i32))| match kind {
        _ if text == format!("[PAD{id}]") => Vec::new(),
        // DeepSeek's file types some of its markers as text.
        4 if text.starts_with("<｜")
            || text.starts_with("<|") && text.ends_with("|>") && text.len() > 5 =>
        {
            Vec::new()
        }
        // So does Gemma 4's.
        4 if model == "gemma4" => Vec::new(),
        1 if model == "gpt2" => {
            (text.chars().map(byte).collect::<Option<_>>()).unwrap_or(text.into())
        }
        4 if model == "gpt2" => text.into(),
        1 | 4 => text.replace('▁', " ").into(),
        6 => vec![u8::from_str_radix(&text[3..5], 16).unwrap()],
        _ => Vec::new(),
    };
    tokens
        .into_iter()
        .zip(types)
        .enumerate()
        .map(piece)
        .collect()
}

/// Whether some text of a constraint starts with these bytes, and whether they are one.
type Judge = fn(&[u8]) -> (bool, bool);

const CHOICES: [&str; 5] = ["Yes", " No", "é🦀\n  x", "</s>", "<|endoftext|>"];

fn choice(text: &[u8]) -> (bool, bool) {
    let mut choices = CHOICES.iter().map(|choice| choice.as_bytes());
    let starts = choices.clone().any(|choice| choice.starts_with(text));
    (starts, choices.any(|choice| choice == text))
}

fn line(text: &[u8]) -> (bool, bool) {
    let utf8 = str::from_utf8(text);
    let starts = !text.contains(&b'\n') && utf8.err().and_then(|error| error.error_len()).is_none();
    (starts, starts && utf8.is_ok())
}

fn digits(text: &[u8]) -> (bool, bool) {
    let starts = text.len() <= 3 && text.iter().all(u8::is_ascii_digit);
    (starts, starts && !text.is_empty())
}

#[test]
fn masks_allow_exactly_the_tokens_that_fit() {
    let Some(data) = Data::provided() else { return };
    let folder = data.0.join("vocabs");
    let choices = json!({"regex": CHOICES.map(|choice| choice.replace('|', r"\|")).join("|")});
    // The replies are written a byte at a time, so that masks are taken inside characters too.
    let cases: [(&Value, Judge, &str); 5] = [
        (&choices, choice, "é🦀\n  x"),
        (&choices, choice, " No"),
        (&choices, choice, "</s>"),
        (&json!({"regex": "[^\\n]*"}), line, " 世"),
        (&json!({"gbnf": "root ::= [0-9]{1,3}"}), digits, "120"),
    ];
    let mut checked = 0;
    for name in file_names(&folder) {
        // Only those with test texts are sure to be of a kind that generates and is supported.
        if !folder.join(format!("{name}.inp")).exists() || name.contains("bert") {
            continue;
        }
        let source = Source::Gguf(name.clone());
        let text = block_on(Text::open(&mut Folder(folder.clone()), &source)).unwrap();
        let (pieces, ends) = (pieces(&folder, &name), &text.end_tokens);
        let ids = 0..text.tokenizer.len() as u32;
        let tokens = ids.map(|id| text.tokenizer.token_bytes(id).unwrap_or_default());
        let masks = Masks::from_tokens(tokens, ends).unwrap();
        for (constraint, judge, reply) in cases {
            let request = serde_json::from_value(constraint.clone()).unwrap();
            let (_, mut matcher) = masks.compile(request).unwrap();
            for done in 0..=reply.len() {
                let (mask, mut tried) = (matcher.mask(), reply.as_bytes()[..done].to_vec());
                let is_whole = judge(&tried).1;
                for (id, piece) in pieces.iter().enumerate() {
                    tried.splice(done.., piece.iter().copied());
                    let fits = match ends.contains(&(id as u32)) {
                        true => is_whole,
                        false => !piece.is_empty() && judge(&tried).0,
                    };
                    let allowed = mask[id / 32] >> (id % 32) & 1 == 1;
                    assert_eq!(
                        allowed, fits,
                        "{name}, {constraint}, token {id} making {tried:?}"
                    );
                }
                if let Some(&next) = reply.as_bytes().get(done) {
                    let id = pieces.iter().position(|piece| *piece == [next]).unwrap();
                    assert!(matcher.advance(id as u32));
                }
            }
        }
        checked += 1;
    }
    assert!(checked > 0);
}
