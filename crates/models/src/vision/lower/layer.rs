//! The encoder's transformer layers.

use tokenrail_error::Result;
use tokenrail_plan::{
    Affine, BufferId, Cache, CacheId, Function, Gating, Input, Norm, Pairing, Reach, Rope, RopeId,
    Scoring,
};

use super::{Lowering, bias_of};
use crate::architecture::scale_for;
use crate::binding::{Layout, Reading};
use crate::vision::encoder::{AxialKind, Layers, NormKind};

/// One layer of them.
struct Layer<'a> {
    of: &'a Layers,
    index: usize,
    rope: RopeId,
    cache: CacheId,
}

/// A matrix of a layer.
#[derive(Clone, Copy)]
struct Product {
    affine: Affine,
    /// The clamps of its input and of its result.
    clamps: Option<[Function; 2]>,
}

impl Layer<'_> {
    fn name(&self, part: &str) -> String {
        format!("{}.{}.{part}", self.of.names.layers, self.index)
    }

    /// For queries, keys or their gains, of which a head has so many rows. It brings the values that
    /// turn together to where the plan's pairing has them.
    fn rotated(&self, rows: usize, otherwise: Layout) -> Layout {
        match self.of.rotation.map(|rotation| rotation.kind) {
            Some(AxialKind::Halved) => Layout::Quarters(rows),
            _ => otherwise,
        }
    }
}

impl Lowering<'_> {
    pub(super) fn layers(&mut self, of: &Layers, stream: BufferId) -> Result<()> {
        let unturned = Rope::new(Pairing::Halves, Vec::new());
        let plan = &mut self.binder.plan;
        let rope = plan.rope(of.rotation.map_or(unturned, |it| it.rope(of.head_size)));
        let cache = plan.cache(Cache::new(of.cached_heads, of.head_size));
        for index in 0..of.count {
            let layer = &Layer {
                of,
                index,
                rope,
                cache,
            };
            self.binder.plan.start_layer();
            let [first, after_first, second, after_second] = of.names.norms;
            let input = self.normed(layer, first, stream)?;
            let (inner, last) = self.attention(layer, input)?;
            self.add(layer, (inner, last), after_first, stream)?;
            let input = self.normed(layer, second, stream)?;
            let (inner, last) = self.feed_forward(layer, input)?;
            self.add(layer, (inner, last), after_second, stream)?;
        }
        self.binder.plan.end_layers();
        Ok(())
    }

    fn normed(&mut self, layer: &Layer<'_>, part: &str, buffer: BufferId) -> Result<Input> {
        let kind = layer.of.gate.map_or(NormKind::Layer, |_| NormKind::Rms);
        let (norm, shift) = self.norm(Some(&layer.name(part)), kind, layer.of.epsilon)?;
        Ok(match shift {
            Some(_) => self.binder.plan.normalise(buffer, norm, shift, None).into(),
            None => Input {
                buffer,
                norm: Some(norm),
            },
        })
    }

    /// Adds a block's last product to the stream.
    fn add(
        &mut self,
        layer: &Layer<'_>,
        (inner, last): (BufferId, Product),
        norm: &str,
        stream: BufferId,
    ) -> Result<()> {
        if layer.of.is_normed_throughout {
            let [result] = self.multiply(inner.into(), [last]);
            let (norm, _) = self.norm(Some(&layer.name(norm)), NormKind::Rms, layer.of.epsilon)?;
            self.binder.plan.normalise(result, norm, None, Some(stream));
        } else {
            self.binder.plan.linear_add(inner, last.affine, stream);
        }
        Ok(())
    }

    /// The heads' results, and the matrix that is yet to be applied to them.
    fn attention(&mut self, layer: &Layer<'_>, input: Input) -> Result<(BufferId, Product)> {
        let (of, width, size) = (layer.of, self.width, layer.of.head_size);
        let heights = [of.heads, of.cached_heads, of.cached_heads].map(|heads| heads * size);
        let mut products = Vec::new();
        let each = heights.chunks(heights.len() / of.names.inputs.len());
        for (index, (part, heights)) in of.names.inputs.iter().zip(each).enumerate() {
            let layout = if index < 2 {
                layer.rotated(size, Layout::Rows)
            } else {
                Layout::Rows
            };
            products.extend(self.products(layer, part, (heights, width), layout)?);
        }
        let mut heads = self.multiply(input, [0, 1, 2].map(|index| products[index]));
        let (mut norms, mut scoring) = (None, Scoring::causal(scale_for(size as f32)));
        scoring.reach = Reach::Whole;
        if of.is_normed_throughout {
            let epsilon = of.epsilon;
            let [query, key] = of.names.head_norms.map(|part| {
                let layout = layer.rotated(1, Layout::Vector);
                let weight = self.vector(&layer.name(part), size, |it| it.layout = layout);
                weight.map(|weight| Norm { weight, epsilon })
            });
            (norms, scoring.scale) = (Some([query?, key?]), 1.0);
            let weight = self.binder.ones(size);
            heads[2] = (self.binder.plan).normalise(heads[2], Norm { weight, epsilon }, None, None);
        }
        let plan = &mut self.binder.plan;
        let mixed = plan.attention_through(heads, norms, layer.rope, layer.cache, scoring);
        Ok((
            mixed,
            self.only(layer, of.names.output, [width, heights[0]])?,
        ))
    }

    /// The hidden layer, and the matrix that is yet to be applied to it.
    fn feed_forward(&mut self, layer: &Layer<'_>, input: Input) -> Result<(BufferId, Product)> {
        let ([gate, mut up, mut down], width) = (layer.of.names.feed_forward, self.width);
        let shape @ [rows, _] = [layer.of.hidden, width];
        // llama.cpp's converter once gave each the other's name, and such files are still the usual ones.
        if (self.binder.find(&layer.name(up))).is_some_and(|it| it.columns() != width) {
            (up, down) = (down, up);
        }
        let up = self.only(layer, up, shape)?;
        let hidden = match layer.of.gate {
            None => {
                let [hidden] = self.multiply(input, [up]);
                self.binder.plan.map(Function::GeluTanh, hidden);
                hidden
            }
            Some(activation) if layer.of.is_clipped => {
                let gate = self.only(layer, gate, shape)?;
                let [gates, hidden] = self.multiply(input, [gate, up]);
                (self.binder.plan).gate(gates, Gating::Activation(activation), hidden);
                hidden
            }
            Some(activation) => {
                let weights = [self.only(layer, gate, shape)?, up].map(|it| it.affine.weight);
                self.binder.plan.gated_linear(input, weights, activation)
            }
        };
        Ok((hidden, self.only(layer, down, [width, rows])?))
    }

    /// An input without a norm may be clamped where it is.
    fn multiply<const N: usize>(&mut self, input: Input, products: [Product; N]) -> [BufferId; N] {
        let plan = &mut self.binder.plan;
        if products[0].clamps.is_none() {
            return plan.linear(input, products.map(|product| product.affine));
        }
        products.map(|Product { affine, clamps }| {
            let normed = |norm| plan.normalise(input.buffer, norm, None, None);
            let own = input.norm.map_or(input.buffer, normed);
            clamps.inspect(|[before, _]| plan.map(*before, own));
            let [result] = plan.linear(own, [affine]);
            clamps.inspect(|[_, after]| plan.map(*after, result));
            result
        })
    }

    fn only(
        &mut self,
        layer: &Layer<'_>,
        part: &str,
        [rows, columns]: [usize; 2],
    ) -> Result<Product> {
        Ok(self.products(layer, part, (&[rows], columns), Layout::Rows)?[0])
    }

    /// Those that lie one above the other in a tensor.
    fn products(
        &mut self,
        layer: &Layer<'_>,
        part: &str,
        shape @ (heights, _): (&[usize], usize),
        layout: Layout,
    ) -> Result<Vec<Product>> {
        let name = layer.name(part);
        let weights = self.binder.matrices(&name, shape, self.format, layout)?;
        let biases = match layer.of.gate {
            None => self.binder.vectors(&bias_of(&name), heights, |_| ())?,
            Some(_) => Vec::new(),
        };
        let mut clamps = None;
        if layer.of.is_clipped {
            let [a, b, c, d] = ["input_min", "input_max", "output_min", "output_max"].map(|end| {
                self.vector(&format!("{name}.{end}"), 1, |it| {
                    it.reading = Reading::Bound
                })
            });
            clamps = Some([[a?, b?], [c?, d?]].map(Function::Clamp));
        }
        let product = |(index, weight)| {
            let bias = biases.get::<usize>(index).copied();
            let affine = Affine { weight, bias };
            Product { affine, clamps }
        };
        Ok(weights.into_iter().enumerate().map(product).collect())
    }
}
