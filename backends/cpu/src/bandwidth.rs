//! Measures how fast threads can read memory, which is what bounds decoding.

use std::hint::black_box;
use std::time::Instant;

use tokenrail_error::Result;

use crate::memory::{Aligned, CACHE_LINE};
use crate::pool::{Pool, thread_count};

/// Several times the largest caches.
const BYTES: usize = 1 << 30;
const PASSES: usize = 4;
const LINE_WORDS: usize = CACHE_LINE / size_of::<u64>();

/// Bytes a second in the best of a few passes over a gibibyte. `threads` is as for a back end.
pub fn read_bandwidth(threads: usize) -> Result<f64> {
    let mut words = Aligned::<u64>::new(BYTES / size_of::<u64>(), "measuring its bandwidth")?;
    words.prefer_huge_pages();
    // Until it is written, it is all one page of zeros.
    words.fill(1);
    let lines = words.as_chunks::<LINE_WORDS>().0;
    let mut pool = Pool::new(thread_count(threads, BYTES as u64)?, || Ok(()))?;
    let mut best = 0.0f64;
    // CPUs differ in how many streams keep them busiest.
    for read in [read::<1>, read::<2>, read::<4>, read::<8>].repeat(PASSES) {
        let start = Instant::now();
        pool.run(lines.len(), 1, &|part, ()| read(&lines[part]));
        best = best.max(BYTES as f64 / start.elapsed().as_secs_f64());
    }
    Ok(best)
}

/// One word brings in its whole line.
fn read<const STREAMS: usize>(lines: &[[u64; LINE_WORDS]]) {
    let len = lines.len() / STREAMS;
    let streams: [_; STREAMS] = std::array::from_fn(|stream| &lines[stream * len..][..len]);
    let across = |at: usize| streams.iter().fold(0, |sum, stream| sum ^ stream[at][0]);
    black_box((0..len).fold(0, |sum, at| sum ^ across(at)));
}
