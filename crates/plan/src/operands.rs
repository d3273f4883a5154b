//! What an op reads and writes, worked out from the operands that it lists.

use crate::{Affine, BufferId, CacheId, Input, Op, StateId, WeightId};

/// Something that an op uses, and how.
#[derive(Clone, Copy)]
pub(crate) enum Operand<'a> {
    Reads(BufferId),
    Writes(BufferId),
    /// Read and written. It is listed after all else that is read.
    AddsTo(BufferId),
    /// Read, and what the matrices are applied to.
    Multiplies(Input),
    /// Or a table.
    Matrix(Affine),
    Matrices(&'a [WeightId]),
    Vector(Option<WeightId>),
    FillsCache(CacheId),
    ReadsCache(CacheId),
    State(StateId),
}

/// Takes an op's operands, a few at a time.
pub(crate) type List<'a> = &'a mut dyn FnMut(&[Operand<'_>]);

/// The places where an op names storage.
#[derive(Debug, Default)]
pub struct Ids<'a> {
    pub(crate) buffers: Vec<&'a mut BufferId>,
    /// Its [`Op::cache`].
    pub cache: Option<&'a mut CacheId>,
    /// Its [`Op::state`].
    pub state: Option<&'a mut StateId>,
}

/// The operands of which an op has at most one, and its results.
#[derive(Default)]
struct Summary {
    input: Option<Input>,
    sum: Option<BufferId>,
    cache_filled: Option<CacheId>,
    cache_read: Option<CacheId>,
    state: Option<StateId>,
    writes: [Option<BufferId>; 3],
}

impl Op {
    fn each_operand(&self, visit: &mut dyn FnMut(Operand<'_>)) {
        self.operands(&mut |operands| operands.iter().for_each(|&operand| visit(operand)));
    }

    fn summary(&self) -> Summary {
        let mut all = Summary::default();
        self.each_operand(&mut |operand| {
            if let Operand::Writes(id) | Operand::AddsTo(id) = operand
                && let Some(free) = all.writes.iter_mut().find(|place| place.is_none())
            {
                *free = Some(id);
            }
            match operand {
                Operand::Multiplies(input) => all.input = Some(input),
                Operand::AddsTo(id) => all.sum = Some(id),
                Operand::FillsCache(id) => all.cache_filled = Some(id),
                Operand::ReadsCache(id) => all.cache_read = Some(id),
                Operand::State(id) => all.state = Some(id),
                _ => {}
            }
        });
        all
    }

    /// What the op's matrices are applied to, if they are applied to anything.
    pub fn input(&self) -> Option<Input> {
        self.summary().input
    }

    /// The op's matrices, or its table.
    pub fn matrices(&self) -> Vec<WeightId> {
        let mut matrices = Vec::new();
        self.each_operand(&mut |operand| match operand {
            Operand::Matrix(affine) => matrices.push(affine.weight),
            Operand::Matrices(ids) => matrices.extend_from_slice(ids),
            _ => {}
        });
        matrices
    }

    /// The op's vectors, such as gains and biases.
    pub fn vectors(&self) -> Vec<WeightId> {
        let mut vectors = Vec::new();
        self.each_operand(&mut |operand| {
            vectors.extend(match operand {
                Operand::Multiplies(input) => input.norm.map(|norm| norm.weight),
                Operand::Matrix(affine) => affine.bias,
                Operand::Vector(id) => id,
                _ => None,
            });
        });
        vectors
    }

    /// The cache that the op fills, if it does.
    pub fn cache_filled(&self) -> Option<CacheId> {
        self.summary().cache_filled
    }

    /// The cache that the op reads, if it does.
    pub fn cache_read(&self) -> Option<CacheId> {
        self.summary().cache_read
    }

    /// The cache that the op fills or reads, if it does.
    pub fn cache(&self) -> Option<CacheId> {
        self.cache_filled().or(self.cache_read())
    }

    /// The state that the op carries from row to row, if it does.
    pub fn state(&self) -> Option<StateId> {
        self.summary().state
    }

    /// The buffer that the op adds its result to, if it does. That is the last that it reads.
    pub fn sum(&self) -> Option<BufferId> {
        self.summary().sum
    }

    /// The buffers that the op's results depend on.
    pub fn reads(&self) -> Vec<BufferId> {
        let mut reads = Vec::new();
        self.each_operand(&mut |operand| match operand {
            Operand::Reads(id) | Operand::AddsTo(id) => reads.push(id),
            Operand::Multiplies(input) => reads.push(input.buffer),
            _ => {}
        });
        reads
    }

    /// The one to three buffers that hold the op's results.
    pub fn writes(&self) -> impl Iterator<Item = BufferId> {
        self.summary().writes.into_iter().map_while(|id| id)
    }
}
