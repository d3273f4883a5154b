//! The expected bytes and values are those of `quantize` and `dequantize` in PyPI's `gguf` 0.19.

extern crate std;

use std::prelude::rust_2024::*;
use std::{format, vec};

use super::*;

fn sample() -> [f32; 32] {
    core::array::from_fn(|i| ((i * 37 % 64) as f32 - 30.0) * 0.37)
}

fn check(format: Format, expected: &[u8], decoded: [f32; 4]) {
    let mut bytes = [0; 128];
    format.encode(&sample(), &mut bytes);
    assert_eq!(&bytes[..format.block_bytes()], expected);
    let mut values = [0.0; 32];
    format.decode(expected, &mut values);
    assert_eq!([0, 1, 16, 31].map(|i| values[i]), decoded);
}

#[test]
fn q8_0_matches_the_gguf_package() {
    let bytes = [
        39, 46, 141, 27, 179, 65, 218, 104, 0, 152, 38, 191, 77, 229, 115, 12, 164, 50, 202, 89,
        241, 127, 23, 175, 62, 214, 100, 252, 148, 35, 187, 73, 225, 112,
    ];
    check(
        Format::Q8_0,
        &bytes,
        [-11.054993, 2.59552, -5.19104, 10.766602],
    );
}

#[test]
fn q4_0_matches_the_gguf_package() {
    let bytes = [
        27, 190, 191, 38, 157, 4, 122, 209, 72, 191, 38, 140, 243, 106, 193, 55, 174, 21,
    ];
    check(
        Format::Q4_0,
        &bytes,
        [-10.68457, 3.0527344, -4.5791016, 10.68457],
    );
}

#[test]
fn q5_0_matches_the_gguf_package() {
    let bytes = [
        27, 186, 213, 74, 165, 86, 127, 93, 42, 8, 213, 163, 128, 93, 59, 8, 230, 195, 145, 127,
        76, 42,
    ];
    check(
        Format::Q5_0,
        &bytes,
        [-11.447754, 2.2895508, -5.342285, 10.68457],
    );
}

/// The bytes that `tests/reference/record_blocks.py` makes too.
fn noise(len: usize) -> Vec<u8> {
    let next = |state: &u32| Some(state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223));
    let states = core::iter::successors(Some(1), next);
    states.take(len).map(|state| (state >> 24) as u8).collect()
}

/// FNV-1a, a word at a time.
fn checksum(words: impl Iterator<Item = u32>) -> u64 {
    words.fold(0xcbf2_9ce4_8422_2325, |sum, word| {
        (sum ^ u64::from(word)).wrapping_mul(0x0100_0000_01b3)
    })
}

/// The checksums of what the package decodes and encodes.
fn record(name: &str) -> [&'static str; 2] {
    let lines = include_str!("../../../tests/fixtures/blocks.txt").lines();
    let mut lines = lines.map(|line| line.split(' ').collect::<Vec<_>>());
    let words = lines.find(|words| words[0] == name).unwrap();
    [words[1], words[2]]
}

/// Each format that files have, with its record.
fn recorded() -> impl Iterator<Item = (Format, [&'static str; 2])> {
    let formats = Format::ALL.iter().filter(|format| !format.is_flat());
    formats.map(|&format| (format, record(format.name())))
}

/// The checksum of the values in some blocks.
fn decoded(format: Format, bytes: &[u8]) -> String {
    let mut values = vec![0.0; bytes.len() / format.block_bytes() * format.block_len()];
    format.decode(bytes, &mut values);
    let bits = |x: &f32| if x.is_nan() { 1 } else { x.to_bits() };
    format!("{:016x}", checksum(values.iter().map(bits)))
}

#[test]
fn arbitrary_blocks_decode_bit_for_bit_as_in_the_gguf_package() {
    for (format, [expected, _]) in recorded() {
        let bytes = noise(format.bytes_for(1 << 16));
        assert_eq!(decoded(format, &bytes), expected, "{format}");
    }
}

#[test]
fn arbitrary_blocks_of_grids_flatten_to_the_gguf_packages_values() {
    // The record has so many values that each point of the largest grid comes up.
    const VALUES: usize = 1 << 19;
    for (grid, name) in Grid::NAMED {
        let mut flat = vec![0xff; grid.flat().bytes_for(VALUES)];
        grid.flatten(&noise(VALUES / 256 * grid.block_bytes()), &mut flat);
        assert_eq!(decoded(grid.flat(), &flat), record(name)[0], "{name}");
    }
}

#[test]
fn flat_formats_take_the_bits_a_weight_that_the_docs_state() {
    let bits = Grid::NAMED.map(|(grid, _)| grid.flat().block_bytes() as f32 / 32.0);
    assert_eq!(
        bits,
        [4.1875, 4.1875, 3.3125, 3.3125, 3.1875, 2.1875, 3.3125]
    );
}

#[test]
fn values_encode_bit_for_bit_as_in_the_gguf_package() {
    let values = noise(1 << 16).into_iter().enumerate();
    let values =
        values.map(|(i, byte)| (f32::from(byte) - 120.25) / (1 + i / 32 % 97).pow(2) as f32);
    let values: Vec<f32> = values.collect();
    for (format, [_, expected]) in recorded().filter(|(_, sums)| sums[1] != "-") {
        let mut bytes = vec![0xff; format.bytes_for(values.len())];
        format.encode(&values, &mut bytes);
        let sum = checksum(bytes.into_iter().map(u32::from));
        assert_eq!(format!("{sum:016x}"), expected, "{format}");
    }
}

#[test]
fn joining_undoes_splitting() {
    for format in Format::ALL {
        let Some(layout) = format.layout() else {
            continue;
        };
        let (mut parts, mut joined) = (Parts::EMPTY, vec![0xff; format.block_bytes()]);
        for block in noise(20 * format.block_bytes()).chunks(format.block_bytes()) {
            format.split(block, &mut parts);
            layout.join(&parts, &mut joined);
            assert_eq!(joined, block, "{format}");
        }
    }
}

/// Bell-shaped values, whose size varies from group to group.
fn bell() -> Vec<f32> {
    let bytes = noise(4 << 16);
    let sums = bytes
        .chunks(4)
        .map(|four| four.iter().map(|&byte| f32::from(byte)).sum::<f32>());
    let values = sums
        .enumerate()
        .map(|(i, sum)| (sum - 510.0) / (4096 + 512 * (i / 32 % 5)) as f32);
    values.collect()
}

#[test]
fn encoders_that_differ_from_llama_cpp_are_about_as_close() {
    // The mean squared error that `ggml_quantize_chunk` leaves on these values, and the most that
    // ours may be as a multiple of it.
    let theirs = [
        (Format::Q2_K, 7.3675e-5, 1.0),
        (Format::Q3_K, 1.8916e-5, 1.0),
        (Format::Q4_K, 4.2124e-6, 1.0),
        (Format::Q5_K, 1.0887e-6, 1.0),
        (Format::Q6_K, 2.5613e-7, 1.0),
        (Format::IQ4_NL, 4.7907e-6, 1.15),
        (Format::IQ4_XS, 4.8733e-6, 1.15),
    ];
    let values = bell();
    for (format, theirs, allowed) in theirs {
        let mut bytes = vec![0xff; format.bytes_for(values.len())];
        let mut decoded = vec![0.0; values.len()];
        format.encode(&values, &mut bytes);
        format.decode(&bytes, &mut decoded);
        let squares = values
            .iter()
            .zip(decoded)
            .map(|(a, b)| f64::from(a - b).powi(2));
        let ratio = squares.sum::<f64>() / values.len() as f64 / theirs;
        assert!(ratio < allowed, "{format}: {ratio}");
    }
}

#[test]
fn zeros_survive_every_format() {
    for (index, &format) in Format::ALL.iter().enumerate() {
        assert_eq!(format as usize, index);
        let (mut bytes, mut values) = ([1; 1024], [1.0; 256]);
        format.encode(&[0.0; 256], &mut bytes);
        format.decode(&bytes, &mut values);
        assert_eq!(values, [0.0; 256], "{format}");
    }
}

#[test]
fn overflow_is_found_where_it_is() {
    for &format in Format::ALL {
        let mut bytes = vec![0; format.bytes_for(512)];
        let mut values: [f32; 512] = core::array::from_fn(|i| (i % 2) as f32 * 60_000.0);
        format.encode(&values, &mut bytes);
        assert_eq!(format.find_damage(&bytes), None, "{format}");
        for bad in [f32::INFINITY, -3e38] {
            values[256] = bad;
            format.encode(&values, &mut bytes);
            assert_eq!(format.find_damage(&bytes), Some(256), "{format} {bad}");
        }
    }
}

#[test]
fn a_block_is_damaged_just_when_its_scale_or_a_value_is_absurd() {
    for &format in Format::ALL {
        let (mut values, mut damaged) = (vec![0.0; format.block_len()], 0);
        let mut parts = Parts::EMPTY;
        for block in noise(500 * format.block_bytes()).chunks(format.block_bytes()) {
            format.decode(block, &mut values);
            format.split(block, &mut parts);
            let huge_scale = format.scheme().is_some_and(|scheme| {
                let mut scales = parts.scales[..scheme.terms].iter();
                scales.any(|&bits| scheme.scale.value(bits).abs() >= 32768.0)
            });
            let absurd = huge_scale || values.iter().any(|x| x.is_nan() || x.abs() > 1.08e9);
            assert_eq!(format.find_damage(block).is_some(), absurd, "{block:?}");
            damaged += usize::from(absurd);
        }
        assert!(damaged > 0, "{format}");
    }
}
