//! Memory is taken once, and running out is an error.

use tokenrail_cpu::CpuBackend;
use tokenrail_error::Code;
use tokenrail_plan::{Backend, Step};
use tokenrail_quant::Format;
use tokenrail_test_support::heap::{Counting, allocations};
use tokenrail_test_support::plans::{builder, ending_in, weight};

use crate::model::{layer, load, random, rows};

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[test]
fn a_step_allocates_nothing() {
    let model = random(layer(128, 300));
    let steps = [0..128, 128..256, 256..257, 257..300].map(|positions| rows(0, positions));
    for threads in [1, 3] {
        let mut backend = load(&model, tokenrail_cpu_kernels::best(), threads);
        let before = allocations();
        assert!(before > 0);
        for rows in &steps {
            let outputs = &[0];
            backend.submit(Step::new(rows, outputs)).unwrap();
        }
        assert_eq!(allocations(), before);
    }
}

#[test]
fn a_plan_that_cannot_fit_is_an_error() {
    let tall = |rows| {
        let mut plan = builder(1, 1);
        let table = weight(&mut plan, Format::Q4_0, rows, 32);
        let x = plan.embed(table);
        ending_in(plan, x)
    };
    // More than any address space has, and then more than can be counted.
    for size in [usize::MAX >> 10, usize::MAX] {
        for plan in [tall(size), layer(size, 1), layer(1, size)] {
            let error = CpuBackend::new(plan.into(), 2).unwrap_err();
            assert_eq!(error.code(), Code::OutOfMemory);
        }
    }
}
