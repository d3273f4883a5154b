//! The CPU back end through its public interface, with every instruction set that the machine has.

#![cfg(test)]

mod invariance;
mod memory;
mod model;
mod non_finite;

use tokenrail_cpu::CpuBackend;
use tokenrail_plan::Backend;

#[test]
fn every_instruction_set_agrees_with_the_reference() {
    for kernels in tokenrail_cpu_kernels::available() {
        for threads in [1, 3] {
            let create = async |plan| {
                let backend = CpuBackend::with_kernels(plan, threads, kernels)?;
                Ok(Box::new(backend) as Box<dyn Backend>)
            };
            let verdicts = pollster::block_on(tokenrail_conformance::run(create, |_| {}));
            let worst = verdicts.iter().map(|v| v.error).fold(0.0, f32::max);
            let name = kernels.name();
            println!("{name}, {threads} threads: {worst} of the tolerance at worst");
            let failures: Vec<_> = verdicts.iter().filter(|v| v.failure.is_some()).collect();
            assert!(!verdicts.is_empty());
            assert!(failures.is_empty(), "{name}, {threads}: {failures:#?}");
        }
    }
}
