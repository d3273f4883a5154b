//! A tiny model of each family against transformers, from safetensors and from GGUF.
//!
//! `tests/reference/make_families.py` made the models and their records.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use pollster::block_on;
use serde::Deserialize;
use serde_json::{Value, json};
use tokenrail_engine::{
    Backend, CacheFormat, Engine, Event, Format, LoadOptions, Model, Plan, Row, Step,
};
use tokenrail_plan::Reference;

use crate::engines::start;
use crate::logits::{on_both, on_cpu, on_cuda, on_gpu, on_portable_cpu, open};
use crate::outliers::{scale, scale_where};
use crate::support::{Scratch, fixture, gpu, isolated, provided, tokenrail};

/// The reference differs from transformers only in the order of its sums.
const EXACT: f32 = 3e-4;
/// The fast back ends also round keys and values to 16 bits.
pub const FAST: f32 = 5e-3;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Record {
    text: String,
    tokens: Vec<u32>,
    runs: Vec<Run>,
    /// For a model of which llama.cpp's converter leaves something out.
    gguf_runs: Option<Vec<Run>>,
    prompt: Option<String>,
    /// Each greedy token, with its log-probability.
    reply: Option<Vec<(u32, f32)>>,
    /// 512 tokens, and runs of their start.
    long_tokens: Option<Vec<u32>>,
    long_runs: Option<Vec<Run>>,
}

/// The first `length` tokens as a sequence of their own.
#[derive(Deserialize)]
struct Run {
    length: usize,
    stride: usize,
    rows: Vec<(usize, Vec<f32>)>,
}

fn path(name: &str) -> PathBuf {
    fixture(&format!("families/{name}"))
}

fn record(name: &str) -> Record {
    serde_json::from_slice(&fs::read(path(&format!("{name}.json"))).unwrap()).unwrap()
}

pub type Create<'a> = &'a dyn Fn(Arc<Plan>) -> Box<dyn Backend>;

fn on_reference(plan: Arc<Plan>) -> Box<dyn Backend> {
    Box::new(Reference::new(plan))
}

fn load(path: &Path, cache: CacheFormat, create: Create<'_>) -> (Model, Box<dyn Backend>) {
    let options = LoadOptions {
        cache,
        ..LoadOptions::default()
    };
    open(path, &options, create)
}

/// The largest difference from the recorded rows, when the tokens go in batches. If a run has
/// several rows, its last few tokens go alone.
fn error(model: &Model, backend: &mut dyn Backend, tokens: &[u32], runs: &[Run]) -> f32 {
    let (plan, mut worst) = (model.plan(), 0.0);
    for run in runs {
        let row = |(position, &token)| Row {
            length: run.length as u32,
            ..Row::new(token, position, 0)
        };
        let rows: Vec<Row> = (0..).zip(&tokens[..run.length]).map(row).collect();
        let singly = if model.pooling().is_some() || run.rows.len() == 1 {
            0
        } else {
            3
        };
        let (batched, single) = rows.split_at(rows.len() - singly);
        for rows in batched.chunks(plan.limits.batch).chain(single.chunks(1)) {
            let first = rows[0].position as usize;
            let is_here = |row: &&(usize, _)| (first..first + rows.len()).contains(&row.0);
            let wanted: Vec<_> = run.rows.iter().filter(is_here).collect();
            let outputs: &Vec<u32> = &wanted.iter().map(|row| (row.0 - first) as u32).collect();
            backend.submit(Step::new(rows, outputs)).unwrap();
            let results = block_on(backend.finish()).unwrap();
            assert_eq!(results.len(), wanted.len() * plan[plan.output].width);
            for (actual, (_, expected)) in results.chunks(plan[plan.output].width).zip(wanted) {
                assert!(actual.iter().all(|x| x.is_finite()));
                assert_eq!(actual.len().div_ceil(run.stride), expected.len());
                let pairs = actual.iter().step_by(run.stride).zip(expected);
                worst = pairs.map(|(a, b)| (a - b).abs()).fold(worst, f32::max);
            }
        }
    }
    worst
}

pub type Made<'a> = Box<dyn Fn(Arc<Plan>) -> Box<dyn Backend> + 'a>;

/// Each with its name and its tolerance. The reference comes first.
pub fn backends(gpu: Option<&tokenrail_webgpu::Gpu>) -> Vec<(&'static str, Made<'_>, f32)> {
    let mut all: Vec<(_, Made<'_>, _)> = vec![
        ("the reference", Box::new(on_reference), EXACT),
        ("the CPU", Box::new(on_cpu), FAST),
    ];
    all.extend(gpu.map(|gpu| ("wgpu", Box::new(on_gpu(gpu)) as Made<'_>, FAST)));
    all.extend(on_cuda().map(|create| ("CUDA", Box::new(create) as Made<'_>, FAST)));
    all
}

/// How far a model is from a family's record, on the CPU.
pub fn distance_from_record(name: &str, file: &Path) -> f32 {
    let (record, (model, mut backend)) = (record(name), load(file, CacheFormat::Q16, &on_cpu));
    error(&model, backend.as_mut(), &record.tokens, &record.runs)
}

fn check_files(name: &str) {
    let (record, scratch, gpu) = (record(name), Scratch::new(), gpu());
    let theirs = record.gguf_runs.as_ref().unwrap_or(&record.runs);
    let files = [
        (path(name), &record.runs),
        (path(&format!("{name}.gguf")), theirs),
        (scratch.convert(&path(name), "F32"), &record.runs),
    ];
    let backends = backends(gpu.as_ref());
    for (index, (file, runs)) in files.into_iter().enumerate() {
        // What `convert` wrote has nothing more to show a back end.
        for (place, create, tolerance) in &backends[..if index < 2 { backends.len() } else { 1 }] {
            let (model, mut backend) = load(&file, CacheFormat::Q16, create);
            let error = error(&model, backend.as_mut(), &record.tokens, runs);
            assert!(error <= *tolerance, "{file:?} on {place}: off by {error}");
        }
        let (model, _) = load(&file, CacheFormat::Q16, &on_reference);
        let tokenizer = &model.text().tokenizer;
        let tokens = match model.pooling() {
            Some(_) => tokenizer.encode_sentence(&record.text).unwrap(),
            None => [
                Vec::from_iter(tokenizer.bos()),
                tokenizer.encode(&record.text).unwrap(),
            ]
            .concat(),
        };
        assert_eq!(tokens, record.tokens, "{file:?}");
    }
    if let Some(gpu) = &gpu {
        check_split(name, &record, gpu);
    }
}

/// With the first layer on the CPU and the rest on the GPU.
fn check_split(name: &str, record: &Record, gpu: &tokenrail_webgpu::Gpu) {
    let create = |plan: Arc<Plan>| on_both(gpu, plan.layer_starts.len() - 1)(plan);
    let (model, mut backend) = load(&path(name), CacheFormat::Q16, &create);
    let error = error(&model, backend.as_mut(), &record.tokens, &record.runs);
    assert!(error <= FAST, "split with the CPU: off by {error}");
}

/// The reply goes on past the length at which Phi changes its rotation.
fn check_reply(name: &str) {
    let Record { prompt, reply, .. } = record(name);
    let (Some(prompt), Some(expected)) = (prompt, reply) else {
        return;
    };
    let (model, backend) = load(&path(name), CacheFormat::Q16, &on_cpu);
    let mut engine = Engine::new(model, backend).unwrap();
    let request =
        json!({ "prompt": prompt, "maxTokens": expected.len(), "topTokens": 1, "loopLimit": 0 });
    // The second time, the cache holds what the first left.
    for _ in 0..2 {
        let (mut generation, mut actual) = (start(&mut engine, &request).unwrap(), Vec::new());
        let mut is_running = true;
        while is_running {
            for event in block_on(engine.advance(&mut generation)).unwrap() {
                match event {
                    Event::Token(note) => actual.push((note.token.id, note.token.logprob.unwrap())),
                    Event::Result { .. } => is_running = false,
                    _ => {}
                }
            }
        }
        let agree = |(a, b): (&(u32, f32), &(u32, f32))| a.0 == b.0 && (a.1 - b.1).abs() < FAST;
        let is_same = actual.len() == expected.len() && actual.iter().zip(&expected).all(agree);
        assert!(is_same, "{actual:?}\n{expected:?}");
    }
}

/// Each of these settings, as a JSON pointer and a wrong value, takes the model far from its record.
fn check_details(name: &str, details: &[(&str, Value)]) {
    for (pointer, wrong) in details {
        let copy = Scratch::with_copy_of(&format!("families/{name}"));
        copy.edit_json("config.json", |c| {
            *c.pointer_mut(pointer).unwrap() = wrong.clone()
        });
        let error = distance_from_record(name, copy.path());
        assert!(error > 2.0 * FAST, "`{pointer}` changes only {error}");
    }
}

macro_rules! families {
    ($($name:ident: { $($pointer:literal: $wrong:tt),* })*) => {
        const NAMES: &[&str] = &[$(stringify!($name)),*];
        $(
            #[test]
            fn $name() {
                check_files(stringify!($name));
                check_reply(stringify!($name));
                check_details(stringify!($name), &[$(($pointer, json!($wrong))),*]);
            }
        )*
    };
}

families! {
    llama2: { "/rope_scaling/factor": 2.1, "/rms_norm_eps": 1e-5 }
    llama3: { "/rope_scaling/factor": 7, "/rope_scaling/high_freq_factor": 3 }
    mistral: { "/sliding_window": 21 }
    ministral3: {
        "/rope_parameters/llama_4_scaling_beta": 0.08, "/rope_parameters/mscale_all_dim": 0.8
    }
    qwen2: { "/rope_scaling/original_max_position_embeddings": 512, "/max_window_layers": 0 }
    qwen3: { "/rope_scaling/beta_fast": 2, "/rope_scaling/attention_factor": 1.2 }
    smollm3: { "/no_rope_layers/3": 1 }
    granite4: {
        "/attention_multiplier": 0.27, "/embedding_multiplier": 0.32, "/residual_multiplier": 0.42,
        "/logits_scaling": 0.82, "/rms_norm_eps": 5e-4, "/position_embedding_type": "nope"
    }
    granite4_hybrid: {
        "/residual_multiplier": 0.42, "/rms_norm_eps": 5e-4, "/position_embedding_type": "rope"
    }
    granite4_hybrid_moe: { "/num_experts_per_tok": 3, "/attention_multiplier": 0.27 }
    lfm2: { "/norm_eps": 1e-5, "/rope_theta": 1100 }
    lfm2_moe: {
        "/num_experts_per_tok": 3, "/norm_topk_prob": false, "/routed_scaling_factor": 1.1
    }
    gpt_oss: {
        "/sliding_window": 21, "/layer_types/1": "sliding_attention", "/swiglu_limit": 6.5,
        "/rope_scaling/truncate": true, "/rope_scaling/factor": 4.2
    }
    gemma2: {
        "/sliding_window": 19, "/query_pre_attn_scalar": 16, "/hidden_activation": "silu",
        "/attn_logit_softcapping": 3.5, "/final_logit_softcapping": 4.5
    }
    gemma3: {
        "/text_config/sliding_window": 21, "/text_config/rope_local_base_freq": 110,
        "/text_config/rope_scaling/factor": 7
    }
    phi3: {
        "/sliding_window": 21, "/rope_scaling/short_factor/1": 1, "/rope_scaling/long_factor/1": 3,
        "/original_max_position_embeddings": 47, "/max_position_embeddings": 400
    }
    phi4_mini: { "/rope_scaling/long_factor/0": 1 }
    mixtral: { "/num_experts_per_tok": 3 }
    qwen3_moe: { "/norm_topk_prob": true }
    qwen35: { "/text_config/rope_parameters/partial_rotary_factor": 0.25 }
    qwen35_moe: { "/num_experts_per_tok": 1, "/rms_norm_eps": 1e-5 }
    gemma4: {
        "/text_config/sliding_window": 21,
        "/text_config/rope_parameters/full_attention/partial_rotary_factor": 0.5,
        "/text_config/rope_parameters/sliding_attention/rope_theta": 110
    }
    gemma4_moe: { "/top_k_experts": 3, "/final_logit_softcapping": 7 }
    mistral4: {
        "/text_config/routed_scaling_factor": 1.4, "/text_config/norm_topk_prob": false,
        "/text_config/rope_parameters/llama_4_scaling_beta": 0.08,
        "/text_config/rope_parameters/mscale_all_dim": 0.8
    }
    bert: { "/layer_norm_eps": 1e-3, "/num_attention_heads": 2 }
}

#[test]
fn mistral4_is_right_at_any_batch_size_when_its_experts_activations_pass_the_range_of_f16() {
    // Each expert's last 12 rows of 24 are its up matrix. The powers cancel exactly.
    let huge = Scratch::with_copy_of("families/mistral4");
    scale_where(&huge, &[(".experts.gate_up_proj", 20)], |i| {
        i / 32 % 24 >= 12
    });
    scale(&huge, &[(".experts.down_proj", -20)]);
    let trace = tokenrail("trace --json --raw --backend cpu").arg(huge.path());
    let trace = trace.arg("a").succeeds().json();
    let is_huge = |op: &Value| op["op"] == "experts" && op["rms"].as_f64() > Some(65_504.0);
    assert!(trace["ops"].as_array().unwrap().iter().any(is_huge));

    let (record, gpu) = (record("mistral4"), gpu());
    let (tokens, runs) = (record.long_tokens.unwrap(), record.long_runs.unwrap());
    assert!(runs.iter().map(|run| run.length).eq([1, 31, 32, 512]));
    for (place, create, tolerance) in backends(gpu.as_ref()) {
        let (model, mut backend) = load(huge.path(), CacheFormat::Q16, &create);
        let error = error(&model, backend.as_mut(), &tokens, &runs);
        assert!(error <= tolerance, "{place}: off by {error}");
    }
    if let Some(gpu) = &gpu {
        let create = |plan: Arc<Plan>| on_gpu(gpu)(Arc::new(plan.with_batch(512)));
        let (mut model, mut backend) = load(huge.path(), CacheFormat::Q16, &create);
        model.set_batch(512);
        let error = error(&model, backend.as_mut(), &tokens, &runs);
        assert!(error <= FAST, "in one step: off by {error}");
    }
}

/// The binary leaves the per-layer embeddings in their file, which other tests' files can't.
#[test]
fn gemma4_reads_its_layers_embeddings_as_it_needs_them() {
    let Record { prompt, reply, .. } = record("gemma4");
    let ids: Vec<u32> = reply.unwrap().iter().map(|(id, _)| *id).collect();
    let (model, _) = load(&path("gemma4"), CacheFormat::Q16, &on_reference);
    let bytes = ids
        .iter()
        .flat_map(|&id| model.text().tokenizer.token_bytes(id));
    let expected = String::from_utf8_lossy(&bytes.collect::<Vec<_>>().concat()).into_owned();
    for backend in ["cpu"].into_iter().chain(gpu().map(|_| "wgpu")) {
        for file in ["gemma4", "gemma4.gguf"] {
            let run = tokenrail("run --raw --json --backend")
                .arg(backend)
                .arg(path(file));
            let run = run
                .arg(prompt.as_ref().unwrap())
                .arg(format!("--max-tokens={}", ids.len()));
            assert_eq!(
                run.succeeds().json()["text"],
                expected,
                "{file} on {backend}"
            );
        }
    }
}

#[test]
fn gemma4_and_mistral_load_under_their_other_names() {
    let unified = Scratch::with_copy_of("families/gemma4_moe");
    unified.edit_json("config.json", |config| {
        config["model_type"] = json!("gemma4_unified_text");
        config
            .as_object_mut()
            .unwrap()
            .remove("hidden_size_per_layer_input");
    });
    // Mistral's wrapper ties the output matrix, whatever its text model says.
    let wrapped = Scratch::with_copy_of("families/llama3");
    wrapped.edit_json("config.json", |config| {
        config["tie_word_embeddings"] = json!(false);
        *config = json!({ "model_type": "mistral3", "text_config": config });
    });
    let unwrapped = Scratch::with_copy_of("families/llama3");
    unwrapped.edit_json("config.json", |config| {
        config["model_type"] = json!("mistral3")
    });
    let renamed = unwrapped.convert(unwrapped.path(), "F32");
    let files = [
        ("gemma4_moe", unified.path()),
        ("llama3", wrapped.path()),
        ("llama3", &renamed),
    ];
    for (name, file) in files {
        assert!(distance_from_record(name, file) <= FAST, "{file:?}");
    }
}

/// Its plan is Granite 4's, so one back end is enough.
#[test]
fn granite3_is_read_from_each_kind_of_file() {
    let scratch = Scratch::new();
    let converted = scratch.convert(&path("granite3"), "F32");
    for file in [path("granite3"), path("granite3.gguf"), converted] {
        assert!(distance_from_record("granite3", &file) <= FAST, "{file:?}");
    }
}

#[test]
fn the_hybrids_read_their_settings_under_every_spelling() {
    let distance = |name, edit: &dyn Fn(&mut Value)| {
        let copy = Scratch::with_copy_of(&format!("families/{name}"));
        copy.edit_json("config.json", edit);
        distance_from_record(name, copy.path())
    };
    let as_lfm25 = |config: &mut Value| {
        config["full_attn_idxs"] = Value::Null;
        config["layer_types"] = json!(["conv", "full_attention", "conv"]);
        config["block_auto_adjust_ff_dim"] = json!(false);
        config["block_ff_dim"] = Value::Null;
        config["intermediate_size"] = json!(48);
        config["rope_parameters"] = json!({ "rope_theta": config["rope_theta"].take() });
        config["tie_embedding"] = json!(true);
    };
    assert!(distance("lfm2", &as_lfm25) <= FAST);
    let as_saved_today = |config: &mut Value| {
        config["layer_types"] = json!(["linear_attention", "full_attention", "linear_attention"]);
        config["time_step_limit"] = json!([0.0, { "__float__": "Infinity" }]);
    };
    assert!(distance("granite4_hybrid", &as_saved_today) <= FAST);
    let limited = |config: &mut Value| config["time_step_limit"] = json!([0.0, 1.0]);
    assert!(distance("granite4_hybrid", &limited) > 2.0 * FAST);
    let steeper = |config: &mut Value| config["swiglu_alpha"] = json!(2);
    assert!(distance("gpt_oss", &steeper) > 2.0 * FAST);
}

#[test]
fn a_hybrid_with_a_setting_that_is_lacking_or_senseless_is_refused() {
    let (lacking, senseless) = ("model_unsupported", "model_invalid");
    #[rustfmt::skip]
    let cases = [
        ("lfm2", "conv_bias", json!(true), lacking, "conv_bias"),
        ("lfm2", "conv_L_cache", json!(5), lacking, "convolution"),
        ("lfm2", "full_attn_idxs", json!([]), lacking, "attention"),
        ("lfm2", "block_multiple_of", json!(0), senseless, "block_multiple_of"),
        ("lfm2", "block_ffn_dim_multiplier", json!(1e300), senseless, "width"),
        ("lfm2_moe", "layer_types", json!(["conv", "mamba", "conv"]), lacking, "mamba"),
        ("lfm2_moe", "use_expert_bias", json!(false), lacking, "expert_bias"),
        ("granite4", "layer_types", Value::Null, lacking, "attention"),
        ("granite4_hybrid", "mamba_proj_bias", json!(true), lacking, "mamba_proj_bias"),
        ("granite4_hybrid", "mamba_conv_bias", json!(false), lacking, "conv1d.bias"),
        ("granite4_hybrid", "hidden_act", json!("gelu_new"), lacking, "hidden_act"),
        ("granite4_hybrid", "mamba_n_groups", json!(0), senseless, "0 groups"),
        ("granite4_hybrid", "mamba_n_heads", json!(0), senseless, "0 Mamba heads"),
        ("granite4_hybrid", "mamba_expand", json!(1_u64 << 62), senseless, "Mamba heads"),
        ("granite4_hybrid", "time_step_limit", json!([0, "a"]), senseless, "time_step_limit"),
        ("gpt_oss", "swiglu_limit", json!(0), senseless, "limit"),
    ];
    for (name, key, value, code, cause) in cases {
        let copy = Scratch::with_copy_of(&format!("families/{name}"));
        copy.edit_json("config.json", |config| config[key] = value.clone());
        let run = tokenrail("run --raw").arg(copy.path()).arg("a");
        run.fails(code, &[cause]);
    }
}

#[test]
fn gpt_oss_is_read_as_it_is_published_with_its_experts_in_mxfp4() {
    /// CUDA rounds what it multiplies by blocks to 8 bits.
    const COARSE: f32 = 0.06;
    let (name, scratch, gpu) = ("gpt_oss_mxfp4", Scratch::new(), gpu());
    let (record, converted) = (record(name), scratch.convert(&path(name), "F32"));
    let backends = backends(gpu.as_ref());
    // They all make one plan, so the reference is enough for all but one.
    for (file, count) in [
        (path(name), backends.len()),
        (path("gpt_oss_mxfp4.gguf"), 1),
        (converted, 1),
    ] {
        for (place, create, tolerance) in &backends[..count] {
            let (create, tolerance): (Create<'_>, _) = match *place {
                "the CPU" => (&on_portable_cpu, *tolerance),
                "CUDA" => (create, COARSE),
                _ => (create, *tolerance),
            };
            let (model, mut backend) = load(&file, CacheFormat::Q16, create);
            let error = error(&model, backend.as_mut(), &record.tokens, &record.runs);
            assert!(error <= tolerance, "{file:?} on {place}: off by {error}");
        }
    }
    // The CPU's own instruction set is held to the reference op by op, which no tie upsets.
    let trace = tokenrail("trace --json --raw --backend cpu").arg(path(name));
    let trace = trace.arg(&record.text).succeeds().json();
    let ops = trace["ops"].as_array().unwrap();
    assert!(
        !ops.is_empty() && ops.iter().all(|op| op["agrees"] == true),
        "{trace}"
    );
    // A quantised type leaves those blocks as they are.
    let experts = |file: &Path| {
        let (model, _) = load(file, CacheFormat::Q16, &on_reference);
        let weights = model.plan().weights.iter();
        weights.filter(|it| it.format == Format::MXFP4).count()
    };
    assert_eq!(experts(&scratch.convert(&path(name), "Q8_0")), 2 * 4 * 3);
}

#[test]
fn a_rotation_out_of_range_is_invalid() {
    let rope = "/text_config/rope_parameters";
    for (name, key, value, cause) in [
        ("qwen35", "partial_rotary_factor", -1, "outside 0 to 1"),
        (
            "gemma4",
            "full_attention/partial_rotary_factor",
            2,
            "outside 0 to 1",
        ),
        (
            "mistral4",
            "original_max_position_embeddings",
            0,
            "original context",
        ),
        ("mistral4", "beta_fast", -1, "beta"),
    ] {
        let copy = Scratch::with_copy_of(&format!("families/{name}"));
        copy.edit_json("config.json", |c| {
            *c.pointer_mut(&format!("{rope}/{key}")).unwrap() = json!(value)
        });
        tokenrail("run --raw")
            .arg(copy.path())
            .arg("a")
            .fails("model_invalid", &[cause]);
    }
}

#[test]
fn an_8_bit_cache_is_smaller_and_stays_near_the_record() {
    let (record, gpu) = (record("gemma2"), gpu());
    let on_gpu = gpu.as_ref().map(on_gpu);
    let on_gpu = on_gpu.as_ref().map(|create| create as Create<'_>);
    for create in [&on_cpu as Create<'_>].into_iter().chain(on_gpu) {
        let (model, mut backend) = load(&path("gemma2"), CacheFormat::Q8, create);
        let error = error(&model, backend.as_mut(), &record.tokens, &record.runs);
        assert!((FAST..0.15).contains(&error), "{error}");
        // Two layers of one head: 32 codes and two scales for each token.
        assert_eq!(model.plan().cache_bytes(), 2 * (32 + 8) * 512);
    }
}

#[test]
fn llama_cpp_loads_what_convert_writes_for_each_family() {
    let Some(programs) = provided("LLAMA") else {
        return;
    };
    for name in NAMES {
        let scratch = Scratch::new();
        let file = scratch.convert(&path(name), "F16");
        let command = isolated(programs.join("llama-bench")).arg("-m").arg(file);
        let printed = command.words("-p 8 -n 0 -r 1 -t 1 -o json").succeeds();
        assert_eq!(printed.json()[0]["n_prompt"], 8, "{name}");
    }
}
