//! Reads safetensors headers: a length, that many bytes of JSON, and then the tensors.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::value::RawValue;
use tokenrail_error::{Code, Result};
use tokenrail_quant::Format;

use crate::files::{Files, Header};
use crate::tensor::{Tensor, check_layout, place, unsupported_type};

#[derive(Deserialize)]
struct Entry {
    dtype: String,
    shape: Vec<u64>,
    data_offsets: [u64; 2],
}

/// The tensors of one file, in file order.
pub async fn open(files: &mut impl Files, name: &str) -> Result<Vec<Tensor>> {
    let mut header = Header::open(files, name).await?;
    if header.front().get(8).is_some_and(|&byte| byte != b'{') {
        return Err(header.invalid("this is not a safetensors file"));
    }
    let (len, file_size) = (header.u64().await?, header.file_size);
    let json = header.take(len).await?;
    parse(json, name, file_size).map_err(|error| header.locate(error))
}

fn parse(json: &[u8], file: &str, file_size: u64) -> Result<Vec<Tensor>> {
    let malformed = |error| Code::ModelInvalid.error(format!("the header is malformed: {error}"));
    let mut entries: BTreeMap<String, &RawValue> =
        serde_json::from_slice(json).map_err(malformed)?;
    entries.remove("__metadata__");
    let data_start = 8 + json.len() as u64;
    let mut tensors = Vec::new();
    for (name, entry) in &entries {
        let entry: Entry =
            serde_json::from_str(entry.get()).map_err(|error| malformed(error).at(place(name)))?;
        let format = Format::from_name(&entry.dtype).filter(|format| !format.is_quantised());
        let format = format.ok_or_else(|| unsupported_type(name, &entry.dtype))?;
        let [start, end] = entry.data_offsets;
        let offset = start.saturating_add(data_start);
        let tensor = Tensor::new(name, file, format, &entry.shape, offset)?;
        if end.checked_sub(start) != Some(tensor.bytes) {
            let shape = &tensor.shape;
            let message = format!("bytes {start} to {end} don't hold {shape:?} of {format}");
            return Err(Code::ModelInvalid.error(message).at(place(name)));
        }
        tensors.push(tensor);
    }
    check_layout(&mut tensors, file_size)?;
    Ok(tensors)
}
