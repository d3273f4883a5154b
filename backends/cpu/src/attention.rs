//! Splits attention into tasks.
//!
//! Neighbouring rows of one sequence form a *bundle*. A task is one cached head for one bundle, so
//! all the queries that read the head share each load of it. When that makes too few tasks for the
//! threads, as in decoding, each span becomes a task too, and the partials are merged afterwards.

use std::ops::Range;

use tokenrail_cpu_kernels::{
    AddBiases, Kernels, PAGE, Queries, SCORES, finish_attention, merge_attention, partial_len,
};
use tokenrail_error::Result;
use tokenrail_plan::{Op, Plan, Row, Scoring};

use crate::backend::Executor;
use crate::cache::Pages;
use crate::memory::{Aligned, Disjoint, product, reserve};

/// Queries in a task, unless one row has more: several register tiles, whose scores fit in L1.
const BUNDLE_QUERIES: usize = 24;
/// Steps of up to this many rows may be split by span at any depth.
const SPLIT_ROWS: usize = 4;
/// So many rows are split up to this many spans, and fewer rows further.
const SPLIT_SPANS: usize = 128;
/// Merging a query is so quick that a thread takes several.
const MERGE_GRAIN: usize = 4;
const WHAT: &str = "attention's scratch space";

/// The most query heads, and the largest head, of any layer.
fn largest_heads(plan: &Plan) -> (usize, usize) {
    let layers = plan.ops().filter_map(|op| match op {
        Op::Attention(op) => Some((plan[op.query].width, plan[op.cache].head_size)),
        _ => None,
    });
    layers.fold((0, 0), |(heads, largest), (width, size)| {
        (heads.max(width / size), largest.max(size))
    })
}

/// A thread's room for one bundle.
pub(crate) struct Workspace {
    queries: Aligned<f32>,
    seen: Aligned<[usize; 2]>,
    scores: Aligned<f32>,
    partials: Aligned<f32>,
    merged: Aligned<f32>,
}

impl Workspace {
    pub(crate) fn new(plan: &Plan) -> Result<Self> {
        let (heads, size) = largest_heads(plan);
        let count = heads.max(BUNDLE_QUERIES);
        let floats = |each| Aligned::new(product([count, each]), WHAT);
        Ok(Self {
            queries: floats(size)?,
            seen: Aligned::new(count, WHAT)?,
            scores: floats(SCORES)?,
            partials: floats(partial_len(size))?,
            merged: floats(partial_len(size))?,
        })
    }
}

/// One attention op of one step.
pub(crate) struct Layer<'a> {
    pub(crate) kernels: &'static dyn Kernels,
    pub(crate) rows: &'a [Row],
    pub(crate) queries: &'a [f32],
    pub(crate) pages: &'a Pages,
    pub(crate) scoring: Scoring,
    /// Those of [`Scoring::vectors`].
    pub(crate) biases: Option<&'a [f32]>,
    pub(crate) sinks: Option<&'a [f32]>,
    /// Query heads to each cached head.
    pub(crate) group: usize,
}

impl Layer<'_> {
    /// The spans that a row sees.
    fn spans(&self, row: usize) -> Range<usize> {
        let seen = self.scoring.seen(&self.rows[row]);
        seen.start / PAGE..seen.end.div_ceil(PAGE)
    }

    /// From the first span that any of these rows sees to the last.
    fn all_spans(&self, rows: Range<usize>) -> Range<usize> {
        let each = rows.map(|row| self.spans(row));
        let all = each.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end));
        all.unwrap_or_default()
    }

    /// The queries of a bundle that read a cached head: the spans that each sees, and its index
    /// among all the step's queries.
    fn members(
        &self,
        bundle: &Range<usize>,
        head: usize,
    ) -> impl Iterator<Item = (Range<usize>, usize)> {
        bundle.clone().flat_map(move |row| {
            let first = (row * self.pages.shape.heads + head) * self.group;
            (first..first + self.group).map(move |query| (self.spans(row), query))
        })
    }

    /// That of a query, by its index among all the step's.
    fn sink(&self, query: usize) -> Option<f32> {
        (self.sinks).map(|sinks| sinks[query % (self.pages.shape.heads * self.group)])
    }

    /// Leaves the members' partials for a span in the workspace.
    fn attend(&self, bundle: &Range<usize>, head: usize, span: usize, space: &mut Workspace) {
        let (rows, size) = (&self.rows[bundle.clone()], self.pages.shape.head_size);
        let copies = space.queries.chunks_exact_mut(size);
        for (copy, (_, query)) in copies.zip(self.members(bundle, head)) {
            copy.copy_from_slice(&self.queries[query * size..][..size]);
        }
        for (seen, row) in space.seen.chunks_exact_mut(self.group).zip(rows) {
            let reach = self.scoring.seen(row);
            let ends = [reach.start, reach.end].map(|at| at.saturating_sub(span * PAGE).min(PAGE));
            seen.fill(if ends[0] < ends[1] { ends } else { [0, 0] });
        }
        let add_biases = |member: usize, scores: &mut [f32]| {
            if let Some((distances, biases)) = self.scoring.distances.zip(self.biases) {
                let len = distances.run_len();
                let biases = &biases[(head * self.group + member % self.group) * len..][..len];
                let own = rows[member / self.group].position as usize;
                for (score, place) in scores.iter_mut().zip(span * PAGE + len / 2..) {
                    *score += biases[place.saturating_sub(own).min(len - 1)];
                }
            }
        };
        let queries = Queries {
            values: &space.queries,
            seen: &space.seen[..rows.len() * self.group],
            head: self.pages.head,
            scale: self.scoring.scale,
            cap: self.scoring.cap,
            add_biases: self.biases.map(|_| &add_biases as AddBiases<'_>),
        };
        let slot = rows[0].first_slot as usize + span * PAGE;
        let (span, kernels) = (self.pages.span(head, slot), self.kernels);
        kernels.attend(span, queries, &mut space.scores, &mut space.partials);
    }
}

/// What the threads share during attention.
pub(crate) struct Attention {
    bundles: Vec<Range<usize>>,
    /// Each query's partial for each span, when the work is split by span.
    partials: Aligned<f32>,
}

impl Attention {
    pub(crate) fn new(plan: &Plan, threads: usize) -> Result<Self> {
        let (heads, size) = largest_heads(plan);
        let rows = if threads > 1 { SPLIT_ROWS } else { 0 };
        let spans = plan.stride().div_ceil(PAGE).min(SPLIT_SPANS);
        Ok(Self {
            bundles: reserve(plan.limits.batch.max(plan.limits.outputs), WHAT)?,
            partials: Aligned::new(product([rows, heads, spans, partial_len(size)]), WHAT)?,
        })
    }

    pub(crate) fn run(&mut self, executor: &mut Executor, layer: &Layer<'_>, output: &mut [f32]) {
        self.bundles.clear();
        for (index, row) in layer.rows.iter().enumerate() {
            match self.bundles.last_mut() {
                Some(bundle)
                    if (bundle.len() + 1) * layer.group <= BUNDLE_QUERIES
                        && layer.rows[bundle.start].first_slot == row.first_slot =>
                {
                    bundle.end += 1;
                }
                _ => self.bundles.push(index..index + 1),
            }
        }

        let (shape, spans) = (
            layer.pages.shape,
            layer.all_spans(0..layer.rows.len()).len(),
        );
        let queries = layer.queries.len() / shape.head_size;
        let few_tasks = self.bundles.len() * shape.heads < 4 * executor.pool.threads();
        let fits = product([queries, spans, partial_len(shape.head_size)]) <= self.partials.len();
        if spans > 1 && few_tasks && fits {
            self.run_by_span(executor, layer, &Disjoint::new(output));
        } else {
            self.run_by_head(executor, layer, &Disjoint::new(output));
        }
    }

    fn run_by_head(&self, executor: &mut Executor, layer: &Layer<'_>, output: &Disjoint<'_, f32>) {
        let (bundles, size) = (&self.bundles, layer.pages.shape.head_size);
        let (tasks, len) = (bundles.len() * layer.pages.shape.heads, partial_len(size));
        executor.pool.run(tasks, 1, &|tasks, scratch| {
            let space = &mut scratch.attention;
            for task in tasks {
                // Late rows see the most, so they go first and leave short tasks for the end.
                let bundle = &bundles[bundles.len() - 1 - task % bundles.len()];
                let head = task / bundles.len();
                for span in layer.all_spans(bundle.clone()) {
                    layer.attend(bundle, head, span, space);
                    let merged = space.merged.chunks_exact_mut(len);
                    let pairs = merged.zip(space.partials.chunks_exact(len));
                    for ((merged, next), (spans, query)) in pairs.zip(layer.members(bundle, head)) {
                        if spans.contains(&span) {
                            fold(merged, span == spans.start, next);
                        }
                        if span + 1 == spans.end {
                            // SAFETY: this task alone has this query.
                            let output = unsafe { output.part(query * size, size) };
                            finish_attention(merged, layer.sink(query), output);
                        }
                    }
                }
            }
        });
    }

    fn run_by_span(
        &mut self,
        executor: &mut Executor,
        layer: &Layer<'_>,
        output: &Disjoint<'_, f32>,
    ) {
        let (heads, size) = (layer.pages.shape.heads, layer.pages.shape.head_size);
        let (bundles, all) = (&self.bundles, layer.all_spans(0..layer.rows.len()));
        let (most, len) = (all.len(), partial_len(size));
        let partials = Disjoint::new(&mut self.partials);
        let tasks = bundles.len() * most * heads;
        executor.pool.run(tasks, 1, &|tasks, scratch| {
            for task in tasks {
                let (bundle, span) = (&bundles[task / heads / most], task / heads % most);
                if !layer
                    .all_spans(bundle.clone())
                    .contains(&(all.start + span))
                {
                    continue;
                }
                layer.attend(
                    bundle,
                    task % heads,
                    all.start + span,
                    &mut scratch.attention,
                );
                let results = scratch.attention.partials.chunks_exact(len);
                for (result, (_, query)) in results.zip(layer.members(bundle, task % heads)) {
                    // SAFETY: this task alone has this span of this query.
                    let partial = unsafe { partials.part((query * most + span) * len, len) };
                    partial.copy_from_slice(result);
                }
            }
        });

        let (partials, queries) = (&self.partials, layer.queries.len() / size);
        executor.pool.run(queries, MERGE_GRAIN, &|tasks, scratch| {
            let merged = &mut scratch.attention.merged[..len];
            for query in tasks {
                let spans = layer.spans(query / (heads * layer.group));
                for span in spans.clone() {
                    let partial = &partials[(query * most + span - all.start) * len..][..len];
                    fold(merged, span == spans.start, partial);
                }
                // SAFETY: this task alone has this query.
                let output = unsafe { output.part(query * size, size) };
                finish_attention(merged, layer.sink(query), output);
            }
        });
    }
}

fn fold(merged: &mut [f32], is_first: bool, partial: &[f32]) {
    if is_first {
        merged.copy_from_slice(partial);
    } else {
        merge_attention(merged, partial);
    }
}
