//! Files with damage inside them are refused by name, before any token.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::support::{
    Program, SHARDED, Scratch, TINY, fixture, isolated, provided, run, script, take_turn, tokenrail,
};

const WEIGHTS: &str = "model.safetensors";
const BF16_MINUS_INFINITY: [u8; 2] = [0x80, 0xff];
const F16_INFINITY: [u8; 2] = [0x00, 0x7c];
const F16_NAN: [u8; 2] = [0x00, 0x7e];
const F16_LARGEST: [u8; 2] = [0xff, 0x7b];

/// Where a tensor starts in a safetensors file, by its header.
pub fn safetensors_offset(file: &Path, tensor: &str) -> u64 {
    let bytes = fs::read(file).unwrap();
    let len = u64::from_le_bytes(*bytes.first_chunk().unwrap());
    let header: Value = serde_json::from_slice(&bytes[8..][..len as usize]).unwrap();
    8 + len + header[tensor]["data_offsets"][0].as_u64().unwrap()
}

/// Overwrites some bytes of a file, and gives those that were there.
pub fn patch(file: &Path, offset: u64, bytes: &[u8]) -> Vec<u8> {
    use std::io::{Read, Seek, SeekFrom, Write};
    let mut options = fs::OpenOptions::new();
    let mut file = options.read(true).write(true).open(file).unwrap();
    let mut old = vec![0; bytes.len()];
    file.seek(SeekFrom::Start(offset)).unwrap();
    file.read_exact(&mut old).unwrap();
    file.seek(SeekFrom::Start(offset)).unwrap();
    file.write_all(bytes).unwrap();
    old
}

#[track_caller]
fn refuses(run: Program, code: &str, phrases: &[&str]) {
    assert_eq!(run.fails(code, phrases).stdout, "");
}

#[test]
fn damage_in_a_real_model_is_named_with_its_tensor_and_index() {
    let needs = ["MODEL", "BINARY", "PYTHON"].map(provided);
    let [Some(model), Some(binary), Some(python)] = needs else {
        return;
    };
    let (_turn, scratch) = (take_turn(), Scratch::new());
    let gguf = scratch.join("m.gguf");
    let convert = isolated(&binary).words("convert --type Q8_0").arg(model);
    convert.arg(&gguf).succeeds();
    let layout = script(&python, "describe_gguf.py").arg(&gguf).succeeds();
    let layout = layout.json();
    let offset = |tensor: &str| layout[tensor]["offset"].as_u64().unwrap();
    let run = || {
        isolated(&binary)
            .words("run --backend cpu")
            .arg(&gguf)
            .arg("Hello")
    };

    let (norm, matrix) = ("blk.0.ffn_norm.weight", "blk.27.ffn_down.weight");
    // Rows of 1,536 values are 48 blocks of 34 bytes.
    let (value, scale) = (offset(norm) + 4 * 123, offset(matrix) + 34 * (500 * 48 + 7));
    let cases: [(_, _, &[u8], _); 5] = [
        (norm, value, &f32::NAN.to_le_bytes(), "value 123 is NaN"),
        (norm, value, &3e38f32.to_le_bytes(), "value 123 is 3e38"),
        (
            matrix,
            scale,
            &F16_INFINITY,
            "the scale of values 768224 to 768255 is infinite (row 500, column 224)",
        ),
        (matrix, scale, &F16_NAN, "768255 is NaN"),
        (matrix, scale, &F16_LARGEST, "768255 is absurd"),
    ];
    for (tensor, offset, bytes, cause) in cases {
        let sound = patch(&gguf, offset, bytes);
        refuses(run(), "model_invalid", &["m.gguf", tensor, cause]);
        patch(&gguf, offset, &sound);
    }

    let file = fs::OpenOptions::new().write(true).open(&gguf).unwrap();
    let mut len = file.metadata().unwrap().len() - 1;
    while len > 0 {
        file.set_len(len).unwrap();
        let size = format!("truncated: it ends after {len} bytes");
        refuses(run(), "model_truncated", &["m.gguf", &size]);
        len = len * 5 / 8;
    }
}

#[test]
fn damage_in_safetensors_is_named_on_every_way_to_load_them() {
    let model = Scratch::with_copy_of(TINY);
    let (file, tensor) = (model.join(WEIGHTS), "model.layers.1.mlp.up_proj.weight");
    patch(
        &file,
        safetensors_offset(&file, tensor),
        &BF16_MINUS_INFINITY,
    );
    let phrases = [WEIGHTS, tensor, "value 0 is -inf (row 0, column 0)"];
    refuses(run(model.path()), "model_invalid", &phrases);
    let quantised = run(model.path()).words("--quantize Q4_0");
    refuses(quantised, "model_invalid", &phrases);
    let out = model.join("out.gguf");
    let convert = crate::support::convert(model.path(), &out, "Q8_0");
    refuses(convert, "model_invalid", &phrases);
    assert!(!out.exists());
}

fn edited(file: PathBuf, edit: impl FnOnce(&mut Vec<u8>)) -> PathBuf {
    let mut bytes = fs::read(&file).unwrap();
    edit(&mut bytes);
    fs::write(&file, bytes).unwrap();
    file
}

#[test]
fn a_download_that_left_zeros_is_truncated() {
    let scratch = Scratch::new();
    let gguf = scratch.convert(&fixture(TINY), "Q8_0");
    let on_purpose = Scratch::with_copy_of(TINY);
    let file = on_purpose.join(WEIGHTS);
    let norm = safetensors_offset(&file, "model.norm.weight") as usize;
    edited(file, |bytes| bytes[norm..].fill(0));
    run(on_purpose.path()).words("--max-tokens 1").succeeds();
    let report = tokenrail("inspect --json")
        .arg(on_purpose.path())
        .succeeds();
    let warning = "tensor `model.norm.weight` is all zeros";
    assert_eq!(report.json()["warnings"][0], warning);

    let half = edited(gguf, |bytes| {
        let middle = bytes.len() / 2;
        bytes[middle..].fill(0);
    });
    let phrases = ["norm.weight", "all zeros", "truncated"];
    refuses(run(&half), "model_truncated", &phrases);
    let inspect = tokenrail("inspect").arg(&half);
    inspect.fails("model_truncated", &phrases);
    let convert = crate::support::convert(&half, &scratch.join("out.gguf"), "F16");
    refuses(convert, "model_truncated", &phrases);
    let blank = edited(half, |bytes| bytes.fill(0));
    refuses(run(blank), "model_truncated", &["starts with zeros"]);
}

#[test]
fn any_file_of_a_folder_may_be_an_impostor_or_cut_short() {
    let shard = "model-00002-of-00002.safetensors";
    let index = "model.safetensors.index.json";
    for name in ["config.json", "tokenizer.json", index, shard] {
        let model = Scratch::with_copy_of(SHARDED);
        let whole = fs::read(model.join(name)).unwrap();
        let in_a_character = whole.iter().position(|&byte| byte >= 0xc0);
        let cases: [(&[u8], _, _); 4] = [
            (b"<!-- a -->\n<html>", "model_invalid", "HTML page"),
            (b"version https://git-lfs.", "model_invalid", "Git LFS"),
            (&whole[..whole.len() / 2], "model_truncated", "truncated"),
            (
                &whole[..in_a_character.map_or(1, |at| at + 1)],
                "model_truncated",
                "truncated",
            ),
        ];
        for (content, code, cause) in cases {
            model.write(name, content);
            refuses(run(model.path()), code, &[name, cause]);
        }
    }
}
