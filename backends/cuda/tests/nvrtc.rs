//! NVIDIA's own compiler on every kernel. It is a program of its own, since the shim takes NVRTC's name.

#![cfg(test)]

use tokenrail_cuda::{Compiled, compile};
use tokenrail_cuda_shim::preload;
use tokenrail_test_support::provided;

fn check(architecture: i32) {
    let Some(library) = provided("NVRTC") else {
        return;
    };
    preload(&library).unwrap();
    for Compiled { name, log, .. } in compile(architecture, |_| true).unwrap() {
        let assembled = format!("for 'sm_{architecture}'");
        assert!(log.contains(&assembled), "{name}: {log}");
        assert!(!log.contains("warning"), "{name}: {log}");
        // An array that is indexed at run time goes to memory. The assembler may spill a word or two.
        let frame = |line: &str| {
            let (before, _) = line.split_once(" bytes stack frame")?;
            before.rsplit(' ').next()?.parse::<u32>().ok()
        };
        let largest = log.lines().filter_map(frame).max();
        assert!(largest.is_some_and(|bytes| bytes <= 16), "{name}: {log}");
    }
}

#[test]
fn every_kernel_compiles_for_turing() {
    check(75);
}

#[test]
fn every_kernel_compiles_for_hopper() {
    check(90);
}
