//! Resizing, digests and transparency.

use tokenrail_error::Result;
use tokenrail_image::{Filter, Picture, Pixels, Size, digest_of_pixels, on_white, resize};

use crate::{assert_refused, recorded, recorded_size, short_digest, size};

fn noise(size: Size) -> Pixels {
    let rgb = (0..3 * size.width * size.height).map(|place| {
        let mixed = (place as u32).wrapping_mul(0x9E37_79B1);
        ((mixed ^ mixed >> 15).wrapping_mul(0x85EB_CA6B) >> 24) as u8
    });
    let rgb = rgb.collect();
    Pixels { size, rgb }
}

#[test]
fn resizing_gives_torchvisions_bytes() {
    let filters = [
        ("bilinear", Filter::Bilinear),
        ("bicubic", Filter::Bicubic),
        ("lanczos", Filter::Lanczos),
    ];
    for case in recorded("resized.jsonl") {
        let source = noise(recorded_size(&case["from"]));
        let to = recorded_size(&case["to"]);
        for (name, filter) in filters {
            let resized = resize(&source, to, filter).unwrap();
            assert_eq!(resized.size, to);
            assert_eq!(short_digest(&resized.rgb), case[name], "{name}, {case}");
        }
    }
}

/// A picture that claims one size, and gives so many rows of so many bytes.
#[derive(Debug)]
struct Claim(Size, usize, usize);

impl Picture for Claim {
    fn size(&self) -> Size {
        self.0
    }

    fn digest(&self) -> Result<[u8; 32]> {
        digest_of_pixels(self)
    }

    fn rows(&self, take: &mut dyn FnMut(&[u8])) -> Result<()> {
        (0..self.1).for_each(|_| take(&vec![0; self.2]));
        Ok(())
    }
}

#[test]
fn rows_that_do_not_fit_the_size_are_an_error() {
    for (rows, bytes) in [(0, 6), (2, 6), (4, 6), (40, 6), (3, 5), (3, 60)] {
        let picture = Claim(size(2, 3), rows, bytes);
        let words = "don't match its size of 2 x 3";
        assert_refused(resize(&picture, size(5, 5), Filter::Bicubic), words);
        assert_refused(picture.digest(), words);
    }
}

#[test]
fn sizes_are_checked_on_both_sides_of_a_resize() {
    assert!(size(16_000, 8_000).checked().is_ok());
    assert!(size(1, 65_535).checked().is_ok());
    for (bad, words) in [
        (size(0, 5), "0 x 5 pixels, so it is empty"),
        (size(16_000, 8_001), "the limit is 128 megapixels"),
        (size(65_536, 1), "a side may have 65535"),
        (size(usize::MAX, usize::MAX), "a side may have 65535"),
    ] {
        assert_refused(resize(&noise(size(2, 2)), bad, Filter::Bilinear), words);
        let source = Claim(bad, 0, 0);
        assert_refused(resize(&source, size(2, 2), Filter::Bilinear), words);
    }
}

#[test]
fn a_digest_tells_shapes_and_pixels_apart() {
    let picture = noise(size(4, 6));
    let (mut reshaped, mut retouched) = (picture.clone(), picture.clone());
    reshaped.size = size(6, 4);
    retouched.rgb[71] ^= 1;
    assert_eq!(picture.digest(), noise(size(4, 6)).digest());
    assert_ne!(picture.digest(), reshaped.digest());
    assert_ne!(picture.digest(), retouched.digest());
}

#[test]
fn transparency_gives_the_nearest_blend_with_white() {
    let mut rgb = vec![7; 1000];
    for alpha in 0..=255 {
        let rgba = (0..=255).flat_map(|value| [value, !value, 0, alpha]);
        on_white(&rgba.collect::<Vec<_>>(), &mut rgb);
        let share = f64::from(alpha) / 255.0;
        let blend = |value: u8| (f64::from(value) * share + 255.0 * (1.0 - share)).round() as u8;
        let expected = (0..=255).flat_map(|value| [value, !value, 0].map(blend));
        assert_eq!(rgb, expected.collect::<Vec<_>>());
    }
}
