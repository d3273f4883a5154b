//! The functions of single values, far outside their usual range.

use tokenrail_cpu_kernels::{PANEL, available};

#[test]
fn silu_is_accurate_over_its_whole_range() {
    let inputs = (-9000..9000).map(|i| i as f32 * 0.0101);
    for x in inputs.chain([1e6, -1e6, f32::MAX, f32::MIN]) {
        let expected = f64::from(x) / (1.0 + libm::exp(-f64::from(x)));
        for kernels in available() {
            let mut gates = [[x; PANEL]];
            kernels.silu_gate(&mut gates, &[[1.0; PANEL]]);
            let error = (f64::from(gates[0][0]) - expected).abs();
            assert!(error <= 5e-7 * expected.abs() + 1e-25, "{x}: {gates:?}");
        }
    }
}

#[test]
fn gelus_and_caps_are_accurate_over_their_whole_range() {
    let inputs = (-3000..3000).map(|i| i as f32 * 0.0101);
    for x in inputs.chain([1e6, -1e6, f32::MAX, f32::MIN]) {
        let wide = f64::from(x);
        let cubic =
            libm::sqrt(core::f64::consts::FRAC_2_PI) * (wide + 0.044715 * wide * wide * wide);
        let expected = [
            0.5 * wide * (1.0 + libm::tanh(cubic)),
            0.5 * wide * (1.0 + libm::erf(wide / core::f64::consts::SQRT_2)),
            5.0 * libm::tanh(wide / 5.0),
        ];
        for kernels in available() {
            let (mut gates, mut exact, mut capped) = ([[x; PANEL]], [x; 19], [x; 3]);
            kernels.gelu_gate(&mut gates, &[[1.0; PANEL]]);
            kernels.gelu(&mut exact);
            kernels.cap(&mut capped, 5.0);
            for (actual, expected) in [gates[0][0], exact[18], capped[2]].iter().zip(expected) {
                let error = (f64::from(*actual) - expected).abs();
                assert!(error <= 1e-6 * (expected.abs() + 1.0), "{x}: {actual}");
            }
        }
    }
}

#[test]
fn normalising_survives_values_whose_squares_overflow() {
    for kernels in available() {
        let mut output = [0.0; 20];
        kernels.normalise(&[-1e30; 20], &[2.0; 20], 1e-5, &mut output);
        assert!(output.iter().all(|x| (x + 2.0).abs() < 1e-6), "{output:?}");
    }
}
