//! Matches the weights that an architecture calls for with a file's tensors.

use std::collections::BTreeMap;

use tokenrail_error::{Code, Result};
use tokenrail_plan::{PlanBuilder, TAPS, Weight, WeightId};
use tokenrail_quant::Format;
use tokenrail_weights::Tensor;

use crate::binding::{Binding, Bindings, Layout, Maker, Reading};
use crate::checkpoint::Checkpoint;
use crate::mixture::format_for;
use crate::roles::{Naming, Part, Role, bare_name, is_bystander};

/// Declares a plan's weights, and notes where each comes from.
pub(crate) struct Binder<'a> {
    pub(crate) plan: PlanBuilder,
    /// What the file calls the layers at hand, and the one that it numbers 0.
    pub(crate) naming: (Naming, usize),
    checkpoint: &'a Checkpoint,
    /// The type that matrices are converted to.
    format: Option<Format>,
    /// By their bare names.
    unused: BTreeMap<String, &'a Tensor>,
    bindings: Bindings,
}

impl<'a> Binder<'a> {
    pub(crate) fn new(
        plan: PlanBuilder,
        checkpoint: &'a Checkpoint,
        format: Option<Format>,
    ) -> Result<Self> {
        let mut unused = BTreeMap::new();
        for tensor in &checkpoint.tensors {
            if unused.insert(bare_name(&tensor.name), tensor).is_some() {
                let message = format!("there are two tensors named `{}`", tensor.name);
                return Err(Code::ModelInvalid.error(message));
            }
        }
        Ok(Self {
            plan,
            naming: (checkpoint.naming(), 0),
            checkpoint,
            format,
            unused,
            bindings: Bindings::default(),
        })
    }

    fn name(&self, role: Role) -> String {
        let (naming, first) = self.naming;
        let layer = role.layer.map(|index| index.saturating_sub(first));
        Role { layer, ..role }.name(naming)
    }

    fn key(&self, role: Role) -> String {
        bare_name(&self.name(role))
    }

    pub(crate) fn columns(&self, role: Role) -> Option<usize> {
        self.unused.get(&self.key(role)).map(|it| it.columns())
    }

    pub(crate) fn has(&self, role: Role) -> bool {
        self.unused.contains_key(&self.key(role))
    }

    /// Passes over a tensor that the model never reads, if the file has it.
    pub(crate) fn discard(&mut self, role: Role) {
        self.unused.remove(&self.key(role));
    }

    /// Gains, a bias, or a value for each head or expert.
    pub(crate) fn vector(&mut self, role: Role, len: usize) -> Result<WeightId> {
        self.flattened(role, &[len])
    }

    /// A vector of all the values in a tensor of this shape.
    pub(crate) fn flattened(&mut self, role: Role, shape: &[usize]) -> Result<WeightId> {
        let (tensor, len) = (self.take(role, shape)?, shape.iter().product::<usize>());
        let shape = [1, len.next_multiple_of(Weight::COLUMN_MULTIPLE)];
        Ok(self.bind(role, tensor, (Format::F32, Layout::Vector), &[shape])[0])
    }

    /// Multiplies the values of the last vector, in the plan but not in a file that is written.
    pub(crate) fn scale_last_vector(&mut self, scale: f32) {
        if let Some(binding) = self.bindings.tensors.last_mut() {
            binding.scale = scale;
        }
    }

    /// Gains that change nothing.
    pub(crate) fn ones(&mut self, columns: usize) -> WeightId {
        self.bindings.add_constant(&mut self.plan, columns, columns)
    }

    /// The weights of a convolution that gives each row the one before it.
    pub(crate) fn delay(&mut self, width: usize) -> WeightId {
        self.bindings.add_constant(&mut self.plan, width, 2 * width)
    }

    /// A convolution's weights, for so many channels and tokens.
    pub(crate) fn taps(&mut self, role: Role, [channels, count]: [usize; 2]) -> Result<WeightId> {
        let tensor = self.take(role, &[channels, count])?;
        let form = (Format::F32, Layout::Taps(count));
        Ok(self.bind(role, tensor, form, &[[1, TAPS * channels]])[0])
    }

    pub(crate) fn matrix(&mut self, role: Role, rows: usize, columns: usize) -> Result<WeightId> {
        let [id] = self.stacked(role, [rows], columns)?;
        Ok(id)
    }

    /// A table with at least so many rows.
    pub(crate) fn table(&mut self, role: Role, least: usize, columns: usize) -> Result<WeightId> {
        let found = self.unused.get(&self.key(role));
        let rows = found.and_then(|tensor| tensor.shape.first());
        self.matrix(role, rows.map_or(least, |&rows| rows.max(least)), columns)
    }

    /// Matrices of these heights that lie one above the other in a tensor.
    pub(crate) fn stacked<const N: usize>(
        &mut self,
        role: Role,
        heights: [usize; N],
        columns: usize,
    ) -> Result<[WeightId; N]> {
        let shapes = heights.map(|rows| [rows, columns]);
        let ids = self.matrices(role, &[heights.iter().sum(), columns], &shapes)?;
        Ok(std::array::from_fn(|index| ids[index]))
    }

    /// Two matrices that lie in the tensor `both`, if there is one, and otherwise each in its own.
    pub(crate) fn pair(
        &mut self,
        both: Role,
        [(first, first_rows), (second, second_rows)]: [(Role, usize); 2],
        columns: usize,
    ) -> Result<[WeightId; 2]> {
        match self.has(both) {
            true => self.stacked(both, [first_rows, second_rows], columns),
            false => Ok([
                self.matrix(first, first_rows, columns)?,
                self.matrix(second, second_rows, columns)?,
            ]),
        }
    }

    /// Two matrices of one shape that lie in the tensor `both`, and that GGUF keeps apart.
    pub(crate) fn halves(
        &mut self,
        both: Role,
        roles: [Role; 2],
        [rows, columns]: [usize; 2],
    ) -> Result<[WeightId; 2]> {
        let ids = self.stacked(both, [rows; 2], columns)?;
        self.alternate(&ids, roles);
        Ok(ids)
    }

    /// So many matrices of one shape, from one tensor or from one for each.
    pub(crate) fn bank(
        &mut self,
        role: Role,
        count: usize,
        shape: [usize; 2],
    ) -> Result<Vec<WeightId>> {
        let own = |index| Role {
            expert: Some(index),
            ..role
        };
        let ids = match self.has(own(0)) {
            true => {
                let each = (0..count).map(|index| self.matrix(own(index), shape[0], shape[1]));
                each.collect::<Result<_>>()?
            }
            false => self.matrices(role, &[count, shape[0], shape[1]], &vec![shape; count])?,
        };
        self.bindings.banks.push((role, ids.clone()));
        Ok(ids)
    }

    /// The experts' gate matrices and their up matrices.
    pub(crate) fn gates_and_ups(
        &mut self,
        layer: usize,
        count: usize,
        shape @ [rows, columns]: [usize; 2],
    ) -> Result<[Vec<WeightId>; 2]> {
        let [gates, ups, both] =
            [Part::ExpertGates, Part::ExpertUps, Part::ExpertGateUps].map(|p| p.of_layer(layer));
        if !self.has(both) {
            return Ok([
                self.bank(gates, count, shape)?,
                self.bank(ups, count, shape)?,
            ]);
        }
        let ids = self.matrices(both, &[count, 2 * rows, columns], &vec![shape; 2 * count])?;
        Ok(self.alternate(&ids, [gates, ups]))
    }

    /// The experts' gate matrices and their up matrices, from a tensor with a row of each in turn.
    pub(crate) fn interleaved_banks(
        &mut self,
        layer: usize,
        count: usize,
        shape @ [rows, columns]: [usize; 2],
    ) -> Result<[Vec<WeightId>; 2]> {
        let [gates, ups, both] =
            [Part::ExpertGates, Part::ExpertUps, Part::ExpertGateUps].map(|p| p.of_layer(layer));
        let tensor = self.take_transposed(both, [count, 2 * rows, columns])?;
        let form = (self.format_of(both, &tensor), Layout::Alternating(2 * rows));
        let ids = self.bind(both, &tensor, form, &vec![shape; 2 * count]);
        Ok(self.alternate(&ids, [gates, ups]))
    }

    /// The biases of all those gates and of all those ups, which are interleaved too.
    pub(crate) fn interleaved_biases(
        &mut self,
        layer: usize,
        [count, rows]: [usize; 2],
    ) -> Result<[WeightId; 2]> {
        let [gates, ups, both] = [Part::ExpertGates, Part::ExpertUps, Part::ExpertGateUps]
            .map(|part| part.of_layer(layer).bias());
        let mut tensor = self.take(both, &[count, 2 * rows])?.clone();
        tensor.shape = vec![count * 2 * rows];
        let form = (Format::F32, Layout::Unfolded(2));
        let ids = self.bind(both, &tensor, form, &[[1, count * rows]; 2]);
        Ok(self.alternate(&ids, [gates, ups]).map(|ids| ids[0]))
    }

    /// So many matrices of one shape, from a tensor that may hold each transposed.
    pub(crate) fn transposed_bank(
        &mut self,
        role: Role,
        count: usize,
        shape @ [rows, columns]: [usize; 2],
    ) -> Result<Vec<WeightId>> {
        let tensor = self.take_transposed(role, [count, rows, columns])?;
        let form = (self.format_of(role, &tensor), Layout::Rows);
        let ids = self.bind(role, &tensor, form, &vec![shape; count]);
        self.bindings.banks.push((role, ids.clone()));
        Ok(ids)
    }

    /// For each head, the matrix that takes its query to the latent space, and the one that makes
    /// its value from there.
    pub(crate) fn latent_ups(
        &mut self,
        layer: usize,
        heads: usize,
        [key, value, rank]: [usize; 3],
    ) -> Result<[Vec<WeightId>; 2]> {
        let [keys, values, both] =
            [Part::KeyUps, Part::ValueUps, Part::KeyValueUps].map(|p| p.of_layer(layer));
        let shapes = [[rank, key], [value, rank]];
        if self.checkpoint.naming() == Naming::Gguf {
            return Ok([
                self.bank(keys, heads, shapes[0])?,
                self.bank(values, heads, shapes[1])?,
            ]);
        }
        let tensor = self.take(both, &[heads * (key + value), rank])?;
        let layout = Layout::Heads {
            rows: key + value,
            transposed: key,
        };
        // Blocks can't be transposed, so it stays as the floats that it is.
        let ids = self.bind(both, tensor, (tensor.format, layout), &shapes.repeat(heads));
        Ok(self.alternate(&ids, [keys, values]))
    }

    /// The first row of a table, as a table by itself.
    pub(crate) fn first_row(&mut self, role: Role, shape: [usize; 2]) -> Result<WeightId> {
        let tensor = self.take(role, &shape)?;
        Ok(self.bind(role, tensor, (Format::F32, Layout::Rows), &[[1, shape[1]]])[0])
    }

    /// Vectors of these padded lengths, which `maker` gives end to end for a tensor of this shape.
    pub(crate) fn made<const N: usize>(
        &mut self,
        role: Role,
        shape: [usize; 2],
        maker: Maker,
        lengths: [usize; N],
    ) -> Result<[WeightId; N]> {
        let (tensor, shapes) = (self.take(role, &shape)?, lengths.map(|len| [1, len]));
        let ids = self.bind(role, tensor, (Format::F32, Layout::Made(maker)), &shapes);
        Ok(std::array::from_fn(|index| ids[index]))
    }

    /// The plan's builder, and the bindings. A tensor that nothing reads, such as a bias, means that
    /// the model computes something else.
    pub(crate) fn finish(mut self) -> Result<(PlanBuilder, Bindings)> {
        let matters = |(name, tensor): &(&String, &&Tensor)| {
            !is_bystander(name) && !self.checkpoint.is_spare(tensor)
        };
        if let Some((_, tensor)) = self.unused.iter().find(matters) {
            return Err(Code::ModelUnsupported.error(format!(
                "the tensor `{}` is no part of plain {}, so this variant is not supported",
                tensor.name, self.checkpoint.family.gguf_name
            )));
        }
        self.bindings.arrange();
        Ok((self.plan, self.bindings))
    }

    /// Deals weights out to two banks.
    fn alternate(&mut self, ids: &[WeightId], roles: [Role; 2]) -> [Vec<WeightId>; 2] {
        [0, 1].map(|side| {
            let bank: Vec<_> = ids.iter().copied().skip(side).step_by(2).collect();
            self.bindings.banks.push((roles[side], bank.clone()));
            bank
        })
    }

    fn matrices(
        &mut self,
        role: Role,
        shape: &[usize],
        parts: &[[usize; 2]],
    ) -> Result<Vec<WeightId>> {
        let tensor = self.take(role, shape)?;
        let format = self.format_of(role, tensor);
        Ok(self.bind(role, tensor, (format, Layout::Rows), parts))
    }

    /// What a matrix is converted to.
    fn format_of(&self, role: Role, tensor: &Tensor) -> Format {
        let model = &self.checkpoint.architecture;
        let convert = |main| format_for(model, (role, tensor.columns()), tensor.format, main);
        self.format.map_or(tensor.format, convert)
    }

    /// gpt-oss's safetensors hold each expert's matrix transposed, unless it is in MXFP4.
    fn take_transposed(&mut self, role: Role, shape: [usize; 3]) -> Result<Tensor> {
        let [count, rows, columns] = shape;
        match self.unused.get(&self.key(role)) {
            Some(tensor) if tensor.format == Format::MXFP4 => self.take(role, &shape).cloned(),
            Some(tensor) if tensor.packing.is_some() => Err(Code::ModelUnsupported.error(format!(
                "the tensor `{}` is neither plain floats nor MXFP4, which is not supported",
                tensor.name
            ))),
            _ => Ok(self.take(role, &[count, columns, rows])?.transposed()),
        }
    }

    fn take(&mut self, role: Role, shape: &[usize]) -> Result<&'a Tensor> {
        // Files differ in whether they keep a dimension of one.
        let sizes = |shape: &[usize]| Vec::from_iter(shape.iter().copied().filter(|&n| n != 1));
        let mut code = Code::ModelInvalid;
        let fault = match self.unused.remove(&self.key(role)) {
            Some(tensor)
                if sizes(&tensor.shape) == sizes(shape)
                    && Some(&tensor.columns()) == shape.last() =>
            {
                return Ok(tensor);
            }
            Some(Tensor { shape: found, .. }) => {
                format!("has the shape {found:?}, but the configuration calls for {shape:?}")
            }
            None if self.lacks_by_design(role) => {
                let family = self.checkpoint.family.gguf_name;
                code = Code::ModelUnsupported;
                format!("is missing, so this is not plain {family}, and is not supported")
            }
            None => "is missing".to_owned(),
        };
        let name = self.name(role);
        Err(code.error(format!("the tensor `{name}` {fault}")))
    }

    /// Whether a missing tensor shows another kind of model, and no damage: one with other names, one
    /// that makes no text, or one whose layers all lack it.
    fn lacks_by_design(&self, role: Role) -> bool {
        let in_layer = |index| Role {
            layer: Some(index),
            ..role
        };
        let is_alike = |bound: &Binding| bound.role.layer.map(in_layer) == Some(bound.role);
        let mut layers = 0..self.checkpoint.architecture.layers.len();
        match role.layer {
            Some(_) => {
                !self.bindings.tensors.iter().any(is_alike)
                    && !layers.any(|index| self.has(in_layer(index)))
            }
            None => matches!(role.part, Part::Embedding | Part::Output),
        }
    }

    /// Declares weights of these shapes, which follow one another in the tensor.
    fn bind(
        &mut self,
        role: Role,
        tensor: &Tensor,
        (format, layout): (Format, Layout),
        shapes: &[[usize; 2]],
    ) -> Vec<WeightId> {
        let reading = match role.part {
            _ if self.checkpoint.naming() == Naming::Gguf => Reading::Themselves,
            Part::Rates => Reading::LogOfNegated,
            Part::DeltaNorm => Reading::Themselves,
            _ if self.checkpoint.family.gains_lack_one && role.is_norm() => Reading::LessOne,
            _ => Reading::Themselves,
        };
        let binding = Binding {
            role,
            tensor: tensor.clone(),
            format,
            reading,
            scale: 1.0,
            layout,
            weights: Vec::new(),
        };
        self.bindings.add(&mut self.plan, binding, shapes)
    }
}
