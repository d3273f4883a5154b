//! Writes GGUF version 3.

use std::io::{self, Write};

use tokenrail_error::{Code, Error, Result};
use tokenrail_quant::Format;

use super::metadata::{Metadata, push_string};
use super::{ALIGNMENT_KEY, DEFAULT_ALIGNMENT, MAGIC, types};

const VERSION: u32 = 3;
const ALIGNMENT: u64 = DEFAULT_ALIGNMENT as u64;

/// A tensor to be written.
#[derive(Clone, Debug)]
pub struct Entry {
    /// Its name.
    pub name: String,
    /// The format of the bytes that will follow.
    pub format: Format,
    /// Its dimensions, outermost first.
    pub shape: Vec<usize>,
}

/// Writes a header, and then takes each tensor's bytes in turn.
#[derive(Debug)]
pub struct Writer<W> {
    out: W,
    written: u64,
}

impl<W: Write> Writer<W> {
    /// Writes the header for these tensors.
    pub fn new(out: W, mut metadata: Metadata, tensors: &[Entry]) -> Result<Self> {
        metadata.0.remove(ALIGNMENT_KEY);
        let mut header = [*MAGIC, VERSION.to_le_bytes()].concat();
        header.extend((tensors.len() as u64).to_le_bytes());
        header.extend((metadata.0.len() as u64).to_le_bytes());
        for (key, value) in &metadata.0 {
            push_string(&mut header, key);
            header.extend(value.kind.to_le_bytes());
            header.extend(&value.bytes);
        }
        let mut offset = 0u64;
        for Entry {
            name,
            format,
            shape,
        } in tensors
        {
            push_string(&mut header, name);
            header.extend((shape.len() as u32).to_le_bytes());
            header.extend(shape.iter().rev().flat_map(|&n| (n as u64).to_le_bytes()));
            let id = types::id_of(format.name());
            let id = id.ok_or_else(|| Code::Internal.error(format!("GGUF has no {format}")))?;
            header.extend(id.to_le_bytes());
            header.extend(offset.to_le_bytes());
            let len: u64 = shape.iter().map(|&n| n as u64).product();
            let bytes = len / format.block_len() as u64 * format.block_bytes() as u64;
            offset += bytes.next_multiple_of(ALIGNMENT);
        }
        let mut writer = Self { out, written: 0 };
        writer.write(&header)?;
        writer.end_tensor()?;
        Ok(writer)
    }

    /// Appends bytes of the current tensor.
    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.written += bytes.len() as u64;
        self.out.write_all(bytes).map_err(write_failed)
    }

    /// Pads to where the next tensor starts, and flushes.
    pub fn end_tensor(&mut self) -> Result<()> {
        let padding = self.written.next_multiple_of(ALIGNMENT) - self.written;
        self.write(&[0; ALIGNMENT as usize][..padding as usize])?;
        self.out.flush().map_err(write_failed)
    }
}

fn write_failed(error: io::Error) -> Error {
    Code::Io.error(format!("the GGUF could not be written: {error}"))
}
