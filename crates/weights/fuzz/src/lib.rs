//! What both targets check: a file is refused, or else gives only sound values that it holds.

use pollster::block_on;
use tokenrail_error::Result;
use tokenrail_quant::Format;
use tokenrail_weights::{Files, Health, RowReader, Table, Tensor};

/// The size of a file that is the fuzzer's bytes and then zeros.
const LARGE: u64 = 1 << 40;

/// One file in memory. A read past its end panics.
pub struct Memory<'a> {
    bytes: &'a [u8],
    size: u64,
}

impl<'a> Memory<'a> {
    /// The file that these bytes are. For one length in 64, also a file that starts so and is large
    /// enough to back the counts in its header, which is slow.
    pub fn readings(bytes: &'a [u8]) -> impl Iterator<Item = Self> {
        let large = bytes.len().is_multiple_of(64).then_some(LARGE);
        let sizes = [bytes.len() as u64].into_iter().chain(large);
        sizes.map(move |size| Self { bytes, size })
    }
}

impl Files for Memory<'_> {
    fn describe(&self, name: &str) -> String {
        name.to_owned()
    }

    async fn size(&mut self, _: &str) -> Result<Option<u64>> {
        Ok(Some(self.size))
    }

    async fn read(&mut self, _: &str, offset: u64, into: &mut [u8]) -> Result<()> {
        assert!(
            offset + into.len() as u64 <= self.size,
            "a read past the end"
        );
        let rest = self.bytes.get(offset as usize..).unwrap_or_default();
        let (written, zeros) = into.split_at_mut(rest.len().min(into.len()));
        written.copy_from_slice(&rest[..written.len()]);
        zeros.fill(0);
        Ok(())
    }
}

/// Reads all that a table offers, as loading and inspecting do.
pub fn read_tensors(table: &Table, files: &mut Memory) {
    if let Ok(tensors) = table.tensors() {
        assert_eq!(tensors.len(), table.entries().count(), "a tensor is lost");
    }
    let mut end = 0;
    for (listed, tensor) in table.entries() {
        let values = listed.values();
        let Some(tensor) = tensor else { continue };
        assert!(tensor.offset >= end, "tensors overlap");
        end = tensor.offset + tensor.bytes;
        assert!(end <= files.size, "a tensor is outside the file");
        if files.size < LARGE {
            read_values(&tensor, values, files);
        }
    }
}

fn read_values(tensor: &Tensor, values: u64, files: &mut Memory) {
    let health = block_on(Health::of(tensor, files, drop)).expect("memory can be read");
    let loaded = load(tensor, Format::F32, files);
    assert_eq!(loaded.as_ref().err(), health.first.as_ref());
    if let Ok(loaded) = loaded {
        assert_eq!(loaded.len() as u64, values);
    }
    if tensor.columns().is_multiple_of(Format::Q4_0.block_len()) {
        drop(load(tensor, Format::Q4_0, files));
    }
}

fn load(tensor: &Tensor, format: Format, files: &mut Memory) -> Result<Vec<f32>> {
    let (mut rows, mut bytes) = (RowReader::new(tensor, format, 1), Vec::new());
    while let Some((_, piece)) = block_on(rows.next(files))? {
        bytes.extend(piece);
    }
    let mut values = vec![0.0; bytes.len() / format.block_bytes() * format.block_len()];
    format.decode(&bytes, &mut values);
    assert!(values.iter().all(|value| value.is_finite()));
    Ok(values)
}
