//! Cases for rotation, the cache and attention.

use tokenrail_plan::{
    BufferId, Cache, CacheFormat, Distances, LongRope, Pairing, Reach, Rope, Scoring,
};

use crate::case::{Case, CaseBuilder, POISONED_TOKEN, Values};
use crate::tolerance::{CACHE_TOLERANCE, NARROW_CACHE_TOLERANCE};

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Heads {
    pub(crate) query: usize,
    pub(crate) cache: Cache,
    pub(crate) pairing: Pairing,
    /// The pairs that are rotated.
    pub(crate) pairs: usize,
    pub(crate) normed: bool,
    pub(crate) cap: Option<f32>,
    pub(crate) reach: Reach,
    pub(crate) sees_ahead: bool,
    /// That of any biases by distance.
    pub(crate) radius: Option<u32>,
    pub(crate) has_sinks: bool,
}

impl Heads {
    fn with_narrow_cache(mut self) -> Self {
        self.cache.format = CacheFormat::Q8;
        self
    }

    fn with_reach(self, reach: Reach) -> Self {
        Self { reach, ..self }
    }

    fn tolerance(self) -> f32 {
        match self.cache.format {
            CacheFormat::Q16 => CACHE_TOLERANCE,
            CacheFormat::Q8 => NARROW_CACHE_TOLERANCE,
        }
    }
}

pub(crate) fn cases() -> impl Iterator<Item = Case> {
    let heads = |(query, cached, size, pairing)| Heads {
        query,
        cache: Cache::new(cached, size),
        pairing,
        pairs: size / 2,
        normed: false,
        cap: None,
        reach: Reach::Causal,
        sees_ahead: false,
        radius: None,
        has_sinks: false,
    };
    let shapes = [
        (1, 1, 4, Pairing::Halves),
        (5, 5, 20, Pairing::Adjacent),
        (9, 3, 64, Pairing::Halves),
        (4, 2, 80, Pairing::Halves),
        (7, 1, 128, Pairing::Adjacent),
        (2, 1, 256, Pairing::Halves),
        (3, 1, 320, Pairing::Adjacent),
        (4, 1, 512, Pairing::Halves),
    ];
    let small = heads((4, 2, 32, Pairing::Adjacent));
    let wide = heads(shapes[3]);
    let capped = Heads {
        cap: Some(1.5),
        ..small
    };
    let sinking = Heads {
        has_sinks: true,
        ..heads((6, 2, 32, Pairing::Halves))
    };
    let biased = Heads {
        radius: Some(20),
        ..heads((6, 2, 32, Pairing::Halves))
    };
    let texts: &[&[u32]] = &[&[1], &[7, 30, 2], &[300]];
    let variants = [
        Heads { pairs: 0, ..small },
        Heads { pairs: 5, ..small },
        Heads { pairs: 30, ..wide },
        Heads {
            normed: true,
            ..wide
        },
        capped,
        sinking,
        Heads {
            cap: Some(1.5),
            has_sinks: true,
            ..biased
        },
        small.with_reach(Reach::Window(1)),
        small.with_reach(Reach::Window(21)),
        small.with_narrow_cache(),
        wide.with_narrow_cache(),
    ];
    let shapes = shapes.into_iter().map(heads).chain(variants);
    let ordinary = shapes.map(|heads| conversation(heads, Values::Ordinary));
    ordinary.chain([
        conversation(small, Values::Huge),
        conversation(wide.with_narrow_cache(), Values::Huge),
        poisoned(capped),
        poisoned(small.with_reach(Reach::Window(1))),
        poisoned(wide.with_narrow_cache()),
        several_sequences(small.with_reach(Reach::Window(9))),
        long_cache(small.with_reach(Reach::Window(130))),
        long_cache(small.with_reach(Reach::Window(300))),
        whole_sequences(small.with_reach(Reach::Whole), texts),
        whole_sequences(biased.with_reach(Reach::Whole), texts),
        whole_sequences(small.with_reach(Reach::Around(3)), texts),
        whole_sequences(small.with_reach(Reach::Around(90)), texts),
        long_cache(sinking.with_reach(Reach::Window(300))),
        poisoned(sinking),
        poisoned(small),
        several_sequences(small),
        poisoned_in_a_tile(capped.with_reach(Reach::Window(21))),
        long_cache(small),
        short_turn(small),
        in_the_head(small),
        images(small, false),
        images(small, true),
        images(small.with_reach(Reach::Window(21)), true),
        // Short and long contexts may each have kernels of their own, for few rows and for many.
        outliers(
            small,
            &[1, 2, 3, 4, 5, 8, 33, 128, 128, 1, 2, 3, 4, 5, 8, 16, 32, 33],
        ),
    ])
}

pub(crate) fn rope(pairs: usize, pairing: Pairing) -> Rope {
    Rope::new(pairing, (0..pairs).map(|i| 0.8f32.powi(i as i32)).collect())
}

/// Attention over queries, keys and values of the given kinds.
fn attend(case: &mut CaseBuilder, heads: Heads, [queries, keys, values]: [Values; 3]) -> BufferId {
    let (shape, size) = (heads.cache, heads.cache.head_size);
    let inputs = [
        case.input(heads.query * size, queries),
        case.input(shape.width(), keys),
        case.input(shape.width(), values),
    ];
    let norms = (heads.normed).then(|| [(); 2].map(|()| case.norm(size, Values::Ordinary)));
    let mut rope = self::rope(heads.pairs, heads.pairing);
    // The models that rotate part of a head are those that scale their rotations too.
    if 2 * heads.pairs < size {
        let frequencies = rope.frequencies.iter().map(|f| f / 3.0).collect();
        rope.magnitude = 1.2;
        rope.long = Some(LongRope {
            after: 45,
            frequencies,
        });
    }
    // Huge keys under an ordinary scale would make the softmax a coin toss between near ties.
    let shrink = |kind| match kind == Values::Huge && !heads.normed {
        true => 2e-6,
        false => 1.0,
    };
    let distances = heads.radius.map(|radius| Distances {
        biases: case.bias(heads.query * (2 * radius as usize + 1)),
        radius,
    });
    let scoring = Scoring {
        scale: 1.5 * shrink(queries) * shrink(keys) / (size as f32).sqrt(),
        cap: heads.cap,
        reach: heads.reach,
        sees_ahead: heads.sees_ahead,
        distances,
        // From far below the scores to far above.
        sinks: heads.has_sinks.then(|| case.vector(heads.query, -2.0..9.0)),
    };
    rope.axes = (0..heads.pairs).map(|pair| (pair % 3) as u8).collect();
    let rope = case.plan.rope(rope);
    case.plan.attention(inputs, norms, rope, shape, scoring)
}

fn name(heads: Heads, about: &str) -> String {
    let (query, cached, size) = (heads.query, heads.cache.heads, heads.cache.head_size);
    let traits = [
        (2 * heads.pairs < size).then(|| format!(", {} pairs turned", heads.pairs)),
        heads.normed.then(|| ", normed".into()),
        heads.cap.map(|_| ", capped".into()),
        heads.radius.map(|_| ", biased".into()),
        heads.has_sinks.then(|| ", sinks".into()),
        (heads.reach != Reach::Causal).then(|| format!(", {:?}", heads.reach)),
        (heads.cache.format == CacheFormat::Q8).then(|| ", 8-bit cache".into()),
    ];
    let traits: String = traits.into_iter().flatten().collect();
    let shape = format!("{query}/{cached}x{size} {:?}{traits}", heads.pairing);
    format!("attention {}{about}", shape.to_lowercase())
}

/// Steps that each hold sequences of these lengths, as an encoder's do.
pub(crate) fn whole_sequences(heads: Heads, steps: &[&[u32]]) -> Case {
    let sizes = steps.iter().map(|lengths| lengths.iter().sum::<u32>());
    let largest = sizes.fold(1, u32::max) as usize;
    let mut case = CaseBuilder::new(largest, largest);
    let result = attend(&mut case, heads, [Values::Ordinary; 3]);
    for &lengths in steps {
        let mut rows = Vec::new();
        for &length in lengths {
            rows.extend(case.rows(rows.len() as u32, 0..length));
        }
        case.full_step(rows);
    }
    case.finish(name(heads, ""), result, heads.tolerance())
}

/// Text and images, whose rows are rotated by their places, and may see to their image's end.
pub(crate) fn images(heads: Heads, sees_ahead: bool) -> Case {
    let mut case = CaseBuilder::new(150, 170);
    let result = attend(
        &mut case,
        Heads {
            sees_ahead,
            ..heads
        },
        [Values::Ordinary; 3],
    );
    for (positions, image) in [
        (0..9, 2..6),
        (9..159, 20..150),
        (159..165, 159..164),
        (165..166, 0..0),
    ] {
        let mut rows = case.rows(0, positions);
        for row in &mut rows {
            row.placing.offsets = [-(row.position as i32) / 2; 3];
            if image.contains(&row.position) {
                let index = (row.position - image.start) as i32;
                row.placing.ahead = image.end - 1 - row.position;
                row.placing.offsets = [-index, index / 5 - index, index % 5 - index];
            }
        }
        case.full_step(rows);
    }
    let about = if sees_ahead {
        ", seeing ahead in images"
    } else {
        ", images"
    };
    case.finish(name(heads, about), result, heads.tolerance())
}

/// Prefill in pieces, decode, then go back and write over the end.
fn conversation(heads: Heads, values: Values) -> Case {
    let mut case = CaseBuilder::new(37, 70);
    let result = attend(&mut case, heads, [Values::Ordinary, values, values]);
    for positions in [0..1, 1..8, 8..45, 45..46, 46..69, 69..70, 30..33, 33..34] {
        let rows = case.rows(0, positions);
        case.full_step(rows);
    }
    case.finish(name(heads, values.label()), result, heads.tolerance())
}

/// Huge queries and keys, and values with outliers, along one sequence in steps of these sizes.
pub(crate) fn outliers(heads: Heads, batches: &[u32]) -> Case {
    let largest = batches.iter().fold(1, |a, &b| a.max(b));
    let mut case = CaseBuilder::new(largest as usize, batches.iter().sum::<u32>() as usize);
    let result = attend(
        &mut case,
        heads,
        [Values::Huge, Values::Huge, Values::Outliers],
    );
    let mut start = 0;
    for batch in batches {
        let rows = case.rows(0, start..start + batch);
        case.step(rows, [0, batch - 1].into_iter().take(*batch as usize));
        start += batch;
    }
    let name = name(heads, Values::Outliers.label());
    case.finish(name, result, heads.tolerance())
}

/// A NaN key spoils the rows from its own on, and none once its slot is out of the sequence.
pub(crate) fn poisoned(heads: Heads) -> Case {
    let mut case = CaseBuilder::new(8, 8);
    let result = attend(
        &mut case,
        heads,
        [Values::Ordinary, Values::Poisoned, Values::Ordinary],
    );
    for (positions, poisoned) in [(0..8, Some(6)), (2..5, None), (5..6, None)] {
        let mut rows = case.rows(0, positions);
        for row in &mut rows {
            let clean = POISONED_TOKEN + 1 + row.position;
            let is_poisoned = poisoned == Some(row.position);
            row.token = if is_poisoned { POISONED_TOKEN } else { clean };
        }
        case.full_step(rows);
    }
    let name = name(heads, Values::Poisoned.label());
    case.finish(name, result, heads.tolerance())
}

/// The same among enough rows for a kernel to read each slot once for many of them.
fn poisoned_in_a_tile(heads: Heads) -> Case {
    let mut case = CaseBuilder::new(45, 45);
    let kinds = [Values::Ordinary, Values::Poisoned, Values::Ordinary];
    let result = attend(&mut case, heads, kinds);
    for (positions, poisoned) in [(0..45, 13), (0..45, 44), (20..40, 45)] {
        let mut rows = case.rows(0, positions);
        for row in &mut rows {
            let clean = POISONED_TOKEN + 1 + row.position;
            let is_poisoned = poisoned == row.position;
            row.token = if is_poisoned { POISONED_TOKEN } else { clean };
        }
        case.full_step(rows);
    }
    let name = name(heads, ", a NaN input among many rows");
    case.finish(name, result, heads.tolerance())
}

/// A few rows at the end of a very long sequence, beside another sequence's one row.
fn short_turn(heads: Heads) -> Case {
    const LENGTH: u32 = 2100;
    let mut case = CaseBuilder::new(512, LENGTH as usize + 50);
    let [query, key, value] = [heads.query, heads.cache.heads, heads.cache.heads]
        .map(|count| case.input(count * heads.cache.head_size, Values::Ordinary));
    let rope = case.plan.rope(rope(heads.pairs, heads.pairing));
    // Only the head looks far back, which spares the reference millions of scores.
    let near = Scoring {
        reach: Reach::Window(1),
        ..Scoring::causal(0.3)
    };
    (case.plan).attention([query, key, value], None, rope, heads.cache, near);
    let mut result = case.plan.select(query);
    if let Some(cache) = case.plan.last_cache() {
        result = (case.plan).attention_over(result, cache, Scoring::causal(0.3));
    }
    for start in (0..LENGTH).step_by(512) {
        let rows = case.rows(0, start..LENGTH.min(start + 512));
        case.step(rows, [0]);
    }
    let rows = [
        case.rows(0, LENGTH..LENGTH + 40),
        case.rows(LENGTH + 45, 0..1),
    ];
    case.full_step(rows.concat());
    case.finish_head(name(heads, ", a short turn"), result, heads.tolerance())
}

fn several_sequences(heads: Heads) -> Case {
    let mut case = CaseBuilder::new(40, 100);
    let result = attend(&mut case, heads, [Values::Ordinary; 3]);
    let steps = [
        [(61, 0..19), (0, 0..3), (27, 0..11)],
        [(0, 3..4), (27, 11..12), (61, 19..20)],
        [(27, 12..34), (61, 20..21), (0, 4..9)],
    ];
    for parts in steps {
        let rows = parts.map(|(first_slot, positions)| case.rows(first_slot, positions));
        case.full_step(rows.concat());
    }
    case.finish(name(heads, ", three sequences"), result, heads.tolerance())
}

/// Other queries over the same cache, of just the rows whose output is wanted.
fn in_the_head(heads: Heads) -> Case {
    let mut case = CaseBuilder::new(100, 400);
    attend(&mut case, heads, [Values::Ordinary; 3]);
    let size = heads.cache.head_size;
    let queries = case.input(heads.query * size, Values::Ordinary);
    let (mut result, rope) = (
        case.plan.select(queries),
        case.plan.rope(rope(9, heads.pairing)),
    );
    case.plan.rotate(result, size, rope);
    if let Some(cache) = case.plan.last_cache() {
        result = case
            .plan
            .attention_over(result, cache, Scoring::causal(0.3));
    }
    let steps: [(_, _, &[u32]); 5] = [
        (0, 0..100, &[99, 0, 40]),
        (0, 100..200, &[]),
        (0, 200..300, &[99]),
        (350, 0..7, &[3, 3, 6]),
        (0, 300..301, &[0; 40]),
    ];
    for (first_slot, positions, outputs) in steps {
        let rows = case.rows(first_slot, positions);
        case.step(rows, outputs.iter().copied());
    }
    case.finish_head(name(heads, ", in the head"), result, heads.tolerance())
}

/// Enough slots for several rounds of any kernel's loop over the cache.
fn long_cache(heads: Heads) -> Case {
    let mut case = CaseBuilder::new(128, 643);
    let result = attend(&mut case, heads, [Values::Ordinary; 3]);
    for start in (0..640).step_by(128) {
        let rows = case.rows(0, start..start + 128);
        // Steps that ask for nothing must still fill the cache.
        case.step(
            rows,
            (start % 256 == 0).then_some([0, 127]).into_iter().flatten(),
        );
    }
    for position in 640..643 {
        let rows = case.rows(0, position..position + 1);
        case.full_step(rows);
    }
    case.finish(name(heads, ", 643 slots"), result, heads.tolerance())
}
