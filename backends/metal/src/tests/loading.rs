//! What a device is refused for, and which kernels it gets.

use std::sync::Arc;

use pollster::block_on;
use tokenrail_error::Code;
use tokenrail_models::Shape;

use super::stand_in::{FREE_BYTES, StandIn};

#[test]
fn a_wrong_kernel_fails_the_self_check_and_a_large_model_is_refused() {
    let Some(mut gpu) = StandIn::open() else {
        return;
    };
    gpu.edit = ["* shape.scale;", "* 0.5;"];
    let metal = gpu.metal();
    let plan = tokenrail_conformance::plans().next().unwrap().unwrap();
    metal.backend(Arc::clone(&plan)).unwrap();
    let error = block_on(metal.checked(plan)).err().unwrap();
    assert!(error.to_string().contains("self-check (embed"), "{error}");

    let plan = Shape::ALL[0].plan(None, Default::default(), 16).unwrap();
    assert!(plan.weight_bytes() > FREE_BYTES);
    assert_eq!(metal.backend(plan).err().unwrap().code(), Code::OutOfMemory);
}
