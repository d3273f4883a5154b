//! Turns an encoder into a plan.
//!
//! Each row comes [ready](tokenrail_plan::Ready): a patch's pixels, so that the convolution is a
//! product, and then what is added for its place.

mod layer;

use tokenrail_error::Result;
use tokenrail_plan::{
    self as plan, Affine, BufferId, Function, Limits, Plan, PlanBuilder, WeightId,
};
use tokenrail_quant::Format;
use tokenrail_weights::Tensor;

use super::binder::Binder;
use super::encoder::{Encoder, Form, Linear, Norm, NormKind, Stage};
use crate::binding::{Binding, Bindings, Layout, Reading};
use crate::roles::Part;

/// Under an epsilon of this squared, which dwarfs any mean square, a norm just divides by this.
const DWARFING: f32 = (1_u64 << 40) as f32;

pub(super) struct Lowered {
    pub(super) plan: Plan,
    pub(super) bindings: Bindings,
    /// That of the table of positions.
    pub(super) table: Format,
}

/// For steps of up to so many `tokens`. The layers' matrices are converted to any `format`.
pub(super) fn lower(
    encoder: &Encoder,
    tensors: &[Tensor],
    tokens: usize,
    format: Option<Format>,
) -> Result<Lowered> {
    let merged = encoder.merge * encoder.merge;
    let limits = Limits {
        batch: tokens * merged,
        outputs: tokens,
        slots: tokens * merged,
    };
    let mut this = Lowering {
        binder: Binder::new(PlanBuilder::new(limits), tensors),
        width: encoder.patch_values(),
        merged,
        format,
    };
    let (binder, pixels) = (&mut this.binder, this.width);
    let all = pixels + encoder.positions.as_ref().map_or(0, |_| encoder.width);
    let unread = binder.ones(all);
    let (mut rows, mut places, mut table) = (binder.plan.embed(unread), None, Format::F32);
    if let Some(positions) = &encoder.positions {
        table = binder.aside(positions.tensor, [positions.rows(), encoder.width])?;
        places = Some(binder.plan.splice(1, &[(rows, pixels..all)]));
        rows = binder.plan.splice(1, &[(rows, 0..pixels)]);
    }
    for (index, stage) in encoder.stages.iter().enumerate() {
        let next = encoder.stages.get(index + 1);
        let sum = places.filter(|_| matches!(next, Some(Stage::AddPositions)));
        rows = this.stage(stage, rows, sum)?;
    }
    let (plan, bindings) = this.binder.finish()?;
    Ok(Lowered {
        plan: plan.finish(rows)?,
        bindings,
        table,
    })
}

struct Lowering<'a> {
    binder: Binder<'a>,
    /// Of the rows so far.
    width: usize,
    /// The patches of a token.
    merged: usize,
    format: Option<Format>,
}

impl Lowering<'_> {
    /// Gives its result, which is added to any `sum`.
    fn stage(&mut self, stage: &Stage, rows: BufferId, sum: Option<BufferId>) -> Result<BufferId> {
        Ok(match *stage {
            Stage::Linear(linear) => self.linear(linear, rows, sum)?,
            Stage::Norm(Norm {
                tensor,
                kind,
                epsilon,
            }) => {
                let (norm, shift) = self.norm(tensor, kind, epsilon)?;
                self.binder.plan.normalise(rows, norm, shift, sum)
            }
            Stage::Gelu => {
                self.binder.plan.map(Function::Gelu, rows);
                rows
            }
            Stage::AddPositions => rows,
            Stage::Layers(ref layers) => {
                self.layers(layers, rows)?;
                rows
            }
            Stage::Standardise {
                gain,
                shift,
                factors,
            } => {
                let shift = self.vector(shift, self.width, |it| it.scale = -gain.recip())?;
                let norm = plan::Norm {
                    weight: self.vector(factors, self.width, |it| it.scale = gain * DWARFING)?,
                    epsilon: DWARFING * DWARFING,
                };
                self.binder.plan.add_position(shift, rows);
                self.binder.plan.normalise(rows, norm, None, None)
            }
            Stage::Join => {
                self.width *= self.merged;
                self.binder.plan.select_merged(rows, self.merged, 1)
            }
            Stage::Average => self.binder.plan.select_merged(rows, 1, self.merged),
        })
    }

    fn linear(
        &mut self,
        linear: Linear,
        input: BufferId,
        sum: Option<BufferId>,
    ) -> Result<BufferId> {
        let (name, columns) = (
            linear.tensor,
            std::mem::replace(&mut self.width, linear.rows),
        );
        let layout = match linear.form {
            Form::Plain | Form::TwoFrames => Layout::Rows,
            Form::Transposed => Layout::Heads {
                rows: columns,
                transposed: columns,
            },
            Form::Unfolded => Layout::Unfolded(self.merged),
        };
        let shape = (&[linear.rows][..], columns);
        let weight = self.binder.matrices(name, shape, None, layout)?[0];
        let bias = (linear.is_biased).then(|| self.vector(&bias_of(name), linear.rows, |_| ()));
        let bias = bias.transpose()?;
        let result = self.product(input, Affine { weight, bias }, sum);
        if linear.form == Form::TwoFrames {
            let second = self
                .binder
                .matrices(&format!("{name}.weight.1"), shape, None, layout)?[0];
            self.binder.plan.linear_add(input, second, result);
        }
        Ok(result)
    }

    fn product(&mut self, input: BufferId, affine: Affine, sum: Option<BufferId>) -> BufferId {
        let plan = &mut self.binder.plan;
        sum.inspect(|&sum| plan.linear_add(input, affine, sum))
            .unwrap_or_else(|| plan.linear(input, [affine])[0])
    }

    /// With its shift, if it is a layer norm.
    fn norm(
        &mut self,
        name: Option<&str>,
        kind: NormKind,
        epsilon: f32,
    ) -> Result<(plan::Norm, Option<WeightId>)> {
        let (mut shift, width) = (None, self.width);
        let weight = match name {
            None => self.binder.ones(width),
            Some(name) => {
                if kind == NormKind::Layer {
                    shift = Some(self.vector(&bias_of(name), width, |_| ())?);
                }
                self.vector(name, width, |binding| {
                    binding.role = Part::MixerNorm.role();
                    if kind == NormKind::RmsLessOne {
                        binding.reading = Reading::LessOne;
                    }
                })?
            }
        };
        Ok((plan::Norm { weight, epsilon }, shift))
    }

    fn vector(
        &mut self,
        name: &str,
        len: usize,
        adjust: impl FnOnce(&mut Binding),
    ) -> Result<WeightId> {
        Ok(self.binder.vectors(name, &[len], adjust)?[0])
    }
}

fn bias_of(name: &str) -> String {
    format!("{name}.bias")
}
