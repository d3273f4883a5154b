//! Gemma 4's encoders, which bring every image to about one area. The 12B model's has no layers.

use tokenrail_error::Result;
use tokenrail_plan::Activation;

use super::{Family, IN_GGUF, Settings};
use crate::vision::encoder::{
    Axial, AxialKind, Encoder, Form, LayerNames, NormKind, Order, Positions, Reading, Stage, Table,
};
use crate::vision::layout::{Sizing, Spelling};

macro_rules! defaults {
    ($own:literal) => {
        concat!(
            r#"{
            "patch_size": 16, "pooling_kernel_size": 3, "max_soft_tokens": 280, "resample": 3,
            "do_normalize": false, "rms_norm_eps": 1e-6, "layer_norm_eps": 1e-6,"#,
            $own,
            "}"
        )
    };
}

pub(super) const GEMMA4: Family = Family {
    model_types: &["gemma4"],
    projector: "gemma4v",
    defaults: defaults!(
        r#""hidden_size": 768, "intermediate_size": 3072, "num_hidden_layers": 16,
        "num_attention_heads": 12, "num_key_value_heads": 12, "head_dim": 64, "rope_theta": 100,
        "position_embedding_size": 10240, "use_clipped_linears": false, "standardize": false"#
    ),
    read: with_layers,
};

pub(super) const UNIFIED: Family = Family {
    model_types: &["gemma4_unified"],
    projector: "gemma4uv",
    defaults: defaults!(
        r#""mm_embed_dim": 3840, "mm_posemb_size": 1120, "use_bidirectional_attention": "vision""#
    ),
    read: unified,
};

const IN_FOLDER: LayerNames = LayerNames {
    layers: "vision_tower.encoder.layers",
    norms: [
        "input_layernorm",
        "post_attention_layernorm",
        "pre_feedforward_layernorm",
        "post_feedforward_layernorm",
    ],
    inputs: &["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"],
    head_norms: ["self_attn.q_norm", "self_attn.k_norm"],
    output: "self_attn.o_proj",
    feed_forward: ["mlp.gate_proj", "mlp.up_proj", "mlp.down_proj"],
};

/// torch's own, which the 12B model's layer norms keep.
const LAYER_NORM_EPSILON: f32 = 1e-5;

fn with_layers(settings: &Settings) -> Result<Encoder> {
    settings.expect("hidden_activation", "gelu_pytorch_tanh")?;
    let [patches, positions, shift, factors] = settings.pick(
        [
            "vision_tower.patch_embedder.input_proj",
            "vision_tower.patch_embedder.position_embedding_table",
            "vision_tower.std_bias",
            "vision_tower.std_scale",
        ],
        [
            "v.patch_embd",
            "v.position_embd",
            "v.std_bias",
            "v.std_scale",
        ],
    );
    let names = settings.pick(&IN_FOLDER, &IN_GGUF);
    let mut layers = settings.layers(names, Some(Activation::GeluTanh))?;
    let first_side = |name| settings.shape(name).and_then(|it| it.first().copied());
    let size = first_side("v.blk.0.attn_q_norm.weight").unwrap_or(settings.require("head_dim")?);
    let keys = first_side("v.blk.0.attn_k.weight").and_then(|rows| rows.checked_div(size));
    layers.cached_heads = keys.unwrap_or(settings.require("num_key_value_heads")?);
    layers.rotation = Some(Axial {
        base: settings.rope_base()?,
        kind: AxialKind::Halved,
    });
    layers.is_clipped = settings.require("use_clipped_linears")?
        || settings.shape("v.blk.0.attn_q.input_min").is_some();
    let mut epsilon = settings.require("rms_norm_eps")?;
    (
        layers.head_size,
        layers.epsilon,
        layers.is_normed_throughout,
    ) = (size, epsilon, true);

    let width = settings.require("hidden_size")?;
    let mut encoder = common(settings, width, positions, "position_embedding_size")?;
    // The model itself takes each value to `2x − 1`.
    for (mean, deviation) in (encoder.colours.mean.iter_mut()).zip(&mut encoder.colours.deviation) {
        *deviation /= 2.0;
        *mean += *deviation;
    }
    encoder.stages = vec![
        Stage::linear(patches, width, false, Form::Plain),
        Stage::AddPositions,
        Stage::Layers(layers),
    ];
    // The rows are next multiplied by the root of their width, which a norm would only undo.
    if settings.require("standardize")? || settings.shape(shift).is_some() {
        let gain = (width as f32).sqrt();
        encoder.stages.push(Stage::Standardise {
            gain,
            shift,
            factors,
        });
    } else {
        epsilon /= width as f32;
    }
    encoder.stages.extend(ending(settings, epsilon));
    Ok(encoder)
}

fn unified(settings: &Settings) -> Result<Encoder> {
    let [first, patches, second, positions, third] = settings.pick(
        [
            "embed_vision.patch_ln1",
            "embed_vision.patch_dense",
            "embed_vision.patch_ln2",
            "embed_vision.pos_embedding",
            "embed_vision.pos_norm",
        ],
        [
            "v.patch_norm.1",
            "v.patch_embd",
            "v.patch_norm.2",
            "v.position_embd",
            "v.patch_norm.3",
        ],
    );
    let width = settings.require(settings.pick("mm_embed_dim", "hidden_size"))?;
    let mut encoder = common(settings, width, positions, "mm_posemb_size")?;
    (encoder.patch, encoder.merge) = (encoder.patch.saturating_mul(encoder.merge), 1);
    if let Some(positions) = &mut encoder.positions {
        let alternate = !settings.is_gguf();
        positions.kind = Table::Axes { alternate };
    }
    let norm = |name| Stage::norm(Some(name), NormKind::Layer, LAYER_NORM_EPSILON);
    encoder.stages = vec![
        norm(first),
        Stage::linear(patches, width, true, Form::Plain),
        norm(second),
        Stage::AddPositions,
        norm(third),
    ];
    encoder
        .stages
        .extend(ending(settings, settings.require("rms_norm_eps")?));
    Ok(encoder)
}

fn ending(settings: &Settings, epsilon: f32) -> [Stage; 3] {
    let matrix = settings.pick("embed_vision.embedding_projection", "mm.input_projection");
    [
        Stage::Average,
        Stage::norm(None, NormKind::Rms, epsilon),
        Stage::linear(matrix, settings.text_width, false, Form::Plain),
    ]
}

/// All but the stages. `side` is the key of the positions along each axis.
fn common(
    settings: &Settings,
    width: usize,
    positions: &'static str,
    side: &str,
) -> Result<Encoder> {
    let table = settings.shape("v.position_embd.weight");
    let side = table
        .and_then(|shape| shape.get(1).copied())
        .unwrap_or(settings.require(side)?);
    let is_at_once = match settings.is_gguf() {
        true => settings.text_sees_ahead,
        false => settings
            .of_text::<String>("use_bidirectional_attention")?
            .is_some(),
    };
    Ok(Encoder {
        patch: settings.require("patch_size")?,
        merge: settings.size(&["scale_factor", "pooling_kernel_size"])?,
        width,
        sizing: Sizing::Fill(settings.require("max_soft_tokens")?),
        colours: settings.colours()?,
        order: settings.pick(Order::Pixels, Order::Planes(1)),
        positions: Some(Positions {
            tensor: positions,
            side,
            kind: Table::Axes { alternate: false },
        }),
        stages: Vec::new(),
        spelling: Spelling {
            marker: "<|image|>",
            // The layers' own embeddings of an image are those of this token.
            stand_in: "<pad>",
            before: "<|image>",
            after: "<image|>",
            between_rows: None,
        },
        reading: if is_at_once {
            Reading::AtOnce
        } else {
            Reading::AsText
        },
    })
}
