//! LoRA adapters against PEFT, and what keeps the requests of different ones apart.
//!
//! `tests/reference/make_adapters.py` made the adapters and their records.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use pollster::block_on;
use serde::Deserialize;
use serde_json::{Value, json};
use tokenrail_engine::{
    Adapter, AdapterHeader, Backend, Engine, Event, Format, LoadOptions, Model, Plan, Row, Source,
    Step,
};
use tokenrail_test_support::Folder;

use crate::download::Hub;
use crate::engines::{digits, lengthened, reply, start, uncached};
use crate::families::{Create, FAST, backends};
use crate::logits::{on_both, on_cpu};
use crate::prefixes::{self, ask, chat};
use crate::sharing::together;
use crate::support::{Program, Scratch, fixture, gpu, run, tokenrail};

const CONFIG: &str = "adapter_config.json";
const WEIGHTS: &str = "adapter_model.safetensors";
/// Of another rank than `llama3`, on other matrices, and with scales that differ among them.
const PATTERNS: &str = "llama3-patterns";

/// Some positions, each with every so many of its logits.
type Rows = Vec<(u32, Vec<f32>)>;

#[derive(Deserialize)]
struct Record {
    tokens: Vec<u32>,
    stride: usize,
    with: Rows,
    without: Rows,
    prompt: String,
    /// Each greedy token, with its log-probability.
    reply: Vec<(u32, f32)>,
}

fn adapter(name: &str) -> PathBuf {
    fixture(&format!("adapters/{name}"))
}

fn base(name: &str) -> PathBuf {
    fixture(&format!("families/{name}"))
}

fn record(name: &str) -> Record {
    let path = adapter(name).with_extension("json");
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

fn files_of(path: &Path) -> (Folder, Source) {
    let name = path.file_name().unwrap().to_str().unwrap().to_owned();
    match path.is_dir() {
        true => (Folder(path.to_owned()), Source::Folder),
        false => (Folder(path.with_file_name("")), Source::Gguf(name)),
    }
}

fn read(name: &str, path: &Path) -> Adapter {
    let (mut files, source) = files_of(path);
    let header = block_on(AdapterHeader::open(&mut files, &source)).unwrap();
    block_on(header.read(&mut files, name, true)).unwrap()
}

/// Some of the fixtures, under their own names.
fn named(names: &[&str]) -> Vec<Adapter> {
    names.iter().map(|it| read(it, &adapter(it))).collect()
}

/// It has room for a sequence of each adapter, and for one of the bare model.
fn open(
    path: &Path,
    adapters: &[Adapter],
    quantize: Option<Format>,
    create: Create<'_>,
) -> (Model, Box<dyn Backend>) {
    let (mut files, source) = files_of(path);
    let options = LoadOptions {
        sequences: adapters.len() + 1,
        quantize,
        ..LoadOptions::default()
    };
    let model = block_on(Model::open_with(
        &mut files, &source, &options, adapters, None,
    ))
    .unwrap();
    let mut backend = create(Arc::clone(model.plan()));
    block_on(model.write_weights(&mut files, backend.as_mut(), |_, _| {})).unwrap();
    (model, backend)
}

fn engine(path: &Path, adapters: &[Adapter], create: Create<'_>) -> Engine {
    let (model, backend) = open(path, adapters, None, create);
    let engine = Engine::new(model, backend).unwrap();
    engine.with_files(files_of(path).0)
}

/// The largest difference from PEFT of the bare model and of each adapter. They share a large step and
/// a small one, and then each takes one alone.
fn error((model, mut backend): (Model, Box<dyn Backend>), names: &[&str]) -> f32 {
    let (plan, first) = (model.plan(), record(names[0]));
    let expected = [first.without].into_iter();
    let expected = Vec::from_iter(expected.chain(names.iter().map(|name| record(name).with)));
    if let Some(keeper) = backend.keeper() {
        block_on(keeper.resize(&vec![256; expected.len()])).unwrap();
    }
    let (all, last) = (0..expected.len() as u32, first.tokens.len() as u32 - 1);
    let mut steps = vec![(all.clone(), 0..last - 1), (all.clone(), last - 1..last)];
    steps.extend(all.map(|adapter| (adapter..adapter + 1, last..last + 1)));
    let mut worst = 0.0;
    for (adapters, positions) in steps {
        let (mut rows, mut outputs, mut wanted) = (Vec::new(), Vec::new(), Vec::new());
        for (adapter, at) in adapters.flat_map(|it| positions.clone().map(move |at| (it, at))) {
            if let Some((_, logits)) = expected[adapter as usize].iter().find(|it| it.0 == at) {
                outputs.push(rows.len() as u32);
                wanted.push(logits);
            }
            let cell = adapter * plan.cells_each() as u32;
            rows.push(Row {
                adapter,
                before: cell,
                after: cell,
                ..Row::new(
                    first.tokens[at as usize],
                    at,
                    adapter * plan.stride() as u32,
                )
            });
        }
        backend.submit(Step::new(&rows, &outputs)).unwrap();
        let logits = block_on(backend.finish()).unwrap();
        assert!(!wanted.is_empty() && logits.len() == wanted.len() * plan.tokens);
        assert!(logits.iter().all(|x| x.is_finite()));
        for (actual, wanted) in logits.chunks(plan.tokens).zip(wanted) {
            let pairs = actual.iter().step_by(first.stride).zip(wanted);
            worst = pairs.map(|(a, b)| (a - b).abs()).fold(worst, f32::max);
        }
    }
    worst
}

/// Each kind of adapter on each kind of model. GPUs are slow to compile, so only some get them.
fn check(family: &str, others: &[&str], on_gpus: bool) {
    let gguf = format!("{family}.gguf");
    let mut names = [&[family, &gguf], others].concat();
    names.retain(|name| *name != "mistral4.gguf");
    let (adapters, gpu) = (named(&names), on_gpus.then(gpu).flatten());
    let backends = backends(gpu.as_ref());
    for (file, count) in [
        (family, if on_gpus { backends.len() } else { 2 }),
        (&gguf, 1),
    ] {
        for (place, create, tolerance) in &backends[..count] {
            let error = error(open(&base(file), &adapters, None, create), &names);
            assert!(error <= *tolerance, "{file} on {place}: off by {error}");
        }
    }
    if let Some(gpu) = &gpu {
        let create = |plan: Arc<Plan>| on_both(gpu, plan.layer_starts.len() - 1)(plan);
        let error = error(open(&base(family), &adapters, None, &create), &names);
        assert!(error <= FAST, "split with the CPU: off by {error}");
    }
}

#[test]
fn a_llama_matches_peft_with_several_in_one_step() {
    check("llama3", &[PATTERNS], true);
}

#[test]
fn so_does_a_model_whose_last_layers_are_in_the_head() {
    check("gemma4", &[], true);
}

#[test]
fn so_do_those_whose_files_stack_or_order_their_matrices_differently() {
    for family in ["phi3", "granite4", "qwen35", "mistral4"] {
        check(family, &[], false);
    }
}

#[test]
fn so_do_those_with_convolutions_mamba_layers_or_biases() {
    for family in ["lfm2", "granite4_hybrid", "granite4_hybrid_moe", "gpt_oss"] {
        check(family, &[], false);
    }
}

#[test]
fn a_quantised_model_is_off_only_by_its_rounding() {
    let (names, gpu) = (["llama3", PATTERNS], gpu());
    let adapters = named(&names);
    for (place, create, _) in backends(gpu.as_ref()) {
        let open = || open(&base("llama3.gguf"), &adapters, Some(Format::Q8_0), &create);
        let error_as = |names: [&str; 2]| error(open(), &names);
        let own = error_as(names);
        assert!(own < 0.25, "{place}: off by {own}");
        assert!(place != "the CPU" || error_as([PATTERNS, "llama3"]) > 2.0);
    }
}

/// Each token of a reply, with its log-probability.
fn weighed_reply(engine: &mut Engine, request: &Value) -> Vec<(u32, f32)> {
    let (mut generation, mut tokens) = (start(engine, request).unwrap(), Vec::new());
    loop {
        for event in block_on(engine.advance(&mut generation)).unwrap() {
            match event {
                Event::Token(note) => tokens.push((note.token.id, note.token.logprob.unwrap())),
                Event::Result { .. } => return tokens,
                _ => {}
            }
        }
    }
}

fn recorded_request(name: &str) -> Value {
    let Record { prompt, reply, .. } = record(name);
    json!({ "adapter": name, "prompt": prompt, "maxTokens": reply.len(), "loopLimit": 0 })
}

#[test]
fn requests_that_take_turns_get_the_replies_of_peft_even_from_steps_that_run_ahead() {
    let (names, gpu) = (["llama3", PATTERNS], gpu());
    let adapters = named(&names);
    for (place, create, _) in &backends(gpu.as_ref())[1..] {
        let mut engine = engine(&base("llama3"), &adapters, create);
        for name in names {
            let (mut request, expected) = (recorded_request(name), record(name).reply);
            request["drafting"] = false.into();
            let plain = reply(&mut engine, &request).unwrap();
            // Nothing runs ahead of a token whose logits are wanted.
            request["topTokens"] = 1.into();
            let actual = weighed_reply(&mut engine, &request);
            let agree = |(a, b): (&(u32, f32), &(u32, f32))| a.0 == b.0 && (a.1 - b.1).abs() < FAST;
            let is_same = actual.len() == expected.len() && actual.iter().zip(&expected).all(agree);
            assert!(is_same, "{place}: {actual:?}\n{expected:?}");
            assert_eq!(plain["text"], reply(&mut engine, &request).unwrap()["text"]);
        }
    }
}

#[test]
fn only_requests_of_one_adapter_share_a_cache_or_a_snapshot() {
    for (family, other) in [("llama3", PATTERNS), ("qwen35", "qwen35.gguf")] {
        let adapters = named(&[family, other]);
        let fresh = || engine(&base(family), &adapters, &on_cpu);
        let request = |adapter: Option<&str>| {
            let regex = "[a-z]{3} and then the other one said [a-z]{9}";
            json!({ "adapter": adapter, "prompt": digits(150, 1), "regex": regex })
        };
        let requests = [None, Some(family), Some(other)].map(request);
        let expected = requests
            .each_ref()
            .map(|it| reply(&mut fresh(), it).unwrap());
        assert_ne!(expected[0]["text"], expected[1]["text"]);
        let mut engine = fresh();
        for is_again in [false, true] {
            for (request, expected) in requests.iter().zip(&expected) {
                let result = reply(&mut engine, request).unwrap();
                let cached = result["usage"]["cachedTokens"].as_u64().unwrap();
                assert!(
                    if is_again { cached >= 149 } else { cached == 0 },
                    "{cached}"
                );
                assert_eq!(uncached(result), *expected);
            }
        }
        assert_eq!(together(&mut fresh(), &requests), expected.map(Ok));
    }
}

#[test]
fn a_stored_prefix_serves_only_an_adapter_that_does_the_same() {
    let (model, shelf) = (lengthened("families/llama3"), prefixes::Folder::default());
    let rescaled = Scratch::with_copy_of("adapters/llama3");
    rescaled.edit_json(CONFIG, |config| config["lora_alpha"] = 4.into());
    let finds = |adapters: &[(&str, &Path)], name: Option<&str>| {
        let adapters = Vec::from_iter(adapters.iter().map(|(name, path)| read(name, path)));
        let fresh = || engine(model.path(), &adapters, &on_cpu);
        let mut request = chat(&digits(530, 1), &["Hello"]);
        request["adapter"] = json!(name);
        let (cached, result) = ask(&mut shelf.under(fresh()), &request);
        assert_eq!(result, reply(&mut fresh(), &request).unwrap());
        cached > 0
    };
    let (one, other) = (&*adapter("llama3"), &*adapter(PATTERNS));
    assert!(!finds(&[], None));
    assert!(finds(&[("a", one)], None));
    assert!(!finds(&[("a", one)], Some("a")));
    assert!(!finds(&[("a", other)], Some("a")));
    assert!(!finds(&[("a", rescaled.path())], Some("a")));
    assert!(finds(&[("a", other), ("b", one)], Some("b")));
}

/// `tokenrail run` with a family's model, and an adapter.
fn run_with(family: &str, adapter: &Path) -> Program {
    run(base(family))
        .words("--raw --max-tokens 6 --adapter")
        .arg(adapter)
}

#[test]
fn the_binary_takes_one_from_a_folder_a_file_or_the_hub() {
    let mut engine = engine(&base("llama3"), &named(&["llama3"]), &on_cpu);
    let (mut request, folder) = (recorded_request("llama3"), adapter("llama3"));
    request["maxTokens"] = 5.into();
    let expected = reply(&mut engine, &request).unwrap();
    let replies = |source: &Path| {
        let command =
            tokenrail("run --backend cpu --raw --json --max-tokens 5").arg(base("llama3"));
        let command = command.arg(request["prompt"].as_str().unwrap());
        command.arg("--adapter").arg(source)
    };
    let check = |program: Program| assert_eq!(program.succeeds().json()["text"], expected["text"]);
    let renamed = Scratch::with_copy_of("adapters/llama3");
    fs::rename(renamed.join(WEIGHTS), renamed.join("last.safetensors")).unwrap();
    check(replies(&renamed.join("last.safetensors")));
    check(replies(&folder.join(CONFIG)));
    check(replies(&adapter("llama3.gguf")));
    let hub = Hub::start(&folder);
    check(hub.connect(replies("mine=owner/repo".as_ref())));
    check(
        hub.connect(replies("owner/repo".as_ref()))
            .env("HF_HUB_OFFLINE", "1"),
    );
}

#[test]
fn a_trace_checks_the_adapters_ops_too() {
    let trace = tokenrail("trace --backend cpu --raw --json").arg(base("llama3"));
    let trace = trace.words("Hello --adapter").arg(adapter(PATTERNS));
    let trace = trace.succeeds().json();
    let ops = trace["ops"].as_array().unwrap();
    let own = ops.iter().filter(|op| op["op"] == "keep_adapter");
    let layers = Value::from_iter(own.map(|op| op["layer"].clone()));
    assert_eq!(layers, json!([0, 0, 1, 1, 1, null]));
    assert!(ops.iter().all(|op| op["agrees"] == true), "{trace}");
}

#[test]
fn a_setting_that_only_served_in_training_changes_nothing() {
    let copy = Scratch::with_copy_of("adapters/llama3");
    copy.edit_json(CONFIG, |config| {
        config["unsloth_training_method"] = "qlora".into();
        config["ensure_weight_tying"] = true.into();
    });
    let adapters = [read("llama3", copy.path())];
    let error = error(open(&base("llama3"), &adapters, None, &on_cpu), &["llama3"]);
    assert!(error <= FAST, "off by {error}");
}

#[test]
fn a_setting_that_is_not_honoured_is_refused_by_its_name() {
    let settings = json!({
        "peft_type": "IA3", "use_dora": true, "modules_to_save": ["lm_head"], "lora_bias": true,
        "init_lora_weights": "pissa_niter_4", "alora_invocation_tokens": [5], "use_qalora": true,
        "target_parameters": ["experts.down_proj"], "layer_replication": [[0, 2]],
        "trainable_token_indices": [7], "alpha_pattern": { "(?<!a)b": 1 }, "yet_to_come": 2,
    });
    for (key, value) in settings.as_object().unwrap() {
        let copy = Scratch::with_copy_of("adapters/llama3");
        copy.edit_json(CONFIG, |config| config[key] = value.clone());
        run_with("llama3", copy.path()).fails("model_unsupported", &[CONFIG, &format!("`{key}`")]);
    }
}

/// A copy of the Llama's adapter with more tensors, each of one value throughout.
fn with_more(tensors: &[(&str, &[usize])], value: f32) -> Scratch {
    let copy = Scratch::with_copy_of("adapters/llama3");
    let file = fs::read(copy.join(WEIGHTS)).unwrap();
    let (header, data) = file[8..].split_at(u64::from_le_bytes(file[..8].try_into().unwrap()) as _);
    let (mut header, mut data) = (
        serde_json::from_slice::<Value>(header).unwrap(),
        data.to_vec(),
    );
    for (name, shape) in tensors {
        let start = data.len();
        data.extend(value.to_le_bytes().repeat(shape.iter().product()));
        header[format!("base_model.model.{name}")] =
            json!({ "dtype": "F32", "shape": shape, "data_offsets": [start, data.len()] });
    }
    let header = header.to_string().into_bytes();
    copy.write(
        WEIGHTS,
        [&(header.len() as u64).to_le_bytes()[..], &header, &data].concat(),
    );
    copy
}

fn with_pair(module: &str, [a, b]: [&[usize]; 2], value: f32) -> Scratch {
    let names = ["A", "B"].map(|half| format!("{module}.lora_{half}.weight"));
    with_more(&[(&names[0], a), (&names[1], b)], value)
}

#[test]
fn so_is_a_tensor() {
    let fails = |copy: Scratch, code, phrases: &[&str]| {
        run_with("llama3", copy.path()).fails(code, &[&[WEIGHTS], phrases].concat());
    };
    let (unsupported, invalid) = ("model_unsupported", "model_invalid");
    for (name, code, phrase) in [
        (
            "model.embed_tokens.lora_embedding_A",
            unsupported,
            "embeddings",
        ),
        (
            "lm_head.base_layer.weight",
            unsupported,
            "save_embedding_layers",
        ),
        ("model.layers.0.self_attn.q_proj.bias", unsupported, "Merge"),
        (
            "lm_head.lora_A.weight",
            invalid,
            "lora_B.weight` is missing",
        ),
    ] {
        fails(with_more(&[(name, &[2, 32])], 1.0), code, &[phrase]);
    }
    let head = |shapes, value| with_pair("lm_head", shapes, value);
    fails(head([&[2, 32], &[320, 3]], 1.0), invalid, &["[320, 3]"]);
    fails(head([&[1025, 1], &[1, 1025]], 1.0), unsupported, &["rank"]);
    fails(
        head([&[2, 32], &[320, 2]], f32::NAN),
        invalid,
        &["lm_head.lora_A", "NaN"],
    );
    let tower = |value| with_pair("model.vision_tower.q_proj", [&[2, 8], &[8, 2]], value);
    fails(tower(1.0), unsupported, &["image encoder"]);
    run_with("llama3", tower(0.0).path()).succeeds();
    let expert = with_pair(
        "model.layers.0.block_sparse_moe.experts.1.w3",
        [&[2, 32], &[12, 2]],
        1.0,
    );
    run_with("mixtral", expert.path()).fails(unsupported, &["experts.1.w3", "an expert's"]);
}

#[test]
fn what_is_no_adapter_of_this_model_says_why() {
    let shapes = ["another model", "mlp.down_proj", "[32, 64]", "[32, 32]"];
    run_with("gemma4", &adapter("llama3")).fails("invalid_request", &shapes);
    run_with("llama3", &adapter("lfm2")).fails("invalid_request", &["has no matrix"]);
    run_with("llama3", &adapter("phi3.gguf")).fails("invalid_request", &["\"phi3\""]);
    run_with("llama3", &base("llama3.gguf")).fails("invalid_request", &["no LoRA adapter"]);
    run_with("llama3", &base("llama3")).fails("model_not_found", &[CONFIG]);
    run_with("bert", &adapter("llama3")).fails("model_unsupported", &["write text"]);
    let absurd = Scratch::with_copy_of("adapters/llama3");
    absurd.edit_json(CONFIG, |config| config["lora_alpha"] = 1e30.into());
    run_with("llama3", absurd.path()).fails("model_invalid", &["alpha"]);

    let mut engine = engine(&base("llama3"), &named(&["llama3", PATTERNS]), &on_cpu);
    let unknown = reply(&mut engine, &json!({ "prompt": "a", "adapter": "lama3" })).unwrap_err();
    let message =
        "adapter: there is no such adapter: the model was loaded with llama3, llama3-patterns";
    assert_eq!(unknown.to_string(), message);
}
