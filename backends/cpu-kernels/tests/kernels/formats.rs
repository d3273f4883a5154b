//! What random matrices would seldom hold.

use core::array::from_fn;

use bytemuck::{bytes_of, cast_slice_mut};
use tokenrail_cpu_kernels::{Layout, PANEL, available, pack_row};
use tokenrail_quant::Format;

#[test]
fn every_f16_weight_converts_exactly() {
    let layout = Layout::new(Format::F16, PANEL, 4).unwrap();
    for kernels in available() {
        for bits in 0..=u16::MAX {
            let mut panel = [[0u16; PANEL]; 4];
            panel[0] = [bits; PANEL];
            let (input, mut result) = ([1f32, 0.0, 0.0, 0.0], [[0.0; PANEL]]);
            kernels.multiply(&layout, bytes_of(&panel), 0, bytes_of(&input), &mut result);
            let mut expected = [0.0];
            Format::F16.decode(&bits.to_le_bytes(), &mut expected);
            let same = |x: &f32| *x == expected[0] || (x.is_nan() && expected[0].is_nan());
            assert!(result[0].iter().all(same), "{bits:#x} gave {result:?}");
        }
    }
}

#[test]
fn extreme_codes_do_not_saturate() {
    let pairs = [
        [1.0, 1.0],
        [-1.0, -1.0],
        [1.0, 0.0],
        [-1.0, 0.5],
        [3e6, 1e6],
    ];
    let formats = Format::ALL.iter().filter(|format| format.is_quantised());
    for (&format, byte) in formats.flat_map(|f| [0x00, 0x77, 0x7f, 0x80, 0xff].map(|b| (f, b))) {
        // The same byte everywhere, except where that would leave no finite weights but zero.
        let mut row = [byte; 512];
        let row = &mut row[..format.bytes_for(256)];
        for block in row.chunks_mut(format.block_bytes()) {
            let (others, filler) = match format {
                Format::Q2_K => {
                    block[..16].fill(0x3c);
                    (80..84, 0x3c)
                }
                Format::Q3_K => (96..110, 0x3c),
                Format::Q6_K => (192..210, 0x3c),
                Format::Q4_K | Format::Q5_K => (0..16, 0x3c),
                Format::MXFP4 => (0..1, 0x7c),
                _ => (0..4, 0x3c),
            };
            block[others].fill(filler);
        }
        let mut weights = [0.0; 256];
        format.decode(row, &mut weights);
        let mut panel = [0u32; 512 * PANEL / 4];
        let (layout, panel) = (
            Layout::new(format, PANEL, 256).unwrap(),
            cast_slice_mut(&mut panel),
        );
        pack_row(&layout, panel, 9, row);

        for (kernels, pair) in available().flat_map(|k| pairs.map(|pair| (k, pair))) {
            let values = [pair; 128];
            let (mut input, mut result) = ([0u32; 256], [[0.0; PANEL]]);
            let input = &mut cast_slice_mut(&mut input)[..kernels.quantised_bytes(256)];
            kernels.quantise(values.as_flattened(), input);
            kernels.multiply(&layout, panel, 0, input, &mut result);
            let terms = weights
                .iter()
                .zip(values.as_flattened())
                .map(|(w, x)| w * x);
            let error = (result[0][9] - terms.clone().sum::<f32>()).abs();
            let allowed = 0.01 * terms.map(f32::abs).sum::<f32>();
            assert!(error <= allowed, "{format} of {byte:#x}, {pair:?}: {error}");
        }
    }
}

#[test]
fn a_result_is_the_same_in_any_tile() {
    const COLUMNS: usize = 256;
    let value = |index: usize| (index * index % 1009) as f32 / 504.0 - 1.0;
    for &format in Format::ALL.iter().filter(|format| format.is_quantised()) {
        let layout = Layout::new(format, PANEL, COLUMNS).unwrap();
        let (mut panel, mut bytes) = ([0u32; 512 * PANEL / 4], [0; 512]);
        let (panel, bytes) = (
            cast_slice_mut(&mut panel),
            &mut bytes[..format.bytes_for(COLUMNS)],
        );
        for row in 0..PANEL {
            format.encode(&from_fn::<_, COLUMNS, _>(|i| value(31 * row + i)), bytes);
            pack_row(&layout, panel, row, bytes);
        }
        for kernels in available() {
            let (size, mut inputs) = (kernels.quantised_bytes(COLUMNS), [0u32; 11 * COLUMNS]);
            let (inputs, mut alone) = (cast_slice_mut(&mut inputs), [[1.0; PANEL]; 11]);
            for (t, (input, result)) in inputs.chunks_mut(size).zip(&mut alone).enumerate() {
                kernels.quantise(&from_fn::<_, COLUMNS, _>(|i| value(7 * i + t)), input);
                kernels.multiply(&layout, panel, 0, input, core::slice::from_mut(result));
            }
            for count in 2..=alone.len() {
                let together = &mut [[1.0; PANEL]; 11][..count];
                kernels.multiply(&layout, panel, 0, &inputs[..count * size], together);
                assert_eq!(together, &alone[..count], "{format} on {}", kernels.name());
            }
        }
    }
}
