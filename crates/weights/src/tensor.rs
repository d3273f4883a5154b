//! Where a tensor lies, and reading its rows in any format.

use std::ops::Range;

use tokenrail_error::{Code, Error, Result};
use tokenrail_parts::PACKED;
use tokenrail_quant::Format;

use crate::files::{Files, resize};
use crate::health::find_damage;
use crate::packing::{Packing, Unpacker};

/// Values in one piece of a streamed tensor: at most 4 MiB in any format.
const PIECE_LEN: usize = 1 << 20;

/// A tensor in a file. It has been checked to lie inside that file and to overlap no other.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tensor {
    /// Its name in the file.
    pub name: String,
    /// Its file's name.
    pub file: String,
    /// How its values are stored, or else what they are unpacked to.
    pub format: Format,
    /// How the file has them, if not as rows of that format.
    pub packing: Option<Packing>,
    /// Its dimensions, outermost first.
    pub shape: Vec<usize>,
    /// Where its bytes start.
    pub offset: u64,
    /// How many bytes it has there.
    pub bytes: u64,
}

impl Tensor {
    /// Values in a row: the innermost dimension.
    pub fn columns(&self) -> usize {
        self.shape.last().copied().unwrap_or(1)
    }

    /// The same tensor with each of its matrices transposed, if it is of plain floats. Any other
    /// stays as it is.
    #[must_use]
    pub fn transposed(&self) -> Self {
        let mut turned = self.clone();
        let is_plain = self.packing.is_none() && !self.format.is_quantised();
        if let ([.., rows, columns], true) = (&mut turned.shape[..], is_plain) {
            std::mem::swap(rows, columns);
            turned.packing = Some(Packing::Transposed);
        }
        turned
    }

    /// Rows in each of its matrices.
    pub(crate) fn matrix_rows(&self) -> usize {
        self.shape.iter().rev().nth(1).copied().unwrap_or(1)
    }

    /// The file's bytes for each row.
    pub(crate) fn stored_row_bytes(&self) -> usize {
        let outer = &self.shape[..self.shape.len().saturating_sub(1)];
        let rows: u64 = outer.iter().map(|&n| n as u64).product();
        (self.bytes / rows.max(1)) as usize
    }

    /// Adds the tensor's file and name to an error.
    pub fn locate(&self, files: &impl Files, error: Error) -> Error {
        error.at(place(&self.name)).at(files.describe(&self.file))
    }
}

pub(crate) fn place(name: &str) -> String {
    format!("tensor `{name}`")
}

/// Streams a tensor in pieces of whole rows, checking each value and converting to a format.
#[derive(Debug)]
pub struct RowReader<'a> {
    tensor: &'a Tensor,
    format: Format,
    piece_rows: usize,
    rows_done: usize,
    /// The tensor's byte at which the reading ends.
    end: u64,
    checks: bool,
    stored: Vec<u8>,
    unpacker: Unpacker,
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
            end: tensor.bytes,
            checks: true,
            stored: Vec::new(),
            unpacker: Unpacker::default(),
            converted: Vec::new(),
        }
    }

    /// Says whether values are checked, as by default they are.
    #[must_use]
    pub fn checked(self, checks: bool) -> Self {
        Self { checks, ..self }
    }

    /// Reads only those of these rows that the tensor has.
    #[must_use]
    pub fn within(self, rows: Range<usize>) -> Self {
        let end = rows.end as u64 * self.tensor.stored_row_bytes() as u64;
        Self {
            rows_done: rows.start,
            end: end.min(self.end),
            ..self
        }
    }

    /// Bytes of the file read so far, or passed over.
    pub fn bytes_read(&self) -> u64 {
        self.rows_done as u64 * self.tensor.stored_row_bytes() as u64
    }

    /// How many zero bytes the last piece ends with, as it is stored.
    pub fn trailing_zeros(&self) -> u64 {
        let bytes = self.stored.iter().rev();
        bytes.take_while(|&&byte| byte == 0).count() as u64
    }

    /// The next piece and the index of its first row, until the tensor ends.
    pub async fn next(&mut self, files: &mut impl Files) -> Result<Option<(usize, &[u8])>> {
        let (tensor, first_row) = (self.tensor, self.rows_done);
        if self.next_unchecked(files).await?.is_none() {
            return Ok(None);
        }
        let start = first_row as u64 * tensor.columns() as u64;
        let damage = self
            .checks
            .then(|| find_damage(tensor, self.piece(), start));
        let checked = damage.flatten().map_or(Ok(()), Err);
        let converted = checked.and_then(|()| self.convert(start));
        converted.map_err(|error| tensor.locate(files, error))?;
        if self.format == tensor.format {
            Ok(Some((first_row, self.piece())))
        } else {
            Ok(Some((first_row, &self.converted)))
        }
    }

    /// The next piece, in the tensor's own format.
    pub(crate) async fn next_unchecked(&mut self, files: &mut impl Files) -> Result<Option<&[u8]>> {
        let (tensor, done, first) = (self.tensor, self.bytes_read(), self.rows_done);
        if done >= self.end {
            return Ok(None);
        }
        let row_bytes = tensor.stored_row_bytes();
        let end = (self.end / row_bytes as u64) as usize;
        self.rows_done += self.piece_rows.min(end - first);
        let (rows, stored) = (first..self.rows_done, &mut self.stored);
        if let Some(packing) = &tensor.packing {
            let unpack = || (self.unpacker).read(files, (tensor, packing), (rows, end), stored);
            PACKED.run(unpack).await?;
        } else {
            resize(stored, rows.len() * row_bytes);
            (files.read(&tensor.file, tensor.offset + done, stored)).await?;
        }
        Ok(Some(self.piece()))
    }

    fn piece(&self) -> &[u8] {
        match self.tensor.packing {
            Some(_) => &self.unpacker.rows,
            None => &self.stored,
        }
    }

    /// Converts the last piece, which holds the values from `start` on.
    fn convert(&mut self, start: u64) -> Result<()> {
        let (from, to, columns) = (self.tensor.format, self.format, self.tensor.columns());
        if from == to {
            return Ok(());
        }
        let (from_bytes, to_bytes) = (from.bytes_for(columns), to.bytes_for(columns));
        let mut converted = std::mem::take(&mut self.converted);
        converted.resize(self.piece().len() / from_bytes * to_bytes, 0);
        let mut values = vec![0.0; columns];
        let pairs = self.piece().chunks(from_bytes);
        for (stored, converted) in pairs.zip(converted.chunks_mut(to_bytes)) {
            from.decode(stored, &mut values);
            to.encode(&values, converted);
        }
        self.converted = converted;
        // What was sound before can only have been spoilt by overflow.
        match to.find_damage(&self.converted).filter(|_| self.checks) {
            None => Ok(()),
            Some(index) => Err(Code::ModelUnsupported.error(format!(
                "value {} or one beside it is too large for {to}. Use F32 or BF16",
                start + index as u64
            ))),
        }
    }
}
