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
    let (&[_, _, _, _, length @ ..], rest) =
        bytes.split_first_chunk::<8>().ok_or(Fault::CutShort)?;
    if rest.len() < u32::from_le_bytes(length) as usize {
        return Err(Fault::CutShort);
    }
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
    let channels = match decoder.has_alpha() {
        true => Channels::Rgba,
        false => Channels::Rgb,
    };
    let mut raster = Raster::new(size, channels)?;
    decoder.read_image(&mut raster.samples)?;
    Ok(raster)
}

/// The file is as long as it says, so even running out of bytes means damage.
impl From<DecodingError> for Fault {
    fn from(_: DecodingError) -> Self {
        Self::Damaged
    }
}
