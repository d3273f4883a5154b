//! The kernels, and the files that each is made of.

use tokenrail_quant::Format;

use crate::BAND_ROWS;
use crate::bands::describe;
use crate::source::Source;

macro_rules! wgsl {
    ($name:literal) => {
        include_str!(concat!("../wgsl/", $name, ".wgsl"))
    };
}

/// Lanes in a workgroup of [`Kernel::Gather`] and [`Kernel::Select`].
pub const COPY_LANES: u32 = 64;
/// Cached keys are stored in pages of this many slots.
pub const PAGE_SLOTS: u32 = 32;
/// Slots that an attention workgroup scores at a time.
pub const TILE_SLOTS: u32 = 128;
/// Bytes that a split of an attention leaves for each quad of each head.
pub const ATTENDED_BYTES: u64 = 32;

/// One compute shader. Equal kernels have equal source.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Kernel {
    /// Copies rows out of a table of this format.
    Gather(Format),
    /// Copies the rows whose output is wanted.
    Select,
    /// Applies weights to an input.
    Linear(Linear),
    /// Rotates queries and keys, and fills the cache.
    Rotate {
        /// Values in a head.
        head_size: u32,
        /// Whether a pair is two neighbours, or one value from each half of the head.
        adjacent: bool,
    },
    /// Attends over the cache, or over one split of it.
    Attend {
        /// Values in a head.
        head_size: u32,
        /// Query heads for each workgroup: one to four that share a cached head.
        heads: u32,
    },
    /// Joins the splits of an attention.
    Merge {
        /// Values in a head.
        head_size: u32,
    },
}

/// A product of one to three weights with one input.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Linear {
    /// The format of each weight.
    pub formats: Vec<Format>,
    /// Whether the input is RMS-normalised on the way in.
    pub normed: bool,
    /// What becomes of the products.
    pub ending: Ending,
    /// How the work is dealt out.
    pub tiling: Tiling,
}

/// What a [`Linear`] kernel does with its products.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Ending {
    /// Each overwrites an output of its own.
    Store,
    /// The only one is added to the output.
    Add,
    /// The output is SiLU of the first, times the second.
    Silu,
}

/// How a [`Linear`] kernel deals out its work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Tiling {
    /// A workgroup takes one band and a few tokens. Make it with [`Tiling::matvec`].
    #[non_exhaustive]
    Matvec {
        /// Tokens for each workgroup.
        tokens: u32,
        /// Lanes in a workgroup.
        lanes: u32,
        /// How their sums are added.
        reduction: Reduction,
    },
    /// A workgroup takes eight bands and 32 tokens, through workgroup memory.
    Matmul,
}

/// How the lanes of a matvec add up their sums.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Reduction {
    /// Through workgroup memory alone.
    Portable,
    /// With subgroup operations, which the device must have.
    Subgroup,
}

impl Ending {
    /// Products that go into one result.
    pub fn sides(self) -> u32 {
        match self {
            Self::Store | Self::Add => 1,
            Self::Silu => 2,
        }
    }
}

impl Tiling {
    /// A matvec for one to four `tokens` and weights of so many `columns`.
    pub fn matvec(tokens: u32, columns: u32, ending: Ending, reduction: Reduction) -> Self {
        // Each lane should have eight quads or so, to outweigh its share of the reduction.
        let wanted = 1 << (columns / 32).clamp(32, 128).ilog2();
        // 256 sums of 48 bytes fit in workgroup memory.
        let room = 256 / (tokens * ending.sides()).next_power_of_two();
        Self::Matvec {
            tokens,
            lanes: room.min(wanted),
            reduction,
        }
    }

    /// Results for each token, and tokens, that one workgroup computes.
    pub fn tile(self, ending: Ending) -> [u32; 2] {
        match self {
            Self::Matvec { tokens, .. } => [BAND_ROWS as u32, tokens],
            Self::Matmul => [8 * BAND_ROWS as u32 / ending.sides(), 32],
        }
    }
}

impl Kernel {
    /// The WGSL. Browsers want `enable subgroups;` in front of a [`Reduction::Subgroup`] kernel and
    /// naga refuses that line, so it is there only on wasm.
    pub fn source(&self) -> String {
        let mut source = Source::default();
        match *self {
            Self::Gather(format) => {
                weights(&mut source, &[format]).constant("LANES", COPY_LANES);
                source.file(wgsl!("gather"))
            }
            Self::Select => source.constant("LANES", COPY_LANES).file(wgsl!("select")),
            Self::Linear(ref kernel) => linear(&mut source, kernel),
            Self::Rotate {
                head_size,
                adjacent,
            } => cache(&mut source, head_size)
                .line(format_args!("const ADJACENT = {adjacent};"))
                .file(wgsl!("attention/rotate")),
            Self::Attend { head_size, heads } => cache(&mut source, head_size)
                .constant("LANES", 64)
                .constant("TILE_SLOTS", TILE_SLOTS)
                .counter("HEADS", "$head", heads)
                .file(wgsl!("attention/softmax"))
                .file(wgsl!("attention/attend")),
            Self::Merge { head_size } => cache(&mut source, head_size)
                .file(wgsl!("attention/softmax"))
                .file(wgsl!("attention/merge")),
        }
        .file(wgsl!("common"));
        source.finish()
    }
}

fn weights<'a>(source: &'a mut Source, formats: &[Format]) -> &'a mut Source {
    source.counter("PARTS", "$part", formats.len() as u32);
    for (part, &format) in formats.iter().enumerate() {
        let decoder = match (format.scheme(), format) {
            (Some(scheme), _) => {
                source.line(format_args!("const SCHEME_{part} = {};", describe(scheme)));
                wgsl!("formats/quantised")
            }
            (None, Format::F32) => wgsl!("formats/f32"),
            (None, Format::F16) => wgsl!("formats/f16"),
            (None, _) => wgsl!("formats/bf16"),
        };
        source.file_for(part, decoder);
    }
    source.file(wgsl!("formats/patch"))
}

fn linear<'a>(source: &'a mut Source, kernel: &Linear) -> &'a mut Source {
    match kernel.tiling {
        Tiling::Matvec {
            tokens,
            lanes,
            reduction,
        } => {
            match reduction {
                Reduction::Portable => source.file(wgsl!("linear/reduce_portable")),
                Reduction::Subgroup => {
                    if cfg!(target_arch = "wasm32") {
                        source.line("enable subgroups;");
                    }
                    source.file(wgsl!("linear/reduce_subgroup"))
                }
            };
            source.constant("LANES", lanes);
            source.counter("TOKENS", "$token", tokens);
            for part in 0..kernel.formats.len() {
                source.file_for(part, wgsl!("linear/sweep"));
            }
        }
        Tiling::Matmul => _ = source.counter("TOKENS", "$token", 4),
    }
    weights(source, &kernel.formats)
        .counter("SIDES", "$side", kernel.ending.sides())
        .file(wgsl!("linear/parts"))
        .file(match kernel.normed {
            true => wgsl!("linear/input_normed"),
            false => wgsl!("linear/input_plain"),
        })
        .file(match kernel.ending {
            Ending::Store => wgsl!("linear/end_store"),
            Ending::Add => wgsl!("linear/end_add"),
            Ending::Silu => wgsl!("linear/end_silu"),
        })
        .file(match kernel.tiling {
            Tiling::Matvec { .. } => wgsl!("linear/matvec"),
            Tiling::Matmul => wgsl!("linear/matmul"),
        })
}

fn cache(source: &mut Source, head_size: u32) -> &mut Source {
    source
        .constant("QUADS", head_size / 4)
        .constant("PAGE_SLOTS", PAGE_SLOTS)
        .file(wgsl!("attention/cache"))
}
