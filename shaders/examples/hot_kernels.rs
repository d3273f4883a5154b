//! Prints the kernels whose machine code `cargo xtask bench --only isa` measures.

use tokenrail_plan::CacheFormat;
use tokenrail_quant::Format;
use tokenrail_shaders::{Ending, Kernel, Linear, Matvec, Tiling};

/// Prints one kernel. Its hot loop is the outer loop with the most products.
///
/// `work` is the weights or multiply-adds that a workgroup covers in one pass of that loop, over
/// its lanes. `trips` has a count for each loop that is left inside it in the machine code, in the
/// order in which they start. The bench shows those loops if either doesn't fit them.
fn print(name: &str, kernel: &Kernel, work: u32, trips: &[u32]) {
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
    let matvec = linear(Tiling::matvec(1, 4096, Ending::Add, Matvec::default()));
    print(&format!("matvec {format}, floats"), &matvec, 8 * 4, &[]);
    let matmul = linear(Tiling::Matmul);
    print(&format!("matmul {format}, floats"), &matmul, 32 * 32, &[8]);
}

/// With heads of 128, four to a cached head, as in most models of 8 billion weights.
fn attention() {
    let decode = Kernel::Attend {
        head_size: 128,
        format: CacheFormat::Q16,
        heads: 4,
    };
    // Queries by slots by the values of a key and a value, over the lanes.
    print("attention, decode", &decode, 4 * 32 * 256 / 128, &[]);
    let prefill = Kernel::Prefill {
        head_size: 128,
        format: CacheFormat::Q16,
    };
    let work = 32 * 64 * 256 / 128;
    print("attention, prefill", &prefill, work, &[32, 16]);
}

fn main() {
    for format in [Format::Q4_0, Format::Q4_K, Format::Q6_K, Format::Q8_0] {
        products(format);
    }
    attention();
}
