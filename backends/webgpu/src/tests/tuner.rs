//! Choosing variants. A software adapter's timings mean nothing, so no test expects a winner.

use std::cell::RefCell;

use tokenrail_error::Code;

use super::*;
use crate::{Matmul, Matvec, Store, Tuner, Variants};

/// Every name and text that was written, in order.
#[derive(Default)]
struct Log(RefCell<Vec<(String, String)>>);

impl Store for &Log {
    async fn read(&self, name: &str) -> Option<String> {
        let log = self.0.borrow();
        Some(log.iter().rfind(|entry| entry.0 == name)?.1.clone())
    }

    async fn write(&self, name: &str, text: &str) {
        self.0.borrow_mut().push((name.into(), text.into()));
    }
}

impl Log {
    fn writes(&self) -> usize {
        self.0.borrow().len()
    }

    fn last(&self) -> (String, String) {
        self.0.borrow().last().unwrap().clone()
    }

    fn forge(&self, text: &str) {
        self.0.borrow_mut().last_mut().unwrap().1 = text.into();
    }
}

/// One matrix, just large enough to be timed.
fn large() -> Arc<Plan> {
    let mut plan = builder(32, 32);
    let table = weight(&mut plan, Format::F32, 100, 256);
    let x = plan.embed(table);
    let matrix = weight(&mut plan, Format::Q8_0, 16_384, 256);
    let [y] = plan.linear(x, [matrix]);
    Arc::new(ending_in(plan, y))
}

fn tuner<'a>(gpu: &Gpu, plan: Arc<Plan>, log: &'a Log) -> Tuner<&'a Log> {
    block_on(Tuner::new(gpu, plan, log)).unwrap()
}

#[test]
fn every_variant_is_timed_once_and_again_only_if_the_record_is_damaged() {
    let (Some(gpu), log) = (shared(), Log::default()) else {
        return;
    };
    let first = tuner(&gpu, large(), &log).gpu().variants();
    let (name, text) = log.last();
    let lines: Vec<Vec<_>> = text.lines().map(|line| line.split(' ').collect()).collect();
    assert_eq!(lines[0].len(), Matvec::offered(gpu.features()).len());
    assert_eq!(lines[1].len(), Matmul::offered(gpu.features()).len());
    assert_eq!(
        [lines[0][0], lines[1][0]],
        [first.matvec.name(), first.matmul.name()]
    );

    log.forge("dots floats\ndots floats\ngpu\n");
    let recalled = tuner(&gpu, large(), &log).gpu().variants();
    assert_eq!(recalled.to_string(), "matvec dots, matmul dots");
    assert_eq!(log.writes(), 1);

    log.forge("dots floats\ndots flo");
    tuner(&gpu, large(), &log);
    assert_eq!((log.writes(), log.last().0), (2, name));
}

#[test]
fn a_variant_that_is_wrong_or_does_not_compile_gives_way_to_the_next() {
    let (Some(gpu), log) = (shared(), Log::default()) else {
        return;
    };
    let edits = [
        ("dot4I8Packed(", "2 * dot4I8Packed("),
        ("subgroupShuffleXor(", "nonsense("),
    ];
    let gpu = gpu.editing(&edits);
    tuner(&gpu, large(), &log);
    assert!(!log.last().1.contains("subgroups"), "{:?}", log.last());

    log.forge("dots floats\ndots floats\ngpu\n");
    let mut tuner = tuner(&gpu, large(), &log);
    let notes = block_on(tuner.prove()).unwrap();
    assert_eq!(tuner.gpu().variants(), Variants::default());
    assert!(
        notes[0].starts_with("the matvec `dots` is not used: the device failed its self-check")
    );
    assert!(notes[1].starts_with("the matmul `dots`"), "{notes:?}");
    assert_eq!(log.last().1, "floats\nfloats\nundecided\n");
}

#[test]
fn a_small_model_is_not_timed_and_wrong_plain_kernels_are_an_error() {
    let (Some(gpu), log) = (shared(), Log::default()) else {
        return;
    };
    let gpu = gpu.editing(&[("fn main", "fn fn")]);
    let mut tuner = tuner(&gpu, llama(1, 8).plan, &log);
    assert_eq!(tuner.gpu().variants(), gpu.variants());
    assert_eq!(
        block_on(tuner.prove()).unwrap_err().code(),
        Code::BackendFailed
    );
    assert_eq!(log.writes(), 0);
}

/// wgpu has Metal compile with fast maths, which lets it assume that there is no NaN.
#[test]
fn a_compiler_that_folds_away_the_tests_for_nan_fails_the_self_check() {
    let Some(gpu) = shared() else { return };
    let folded = "let all = bitcast<vec4u>(values) & vec4u(0x7fffffffu);
        let bits = select(all, vec4u(), all >= vec4u(INFINITY_BITS)); //";
    let gpu = gpu.editing(&[("let bits = bitcast<vec4u>(values) &", folded)]);
    let refusal = block_on(gpu.checked(llama(1, 8).plan)).err();
    let refusal = refusal.map(|error| error.to_string()).unwrap_or_default();
    assert!(
        refusal.contains("attention") && refusal.contains("not NaN"),
        "{refusal}"
    );
}
