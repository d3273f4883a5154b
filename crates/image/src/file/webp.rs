//! WebP, by `image-webp`.

use std::io::Cursor;

use image_webp::{DecodingError, WebPDecoder};

use super::format::{Fault, Format, Header, Reading};
use super::orientation::Orientation;
use super::raster::{Channels, Raster};
use crate::picture::Size;

pub const FORMAT: Format = Format {
    name: "WebP",
    matches: infer::image::is_webp,
    header,
    decode,
};

fn header(bytes: &[u8]) -> Reading<Header> {
    // The decoder would make up the last few bytes of a lossy file.
    chunks(bytes).next().ok_or(Fault::CutShort)?;
    let mut decoder = WebPDecoder::new(Cursor::new(bytes))?;
    // It allocates what a chunk claims to hold.
    decoder.set_memory_limit(bytes.len());
    let (width, height) = decoder.dimensions();
    let (width, height) = (width as usize, height as usize);
    Ok(Header {
        size: Size { width, height },
        orientation: Orientation::from_exif(decoder.exif_metadata()?.as_deref()),
    })
}

fn decode(bytes: &[u8], size: Size) -> Reading<Raster> {
    let mut decoder = WebPDecoder::new(Cursor::new(bytes))?;
    if decoder.is_animated() && first_frame_fits_its_alpha(bytes) != Some(true) {
        return Err(Fault::Damaged);
    }
    let channels = match decoder.has_alpha() {
        true => Channels::Rgba,
        false => Channels::Rgb,
    };
    let mut raster = Raster::new(size, channels)?;
    decoder.read_image(&mut raster.samples)?;
    Ok(raster)
}

/// The decoder panics on a frame whose lossy colours are of another size than its alpha.
fn first_frame_fits_its_alpha(bytes: &[u8]) -> Option<bool> {
    let (_, frame) = chunks(bytes.get(12..)?).find(|(name, _)| name == b"ANMF")?;
    let (head, body) = frame.split_first_chunk::<16>()?;
    let mut parts = chunks(body);
    if parts.next()?.0 != b"ALPH" {
        return Some(true);
    }
    let colours = parts.next()?.1.first_chunk::<10>()?;
    let framed = |at: usize| 1 + u32::from_le_bytes([head[at], head[at + 1], head[at + 2], 0]);
    let coded = |at: usize| u32::from_le_bytes([colours[at], colours[at + 1] & 0x3f, 0, 0]);
    let is_key_frame = colours[0] & 1 == 0;
    Some(is_key_frame && framed(6) == coded(6) && framed(9) == coded(8))
}

/// The names and contents of RIFF chunks, for as long as they are whole.
fn chunks(mut bytes: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    std::iter::from_fn(move || {
        let (name, rest) = bytes.split_at_checked(4)?;
        let (length, rest) = rest.split_first_chunk()?;
        let (content, rest) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
        bytes = rest.get(content.len() % 2..).unwrap_or_default();
        Some((name, content))
    })
}

/// The file is as long as it says, so even running out of bytes means damage.
impl From<DecodingError> for Fault {
    fn from(_: DecodingError) -> Self {
        Self::Damaged
    }
}
