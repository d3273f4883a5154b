//! Finds the weights of a plan that an adapter changes, though the two came in different kinds of file.

use std::collections::{BTreeMap, BTreeSet};

use tokenrail_error::{Code, Error, Result};
use tokenrail_plan::{Op, Plan, WeightId};

use super::read::{Adapter, Pair, unsupported};
use super::rewrite::Change;
use crate::binding::{Binding, Bindings, Layout};
use crate::checkpoint::Checkpoint;
use crate::convert::order::Order;
use crate::families::Family;
use crate::roles::{Naming, Part, Role, bare_name, is_bystander, is_of_encoder};

/// The tensors that hold several matrices, one above the other, which another file may keep apart.
const STACKS: [(Part, &[Part]); 5] = [
    (Part::QueryKeyValue, &[Part::Query, Part::Key, Part::Value]),
    (Part::GateUp, &[Part::Gate, Part::Up]),
    (Part::GateUp, &[Part::SharedGate, Part::SharedUp]),
    (Part::DeltaInputGate, &[Part::DeltaInput, Part::DeltaGate]),
    (Part::StrengthsDecays, &[Part::Strengths, Part::Decays]),
];

/// The weights that lie one above the other in a matrix, each with its own role.
type Matrix = Vec<(Role, WeightId)>;

/// The matrices of a model that can be adapted.
pub(super) struct Targets<'a> {
    checkpoint: &'a Checkpoint,
    plan: &'a Plan,
    /// With each that a file of either kind may have, stacked or apart.
    matrices: Vec<(Role, Matrix)>,
    /// Those of all the model's tensors.
    roles: Vec<Role>,
}

impl<'a> Targets<'a> {
    pub(super) fn new(checkpoint: &'a Checkpoint, bindings: &Bindings, plan: &'a Plan) -> Self {
        let is_product =
            |op: &&Op| matches!(op, Op::Linear(_) | Op::LinearAdd(_) | Op::GatedLinear(_));
        let products = plan.ops().filter(is_product).flat_map(Op::matrices);
        let products = BTreeSet::from_iter(products.map(|id| id.0));
        let is_plain = |binding: &&Binding| {
            let mut weights = binding.weights.iter();
            binding.layout == Layout::Rows && weights.all(|(id, _)| products.contains(&id.0))
        };
        let mut layers = BTreeMap::<_, Vec<_>>::new();
        for binding in bindings.tensors.iter().filter(is_plain) {
            let layer = layers.entry(binding.role.layer).or_default();
            layer.extend(unstacked(binding));
        }
        Self {
            checkpoint,
            plan,
            matrices: layers.into_values().flat_map(with_stacks).collect(),
            roles: bindings.tensors.iter().map(|it| it.role).collect(),
        }
    }

    /// What the adapter of this number does.
    pub(super) fn changes<'b>(&self, adapter: &'b Adapter, owner: u32) -> Result<Vec<Change<'b>>> {
        let (header, namings) = (&adapter.header, self.namings(adapter)?);
        let mut by_name = BTreeMap::<_, Vec<_>>::new();
        for (role, matrix) in &self.matrices {
            for &naming in &namings {
                let name = bare_name(&role.name(naming));
                by_name.entry(name).or_default().push(matrix);
            }
        }
        let mut changes = Vec::new();
        for pair in &header.pairs {
            let [a, mut b] = pair.halves.map(|half| &adapter.values[half][..]);
            let name = bare_name(&format!("{}.weight", pair.target));
            let Some(named) = by_name.get(&name) else {
                // Training leaves the `B` of a matrix that it never runs at zero.
                let is_idle = b.iter().all(|&x| x == 0.0);
                if is_idle || is_bystander(&name) && !is_of_encoder(&name) {
                    continue;
                }
                return Err(self.no_target(pair, &name, &namings));
            };
            let shape = [b.len() / pair.rank, a.len() / pair.rank];
            let fitting = named.iter().find(|it| self.shape_of(it) == shape);
            let matrix = fitting.ok_or_else(|| {
                let (target, own) = (&pair.target, self.shape_of(named[0]));
                of_another_model(&format!(
                    "its `{target}` has the shape {shape:?}, and this model's has {own:?}"
                ))
            })?;
            for &(role, weight) in *matrix {
                let own;
                (own, b) = b.split_at(self.plan[weight].rows * pair.rank);
                let is_gguf = header.gguf_architecture.is_some();
                let [rows, columns] = self.orders(role, weight, is_gguf);
                changes.push(Change {
                    weight,
                    owner,
                    rank: pair.rank,
                    scale: pair.scale,
                    a,
                    b: own,
                    rows,
                    columns,
                });
            }
        }
        match changes.is_empty() {
            true => Err(of_another_model("it changes none of this model's matrices")),
            false => Ok(changes),
        }
    }

    /// The names that an adapter may use. Several families can share one architecture in GGUF.
    fn namings(&self, adapter: &Adapter) -> Result<Vec<Naming>> {
        let own = self.checkpoint.family.gguf_name;
        let Some(theirs) = adapter.header.gguf_architecture.as_deref() else {
            return Ok(match self.checkpoint.naming() {
                Naming::Gguf => Family::names_for(own).map(Naming::Transformers).collect(),
                naming => vec![naming],
            });
        };
        // Mistral's models are converted under either.
        let is_mistral = |name| matches!(name, "llama" | "mistral3");
        match theirs == own || is_mistral(theirs) && is_mistral(own) {
            true => Ok(vec![Naming::Gguf]),
            false => Err(of_another_model(&format!(
                "its architecture is {theirs:?}, and this model's is {own:?}"
            ))),
        }
    }

    fn shape_of(&self, matrix: &Matrix) -> [usize; 2] {
        let weights = matrix.iter().map(|&(_, id)| &self.plan[id]);
        weights.fold([0; 2], |[rows, _], it| [rows + it.rows, it.columns])
    }

    /// For each row of a weight, and for each column, the adapter's. Empty where they are the same.
    fn orders(&self, role: Role, weight: WeightId, is_gguf: bool) -> [Vec<u32>; 2] {
        let (mut orders, weight) = ([Vec::new(), Vec::new()], &self.plan[weight]);
        let differs = is_gguf != (self.checkpoint.naming() == Naming::Gguf);
        let Some(order) = Order::in_gguf(self.checkpoint, role, 1).filter(|_| differs) else {
            return orders;
        };
        let axis = usize::from(role.part == Part::DeltaOutput);
        let places = Vec::from_iter((0..[weight.rows, weight.columns][axis]).map(|at| at as f32));
        orders[axis].resize(places.len(), 0);
        for (in_gguf, in_folder) in (0..).zip(order.apply(&places)) {
            match is_gguf {
                true => orders[axis][in_folder as usize] = in_gguf,
                false => orders[axis][in_gguf as usize] = in_folder as u32,
            }
        }
        orders
    }

    fn no_target(&self, Pair { target, .. }: &Pair, name: &str, namings: &[Naming]) -> Error {
        let is_named = |role: &Role| namings.iter().any(|&it| bare_name(&role.name(it)) == name);
        let has_experts = self.roles.iter().any(|it| it.part == Part::ExpertDowns);
        let kind = if is_of_encoder(name) {
            "the image encoder's"
        } else if has_experts && name.contains(".experts") {
            "an expert's"
        } else if self.roles.iter().any(is_named) || name.ends_with(".kv_b_proj") {
            "no plain product in this model"
        } else {
            return of_another_model(&format!("this model has no matrix `{target}`"));
        };
        unsupported(&format!("it changes `{target}`, a matrix that is {kind}"))
    }
}

/// Not the fault of either's files, so a front end doesn't fetch them again.
fn of_another_model(sign: &str) -> Error {
    Code::InvalidRequest.error(format!("this is an adapter of another model: {sign}"))
}

/// The matrices in a tensor that products read.
fn unstacked(binding: &Binding) -> Vec<(Role, Matrix)> {
    let with = |part| Role {
        part,
        ..binding.role
    };
    let ids = binding.weights.iter().map(|(id, _)| *id);
    let fits =
        |(whole, parts): &&(Part, &[Part])| *whole == binding.role.part && parts.len() == ids.len();
    let parts = STACKS.iter().filter(fits);
    let parts = parts.flat_map(|(_, parts)| parts.iter().zip(ids.clone()));
    let apart = Vec::from_iter(parts.map(|(&part, id)| (with(part), vec![(with(part), id)])));
    if !apart.is_empty() {
        return apart;
    }
    let role = match binding.role.part {
        // A table is in a product only as a tied output matrix.
        Part::Embedding => with(Part::Output),
        _ => binding.role,
    };
    vec![(role, ids.map(|id| (role, id)).collect())]
}

/// Adds the stacks that one layer's matrices make.
fn with_stacks(mut matrices: Vec<(Role, Matrix)>) -> Vec<(Role, Matrix)> {
    for (part, parts) in STACKS {
        let find = |part: &Part| matrices.iter().find(|(role, _)| role.part == *part);
        if let Some(found) = parts.iter().map(find).collect::<Option<Vec<_>>>() {
            let role = Role { part, ..found[0].0 };
            let stack = found.iter().flat_map(|(_, matrix)| matrix).copied();
            matrices.push((role, stack.collect()));
        }
    }
    matrices
}
