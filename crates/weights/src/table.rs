//! What a weight file's header says that it holds, and whether the file bears that out.

use tokenrail_error::{Code, Error, Result};
use tokenrail_order::Order;
use tokenrail_quant::{Format, Grid};

use crate::files::truncated;
use crate::packing::Packing;
use crate::safetensors::FP8;
use crate::tensor::{Tensor, place};

/// The limit on a file's tensors, and on its keys. Real files have a few thousand at most.
pub(crate) const MAX_ENTRIES: usize = 1 << 16;
/// Far above real models, and low enough that a row's size fits a 32-bit `usize`.
const MAX_DIMENSION: u64 = 1 << 24;

/// Values in a block of some type, and its bytes.
pub(crate) type Block = (u64, u64);

/// A tensor as a header lists it. It may be of any type, and may lie outside its file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listed {
    /// Its name in the file.
    pub name: String,
    /// The name of its type.
    pub kind: String,
    /// Its dimensions, outermost first.
    pub shape: Vec<u64>,
    /// Where its bytes start.
    pub offset: u64,
    /// How many bytes it has, unless its type is unheard of.
    pub bytes: Option<u64>,
    /// The format in which its values are read, if they can be decoded.
    pub format: Option<Format>,
    pub(crate) packing: Option<Packing>,
}

impl Listed {
    pub(crate) fn new(
        name: String,
        kind: String,
        block: Option<Block>,
        shape: Vec<u64>,
        offset: u64,
    ) -> Result<Self> {
        let (block_len, block_bytes) = block.unwrap_or((1, 1));
        let len = shape.iter().try_fold(1u64, |len, &n| len.checked_mul(n));
        let bytes = len.and_then(|len| (len / block_len).checked_mul(block_bytes));
        let sane = shape.iter().all(|&n| n <= MAX_DIMENSION)
            && shape.last().unwrap_or(&1).is_multiple_of(block_len);
        let Some(bytes) = bytes.filter(|_| sane) else {
            let message = format!("the shape {shape:?} is impossible for {kind}");
            return Err(Code::ModelInvalid.error(message).at(place(&name)));
        };
        Ok(Self {
            format: block.and(Format::from_name(&kind)),
            packing: None,
            bytes: block.map(|_| bytes),
            name,
            kind,
            shape,
            offset,
        })
    }

    /// The same tensor, if the file has it packed.
    pub(crate) fn packed(mut self, packing: Option<(Packing, Format)>) -> Self {
        if let Some((packing, format)) = packing {
            (self.packing, self.format) = (Some(packing), Some(format));
        }
        self
    }

    /// How many values it has.
    pub fn values(&self) -> u64 {
        self.shape.iter().product()
    }

    fn end(&self) -> u64 {
        self.offset.saturating_add(self.bytes.unwrap_or(0))
    }

    fn invalid(&self, fault: String) -> Error {
        let message = format!("{fault}, so the header is damaged. Download the file again");
        Code::ModelInvalid.error(message).at(place(&self.name))
    }
}

/// Where a kind of file puts its tensors: each at the first aligned offset after the last.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Layout {
    pub(crate) data_start: u64,
    pub(crate) alignment: u64,
    /// Whether more bytes may follow the last tensor.
    pub(crate) allows_trailer: bool,
}

/// One file's tensors. A damaged or unsupported file has a table too, so that it can be described.
#[derive(Debug)]
pub struct Table {
    pub(crate) file: String,
    /// The file, for errors.
    pub(crate) place: String,
    pub(crate) file_size: u64,
    pub(crate) listed: Vec<Listed>,
    pub(crate) fault: Option<Error>,
}

impl Table {
    /// Takes tensors whose offsets count from the start of the data.
    pub(crate) fn fill(&mut self, listed: Result<(Vec<Listed>, Layout)>) {
        let checked = listed.and_then(|(mut listed, layout)| {
            for tensor in &mut listed {
                tensor.offset = tensor.offset.saturating_add(layout.data_start);
            }
            listed.order_by_key(|tensor| (tensor.offset, tensor.bytes));
            self.listed = listed;
            self.check_offsets(layout)?;
            self.check_size(layout)
        });
        self.fault = checked.err().map(|error| error.at(&self.place));
    }

    /// The file's name.
    pub fn file(&self) -> &str {
        &self.file
    }

    /// The file's size.
    pub fn file_size(&self) -> u64 {
        self.file_size
    }

    /// Why the tensors can't be loaded: damage first, and then a type that can't be decoded.
    pub fn faults(&self) -> impl Iterator<Item = Error> {
        // Older BERT files, and Gemma 4's assistants, hold a list of integers that is no weight.
        let is_list = |name: &str| {
            [".position_ids", "_ordering"]
                .iter()
                .any(|end| name.ends_with(end))
        };
        let mut weights = self.listed.iter().filter(|t| !is_list(&t.name));
        let unsupported = weights.find(|tensor| tensor.format.is_none());
        let unsupported = unsupported.map(|Listed { name, kind, .. }| {
            let plain = Format::ALL.iter().filter(|format| !format.is_flat());
            let mut known: Vec<_> = plain.map(|format| format.name()).collect();
            known.extend(Grid::NAMED.map(|(_, name)| name));
            known.push(FP8);
            let known = known.join(", ");
            let message = format!("the tensor type {kind} is not supported. Use a file of {known}");
            let error = Code::ModelUnsupported.error(message);
            error.at(place(name)).at(&self.place)
        });
        self.fault.clone().into_iter().chain(unsupported)
    }

    /// Every listed tensor in file order, each with the means to read it if it can be read.
    pub fn entries(&self) -> impl Iterator<Item = (&Listed, Option<Tensor>)> {
        let mut free_from = 0;
        self.listed.iter().map(move |listed| {
            // Were overlap allowed, a small file could claim any amount of memory and time.
            let is_there = listed.offset >= free_from && listed.end() <= self.file_size;
            if is_there {
                free_from = listed.end();
            }
            let tensor = listed.format.filter(|_| is_there).map(|format| Tensor {
                name: listed.name.clone(),
                file: self.file.clone(),
                format,
                packing: listed.packing.clone(),
                shape: listed.shape.iter().map(|&n| n as usize).collect(),
                offset: listed.offset,
                bytes: listed.end() - listed.offset,
            });
            (listed, tensor)
        })
    }

    /// Every tensor in file order, or the first fault.
    pub fn tensors(&self) -> Result<Vec<Tensor>> {
        match self.faults().next() {
            Some(fault) => Err(fault),
            None => Ok(self.entries().filter_map(|(_, tensor)| tensor).collect()),
        }
    }

    /// A wrong offset, type or shape leaves a gap or an overlap, and would be read as other weights.
    fn check_offsets(&self, layout: Layout) -> Result<()> {
        // Past a tensor of unknown size nothing can be said, and its type is refused anyway.
        if self.listed.iter().any(|tensor| tensor.bytes.is_none()) {
            return Ok(());
        }
        let align = |n: u64| n.checked_next_multiple_of(layout.alignment).unwrap_or(n);
        let sizes = self.listed.iter().filter_map(|tensor| tensor.bytes);
        let end = sizes.fold(layout.data_start, |end, n| align(end.saturating_add(n)));
        // These two tests come before the one for gaps, since they name the tensor that has moved.
        if let Some(stray) = self.listed.last().filter(|last| last.offset > end) {
            let offset = stray.offset;
            return Err(stray.invalid(format!(
                "it starts at byte {offset}, but the tensors fill the file only to byte {end}"
            )));
        }
        let neighbours = || self.listed.iter().zip(self.listed.iter().skip(1));
        if let Some((before, tensor)) = neighbours().find(|(a, b)| b.offset < a.end()) {
            return Err(tensor.invalid(format!("its bytes overlap those of `{}`", before.name)));
        }
        let mut due = layout.data_start;
        for tensor in &self.listed {
            if tensor.offset != due {
                let offset = tensor.offset;
                return Err(tensor.invalid(format!(
                    "it starts at byte {offset}, but what comes before it ends at byte {due}"
                )));
            }
            due = align(tensor.end());
        }
        Ok(())
    }

    fn check_size(&self, layout: Layout) -> Result<()> {
        let size = self.file_size;
        let needed = self.listed.iter().map(Listed::end).max();
        let needed = needed.unwrap_or(layout.data_start);
        if let Some(cut) = self.listed.iter().find(|tensor| tensor.end() > size) {
            let from = place(&cut.name);
            let cut = format!("but {needed} are needed, from {from} on");
            return Err(truncated(size, &cut));
        }
        if size > needed && !layout.allows_trailer {
            return Err(Code::ModelInvalid.error(format!(
                "the file has {size} bytes, but its tensors end at byte {needed}. A download may \
                 have been resumed wrongly, or sent as text. Download it again"
            )));
        }
        Ok(())
    }
}
