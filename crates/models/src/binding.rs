//! A tensor as the source of a plan's weights.

use std::ops::Range;

use tokenrail_error::Result;
use tokenrail_order::Order;
use tokenrail_plan::{PlanBuilder, TAPS, Weight, WeightId};
use tokenrail_quant::Format;
use tokenrail_weights::{Files, RowReader, Tensor};

use crate::roles::Role;

/// Where all the weights of a plan come from.
#[derive(Clone, Debug, Default)]
pub(crate) struct Bindings {
    /// In file order.
    pub(crate) tensors: Vec<Binding>,
    /// The matrices that GGUF has in one tensor, however the file has them.
    pub(crate) banks: Vec<(Role, Vec<WeightId>)>,
    /// Vectors that no file has, such as a norm's gains, and how many ones each starts with.
    pub(crate) constants: Vec<(WeightId, usize)>,
    /// For each weight, its tensor and its place among that tensor's weights.
    places: Vec<Option<[usize; 2]>>,
}

/// A tensor, and the weights of a plan that come from it.
#[derive(Clone, Debug)]
pub(crate) struct Binding {
    pub(crate) role: Role,
    pub(crate) tensor: Tensor,
    /// What it is converted to.
    pub(crate) format: Format,
    pub(crate) reading: Reading,
    /// What the plan's copy of a vector is multiplied by.
    pub(crate) scale: f32,
    pub(crate) layout: Layout,
    /// Each weight, with its bytes among those of the tensor once it is converted and laid out.
    pub(crate) weights: Vec<(WeightId, Range<u64>)>,
}

/// What a vector's stored values stand for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reading {
    Themselves,
    /// `x + 1`.
    LessOne,
    /// `-exp(x)`.
    LogOfNegated,
    /// The bound of a clamp, which may be infinite.
    Bound,
}

/// How a tensor is laid out for the plan.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Layout {
    Rows,
    /// As one padded row.
    Vector,
    /// As one row of [`TAPS`] parts, from a row of so many for each channel.
    Taps(usize),
    /// In runs of `rows`, of which the first so many are transposed.
    Heads {
        rows: usize,
        transposed: usize,
    },
    /// In runs of so many rows, whose middle quarters change places.
    Quarters(usize),
    /// In runs of so many rows, with the even ones first and then the odd ones.
    Alternating(usize),
    /// With so many parts of each row one after the other, where the file has a value of each in turn.
    Unfolded(usize),
    /// As the vectors that are worked out from all of it.
    Made(Maker),
}

/// Takes a small tensor's values and its columns. As a pointer, it keeps its code out of the download
/// for other models.
#[derive(Clone, Copy, Debug, Eq)]
pub(crate) struct Maker(pub(crate) fn(&[f32], usize) -> Vec<f32>);

impl PartialEq for Maker {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::fn_addr_eq(self.0, other.0)
    }
}

impl Reading {
    pub(crate) fn of(self, stored: f32) -> f32 {
        match self {
            Self::Themselves => stored,
            Self::LessOne => stored + 1.0,
            Self::LogOfNegated => -libm::expf(stored),
            Self::Bound => stored.clamp(f32::MIN, f32::MAX),
        }
    }
}

impl Bindings {
    /// Declares weights of these shapes, which follow one another in the binding's tensor.
    pub(crate) fn add(
        &mut self,
        plan: &mut PlanBuilder,
        mut binding: Binding,
        shapes: &[[usize; 2]],
    ) -> Vec<WeightId> {
        let mut end = 0;
        for &[rows, columns] in shapes {
            let weight = Weight {
                name: binding.tensor.name.clone(),
                format: binding.format,
                rows,
                columns,
            };
            let bytes = end..end + weight.bytes();
            end = bytes.end;
            binding.weights.push((plan.weight(weight), bytes));
        }
        let ids = binding.weights.iter().map(|(id, _)| *id).collect();
        self.tensors.push(binding);
        ids
    }

    /// Declares a vector of so many ones, and then zeros.
    pub(crate) fn add_constant(
        &mut self,
        plan: &mut PlanBuilder,
        ones: usize,
        columns: usize,
    ) -> WeightId {
        let id = plan.weight(Weight {
            name: "ones".to_owned(),
            format: Format::F32,
            rows: 1,
            columns,
        });
        self.constants.push((id, ones));
        id
    }

    /// Puts the tensors in file order, and indexes their weights.
    pub(crate) fn arrange(&mut self) {
        self.tensors
            .order_by(|Binding { tensor: a, .. }, Binding { tensor: b, .. }| {
                (&a.file, a.offset).cmp(&(&b.file, b.offset))
            });
        for (tensor, binding) in self.tensors.iter().enumerate() {
            for (index, (id, _)) in binding.weights.iter().enumerate() {
                self.places.resize(self.places.len().max(id.0 + 1), None);
                self.places[id.0] = Some([tensor, index]);
            }
        }
    }

    /// The tensor that a weight comes from, and its bytes there.
    pub(crate) fn find(&self, weight: WeightId) -> Option<(&Binding, Range<u64>)> {
        let [tensor, index] = (*self.places.get(weight.0)?)?;
        let binding = &self.tensors[tensor];
        Some((binding, binding.weights[index].1.clone()))
    }
}

/// The bytes of a vector of so many ones, and then zeros.
pub(crate) fn constant(weight: &Weight, ones: usize) -> Vec<u8> {
    let mut bytes = 1f32.to_le_bytes().repeat(ones);
    bytes.resize(weight.row_bytes(), 0);
    bytes
}

impl Binding {
    /// Whether it is a norm whose values are never all zero.
    pub(crate) fn is_norm(&self) -> bool {
        self.role.is_norm() && self.reading == Reading::Themselves
    }

    pub(crate) fn row_bytes(&self) -> usize {
        self.format.bytes_for(self.tensor.columns())
    }

    /// The rows that are laid out together.
    fn run(&self) -> usize {
        match self.layout {
            Layout::Rows | Layout::Unfolded(_) => 1,
            Layout::Vector | Layout::Taps(_) | Layout::Made(_) => {
                self.tensor.shape.iter().rev().skip(1).product()
            }
            Layout::Heads { rows, .. } | Layout::Quarters(rows) | Layout::Alternating(rows) => rows,
        }
    }

    /// Reads the tensor, or whole runs of it, in pieces that suit [`Self::laid_out`].
    pub(crate) fn reader<'a>(&self, tensor: &'a Tensor, checks: bool) -> RowReader<'a> {
        RowReader::new(tensor, self.format, self.run())
            .checked(checks && self.reading != Reading::Bound)
    }

    /// A piece as the plan wants it, from the same as it was read. `room` may be used.
    pub(crate) fn laid_out<'a>(&self, piece: &'a [u8], room: &'a mut Vec<u8>) -> &'a [u8] {
        let stored = piece.as_chunks().0;
        let read = |i: usize| self.reading.of(f32::from_le_bytes(stored[i]));
        let value = |i: usize| (read(i) * self.scale).to_le_bytes();
        room.clear();
        match self.layout {
            Layout::Rows => return piece,
            Layout::Vector => {
                room.extend((0..stored.len()).flat_map(value));
                room.resize(
                    4 * stored.len().next_multiple_of(Weight::COLUMN_MULTIPLE),
                    0,
                );
            }
            Layout::Made(Maker(make)) => {
                let values: Vec<f32> = (0..stored.len()).map(read).collect();
                let made = make(&values, self.tensor.columns());
                room.extend(made.iter().flat_map(|value| value.to_le_bytes()));
            }
            Layout::Taps(count) => {
                room.resize((TAPS - count) * piece.len() / count, 0);
                for tap in 0..count {
                    room.extend((tap..stored.len()).step_by(count).flat_map(value));
                }
            }
            Layout::Heads { rows, transposed } => {
                let (row_bytes, size) = (self.row_bytes(), self.format.block_bytes());
                for head in piece.chunks(rows * row_bytes) {
                    let (turned, rest) = head.split_at(transposed * row_bytes);
                    for start in (0..row_bytes).step_by(size) {
                        room.extend(
                            turned
                                .chunks(row_bytes)
                                .flat_map(|row| &row[start..][..size]),
                        );
                    }
                    room.extend_from_slice(rest);
                }
            }
            Layout::Quarters(rows) => {
                let len = rows * self.row_bytes() / 4;
                for index in 0..piece.len() / len {
                    let from = index / 4 * 4 + [0, 2, 1, 3][index % 4];
                    room.extend_from_slice(&piece[from * len..][..len]);
                }
            }
            Layout::Alternating(rows) => {
                let len = self.row_bytes();
                for run in piece.chunks(rows * len) {
                    for row in (0..rows).step_by(2).chain((1..rows).step_by(2)) {
                        room.extend_from_slice(&run[row * len..][..len]);
                    }
                }
            }
            Layout::Unfolded(parts) => {
                let (columns, each) = (self.tensor.columns(), self.tensor.columns() / parts);
                let from = |i: usize| i - i % columns + i % each * parts + i % columns / each;
                room.extend((0..stored.len()).map(from).flat_map(value));
            }
        }
        room
    }

    /// Gives `take` some of the bytes that are laid out, in pieces.
    pub(crate) async fn read(
        &self,
        files: &mut impl Files,
        wanted: Range<u64>,
        checks: bool,
        take: &mut dyn FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        let run_bytes = self.run() as u64 * self.row_bytes() as u64;
        // Padding makes a vector longer than its only run, so the end may be past the tensor's.
        let (first, end) = (wanted.start / run_bytes, wanted.end.div_ceil(run_bytes));
        let rows = first as usize * self.run()..end as usize * self.run();
        let (mut reader, mut room) = (self.reader(&self.tensor, checks).within(rows), Vec::new());
        let mut start = first * run_bytes;
        while let Some((_, piece)) = reader.next(files).await? {
            let piece = self.laid_out(piece, &mut room);
            take(overlap(piece, start, &wanted).1)?;
            start += piece.len() as u64;
        }
        Ok(())
    }
}

/// What a piece that lies at `start` has of some bytes, and how far into those that is.
pub(crate) fn overlap<'a>(piece: &'a [u8], start: u64, wanted: &Range<u64>) -> (u64, &'a [u8]) {
    let ends = [wanted.start, wanted.end];
    let [from, to] = ends.map(|at| at.saturating_sub(start).min(piece.len() as u64) as usize);
    (start.saturating_sub(wanted.start), &piece[from..to])
}
