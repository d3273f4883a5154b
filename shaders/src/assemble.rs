//! The files that each kernel is made of.

use tokenrail_parts::KERNELS;
use tokenrail_plan::{Activation, CacheFormat, Gating, Routing};

use self::products::{linear, prepare, product, weights};
use crate::source::Source;
use crate::{COPY_LANES, Kernel, PAGE_SLOTS, UNSPLIT_SLOTS};

/// Enough for a lane to each quad of the largest head.
const ATTENTION_LANES: u32 = 128;

macro_rules! wgsl {
    ($name:literal) => {{
        const FILE: &[u8] = include_bytes!(concat!(
            env!("CARGO_MANIFEST_DIR"),
            "/wgsl/",
            $name,
            ".wgsl"
        ));
        const LEN: usize = $crate::source::without_comments::<0>(FILE).1;
        const CODE: [u8; LEN] = $crate::source::without_comments(FILE).0;
        str::from_utf8(&CODE).unwrap_or_default()
    }};
}
pub(crate) use wgsl;

// After the macro, which it uses.
mod products;

impl Kernel {
    /// The WGSL. Browsers want `enable subgroups;` in front of a kernel that has subgroups and
    /// naga refuses that line, so it is there only on wasm.
    pub fn source(&self) -> String {
        let mut source = Source::default();
        match *self {
            Self::Gather { format, positions } => weights(&mut source, &[format])
                .constant("LANES", COPY_LANES)
                .flag("POSITIONS", positions)
                .file(wgsl!("gather")),
            Self::Normalise => source
                .constant("LANES", COPY_LANES)
                .file(wgsl!("vectors"))
                .file(wgsl!("normalise")),
            Self::Map => source
                .constant("LANES", COPY_LANES)
                .file(wgsl!("vectors"))
                .file(wgsl!("functions"))
                .file(wgsl!("map")),
            Self::Select => source.constant("LANES", COPY_LANES).file(wgsl!("select")),
            Self::Prepare { normed, form } => prepare(&mut source, normed, form),
            Self::Linear(ref kernel) => linear(&mut source, kernel),
            Self::Rotate {
                head_size,
                format,
                normed,
                adjacent,
            } => cache(&mut source, head_size, format)
                .flag("NORMED", normed)
                .flag("ADJACENT", adjacent)
                .file(wgsl!("vectors"))
                .file(wgsl!("attention/rotate")),
            Self::Attend {
                head_size,
                format,
                heads,
                learned,
            } => {
                let stripes = (ATTENTION_LANES / (head_size / 4)).min(PAGE_SLOTS);
                scores(&mut source, head_size, format, learned)
                    .constant("STRIPES", 1 << stripes.ilog2())
                    .counter("HEADS", "$head", heads)
                    .file(wgsl!("attention/attend"))
            }
            Self::Prefill {
                head_size,
                format,
                learned,
            } => {
                let team = 4 * ATTENTION_LANES / Self::prefill_rows(head_size);
                scores(&mut source, head_size, format, learned)
                    .constant("TEAM_LANES", team)
                    .counter("FOUR", "$four", 4)
                    .counter("OWN_QUADS", "$own", (head_size / 4).div_ceil(team))
                    .file(wgsl!("attention/prefill"))
            }
            Self::CopySlots { head_size, format } => cache(&mut source, head_size, format)
                .constant("LANES", COPY_LANES)
                .file(wgsl!("control/orders"))
                .file(wgsl!("control/copy_slots")),
            Self::Control(task) => task.assemble(&mut source),
            Self::Merge { head_size } => softmax(&mut source, head_size, CacheFormat::default())
                .file(wgsl!("attention/merge")),
            _ => {
                // Whatever lowered a plan to this kernel has fetched the part.
                if let Ok(part) = KERNELS.here() {
                    part.enter(|| self.assemble_rare(&mut source));
                }
                &mut source
            }
        }
        .file(wgsl!("common"));
        source.finish()
    }

    /// The kernels that a page fetches only for a model that has them.
    fn assemble_rare(&self, source: &mut Source) {
        match *self {
            Self::Gate(gating) => activate(source, gating)
                .constant("LANES", COPY_LANES)
                .file(wgsl!("gate")),
            Self::ClampedGate => source
                .constant("LANES", COPY_LANES)
                .file(wgsl!("functions"))
                .file(wgsl!("clamped_gate")),
            Self::KeepAdapter => source
                .constant("LANES", COPY_LANES)
                .file(wgsl!("vectors"))
                .file(wgsl!("keep_adapter")),
            Self::AddBiases => source
                .constant("LANES", COPY_LANES)
                .file(wgsl!("vectors"))
                .file(wgsl!("experts/add_biases")),
            Self::Splice => source.constant("LANES", COPY_LANES).file(wgsl!("splice")),
            Self::Turn => source.constant("LANES", COPY_LANES).file(wgsl!("turn")),
            Self::Route => source
                .constant("LANES", 128)
                .constant("MAX_EXPERTS", Routing::MAX_EXPERTS as u32)
                .constant("MAX_PICKS", Routing::MAX_PICKS as u32)
                .file(wgsl!("vectors"))
                .file(wgsl!("functions"))
                .file(wgsl!("experts/route")),
            Self::Group => source
                .constant("LANES", COPY_LANES)
                .file(wgsl!("experts/picks"))
                .file(wgsl!("experts/group")),
            Self::Experts(ref kernel) => product(source, kernel)
                .file(wgsl!("experts/picks"))
                .file(wgsl!("experts/multiply")),
            Self::Blend => source
                .constant("LANES", COPY_LANES)
                .file(wgsl!("experts/blend")),
            Self::Convolve => recurrent(source).file(wgsl!("recurrent/convolve")),
            Self::Delta { key_size } => recurrent(source)
                .constant("QUADS", key_size / 4)
                .file(wgsl!("recurrent/delta")),
            Self::Scan { key_size } => recurrent(source)
                .constant("QUADS", key_size / 4)
                .file(wgsl!("recurrent/scan")),
            _ => source,
        };
    }
}

fn activate(source: &mut Source, gating: Gating) -> &mut Source {
    let name = match gating {
        Gating::Sigmoid => "sigmoid",
        Gating::Activation(Activation::Silu) => "silu",
        Gating::Activation(Activation::GeluTanh) => "gelu_tanh",
        Gating::Plain => "f32",
    };
    source
        .line(format_args!(
            "fn activate(x: f32) -> f32 {{ return {name}(x); }}"
        ))
        .file(wgsl!("functions"))
}

fn recurrent(source: &mut Source) -> &mut Source {
    source
        .constant("LANES", COPY_LANES)
        .file(wgsl!("functions"))
        .file(wgsl!("vectors"))
        .file(wgsl!("recurrent/cells"))
}

fn cache(source: &mut Source, head_size: u32, format: CacheFormat) -> &mut Source {
    source
        .constant("QUADS", head_size / 4)
        .constant("PAGE_SLOTS", PAGE_SLOTS)
        .constant("GROUP_QUADS", format.key_group() as u32 / 4)
        .file(match format {
            CacheFormat::Q16 => wgsl!("attention/entry_16"),
            CacheFormat::Q8 => wgsl!("attention/entry_8"),
        })
        .file(wgsl!("attention/cache"))
}

fn softmax(source: &mut Source, head_size: u32, format: CacheFormat) -> &mut Source {
    cache(source, head_size, format)
        .constant("UNSPLIT_SLOTS", UNSPLIT_SLOTS)
        .file(wgsl!("attention/softmax"))
}

fn scores(source: &mut Source, head_size: u32, format: CacheFormat, learned: bool) -> &mut Source {
    match learned {
        true => source
            .file(wgsl!("vectors"))
            .file(wgsl!("attention/learned")),
        false => source.file(wgsl!("attention/plain")),
    };
    softmax(source, head_size, format)
        .constant("LANES", ATTENTION_LANES)
        .file(wgsl!("functions"))
        .file(wgsl!("attention/scores"))
}
