//! Memory is taken once, and running out is an error.

use tokenrail_cpu::CpuBackend;
use tokenrail_error::Code;
use tokenrail_plan::{Backend, Step, Weight};
use tokenrail_quant::Format;
use tokenrail_test_support::heap::{Counting, allocations};

use crate::model::{Draft, Model, rows};

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[test]
fn a_step_allocates_nothing() {
    let model = Model::layer(128, 300);
    let steps = [0..128, 128..256, 256..257, 257..300].map(|positions| rows(0, positions));
    for threads in [1, 3] {
        let mut backend = model.load(tokenrail_cpu_kernels::best(), threads);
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
        let mut draft = Draft::new(1, 1);
        let table = draft.plan.weight(Weight {
            name: "tall".into(),
            format: Format::Q4_0,
            rows,
            columns: 32,
        });
        let x = draft.plan.embed(table);
        draft.finish(x)
    };
    // More than any address space has, and then more than can be counted.
    for size in [usize::MAX >> 10, usize::MAX] {
        for model in [tall(size), Model::layer(size, 1), Model::layer(1, size)] {
            let error = CpuBackend::new(model.plan, 2).unwrap_err();
            assert_eq!(error.code(), Code::OutOfMemory);
        }
    }
}
