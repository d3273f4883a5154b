//! `bench`, `bandwidth` and `perplexity`.

use std::path::Path;

use crate::support::{Program, Scratch, TINY, fixture, isolated, provided, tokenrail};

#[test]
fn bench_reports_speeds_and_sizes() {
    let bench = |flags| {
        tokenrail("bench --backend cpu --rounds 2")
            .arg(fixture(TINY))
            .words(flags)
    };
    let report = bench("--prompt 150 --generate 8 --json").succeeds().json();
    for phase in ["prefill", "decode"] {
        let round = |index| report[format!("{phase}Rounds")][index].as_f64().unwrap();
        assert!(round(0) > 0.0 && round(1) > 0.0);
        assert_eq!(
            report[format!("{phase}TokensPerSecond")],
            (round(0) + round(1)) / 2.0
        );
    }
    // BF16 embeddings and two layers of matrices, and five norms as F32.
    let matrices = 96 * (480 + 2 * (2 * 96 + 2 * 32 + 3 * 160));
    assert_eq!(report["weightBytes"], 2 * matrices + 4 * 5 * 96);
    assert!(report["cacheBytes"].as_u64().unwrap() >= 150 * 2 * 2 * 32 * 2);
    assert!(cfg!(windows) || report["peakMemoryBytes"].as_u64().unwrap() > 1 << 20);

    let table = bench("--prompt 0 --generate 4").succeeds().stdout;
    assert!(
        table.contains("decode") && !table.contains("prefill"),
        "{table}"
    );
}

#[test]
fn bench_times_each_op_at_depth() {
    let bench = tokenrail("bench --backend cpu --rounds 1 --ops --json").arg(fixture(TINY));
    let report = bench
        .words("--depth 100 --prompt 0 --generate 6")
        .succeeds()
        .json();
    let ops = report["decodeOps"].as_array().unwrap();
    let down = ops
        .iter()
        .find(|op| op["op"] == "linear_add 96x160 BF16")
        .unwrap();
    assert_eq!(
        (&down["calls"], &down["matrixBytes"]),
        (&12.into(), &(96 * 160 * 2).into())
    );
    assert!(ops.iter().all(|op| op["seconds"].as_f64().unwrap() > 0.0));
    // Every matrix, and 103 slots of two layers' keys and values: two heads of 16, with a scale.
    let matrices = 96 * (480 + 2 * (2 * 96 + 2 * 32 + 3 * 160));
    assert_eq!(
        report["decodeBytesPerToken"],
        2 * matrices + 103 * 2 * 2 * 2 * (2 * 16 + 4)
    );
}

#[test]
fn bench_makes_a_model_of_a_real_shape() {
    let bench =
        |flags| tokenrail("bench --backend cpu --rounds 1 --prompt 4 --generate 2").words(flags);
    let table = bench("--synthetic 135m").succeeds().stdout;
    // What llama-quantize puts in this model's Q4_K_M file.
    for op in [
        "49152x576 Q8_0",
        "3072x576 Q5_0",
        "576x1536 Q4_K",
        "576x1536 Q6_K",
    ] {
        assert!(table.contains(op), "{table}");
    }
    assert!(bench("--synthetic 2B").exits(2).stderr.contains("1.7B"));
    bench("--synthetic 8B model.gguf").exits(2);
    bench("").exits(2);
    bench("--synthetic 135M --rows 500").fails("invalid_request", &["--rows"]);
}

#[test]
fn bandwidth_is_that_of_some_real_memory() {
    let report = tokenrail("bandwidth --json --threads 1").succeeds().json();
    // Reads that were optimised away, or that all met one page of zeros, would be faster.
    assert!(
        (1e7..2e11).contains(&report["bytesPerSecond"].as_f64().unwrap()),
        "{report}"
    );
}

/// Our perplexity over llama.cpp's, on two chunks of English. `ours` is a `tokenrail perplexity`.
pub fn perplexity_ratio(ours: Program, llama: &Path, model: &Path, context: u64) -> f64 {
    let text = fixture("../../LICENSE-APACHE");
    let flags = format!("--backend cpu --json --chunks 2 --context {context}");
    let ours = ours.arg(model).arg(&text).words(&flags).succeeds().json();
    assert_eq!(ours["scoredTokens"], context - 2);

    let theirs = isolated(llama.join("llama-perplexity"))
        .arg("-m")
        .arg(model)
        .arg("-f")
        .arg(text);
    let flags = format!("-ngl 0 -t 2 --no-warmup --chunks 2 -c {context} -b {context}");
    let printed = theirs.words(&flags).succeeds().stdout;
    let last = printed
        .split_once("[2]")
        .unwrap()
        .1
        .split(',')
        .next()
        .unwrap();
    ours["perplexity"].as_f64().unwrap() / last.parse::<f64>().unwrap()
}

#[test]
fn perplexity_scores_the_tokens_that_llama_cpp_does() {
    let Some(llama) = provided("LLAMA") else {
        return;
    };
    let scratch = Scratch::new();
    let model = scratch.convert(&fixture(TINY), "F32");
    let ratio = perplexity_ratio(tokenrail("perplexity"), &llama, &model, 64);
    assert!((ratio - 1.0).abs() < 0.003, "{ratio}");
}

#[test]
fn perplexity_needs_a_whole_chunk() {
    let scratch = Scratch::new();
    let perplexity = tokenrail("perplexity --backend cpu --context 64").arg(fixture(TINY));
    let perplexity = perplexity.arg(scratch.write("short.txt", "Too short."));
    perplexity.fails("invalid_request", &["short.txt", "a chunk takes 64"]);
}
