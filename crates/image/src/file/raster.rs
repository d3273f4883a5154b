//! Pixels as a decoder leaves them, and their way to rows of upright RGB.

use tokenrail_error::Result;

use super::orientation::Orientation;
use crate::picture::{Size, on_white, with_room};

/// The rows that are gathered at once. A single stored column would use one pixel of each cache line.
const BAND: usize = 32;

/// What the bytes of a pixel are. Its number is how many there are.
#[derive(Clone, Copy)]
pub enum Channels {
    Grey = 1,
    GreyAlpha = 2,
    Rgb = 3,
    Rgba = 4,
}

pub struct Raster {
    size: Size,
    channels: Channels,
    pub samples: Vec<u8>,
}

impl Raster {
    /// A raster of zeros, for a decoder to fill.
    pub fn new(size: Size, channels: Channels) -> Result<Self> {
        let size = size.checked()?;
        let bytes = size.width * size.height * channels as usize;
        let mut samples = with_room(bytes)?;
        samples.resize(bytes, 0);
        Ok(Self {
            size,
            channels,
            samples,
        })
    }

    pub fn rows(&self, orientation: Orientation, take: &mut dyn FnMut(&[u8])) {
        let (mut rgba, mut rgb) = (Vec::new(), Vec::new());
        match self.channels {
            Channels::Grey => self.upright(orientation, &mut |row: &[[u8; 1]]| {
                rgb.clear();
                rgb.extend(row.iter().flat_map(|&[grey]| [grey; 3]));
                take(&rgb);
            }),
            Channels::GreyAlpha => self.upright(orientation, &mut |row: &[[u8; 2]]| {
                rgba.clear();
                rgba.extend(row.iter().map(|&[grey, alpha]| [grey, grey, grey, alpha]));
                on_white(rgba.as_flattened(), &mut rgb);
                take(&rgb);
            }),
            Channels::Rgb => self.upright(orientation, &mut |row: &[[u8; 3]]| {
                take(row.as_flattened());
            }),
            Channels::Rgba => self.upright(orientation, &mut |row: &[[u8; 4]]| {
                on_white(row.as_flattened(), &mut rgb);
                take(&rgb);
            }),
        }
    }

    /// Gives the rows that a person sees, without a turned copy of the whole.
    fn upright<const N: usize>(&self, orientation: Orientation, take: &mut dyn FnMut(&[[u8; N]])) {
        let (stored, _) = self.samples.as_chunks::<N>();
        let Size { width, height } = self.size;
        if orientation == Orientation::default() {
            return stored.chunks_exact(width).for_each(take);
        }
        let stored_at = |x: usize, y: usize| {
            let (x, y) = if orientation.transposed {
                (y, x)
            } else {
                (x, y)
            };
            let x = if orientation.from_right {
                width - 1 - x
            } else {
                x
            };
            let y = if orientation.from_bottom {
                height - 1 - y
            } else {
                y
            };
            stored[y * width + x]
        };
        let seen = orientation.seen(self.size);
        let mut band = vec![[0; N]; BAND * seen.width];
        for top in (0..seen.height).step_by(BAND) {
            let rows = BAND.min(seen.height - top);
            for x in 0..seen.width {
                for row in 0..rows {
                    band[row * seen.width + x] = stored_at(x, top + row);
                }
            }
            let band = band.chunks_exact(seen.width);
            band.take(rows).for_each(&mut *take);
        }
    }
}
