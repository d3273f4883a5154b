//! Files that can't be read.

use tokenrail_error::Code;
use tokenrail_image::{ImageFile, Picture};

use crate::{assert_refused, decoded, fixture, pixels_of, recorded};

fn readable_files() -> impl Iterator<Item = (String, Vec<u8>)> {
    recorded("seen.jsonl").into_iter().map(|case| {
        let name = case["name"].as_str().unwrap();
        (name.to_owned(), fixture(name))
    })
}

fn place_of(marker: &[u8], bytes: &[u8]) -> usize {
    let mut places = bytes.windows(marker.len());
    places.position(|bytes| bytes == marker).unwrap()
}

/// A fixture with other bytes at some distance from a marker.
fn patched(name: &str, marker: &[u8], distance: usize, patch: &[u8]) -> Vec<u8> {
    let mut bytes = fixture(name);
    let start = place_of(marker, &bytes) + distance;
    bytes[start..][..patch.len()].copy_from_slice(patch);
    bytes
}

#[test]
fn other_formats_are_named() {
    let files: [(&[u8], _); 10] = [
        (b"", "empty"),
        (&fixture("unreadable.avif"), "AVIF"),
        (&fixture("unreadable.bmp"), "BMP"),
        (&fixture("unreadable.tiff"), "TIFF"),
        (b"\0\0\0\x18ftypheic\0\0\0\0mif1heic", "HEIC"),
        (b"%PDF-1.7\n", "a PDF"),
        (b"<svg width='1' height='1'/>", "SVG"),
        (b"<?xml version='1.0'?>\n<svg/>", "SVG"),
        (b"\n<!doctype html><html><svg/>", "a web page (HTML)"),
        (b"my secret", "of an unknown format"),
    ];
    for (bytes, kind) in files {
        let message = format!("the image's file is {kind}; use JPEG, PNG, WebP or GIF");
        assert_refused(decoded(bytes), &message);
        for length in 0..bytes.len() {
            assert_refused(decoded(&bytes[..length]), "use JPEG");
        }
    }
    let arithmetic = patched("baseline.jpg", b"\xff\xc0", 1, b"\xc9");
    assert_refused(decoded(&arithmetic), "a rare coding");
}

#[test]
fn a_huge_picture_is_refused_from_its_header() {
    let mut png = Vec::new();
    let encoder = png::Encoder::new(&mut png, 16_000, 16_000);
    drop(encoder.write_header().unwrap());
    for bytes in [
        png,
        patched("baseline.jpg", b"\xff\xc0", 5, b"\x3e\x80\x3e\x80"),
        patched("lossy.webp", b"\x9d\x01\x2a", 3, b"\x80\x3e\x80\x3e"),
        patched("transparent.gif", b"GIF", 6, b"\x80\x3e\x80\x3e"),
        patched("transparent.gif", b",\0\0\0\0", 5, b"\x80\x3e\x80\x3e"),
    ] {
        let words = "16000 x 16000 pixels, and the limit is 128 megapixels";
        assert_refused(ImageFile::open(bytes), words);
    }
}

#[test]
fn a_huge_file_is_refused_unread() {
    let file = vec![0; ImageFile::MAX_BYTES + 1];
    assert_refused(ImageFile::open(file), "limit of 256 MiB");
    let url = String::from_utf8(vec![0; ImageFile::MAX_BYTES / 2 * 3]).unwrap();
    assert_refused(ImageFile::from_data_url(&url), "limit of 256 MiB");
}

#[test]
fn a_bad_data_url_is_not_echoed() {
    let endless = format!("data:image/png{},", ";secret=1".repeat(1000));
    for (url, words) in [
        ("https://example.com/secret,1.png", "not a data URL"),
        ("data:image/png;base64;secret", "not a data URL"),
        (&endless, "not a data URL"),
        ("data:image/png;base64,secret!!", "not valid base64"),
        ("data:image/png;base64,", "is empty"),
        ("data:image/png,secret", "unknown format"),
    ] {
        let result = ImageFile::from_data_url(url);
        assert!(!format!("{result:?}").contains("secret"));
        assert_refused(result, words);
    }
}

#[test]
fn a_file_that_is_cut_short_never_gives_other_pixels() {
    for (name, bytes) in readable_files() {
        let whole = decoded(&bytes).unwrap();
        for length in 12..bytes.len() {
            match decoded(&bytes[..length]) {
                Ok(pixels) => assert!(pixels == whole, "{name}, cut at {length}"),
                Err(error) => {
                    let said = error.to_string().ends_with("cut short");
                    assert!(said, "{name}, cut at {length}: {error}");
                }
            }
        }
    }
}

#[test]
fn a_jpeg_whose_end_marker_comes_early_is_not_filled_with_grey() {
    for name in ["baseline.jpg", "grey.jpg", "restarts.jpg", "cmyk.jpg"] {
        let bytes = fixture(name);
        for length in place_of(b"\xff\xda", &bytes)..bytes.len() - 3 {
            let result = decoded(&[&bytes[..length], b"\xff\xd9"].concat());
            assert!(result.is_err(), "{name}, ended at {length}");
        }
    }
}

#[test]
fn a_png_with_a_wrong_checksum_is_damaged() {
    for (name, chunk) in [
        ("rgba.png", b"IDAT"),
        ("palette-trns.png", b"tRNS"),
        ("turned-6.png", b"eXIf"),
    ] {
        let bytes = patched(name, chunk, 12, b"?");
        assert_refused(decoded(&bytes), "PNG file is damaged");
    }
}

#[test]
fn what_would_make_a_decoder_panic_is_damaged() {
    for length in [4, 3 * 257] {
        let mut bytes = Vec::new();
        let mut encoder = png::Encoder::new(&mut bytes, 1, 1);
        encoder.set_color(png::ColorType::Indexed);
        encoder.set_palette(vec![0; length]);
        let mut writer = encoder.write_header().unwrap();
        writer.write_image_data(&[0]).unwrap();
        writer.finish().unwrap();
        assert_refused(decoded(&bytes), "PNG file is damaged");
    }
    for (side, length) in [(3, 0), (3, 90), (5, 2), (5, 90)] {
        let bytes = patched("animated.webp", b"\x9d\x01\x2a", side, &[length]);
        assert_refused(decoded(&bytes), "WebP file is damaged");
    }
}

/// Only PNG has checksums, so in the others some damage just makes another picture.
#[test]
fn random_damage_gives_an_error_or_a_whole_picture() {
    let mut random = fastrand::Rng::with_seed(1);
    let (mut refused, mut read) = (0, 0);
    for (name, whole) in readable_files() {
        for _ in 0..200 {
            let mut bytes = whole.clone();
            for _ in 0..random.usize(1..4) {
                let place = random.usize(..bytes.len());
                match random.u8(..5) {
                    0 => bytes[place] ^= 1 << random.u8(..8),
                    1 => bytes[place] = random.u8(..),
                    2 => bytes[place] = [0, 0xff][random.usize(..2)],
                    3 => bytes.insert(place, random.u8(..)),
                    _ => drop(bytes.remove(place)),
                }
            }
            let result = match ImageFile::open(bytes) {
                // Large ones would take the test's time.
                Ok(file) if file.size().width * file.size().height > 100_000 => continue,
                file => file.and_then(|file| pixels_of(&file)),
            };
            match result {
                Ok(_) => read += 1,
                Err(error) => {
                    assert_eq!(error.code(), Code::InvalidRequest, "{name}");
                    refused += 1;
                }
            }
        }
    }
    assert!(refused > 1000 && read > 1000, "{refused} and {read}");
}
