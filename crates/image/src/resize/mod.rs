//! Resizing that gives the bytes that torchvision does, and so transformers' image processors.
//!
//! Each new pixel is a weighted sum of old ones: first along the rows, rounded to 8 bits, and then
//! down the columns. Both the order and the rounding show in the result.
//!
//! The source goes by in *bands* of 16 rows. Transposed, a band has one vector for each column, so
//! both passes are the same sum of vectors. A new row keeps its sums from one band to the next, so
//! the memory needed doesn't grow with the source's height.

mod taps;
mod vectors;

use std::collections::VecDeque;

use tokenrail_error::Result;

use crate::picture::{Picture, Pixels, Size, checked_rows, with_room};
use taps::Taps;
use vectors::{Block, LANES, Sums, transpose};

pub use taps::Filter;

/// The picture at another size, with antialiasing.
pub fn resize(picture: &dyn Picture, to: Size, filter: Filter) -> Result<Pixels> {
    let (from, to) = (picture.size().checked()?, to.checked()?);
    let across = Taps::new(from.width, to.width, filter);
    let mut down = Down {
        taps: Taps::new(from.height, to.height, filter),
        row_bytes: 3 * to.width,
        begun: VecDeque::new(),
        rgb: with_room(3 * to.width * to.height + LANES)?,
    };
    let (mut band, mut resized) = (new_band(from.width), new_band(to.width));
    let mut seen = 0;
    checked_rows(picture, from, &mut |row| {
        vectors::set_row(&mut band, seen % LANES, row);
        seen += 1;
        if seen % LANES != 0 && seen != from.height {
            return;
        }
        let top = (seen - 1) / LANES * LANES;
        if from.width == to.width {
            down.add(&band, top);
        } else {
            resize_rows(&mut band, &across, &mut resized);
            down.add(&resized, top);
        }
    })?;
    let rgb = down.rgb;
    Ok(Pixels { size: to, rgb })
}

fn new_band(width: usize) -> Vec<Block> {
    vec![Block::default(); (3 * width).div_ceil(LANES)]
}

/// The pass along the rows. It leaves `band` transposed.
fn resize_rows(band: &mut [Block], taps: &Taps, resized: &mut [Block]) {
    transpose(band);
    let (old, _) = band.as_flattened().as_chunks::<3>();
    let (new, _) = resized.as_flattened_mut().as_chunks_mut::<3>();
    for (pixel, (first, weights)) in new.iter_mut().zip(taps.from(0)) {
        let old = &old[first..first + weights.len()];
        for (channel, value) in pixel.iter_mut().enumerate() {
            *value = Sums::ZERO.add(old, channel, weights).round(taps.bits);
        }
    }
    transpose(resized);
}

/// The pass down the columns.
struct Down {
    taps: Taps,
    row_bytes: usize,
    /// The new rows, after those in `rgb`, that wait for a later band.
    begun: VecDeque<Vec<Sums>>,
    rgb: Vec<u8>,
}

impl Down {
    /// Adds the band that starts at the source's row `top` to every new row that it bears on.
    fn add(&mut self, band: &[Block], top: usize) {
        let bottom = top + LANES;
        let mut earlier = std::mem::take(&mut self.begun);
        for (first, weights) in self.taps.from(self.rgb.len() / self.row_bytes) {
            if first >= bottom {
                break;
            }
            let end = first + weights.len();
            let (start, stop) = (first.max(top), end.min(bottom));
            let weights = &weights[start - first..stop - first];
            let so_far = earlier.pop_front().unwrap_or_default();
            let add = |index: usize| {
                let (rows, _) = band[index][start - top..stop - top].as_chunks::<1>();
                let sums = so_far.get(index).unwrap_or(&Sums::ZERO);
                sums.add(rows, 0, weights)
            };
            if end > bottom {
                self.begun.push_back((0..band.len()).map(add).collect());
                continue;
            }
            let filled = self.rgb.len();
            self.rgb.resize(filled + LANES * band.len(), 0);
            let (row, _) = self.rgb[filled..].as_chunks_mut();
            for (index, bytes) in row.iter_mut().enumerate() {
                *bytes = add(index).round(self.taps.bits).to_array();
            }
            self.rgb.truncate(filled + self.row_bytes);
        }
    }
}
