//! `--backend cuda`, on a driver that runs its kernels on the CPU.

use std::fs;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use serde_json::Value;
use tokenrail_cuda::{Cuda, CudaBackend, Options};
use tokenrail_cuda_shim::Shim;
use tokenrail_engine::{Backend, Plan};
use tokenrail_test_support::skip;

use crate::engines::digits;
use crate::outliers::{overflowing_in, with_outliers};
use crate::support::{Program, Scratch, TINY, fixture, tokenrail};

pub fn shim() -> Option<&'static Shim> {
    Shim::load(env!("CARGO_TARGET_TMPDIR"))
}

/// Makes back ends on the shim, in this process.
pub fn on_shim() -> Option<impl Fn(Arc<Plan>) -> Box<dyn Backend>> {
    static CUDA: OnceLock<Cuda> = OnceLock::new();
    let (graphs, cache) = (true, Some(shim()?.folder().join("tokenrail")));
    let cuda = CUDA.get_or_init(|| Cuda::open(&Options { graphs, cache }).unwrap());
    Some(|plan| Box::new(CudaBackend::new(cuda, plan).unwrap()) as Box<dyn Backend>)
}

/// The binary, on the shim.
pub fn on(shim: &Shim, words: &str) -> Program {
    let command = tokenrail(words).env("LD_LIBRARY_PATH", shim.folder());
    command.env("XDG_CACHE_HOME", shim.folder())
}

/// A short reply of the tiny model's, in a quantised format so that it takes the tensor cores.
fn reply(shim: &Shim, flags: &str) -> Program {
    let run = on(shim, "run --raw --max-tokens 6 --quantize Q8_0");
    run.words(flags).arg(fixture(TINY)).arg(digits(40, 1))
}

#[test]
fn auto_chooses_it_and_the_reply_is_the_cpus_with_graphs_or_without() {
    let Some(shim) = shim() else { return };
    let bench = on(shim, "bench --json --rounds 1 --prompt 0 --generate 2");
    assert_eq!(
        bench.arg(fixture(TINY)).succeeds().json()["backend"],
        "cuda"
    );
    let expected = reply(shim, "--backend cpu").succeeds().stdout;
    assert_eq!(reply(shim, "--backend cuda").succeeds().stdout, expected);
    let refusing_graphs = |flags| reply(shim, flags).env("SHIM_GRAPHS", "0");
    refusing_graphs("--backend cuda").fails("backend_failed", &["--no-graphs"]);
    let plain = refusing_graphs("--backend cuda --no-graphs");
    assert_eq!(plain.succeeds().stdout, expected);
}

#[test]
fn auto_leaves_a_machine_that_lacks_something_and_says_what_but_a_named_one_fails() {
    let Some(shim) = shim() else { return };
    let expected = reply(shim, "--backend cpu").succeeds().stdout;
    let unavailable = "backend_unavailable";
    for (setting, value, code, cause) in [
        ("SHIM_DRIVER", "11080", unavailable, "older than CUDA 12"),
        ("SHIM_DEVICES", "0", unavailable, "CUDA_ERROR_NO_DEVICE"),
        ("SHIM_ARCHITECTURE", "61", unavailable, "capability 6.1"),
        ("SHIM_NVRTC", "11", unavailable, "NVRTC 11.4 is too old"),
        (
            "SHIM_NVRTC",
            "13",
            unavailable,
            "the NVIDIA driver runs CUDA 12",
        ),
        (
            "SHIM_BROKEN",
            "1",
            "backend_failed",
            "self-check (linear Q8_0",
        ),
    ] {
        let named = reply(shim, "--backend cuda").env(setting, value);
        assert_eq!(named.fails(code, &[cause]).stdout, "");
        let printed = reply(shim, "").env(setting, value).succeeds();
        let warns = |line: &str| line.starts_with("warning: using") && line.contains(cause);
        assert!(printed.stderr.lines().any(warns), "{printed:?}");
        assert_eq!(printed.stdout, expected);
    }
}

#[test]
fn a_missing_driver_or_nvrtc_is_named() {
    let Some(shim) = shim() else { return };
    if Path::new("/dev/nvidiactl").exists() {
        return skip("this machine has an NVIDIA driver");
    }
    let folder = Scratch::new();
    let selftest = || tokenrail("selftest --backend cuda").env("LD_LIBRARY_PATH", folder.path());
    selftest().fails("backend_unavailable", &["there is no NVIDIA driver"]);
    let auto = reply(shim, "").env("LD_LIBRARY_PATH", folder.path());
    let stderr = auto.succeeds().stderr;
    assert!(
        stderr.starts_with("note: using") && stderr.contains("(cuda: there is no NVIDIA driver"),
        "{stderr}"
    );
    folder.write(
        "libcuda.so",
        fs::read(shim.folder().join("libcuda.so")).unwrap(),
    );
    selftest().fails("backend_unavailable", &["NVRTC, is missing"]);
}

#[test]
fn of_two_nvrtcs_the_newest_that_the_driver_runs_is_taken() {
    let Some(shim) = shim() else { return };
    let folder = Scratch::new();
    let library = |name| fs::read(shim.folder().join(name)).unwrap();
    folder.write("libcuda.so", library("libcuda.so"));
    for name in ["libnvrtc.so.12", "libnvrtc.so.13"] {
        folder.write(name, library("libnvrtc.so"));
    }
    for (driver, taken) in [("12040", "NVRTC 12.4"), ("13000", "NVRTC 13.4")] {
        // No case has that name, so nothing is compiled.
        let selftest = tokenrail("selftest --backend cuda --only nothing");
        let selftest = selftest.env("LD_LIBRARY_PATH", folder.path());
        let selftest = selftest.env("SHIM_NVRTC", "13").env("SHIM_DRIVER", driver);
        let printed = selftest.fails("invalid_request", &[]).stdout;
        assert!(printed.contains(taken), "{printed}");
    }
}

#[test]
fn auto_looks_for_wgpu_first_on_a_card_without_tensor_cores() {
    let Some(shim) = shim() else { return };
    for (name, has_none) in [
        ("NVIDIA GeForce GTX 1660 SUPER", true),
        ("NVIDIA T1000 8GB", true),
        ("Tesla T4", false),
        ("NVIDIA GeForce RTX 2060", false),
    ] {
        let selftest = on(shim, "selftest --only nothing").env("SHIM_NAME", name);
        let stderr = selftest.fails("invalid_request", &[]).stderr;
        assert_eq!(stderr.contains("no tensor cores"), has_none, "{stderr}");
    }
}

#[test]
fn a_gpu_that_is_too_small_is_left_or_refused() {
    let Some(shim) = shim() else { return };
    let small = |flags| reply(shim, flags).env("SHIM_MEBIBYTES", "128");
    small("--backend cuda").fails("out_of_memory", &["fills the GPU"]);
    assert!(small("").succeeds().stderr.contains("using the CPU"));
}

#[test]
fn as_many_layers_as_fit_go_to_the_gpu_or_as_many_as_are_asked_for() {
    let Some(shim) = shim() else { return };
    // Each of its four layers then has a cache of 8 MiB.
    let model = Scratch::with_copy_of("families/smollm3");
    model.edit_json("config.json", |c| {
        c["max_position_embeddings"] = 104_000.into()
    });
    let reply = |flags| {
        let run = on(shim, "run --raw --max-tokens 4 --context 104000").words(flags);
        run.arg(model.path())
            .arg("fleet")
            .env("SHIM_MEBIBYTES", "157")
    };
    let expected = reply("--backend cpu").succeeds().stdout;
    let fitted = reply("--backend cuda").succeeds();
    assert!(
        fitted.stderr.contains("memory for 2 of 4 layers"),
        "{fitted:?}"
    );
    assert_eq!(fitted.stdout, expected);
    assert_eq!(
        reply("--backend cuda --gpu-layers 3").succeeds().stdout,
        expected
    );
    reply("--backend cuda --gpu-layers 4").fails("out_of_memory", &[]);
}

#[test]
fn a_prompt_goes_in_larger_steps_only_when_the_gpu_has_every_layer() {
    let Some(shim) = shim() else { return };
    for (flags, steps) in [("cuda", 1), ("cuda --gpu-layers 1", 2), ("cpu", 2)] {
        let trace = on(shim, "trace --json --raw --max-tokens 1 --backend").words(flags);
        let trace = trace.arg(fixture(TINY)).arg(digits(140, 1));
        let trace = trace.succeeds().json();
        assert!(
            trace["steps"] == steps && trace["fault"].is_null(),
            "{flags}: {trace}"
        );
    }
}

#[test]
fn a_report_runs_on_it() {
    let Some(shim) = shim() else { return };
    let report = on(
        shim,
        "report --synthetic 135M --prompt 0 --generate 1 --rounds 1",
    );
    let printed = report
        .words("--gpu-layers 1 --only blend")
        .succeeds()
        .stdout;
    let (_, own) = printed.split_once("### cuda").unwrap();
    let (own, _) = own.split_once("### metal").unwrap();
    assert!(
        own.contains("cases passed") && own.contains("tokens/s"),
        "{printed}"
    );
}

#[test]
fn a_gpu_that_is_newer_than_nvrtc_gets_the_nearest_architectures_ptx() {
    let Some(shim) = shim() else { return };
    let selftest = on(shim, "selftest --backend cuda --only").arg("linear F32 1x4");
    let printed = selftest.env("SHIM_ARCHITECTURE", "120").succeeds().stdout;
    assert!(printed.contains("sm_120") && printed.ends_with("passed\n"));
}

/// The shim is otherwise a Turing, whose tiles are smaller and whose kernels don't overlap.
#[test]
fn on_hopper_products_attention_and_replays_pass() {
    let Some(shim) = shim() else { return };
    for cases in ["Q8_0", "Q4_K", "Q6_K", "4/2x80", "replay"] {
        let selftest = on(shim, "selftest --backend cuda --only").arg(cases);
        let printed = selftest.env("SHIM_ARCHITECTURE", "90").succeeds().stdout;
        assert!(printed.contains("sm_90") && printed.ends_with("passed\n"));
    }
}

#[test]
fn a_trace_agrees_at_every_op_far_past_f16_and_an_overflow_is_named() {
    let Some(shim) = shim() else { return };
    let (huge, overflowing) = (with_outliers(false), overflowing_in(1));
    let trace = on(shim, "trace --json --raw --backend cuda --quantize Q4_0");
    let trace = trace.arg(huge.path()).arg(digits(40, 1)).succeeds().json();
    let ops = trace["ops"].as_array().unwrap();
    let agrees = |op: &Value| op["agrees"] == true && op["nonFinite"] == 0;
    assert!(ops.len() > 12 && ops.iter().all(agrees), "{trace}");
    assert!(ops.iter().any(|op| op["max"].as_f64() > Some(1e5)));

    let run = on(shim, "run --raw --backend cuda").arg(overflowing.path());
    let phrases = ["layer 1, op linear_add", "the model is at fault"];
    run.arg(digits(40, 1)).fails("non_finite_logits", &phrases);
}
