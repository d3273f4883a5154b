//! Reads a GGUF header.

use tokenrail_error::{Code, Result};
use tokenrail_quant::Grid;

use super::metadata::{Metadata, Value, kind};
use super::{ALIGNMENT_KEY, DEFAULT_ALIGNMENT, MAGIC, types};
use crate::files::{Files, Header};
use crate::impostor;
use crate::packing::Packing;
use crate::table::{Layout, Listed, MAX_ENTRIES, Table};
use crate::tensor::place;

/// The limit on an array's items. The largest real ones, of merges, have about half a million.
const MAX_ITEMS: u64 = 1 << 22;
const MAX_DIMENSIONS: u32 = 4;
/// The limit on a key's or a tensor's name, from the specification.
const MAX_NAME_BYTES: u64 = 65_535;

/// A GGUF file's header.
#[derive(Debug)]
pub struct Gguf {
    /// Its keys and values.
    pub metadata: Metadata,
    /// Its tensors. The metadata is of use even if they can't be loaded.
    pub table: Table,
}

impl Gguf {
    /// Reads the header of the file `name`.
    pub async fn open(files: &mut impl Files, name: &str) -> Result<Self> {
        let mut header = Header::open(files, name).await?;
        check_version(&mut header).await?;
        let (tensor_count, key_count) = (header.u64().await?, header.u64().await?);
        if tensor_count.max(key_count) > MAX_ENTRIES as u64 {
            return Err(header.invalid(format!(
                "the header claims {tensor_count} tensors and {key_count} keys, \
                 over the limit of {MAX_ENTRIES}"
            )));
        }
        let mut metadata = Metadata::default();
        for _ in 0..key_count {
            let key = read_name(&mut header).await?;
            let value = read_value(&mut header, &key).await?;
            if metadata.0.insert(key.clone(), value).is_some() {
                return Err(header.invalid(format!("the key `{key}` appears twice")));
            }
        }
        let alignment = metadata.get(ALIGNMENT_KEY).map_err(|e| header.locate(e))?;
        let alignment: u32 = alignment.unwrap_or(DEFAULT_ALIGNMENT);
        if !alignment.is_power_of_two() {
            return Err(header.invalid(format!("the alignment {alignment} is no power of two")));
        }
        let mut table = header.empty_table();
        match read_tensors(&mut header, tensor_count).await {
            Ok(listed) => {
                let layout = Layout {
                    data_start: (header.position() as u64).next_multiple_of(alignment.into()),
                    alignment: alignment.into(),
                    allows_trailer: true,
                };
                table.fill(Ok((listed, layout)));
            }
            Err(error) => table.fault = Some(error),
        }
        Ok(Self { metadata, table })
    }
}

async fn check_version(header: &mut Header<'_, impl Files>) -> Result<()> {
    let front = header.front();
    if !MAGIC.starts_with(&front[..front.len().min(MAGIC.len())]) {
        let hint = impostor::guess(front);
        let hint = hint.as_deref().unwrap_or("it does not start with `GGUF`");
        return Err(header.invalid(format!("this is not a GGUF file: {hint}")));
    }
    header.take(MAGIC.len() as u64).await?;
    let kind = match header.u32().await? {
        2 | 3 => return Ok(()),
        version if matches!(version.swap_bytes(), 1..=3) => "big-endian GGUF".to_owned(),
        version => format!("GGUF version {version}"),
    };
    let message = format!("{kind} is not supported. Use a little-endian file of version 2 or 3");
    Err(header.locate(Code::ModelUnsupported.error(message)))
}

async fn read_name(header: &mut Header<'_, impl Files>) -> Result<String> {
    let at = header.position();
    let len = header.u64().await?;
    if len > MAX_NAME_BYTES {
        return Err(header.invalid(format!("the name at byte {at} claims {len} bytes")));
    }
    let name = String::from_utf8(header.take(len).await?.to_vec());
    name.map_err(|_| header.invalid(format!("the name at byte {at} is not UTF-8")))
}

/// Steps over a value, and keeps its bytes. Nothing is allocated for bytes that the file lacks.
async fn read_value(header: &mut Header<'_, impl Files>, key: &str) -> Result<Value> {
    let kind = header.u32().await?;
    let start = header.position();
    let (item_kind, count) = match kind {
        kind::ARRAY => (header.u32().await?, header.u64().await?),
        _ => (kind, 1),
    };
    if count > MAX_ITEMS {
        let message = format!("`{key}` claims {count} items, over the limit of {MAX_ITEMS}");
        return Err(header.invalid(message));
    }
    if let Some(size) = kind::size(item_kind) {
        header.take(count * size as u64).await?;
    } else if item_kind == kind::STRING {
        for _ in 0..count {
            let len = header.u64().await?;
            header.take(len).await?;
        }
    } else {
        return Err(header.invalid(format!("`{key}` holds values of unknown type {item_kind}")));
    }
    let bytes = header.front()[start..header.position()].to_vec();
    Ok(Value { kind, bytes })
}

async fn read_tensors(header: &mut Header<'_, impl Files>, count: u64) -> Result<Vec<Listed>> {
    let mut tensors = Vec::new();
    for _ in 0..count {
        let name = read_name(header).await?;
        let dimensions = header.u32().await?;
        if dimensions > MAX_DIMENSIONS {
            let message = format!("{} claims {dimensions} dimensions", place(&name));
            return Err(header.invalid(message));
        }
        let mut shape = Vec::new();
        for _ in 0..dimensions {
            shape.insert(0, header.u64().await?);
        }
        let (kind, block) = types::describe(header.u32().await?);
        let grid = Grid::NAMED.into_iter().find(|(_, own)| *own == kind);
        let packing = grid.map(|(grid, _)| (Packing::Grid(grid), grid.flat()));
        let tensor = Listed::new(name, kind, block, shape, header.u64().await?);
        let tensor = tensor.map_err(|error| header.locate(error))?;
        tensors.push(tensor.packed(packing));
    }
    Ok(tensors)
}
