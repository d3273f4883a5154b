//! Cases for routing, and for the products that it chooses.

use tokenrail_plan::{Activation, Input, Routing, Weighing};
use tokenrail_quant::Format;

use crate::case::{Case, CaseBuilder, POISONED_TOKEN, Values};
use crate::tolerance::{FLOAT_TOLERANCE, product_tolerance};

/// On both sides of 32, as in [`crate::outliers`], and with every size of a last tile.
const BATCHES: [u32; 8] = [1, 2, 3, 5, 8, 31, 32, 33];
/// No multiple of any tile.
const ROWS: usize = 28;
const PICKS: usize = 3;
const EXPERTS: usize = 7;

/// All that a back end could choose such a product's kernels by, but the batch and the counts.
#[derive(Clone, PartialEq)]
pub(crate) struct Bank {
    /// Two for a gated product.
    pub(crate) formats: Vec<Format>,
    pub(crate) activation: Activation,
    pub(crate) columns: usize,
    pub(crate) is_routed: bool,
    /// Whether each pick has an input of its own.
    pub(crate) is_sliced: bool,
    pub(crate) is_normed: bool,
}

pub(crate) fn cases() -> impl Iterator<Item = Case> {
    let down = |format: Format| Bank {
        formats: vec![format],
        activation: Activation::Silu,
        columns: 100usize.next_multiple_of(format.block_len()),
        is_routed: true,
        is_sliced: true,
        is_normed: false,
    };
    let gated = |formats: [Format; 2], activation| Bank {
        formats: formats.to_vec(),
        activation,
        is_sliced: false,
        is_normed: true,
        ..down(formats[0])
    };
    let by_head = |format| Bank {
        is_routed: false,
        ..down(format)
    };
    let banks = [
        down(Format::F16),
        down(Format::Q4_K),
        down(Format::IQ4_NL),
        gated([Format::BF16; 2], Activation::GeluTanh),
        gated([Format::Q4_0, Format::Q8_0], Activation::Silu),
        by_head(Format::F16),
        by_head(Format::Q8_0),
    ];
    let routings = [
        (4, 4, false, Values::Ordinary),
        (7, 1, false, Values::Ordinary),
        (256, 8, true, Values::Ordinary),
        (300, 32, false, Values::Huge),
    ];
    let routes = routings.into_iter();
    let routes = routes.map(|(experts, picks, among, values)| route(experts, picks, among, values));
    let blends = [(false, Values::Ordinary), (true, Values::Poisoned)].into_iter();
    (banks.into_iter().map(|bank| bank.case(&BATCHES)))
        .chain(routes)
        .chain(
            [(true, true), (false, true), (true, false)]
                .into_iter()
                .map(route_by_sigmoid),
        )
        .chain(std::iter::once_with(biases))
        .chain(blends.map(|(adds, scores)| blend(adds, scores)))
}

fn routing(picks: usize) -> Routing {
    Routing {
        picks,
        sharpness: 1.0,
        among_picks: true,
        scale: 1.0,
        scales: None,
    }
}

fn with_steps() -> CaseBuilder {
    let mut case = CaseBuilder::new(9, 9);
    for count in [1, 9] {
        let mut rows = case.rows(0, 0..count);
        rows[0].token = POISONED_TOKEN;
        case.full_step(rows);
    }
    case
}

fn route(experts: usize, picks: usize, among_picks: bool, values: Values) -> Case {
    let mut case = with_steps();
    let scores = case.narrow_input(experts, values);
    let routing = Routing {
        sharpness: if values == Values::Huge { 1e-6 } else { 0.7 },
        among_picks,
        // The shares are then as large as the experts' numbers, beside which they are judged.
        scale: experts as f32,
        scales: among_picks.then(|| case.vector(experts, 0.5..1.5)),
        ..routing(picks)
    };
    let routes = case.plan.route(scores, routing);
    let size = if values == Values::Huge {
        ", wide scores"
    } else {
        ""
    };
    case.finish(
        format!("route {picks} of {experts}{size}"),
        routes,
        FLOAT_TOLERANCE,
    )
}

fn route_by_sigmoid((among_picks, is_biased): (bool, bool)) -> Case {
    const EXPERTS: usize = 33;
    let mut case = with_steps();
    let scores = case.narrow_input(EXPERTS, Values::Poisoned);
    let routing = Routing {
        among_picks,
        scale: 2.5,
        ..routing(4)
    };
    let biases = is_biased.then(|| case.vector(EXPERTS, -0.3..0.3));
    let routes = case
        .plan
        .route_by(scores, routing, Weighing::Sigmoid { biases });
    // Any experts may go with a NaN's shares, so the routes are judged by what they blend.
    let results = case.input(4 * 8, Values::Ordinary);
    let blended = case.plan.blend(results, routes, None);
    let among = if among_picks { " among picks" } else { "" };
    let biased = if is_biased { ", biased" } else { "" };
    let name = format!(
        "route by sigmoid{among}{biased}{}",
        Values::Poisoned.label()
    );
    case.finish(name, blended, FLOAT_TOLERANCE)
}

pub(crate) fn biases() -> Case {
    let mut case = with_steps();
    let scores = case.narrow_input(EXPERTS, Values::Ordinary);
    let routes = case.plan.route(scores, routing(PICKS));
    let results = case.narrow_input(PICKS * 50, Values::Ordinary);
    let biases = case.bias(EXPERTS * 50);
    case.plan.add_expert_biases(results, routes, biases);
    case.finish("add_expert_biases 50".to_owned(), results, FLOAT_TOLERANCE)
}

/// A score that is not finite spoils its row, even if its expert is not picked.
pub(crate) fn blend(adds: bool, scores: Values) -> Case {
    let mut case = with_steps();
    let input = case.input(8, scores);
    let routes = case.plan.route(input, routing(PICKS));
    let results = case.input(PICKS * 100, Values::Ordinary);
    let sum = adds.then(|| case.input(100, Values::Ordinary));
    let result = case.plan.blend(results, routes, sum);
    let adding = if adds { " and add" } else { "" };
    case.finish(
        format!("blend{adding} 100{}", scores.label()),
        result,
        FLOAT_TOLERANCE,
    )
}

impl Bank {
    /// The op on inputs with outliers, in steps of these sizes.
    pub(crate) fn case(&self, batches: &[u32]) -> Case {
        let largest = batches.iter().fold(1, |a, &b| a.max(b)) as usize;
        let mut case = CaseBuilder::new(largest, largest);
        case.outlier_steps(batches.iter().copied());
        let routes = self.is_routed.then(|| {
            let scores = case.narrow_input(EXPERTS, Values::Ordinary);
            case.plan.route(scores, routing(PICKS))
        });
        let width = self.columns * if self.is_sliced { PICKS } else { 1 };
        let x = case.input(width, Values::Outliers);
        let input = match self.is_normed {
            true => case.normed_by(x, width, Values::Outliers),
            false => Input::from(x),
        };
        let count = if self.is_routed { EXPERTS } else { PICKS };
        let mut bank = |format| {
            (0..count)
                .map(|_| case.matrix(format, ROWS, self.columns))
                .collect()
        };
        let first = bank(self.formats[0]);
        let ups = self
            .formats
            .get(1)
            .map(|&format| (self.activation, bank(format)));
        let result = case.plan.experts(input, routes, first, ups);

        // A row's largest results, by which it is judged, may be those of only one pick.
        let tolerance = product_tolerance(&self.formats) * (3 * self.formats.len() - 1) as f32;
        let formats: Vec<_> = self.formats.iter().map(|format| format.name()).collect();
        let (formats, columns) = (formats.join(" and "), self.columns);
        let kind = if self.is_routed { "routed" } else { "by head" };
        let outliers = Values::Outliers.label();
        case.finish(
            format!("experts {formats} {ROWS}x{columns}, {kind}{outliers}"),
            result,
            tolerance,
        )
    }
}
