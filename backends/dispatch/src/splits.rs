//! How the attention of a step is shared out among workgroups.

use tokenrail_plan::Row;
use tokenrail_shaders::{PAGE_SLOTS, TILE_ROWS, UNSPLIT_SLOTS};

/// In a step of up to so many rows, a row's attention is the same whatever rows go with it. Drafts
/// and running ahead rely on that.
pub(crate) const SMALL_STEP: u32 = 16;
/// With eight cached heads, one row then has 512 workgroups.
const MAX_SPLITS: u32 = 64;
/// A larger step is split until its rows times its splits come to this.
const ROW_SPLITS: u32 = 512;
/// Fewer rows are quicker by themselves than in a tile that is mostly empty.
const LEAST_TILE: usize = 8;

/// The most workgroups that share one row's attention, if no row sees more than `longest` slots.
pub(crate) fn splits(rows: u32, longest: u32) -> u32 {
    if longest <= UNSPLIT_SLOTS {
        1
    } else if rows <= SMALL_STEP {
        longest.div_ceil(PAGE_SLOTS).min(MAX_SPLITS)
    } else {
        (longest / UNSPLIT_SLOTS).min(ROW_SPLITS / rows).max(1)
    }
}

/// The most results of splits that wait to be merged, in a step of up to so many rows.
pub(crate) fn most_waiting(rows: u32, slots: u32) -> u32 {
    let waiting = (1..=rows.min(ROW_SPLITS)).map(|rows| match splits(rows, slots) {
        1 => 0,
        splits => rows * splits,
    });
    waiting.max().unwrap_or(0)
}

/// Whether each row of a stage is in a tile, which attends as one.
pub(crate) fn tiled(rows: &[Row]) -> Vec<bool> {
    let follows = |pair: &[Row]| pair[1].follows(&pair[0]);
    let is_large = rows.len() > SMALL_STEP as usize;
    let tiles = rows.chunks(TILE_ROWS as usize).flat_map(|tile| {
        let is_tiled = is_large && tile.len() >= LEAST_TILE && tile.windows(2).all(follows);
        std::iter::repeat_n(is_tiled, tile.len())
    });
    tiles.collect()
}
