//! The hot loops of the products for 64-bit Arm, as `llvm-mca` models them. It needs no Arm CPU.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use tokenrail_quant::Format;

use crate::arm::ARM;
use crate::setup;
use crate::shell::{Run, command, step, target};
use crate::toolchain::Toolchain;

/// Each core, and whether it has i8mm.
const CORES: [(&str, bool); 3] = [
    ("neoverse-n1", false),
    ("neoverse-n2", true),
    ("neoverse-v2", true),
];
/// The weights in a block of a panel, which a trip of a loop multiplies with each of its inputs.
const WEIGHTS: usize = 32 * 16;
const TRIPS: usize = 100;

/// A loop, by the end of its function's name.
struct Kernel {
    name: String,
    symbol: String,
    inputs: usize,
    is_i8mm: bool,
}

fn kernels() -> Vec<Kernel> {
    let mut kernels = Vec::new();
    for format in [Format::Q8_0, Format::Q4_0, Format::Q4_K, Format::Q6_K] {
        let (index, blocks) = (format as usize, format.block_len() / 32);
        kernels.extend([1, 4].map(|inputs| Kernel {
            name: format!("{format}, {inputs} at once"),
            symbol: format!("Quantised<{index}, {blocks}>, 4, {inputs}>"),
            inputs,
            is_i8mm: false,
        }));
    }
    for (name, scaling) in [("Q8_0", "32, 1"), ("Q4_K", "32, 2"), ("Q6_K", "16, 1")] {
        kernels.extend([false, true].map(|is_i8mm| Kernel {
            name: format!("{name} unpacked{}", if is_i8mm { ", i8mm" } else { "" }),
            symbol: format!("Neon<{is_i8mm}>, {scaling}>, 4, 4>"),
            inputs: 4,
            is_i8mm,
        }));
    }
    kernels
}

pub(super) fn measure() -> Result<()> {
    let tools = setup::conda("llvm", "llvm-tools=22")?.join("bin");
    step("compiling the CPU's kernels for Arm, into target/arm");
    let (listing, dir) = (target("arm/kernels.s"), target("arm/loops"));
    fs::create_dir_all(&dir)?;
    Toolchain::find(ARM)?
        .cargo("rustc --release -p tokenrail-cpu-kernels")?
        .args("-- -Ccodegen-units=1 -Csymbol-mangling-version=v0".split(' '))
        .arg(format!("--emit=asm={}", listing.display()))
        .run()?;
    let readable = listing.with_extension("txt");
    command(tools.join("llvm-cxxfilt"), "")
        .stdin(fs::File::open(listing)?)
        .stdout(fs::File::create(&readable)?)
        .run()?;
    let code = fs::read_to_string(readable)?;

    println!("\nInstructions and spills in a trip, and multiply-adds a cycle");
    print!("{:<22}instructions  spills", "loop");
    CORES.iter().for_each(|(core, _)| print!("{core:>13}"));
    for kernel in kernels() {
        let lines = hot_loop(&code, &kernel).with_context(|| kernel.name.clone())?;
        let file = dir.join(format!("{}.s", kernel.name));
        fs::write(&file, lines.join("\n"))?;
        let spills = lines.iter().filter(|line| line.contains("[sp")).count();
        print!("\n{:<22}{:>12}{spills:>8}", kernel.name, lines.len());
        for (core, has_i8mm) in CORES {
            if kernel.is_i8mm && !has_i8mm {
                print!("{:>13}", "");
                continue;
            }
            let work = (TRIPS * WEIGHTS * kernel.inputs) as f64;
            print!("{:>13.1}", work / cycles(&tools, core, &file)?);
        }
    }
    println!();
    Ok(())
}

/// The instructions from the last label before the first product to the last branch back to it.
fn hot_loop<'a>(code: &'a str, kernel: &Kernel) -> Result<Vec<&'a str>> {
    let set = format!(
        "Chunk<tokenrail_cpu_kernels::simd::neon::Neon<{}>>",
        kernel.is_i8mm
    );
    let end = format!("{}::{{closure#0}}>:", kernel.symbol);
    let lines = code.lines().map(str::trim);
    let lines = lines.skip_while(|line| !(line.contains(&set) && line.ends_with(&end)));
    let lines: Vec<_> = lines
        .take_while(|line| !line.starts_with(".Lfunc_end"))
        .collect();
    let work = |line: &&str| match line.split_whitespace().next() {
        Some("sdot") => 16,
        Some("smmla") => 32,
        _ => 0,
    };
    let first = lines.iter().position(|line| work(line) > 0);
    let start = lines[..first.context("it has no products")?].iter();
    let (start, label) = (start.enumerate().rev())
        .find_map(|(at, line)| Some((at, line.strip_suffix(':')?)))
        .context("it has no label")?;
    let end = lines.iter().rposition(|line| line.ends_with(label));
    let lines = &lines[start..=end.filter(|&end| end > start).context("it has no loop")?];
    let found: usize = lines.iter().map(work).sum();
    ensure!(found == WEIGHTS * kernel.inputs, "it does {found} products");
    let is_instruction = |line: &&str| line.starts_with(|c: char| c.is_ascii_lowercase());
    Ok(lines.iter().copied().filter(is_instruction).collect())
}

fn cycles(tools: &Path, core: &str, file: &Path) -> Result<f64> {
    let args = format!("-mtriple=aarch64 -mcpu={core} -iterations={TRIPS}");
    let report = command(tools.join("llvm-mca"), &args).arg(file).read()?;
    let cycles = report
        .lines()
        .find_map(|it| it.strip_prefix("Total Cycles:"));
    Ok(cycles
        .context("llvm-mca counted no cycles")?
        .trim()
        .parse()?)
}
