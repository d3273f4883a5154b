//! The binary on SmolLM2-135M-Instruct, beside llama.cpp.

use std::path::{Path, PathBuf};
use std::sync::MutexGuard;

use serde_json::{Value, json};
use tokenrail_test_support::Data;

use crate::measuring::perplexity_ratio;
use crate::records::{REAL, Record};
use crate::support::{Program, Scratch, fixture, gpu, isolated, provided, script, take_turn};

struct Setup {
    model: PathBuf,
    binary: PathBuf,
    scratch: Scratch,
    _turn: MutexGuard<'static, ()>,
}

impl Setup {
    fn new() -> Option<Self> {
        Some(Self {
            model: provided("MODEL")?,
            binary: provided("BINARY")?,
            scratch: Scratch::new(),
            _turn: take_turn(),
        })
    }

    fn tokenrail(&self, words: &str, model: &Path) -> Program {
        isolated(&self.binary).words(words).arg(model)
    }

    fn convert(&self, format: &str) -> PathBuf {
        let out = self.scratch.join(&format!("{format}.gguf"));
        let convert = self.tokenrail("convert", &self.model).arg(&out);
        convert.arg("--type").arg(format).succeeds();
        out
    }

    /// The results of these requests on one engine.
    fn results(&self, requests: impl Iterator<Item = Value>) -> Vec<Value> {
        let lines: String = requests.map(|request| format!("{request}\n")).collect();
        let bench = self.tokenrail("bench --backend cpu", &self.model);
        let file = self.scratch.write("requests.jsonl", lines);
        let printed = bench.arg("--requests").arg(file).succeeds().stdout;
        let result = |line| serde_json::from_str::<Value>(line).unwrap()["result"].take();
        printed.lines().map(result).collect()
    }

    /// The safetensors, and the Q8_0 and Q4_0 files that llama.cpp makes of them.
    fn with_quantised(&self) -> Option<[PathBuf; 3]> {
        let quantize = provided("LLAMA")?.join("llama-quantize");
        let float = self.convert("BF16");
        let [q8_0, q4_0] = ["Q8_0", "Q4_0"].map(|format| {
            let out = self.scratch.join(&format!("llama-{format}.gguf"));
            isolated(&quantize)
                .arg(&float)
                .arg(&out)
                .arg(format)
                .succeeds();
            out
        });
        Some([self.model.clone(), q8_0, q4_0])
    }
}

#[test]
fn greedy_replies_are_those_of_transformers() {
    let Some(setup) = Setup::new() else { return };
    for model in [setup.model.clone(), setup.convert("BF16")] {
        for case in Record::of(REAL).cases {
            case.check(setup.tokenrail("run --backend cpu", &model));
        }
    }
}

#[test]
fn llama_cpp_runs_what_convert_writes() {
    let Some(setup) = Setup::new() else { return };
    let Some(llama) = provided("LLAMA") else {
        return;
    };
    let case = Record::of(REAL).cases.swap_remove(1);
    let reply = |format, tokens: usize| {
        let simple = isolated(llama.join("llama-simple")).arg("-m");
        let simple = simple
            .arg(setup.convert(format))
            .words(&format!("-ngl 0 -n {tokens}"));
        let printed = simple.arg(case.chatml()).succeeds().stdout;
        printed.strip_prefix(&case.chatml()).unwrap().to_owned()
    };
    for format in ["F16", "Q8_0"] {
        assert_eq!(reply(format, 32).trim_end(), case.greedy_text, "{format}");
    }
    // Four bits change the wording, but not the subject.
    let coarse = reply("Q4_0", 16);
    assert!(coarse.to_lowercase().contains("python"), "{coarse}");
}

/// The file holds Q8_0, Q5_0, Q4_K and Q6_K.
#[test]
fn a_q4_k_m_file_has_the_perplexity_that_it_has_in_llama_cpp() {
    let Some(setup) = Setup::new() else { return };
    let Some(llama) = provided("LLAMA") else {
        return;
    };
    let model = setup.scratch.join("Q4_K_M.gguf");
    let quantize = isolated(llama.join("llama-quantize")).arg(setup.convert("BF16"));
    quantize.arg(&model).arg("Q4_K_M").succeeds();
    let ours = isolated(&setup.binary).arg("perplexity");
    // Over so few tokens, the two sides' rounding of activations doesn't average out.
    let ratio = perplexity_ratio(ours, &llama, &model, 128);
    assert!((ratio - 1.0).abs() < 0.03, "{ratio}");
}

/// Runs the last `count` of the safetensors, Q8_0 and Q4_0.
fn check_tool_calls(backend: &str, count: usize) {
    let Some(setup) = Setup::new() else { return };
    let Some(python) = provided("PYTHON") else {
        return;
    };
    let tools = fixture("tools.json");
    for model in setup
        .with_quantised()
        .into_iter()
        .flatten()
        .rev()
        .take(count)
    {
        let run = setup.tokenrail(
            "run --json --max-tokens 100 --tool-choice get_weather",
            &model,
        );
        let run = run
            .arg("What is the weather in Paris?")
            .arg("--tools")
            .arg(&tools);
        let printed = run.arg("--backend").arg(backend).succeeds();
        let result = printed.json();
        assert_eq!(result["finishReason"], "tool_calls", "{model:?}: {result}");
        assert_eq!(
            result["toolCalls"][0]["arguments"]["city"], "Paris",
            "{model:?}"
        );
        let validate = script(&python, "validate_call.py").arg(&tools);
        validate.stdin(printed.stdout).succeeds();
    }
}

#[test]
fn tool_calls_on_the_cpu_are_valid() {
    check_tool_calls("cpu", 3);
}

#[test]
#[ignore = "takes a minute on a software adapter; `cargo xtask test --only variants` runs it"]
fn tool_calls_on_wgpu_are_valid() {
    if gpu().is_some() {
        // The Q4_0 file has Q8_0 in it too, and the safetensors' logits have a test of their own.
        check_tool_calls("wgpu", 1);
    }
}

#[test]
fn a_formula_ends_as_a_valid_expression_with_every_seed() {
    let Some(setup) = Setup::new() else { return };
    let Some(python) = provided("PYTHON") else {
        return;
    };
    let formula = std::fs::read(fixture("formula.json")).unwrap();
    let formula: Value = serde_json::from_slice(&formula).unwrap();
    let results = setup.results((0..20).map(|seed| {
        let mut request = formula.clone();
        request["seed"] = json!(seed);
        request
    }));
    let texts: Vec<&Value> = results.iter().map(|result| &result["text"]).collect();
    assert_eq!(texts.len(), 20);
    let job = json!({ "lark": formula["lark"], "texts": texts });
    script(&python, "parse_texts.py")
        .stdin(job.to_string())
        .succeeds();
}

#[test]
fn a_runaway_argument_gives_a_whole_flagged_call() {
    let Some(data) = Data::provided() else { return };
    let Some(setup) = Setup::new() else { return };
    let cases = data.read("bfcl.jsonl");
    let case = cases
        .lines()
        .find(|line| line.contains(r#""simple_java_47""#));
    let case: Value = serde_json::from_str(case.unwrap()).unwrap();
    let name = &case["functions"][0]["name"];
    let request =
        json!({ "messages": case["messages"], "tools": case["functions"], "toolChoice": name });
    // Left alone, this model just copies the sample. It runs away once it has to go beyond that.
    let mut longer = request.clone();
    longer["tools"][0]["parameters"]["properties"]["value"]["minLength"] = json!(128);
    let results = setup.results([request, longer].into_iter());
    for (result, list) in results.iter().zip(["toolCalls", "forcedCalls"]) {
        let arguments = &result[list][0]["arguments"];
        assert!(
            arguments["name"].is_string() && arguments["value"].is_string(),
            "{result}"
        );
        assert!(result["usage"]["completionTokens"].as_u64().unwrap() <= 600);
    }
    assert_eq!(results[1]["finishReason"], "loop");
    assert_eq!(results[1]["forced"], json!(["/0/arguments/value"]));
}

#[test]
#[cfg(unix)]
fn peak_memory_is_little_more_than_the_weights_and_the_cache() {
    const CONTEXT: u64 = 512;
    // Keys and values of 30 layers, each 3 heads of 64 values at 2 bytes.
    const CACHE: u64 = CONTEXT * 2 * 30 * 3 * 64 * 2;
    let Some(setup) = Setup::new() else { return };
    let Some(python) = provided("PYTHON") else {
        return;
    };
    let size = |file: &Path| file.metadata().unwrap().len();
    let q4_0 = setup.convert("Q4_0");
    for (model, flags, weights) in [
        (
            &setup.model,
            "",
            size(&setup.model.join("model.safetensors")),
        ),
        (&setup.model, "--quantize Q4_0", size(&q4_0)),
        (&q4_0, "", size(&q4_0)),
    ] {
        let run = setup.tokenrail(
            "run --backend cpu --tool-choice required --max-tokens 40",
            model,
        );
        let run = run.arg("What is the weather in Paris?").words(flags);
        let run = run
            .words(&format!("--context {CONTEXT} --tools"))
            .arg(fixture("tools.json"));
        let peak = script(&python, "peak_memory.py").around(&run).succeeds();
        let peak = peak.json().as_u64().unwrap();
        let bound = weights + weights / 4 + CACHE + 100_000_000;
        println!("{model:?} {flags}: {peak} bytes at peak, of {bound} allowed");
        assert!(
            (weights..=bound).contains(&peak),
            "{model:?} {flags}: {peak} of {bound}"
        );
    }
}
