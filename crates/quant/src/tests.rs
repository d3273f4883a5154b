//! The expected bytes and values are those of `quantize` and `dequantize` in PyPI's `gguf` 0.19.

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
fn zeros_survive_every_format() {
    for format in Format::ALL {
        let (mut bytes, mut values) = ([1; 128], [1.0; 32]);
        format.encode(&[0.0; 32], &mut bytes);
        format.decode(&bytes, &mut values);
        assert_eq!(values, [0.0; 32], "{format}");
    }
}

#[test]
fn damage_is_found_where_it_is() {
    for &format in Format::ALL {
        let mut bytes = [0; 256];
        let bytes = &mut bytes[..format.bytes_for(64)];
        let mut values = [60_000.0; 64];
        format.encode(&values, bytes);
        assert_eq!(format.find_damage(bytes), None, "{format}");
        for bad in [f32::INFINITY, -3e38] {
            values[32] = bad;
            format.encode(&values, bytes);
            assert_eq!(format.find_damage(bytes), Some(32), "{format} {bad}");
        }
    }
    assert_eq!(Format::F32.find_damage(&f32::NAN.to_le_bytes()), Some(0));
}
