//! Sound files that differ from the usual: each runs rightly, or is refused as unsupported.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use pollster::block_on;
use serde_json::json;
use tokenrail_engine::{Format, Source, Text};
use tokenrail_test_support::Folder;
use tokenrail_weights::gguf::{Entry, Gguf, Metadata, Value, Writer};

use crate::families::{FAST, distance_from_record};
use crate::support::{Scratch, TINY, fixture, run, tokenrail};

/// Changes a name wherever a file has it, to another of the same length.
fn rename(file: &Path, old: &str, new: &str) {
    let mut bytes = fs::read(file).unwrap();
    let starts = 0..bytes.len();
    let found: Vec<_> = starts
        .filter(|&at| bytes[at..].starts_with(old.as_bytes()))
        .collect();
    assert!(!found.is_empty(), "there is no {old}");
    for at in found {
        bytes[at..at + old.len()].copy_from_slice(new.as_bytes());
    }
    fs::write(file, bytes).unwrap();
}

/// A family's GGUF without the keys that start with any of `hidden`, and with more keys and tensors.
fn edited(
    scratch: &Scratch,
    family: &str,
    hidden: &[&str],
    keys: &[(&str, Value)],
    tensors: &[&str],
) -> PathBuf {
    let path = scratch.write(
        "m.gguf",
        fs::read(fixture(&format!("families/{family}.gguf"))).unwrap(),
    );
    for start in hidden {
        rename(&path, start, &start.to_uppercase());
    }
    let gguf = block_on(Gguf::open(&mut Folder(scratch.path().to_owned()), "m.gguf")).unwrap();
    let (mut metadata, bytes): (Metadata, _) = (gguf.metadata, fs::read(&path).unwrap());
    for (key, value) in keys {
        metadata.set(key, value.clone());
    }
    let own = gguf.table.tensors().unwrap().into_iter().map(|tensor| {
        let bytes = &bytes[tensor.offset as usize..][..tensor.bytes as usize];
        (tensor.name, tensor.format, tensor.shape, bytes)
    });
    let added = tensors
        .iter()
        .map(|&name| (name.into(), Format::F32, vec![1], &[0; 4][..]));
    let split = |(name, format, shape, bytes)| {
        (
            Entry {
                name,
                format,
                shape,
            },
            bytes,
        )
    };
    let (entries, contents): (Vec<_>, Vec<&[u8]>) = own.chain(added).map(split).unzip();
    let mut writer = Writer::new(File::create(&path).unwrap(), metadata, &entries).unwrap();
    for content in contents {
        writer
            .write(content)
            .and_then(|()| writer.end_tensor())
            .unwrap();
    }
    path
}

fn number(value: f32) -> Value {
    value.into()
}

/// The keys are those of Ollama's converter, for the model that reads only text and for the others.
#[test]
fn ollamas_gemma_3_computes_what_transformers_does() {
    let scratch = Scratch::new();
    let local = || ("gemma3.rope.local.freq_base", number(100.0));
    let smallest = |base| {
        let keys = [
            local(),
            ("gemma3.rope.global.freq_base", number(base)),
            ("gemma3.final_logit_softcapping", number(30.0)),
        ];
        let file = edited(&scratch, "gemma3", &["gemma3.rope.freq_base"], &keys, &[]);
        distance_from_record("gemma3", &file)
    };
    assert!(smallest(1e6) <= FAST);
    assert!(smallest(1e4) > 2.0 * FAST);

    let hidden = ["gemma3.rope.", "tokenizer.ggml.add_space_prefix"];
    let keys = [
        local(),
        ("gemma3.vision.block_count", 1_u32.into()),
        ("gemma3.mm.tokens_per_image", 1_u32.into()),
    ];
    let tensors = ["v.patch_embedding.bias", "mm.mm_soft_emb_norm.weight"];
    let larger = edited(&scratch, "gemma3", &hidden, &keys, &tensors);
    assert!(distance_from_record("gemma3", &larger) <= FAST);
    let tokens = |model: &Path| {
        tokenrail("tokenize")
            .arg(model)
            .stdin("the tide")
            .succeeds()
            .json()
    };
    assert_eq!(tokens(&larger), tokens(&fixture("families/gemma3")));
}

#[test]
fn the_first_files_of_gpt_oss_say_less_of_their_rotation() {
    let scratch = Scratch::new();
    let file = edited(
        &scratch,
        "gpt_oss",
        &["gpt-oss.rope.scaling.yarn_"],
        &[],
        &[],
    );
    assert!(distance_from_record("gpt_oss", &file) <= FAST);
}

#[test]
fn a_key_that_the_family_does_not_read_is_refused_unless_it_is_harmless() {
    let scratch = Scratch::new();
    for (family, key, value) in [
        ("llama3", "llama.logit_scale", number(0.5)),
        ("llama3", "llama.final_logit_softcapping", number(30.0)),
        ("llama3", "llama.attention.max_alibi_bias", number(8.0)),
        ("llama3", "llama.attention.temperature_scale", number(0.1)),
        ("qwen2", "qwen2.rope.scaling.yarn_ext_factor", number(0.5)),
        ("qwen3", "qwen3.pooling_type", 4_u32.into()),
        ("gemma2", "gemma2.rope.freq_base_swa", number(100.0)),
        ("qwen35", "qwen35.ssm.v_head_reordered", false.into()),
        (
            "granite4_hybrid",
            "granitehybrid.ssm.dt_b_c_rms",
            true.into(),
        ),
        ("lfm2_moe", "lfm2moe.expert_gating_func", 1_u32.into()),
        ("gpt_oss", "gpt-oss.expert_gating_func", 2_u32.into()),
        ("bert", "bert.attention.causal", true.into()),
        ("llama3", "general.type", "adapter".to_owned().into()),
    ] {
        run(edited(&scratch, family, &[], &[(key, value)], &[])).fails("model_unsupported", &[key]);
    }
    let harmless = [
        ("llama.expert_count", 0_u32.into()),
        ("llama.expert_used_count", 0_u32.into()),
        ("llama.attention.head_dim", 16_u32.into()),
        ("llama.attention.max_alibi_bias", number(0.0)),
        ("llama.rope.scaling.finetuned", true.into()),
        (
            "llama.tensor_data_layout",
            "Meta AI original pth".to_owned().into(),
        ),
        ("quantize.imatrix.entries_count", 7_u32.into()),
    ];
    let file = edited(&scratch, "llama3", &[], &harmless, &[]);
    assert!(distance_from_record("llama3", &file) <= FAST);
}

fn assert_unsupported(model: &Path, phrases: &[&str]) {
    run(model).fails("model_unsupported", phrases);
    let inspect = tokenrail("inspect --json").arg(model);
    let report = inspect.fails("model_unsupported", &[]).json();
    assert_ne!(report["health"], "damaged");
}

#[test]
fn a_text_model_inside_an_unknown_one_is_unsupported() {
    let model = Scratch::with_copy_of(TINY);
    let config: serde_json::Value =
        serde_json::from_slice(&fs::read(model.join("config.json")).unwrap()).unwrap();
    let wrap = |kind| {
        model.write(
            "config.json",
            json!({ "model_type": kind, "text_config": config }).to_string(),
        )
    };
    wrap("llava");
    run(model.path()).words("--max-tokens 1").succeeds();
    // It has no tensor of its own to give it away, but its prompt's tokens all see each other.
    wrap("paligemma");
    assert_unsupported(model.path(), &["paligemma"]);
    // The reason is the model, and not the names that it has for its tensors.
    wrap("idefics2");
    rename(&model.join("model.safetensors"), "\"model.", "\"text_m");
    assert_unsupported(model.path(), &["idefics2"]);
}

#[test]
fn a_tensor_that_no_layer_has_is_another_design_and_one_that_a_layer_lacks_is_damage() {
    let renamed = |old: &str| {
        let model = Scratch::with_copy_of("families/llama2");
        rename(&model.join("model.safetensors"), old, &old.to_uppercase());
        model
    };
    for name in ["embed_tokens", "lm_head", "gate_proj"] {
        assert_unsupported(renamed(name).path(), &[name]);
    }
    for name in [
        "layers.0.mlp.gate_proj",
        "layers.1.mlp.gate_proj",
        "model.norm",
    ] {
        run(renamed(name).path()).fails("model_invalid", &[name, "missing"]);
    }
}

#[test]
fn a_setting_or_a_size_that_only_we_lack_is_unsupported() {
    for (family, key, value, cause) in [
        ("llama3", "is_causal", json!(false), "is_causal"),
        ("llama3", "model_type", json!(null), "model_type"),
        (
            "mixtral",
            "num_local_experts",
            json!(2048),
            "experts is 2048",
        ),
        (
            "qwen35_moe",
            "linear_conv_kernel_dim",
            json!(5),
            "convolution",
        ),
    ] {
        let model = Scratch::with_copy_of(&format!("families/{family}"));
        model.edit_json("config.json", |config| config[key] = value);
        assert_unsupported(model.path(), &[cause]);
    }
}

#[test]
fn a_file_in_a_format_that_is_not_read_is_unsupported() {
    for (usual, other) in [
        ("model.safetensors", "pytorch_model.bin"),
        ("tokenizer.json", "tokenizer.model"),
    ] {
        let model = Scratch::with_copy_of(TINY);
        fs::rename(model.join(usual), model.join(other)).unwrap();
        assert_unsupported(model.path(), &[other, usual]);
    }
    let scratch = Scratch::new();
    let mut metadata = Metadata::default();
    metadata.set("general.architecture", "llama".to_owned());
    Writer::new(File::create(scratch.join("m.gguf")).unwrap(), metadata, &[]).unwrap();
    run(scratch.join("m.gguf")).fails("model_unsupported", &["no weights"]);
}

#[test]
fn a_models_sampling_is_read_from_either_kind_of_file_and_converted() {
    let read = |folder: &Scratch, source| {
        let text = block_on(Text::open(&mut Folder(folder.path().to_owned()), &source));
        let own = text.unwrap().sampling;
        (own.temperature, own.top_k, own.top_p, own.min_p)
    };
    let none = (0.0, None, None, None);
    for (stated, expected) in [
        (json!({}), none),
        (
            json!({ "do_sample": true, "temperature": 0.6, "top_k": 20, "top_p": 0.95, "min_p": 0.1 }),
            (0.6, Some(20), Some(0.95), Some(0.1)),
        ),
        (
            json!({ "do_sample": true, "top_k": 64 }),
            (1.0, Some(64), None, None),
        ),
        (
            json!({ "do_sample": false, "temperature": 0.6, "top_k": 9 }),
            (0.0, Some(9), None, None),
        ),
        (
            json!({ "temperature": 1e-6, "top_k": -1, "top_p": 95, "min_p": "0" }),
            none,
        ),
    ] {
        let folder = Scratch::with_copy_of(TINY);
        folder.write("generation_config.json", stated.to_string());
        folder.convert(folder.path(), "F16");
        for source in [Source::Folder, Source::Gguf("F16.gguf".into())] {
            assert_eq!(read(&folder, source), expected, "{stated}");
        }
    }
    let scratch = Scratch::new();
    let keys = [
        ("general.sampling.temp", number(0.6)),
        ("general.sampling.top_k", 20_i32.into()),
        ("general.sampling.top_p", number(0.95)),
        ("general.sampling.min_p", number(0.1)),
    ];
    edited(&scratch, "qwen3", &[], &keys, &[]);
    let expected = (0.6, Some(20), Some(0.95), Some(0.1));
    assert_eq!(read(&scratch, Source::Gguf("m.gguf".into())), expected);
}
