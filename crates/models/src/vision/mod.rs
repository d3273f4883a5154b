//! Image encoders, which are data too, and are lowered to a plan of their own.
//!
//! A family (`families/`) reads a folder's or an mmproj file's settings into an `Encoder`: how an
//! image is resized and spelled, and a list of stages. The host cuts the patches, and a second back
//! end runs the stages.

mod binder;
mod encoder;
mod families;
mod layout;
mod lower;
mod patches;
mod sight;

use std::sync::{Arc, OnceLock};

use tokenrail_error::{Code, Result};
use tokenrail_image::Pixels;
use tokenrail_plan::{Backend, Plan};
use tokenrail_quant::Format;
use tokenrail_weights::{Files, Tensor};

use crate::batch::IMAGE_BATCH;
use crate::binding::Bindings;
use crate::checkpoint::Source;
use crate::model::{LoadOptions, Model};
use crate::parts::{GgufParts, open_safetensors};
use crate::weights::Weights;
use encoder::{Encoder, Reading};
use families::Settings;
pub use layout::Layout;
use layout::Sizing;
pub use patches::Patches;
use patches::Stored;
pub use sight::Sight;

/// The most that attend to one another, since that costs time in their square. Mistral's largest image
/// has 12,100.
pub(crate) const MAX_PATCHES: usize = 12_288;

/// An image encoder whose headers have been read and checked, but not yet its weights.
pub struct Vision {
    sight: Arc<Sight>,
    plan: Arc<Plan>,
    bindings: Bindings,
    /// The table of positions, once the weights have been read.
    table: (Format, OnceLock<Vec<u8>>),
    check_weights: bool,
}

impl Vision {
    /// Opens the encoder of `model`, in its folder or in an mmproj file.
    pub async fn open(
        files: &mut impl Files,
        source: &Source,
        model: &Model,
        options: &LoadOptions,
    ) -> Result<Self> {
        let plan = model.plan();
        let text = (
            plan.input().map_or(0, |it| plan[it].width),
            plan.sees_ahead(),
        );
        // Not through the formats' own parts, or a page would fetch this with every model.
        let (place, found): (_, Result<_>) = match source {
            Source::Folder => {
                let read = async {
                    let encoder = families::read(Settings::of_folder(files, text).await?)?;
                    Ok((encoder, open_safetensors(files).await?))
                };
                let found = read.await;
                (files.describe(""), found)
            }
            Source::Gguf(name) => {
                let read = async {
                    let parts = GgufParts::open(files, name).await?;
                    let tensors = parts.tensors(files).await?;
                    let settings = Settings::of_gguf(&parts.metadata, &tensors, text)?;
                    Ok((families::read(settings)?, tensors))
                };
                let found = read.await;
                (files.describe(name), found)
            }
        };
        let opened =
            found.and_then(|(encoder, tensors)| Self::new(encoder, &tensors, model, options));
        opened.map_err(|error| match error.place() {
            Some(_) => error,
            None => error.at(place),
        })
    }

    fn new(
        mut encoder: Encoder,
        tensors: &[Tensor],
        model: &Model,
        options: &LoadOptions,
    ) -> Result<Self> {
        let stand_in = check_match(&encoder, model)?;
        let unit = encoder.unit();
        let mut limit = MAX_PATCHES / encoder.merge.pow(2);
        if encoder.reading == Reading::AtOnce {
            limit = limit.min(IMAGE_BATCH);
        }
        let asked = options.image_tokens.unwrap_or(usize::MAX);
        let is_fixed = matches!(encoder.sizing, Sizing::Tiles { .. } | Sizing::Square(_));
        let least = if is_fixed {
            encoder.sizing.most_at_once(unit)
        } else {
            1
        };
        if least > limit {
            let message = format!(
                "the encoder makes {least} tokens at once, and over {limit} is not supported"
            );
            return Err(Code::ModelUnsupported.error(message));
        }
        if asked < least {
            let message =
                format!("an image may have {asked} tokens, but this model needs at least {least}");
            return Err(Code::InvalidRequest.error(message));
        }
        limit = limit.min(asked);
        if !is_fixed && options.image_tokens.is_none() {
            limit = limit
                .min(options.default_patches / encoder.merge.pow(2))
                .max(1);
        }
        encoder.sizing = encoder
            .sizing
            .within(if is_fixed { asked } else { limit }, unit);
        let most = encoder.sizing.most_at_once(unit).min(limit);
        // An encoder is a small part of a model, and four bits cost it much.
        let eight_bits = |format: Format| {
            if format.is_quantised() {
                Format::Q8_0
            } else {
                format
            }
        };
        let lowered = lower::lower(&encoder, tensors, most, options.quantize.map(eight_bits))?;
        Ok(Self {
            sight: Arc::new(Sight {
                encoder,
                most,
                stand_in,
            }),
            plan: Arc::new(lowered.plan),
            bindings: lowered.bindings,
            table: (lowered.table, OnceLock::new()),
            check_weights: options.check_weights,
        })
    }

    /// What a second back end has to run. Its batch is that of the largest image, and must stay so.
    pub fn plan(&self) -> &Arc<Plan> {
        &self.plan
    }

    /// How the model takes an image.
    pub fn sight(&self) -> &Arc<Sight> {
        &self.sight
    }

    /// Where the plan's weights come from.
    pub fn weights(&self) -> Weights<'_> {
        Weights {
            plan: &self.plan,
            bindings: &self.bindings,
            checks: self.check_weights,
        }
    }

    /// As [`Model::write_weights`].
    pub async fn write_weights(
        &self,
        files: &mut impl Files,
        backend: &mut dyn Backend,
        mut progress: impl FnMut(u64, u64),
    ) -> Result<()> {
        let table = self.weights().write(files, backend, &mut progress).await?;
        self.table.1.get_or_init(|| table);
        Ok(())
    }

    /// The encoder's step for one of an image's [views](Sight::views).
    pub fn patches(&self, view: &Pixels) -> Result<Patches> {
        let (format, table) = (self.table.0, self.table.1.get());
        let table = table.ok_or_else(|| Code::Internal.error("the encoder has no weights yet"))?;
        Ok(self.sight.encoder.patches(view, Stored(format, table)))
    }
}

/// Checks that the text model can read what the encoder makes, and gives the stand-in's id.
fn check_match(encoder: &Encoder, model: &Model) -> Result<u32> {
    let (plan, tokenizer) = (model.plan(), &model.text().tokenizer);
    let is_read = match encoder.reading {
        Reading::AsText => true,
        Reading::AtOnce => plan.sees_ahead(),
        Reading::AsGrid => plan.ropes.iter().any(|rope| !rope.axes.is_empty()),
    };
    let name = encoder.spelling.stand_in;
    let is_control = |id: &u32| tokenizer.token_bytes(*id).is_none();
    let fault = match tokenizer.token_id(name).filter(is_control) {
        Some(id) if is_read && model.pooling().is_none() => return Ok(id),
        Some(_) => "the model is of another family".to_owned(),
        None => format!("the model lacks the control token `{name}`"),
    };
    Err(Code::ModelInvalid.error(format!("this image encoder is for another model: {fault}")))
}
