//! Image encoders: which are taken, how they load, and what a trace says of them.

use std::path::Path;
use std::sync::Arc;

use pollster::block_on;
use serde_json::json;
use tokenrail_engine::{Blame, Code, Format, LoadOptions};

use crate::families::{Create, FAST};
use crate::logits::{on_cpu, on_portable_cpu};
use crate::outliers::{scale, scale_where};
use crate::support::{Scratch, fixture};
use crate::vision::{cases, distance, give_sight, greedy, path};
use crate::vision_engine::{FAMILIES, blind, check_error, load, plain, run, short, text, user};

#[test]
fn an_encoder_that_does_not_go_with_the_model_is_refused() {
    let options = LoadOptions::default();
    let refusal = |model: &Path, encoder: &Path| {
        give_sight(
            &mut blind(model, &options, &on_cpu),
            encoder,
            &options,
            &on_cpu,
        )
        .unwrap_err()
    };
    let llama = fixture("families/llama3");
    check_error(
        &refusal(&llama, &llama),
        Code::ModelUnsupported,
        &["reads only text"],
    );
    let (gemma, qwen) = (path("gemma3.gguf"), path("mmproj-qwen35.gguf"));
    check_error(
        &refusal(&gemma, &qwen),
        Code::ModelInvalid,
        &["mmproj-qwen35", "another model"],
    );
    check_error(
        &refusal(&gemma, &gemma),
        Code::ModelUnsupported,
        &["no image encoder"],
    );
    let error = run(&mut blind(&gemma, &options, &on_cpu), plain([4, 4], 0)).unwrap_err();
    check_error(&error, Code::ModelUnsupported, &["no image encoder"]);

    for (file, key, value) in [
        ("preprocessor_config.json", "do_pan_and_scan", json!(true)),
        ("preprocessor_config.json", "image_std", json!([0, 0, 0])),
        ("config.json", "mm_tokens_per_image", json!(1_u64 << 40)),
    ] {
        let copy = Scratch::with_copy_of("vision/gemma3");
        copy.edit_json(file, |it| it[key] = value);
        assert_ne!(
            refusal(copy.path(), copy.path()).code(),
            Code::Internal,
            "{key}"
        );
    }
    let damaged = Scratch::with_copy_of("vision/smolvlm");
    scale_where(
        &damaged,
        &[("vision_model.encoder.layers.1.mlp.fc1.weight", 60)],
        |at| at == 5,
    );
    let error = refusal(damaged.path(), damaged.path());
    assert!(
        error.to_string().contains("layers.1.mlp.fc1.weight"),
        "{error}"
    );
}

/// ggml-org's files of SmolVLM and Gemma 3 are such.
#[test]
fn an_mmproj_file_whose_products_have_each_others_names_works() {
    let (scratch, options) = (Scratch::new(), LoadOptions::default());
    let bytes = std::fs::read(path("mmproj-smolvlm.gguf")).unwrap();
    let mut swapped = Vec::new();
    let mut at = 0;
    while at < bytes.len() {
        // A name follows its length. As many get longer as get shorter, so nothing after them moves.
        let name = bytes.get(at + 8..).filter(|it| it.starts_with(b"v.blk."));
        let name = name.map(|it| String::from_utf8_lossy(&it[..usize::from(bytes[at])]));
        match name.filter(|it| it.contains("ffn_")) {
            Some(name) => {
                let other = if name.contains("_up") {
                    name.replace("_up", "_down")
                } else {
                    name.replace("_down", "_up")
                };
                swapped.extend((other.len() as u64).to_le_bytes());
                swapped.extend(other.bytes());
                at += 8 + name.len();
            }
            None => (swapped.push(bytes[at]), at += 1).0,
        }
    }
    assert!(swapped.len() == bytes.len() && swapped != bytes);
    let mut engine = blind(&path("smolvlm.gguf"), &options, &on_cpu);
    give_sight(
        &mut engine,
        &scratch.write("mmproj.gguf", swapped),
        &options,
        &on_cpu,
    )
    .unwrap();
    let case = &cases("smolvlm")[0];
    let reply = greedy(&mut engine, &case.messages, case.reply.len()).unwrap();
    assert!(distance(&reply, &case.reply) < FAST);
}

#[test]
fn a_quantised_model_has_an_encoder_of_eight_bits() {
    let name = "gemma4_large";
    let seeing = |on: Create<'_>| {
        let create = |plan: Arc<tokenrail_engine::Plan>| {
            let has = |format| plan.weights.iter().any(|it| it.format == format);
            assert!(has(Format::Q8_0) && !has(Format::Q4_0));
            on(plan)
        };
        let options = LoadOptions {
            quantize: Some(Format::Q4_0),
            ..LoadOptions::default()
        };
        let mut engine = blind(&path(name), &LoadOptions::default(), &on_cpu);
        give_sight(&mut engine, &path(name), &options, &create).unwrap();
        engine
    };
    let trace = block_on(seeing(&on_cpu).trace(plain([24, 16], 0))).unwrap();
    assert!(trace.unchecked.is_none() && trace.ops.iter().all(|op| op.agrees == Some(true)));
    let mut engine = seeing(&on_portable_cpu);
    for case in cases(name) {
        let first = greedy(&mut engine, &case.messages, 1).unwrap()[0];
        assert!(
            (first.1 - case.reply[0].1).abs() < 0.05,
            "{first:?} {:?}",
            case.reply
        );
    }
}

#[test]
fn a_trace_checks_the_encoder_and_then_the_model() {
    for name in FAMILIES {
        let trace = block_on(load(&path(name)).trace(plain([24, 16], 0))).unwrap();
        assert!(
            trace.fault.is_none() && trace.unchecked.is_none(),
            "{name}: {:?}",
            trace.fault
        );
        assert!(trace.ops.iter().all(|op| op.agrees == Some(true)), "{name}");
        let first = |part: &str| {
            trace
                .ops
                .iter()
                .position(|op| op.weights.concat().contains(part))
        };
        assert!(
            first("vis").unwrap() < first("embed_tokens").unwrap(),
            "{name}"
        );
    }
}

#[test]
fn an_encoder_that_overflows_says_where() {
    let model = Scratch::with_copy_of("vision/mistral4");
    let huge = [
        "ffn_norm",
        "feed_forward.gate_proj",
        "feed_forward.up_proj",
        "feed_forward.down_proj",
    ];
    let huge = huge.map(|part| format!("transformer.layers.1.{part}"));
    scale(&model, &huge.each_ref().map(|name| (name.as_str(), 28)));
    let mut engine = load(model.path());
    let error = run(&mut engine, plain([24, 16], 0)).unwrap_err();
    check_error(
        &error,
        Code::NonFiniteLogits,
        &["the image encoder, layer 1", "content[0]"],
    );
    let trace = block_on(engine.trace(plain([24, 16], 0))).unwrap();
    assert_eq!(trace.fault.unwrap().blame, Blame::Model);
    run(&mut engine, short(json!([user(&[text("Hi")])]))).unwrap();
}

#[test]
fn smolvlm2_is_read_as_smolvlm_is() {
    let copy = Scratch::with_copy_of("vision/smolvlm");
    copy.edit_json("config.json", |it| it["model_type"] = "smolvlm".into());
    let case = &cases("smolvlm")[0];
    let reply = greedy(&mut load(copy.path()), &case.messages, case.reply.len()).unwrap();
    assert!(distance(&reply, &case.reply) < FAST);
}
