//! PNG, by `png`.

use std::io::Cursor;

use png::{ColorType, DecodeOptions, Decoder, DecodingError, Reader, Transformations};

use super::format::{Fault, Format, Header, Reading};
use super::orientation::Orientation;
use super::raster::{Channels, Raster};
use crate::picture::Size;

pub const FORMAT: Format = Format {
    name: "PNG",
    matches: infer::image::is_png,
    header,
    decode,
};

fn reader(bytes: &[u8]) -> Reading<(Reader<Cursor<&[u8]>>, Size)> {
    let mut options = DecodeOptions::default();
    // Neither is used, and either can be compressed to a thousandth of its size.
    options.set_ignore_text_chunk(true);
    options.set_ignore_iccp_chunk(true);
    // Transparency and rotation are ancillary chunks.
    options.set_skip_ancillary_crc_failures(false);
    let mut decoder = Decoder::new_with_options(Cursor::new(bytes), options);
    decoder.set_transformations(Transformations::normalize_to_color8());
    let info = decoder.read_header_info()?;
    let (width, height) = (info.width as usize, info.height as usize);
    // Reading on would refuse a huge size in less clear words.
    let size = Size { width, height }.checked()?;
    Ok((decoder.read_info()?, size))
}

fn header(bytes: &[u8]) -> Reading<Header> {
    let (reader, size) = reader(bytes)?;
    let orientation = Orientation::from_exif(reader.info().exif_metadata.as_deref());
    Ok(Header { size, orientation })
}

fn decode(bytes: &[u8], size: Size) -> Reading<Raster> {
    let (mut reader, _) = reader(bytes)?;
    // The decoder panics on a palette that is too long, or ends in part of a colour.
    let palette = reader.info().palette.as_deref();
    if palette.is_some_and(|palette| palette.len() % 3 != 0 || palette.len() > 3 * 256) {
        return Err(Fault::Damaged);
    }
    let channels = match reader.output_color_type().0 {
        ColorType::Grayscale => Channels::Grey,
        ColorType::GrayscaleAlpha => Channels::GreyAlpha,
        ColorType::Rgb => Channels::Rgb,
        ColorType::Rgba => Channels::Rgba,
        ColorType::Indexed => return Err(Fault::Damaged),
    };
    let mut raster = Raster::new(size, channels)?;
    reader.next_frame(&mut raster.samples)?;
    Ok(raster)
}

impl From<DecodingError> for Fault {
    fn from(error: DecodingError) -> Self {
        match error {
            DecodingError::IoError(error) => error.into(),
            _ => Self::Damaged,
        }
    }
}
