//! Weights that are unpacked as they load: the IQ1, IQ2 and IQ3 formats, and FP8.
//!
//! `tests/reference/make_packed.py` made the models and their records.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use pollster::block_on;
use ring::digest::{SHA256, digest};
use serde::Deserialize;
use serde_json::{Value, json};
use tokenrail_engine::{Format, LoadOptions, Row};
use tokenrail_test_support::Folder;
use tokenrail_test_support::steps::{assert_within, outputs_of};
use tokenrail_weights::{RowReader, join_scales, safetensors};

use crate::damage::{patch, safetensors_offset};
use crate::families::{Create, backends};
use crate::logits::open;
use crate::support::{Scratch, fixture, gpu, tokenrail};

/// Shares of the largest logit. The fast back ends round the cache to 16 bits, and the inputs of
/// quantised matrices to as few as seven.
const EXACT: f32 = 1e-4;
const FLOATS: f32 = 2e-3;
const INTEGERS: f32 = 4e-2;

const WEIGHTS: &str = "model.safetensors";
const QUERIES: &str = "model.language_model.layers.1.self_attn.q_a_proj.weight";

#[derive(Deserialize)]
struct Record {
    tokens: Vec<u32>,
    stride: usize,
    logits: Vec<f32>,
    #[serde(default)]
    hashes: BTreeMap<String, String>,
}

fn path(name: &str) -> PathBuf {
    fixture(&format!("packed/{name}"))
}

fn record(name: &str) -> Record {
    serde_json::from_slice(&fs::read(path(&format!("{name}.json"))).unwrap()).unwrap()
}

/// The logits that a record has, of which the last row is a step by itself.
fn logits(record: &Record, file: &Path, quantize: Option<Format>, create: Create<'_>) -> Vec<f32> {
    let options = LoadOptions {
        quantize,
        ..LoadOptions::default()
    };
    let (model, mut backend) = open(file, &options, create);
    let plan = model.plan();
    let rows = (0..).zip(&record.tokens);
    let rows = Vec::from_iter(rows.map(|(position, &token)| Row::new(token, position, 0)));
    let (batched, last) = rows.split_at(rows.len() - 1);
    let steps = batched.chunks(plan.limits.outputs).chain([last]);
    let all = Vec::from_iter(steps.flat_map(|rows| outputs_of(backend.as_mut(), rows)));
    let rows = all.chunks(plan[plan.output].width);
    let kept = rows.flat_map(|row| row.iter().step_by(record.stride));
    kept.copied().collect()
}

/// On each back end as it is, and on the reference after converting and after quantising.
fn check(name: &str, file: &Path, fast: f32) {
    let (record, gpu, scratch) = (record(name), gpu(), Scratch::new());
    let backends = backends(gpu.as_ref());
    for (index, (place, create, _)) in backends.iter().enumerate() {
        let share = if index == 0 { EXACT } else { fast };
        let actual = logits(&record, file, None, create);
        assert_within(&actual, &record.logits, share, place);
    }
    let on_reference = |file: &Path, format| logits(&record, file, format, &backends[0].1);
    let widened = on_reference(&scratch.convert(file, "F32"), None);
    assert_within(&widened, &record.logits, EXACT, "converted");
    let quantised = on_reference(file, Some(Format::Q8_0));
    assert!(quantised != widened);
    assert_within(&quantised, &record.logits, 0.1, "quantised");
}

#[test]
fn a_model_of_grids_gives_transformers_logits() {
    check("grids", &path("grids.gguf"), INTEGERS);
}

#[test]
fn a_model_in_fp8_gives_transformers_logits() {
    check("fp8", &path("fp8"), FLOATS);
}

#[test]
fn fp8_becomes_the_very_floats_that_transformers_makes() {
    let (files, mut hashes) = (&mut Folder(path("fp8")), BTreeMap::new());
    let table = block_on(safetensors::open(files, WEIGHTS)).unwrap();
    let tensors = join_scales(table.tensors().unwrap(), None).unwrap();
    for tensor in tensors.iter().filter(|tensor| tensor.packing.is_some()) {
        let mut rows = RowReader::new(tensor, Format::BF16, 1);
        let hash = digest(&SHA256, block_on(rows.next(files)).unwrap().unwrap().1);
        let digits = hash.as_ref().iter().map(|byte| format!("{byte:02x}"));
        hashes.insert(tensor.name.clone(), digits.collect::<String>());
    }
    assert_eq!(hashes, record("fp8").hashes);
}

#[test]
fn inspect_counts_the_memory_of_unpacked_weights() {
    let inspect = |file| {
        tokenrail("inspect --json")
            .arg(path(file))
            .succeeds()
            .json()
    };
    let report = inspect("grids.gguf");
    assert_eq!(report["health"], "sound");
    let bytes = |total: &Value| {
        let bits = match total["type"].as_str().unwrap() {
            "IQ3_S" | "IQ3_XXS" => 4.1875,
            "IQ2_S" | "IQ2_XS" | "IQ1_M" => 3.3125,
            "IQ2_XXS" => 3.1875,
            "IQ1_S" => 2.1875,
            _ => return total["bytes"].as_f64().unwrap(),
        };
        total["parameters"].as_f64().unwrap() * bits / 8.0
    };
    let all: f64 = report["types"].as_array().unwrap().iter().map(bytes).sum();
    assert_eq!(report["memory"]["weightBytes"].as_f64(), Some(all));

    let (fp8, plain) = (inspect("fp8"), inspect("../families/mistral4"));
    assert_eq!(fp8["health"], "sound");
    assert_eq!(fp8["memory"], plain["memory"]);
}

#[test]
fn a_damaged_scale_of_a_grid_is_named() {
    let scratch = Scratch::new();
    let file = scratch.write("grids.gguf", fs::read(path("grids.gguf")).unwrap());
    let report = tokenrail("inspect --json").arg(&file).succeeds().json();
    let mut tensors = report["tensors"].as_array().unwrap().clone();
    tensors.retain(|tensor| tensor["type"].as_str().unwrap().starts_with("IQ"));
    assert_eq!(tensors.len(), 8);
    for tensor in tensors {
        let number = |value: &Value| value.as_u64().unwrap();
        let rows = tensor["shape"].as_array().unwrap().iter().map(number);
        let block = number(&tensor["bytes"]) * 256 / rows.product::<u64>();
        let second = number(&tensor["offset"]) + block;
        let old = patch(&file, second, &vec![0xff; block as usize]);
        let phrases = [
            tensor["name"].as_str().unwrap(),
            "the scale of values 256 to 511 is NaN",
        ];
        let run = tokenrail("run --raw --backend cpu").arg(&file).arg("a");
        run.fails("model_invalid", &phrases);
        patch(&file, second, &old);
    }
}

/// Runs the FP8 model after a change to its weights' file.
fn refuses(change: impl FnOnce(&Path), code: &str, phrases: &[&str]) {
    let model = Scratch::with_copy_of("packed/fp8");
    change(&model.join(WEIGHTS));
    let run = tokenrail("run --raw --backend cpu").arg(model.path());
    run.arg("a").fails(code, phrases);
}

/// Replaces the first place in a file that has some text, by another of its length.
fn respell(file: &Path, old: &str, new: &str) {
    let bytes = fs::read(file).unwrap();
    let mut places = bytes.windows(old.len());
    let at = places.position(|it| it == old.as_bytes()).unwrap();
    patch(file, at as u64, new.as_bytes());
}

#[test]
fn damage_in_fp8_is_named() {
    let scale = format!("{QUERIES}_scale_inv");
    for (tensor, at, bytes, fault) in [
        (QUERIES, 33, &[0xff][..], "33 is NaN (row 1, column 1)"),
        (&scale, 0, &[0xc0, 0x7f], "value 0 is NaN"),
    ] {
        let spoil = |file: &Path| drop(patch(file, safetensors_offset(file, tensor) + at, bytes));
        refuses(spoil, "model_invalid", &[QUERIES, fault]);
    }
    let reshape = |file: &Path| respell(file, "[6,2,1]", "[3,4,1]");
    let phrases = ["gate_up_proj_scale_inv", "can't be the scales of"];
    refuses(reshape, "model_invalid", &phrases);
}

#[test]
fn other_kinds_of_fp8_are_refused_by_name() {
    let scale = format!("{QUERIES}_scale_inv");
    let rename = |file: &Path| respell(file, &scale, &scale.replace("inv", "fwd"));
    refuses(rename, "model_unsupported", &[&scale]);
    let retype = |file: &Path| respell(file, "F8_E4M3", "F8_E5M2");
    refuses(retype, "model_unsupported", &["F8_E5M2"]);

    let model = Scratch::with_copy_of("packed/fp8");
    model.edit_json("config.json", |config| {
        config["quantization_config"]["quant_method"] = json!("compressed-tensors")
    });
    let run = tokenrail("run --raw").arg(model.path()).arg("a");
    run.fails("model_unsupported", &["compressed-tensors"]);
}
