//! `tokenrail convert`, on the tiny models.

use std::fs;

use crate::records::Case;
use crate::support::{
    SHARDED, Scratch, TINY, convert, file_names, fixture, provided, run, script, tokenrail,
};

#[test]
fn tensors_are_those_of_the_gguf_package() {
    let Some(python) = provided("PYTHON") else {
        return;
    };
    for model in [fixture(TINY), fixture(SHARDED)] {
        let scratch = Scratch::new();
        for format in ["F32", "F16", "BF16", "Q8_0", "Q4_0"] {
            let compare = script(&python, "compare_tensors.py").arg(&model);
            let types = compare
                .arg(scratch.convert(&model, format))
                .succeeds()
                .json();
            assert_eq!(types["blk.1.attn_q.weight"], format);
            assert_eq!(types["blk.0.ffn_down.weight"], format);
            assert_eq!(types["output_norm.weight"], "F32");
        }
    }
}

#[test]
fn a_converted_model_keeps_its_tokenizer_and_template() {
    let scratch = Scratch::new();
    let twice = scratch.convert(&scratch.convert(&fixture(TINY), "BF16"), "F32");
    Case::tiny().check(tokenrail("run --backend cpu").arg(twice));
}

#[test]
fn quantising_on_load_is_the_same_as_converting() {
    let scratch = Scratch::new();
    let reply = |model, flags| {
        run(model)
            .words("--max-tokens 24")
            .words(flags)
            .succeeds()
            .stdout
    };
    let converted = reply(scratch.convert(&fixture(SHARDED), "Q4_0"), "");
    assert_eq!(reply(fixture(SHARDED), "--quantize q4_0"), converted);
    assert_ne!(reply(fixture(SHARDED), ""), converted);
}

#[test]
fn a_failure_part_way_leaves_the_folder_as_it_was() {
    let model = Scratch::with_copy_of(TINY);
    let mut weights = fs::read(model.join("model.safetensors")).unwrap();
    let last_value = weights.len() - 2;
    weights[last_value..].copy_from_slice(&[0xff, 0x7f]);
    model.write("model.safetensors", weights);

    let scratch = Scratch::new();
    let out = scratch.write("out.gguf", "older");
    convert(model.path(), &out, "Q8_0").fails("model_invalid", &["model.norm.weight", "NaN"]);
    assert_eq!(file_names(scratch.path()), ["out.gguf"]);
    assert_eq!(fs::read(out).unwrap(), b"older");
}

#[test]
fn the_input_is_never_overwritten() {
    let model = Scratch::with_copy_of(TINY);
    let gguf = model.convert(model.path(), "F16");
    fs::create_dir(model.join("sub")).unwrap();
    for (input, out) in [
        (gguf.as_path(), model.join("sub/../F16.gguf")),
        (model.path(), model.join("model.safetensors")),
        (model.path(), model.join("tokenizer.json")),
    ] {
        let before = fs::read(&out).unwrap();
        convert(input, &out, "Q4_0").fails("invalid_request", &["part of the model"]);
        assert_eq!(fs::read(&out).unwrap(), before);
    }
    convert(&gguf, &model.join("sub"), "Q4_0").fails("invalid_request", &["not a regular file"]);
    convert(&gguf, &model.join("no/such.gguf"), "Q4_0").fails("io", &["such.gguf"]);
}

#[cfg(unix)]
#[test]
fn an_older_outputs_permissions_are_kept() {
    use std::os::unix::fs::PermissionsExt;

    let scratch = Scratch::new();
    let mode_of = |path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    let usual = mode_of(scratch.write("other", ""));
    let out = scratch.convert(&fixture(TINY), "F16");
    assert_eq!(mode_of(out.clone()), usual);
    for mode in [0o600, 0o664] {
        fs::set_permissions(&out, fs::Permissions::from_mode(mode)).unwrap();
        assert_eq!(mode_of(scratch.convert(&fixture(TINY), "F16")), mode);
    }
}

#[test]
fn what_a_killed_run_left_is_removed_but_not_what_another_is_writing() {
    let scratch = Scratch::new();
    let names = [
        ".tokenrail-a.incomplete",
        ".tokenrail-b.incomplete",
        "mine.incomplete",
    ];
    let [_, busy, _] = names.map(|name| fs::File::open(scratch.write(name, "GGUF")).unwrap());
    busy.lock().unwrap();
    scratch.convert(&fixture(TINY), "F16");
    assert_eq!(file_names(scratch.path()), [names[1], "F16.gguf", names[2]]);
}
