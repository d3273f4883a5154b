//! The little that the back end needs of a GPU.

use std::rc::Rc;

use tokenrail_dispatch::{Memory, Tuning};
use tokenrail_error::Result;
use tokenrail_shaders::{Kernel, Matmul, MatrixShape, Matvec, Variants};

use crate::call::Argument;
use crate::translate::Translation;

/// A GPU with one queue. Tests have one that isn't Apple's.
pub(crate) trait Device: Sized + 'static {
    type Pipeline;
    /// Memory that the host and the GPU share. The host may look at it only while every command buffer
    /// that uses it has been [waited for](Self::wait), which `queue` sees to.
    type Buffer: AsMut<[u8]>;
    /// A command buffer that has been started. It keeps alive all that it uses.
    type Running;

    fn abilities(&self) -> Abilities;
    fn compile(&self, kernel: &Kernel, translation: &Translation) -> Result<Self::Pipeline>;
    /// Makes a buffer of zeros.
    fn buffer(&self, bytes: u64) -> Result<Self::Buffer>;
    /// Starts a command buffer, which sees the results of those before it. It doesn't wait for them.
    fn start(&self, commands: &Commands<'_, Self>) -> Result<Self::Running>;
    fn wait(&self, running: Self::Running) -> Result<()>;
}

pub(crate) struct Abilities {
    pub(crate) has_simd_sums: bool,
    pub(crate) has_simd_matrices: bool,
    pub(crate) max_buffer: u64,
    /// What can still be allocated before the system starts to page.
    pub(crate) free_bytes: u64,
}

impl Abilities {
    pub(crate) fn tuning(&self) -> Tuning {
        Tuning {
            variants: Variants {
                matvec: Matvec {
                    packed_dots: false,
                    prepared: false,
                    subgroups: self.has_simd_sums,
                },
                matmul: match self.has_simd_matrices {
                    true => Matmul::Matrices(MatrixShape::APPLE),
                    false => Matmul::Floats,
                },
            },
            max_binding: self.max_buffer,
            max_shard: u64::MAX,
            memory_is_short: false,
            // As many as wgpu asks of Metal.
            max_groups: u16::MAX.into(),
            // macOS ends a command buffer that keeps the screen waiting. Decoding is never cut.
            budget: 1 << 34,
        }
    }
}

pub(crate) struct Compiled<D: Device> {
    pub(crate) translation: Translation,
    pub(crate) pipeline: D::Pipeline,
}

/// A dispatch, ready to be encoded.
pub(crate) struct Call<D: Device> {
    pub(crate) kernel: Rc<Compiled<D>>,
    pub(crate) arguments: Vec<Argument>,
}

/// Bytes that go between one of a program's buffers and a staging buffer. They lie inside both, and
/// all three numbers are multiples of 4.
pub(crate) struct Transfer {
    pub(crate) memory: Memory,
    pub(crate) offset: u64,
    pub(crate) staged_at: u64,
    pub(crate) bytes: u64,
}

/// What one command buffer does: its writes, then its launches, and then its reads.
pub(crate) struct Commands<'a, D: Device> {
    /// One for each [`Memory`].
    pub(crate) buffers: &'a [D::Buffer],
    pub(crate) staging: &'a D::Buffer,
    /// From `staging`.
    pub(crate) writes: &'a [Transfer],
    /// Each with its threadgroups.
    pub(crate) launches: &'a [(&'a Call<D>, [u32; 3])],
    /// To `staging`.
    pub(crate) reads: &'a [Transfer],
}
