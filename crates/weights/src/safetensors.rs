//! Reads safetensors headers: a length, that many bytes of JSON, and then the tensors.

use std::fmt;

use serde::Deserialize;
use serde::de::{self, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;
use tokenrail_error::{Code, Error, Result};
use tokenrail_quant::Format;

use crate::files::{Files, Header};
use crate::impostor;
use crate::packing::Packing;
use crate::scales::{FP4_CODES, FP4_SCALES};
use crate::table::{Block, Layout, Listed, MAX_ENTRIES, Table};
use crate::tensor::place;

/// The limit on the JSON that describes one tensor, which is about 80 bytes.
const MAX_ENTRY_BYTES: usize = 1024;
pub(crate) const FP8: &str = "F8_E4M3";

#[derive(Deserialize)]
struct Entry {
    dtype: String,
    shape: Vec<u64>,
    data_offsets: [u64; 2],
}

/// Reads the header of the file `name`.
pub async fn open(files: &mut impl Files, name: &str) -> Result<Table> {
    let mut header = Header::open(files, name).await?;
    let front = header.front();
    // No header is as long as 4 GiB, so the upper half of its length is zero.
    let mut expected = front.iter().skip(4).zip(b"\0\0\0\0{");
    if expected.any(|(byte, expected)| byte != expected) {
        let hint = match front {
            [_, _, _, _, _, _, _, _, b'{', b'"', ..] => "the length of its header is absurd".into(),
            _ => impostor::guess(front).unwrap_or_else(|| "it does not start like one".into()),
        };
        return Err(header.invalid(format!("this is not a safetensors file: {hint}")));
    }
    let len = header.u64().await?;
    let mut table = header.empty_table();
    table.fill(list(header.take(len).await?));
    Ok(table)
}

fn list(json: &[u8]) -> Result<(Vec<Listed>, Layout)> {
    let mut reader = serde_json::Deserializer::from_slice(json);
    let entries = reader.deserialize_map(Entries).map_err(malformed)?;
    reader.end().map_err(malformed)?;
    let layout = Layout {
        data_start: 8 + json.len() as u64,
        alignment: 1,
        allows_trailer: false,
    };
    let listed = entries.into_iter().map(|(name, entry)| parse(name, entry));
    Ok((listed.collect::<Result<_>>()?, layout))
}

fn parse(name: String, entry: &RawValue) -> Result<Listed> {
    let place = place(&name);
    if entry.get().len() > MAX_ENTRY_BYTES {
        return Err(malformed(format_args!("an entry is over {MAX_ENTRY_BYTES} bytes")).at(place));
    }
    let entry = serde_json::from_str(entry.get());
    let mut entry: Entry = entry.map_err(|error| malformed(error).at(&place))?;
    let packing = entry.packing(&name);
    let ([start, end], block) = (entry.data_offsets, block_of(&entry.dtype));
    let listed = Listed::new(name, entry.dtype, block, entry.shape, start)?;
    let mut listed = listed.packed(packing);
    let stated = end.checked_sub(start);
    if stated.is_none() || listed.bytes.is_some_and(|bytes| Some(bytes) != stated) {
        let Listed { shape, kind, .. } = listed;
        let message = format!("bytes {start} to {end} don't hold {shape:?} of {kind}");
        return Err(Code::ModelInvalid.error(message).at(place));
    }
    listed.bytes = stated;
    Ok(listed)
}

impl Entry {
    /// How the tensor is packed, if it is. Experts in MXFP4 are listed as bytes, which only their
    /// names tell from others, so those get the type and the shape of their values.
    fn packing(&mut self, name: &str) -> Option<(Packing, Format)> {
        let suffix = name.rsplit_once("_proj").map(|(_, suffix)| suffix);
        let (kind, packing) = match (self.dtype.as_str(), suffix, &mut self.shape[..]) {
            (FP8, ..) => return Some((Packing::Fp8(None), Format::BF16)),
            ("U8", Some(FP4_SCALES), _) => ("E8M0", (Packing::Powers, Format::BF16)),
            ("U8", Some(FP4_CODES), [.., blocks, 16]) => {
                *blocks = blocks.saturating_mul(32);
                self.shape.pop();
                ("E2M1", (Packing::Fp4(None), Format::MXFP4))
            }
            _ => return None,
        };
        kind.clone_into(&mut self.dtype);
        Some(packing)
    }
}

/// Only the types that are decoded need a size: the others' offsets give theirs.
fn block_of(dtype: &str) -> Option<Block> {
    match dtype {
        "F32" => Some((1, 4)),
        "F16" | "BF16" => Some((1, 2)),
        FP8 | "E8M0" => Some((1, 1)),
        "E2M1" => Some((32, 16)),
        _ => None,
    }
}

fn malformed(cause: impl fmt::Display) -> Error {
    Code::ModelInvalid.error(format!("the header is malformed: {cause}"))
}

/// Collects a header's tensors. Unlike a map it keeps a repeated name, and stops at the limit.
struct Entries;

impl<'de> Visitor<'de> for Entries {
    type Value = Vec<(String, &'de RawValue)>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object of tensors")
    }

    fn visit_map<A: MapAccess<'de>>(
        self,
        mut map: A,
    ) -> std::result::Result<Self::Value, A::Error> {
        let mut entries = Vec::new();
        while let Some((name, entry)) = map.next_entry::<String, &RawValue>()? {
            if name != "__metadata__" {
                entries.push((name, entry));
            }
            if entries.len() > MAX_ENTRIES {
                let message = format_args!("it lists over {MAX_ENTRIES} tensors");
                return Err(de::Error::custom(message));
            }
        }
        Ok(entries)
    }
}
