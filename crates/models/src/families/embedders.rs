//! Decoders that make embeddings, and how a GGUF describes the [`Pooling`] of any model.

use std::sync::Arc;

use tokenrail_error::{Code, Result};
use tokenrail_parts::RETRIEVAL;
use tokenrail_plan::Reach;
use tokenrail_weights::gguf::Metadata;

use super::Family;
use super::gemma::GEMMA3;
use super::gguf::{Header, key};
use crate::architecture::{Architecture, Ending, Layer, Norms, check_size};
use crate::json::Json;
use crate::pooling::{Classifier, DENSE_PARTS, Pooled, Pooling, Product, Prompts, Scale};
use crate::roles::Part;

/// A Gemma 3 whose `config.json` has [`TWO_SIDED`].
pub(super) const EMBEDDING_GEMMA: Family = Family {
    gguf_name: "gemma-embedding",
    from_config: |config| {
        RETRIEVAL.call(|| {
            let causal = Json::literal(r#"{"use_bidirectional_attention": false}"#);
            (GEMMA3.from_config)(&causal.over(config)).map(two_sided)
        })
    },
    from_gguf: |header| {
        RETRIEVAL.call(|| {
            header.pass_over(key::CAUSAL);
            (GEMMA3.from_gguf)(header).map(two_sided)
        })
    },
    ..GEMMA3
};

pub(super) const TWO_SIDED: &str = "use_bidirectional_attention";

/// The values of `pooling_type`.
const POOLING_TYPES: [(u32, Pooled); 3] = [(1, Pooled::All), (2, Pooled::First), (3, Pooled::Last)];
/// That of a classifier.
const RANK: u32 = 4;
const LABELS: &str = "classifier.output_labels";
/// The widths that go into each of the [`DENSE_PARTS`], and that come out.
const DENSE_WIDTHS: [[&str; 2]; 2] = [
    ["dense_2_feat_in", "dense_2_feat_out"],
    ["dense_3_feat_in", "dense_3_feat_out"],
];

/// These keys are our own, and don't start with the family's name.
const PROMPT_NAMES: &str = "tokenrail.prompt_names";
const PROMPT_TEXTS: &str = "tokenrail.prompt_texts";
const DEFAULT_PROMPT: &str = "tokenrail.default_prompt";
const LOWERCASES: &str = "tokenrail.lowercases";
const DIMENSIONS: &str = "tokenrail.dimensions";
const DENSE_TANH: &str = "tokenrail.dense_tanh";
const SCALES: [&str; 2] = ["tokenrail.text_scores", "tokenrail.pair_scores"];
const SCALE_NAMES: [(&str, Scale); 3] = [
    ("logits", Scale::Logits),
    ("sigmoid", Scale::Sigmoid),
    ("softmax", Scale::Softmax),
];

/// A window is then half on each side of its token.
fn two_sided(mut model: Architecture) -> Architecture {
    for (_, attention) in model.attentions() {
        attention.scoring.sees_ahead = false;
        attention.scoring.reach = match attention.scoring.reach {
            Reach::Window(size) => Reach::Around(size / 2),
            _ => Reach::Whole,
        };
    }
    model.ending = Ending::Embedding(Arc::default());
    model
}

/// Readies any model for steps that hold several whole texts, and no image.
pub(crate) fn ready_for_texts(model: &mut Architecture) -> Result<()> {
    if model.layers.iter().any(|layer| layer.attention().is_none()) {
        let message = "embeddings from a model with recurrent layers are not supported";
        return Err(Code::ModelUnsupported.error(message));
    }
    (model.attentions()).for_each(|(_, attention)| attention.scoring.sees_ahead = false);
    Ok(())
}

/// Gives a model the ending that its GGUF describes.
pub(super) fn read_pooling(header: &Header<'_>, model: &mut Architecture) -> Result<()> {
    ready_for_texts(model)?;
    let (own, is_encoder) = (header.metadata, matches!(model.norms, Norms::After { .. }));
    let mut pooling = Pooling::plain();
    pooling.length = (own.get::<u32>(key::POOLED_LENGTH)?).map(|length| length as usize);
    pooling.dimensions = own.get::<u32>(DIMENSIONS)?.map(|count| count as usize);
    pooling.lowercases = own.get(LOWERCASES)? == Some(true);
    match own.get::<Vec<String>>(PROMPT_NAMES)? {
        Some(names) => {
            let texts: Vec<String> = own.require(PROMPT_TEXTS)?;
            pooling.prompts = Some(Prompts {
                named: names.into_iter().zip(texts).collect(),
                default: own.get(DEFAULT_PROMPT)?.unwrap_or_default(),
            });
        }
        None if is_encoder || own.has(DEFAULT_PROMPT) => {}
        // llama.cpp's converter leaves them out, and nearly every such decoder has some.
        None => pooling.prompts = None,
    }
    let kind = header.get::<u32>(key::POOLING)?.unwrap_or(0).max(1);
    if let Some(labels) = header.find(Part::Labels.role()).filter(|_| is_encoder) {
        let count = labels.shape.iter().rev().skip(1).product();
        pooling.classify(model, read_classifier(header, count)?);
    } else {
        let over = POOLING_TYPES.iter().find(|(number, _)| *number == kind);
        pooling.over = (over.ok_or_else(|| header.unsupported(key::POOLING, kind))?).1;
        let tanh: Vec<bool> = own.get(DENSE_TANH)?.unwrap_or_default();
        for (index, part) in DENSE_PARTS.into_iter().enumerate() {
            // The tensor's shape says the same, and is checked.
            DENSE_WIDTHS[index]
                .iter()
                .for_each(|key| header.pass_over(key));
            let has_tanh = tanh.get(index) == Some(&true);
            if has_tanh && pooling.over == Pooled::All {
                return Err(super::unsupported(DENSE_TANH, "set after mean pooling"));
            }
            pooling
                .products
                .extend(header.find(part.role()).map(|matrix| Product {
                    part,
                    width: matrix.shape.first().copied().unwrap_or(1),
                    is_biased: header.find(part.role().bias()).is_some(),
                    has_tanh,
                }));
        }
    }
    model.ending = Ending::Embedding(Arc::new(pooling));
    Ok(())
}

fn read_classifier(header: &Header<'_>, count: usize) -> Result<Classifier> {
    if header.find(Part::Pooler.role()).is_none() {
        return Err(Code::ModelUnsupported.error(
            "this classifier lacks the tensor `cls.weight`, which llama.cpp's converter leaves out \
             of a BERT, so its scores would be wrong. Use the model's safetensors, or a GGUF from \
             `tokenrail convert`",
        ));
    }
    check_size("the number of labels", count)?;
    let labels = header.get(LABELS)?;
    let mut classifier = Classifier::new(labels.unwrap_or_else(|| Classifier::numbered(count)));
    for (key, scale) in (SCALES.into_iter()).zip([&mut classifier.of_text, &mut classifier.of_pair])
    {
        if let Some(stated) = header.metadata.get::<String>(key)? {
            let known = SCALE_NAMES.iter().find(|(name, _)| *name == stated);
            *scale = known.ok_or_else(|| super::unsupported(key, &stated))?.1;
        }
    }
    Ok(classifier)
}

/// Writes what [`read_pooling`] reads, for the family of this name.
pub(super) fn describe_pooling(
    family: &str,
    model: &Architecture,
    pooling: &Pooling,
    metadata: &mut Metadata,
) {
    let named = |key: &str| format!("{family}.{key}");
    let mut attentions = model.layers.iter().filter_map(Layer::attention);
    if attentions.any(|attention| attention.scoring.reach.is_two_sided()) {
        metadata.set(&named(key::CAUSAL), false);
    }
    if let Some(length) = pooling.length {
        metadata.set(
            key::POOLED_LENGTH,
            u32::try_from(length).unwrap_or(u32::MAX),
        );
    }
    if let Some(count) = pooling.dimensions {
        metadata.set(DIMENSIONS, u32::try_from(count).unwrap_or(u32::MAX));
    }
    if pooling.lowercases {
        metadata.set(LOWERCASES, true);
    }
    if let Some(prompts) = &pooling.prompts {
        metadata.set(DEFAULT_PROMPT, prompts.default.clone());
        let (names, texts): (Vec<String>, Vec<String>) = prompts.named.iter().cloned().unzip();
        if !names.is_empty() {
            metadata.set(PROMPT_NAMES, names);
            metadata.set(PROMPT_TEXTS, texts);
        }
    }
    if let Some(classifier) = &pooling.classifier {
        metadata.set(&named(key::POOLING), RANK);
        metadata.set(&named(LABELS), classifier.labels.clone());
        for (key, scale) in (SCALES.into_iter()).zip([classifier.of_text, classifier.of_pair]) {
            if let Some((name, _)) = SCALE_NAMES.iter().find(|(_, own)| *own == scale) {
                metadata.set(key, (*name).to_owned());
            }
        }
        return;
    }
    if let Some(&(kind, _)) = POOLING_TYPES.iter().find(|(_, over)| *over == pooling.over) {
        metadata.set(&named(key::POOLING), kind);
    }
    let mut width = model.width;
    for (product, [into, out]) in pooling.products.iter().zip(DENSE_WIDTHS) {
        metadata.set(&named(into), width as u32);
        width = product.width;
        metadata.set(&named(out), width as u32);
    }
    let tanh: Vec<bool> = pooling.products.iter().map(|it| it.has_tanh).collect();
    if tanh.contains(&true) {
        metadata.set(DENSE_TANH, tanh);
    }
}
