//! SigLIP, which sees a square of one size: in tiles for SmolVLM, and whole for Gemma 3.

use tokenrail_error::Result;

use super::{Family, IN_GGUF, Settings};
use crate::vision::encoder::{
    Encoder, Form, LayerNames, NormKind, Order, Positions, Reading, Stage, Table,
};
use crate::vision::layout::{Sizing, Spelling};

macro_rules! defaults {
    ($own:literal) => {
        concat!(
            r#"{
            "intermediate_size": 3072, "num_hidden_layers": 12, "image_size": 224,
            "layer_norm_eps": 1e-6, "image_mean": [0.5, 0.5, 0.5], "image_std": [0.5, 0.5, 0.5],"#,
            $own,
            "}"
        )
    };
}

pub(super) const SMOLVLM: Family = Family {
    model_types: &["idefics3", "smolvlm"],
    projector: "idefics3",
    defaults: defaults!(
        r#""hidden_size": 1152, "num_attention_heads": 16, "patch_size": 32, "scale_factor": 2,
        "resample": 1, "do_image_splitting": true"#
    ),
    read: smolvlm,
};

pub(super) const GEMMA3: Family = Family {
    model_types: &["gemma3"],
    projector: "gemma3",
    defaults: defaults!(
        r#""hidden_size": 768, "num_attention_heads": 12, "patch_size": 16, "scale_factor": 4,
        "resample": 2, "mm_tokens_per_image": 256"#
    ),
    read: gemma3,
};

/// Its patches' matrix, its positions and its last norm, and its layers.
type Names = ([&'static str; 3], &'static LayerNames);

macro_rules! names {
    ($tower:literal) => {
        (
            [
                concat!($tower, ".embeddings.patch_embedding"),
                concat!($tower, ".embeddings.position_embedding"),
                concat!($tower, ".post_layernorm"),
            ],
            &LayerNames {
                layers: concat!($tower, ".encoder.layers"),
                norms: ["layer_norm1", "", "layer_norm2", ""],
                inputs: &["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"],
                head_norms: [""; 2],
                output: "self_attn.out_proj",
                feed_forward: ["", "mlp.fc1", "mlp.fc2"],
            },
        )
    };
}

fn smolvlm(settings: &Settings) -> Result<Encoder> {
    let spelling = Spelling {
        marker: "<image>",
        stand_in: "<image>",
        before: "<fake_token_around_image><global-img>",
        after: "<fake_token_around_image>",
        between_rows: None,
    };
    let mut encoder = siglip(settings, names!("vision_model"), spelling)?;
    let tile: usize = settings.require("image_size")?;
    settings.expect(
        "max_image_size",
        serde_json::json!({ "longest_edge": tile }),
    )?;
    encoder.sizing = Sizing::Tiles {
        longest: settings
            .get("longest_edge")?
            .unwrap_or(tile.saturating_mul(4)),
        tile,
        is_split: settings.require("do_image_splitting")?,
    };
    let matrix = settings.pick("connector.modality_projection.proj", "mm.model.fc");
    let projection = Stage::linear(matrix, settings.text_width, false, Form::Plain);
    encoder.stages.extend([Stage::Join, projection]);
    Ok(encoder)
}

fn gemma3(settings: &Settings) -> Result<Encoder> {
    let spelling = Spelling {
        marker: "<start_of_image>",
        // Not every GGUF has its own token, and any will do.
        stand_in: "<pad>",
        before: "\n\n<start_of_image>",
        after: "<end_of_image>\n\n",
        between_rows: None,
    };
    let mut encoder = siglip(settings, names!("vision_tower"), spelling)?;
    encoder.reading = Reading::AtOnce;
    if !settings.is_gguf() {
        let tokens = settings.size(&["mm_tokens_per_image"])?.isqrt().max(1);
        encoder.merge = settings.size(&["image_size"])? / encoder.patch.max(1) / tokens;
    }
    let (norm, kind) = settings.pick(
        (
            "multi_modal_projector.mm_soft_emb_norm",
            NormKind::RmsLessOne,
        ),
        ("mm.soft_emb_norm", NormKind::Rms),
    );
    let matrix = settings.pick(
        "multi_modal_projector.mm_input_projection_weight",
        "mm.input_projection",
    );
    encoder.stages.extend([
        Stage::Average,
        Stage::norm(Some(norm), kind, settings.require("layer_norm_eps")?),
        Stage::linear(matrix, settings.text_width, false, Form::Transposed),
    ]);
    Ok(encoder)
}

/// As far as its last norm.
fn siglip(settings: &Settings, in_folder: Names, spelling: Spelling) -> Result<Encoder> {
    settings.expect("hidden_act", "gelu_pytorch_tanh")?;
    let in_gguf = (["v.patch_embd", "v.position_embd", "v.post_ln"], &IN_GGUF);
    let ([patches, positions, norm], names) = settings.pick(in_folder, in_gguf);
    let (width, patch) = (
        settings.require("hidden_size")?,
        settings.size(&["patch_size"])?,
    );
    let side: usize = settings.require("image_size")?;
    Ok(Encoder {
        patch,
        merge: settings.require("scale_factor")?,
        width,
        sizing: Sizing::Square(side),
        colours: settings.colours()?,
        order: Order::Planes(1),
        positions: Some(Positions {
            tensor: positions,
            side: side / patch.max(1),
            kind: Table::Square,
        }),
        stages: vec![
            Stage::linear(patches, width, true, Form::Plain),
            Stage::AddPositions,
            Stage::Layers(settings.layers(names, None)?),
            Stage::norm(
                Some(norm),
                NormKind::Layer,
                settings.require("layer_norm_eps")?,
            ),
        ],
        spelling,
        reading: Reading::AsText,
    })
}
