//! Routing, and the products that it chooses.

use tokenrail_error::Result;
use tokenrail_plan::{AddExpertBiases, Blend, BufferId, Experts, Op, Plan, Route, Weighing};

use super::Lowering;
use super::linear::{Part, Picks};
use crate::driver::Arguments;
use crate::kernels::Family;

/// The most that any op needs of `Storage::lists`.
pub(crate) fn list_bytes(plan: &Plan) -> usize {
    let bytes = |op: &Op| match op {
        Op::Experts(op) => 4 * op.bank.len() * (plan[op.output].rows + 1),
        _ => 0,
    };
    plan.ops().map(bytes).max().unwrap_or(0)
}

impl Lowering<'_> {
    pub(super) fn route(&mut self, op: &Route) -> Result<()> {
        let experts = self.plan[op.scores].width;
        let arguments = Arguments::default()
            .pointer(self.buffer(op.scores))
            .pointer(self.weight(op.routing.scales))
            .pointer(self.weight(op.weighing.biases()))
            .pointer(self.buffer(op.output))
            .integers(&[experts, op.routing.picks, op.routing.among_picks.into()])
            .integers(&[(op.weighing != Weighing::Softmax).into()])
            .float(op.routing.sharpness)
            .float(op.routing.scale)
            .float(Weighing::EPSILON);
        self.launch((Family::Experts, c"route"), self.threads(1), arguments)
    }

    /// Each pick of a few rows is a product of its own. Those of many are listed by expert, so that
    /// a matrix is read once for a tile of them.
    pub(super) fn experts(&mut self, op: &Experts) -> Result<()> {
        let picks = Picks {
            routes: op.routes,
            count: op.picks(self.plan),
            are_listed: self.rows > self.cuda.most_matvec_rows,
        };
        if picks.are_listed {
            let arguments = self.with_routes(Arguments::default(), picks.routes, picks.count);
            let arguments = arguments
                .pointer(&self.storage.lists)
                .integers(&[self.rows]);
            self.launch(
                (Family::Experts, c"list_picks"),
                [op.bank.len(), 1, 1],
                arguments,
            )?;
        }
        let parts = match &op.ups {
            Some((activation, ups)) => self.gated_parts(&op.bank, ups, *activation, op.output),
            None => vec![Part::stored(&op.bank, op.output)],
        };
        self.products(op.input, &parts, picks)
    }

    pub(super) fn add_expert_biases(&mut self, op: &AddExpertBiases) -> Result<()> {
        let (picks, all) = (self.plan[op.routes].width / 2, self.plan[op.output].width);
        let arguments = (self.with_routes(Arguments::default(), Some(op.routes), picks))
            .pointer(self.weight(op.biases))
            .pointer(self.buffer(op.output))
            .integers(&[all / picks]);
        self.launch(
            (Family::Experts, c"add_biases"),
            self.threads(all),
            arguments,
        )
    }

    pub(super) fn blend(&mut self, op: &Blend) -> Result<()> {
        let (picks, width) = (self.plan[op.routes].width / 2, self.plan[op.output].width);
        let arguments = (self.with_routes(Arguments::default(), Some(op.routes), picks))
            .pointer(self.buffer(op.input))
            .pointer(self.buffer(op.output))
            .integers(&[width, op.adds.into()]);
        self.launch((Family::Experts, c"blend"), self.threads(width), arguments)
    }

    /// Adds `Routes`.
    pub(super) fn with_routes(
        &self,
        arguments: Arguments,
        routes: Option<BufferId>,
        picks: usize,
    ) -> Arguments {
        let routes = routes.map(|routes| self.buffer(routes));
        arguments.pointer(routes).integers(&[picks]).end_struct()
    }
}
