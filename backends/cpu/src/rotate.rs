//! Rotates queries and keys, and stores keys and values. A task is one cached head of every row.

use std::ops::Range;

use tokenrail_cpu_kernels::PAGE;
use tokenrail_error::Result;
use tokenrail_plan::{Cache, Pairing, Rope, Row};

use crate::backend::{Executor, Scratch};
use crate::cache::Pages;
use crate::memory::{Aligned, Disjoint, product};
use crate::weights::Gains;

/// One rotation's `[cos, sin]` for each pair and each row of a step, shared by all layers.
pub(crate) struct Turns {
    pairing: Pairing,
    pairs: usize,
    values: Aligned<[f32; 2]>,
}

impl Turns {
    pub(crate) fn new(rope: &Rope, batch: usize) -> Result<Self> {
        let pairs = rope.frequencies.len();
        Ok(Self {
            pairing: rope.pairing,
            pairs,
            values: Aligned::new(product([batch, pairs]), "the activations")?,
        })
    }

    pub(crate) fn update(&mut self, rope: &Rope, rows: &[Row]) {
        let turns = rows.iter().flat_map(|row| rope.turns(row));
        for (value, turn) in self.values.iter_mut().zip(turns) {
            *value = turn;
        }
    }

    fn rotate(&self, row: usize, head: &mut [f32]) {
        let turns = &self.values[row * self.pairs..][..self.pairs];
        let turn = |a: f32, b: f32, [cos, sin]: [f32; 2]| (a * cos - b * sin, a * sin + b * cos);
        match self.pairing {
            Pairing::Adjacent => {
                for ([a, b], &angle) in head.as_chunks_mut().0.iter_mut().zip(turns) {
                    (*a, *b) = turn(*a, *b, angle);
                }
            }
            Pairing::Halves => {
                let (first, second) = head.split_at_mut(self.pairs);
                for ((a, b), &angle) in first.iter_mut().zip(second).zip(turns) {
                    (*a, *b) = turn(*a, *b, angle);
                }
            }
        }
    }
}

/// `queries`, `keys` and `values` hold exactly the step's rows.
pub(crate) fn rotate_and_cache(
    executor: &mut Executor,
    rows: &[Row],
    (norms, turns): (Option<[Gains<'_>; 2]>, &Turns),
    queries: &mut [f32],
    [keys, values]: [&[f32]; 2],
    pages: &mut Pages,
) {
    let (kernels, heads, size) = (executor.kernels, pages.shape.heads, pages.shape.head_size);
    let group_len = queries.len() / rows.len() / heads;
    let layout = pages.head;
    let (queries, writer) = (Disjoint::new(queries), pages.open(rows));
    let work = |tasks: Range<usize>, _: &mut Scratch| {
        let key = &mut [0.0; Cache::MAX_HEAD_SIZE][..size];
        for head in tasks {
            for (index, row) in rows.iter().enumerate() {
                let place = index * heads + head;
                // SAFETY: this task alone has this cached head and the queries that read it.
                let (group, page) = unsafe {
                    let group = queries.part(place * group_len, group_len);
                    (group, writer.page(head, row.slot()))
                };
                if let Some([(gains, epsilon), _]) = norms {
                    for query in group.chunks_exact_mut(size) {
                        kernels.normalise(query, gains, epsilon, key);
                        query.copy_from_slice(key);
                    }
                }
                let plain = &keys[place * size..][..size];
                match norms {
                    Some([_, (gains, epsilon)]) => kernels.normalise(plain, gains, epsilon, key),
                    None => key.copy_from_slice(plain),
                }
                for vector in group.chunks_exact_mut(size).chain([&mut *key]) {
                    turns.rotate(index, vector);
                }
                let value = &values[place * size..][..size];
                kernels.store(page, layout, row.slot() % PAGE, [key, value]);
            }
        }
    };
    executor.run_light(rows.len(), heads, &work);
}

/// `heads` holds exactly the op's rows, of this `width`.
pub(crate) fn rotate(turns: &Turns, heads: &mut [f32], width: usize, head_size: usize) {
    for (index, row) in heads.chunks_exact_mut(width).enumerate() {
        for head in row.chunks_exact_mut(head_size) {
            turns.rotate(index, head);
        }
    }
}
