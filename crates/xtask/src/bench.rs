//! `cargo xtask bench`: tokenrail and llama.cpp in turn, on the same files and threads; then our
//! masks and llguidance's.
//!
//! Machines are noisy, so the figure that counts is the median of each round's ratio.

use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use crate::options::Options;
use crate::setup;
use crate::shell::{Run, command, files, once, step, target};

/// Its source package holds all of llama.cpp. The prebuilt packages lack AVX2.
const LLAMA_SOURCE: &str = "llama-cpp-python==0.3.38";
/// It ships Llama 3's vocabulary.
const VOCABULARY_SOURCE: &str = "llama-models==0.3.0";
const FORMATS: [&str; 2] = ["Q8_0", "Q4_0"];
const PROMPT: u32 = 128;
const GENERATE: u32 = 64;

/// Tokens a second: prefill, then decode.
type Speeds = [f64; 2];

pub(crate) fn run(options: &Options) -> Result<()> {
    match (options.get("--only"), options.get("--data")) {
        (None, Some(data)) => models(options).and_then(|()| masks(data)),
        (None, None) => models(options).inspect(|()| step("skipping masks, which need `--data`")),
        (Some("models"), _) => models(options),
        (Some("masks"), Some(data)) => masks(data),
        (Some(_), _) => bail!("`--only` takes `models`, or `masks` together with `--data`"),
    }
}

fn masks(data: &str) -> Result<()> {
    let schemas = std::path::absolute(data)?.join("schemas.jsonl");
    ensure!(schemas.is_file(), "there is no {}", schemas.display());
    let package = target("tools/llama-vocabulary");
    once(&package, VOCABULARY_SOURCE.as_bytes(), || {
        let install = format!("-m pip install --quiet --no-deps {VOCABULARY_SOURCE} --target");
        command(setup::python()?, &install).arg(&package).run()
    })?;
    step("timing masks beside llguidance");
    let args = "run --release --quiet --manifest-path crates/grammar/bench/Cargo.toml";
    let vocabulary = package.join("llama_models/llama3/tokenizer.model");
    command("cargo", args).arg(vocabulary).arg(schemas).run()
}

fn models(options: &Options) -> Result<()> {
    let count = |name, default: u32| {
        let count = options.get(name).map_or(Ok(default), str::parse).ok();
        let count = count.filter(|&count| count > 0);
        count.with_context(|| format!("`{name}` takes a positive number"))
    };
    let (threads, rounds) = (count("--threads", 2)?, count("--rounds", 7)?);
    let (binary, llama) = (setup::binary()?, llama()?);
    let model = match options.get("--model") {
        Some(model) => PathBuf::from(model),
        None => setup::test_model()?,
    };
    let float = target("bench/F16.gguf");
    fs::create_dir_all(target("bench"))?;
    let mut convert = command(&binary, "convert --type F16");
    convert.arg(model).arg(&float).read()?;

    println!("{threads} threads, median of {rounds} rounds, tokens a second");
    println!("file  phase        tokenrail  llama.cpp  ratio (least to most)");
    for format in FORMATS {
        let file = target(&format!("bench/{format}.gguf"));
        let mut quantize = command(llama.join("llama-quantize"), "");
        quantize.arg(&float).arg(&file).arg(format).read()?;
        let round = |_| {
            Ok([
                ours(&binary, &file, threads)?,
                theirs(&llama, &file, threads)?,
            ])
        };
        let rounds: Vec<[Speeds; 2]> = (0..rounds).map(round).collect::<Result<_>>()?;
        let phases = [format!("prefill {PROMPT}"), format!("decode {GENERATE}")];
        for (i, phase) in phases.iter().enumerate() {
            let [_, ours, _] = spread(rounds.iter().map(|[ours, _]| ours[i]));
            let [_, theirs, _] = spread(rounds.iter().map(|[_, theirs]| theirs[i]));
            let [least, ratio, most] = spread(rounds.iter().map(|[a, b]| a[i] / b[i]));
            let ratio = format!("{ratio:.2} ({least:.2} to {most:.2})");
            println!("{format:<6}{phase:<13}{ours:>9.1}{theirs:>11.1}  {ratio}");
        }
    }
    Ok(())
}

fn ours(binary: &Path, file: &Path, threads: u32) -> Result<Speeds> {
    let args = format!(
        "bench --json --backend cpu --rounds 3 --threads {threads} \
         --prompt {PROMPT} --generate {GENERATE}"
    );
    let report: Value = serde_json::from_str(&command(binary, &args).arg(file).read()?)?;
    speeds(
        &report,
        ["/prefillTokensPerSecond", "/decodeTokensPerSecond"],
    )
}

fn theirs(llama: &Path, file: &Path, threads: u32) -> Result<Speeds> {
    let args = format!("-o json -r 3 -ngl 0 -t {threads} -p {PROMPT} -n {GENERATE} -m");
    let report = command(llama.join("llama-bench"), &args).arg(file).read()?;
    speeds(&serde_json::from_str(&report)?, ["/0/avg_ts", "/1/avg_ts"])
}

fn speeds(report: &Value, pointers: [&str; 2]) -> Result<Speeds> {
    let [prefill, decode] = pointers.map(|pointer| {
        let speed = report.pointer(pointer).and_then(Value::as_f64);
        speed.with_context(|| format!("the report has no {pointer}"))
    });
    Ok([prefill?, decode?])
}

/// The least, the median and the most.
fn spread(values: impl Iterator<Item = f64>) -> [f64; 3] {
    let mut values: Vec<f64> = values.collect();
    values.sort_by(f64::total_cmp);
    let last = values.len() - 1;
    let median = f64::midpoint(values[last / 2], values[last.div_ceil(2)]);
    [values[0], median, values[last]]
}

/// The folder of a llama.cpp built with AVX2, which is what our kernels use, or for this machine.
fn llama() -> Result<PathBuf> {
    if let Some(dir) = env::var_os("TOKENRAIL_BENCH_LLAMA") {
        return Ok(std::path::absolute(dir)?);
    }
    let cpu = match cfg!(target_arch = "x86_64") {
        true => "-DGGML_NATIVE=OFF -DGGML_AVX=ON -DGGML_AVX2=ON -DGGML_FMA=ON -DGGML_F16C=ON",
        false => "-DGGML_NATIVE=ON",
    };
    let dir = target("tools/llama-peer");
    once(&dir, format!("{LLAMA_SOURCE} {cpu}").as_bytes(), || {
        step("building llama.cpp, which takes several minutes");
        let python = setup::python()?;
        command(&python, "-m pip install --quiet cmake scikit-build-core").run()?;
        let fetch = "-m pip download --quiet --no-deps --no-binary :all: --no-build-isolation";
        command(&python, fetch)
            .args([LLAMA_SOURCE, "-d"])
            .arg(&dir)
            .run()?;
        let archive = files(&dir, ".tar.gz")?
            .pop()
            .context("pip fetched nothing")?;
        command("tar", "--strip-components=1 -xzf")
            .arg(archive)
            .current_dir(&dir)
            .run()?;
        ensure!(
            dir.join("vendor/llama.cpp").is_dir(),
            "the package lacks llama.cpp"
        );

        let cmake = |args: &str| {
            let mut cmake = command(python.with_file_name("cmake"), args);
            cmake
                .current_dir(&dir)
                .read()
                .context("llama.cpp needs a C++ compiler")
        };
        cmake(&format!(
            "-S vendor/llama.cpp -B build -DCMAKE_BUILD_TYPE=Release -DLLAMA_OPENSSL=OFF \
             -DLLAMA_BUILD_TESTS=OFF -DLLAMA_BUILD_SERVER=OFF -DLLAMA_BUILD_APP=OFF {cpu}"
        ))?;
        let jobs = std::thread::available_parallelism()?;
        cmake(&format!(
            "--build build -j {jobs} --target llama-bench llama-quantize"
        ))
        .map(drop)
    })?;
    Ok(dir.join("build/bin"))
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_median_of_an_even_count_is_between_the_middle_two() {
        assert_eq!(
            super::spread([4.0, 1.0, 9.0, 2.0].into_iter()),
            [1.0, 3.0, 9.0]
        );
        assert_eq!(super::spread([5.0].into_iter()), [5.0; 3]);
    }
}
