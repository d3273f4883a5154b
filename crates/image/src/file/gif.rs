//! A GIF's first frame, by `gif`.

use gif::{ColorOutput, DecodeOptions, Decoder, DecodingError, Frame};

use super::format::{Fault, Format, Header, Reading};
use super::orientation::Orientation;
use super::raster::{Channels, Raster};
use crate::picture::Size;

pub const FORMAT: Format = Format {
    name: "GIF",
    matches: infer::image::is_gif,
    header,
    decode,
};

/// A decoder that is about to read the first frame's pixels, and where that frame lies.
fn first_frame(bytes: &[u8]) -> Reading<(Decoder<&[u8]>, Frame<'static>)> {
    let mut options = DecodeOptions::new();
    options.set_color_output(ColorOutput::RGBA);
    let mut decoder = options.read_info(bytes)?;
    let frame = decoder.next_frame_info()?.ok_or(Fault::Damaged)?.clone();
    Ok((decoder, frame))
}

fn header(bytes: &[u8]) -> Reading<Header> {
    let (decoder, frame) = first_frame(bytes)?;
    // A first frame that sticks out makes the picture larger, as in a browser.
    let side = |screen: u16, start: u16, length: u16| {
        usize::from(screen).max(usize::from(start) + usize::from(length))
    };
    Ok(Header {
        size: Size {
            width: side(decoder.width(), frame.left, frame.width),
            height: side(decoder.height(), frame.top, frame.height),
        },
        orientation: Orientation::default(),
    })
}

fn decode(bytes: &[u8], size: Size) -> Reading<Raster> {
    let (mut decoder, frame) = first_frame(bytes)?;
    let (width, height) = (frame.width.into(), frame.height.into());
    let mut drawn = Raster::new(Size { width, height }, Channels::Rgba)?;
    decoder.read_into_buffer(&mut drawn.samples)?;
    if size == (Size { width, height }) {
        return Ok(drawn);
    }
    // What the frame doesn't cover is transparent.
    let mut screen = Raster::new(size, Channels::Rgba)?;
    let rows = screen.samples.chunks_exact_mut(4 * size.width);
    let drawn = drawn.samples.chunks_exact(4 * width);
    for (row, drawn) in rows.skip(frame.top.into()).zip(drawn) {
        row[4 * usize::from(frame.left)..][..drawn.len()].copy_from_slice(drawn);
    }
    Ok(screen)
}

impl From<DecodingError> for Fault {
    fn from(error: DecodingError) -> Self {
        match error {
            DecodingError::UnexpectedEof => Self::CutShort,
            DecodingError::Io(error) => error.into(),
            _ => Self::Damaged,
        }
    }
}
