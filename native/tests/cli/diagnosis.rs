//! Logits that are not finite are explained, and `tokenrail trace` shows every op.

use serde_json::{Value, json};
use tokenrail_engine::{Code, Error};
use tokenrail_webgpu::sabotage::Narrowing;

use crate::engines::{digits, load, reply, uncached};
use crate::logits::{on_cpu, on_gpu};
use crate::outliers::{overflowing_in, with_outliers};
use crate::support::{TINY, fixture, gpu, isolated, provided, take_turn, tokenrail};

fn backends() -> Vec<&'static str> {
    ["cpu"].into_iter().chain(gpu().map(|_| "wgpu")).collect()
}

fn prompt(tokens: usize) -> Value {
    json!({ "prompt": digits(tokens, tokens as u64), "maxTokens": 4 })
}

#[track_caller]
fn assert_explains(error: &Error, phrases: &[&str]) {
    assert_eq!(error.code(), Code::NonFiniteLogits, "{error}");
    for phrase in phrases {
        assert!(
            error.to_string().contains(phrase),
            "no `{phrase}` in: {error}"
        );
    }
}

#[test]
fn an_overflow_in_the_batched_kernel_is_an_error_that_names_it_and_never_a_token() {
    let Some(gpu) = gpu() else { return };
    let model = with_outliers(false);
    let expected = reply(&mut load(&fixture(TINY), on_cpu), &prompt(10)).unwrap();
    // Only the gated product has 160 rows.
    let narrowed = gpu.narrowing(Narrowing::ManyRowsOfHeight(160));
    let mut engine = load(model.path(), on_gpu(&narrowed));
    // The second prompt's last step is short and sound. The fault is two steps before its logits.
    for (tokens, batch) in [(40, "batch of 40,"), (260, "batch of 128,")] {
        assert_eq!(uncached(reply(&mut engine, &prompt(10)).unwrap()), expected);
        let error = reply(&mut engine, &prompt(tokens)).unwrap_err();
        let place = "layer 0, op gated_linear (`model.layers.0.post_attention_layernorm.weight`";
        assert_explains(
            &error,
            &[place, batch, "disagrees", "a kernel or the driver"],
        );
    }
    assert_eq!(reply(&mut engine, &prompt(10)).unwrap(), expected);
}

#[test]
fn a_model_that_overflows_is_blamed_on_every_back_end() {
    for layer in [0, 1] {
        let model = overflowing_in(layer);
        let place = format!("layer {layer}, op linear_add (`model.layers.{layer}.mlp.down_proj");
        for backend in backends() {
            let run = tokenrail("run --raw --backend")
                .arg(backend)
                .arg(model.path());
            let phrases = [&place, "reference agrees", "the model is at fault"];
            let printed = run.arg(digits(140, 1)).fails("non_finite_logits", &phrases);
            assert_eq!(printed.stdout, "");
        }
    }
}

#[test]
fn with_its_files_gone_the_op_is_named_and_nobody_is_blamed() {
    let model = overflowing_in(0);
    let mut engine = load(model.path(), on_cpu);
    model.write("model.safetensors", "");
    let error = reply(&mut engine, &prompt(3)).unwrap_err();
    assert_explains(&error, &["layer 0, op linear_add", "could not check it"]);
}

#[test]
fn a_trace_has_each_ops_statistics_and_the_references_verdict() {
    let (plain, huge) = (fixture(TINY), with_outliers(false));
    for backend in backends() {
        let [plain, huge] = [&plain, huge.path()].map(|model| {
            let trace = tokenrail("trace --json --raw --backend")
                .arg(backend)
                .arg(model);
            trace.arg(digits(140, 1)).succeeds().json()
        });
        assert_eq!((&huge["steps"], &huge["tokens"]), (&json!(3), &json!(141)));
        assert_eq!(huge.get("fault"), None);
        let ops = huge["ops"].as_array().unwrap();
        assert_eq!(ops.len(), 1 + 2 * 6 + 2);
        assert!(
            ops.iter()
                .all(|op| op["agrees"] == true && op["nonFinite"] == 0)
        );
        assert_eq!(ops[11]["op"], "gated_linear");
        assert_eq!(ops[11]["layer"], 1);
        assert_eq!(ops[11]["weights"][2], "model.layers.1.mlp.up_proj.weight");
        // The generator drew this table from a normal distribution of that width.
        assert!((plain["ops"][0]["rms"].as_f64().unwrap() - 0.25).abs() < 0.02);
        for statistic in ["min", "max", "rms"] {
            let [plain, huge] = [&plain, &huge].map(|t| t["ops"][11][statistic].as_f64().unwrap());
            assert!(huge.abs() > 1e5 && (huge / plain / 2f64.powi(18) - 1.0).abs() < 1e-3);
        }
    }
}

#[test]
fn a_traces_table_ends_at_the_fault() {
    let model = overflowing_in(1);
    let trace = tokenrail("trace --backend cpu").arg(model.path());
    let printed = trace.arg("Hello").succeeds().stdout;
    let (table, verdict) = printed.split_once("\n\n").unwrap();
    assert_eq!(table.lines().count(), 1 + 1 + 2 * 6, "{table}");
    assert!(
        verdict.contains("Fault in layer 1, op linear_add"),
        "{verdict}"
    );
}

/// Its first token has activations of tens of thousands, which 8-bit inputs round coarsely.
#[test]
fn the_real_model_raises_no_false_alarm() {
    let (Some(binary), Some(model)) = (provided("BINARY"), provided("MODEL")) else {
        return;
    };
    let _turn = take_turn();
    let trace = isolated(binary).words("trace --json --backend cpu --quantize Q8_0");
    let trace = trace.arg(model).arg("Hello").succeeds().json();
    let ops = trace["ops"].as_array().unwrap();
    assert!(
        ops.iter().all(|op| op["agrees"] == true),
        "{}",
        trace["fault"]
    );
    assert!(ops.iter().any(|op| op["max"].as_f64() > Some(1e4)));
}
