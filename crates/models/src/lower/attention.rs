//! Attention, plain and latent.

use tokenrail_error::{Code, Result};
use tokenrail_parts::HYBRIDS;
use tokenrail_plan::{Affine, BufferId, Cache, Gating, Input, Norm, Pairing, Rope, RopeId};

use super::{Lowering, Unfinished};
use crate::architecture::{Attention, Latent, Values};
use crate::roles::{Naming, Part, Role};

/// Of the norms on latent vectors, whatever the model's other norms have.
const LATENT_EPSILON: f32 = 1e-6;

impl Lowering<'_> {
    pub(super) fn attention(
        &mut self,
        index: usize,
        attention: &Attention,
        input: Input,
    ) -> Result<Unfinished> {
        let (mixed, size) = match attention.values {
            Values::Latent(latent) => (
                HYBRIDS.call(|| self.latent(index, attention, latent, input))?,
                latent.value_size,
            ),
            Values::Shared => (
                HYBRIDS.call(|| self.shared(index, attention, input))?,
                attention.head_size,
            ),
            _ => (self.grouped(index, attention, input)?, attention.head_size),
        };
        let shape = [self.model.width, attention.heads * size];
        let output = self.affine(
            Part::MixerOutput.of_layer(index),
            shape,
            attention.output_bias,
        )?;
        Ok(Unfinished::Product(mixed, output))
    }

    fn grouped(&mut self, index: usize, attention: &Attention, input: Input) -> Result<BufferId> {
        let role = |part: Part| part.of_layer(index);
        let (heads, size) = (attention.heads, attention.head_size);
        let [mut query, key, mut value] = self.products(index, attention, input)?;
        let gates = attention.gated.then(|| {
            let gates = self.binder.plan.splice(heads, &[(query, size..2 * size)]);
            query = self.binder.plan.splice(heads, &[(query, 0..size)]);
            gates
        });
        self.grow(query, attention);
        if let Values::Normed { .. } = attention.values {
            let norm = Norm {
                weight: self.binder.ones(size),
                epsilon: self.model.norm_epsilon,
            };
            value = self.binder.plan.normalise(value, norm, None, None);
        }
        let mut norms = None;
        if attention.normed_heads {
            let [query, key] = [Part::QueryNorm, Part::KeyNorm].map(|p| self.norm(role(p), size));
            norms = Some([query?, key?]);
        }
        let rope = self.rotation(attention, self.checkpoint.pairing());
        let cache = self.cache(attention.cached_heads, size);
        let mut scoring = attention.scoring;
        if attention.sinks {
            scoring.sinks = Some(self.binder.vector(role(Part::Sinks), heads)?);
        }
        let plan = &mut self.binder.plan;
        let mixed = plan.attention([query, key, value], norms, rope, cache, scoring);
        self.caches
            .extend(plan.last_cache().map(|id| (attention.scoring.reach, id)));
        if let Some(gates) = gates {
            plan.gate(gates, Gating::Sigmoid, mixed);
        }
        Ok(mixed)
    }

    /// The queries, the keys and the values.
    fn products(
        &mut self,
        index: usize,
        attention: &Attention,
        input: Input,
    ) -> Result<[BufferId; 3]> {
        let (role, width) = (|part: Part| part.of_layer(index), self.model.width);
        let queries = attention.heads * attention.head_size * (1 + usize::from(attention.gated));
        let cached = attention.cached_heads * attention.head_size;
        let (stacked, biased) = (role(Part::QueryKeyValue), attention.input_biases);
        // llama.cpp lets a file of any family stack them.
        let may_stack =
            self.checkpoint.family.is_stacked || self.checkpoint.naming() == Naming::Gguf;
        if may_stack && self.binder.has(stacked) && !biased {
            let weights = self
                .binder
                .stacked(stacked, [queries, cached, cached], width)?;
            return Ok(self.binder.plan.linear(input, weights));
        }
        let query = self.affine(role(Part::Query), [queries, width], biased)?;
        let key = self.affine(role(Part::Key), [cached, width], biased)?;
        if attention.values == (Values::Normed { are_keys: true }) {
            let [query, key] = self.binder.plan.linear(input, [query, key]);
            return Ok([query, key, key]);
        }
        let value = self.affine(role(Part::Value), [cached, width], biased)?;
        Ok(self.binder.plan.linear(input, [query, key, value]))
    }

    fn shared(&mut self, index: usize, attention: &Attention, input: Input) -> Result<BufferId> {
        let (role, size) = (|part: Part| part.of_layer(index), attention.head_size);
        let found = self
            .caches
            .iter()
            .rfind(|(reach, _)| *reach == attention.scoring.reach);
        let Some(&(_, cache)) = found else {
            let message = format!("layer {index} shares a cache, but no layer of its kind has one");
            return Err(Code::ModelInvalid.error(message));
        };
        for part in [Part::Key, Part::Value, Part::KeyNorm] {
            self.binder.discard(role(part));
            self.binder.discard(role(part).bias());
        }
        let shape = [attention.heads * size, self.model.width];
        let matrix = self.affine(role(Part::Query), shape, attention.input_biases)?;
        let norm = self.norm(role(Part::QueryNorm), size)?;
        let rope = self.rotation(attention, self.checkpoint.pairing());
        let plan = &mut self.binder.plan;
        let [query] = plan.linear(input, [matrix]);
        let query = plan.normalise(query, norm, None, None);
        plan.rotate(query, size, rope);
        Ok(plan.attention_over(query, cache, attention.scoring))
    }

    /// Keys and values are never made. Each query goes to the latent space instead, where all heads
    /// attend to one cached head: the rotated part of the key, and then the latent vector.
    fn latent(
        &mut self,
        index: usize,
        attention: &Attention,
        latent: Latent,
        input: Input,
    ) -> Result<BufferId> {
        let (role, width) = (|part: Part| part.of_layer(index), self.model.width);
        let (heads, size, rotated) = (attention.heads, attention.head_size, attention.rotated());
        let (plain, rank, biased) = (size - rotated, latent.rank, attention.input_biases);
        let down = self.affine(role(Part::LatentDown), [rank + rotated, width], biased)?;
        let [query, both] = match latent.query_rank {
            0 => {
                let matrix = self.binder.matrix(role(Part::Query), heads * size, width)?;
                self.binder.plan.linear(input, [Affine::from(matrix), down])
            }
            rank => {
                let matrix = self.affine(role(Part::QueryDown), [rank, width], biased)?;
                let norm = Some(self.latent_norm(role(Part::QueryLatentNorm), rank)?);
                let up = self
                    .binder
                    .matrix(role(Part::QueryUp), heads * size, rank)?;
                let [buffer, both] = self.binder.plan.linear(input, [matrix, down]);
                [
                    self.binder.plan.linear(Input { buffer, norm }, [up])[0],
                    both,
                ]
            }
        };
        self.grow(query, attention);
        let norm = self.latent_norm(role(Part::LatentNorm), rank)?;
        let [key_ups, value_ups] =
            self.binder
                .latent_ups(index, heads, [plain, latent.value_size, rank])?;
        let (rope, cache) = (
            self.rotation(attention, latent.pairing),
            self.cache(1, rotated + rank),
        );

        let plan = &mut self.binder.plan;
        let vector = plan.splice(1, &[(both, 0..rank)]);
        let vector = plan.normalise(vector, norm, None, None);
        let [key, value] =
            [(); 2].map(|()| plan.splice(1, &[(both, rank..rank + rotated), (vector, 0..rank)]));
        let unrotated = plan.splice(heads, &[(query, 0..plain)]);
        let moved = plan.experts(unrotated, None, key_ups, None);
        let query = plan.splice(heads, &[(query, plain..size), (moved, 0..rank)]);
        let mixed = plan.attention([query, key, value], None, rope, cache, attention.scoring);
        let mixed = plan.splice(heads, &[(mixed, rotated..rotated + rank)]);
        Ok(plan.experts(mixed, None, value_ups, None))
    }

    /// Scales queries by their position, with a rotation that turns nothing.
    fn grow(&mut self, query: BufferId, attention: &Attention) {
        if attention.growth.is_some() {
            let mut unturned = Rope::new(Pairing::Adjacent, vec![0.0; attention.head_size / 2]);
            unturned.growth = attention.growth;
            let rope = self.rope(unturned);
            self.binder.plan.rotate(query, attention.head_size, rope);
        }
    }

    fn latent_norm(&mut self, role: Role, width: usize) -> Result<Norm> {
        Ok(Norm {
            epsilon: LATENT_EPSILON,
            ..self.norm(role, width)?
        })
    }

    fn cache(&self, heads: usize, size: usize) -> Cache {
        Cache {
            format: self.cache,
            ..Cache::new(heads, size)
        }
    }

    fn rotation(&mut self, attention: &Attention, pairing: Pairing) -> RopeId {
        let mut rope = match &attention.rotation {
            Some(rotation) => rotation.rope(pairing),
            None => Rope::new(pairing, Vec::new()),
        };
        if let Some(sections) = attention.sections {
            let axis =
                |pair: u32| (pair % 3 * u32::from(pair / 3 < sections[pair as usize % 3])) as u8;
            rope.axes = (0..rope.frequencies.len() as u32).map(axis).collect();
        }
        self.rope(rope)
    }
}
