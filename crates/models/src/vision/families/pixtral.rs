//! Pixtral, the encoder of Mistral Small 3.1 to 4 and of Ministral 3.

use tokenrail_error::Result;
use tokenrail_plan::{Activation, Pairing};

use super::{Family, IN_GGUF, Settings};
use crate::families::unsupported;
use crate::vision::encoder::{
    Axial, AxialKind, Encoder, Form, LayerNames, NormKind, Order, Reading, Stage,
};
use crate::vision::layout::{Sizing, Spelling};

pub(super) const PIXTRAL: Family = Family {
    model_types: &["mistral3"],
    projector: "pixtral",
    defaults: r#"{
        "hidden_size": 1024, "intermediate_size": 4096, "num_hidden_layers": 24,
        "num_attention_heads": 16, "image_size": 1540, "patch_size": 14, "spatial_merge_size": 2,
        "rope_theta": 1e4, "layer_norm_eps": 1e-5, "resample": 3,
        "image_mean": [0.48145466, 0.4578275, 0.40821073],
        "image_std": [0.26862954, 0.26130258, 0.27577711]
    }"#,
    read,
};

const IN_FOLDER: LayerNames = LayerNames {
    layers: "vision_tower.transformer.layers",
    norms: ["attention_norm", "", "ffn_norm", ""],
    inputs: &["attention.q_proj", "attention.k_proj", "attention.v_proj"],
    head_norms: [""; 2],
    output: "attention.o_proj",
    feed_forward: [
        "feed_forward.gate_proj",
        "feed_forward.up_proj",
        "feed_forward.down_proj",
    ],
};

fn read(settings: &Settings) -> Result<Encoder> {
    // transformers' default is another.
    let activation = settings.get::<String>("hidden_act")?;
    let activation = activation
        .as_deref()
        .unwrap_or(settings.pick("gelu", "silu"));
    if activation != "silu" {
        return Err(unsupported("hidden_act", activation));
    }
    settings.expect("use_gelu", false)?;
    settings.expect("projector_hidden_act", "gelu")?;
    settings.expect("vision_feature_layer", -1)?;
    let [patches, first_norm, last_norm, merger, first, second] = settings.pick(
        [
            "vision_tower.patch_conv",
            "vision_tower.ln_pre",
            "multi_modal_projector.norm",
            "multi_modal_projector.patch_merger.merging_layer",
            "multi_modal_projector.linear_1",
            "multi_modal_projector.linear_2",
        ],
        [
            "v.patch_embd",
            "v.pre_ln",
            "mm.input_norm",
            "mm.patch_merger",
            "mm.1",
            "mm.2",
        ],
    );
    let (width, text_width) = (settings.require("hidden_size")?, settings.text_width);
    let names = settings.pick(&IN_FOLDER, &IN_GGUF);
    let mut layers = settings.layers(names, Some(Activation::Silu))?;
    layers.rotation = Some(Axial {
        base: settings.rope_base()?,
        kind: AxialKind::InTurn(settings.pick(Pairing::Halves, Pairing::Adjacent)),
    });
    let epsilon = layers.epsilon;
    let last_epsilon = settings.of_text("rms_norm_eps")?.unwrap_or(epsilon);
    let is_biased = settings.get("multimodal_projector_bias")?;
    let is_biased = is_biased.unwrap_or(settings.shape("mm.1.bias").is_some());
    Ok(Encoder {
        patch: settings.require("patch_size")?,
        merge: settings.require("spatial_merge_size")?,
        width,
        sizing: Sizing::Longest(settings.size(&["longest_edge", "image_size"])?),
        colours: settings.colours()?,
        order: Order::Planes(1),
        positions: None,
        stages: vec![
            Stage::linear(patches, width, false, Form::Plain),
            Stage::norm(Some(first_norm), NormKind::Rms, epsilon),
            Stage::Layers(layers),
            Stage::norm(Some(last_norm), NormKind::Rms, last_epsilon),
            Stage::Join,
            Stage::linear(merger, width, false, Form::Unfolded),
            Stage::linear(first, text_width, is_biased, Form::Plain),
            Stage::Gelu,
            Stage::linear(second, text_width, is_biased, Form::Plain),
        ],
        spelling: Spelling {
            marker: "[IMG]",
            stand_in: "[IMG]",
            before: "",
            after: "[IMG_END]",
            between_rows: Some("[IMG_BREAK]"),
        },
        reading: Reading::AsText,
    })
}
