//! Where a tensor lies, and reading its rows in any format.

use tokenrail_error::{Code, Error, Result};
use tokenrail_quant::Format;

use crate::files::{Files, truncated};

/// Values in one piece of a streamed tensor: at most 4 MiB in any format.
const PIECE_LEN: usize = 1 << 20;
/// Far above real models, and low enough that a row's size fits a 32-bit `usize`.
const MAX_DIMENSION: u64 = 1 << 24;

/// A tensor in a file. It has been checked to lie inside that file and to overlap no other.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tensor {
    /// Its name in the file.
    pub name: String,
    /// Its file's name.
    pub file: String,
    /// How its values are stored.
    pub format: Format,
    /// Its dimensions, outermost first.
    pub shape: Vec<usize>,
    /// Where its bytes start.
    pub offset: u64,
    /// How many bytes it has.
    pub bytes: u64,
}

impl Tensor {
    pub(crate) fn new(
        name: &str,
        file: &str,
        format: Format,
        shape: &[u64],
        offset: u64,
    ) -> Result<Self> {
        let (block_len, block_bytes) = (format.block_len() as u64, format.block_bytes() as u64);
        let len = shape.iter().try_fold(1u64, |len, &n| len.checked_mul(n));
        let bytes = len.and_then(|len| (len / block_len).checked_mul(block_bytes));
        let sane = shape.iter().all(|&n| n <= MAX_DIMENSION)
            && shape.last().unwrap_or(&1).is_multiple_of(block_len);
        let Some(bytes) = bytes.filter(|_| sane) else {
            let message = format!("the shape {shape:?} is impossible for {format}");
            return Err(Code::ModelInvalid.error(message).at(place(name)));
        };
        Ok(Self {
            name: name.to_owned(),
            file: file.to_owned(),
            format,
            shape: shape.iter().map(|&n| n as usize).collect(),
            offset,
            bytes,
        })
    }

    /// Values in a row: the innermost dimension.
    pub fn columns(&self) -> usize {
        self.shape.last().copied().unwrap_or(1)
    }

    /// Adds the tensor's file and name to an error.
    pub fn locate(&self, files: &impl Files, error: Error) -> Error {
        error.at(place(&self.name)).at(files.describe(&self.file))
    }
}

pub(crate) fn place(name: &str) -> String {
    format!("tensor `{name}`")
}

pub(crate) fn unsupported_type(tensor: &str, kind: &str) -> Error {
    let known: Vec<_> = Format::ALL.iter().map(|format| format.name()).collect();
    let known = known.join(", ");
    let message = format!("the tensor type {kind} is not supported. Use a file of {known}");
    Code::ModelUnsupported.error(message).at(place(tensor))
}

/// Sorts one file's tensors by offset and checks them against its size. Without the check for
/// overlap, a small file could claim any amount of memory.
pub(crate) fn check_layout(tensors: &mut [Tensor], file_size: u64) -> Result<()> {
    tensors.sort_by_key(|tensor| (tensor.offset, tensor.bytes));
    let end_of = |tensor: &Tensor| tensor.offset.saturating_add(tensor.bytes);
    let needed = tensors.iter().map(end_of).max().unwrap_or(0);
    let mut end = 0;
    for tensor in tensors {
        if tensor.offset < end {
            let error = Code::ModelInvalid.error("its bytes overlap another tensor's");
            return Err(error.at(place(&tensor.name)));
        }
        end = end_of(tensor);
        if end > file_size {
            let cut = format!("but {needed} are needed, from {} on", place(&tensor.name));
            return Err(truncated(file_size, &cut));
        }
    }
    Ok(())
}

/// Streams a tensor in pieces of whole rows, checking each value and converting to a format.
#[derive(Debug)]
pub struct RowReader<'a> {
    tensor: &'a Tensor,
    format: Format,
    piece_rows: usize,
    rows_done: usize,
    stored: Vec<u8>,
    converted: Vec<u8>,
}

impl<'a> RowReader<'a> {
    /// Reads `tensor` as `format`, whose blocks must divide a row. Each piece but the last is a
    /// multiple of `row_multiple` rows.
    pub fn new(tensor: &'a Tensor, format: Format, row_multiple: usize) -> Self {
        let rows = PIECE_LEN / tensor.columns().max(1);
        Self {
            tensor,
            format,
            piece_rows: rows.max(1).next_multiple_of(row_multiple.max(1)),
            rows_done: 0,
            stored: Vec::new(),
            converted: Vec::new(),
        }
    }

    /// Bytes of the file read so far.
    pub fn bytes_read(&self) -> u64 {
        self.rows_done as u64 * self.tensor.format.bytes_for(self.tensor.columns()) as u64
    }

    /// The next piece and the index of its first row, until the tensor ends.
    pub async fn next(&mut self, files: &mut impl Files) -> Result<Option<(usize, &[u8])>> {
        let (tensor, done) = (self.tensor, self.bytes_read());
        if done >= tensor.bytes {
            return Ok(None);
        }
        let row_bytes = tensor.format.bytes_for(tensor.columns());
        let len = (tensor.bytes - done).min(self.piece_rows as u64 * row_bytes as u64);
        self.stored.resize(len as usize, 0);
        let offset = tensor.offset + done;
        files.read(&tensor.file, offset, &mut self.stored).await?;

        let first_row = self.rows_done;
        let checked = self.check_stored().and_then(|()| self.convert());
        checked.map_err(|error| tensor.locate(files, error))?;
        self.rows_done += self.stored.len() / row_bytes;
        if self.format == tensor.format {
            Ok(Some((first_row, &self.stored)))
        } else {
            Ok(Some((first_row, &self.converted)))
        }
    }

    fn check_stored(&self) -> Result<()> {
        let format = self.tensor.format;
        let Some(index) = format.find_damage(&self.stored) else {
            return Ok(());
        };
        let mut block = vec![0.0; format.block_len()];
        format.decode(&self.stored[format.bytes_for(index)..], &mut block);
        Err(Code::ModelInvalid.error(format!(
            "value {} is {:e}, so the file is damaged. Download it again, or use another",
            self.index_in_tensor(index),
            block[0]
        )))
    }

    fn convert(&mut self) -> Result<()> {
        let (from, to, columns) = (self.tensor.format, self.format, self.tensor.columns());
        if from == to {
            return Ok(());
        }
        let (from_bytes, to_bytes) = (from.bytes_for(columns), to.bytes_for(columns));
        let rows = self.stored.len() / from_bytes;
        self.converted.resize(rows * to_bytes, 0);
        let mut values = vec![0.0; columns];
        let pairs = self.stored.chunks(from_bytes);
        for (stored, converted) in pairs.zip(self.converted.chunks_mut(to_bytes)) {
            from.decode(stored, &mut values);
            to.encode(&values, converted);
        }
        // What was sound before can only have been spoilt by overflow.
        match to.find_damage(&self.converted) {
            None => Ok(()),
            Some(index) => Err(Code::ModelUnsupported.error(format!(
                "value {} or one beside it is too large for {to}. Use F32 or BF16",
                self.index_in_tensor(index)
            ))),
        }
    }

    fn index_in_tensor(&self, index_in_piece: usize) -> u64 {
        self.rows_done as u64 * self.tensor.columns() as u64 + index_in_piece as u64
    }
}
