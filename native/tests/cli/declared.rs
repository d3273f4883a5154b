//! The first and last tokens that a model declares, wherever its files say so.

use std::fs::{self, File};
use std::path::Path;

use pollster::block_on;
use serde_json::{Value, json};
use tokenrail_engine::{Source, Text};
use tokenrail_test_support::Folder;
use tokenrail_weights::gguf::{Metadata, Writer};

use crate::support::{Scratch, TINY, tokenrail};

const SETTINGS: &str = "tokenizer_config.json";
/// The tiny model's token 0, which these tests make its BOS.
const BOS: &str = "<|endoftext|>";

fn open(folder: &Scratch, source: &Source) -> Text {
    block_on(Text::open(&mut Folder(folder.path().to_owned()), source)).unwrap()
}

fn prompt_tokens(model: &Path, flags: &str, prompt: &str) -> Value {
    let run = tokenrail("run --backend cpu --threads 1 --json --max-tokens 1").words(flags);
    run.arg(model).arg(prompt).succeeds().json()["usage"]["promptTokens"].take()
}

#[test]
fn a_prompt_has_one_bos_if_the_model_wants_one() {
    // The template's start, whether BOS is wanted, and the tokens that a chat of "!" then has.
    for (start, wanted, tokens) in [
        ("{{ bos_token }}", true, 2),
        ("", true, 2),
        (" {{ bos_token }}", true, 3),
        ("{{ bos_token }}", false, 2),
        ("", false, 1),
    ] {
        let folder = Scratch::with_copy_of(TINY);
        folder.edit_json(SETTINGS, |settings| {
            settings["chat_template"] = json!(start.to_owned() + "{{ messages[0].content }}");
            (settings["bos_token"], settings["add_bos_token"]) = (json!(BOS), json!(wanted));
        });
        for model in [folder.path(), &folder.convert(folder.path(), "F16")] {
            assert_eq!(prompt_tokens(model, "", "!"), tokens, "{start:?} {model:?}");
            if start.is_empty() {
                assert_eq!(prompt_tokens(model, "--raw", "!"), tokens);
                assert_eq!(prompt_tokens(model, "--raw", &format!("{BOS}!")), 2);
            }
        }
    }
}

#[test]
fn a_folders_lesser_files_are_read() {
    let folder = Scratch::with_copy_of(TINY);
    fs::remove_file(folder.join(SETTINGS)).unwrap();
    let config = json!({"text_config": {"eos_token_id": [7, 8]}});
    folder.write("config.json", config.to_string());
    let special = json!({"bos_token": "<|im_start|>", "eos_token": {"content": "<stop>"}});
    folder.write("special_tokens_map.json", special.to_string());
    let template = "{{ messages[0].content }}<|im_end|>";
    folder.write(
        "chat_template.json",
        json!({"chat_template": template}).to_string(),
    );
    folder.edit_json("tokenizer.json", |tokenizer| {
        let added = tokenizer["added_tokens"].as_array_mut().unwrap();
        added.push(json!({"id": 480, "content": "<stop>", "special": false}));
    });
    let text = open(&folder, &Source::Folder);
    assert_eq!(text.template.as_deref(), Some(template));
    assert_eq!(text.bos_token.as_deref(), Some("<|im_start|>"));
    assert_eq!(text.end_tokens, [7, 8, 480, 2]);
    assert_eq!(text.tokenizer.token_bytes(480), None);
}

/// A SentencePiece vocabulary whose EOS is token 1, with these tokens and types from id 4 on.
fn vocabulary(name: &str, extra: &[(&str, i32)]) -> Text {
    let base = [("<s>", 3), ("<eos>", 3), ("▁", 1), ("a", 1)];
    let all = base.iter().chain(extra);
    let (tokens, types): (Vec<String>, Vec<i32>) = all.map(|&(t, kind)| (t.into(), kind)).unzip();
    let mut keys = Metadata::default();
    keys.set("general.name", name.to_owned());
    keys.set("tokenizer.ggml.model", "llama".to_owned());
    keys.set("tokenizer.ggml.scores", vec![0.0f32; tokens.len()]);
    keys.set("tokenizer.ggml.tokens", tokens);
    keys.set("tokenizer.ggml.token_type", types);
    keys.set("tokenizer.ggml.bos_token_id", 0u32);
    keys.set("tokenizer.ggml.eos_token_id", 1u32);
    let folder = Scratch::new();
    Writer::new(File::create(folder.join("v.gguf")).unwrap(), keys, &[]).unwrap();
    open(&folder, &Source::Gguf("v.gguf".into()))
}

#[test]
fn an_end_of_turn_is_known_however_a_converter_typed_it() {
    for end in [
        "<end_of_turn>",
        "<|end|>",
        "<|eot_id|>",
        "<|eom_id|>",
        "<|im_end|>",
    ] {
        // Normal, control and user-defined.
        for kind in [1, 3, 4] {
            let text = vocabulary("", &[(end, kind), ("</s>", 4)]);
            assert_eq!(text.end_tokens, [1, 4], "{end} of type {kind}");
            assert_eq!(text.tokenizer.encode(end).unwrap(), [4]);
            assert!(!text.tokenizer.encode_sentence(end).unwrap().contains(&4));
        }
    }
}

#[test]
fn in_harmony_the_end_of_a_message_is_no_end_of_turn() {
    for kind in [1, 3, 4] {
        let tokens = ["<|end|>", "<|return|>", "<|call|>"].map(|name| (name, kind));
        assert_eq!(vocabulary("", &tokens).end_tokens, [1, 5, 6], "type {kind}");
    }
}

#[test]
fn phi_3s_tokens_swallow_the_white_space_after_them() {
    let encode = |name| {
        vocabulary(name, &[("<|user|>", 3)])
            .tokenizer
            .encode("<s> a<|user|> a")
    };
    assert_eq!(encode("Phi-3.5 Mini").unwrap(), [0, 2, 2, 3, 4, 2, 3]);
    assert_eq!(encode("Other").unwrap(), [0, 2, 2, 3, 4, 2, 2, 3]);
}

#[test]
fn a_suppressed_token_is_never_written() {
    let sevens = |model: &Path| {
        let run = tokenrail("run --backend cpu --max-tokens 3 --logit-bias 25=99");
        run.arg(model)
            .arg("Hi")
            .succeeds()
            .stdout
            .matches('7')
            .count()
    };
    let folder = Scratch::with_copy_of(TINY);
    assert_eq!(sevens(folder.path()), 3);
    folder.write(
        "generation_config.json",
        r#"{"suppress_tokens": [25, 9999]}"#,
    );
    for model in [folder.path(), &folder.convert(folder.path(), "F16")] {
        assert_eq!(sevens(model), 0, "{model:?}");
    }
}
