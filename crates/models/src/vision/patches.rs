//! From an image's pixels to the rows of the encoder's steps.

use tokenrail_error::Result;
use tokenrail_image::{Picture, Pixels, Size, resize};
use tokenrail_plan::{Placing, Ready, Row, Step};
use tokenrail_quant::Format;

use super::encoder::{Encoder, Order, Positions, Table};
use super::layout::Layout;

/// One step of the encoder. The patches of each token lie together.
pub struct Patches {
    rows: Vec<Row>,
    outputs: Vec<u32>,
    ready: Vec<Ready>,
}

impl Patches {
    /// Its outputs are the embeddings, from left to right and then downward.
    pub fn step(&self) -> Step<'_> {
        Step {
            ready: &self.ready,
            ..Step::new(&self.rows, &self.outputs)
        }
    }
}

/// The encoder's [`Positions`], as the file has them.
#[derive(Clone, Copy)]
pub(super) struct Stored<'a>(pub(super) Format, pub(super) &'a [u8]);

impl Encoder {
    /// What the encoder sees of an image, in order.
    pub(super) fn views(&self, picture: &dyn Picture, layout: &Layout) -> Result<Vec<Pixels>> {
        let mut resized: Vec<Pixels> = Vec::new();
        for &size in &layout.sizes {
            let source = resized.last().map_or(picture, |last| last);
            resized.push(resize(source, size, self.colours.filter)?);
        }
        let whole = resized.pop();
        let tiled = resized.last().zip(whole.as_ref());
        let tiled = tiled.filter(|_| layout.is_tiled);
        let mut views = tiled.map_or(Vec::new(), |(large, whole)| tiles(large, whole.size));
        views.extend(whole);
        Ok(views)
    }

    pub(super) fn patches(&self, view: &Pixels, table: Stored<'_>) -> Patches {
        let (merge, each) = (self.merge, self.merge * self.merge);
        let grid = [view.size.width, view.size.height].map(|side| side / self.patch);
        let (count, columns) = (grid[0] * grid[1], grid[0] / merge);
        let levels = [0, 1, 2].map(|channel| {
            let (mean, deviation) = (self.colours.mean[channel], self.colours.deviation[channel]);
            std::array::from_fn(|level| (level as f32 / 255.0 - mean) / deviation)
        });
        let (mut rows, mut ready, mut values) = (Vec::new(), Vec::new(), Vec::new());
        for index in 0..count {
            let (token, within) = (index / each, index % each);
            let x = token % columns * merge + within % merge;
            let y = token / columns * merge + within / merge;
            values.clear();
            self.read_patch(view, [x, y], &levels, &mut values);
            if let Some(positions) = &self.positions {
                values.resize(values.len() + self.width, 0.0);
                positions.add(table, [x, y], grid, &mut values[self.patch_values()..]);
            }
            let (row, values) = (index as u32, values.as_slice().into());
            let offsets = [index, y, x].map(|place| place as i32 - index as i32);
            rows.push(Row {
                length: count as u32,
                placing: Placing { ahead: 0, offsets },
                ..Row::new(0, row, 0)
            });
            ready.push(Ready { row, values });
        }
        Patches {
            outputs: (0..count as u32).step_by(each).collect(),
            rows,
            ready,
        }
    }

    fn read_patch(
        &self,
        view: &Pixels,
        [x, y]: [usize; 2],
        levels: &[[f32; 256]; 3],
        values: &mut Vec<f32>,
    ) {
        let (side, pixels) = (self.patch, view.rgb.as_chunks::<3>().0);
        let lines = pixels.chunks(view.size.width).skip(y * side).take(side);
        let lines = lines.map(|line| &line[x * side..][..side]);
        let level = |pixel: &[u8; 3], channel: usize| levels[channel][usize::from(pixel[channel])];
        match self.order {
            Order::Pixels => {
                values.extend(
                    lines
                        .flatten()
                        .flat_map(|it| [0, 1, 2].map(|c| level(it, c))),
                );
            }
            Order::Planes(frames) => {
                for channel in (0..3 * frames).map(|plane| plane / frames) {
                    for line in lines.clone() {
                        values.extend(line.iter().map(|pixel| level(pixel, channel)));
                    }
                }
            }
        }
    }
}

fn tiles(large: &Pixels, size: Size) -> Vec<Pixels> {
    let (stride, len) = (3 * large.size.width, 3 * size.width);
    let mut tiles = Vec::new();
    for band in large.rgb.chunks(stride * size.height) {
        for start in (0..stride).step_by(len) {
            let lines = Vec::from_iter(band.chunks(stride).map(|line| &line[start..][..len]));
            let rgb = lines.concat();
            tiles.push(Pixels { size, rgb });
        }
    }
    tiles
}

impl Positions {
    pub(super) fn rows(&self) -> usize {
        match self.kind {
            Table::Square => self.side * self.side,
            Table::Axes { .. } => 2 * self.side,
        }
    }

    /// Adds those of the patch at `place`, in a grid of so many across and down.
    fn add(
        &self,
        Stored(format, table): Stored<'_>,
        place: [usize; 2],
        grid: [usize; 2],
        sums: &mut [f32],
    ) {
        let (side, bytes) = (self.side, format.bytes_for(sums.len()));
        let mut row = vec![0.0; sums.len()];
        let mut add = |index: usize, share: f32| {
            if share > 0.0 {
                format.decode(&table[index * bytes..][..bytes], &mut row);
                (sums.iter_mut().zip(&row)).for_each(|(sum, x)| *sum += share * x);
            }
        };
        match self.kind {
            Table::Square => {
                // The image's corners meet the table's.
                let [across, down] = [0, 1].map(|axis| {
                    let at = (place[axis] * (side - 1)) as f32 / (grid[axis] - 1).max(1) as f32;
                    let (before, past) = (at as usize, at.fract());
                    [(before, 1.0 - past), ((before + 1).min(side - 1), past)]
                });
                for (y, share) in down {
                    across
                        .iter()
                        .for_each(|(x, other)| add(y * side + x, share * other));
                }
            }
            Table::Axes { alternate } => {
                for (axis, at) in place.map(|at| at.min(side - 1)).into_iter().enumerate() {
                    add(
                        if alternate {
                            2 * at + axis
                        } else {
                            axis * side + at
                        },
                        1.0,
                    );
                }
            }
        }
    }
}
