//! Prints the kernels whose machine code `cargo xtask bench --only isa` measures.

use tokenrail_plan::CacheFormat;
use tokenrail_quant::Format;
use tokenrail_shaders::{Ending, Kernel, Linear, Matmul, Matvec, Tiling};

/// Prints one kernel. Its hot loop is the outer loop with the most products.
///
/// `work` is the weights or multiply-adds that a workgroup covers in one pass of that loop, over
/// its lanes. `trips` has a count for each loop that is left inside it in the machine code, in the
/// order in which they start. The bench shows those loops if either doesn't fit them.
fn print(name: &str, kernel: &Kernel, work: u32, trips: &[f64]) {
    println!("\x0c[{name:?}, {work}, {trips:?}]\n{}", kernel.source());
}

fn products(format: Format) {
    let linear = |tiling| {
        Kernel::Linear(Linear {
            formats: vec![format],
            normed: false,
            ending: Ending::Add,
            tiling,
        })
    };
    let long_blocks = format.block_len() > 32;
    for (packed_dots, prepared) in [(false, false), (true, false), (true, true)] {
        let variant = Matvec {
            packed_dots,
            prepared,
            subgroups: false,
        };
        let name = format!("matvec {format}, {}", variant.name());
        let matvec = linear(Tiling::matvec(1, &[format], 4096, variant));
        // A pass is 64 or 128 units, for 16 rows and 128 lanes. The first inner loop, which a prepared
        // input does without, stages a unit in each lane. The last takes one or two units of four rows.
        let units = if packed_dots { 128 } else { 64 };
        let work = units * 32 * 16 / 128;
        let sweeps = f64::from(work) / if long_blocks { 256.0 } else { 128.0 };
        let trips = [f64::from(units) / 128.0, sweeps];
        print(&name, &matvec, work, &trips[usize::from(prepared)..]);
    }
    // The columns of a round, the results of a lane, and the entries or groups in those columns.
    let groups = format.scheme().map_or(1, |scheme| 64 / scheme.group as u32);
    for (variant, columns, results, trips) in [
        (Matmul::Floats, 32, 32, 8),
        (Matmul::Halves, 64, 32, 8),
        (Matmul::PackedDots, 64, 16, groups),
    ] {
        let name = format!("matmul {format}, {}", variant.name());
        let matmul = linear(Tiling::matmul(&[format], variant));
        print(&name, &matmul, columns * results, &[trips.into()]);
    }
}

/// With heads of 128, four to a cached head, as in most models of 8 billion weights.
fn attention() {
    let decode = Kernel::Attend {
        learned: false,
        head_size: 128,
        format: CacheFormat::Q16,
        heads: 4,
    };
    // Queries by slots by the values of a key and a value, over the lanes.
    print("attention, decode", &decode, 4 * 32 * 256 / 128, &[]);
    let prefill = Kernel::Prefill {
        learned: false,
        head_size: 128,
        format: CacheFormat::Q16,
    };
    let work = 32 * 64 * 256 / 128;
    print("attention, prefill", &prefill, work, &[32.0, 16.0]);
}

fn main() {
    for format in [Format::Q4_0, Format::Q4_K, Format::Q6_K, Format::Q8_0] {
        products(format);
    }
    attention();
}
