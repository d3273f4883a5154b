//! Qwen3.5's encoder, which sees an image at about its own size.

use tokenrail_error::Result;

use super::{Family, IN_GGUF, Settings};
use crate::vision::encoder::{
    Axial, AxialKind, Encoder, Form, LayerNames, NormKind, Order, Positions, Reading, Stage, Table,
};
use crate::vision::layout::{Sizing, Spelling};

pub(super) const QWEN35: Family = Family {
    model_types: &["qwen3_5", "qwen3_5_moe"],
    projector: "qwen3vl_merger",
    defaults: r#"{
        "hidden_size": 1152, "intermediate_size": 4304, "depth": 27, "num_heads": 16,
        "patch_size": 16, "spatial_merge_size": 2, "temporal_patch_size": 2,
        "num_position_embeddings": 2304, "rope_theta": 1e4, "layer_norm_eps": 1e-6, "resample": 3,
        "shortest_edge": 65536, "image_mean": [0.5, 0.5, 0.5], "image_std": [0.5, 0.5, 0.5]
    }"#,
    read,
};

/// Of every norm, whatever an mmproj file says.
const EPSILON: f32 = 1e-6;
const MOST_PIXELS: usize = 1 << 24;

const IN_FOLDER: LayerNames = LayerNames {
    layers: "visual.blocks",
    norms: ["norm1", "", "norm2", ""],
    inputs: &["attn.qkv"],
    head_norms: [""; 2],
    output: "attn.proj",
    feed_forward: ["", "mlp.linear_fc1", "mlp.linear_fc2"],
};

const STACKED: LayerNames = LayerNames {
    inputs: &["attn_qkv"],
    ..IN_GGUF
};

fn read(settings: &Settings) -> Result<Encoder> {
    settings.expect("hidden_act", "gelu_pytorch_tanh")?;
    let [patches, positions, norm, first, second] = settings.pick(
        [
            "visual.patch_embed.proj",
            "visual.pos_embed",
            "visual.merger.norm",
            "visual.merger.linear_fc1",
            "visual.merger.linear_fc2",
        ],
        [
            "v.patch_embd",
            "v.position_embd",
            "v.post_ln",
            "mm.0",
            "mm.2",
        ],
    );
    let (width, patch) = (
        settings.size(&["hidden_size"])?,
        settings.size(&["patch_size"])?,
    );
    let merge: usize = settings.require("spatial_merge_size")?;
    let (side, frames, form) = match settings.is_gguf() {
        true => (
            settings.size(&["image_size"])? / patch.max(1),
            1,
            Form::TwoFrames,
        ),
        false => (
            settings.size(&["num_position_embeddings"])?.isqrt(),
            settings.require("temporal_patch_size")?,
            Form::Plain,
        ),
    };
    let mut layers = settings.layers(settings.pick(&IN_FOLDER, &STACKED), None)?;
    layers.epsilon = EPSILON;
    layers.rotation = Some(Axial {
        base: settings.rope_base()?,
        kind: AxialKind::Alike,
    });
    // The processor's "edges" are areas.
    let most = settings
        .get("max_pixels")?
        .or(settings.get("longest_edge")?);
    Ok(Encoder {
        patch,
        merge,
        width,
        sizing: Sizing::Area {
            least: settings.size(&["min_pixels", "shortest_edge"])?,
            most: most.unwrap_or(MOST_PIXELS),
        },
        colours: settings.colours()?,
        order: Order::Planes(frames),
        positions: Some(Positions {
            tensor: positions,
            side,
            kind: Table::Square,
        }),
        stages: vec![
            Stage::linear(patches, width, true, form),
            Stage::AddPositions,
            Stage::Layers(layers),
            Stage::norm(Some(norm), NormKind::Layer, EPSILON),
            Stage::Join,
            Stage::linear(
                first,
                width.saturating_mul(merge.saturating_pow(2)),
                true,
                Form::Plain,
            ),
            Stage::Gelu,
            Stage::linear(second, settings.text_width, true, Form::Plain),
        ],
        spelling: Spelling {
            marker: "<|vision_start|><|image_pad|><|vision_end|>",
            stand_in: "<|image_pad|>",
            before: "<|vision_start|>",
            after: "<|vision_end|>",
            between_rows: None,
        },
        reading: Reading::AsGrid,
    })
}
