//! The layers of BERT and its descendants, and the head of any model that pools.

use tokenrail_error::{Code, Result};
use tokenrail_plan::{BufferId, Distances, Function, Norm, Weight, WeightId};

use super::{Lowering, Unfinished};
use crate::architecture::Norms;
use crate::binding::Maker;
use crate::pooling::Pooling;
use crate::roles::{Part, Role};

/// The ranges of distances that MPNet has a bias for: half behind a token, and half ahead.
pub(crate) const DISTANCE_BUCKETS: usize = 32;
/// Where those of one side start. Each of the wider ones is `sqrt 2` times as far as the one before.
const BUCKET_STARTS: [u32; DISTANCE_BUCKETS / 2] =
    [0, 1, 2, 3, 4, 5, 6, 7, 8, 12, 16, 23, 32, 46, 64, 91];
/// All further distances are in the same bucket.
const RADIUS: u32 = BUCKET_STARTS[DISTANCE_BUCKETS / 2 - 1];
/// Far below a mark's square, which is 1 or 0.
const MARK_EPSILON: f32 = 1e-12;

impl Lowering<'_> {
    /// The last layer's result, in the head.
    pub(super) fn encoder(&mut self, table: WeightId) -> Result<BufferId> {
        let model = self.model;
        let Norms::After {
            token_types,
            weighs_distances,
        } = model.norms
        else {
            return Err(Code::Internal.error("the model is no encoder"));
        };
        let sum = self.typed_embeddings(table, token_types)?;
        let positions = (self.binder).matrix(Part::Positions.role(), model.context, model.width)?;
        self.binder.plan.add_position(positions, sum);
        let mut stream = self.layer_norm(Part::EmbeddingNorm.role(), sum)?;
        let mut distances = None;
        for (index, layer) in model.layers.iter().enumerate() {
            let Some(mut attention) = layer.attention().cloned() else {
                return Err(Code::Internal.error("an encoder's layer has no attention"));
            };
            if weighs_distances && distances.is_none() {
                distances = Some(self.distances(attention.heads)?);
            }
            attention.scoring.distances = distances;
            self.binder.plan.start_layer();
            let mixed = self.attention(index, &attention, stream.into())?;
            stream = self.normed_sum(stream, mixed, Part::MixerSumNorm.of_layer(index))?;
            let fed = self.feed_forward(index, layer.feed_forward, stream.into())?;
            stream = self.normed_sum(stream, fed, Part::FeedForwardSumNorm.of_layer(index))?;
        }
        self.binder.plan.end_layers();
        Ok(self.binder.plan.select(stream))
    }

    /// What becomes of the states of the tokens that are pooled.
    pub(super) fn pooled(&mut self, pooling: &Pooling, mut states: BufferId) -> Result<BufferId> {
        let mut width = self.model.width;
        if !matches!(self.model.norms, Norms::After { .. }) {
            self.binder.discard(Part::Output.role());
            let norm = self.norm(Part::OutputNorm.role(), width)?;
            states = self.binder.plan.normalise(states, norm, None, None);
        }
        for product in &pooling.products {
            let shape = [product.width, width];
            let affine = self.affine(product.part.role(), shape, product.is_biased)?;
            [states] = self.binder.plan.linear(states, [affine]);
            if product.has_tanh {
                self.binder.plan.map(Function::Cap(1.0), states);
            }
            width = product.width;
        }
        Ok(states)
    }

    /// The embeddings of the tokens, with those of their types.
    fn typed_embeddings(&mut self, table: WeightId, types: Option<usize>) -> Result<BufferId> {
        let (model, binder, role) = (self.model, &mut self.binder, Part::TokenTypes.role());
        let marks_second = model.pooling().is_some_and(|pooling| pooling.marks_second);
        let Some(types) = types else {
            return Ok(binder.plan.embed(table));
        };
        if !marks_second {
            let (first, sum) = (
                binder.first_row(role, [types, model.width])?,
                binder.plan.embed(table),
            );
            binder.plan.add_position(first, sum);
            return Ok(sum);
        }
        // A step marks each token of the second type with a ready row of ones, and the other rows are
        // zeros. A norm of the marks then adds its gains to just those tokens.
        let marks = binder.plan.embed_scaled(table, 0.0);
        let sum = binder.plan.embed(table);
        let maker = Maker(first_and_difference);
        let [first, weight] = binder.made(role, [types, model.width], maker, [model.width; 2])?;
        binder.plan.add_position(first, sum);
        let norm = Norm {
            weight,
            epsilon: MARK_EPSILON,
        };
        Ok(binder.plan.normalise(marks, norm, None, Some(sum)))
    }

    fn distances(&mut self, heads: usize) -> Result<Distances> {
        let role = Part::Distances.role();
        let len = (heads * (2 * RADIUS as usize + 1)).next_multiple_of(Weight::COLUMN_MULTIPLE);
        let [biases] =
            (self.binder).made(role, [DISTANCE_BUCKETS, heads], Maker(by_distance), [len])?;
        Ok(Distances {
            biases,
            radius: RADIUS,
        })
    }

    fn normed_sum(&mut self, stream: BufferId, block: Unfinished, norm: Role) -> Result<BufferId> {
        let Unfinished::Product(inner, last) = block else {
            return Err(Code::Internal.error("an encoder's block ends with no product"));
        };
        self.binder.plan.linear_add(inner, last, stream);
        self.layer_norm(norm, stream)
    }

    fn layer_norm(&mut self, role: Role, buffer: BufferId) -> Result<BufferId> {
        let norm = self.norm(role, self.model.width)?;
        let shift = self.binder.vector(role.bias(), self.model.width)?;
        Ok(self.binder.plan.normalise(buffer, norm, Some(shift), None))
    }
}

/// A table's first row, and what makes that its second.
fn first_and_difference(table: &[f32], width: usize) -> Vec<f32> {
    let (first, rest) = table.split_at(width);
    let differences = rest.iter().zip(first).map(|(second, first)| second - first);
    first.iter().copied().chain(differences).collect()
}

/// For each head in turn, its bias at each distance, from a row of all heads' for each bucket.
fn by_distance(table: &[f32], heads: usize) -> Vec<f32> {
    let bucket = |distance: i32| {
        let starts = BUCKET_STARTS.iter();
        let passed = starts.filter(|&&it| it <= distance.unsigned_abs()).count();
        passed - 1 + usize::from(distance > 0) * BUCKET_STARTS.len()
    };
    let distances = -(RADIUS as i32)..=RADIUS as i32;
    let of_head = |head| (distances.clone()).map(move |it| table[bucket(it) * heads + head]);
    let mut biases: Vec<f32> = (0..heads).flat_map(of_head).collect();
    biases.resize(biases.len().next_multiple_of(Weight::COLUMN_MULTIPLE), 0.0);
    biases
}
