//! Files that can be read.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use tokenrail_image::{Filter, ImageFile, Picture, resize};

use crate::{decoded, fixture, recorded, recorded_size, short_digest, size};

#[test]
fn files_look_as_they_do_in_pillow() {
    for case in recorded("seen.jsonl") {
        let name = case["name"].as_str().unwrap();
        let seen = decoded(&fixture(name)).expect(name);
        assert_eq!(seen.size, recorded_size(&case["size"]), "{name}");
        assert_eq!(short_digest(&seen.rgb), case["digest"], "{name}");
    }
}

#[test]
fn fifty_megapixels_can_be_read_and_resized() {
    let (width, height) = (8_704, 5_800);
    let mut samples = vec![0; width / 8 * height];
    samples[width / 8 * height / 2..].fill(0xff);
    let mut bytes = Vec::new();
    let mut encoder = png::Encoder::new(&mut bytes, width as u32, height as u32);
    encoder.set_depth(png::BitDepth::One);
    encoder.set_compression(png::Compression::Fastest);
    let mut writer = encoder.write_header().unwrap();
    writer.write_image_data(&samples).unwrap();
    writer.finish().unwrap();

    let file = ImageFile::open(bytes).unwrap();
    assert_eq!(file.size(), size(width, height));
    let small = resize(&file, size(512, 340), Filter::Lanczos).unwrap();
    let rows: Vec<_> = small.rgb.chunks(3 * 512).collect();
    assert!(rows[..167].concat().iter().all(|&value| value == 0));
    assert!(rows[173..].concat().iter().all(|&value| value == 255));
}

#[test]
fn data_urls_are_read_as_people_write_them() {
    let mut bytes = fixture("baseline.jpg");
    // So that the base64 has padding.
    bytes.resize(bytes.len().next_multiple_of(3) + 1, 0);
    let base64 = BASE64_STANDARD.encode(&bytes);
    let lines: Vec<_> = base64.as_bytes().chunks(76).collect();
    let wrapped = String::from_utf8(lines.join(&b"\r\n"[..])).unwrap();
    let escaped: String = bytes.iter().map(|byte| format!("%{byte:02X}")).collect();
    let expected = ImageFile::open(bytes).unwrap().digest();
    for url in [
        format!("data:image/jpeg;base64,{base64}"),
        format!("data:image/png;base64,{wrapped}\n"),
        format!("data:;base64,{}", base64.strip_suffix("==").unwrap()),
        format!("data:image/jpg;base64,{}", base64.replace('=', "%3D")),
        format!(" DATA:application/octet-stream;charset=utf-8; BASE64, {base64}"),
        format!("data:image/jpeg,{escaped}"),
    ] {
        let file = ImageFile::from_data_url(&url).expect(&url);
        assert_eq!(file.digest(), expected, "{url}");
    }
    let other = ImageFile::open(fixture("progressive.jpg")).unwrap();
    assert_ne!(other.digest(), expected);
}
