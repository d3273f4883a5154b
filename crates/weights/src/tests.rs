//! Damaged files, made in memory. The binary's tests compare sound ones with llama.cpp's.

use pollster::block_on;
use tokenrail_error::{Code, Error, Result};
use tokenrail_quant::Format;

use crate::gguf::{Entry, Gguf, Metadata, Writer};
use crate::{Files, RowReader, Tensor, Verifying, join_scales, safetensors};

struct Memory(Vec<u8>);

impl Files for Memory {
    fn describe(&self, name: &str) -> String {
        name.to_owned()
    }

    async fn size(&mut self, _: &str) -> Result<Option<u64>> {
        Ok(Some(self.0.len() as u64))
    }

    async fn read(&mut self, _: &str, offset: u64, into: &mut [u8]) -> Result<()> {
        into.copy_from_slice(&self.0[offset as usize..][..into.len()]);
        Ok(())
    }
}

fn floats(values: &[f32]) -> Vec<u8> {
    values.iter().flat_map(|x| x.to_le_bytes()).collect()
}

fn gguf_file() -> Vec<u8> {
    let mut metadata = Metadata::default();
    metadata.set("count", 7u32);
    metadata.set("words", vec!["é".to_owned(), String::new()]);
    let entry = |name: &str, shape| Entry {
        name: name.to_owned(),
        format: Format::F32,
        shape,
    };
    let mut file = Vec::new();
    let entries = [entry("a", vec![3]), entry("b", vec![2, 4])];
    let mut writer = Writer::new(&mut file, metadata, &entries).unwrap();
    for len in [3, 8] {
        writer.write(&floats(&vec![len as f32; len])).unwrap();
        writer.end_tensor().unwrap();
    }
    file
}

fn safetensors_file(header: &str, values: &[f32]) -> Vec<u8> {
    let len = (header.len() as u64).to_le_bytes();
    [&len, header.as_bytes(), &floats(values)].concat()
}

fn square(values: &[f32]) -> Vec<u8> {
    let header = r#"{"w":{"dtype":"F32","shape":[2,2],"data_offsets":[0,16]},"__metadata__":{}}"#;
    safetensors_file(header, values)
}

fn read_all(files: &mut Memory, tensors: &[Tensor], format: Format) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    for tensor in tensors {
        let mut rows = RowReader::new(tensor, format, 1);
        while let Some((_, piece)) = block_on(rows.next(files))? {
            bytes.extend(piece);
        }
    }
    Ok(bytes)
}

fn load_gguf(file: &[u8]) -> Result<Vec<u8>> {
    let mut files = Memory(file.to_vec());
    let gguf = block_on(Gguf::open(&mut files, "m"))?;
    gguf.metadata.get::<Vec<String>>("words")?;
    read_all(&mut files, &gguf.table.tensors()?, Format::F32)
}

fn load_safetensors(file: &[u8], format: Format) -> Result<Vec<u8>> {
    let mut files = Memory(file.to_vec());
    let tensors = block_on(safetensors::open(&mut files, "m"))?.tensors()?;
    read_all(&mut files, &tensors, format)
}

#[track_caller]
fn assert_says(error: Error, code: Code, words: &str) {
    assert_eq!(error.code(), code, "{error}");
    assert!(error.to_string().contains(words), "{error}");
}

#[test]
fn a_written_gguf_reads_back() {
    let gguf = block_on(Gguf::open(&mut Memory(gguf_file()), "m")).unwrap();
    assert_eq!(gguf.metadata.require("count"), Ok(7u32));
    let words: Vec<String> = gguf.metadata.require("words").unwrap();
    assert_eq!(words, ["é", ""]);
    let wrong = gguf.metadata.require::<String>("count").unwrap_err();
    assert_says(wrong, Code::ModelInvalid, "`count` is not UTF-8 text");
    assert_eq!(gguf.table.tensors().unwrap()[1].shape, [2, 4]);
    let expected = [floats(&[3.0; 3]), floats(&[8.0; 8])].concat();
    assert_eq!(load_gguf(&gguf_file()), Ok(expected));
}

#[test]
fn a_cut_at_any_offset_is_called_truncation() {
    let file = gguf_file();
    for len in 0..file.len() {
        let error = load_gguf(&file[..len]).unwrap_err();
        assert_says(error, Code::ModelTruncated, "truncated");
    }
    let file = square(&[1.0; 4]);
    for len in 0..file.len() {
        let error = load_safetensors(&file[..len], Format::F32).unwrap_err();
        assert_says(error, Code::ModelTruncated, "truncated");
    }
}

#[test]
fn no_damaged_byte_yields_more_than_the_file_holds() {
    type Load = fn(&[u8]) -> Result<Vec<u8>>;
    let loads: [(_, Load); 2] = [
        (gguf_file(), load_gguf),
        (square(&[1.0; 4]), |file| {
            load_safetensors(file, Format::F32)
        }),
    ];
    for (sound, load) in loads {
        for at in 0..sound.len() {
            for byte in [0, 1, 9, b'9', 0x7f, 0xff] {
                let mut file = sound.clone();
                file[at] = byte;
                match load(&file) {
                    Ok(bytes) => assert!(bytes.len() <= 2 * file.len()),
                    Err(error) => assert_ne!(error.code(), Code::Internal),
                }
            }
        }
    }
}

#[test]
fn failed_downloads_are_called_what_they_are() {
    let files: [(&[u8], _); 7] = [
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        (b"\n<!DOCTYPE html><title>Sign in</title>", "HTML page"),
        (b"\xef\xbb\xbf<HEAD><TITLE>Moved</TITLE>", "HTML page"),
        (b"Entry not\r\nfound", "text that starts `Entry not found`"),
        (b"Gone!", "text that starts `Gone!`"),
        (b"\x1f\x8b\x08\x08\x01\x02\x03\x04\x00\x03", "gzip"),
        (b"\xff\xfeG\0G\0U\0F\0", "UTF-16"),
    ];
    for (file, words) in files {
        assert_says(load_gguf(file).unwrap_err(), Code::ModelInvalid, words);
        let error = load_safetensors(file, Format::F32).unwrap_err();
        assert_says(error, Code::ModelInvalid, words);
    }
}

#[test]
fn overlapping_tensors_are_refused() {
    let entry = r#"{"dtype":"F32","shape":[2],"data_offsets":[0,8]}"#;
    let file = safetensors_file(&format!(r#"{{"a":{entry},"b":{entry}}}"#), &[0.0; 4]);
    let error = load_safetensors(&file, Format::F32).unwrap_err();
    assert_says(error, Code::ModelInvalid, "tensor `b`: its bytes overlap");
}

/// The sample GGUF with some bytes replaced, `skip` bytes after the end of `marker`.
fn gguf_with(marker: &[u8], skip: usize, bytes: &[u8]) -> Vec<u8> {
    let mut file = gguf_file();
    let found = file.windows(marker.len()).position(|part| part == marker);
    file[found.unwrap() + marker.len() + skip..][..bytes.len()].copy_from_slice(bytes);
    file
}

#[test]
fn a_wrong_offset_or_type_is_not_read_as_other_weights() {
    // After a name come the number of dimensions, each dimension, the type and the offset.
    let (name, type_at, offset_at) = (b"\x01\0\0\0\0\0\0\0a", 12, 16);
    for (offset, words) in [
        (4u64, "tensor `a`: it starts at byte"),
        (36, "tensor `a`: its bytes overlap those of `b`"),
        (1 << 40, "tensor `a`: it starts at byte 1099511627"),
    ] {
        let file = gguf_with(name, offset_at, &offset.to_le_bytes());
        assert_says(load_gguf(&file).unwrap_err(), Code::ModelInvalid, words);
    }
    let unheard_of = load_gguf(&gguf_with(name, type_at, &[200])).unwrap_err();
    assert_says(unheard_of, Code::ModelUnsupported, "type number 200");

    let gap = r#"{"w":{"dtype":"F32","shape":[1],"data_offsets":[4,8]}}"#;
    let error = load_safetensors(&safetensors_file(gap, &[0.0; 2]), Format::F32).unwrap_err();
    assert_says(error, Code::ModelInvalid, "tensor `w`: it starts at byte");
    let error = load_safetensors(&square(&[1.0; 5]), Format::F32).unwrap_err();
    assert_says(error, Code::ModelInvalid, "its tensors end at byte");
}

/// A file of a terabyte, which fails the test if much of it is asked for.
struct Huge(Vec<u8>);

impl Files for Huge {
    fn describe(&self, name: &str) -> String {
        name.to_owned()
    }

    async fn size(&mut self, _: &str) -> Result<Option<u64>> {
        Ok(Some(1 << 40))
    }

    async fn read(&mut self, _: &str, offset: u64, into: &mut [u8]) -> Result<()> {
        assert!(offset == 0 && into.len() < 1 << 20);
        into[..self.0.len()].copy_from_slice(&self.0);
        Ok(())
    }
}

#[test]
fn a_huge_count_is_refused_unread_though_the_file_could_back_it() {
    // The counts of tensors and keys, a key's length, an array's, and that of a string in it.
    let places: [(&[u8], _); 5] = [
        (b"GGUF", 4),
        (b"GGUF", 12),
        (b"GGUF", 20),
        (b"words", 8),
        (b"words", 16),
    ];
    for count in [100_000_000, 1 << 35, u64::MAX] {
        for (marker, skip) in places {
            let mut files = Huge(gguf_with(marker, skip, &count.to_le_bytes()));
            let error = block_on(Gguf::open(&mut files, "m")).unwrap_err();
            assert_says(error, Code::ModelInvalid, &count.to_string());
        }
        let mut files = Huge([&count.to_le_bytes()[..], b"{\"a"].concat());
        let error = block_on(safetensors::open(&mut files, "m")).unwrap_err();
        assert_eq!(error.code(), Code::ModelInvalid);
    }
}

/// A file that should be `abc`.
struct Stated(Memory);

impl Files for Stated {
    fn describe(&self, name: &str) -> String {
        name.to_owned()
    }

    async fn size(&mut self, name: &str) -> Result<Option<u64>> {
        self.0.size(name).await
    }

    async fn read(&mut self, name: &str, offset: u64, into: &mut [u8]) -> Result<()> {
        self.0.read(name, offset, into).await
    }

    async fn checksum(&mut self, _: &str) -> Result<Option<String>> {
        // The example in FIPS 180.
        let hash = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";
        Ok(Some(hash.to_owned()))
    }
}

#[test]
fn a_checksum_covers_the_bytes_that_reads_skip_or_repeat() {
    let verify = async |file: &str| {
        let mut stated = Stated(Memory(file.into()));
        let mut files = Verifying::new(&mut stated);
        files.read("m", 1, &mut [0]).await?;
        files.read("m", 0, &mut [0; 2]).await?;
        files.finish().await
    };
    assert_eq!(block_on(verify("abc")), Ok(()));
    for file in ["Abc", "aBc", "abC", "abcd"] {
        let error = block_on(verify(file)).unwrap_err();
        assert_says(error, Code::DownloadFailed, "m: this copy is damaged");
    }
}

#[test]
fn a_bad_value_is_named_with_its_index() {
    let error = load_safetensors(&square(&[0.0, 1.0, f32::NAN, 0.0]), Format::F32).unwrap_err();
    assert_says(error, Code::ModelInvalid, "m, tensor `w`: value 2 is NaN");
    let error = load_safetensors(&square(&[0.0, 3e38, 0.0, 0.0]), Format::F32).unwrap_err();
    assert_says(error, Code::ModelInvalid, "value 1 is 3e38");
}

#[test]
fn conversion_never_overflows_in_silence() {
    let error = load_safetensors(&square(&[0.0, 0.0, 0.0, 1e5]), Format::F16).unwrap_err();
    assert_says(error, Code::ModelUnsupported, "too large for F16");
}

/// A file of tensors with these names, types, shapes and bytes, and those tensors.
fn listing(entries: &[(&str, &str, &[usize], &[u8])]) -> (Memory, Vec<Tensor>) {
    let (mut header, mut data) = (serde_json::Map::new(), Vec::new());
    for &(name, dtype, shape, bytes) in entries {
        let offsets = [data.len(), data.len() + bytes.len()];
        let entry = serde_json::json!({ "dtype": dtype, "shape": shape, "data_offsets": offsets });
        header.insert(name.to_owned(), entry);
        data.extend(bytes);
    }
    let header = serde_json::to_string(&header).unwrap();
    let mut files = Memory([safetensors_file(&header, &[]), data].concat());
    let table = block_on(safetensors::open(&mut files, "m")).unwrap();
    (files, table.tensors().unwrap())
}

/// Holds every run of a tensor's rows to the values of all.
fn assert_rows(files: &mut Memory, tensor: &Tensor, values: &[f32]) {
    let rows = Vec::from_iter(values.chunks(tensor.columns()));
    for end in 1..=rows.len() {
        for start in 0..end {
            let mut reader = RowReader::new(tensor, Format::F32, 1).within(start..end);
            let expected = floats(&rows[start..end].concat());
            assert_eq!(block_on(reader.next(files)), Ok(Some((start, &*expected))));
            assert_eq!(block_on(reader.next(files)), Ok(None));
        }
    }
}

#[test]
fn fp8_has_the_values_of_its_specification() {
    let bytes = [0x00, 0x80, 0x01, 0x07, 0x08, 0x38, 0xbc, 0x7e];
    let least = 1.0 / 512.0;
    let values = [0.0, -0.0, least, 7.0 * least, 8.0 * least, 1.0, -1.5, 448.0];
    let (mut files, tensors) = listing(&[("w", "F8_E4M3", &[2, 4], &bytes)]);
    assert_rows(&mut files, &tensors[0], &values);
}

#[test]
fn the_last_blocks_of_fp8_may_be_smaller() {
    let scales = floats(&[1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0]);
    let (mut files, tensors) = listing(&[
        ("w", "F8_E4M3", &[2, 3, 4], &[0x38; 24]),
        ("w_scale_inv", "F32", &[2, 2, 2], &scales),
    ]);
    let joined = join_scales(tensors.clone(), Some([2, 3])).unwrap();
    let rows = [1.0, 1.0, 3.0, 5.0, 5.0, 7.0].map(|x| [x, x, x, x + 1.0]);
    assert_eq!(joined.len(), 1);
    assert_rows(&mut files, &joined[0], rows.as_flattened());
    for block in [None, Some([0, 0]), Some([1, 3])] {
        let error = join_scales(tensors.clone(), block).unwrap_err();
        assert_says(error, Code::ModelInvalid, "can't be the scales of");
    }
}

#[test]
fn the_halves_of_mxfp4_are_joined() {
    // The codes of 0.5, 6, −1 and 0, from the low bits up.
    let codes = [[0x71; 8], [0x0a; 8]].concat().repeat(2);
    let blocks = ("up_proj_blocks", "U8", &[1, 2, 1, 16][..], &*codes);
    let scales = |shape: &'static [usize]| ("up_proj_scales", "U8", shape, &[127, 129][..]);
    let (mut files, tensors) = listing(&[blocks, scales(&[1, 2, 1])]);
    let joined = join_scales(tensors, None).unwrap();
    assert_eq!((joined.len(), &*joined[0].name), (1, "up_proj"));
    let row = |x: f32| [[0.5 * x, 6.0 * x].repeat(8), [-x, 0.0].repeat(8)].concat();
    assert_rows(&mut files, &joined[0], &[row(1.0), row(4.0)].concat());

    let error = join_scales(listing(&[blocks, scales(&[1, 1, 2])]).1, None).unwrap_err();
    assert_says(error, Code::ModelInvalid, "can't be the scales of");
}

#[test]
fn each_matrix_of_a_stack_is_transposed() {
    let stored = floats(&Vec::from_iter((0..12u8).map(f32::from)));
    let (mut files, tensors) = listing(&[("w", "F32", &[2, 2, 3], &stored)]);
    let values = [0, 3, 1, 4, 2, 5, 6, 9, 7, 10, 8, 11u8].map(f32::from);
    assert_rows(&mut files, &tensors[0].transposed(), &values);
}
