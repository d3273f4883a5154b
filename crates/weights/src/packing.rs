//! Tensors that a file holds otherwise than as rows of their format, and making such rows of them.

use std::ops::Range;
use std::sync::Arc;

use tokenrail_error::{Code, Result};
use tokenrail_quant::{Format, Grid};

use crate::files::{Files, resize};
use crate::scales::Scales;
use crate::tensor::Tensor;

/// The byte of E8M0 that stands for one.
const UNIT_POWER: u8 = 127;

/// How a file holds a tensor that a [`RowReader`](crate::RowReader) unpacks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Packing {
    /// Blocks that index a grid.
    Grid(Grid),
    /// Floats of a byte (E4M3), which become BF16 as they do in transformers. They are unscaled
    /// until [`join_scales`](crate::join_scales).
    Fp8(Option<Arc<Scales>>),
    /// MXFP4's codes, with neighbours sharing a byte. Their scales are joined in the same way.
    Fp4(Option<Arc<Scales>>),
    /// Those scales, as a tensor by themselves: a byte for each power of two.
    Powers,
    /// Floats, of which each matrix lies a column at a time.
    Transposed,
}

/// What is kept from one piece of a packed tensor to the next.
#[derive(Debug, Default)]
pub(crate) struct Unpacker {
    /// The last piece, in the tensor's format.
    pub(crate) rows: Vec<u8>,
    /// The scales of all the rows that are wanted, and the first of their own rows.
    scales: Option<(Vec<u8>, usize)>,
    /// Which matrix of a transposed tensor was read last.
    matrix: Option<usize>,
}

impl Unpacker {
    /// Unpacks `rows`, of a reading that goes on up to the row `end`. The bytes that were read for
    /// them are left in `stored`.
    pub(crate) async fn read(
        &mut self,
        files: &mut impl Files,
        (tensor, packing): (&Tensor, &Packing),
        (rows, end): (Range<usize>, usize),
        stored: &mut Vec<u8>,
    ) -> Result<()> {
        let (columns, row_bytes) = (tensor.columns(), tensor.stored_row_bytes());
        let unpacked_bytes = tensor.format.bytes_for(columns);
        resize(&mut self.rows, rows.len() * unpacked_bytes);
        let scales = match packing {
            Packing::Transposed => return self.transpose(files, tensor, rows, stored).await,
            Packing::Fp8(scales) | Packing::Fp4(scales) => scales.as_deref(),
            Packing::Grid(_) | Packing::Powers => None,
        };
        if let Some(scales) = scales.filter(|_| self.scales.is_none()) {
            self.scales = Some(scales.read(files, tensor, rows.start..end).await?);
        }
        resize(stored, rows.len() * row_bytes);
        let offset = tensor.offset + rows.start as u64 * row_bytes as u64;
        files.read(&tensor.file, offset, stored).await?;

        if let Packing::Grid(grid) = packing {
            grid.flatten(stored, &mut self.rows);
            return Ok(());
        }
        let pairs = (stored.chunks(row_bytes)).zip(self.rows.chunks_mut(unpacked_bytes));
        let mut values = vec![0.0; columns];
        for (row, (stored, unpacked)) in rows.zip(pairs) {
            let own = scales.zip(self.scales.as_ref());
            let own = own.map(|(it, (bytes, first))| (it, it.of_row(row, bytes, *first)));
            match packing {
                Packing::Fp4(_) => join_fp4(stored, own.map_or(&[], |(_, it)| it), unpacked),
                Packing::Powers => widen_powers(stored, unpacked),
                _ => {
                    widen_fp8(stored, &mut values);
                    if let Some((scales, bytes)) = own {
                        scales.multiply(bytes, &mut values);
                    }
                    Format::BF16.encode(&values, unpacked);
                }
            }
        }
        Ok(())
    }

    /// A row has a value from every part of its matrix, so `stored` holds a whole matrix.
    async fn transpose(
        &mut self,
        files: &mut impl Files,
        tensor: &Tensor,
        rows: Range<usize>,
        stored: &mut Vec<u8>,
    ) -> Result<()> {
        let (height, row_bytes) = (tensor.matrix_rows(), tensor.stored_row_bytes());
        let too_large = || Code::OutOfMemory.error("a matrix is too large to transpose");
        let len = (height.checked_mul(row_bytes)).filter(|&len| i32::try_from(len).is_ok());
        let len = len.ok_or_else(|| tensor.locate(files, too_large()))?;
        for (row, unpacked) in rows.zip(self.rows.chunks_mut(row_bytes)) {
            if self.matrix.replace(row / height) != Some(row / height) {
                resize(stored, len);
                let offset = tensor.offset + (row / height) as u64 * len as u64;
                files.read(&tensor.file, offset, stored).await?;
            }
            match tensor.format {
                Format::F32 => copy_column::<4>(stored, row % height, height, unpacked),
                _ => copy_column::<2>(stored, row % height, height, unpacked),
            }
        }
        Ok(())
    }
}

/// Copies one column of a matrix of values of `N` bytes.
fn copy_column<const N: usize>(matrix: &[u8], column: usize, width: usize, to: &mut [u8]) {
    let values = matrix.as_chunks::<N>().0[column..].iter().step_by(width);
    for (to, value) in to.as_chunks_mut().0.iter_mut().zip(values) {
        *to = *value;
    }
}

/// E4M3 has no infinity, and its largest magnitude stands for NaN.
fn widen_fp8(bytes: &[u8], values: &mut [f32]) {
    for (value, &byte) in values.iter_mut().zip(bytes) {
        let magnitude = match byte & 0x7f {
            subnormal @ ..8 => f32::from(subnormal) / 512.0,
            0x7f => f32::NAN,
            bits => f32::from_bits((u32::from(bits) << 20) + ((127 - 7) << 23)),
        };
        *value = f32::from_bits(magnitude.to_bits() | u32::from(byte >> 7) << 31);
    }
}

/// Each is the exponent of a BF16.
fn widen_powers(bytes: &[u8], floats: &mut [u8]) {
    for (float, &byte) in floats.as_chunks_mut().0.iter_mut().zip(bytes) {
        *float = (u16::from(byte) << 7).to_le_bytes();
    }
}

/// Makes GGUF's blocks, in which codes that are 16 apart share a byte.
fn join_fp4(codes: &[u8], scales: &[u8], blocks: &mut [u8]) {
    let pairs = codes.as_chunks::<16>().0.iter();
    for (index, (codes, block)) in pairs.zip(blocks.as_chunks_mut::<17>().0).enumerate() {
        block[0] = scales.get(index).copied().unwrap_or(UNIT_POWER);
        for i in 0..8 {
            let (early, late) = (codes[i], codes[8 + i]);
            block[1 + 2 * i] = early & 15 | late << 4;
            block[2 + 2 * i] = early >> 4 | late & 0xf0;
        }
    }
}
