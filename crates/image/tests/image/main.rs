//! The expected values are Pillow's and torchvision's, from `tests/reference/record_images.py`.
#![cfg(test)]

mod files;
mod pictures;
mod refusals;

use std::fmt::Debug;
use std::path::Path;

use serde_json::Value;
use sha2::{Digest, Sha256};
use tokenrail_error::{Code, Result};
use tokenrail_image::{ImageFile, Picture, Pixels, Size};

fn fixture(name: &str) -> Vec<u8> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures/images");
    std::fs::read(folder.join(name)).unwrap()
}

fn recorded(name: &str) -> Vec<Value> {
    let lines = String::from_utf8(fixture(name)).unwrap();
    let cases = lines
        .lines()
        .map(|line| serde_json::from_str(line).unwrap());
    let cases: Vec<_> = cases.collect();
    assert!(!cases.is_empty());
    cases
}

fn size(width: usize, height: usize) -> Size {
    Size { width, height }
}

fn recorded_size(pair: &Value) -> Size {
    let [width, height] = serde_json::from_value(pair.clone()).unwrap();
    size(width, height)
}

fn short_digest(bytes: &[u8]) -> String {
    let start = Sha256::digest(bytes).into_iter().take(8);
    start.map(|byte| format!("{byte:02x}")).collect()
}

fn pixels_of(picture: &dyn Picture) -> Result<Pixels> {
    let (size, mut rgb) = (picture.size(), Vec::new());
    picture.rows(&mut |row| {
        assert_eq!(row.len(), 3 * size.width);
        rgb.extend(row);
    })?;
    assert_eq!(rgb.len(), 3 * size.width * size.height);
    Ok(Pixels { size, rgb })
}

fn decoded(bytes: &[u8]) -> Result<Pixels> {
    pixels_of(&ImageFile::open(bytes.to_vec())?)
}

#[track_caller]
fn assert_refused(result: Result<impl Debug>, words: &str) {
    let error = result.unwrap_err();
    assert_eq!(error.code(), Code::InvalidRequest);
    assert!(error.to_string().contains(words), "{error}");
}
