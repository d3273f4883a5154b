//! What the kernels need of an instruction set.
//!
//! A value of a [`Simd`] type is a token: it exists only if the CPU has the instructions, which is
//! what makes its methods safe. To add an instruction set, implement the trait in a new file and
//! list it in [`available`](crate::available). One with 128-bit vectors gets [`Vectors`] ready-made.
//!
//! Whatever calls these methods must be `#[inline(always)]` up to a [`Simd::enter`], or it is
//! compiled without the instructions and becomes many times slower.

#[cfg(target_arch = "x86_64")]
pub(crate) mod avx2;
#[cfg(target_arch = "x86_64")]
pub(crate) mod avx512;
#[cfg(target_arch = "aarch64")]
pub(crate) mod neon;
#[cfg(not(all(target_arch = "wasm32", feature = "relaxed-simd")))]
pub(crate) mod portable;
#[cfg(all(target_arch = "wasm32", feature = "relaxed-simd"))]
pub(crate) mod relaxed;
mod vectors;
mod vectors128;
#[cfg(target_arch = "x86_64")]
pub(crate) mod vnni;

use bytemuck::Pod;

pub(crate) use vectors::{Vectors, lanes};

/// Inputs that share a scale.
pub(crate) const BLOCK: usize = 32;
/// Columns that one lane of [`Simd::dot`] takes at a time.
pub(crate) const QUAD: usize = 4;
/// The code of zero in a byte.
pub(crate) const CENTRE: u8 = 0x80;

/// The codes of a block of inputs.
pub(crate) type Quads<S> = [<S as Simd>::Quad; BLOCK / QUAD];

/// An instruction set: its vectors, and its integer dot product.
pub(crate) trait Simd: Vectors {
    const NAME: &'static str;
    /// The code that an input block's [`Self::extent`] is scaled to.
    const INPUT_LIMIT: f32;
    /// Whether [`Self::centred`] subtracts the code of zero. If not, each sum is corrected for it.
    const SIGNED_WEIGHTS: bool = false;
    /// Whether [`Self::dot_squares`] is quicker than the dot products that it stands for.
    const SQUARES: bool = false;

    /// Four weight codes in each lane, as [`Self::dot`] wants them.
    type Weights: Copy;
    /// Four input codes, as [`Self::dot`] wants them.
    type Quad: Pod;
    /// `[i32; 3]` if sums of [`Self::centred`] weights need a [start](crate::quantise::Block::start), or `[i32; 0]`.
    type Starts: Pod;

    /// Runs `kernel` with the instructions enabled.
    fn enter<R>(self, kernel: impl FnOnce() -> R) -> R;

    /// The instruction set for work on floats. Sets that differ only in their dot product name the
    /// same one, and so share that code.
    #[inline(always)]
    fn plain(self) -> impl Simd {
        self
    }

    /// Narrows four vectors of input codes into the first `LANES` quads, or as many as a block has.
    fn store_quads(self, codes: [Self::Int; 4], quads: &mut [Self::Quad]);
    /// Prepares four unsigned codes in each lane, of which `zero` stands for zero.
    fn weights(self, bytes: Self::Int, zero: u8) -> Self::Weights;
    /// Adds each lane's four weights times one quad to a running sum that starts as zero. `narrow`
    /// promises that the largest weight times the number of quads is below 256, which allows a
    /// cheaper kind of sum.
    fn dot(
        self,
        narrow: bool,
        sum: Self::Int,
        weights: Self::Weights,
        quads: &Quads<Self>,
        index: usize,
    ) -> Self::Int;

    /// The weights of two quads, in the order that [`Self::dot_squares`] wants.
    #[inline(always)]
    fn squared(self, weights: [Self::Weights; 2]) -> [Self::Weights; 2] {
        weights
    }

    /// As [`Self::dot`] for two inputs, and for the quad of an even `index` and the next.
    #[inline(always)]
    fn dot_squares(
        self,
        mut sums: [Self::Int; 2],
        weights: [Self::Weights; 2],
        inputs: [&Quads<Self>; 2],
        index: usize,
    ) -> [Self::Int; 2] {
        for (sum, quads) in sums.iter_mut().zip(inputs) {
            *sum = self.dot(false, *sum, weights[0], quads, index);
            *sum = self.dot(false, *sum, weights[1], quads, index + 1);
        }
        sums
    }

    /// Turns the sums of [`Self::dot_squares`] into those of the first input and of the second.
    #[inline(always)]
    fn unsquared(self, sums: [Self::Int; 2]) -> [Self::Int; 2] {
        sums
    }

    /// As [`Self::weights`], but a set may move the code of zero to [`Self::centre`], so that its
    /// tiles need not know the format. The two are the same where that code is [`CENTRE`].
    #[inline(always)]
    fn centred(self, bytes: Self::Int, zero: u8) -> Self::Weights {
        self.weights(bytes, zero)
    }

    /// What [`Self::Starts`] take as the code of zero.
    #[inline(always)]
    fn centre(self) -> u8 {
        0
    }

    /// A value that the compiler can't see through, unless [`Self::dot`] keeps its own order.
    /// Compilers like to mix a block's steps together and then spill most of their values, which a
    /// branch on this between the steps prevents.
    #[inline(always)]
    fn opaque(self, value: usize) -> usize {
        core::hint::black_box(value)
    }

    /// Keeps the compiler from moving the work on a value past that on the next.
    #[inline(always)]
    fn settle(self, value: Self::Float) -> Self::Float {
        value
    }

    /// Turns a running sum of [`Self::dot`] into 32-bit integers.
    #[inline(always)]
    fn total(self, _narrow: bool, sum: Self::Int) -> Self::Int {
        sum
    }

    /// The bits of the magnitudes that have to fit [`Self::INPUT_LIMIT`].
    #[inline(always)]
    fn extent(self, inputs: Self::Float) -> Self::Int {
        self.magnitude(inputs)
    }
}
