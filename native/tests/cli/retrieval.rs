//! Embedders, rerankers and classifiers against sentence-transformers and transformers' pipeline.
//!
//! `tests/reference/make_retrieval.py` made the tiny models and their records, and
//! `record_retrieval.py` those of the real ones, which `cargo xtask test --only retrieval` runs.

use std::fs;
use std::path::{Path, PathBuf};

use pollster::block_on;
use serde_json::{Value, json};
use tokenrail_engine::{BatchRequest, Engine, LoadOptions, Result};

use crate::families::{Create, backends};
use crate::logits::{on_cpu, open};
use crate::support::{Program, Scratch, convert, fixture, gpu, provided, take_turn, tokenrail};

fn path(name: &str) -> PathBuf {
    fixture(&format!("retrieval/{name}"))
}

fn record(name: &str) -> Value {
    serde_json::from_slice(&fs::read(path(&format!("{name}.json"))).unwrap()).unwrap()
}

fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

fn engine(file: &Path, create: Create<'_>) -> Engine {
    // llama.cpp's converter leaves out the length that a model was tuned for.
    let options = LoadOptions {
        context: (file.is_file() && file.starts_with(path(""))).then_some(140),
        ..LoadOptions::default()
    };
    let (model, backend) = open(file, &options, create);
    Engine::new(model, backend).unwrap()
}

fn results(engine: &mut Engine, request: &Value, texts: &Value) -> Result<Value> {
    let mut request = request.clone();
    (request["texts"], request["truncate"]) = (texts.clone(), true.into());
    let mut batch = engine.start_batch(&BatchRequest::from_json(&request.to_string())?)?;
    while !batch.is_done() {
        block_on(engine.advance_batch(&mut batch))?;
    }
    Ok(json!(batch.results))
}

/// The largest difference between two numbers in the same place. Any other difference is infinite,
/// and so is that of an index.
fn distance(ours: &Value, expected: &Value) -> f64 {
    match (ours, expected) {
        (Value::Array(ours), Value::Array(expected)) if ours.len() == expected.len() => {
            let each = ours.iter().zip(expected).map(|(a, b)| distance(a, b));
            each.fold(0.0, f64::max)
        }
        (Value::Object(own), Value::Object(_)) if own.len() == 2 => {
            let is_same = ["index", "label"]
                .iter()
                .all(|key| ours[key] == expected[key]);
            match is_same {
                true => distance(&ours["score"], &expected["score"]),
                false => f64::INFINITY,
            }
        }
        (Value::Number(a), Value::Number(b)) => (a.as_f64().unwrap() - b.as_f64().unwrap()).abs(),
        _ => f64::INFINITY,
    }
}

/// How far a model is from the first `cases` of a record.
fn error(engine: &mut Engine, record: &Value, cases: usize) -> f64 {
    let each = list(&record["cases"]).iter().take(cases).map(|case| {
        let ours = results(engine, &case["request"], &record["texts"]).unwrap();
        distance(&ours, &case["results"])
    });
    each.reduce(f64::max).unwrap()
}

/// `in_theirs` of the record's cases hold for the file from llama.cpp's converter.
fn check(name: &str, in_theirs: usize) {
    let (record, gpu, scratch) = (record(name), gpu(), Scratch::new());
    let backends = backends(gpu.as_ref());
    for (place, create, tolerance) in &backends {
        // The emulated GPUs are slow, and later cases differ only in their tokens.
        let cases = if place.starts_with("the ") { 9 } else { 2 };
        let error = error(&mut engine(&path(name), create), &record, cases);
        assert!(error <= f64::from(*tolerance), "on {place}: off by {error}");
    }
    let mut files = Vec::new();
    files.extend((in_theirs > 0).then(|| (path(&format!("{name}.gguf")), in_theirs)));
    files.extend((name != "mpnet").then(|| (scratch.convert(&path(name), "F32"), 9)));
    for (file, cases) in files {
        let error = error(&mut engine(&file, &on_cpu), &record, cases);
        assert!(error <= 1e-3, "{file:?}: off by {error}");
    }
}

#[test]
fn a_bert_ranks_pairs_with_their_token_types() {
    check("bert_reranker", 0);
}

#[test]
fn a_roberta_classifies() {
    check("roberta_classifier", 1);
}

#[test]
fn an_xlm_roberta_ranks() {
    check("xlm_roberta_reranker", 3);
}

#[test]
fn an_xlm_roberta_embeds_with_its_prompts_and_dense_module() {
    check("xlm_roberta", 0);
}

#[test]
fn mpnet_embeds() {
    check("mpnet", 0);
}

#[test]
fn qwen3_embeds_by_its_last_token() {
    check("qwen3_embedding", 1);
}

#[test]
fn gemma_embeds_with_windows_on_both_sides() {
    check("embedding_gemma", 1);
}

#[test]
fn a_wrong_setting_is_noticed() {
    let identity = json!({ "activation_fn": "torch.nn.modules.linear.Identity" });
    for (name, key, value) in [
        ("embedding_gemma", "sliding_window", json!(22)),
        (
            "embedding_gemma",
            "use_bidirectional_attention",
            json!(false),
        ),
        ("roberta_classifier", "pad_token_id", json!(0)),
        ("roberta_classifier", "problem_type", json!("regression")),
        (
            "roberta_classifier",
            "problem_type",
            json!("multi_label_classification"),
        ),
        ("xlm_roberta_reranker", "sentence_transformers", identity),
    ] {
        let copy = Scratch::with_copy_of(&format!("retrieval/{name}"));
        copy.edit_json("config.json", |config| config[key] = value);
        let error = error(&mut engine(copy.path(), &on_cpu), &record(name), 2);
        assert!(error > 0.01, "{name} with another {key}: off by {error}");
    }
}

fn command(verb: &str, model: &Path) -> Program {
    (tokenrail(verb).words("--backend cpu --threads 1")).arg(model)
}

fn lines(program: Program) -> Vec<Value> {
    let printed = program.succeeds().stdout;
    let parse = |line| serde_json::from_str(line).unwrap();
    printed.lines().map(parse).collect()
}

#[test]
fn the_commands_print_a_result_to_a_line() {
    let run = |verb, name, case: usize, first: Option<&str>| {
        let record = record(name);
        let texts = list(&record["texts"]).iter().map(|it| it.as_str().unwrap());
        let program = first
            .into_iter()
            .fold(command(verb, &path(name)), Program::arg);
        let ours = lines(program.stdin(texts.collect::<Vec<_>>().join("\n")));
        (ours, record["cases"][case]["results"].clone(), record)
    };
    let verb = "embed --truncate --prompt query --dimensions 10";
    let (ours, expected, _) = run(verb, "qwen3_embedding", 1, None);
    assert!(distance(&ours.into(), &expected) < 1e-3);
    let (ours, expected, _) = run("classify --truncate", "roberta_classifier", 0, None);
    assert!(distance(&ours.into(), &expected) < 1e-3);
    let query = Some("When does the boat go?");
    let (mut ours, expected, record) = run("rerank --truncate --top 2", "bert_reranker", 1, query);
    for each in &mut ours {
        let document = each.as_object_mut().unwrap().remove("document").unwrap();
        assert_eq!(
            document,
            record["texts"][each["index"].as_u64().unwrap() as usize]
        );
    }
    assert!(distance(&ours.into(), &list(&expected)[..2].into()) < 1e-3);
}

#[test]
fn what_a_model_can_not_do_is_refused() {
    let long = "cod ".repeat(200);
    for (verb, name, phrase) in [
        ("embed", "bert_reranker", "Use `rerank` or `classify`"),
        ("rerank", "mpnet", "Use `embed`"),
        ("classify", "mpnet", "Use `embed`"),
        ("rerank", "roberta_classifier", "one label, not 3"),
        ("rerank --top 0", "bert_reranker", "top"),
        ("embed --dimensions 0", "mpnet", "1 to 32"),
        ("embed --dimensions 25", "xlm_roberta", "1 to 24"),
        (
            "embed --prompt code",
            "xlm_roberta",
            "query, document, topic",
        ),
        (
            "embed --prompt query",
            "qwen3_embedding.gguf",
            "lost the model's prompts",
        ),
    ] {
        (command(verb, &path(name)).words("a b")).fails("invalid_request", &[phrase]);
    }
    let reranker = || command("rerank", &path("bert_reranker"));
    (reranker().words("a b").arg(&long)).fails("context_exceeded", &["documents[1]", "reads 140"]);
    // There is no room for even the tokens round a pair.
    (reranker().words("a b --truncate --context 2")).fails("context_exceeded", &["reads 2"]);
    (command("rerank", &path("bert_reranker.gguf")).words("a b"))
        .fails("model_unsupported", &["cls.weight"]);
    convert(&path("mpnet"), &Scratch::new().join("it.gguf"), "F32")
        .fails("model_unsupported", &["GGUF has no way"]);
}

#[test]
fn a_setting_that_would_change_a_result_is_refused() {
    let (dense, pooling) = ("2_Dense/config.json", "1_Pooling/config.json");
    let reading = "sentence_bert_config.json";
    for (name, file, key, value) in [
        (
            "embedding_gemma",
            dense,
            "activation_function",
            json!("Tanh"),
        ),
        ("embedding_gemma", dense, "use_residual", json!(true)),
        ("embedding_gemma", pooling, "include_prompt", json!(false)),
        ("xlm_roberta", dense, "activation_function", json!("ReLU")),
        (
            "qwen3_embedding",
            reading,
            "modality_config",
            json!({"text": {}, "message": {}}),
        ),
        ("mpnet", reading, "transformer_task", json!("fill-mask")),
        ("mpnet", reading, "query_length", json!(32)),
        (
            "mpnet",
            "config.json",
            "relative_attention_num_buckets",
            json!(16),
        ),
        (
            "bert_reranker",
            "config.json",
            "sbert_ce_default_activation_function",
            json!("Tanh"),
        ),
    ] {
        let copy = Scratch::with_copy_of(&format!("retrieval/{name}"));
        copy.edit_json(file, |config| config[key] = value);
        (command("embed", copy.path()).arg("a")).fails("model_unsupported", &[file, key]);
    }
}

#[test]
fn a_folder_can_shorten_its_vectors_and_so_does_its_gguf() {
    let copy = Scratch::with_copy_of("retrieval/xlm_roberta");
    copy.edit_json("config_sentence_transformers.json", |config| {
        config["truncate_dim"] = 8.into()
    });
    let expected = lines(command("embed --dimensions 8", &path("xlm_roberta")).arg("cod"));
    for file in [copy.path().to_owned(), copy.convert(copy.path(), "F32")] {
        assert_eq!(lines(command("embed", &file).arg("cod")), expected);
    }
}

#[test]
fn an_older_gguf_that_does_not_say_which_tokens_to_add_is_right_or_refused() {
    let scratch = Scratch::new();
    let older = |name: &str| {
        let mut bytes = fs::read(path(name)).unwrap();
        for key in [b"ggml.add_bos_token", b"ggml.add_eos_token"] {
            if let Some(at) = bytes.windows(key.len()).position(|it| it == key) {
                bytes[at] = b'x';
            }
        }
        assert_ne!(bytes, fs::read(path(name)).unwrap());
        fs::write(scratch.join(name), bytes).unwrap();
        scratch.join(name)
    };
    let ranked = |file: &Path| lines(command("rerank", file).words("cod fleet"));
    let name = "xlm_roberta_reranker.gguf";
    assert_eq!(ranked(&older(name)), ranked(&path(name)));
    (command("embed", &older("qwen3_embedding.gguf")).arg("cod"))
        .fails("model_unsupported", &["add_eos_token"]);
}

/// Holds the binary, with no options but for the back end, to a real model's record.
fn check_real(variable: &str, name: &str) {
    let Some(model) = provided(variable) else {
        return;
    };
    let (record, _turn) = (record(name), take_turn());
    let texts = || list(&record["texts"]).iter().map(|it| it.as_str().unwrap());
    for case in list(&record["cases"]) {
        let (request, expected) = (&case["request"], &case["results"]);
        let program = tokenrail(request["task"].as_str().unwrap());
        let program = program.words("--truncate --backend cpu").arg(&model);
        let query = request["query"].as_str();
        let mut ours = lines(query.into_iter().chain(texts()).fold(program, Program::arg));
        assert_eq!(ours.len(), list(expected).len());
        if query.is_some() {
            (ours.iter_mut()).for_each(|it| drop(it.as_object_mut().unwrap().remove("document")));
            let error = distance(&ours.into(), expected);
            println!("{name}: scores are off by at most {error:.5}");
            assert!(error < 0.01, "{query:?}");
            continue;
        }
        let dot = |a: &Value, b: &Value| {
            let pairs = list(a).iter().zip(list(b));
            (pairs.map(|(a, b)| a.as_f64().unwrap() * b.as_f64().unwrap())).sum::<f64>()
        };
        for ((a, b), text) in ours.iter().zip(list(expected)).zip(texts()) {
            let cosine = dot(a, b) / (dot(a, a) * dot(b, b)).sqrt();
            println!("{name}: a cosine of {cosine:.6}");
            assert!(list(a).len() == list(b).len() && cosine > 0.999, "{text}");
        }
    }
}

#[test]
#[ignore = "downloads 0.5 GB"]
fn multilingual_minilm_has_the_embeddings_of_sentence_transformers() {
    check_real("MULTILINGUAL", "paraphrase-multilingual-MiniLM-L12-v2");
}

#[test]
#[ignore = "downloads 0.4 GB"]
fn all_mpnet_has_the_embeddings_of_sentence_transformers() {
    check_real("MPNET", "all-mpnet-base-v2");
}

#[test]
#[ignore = "downloads 0.1 GB"]
fn the_minilm_reranker_has_the_scores_of_sentence_transformers() {
    check_real("RERANKER", "ms-marco-MiniLM-L6-v2");
}
