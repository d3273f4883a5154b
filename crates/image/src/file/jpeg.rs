//! JPEG, by `zune-jpeg`.

use tokenrail_error::Code;
use zune_jpeg::JpegDecoder;
use zune_jpeg::errors::DecodeErrors;
use zune_jpeg::zune_core::bytestream::ZCursor;
use zune_jpeg::zune_core::options::DecoderOptions;

use super::format::{Fault, Format, Header, Reading};
use super::orientation::Orientation;
use super::raster::{Channels, Raster};
use crate::picture::Size;

pub const FORMAT: Format = Format {
    name: "JPEG",
    matches: infer::image::is_jpeg,
    header,
    decode,
};

/// A decoder that has read the headers, forgiving the stray bytes that some programs leave there.
fn decoder(bytes: &[u8]) -> Reading<JpegDecoder<ZCursor<&[u8]>>> {
    let options = DecoderOptions::default()
        .set_strict_mode(false)
        .set_max_width(Size::MAX_SIDE)
        .set_max_height(Size::MAX_SIDE);
    let mut decoder = JpegDecoder::new_with_options(ZCursor::new(bytes), options);
    decoder.decode_headers()?;
    Ok(decoder)
}

fn header(bytes: &[u8]) -> Reading<Header> {
    let decoder = decoder(bytes)?;
    let (width, height) = decoder.dimensions().ok_or(Fault::Damaged)?;
    Ok(Header {
        size: Size { width, height },
        orientation: Orientation::from_exif(decoder.exif().map(Vec::as_slice)),
    })
}

fn decode(bytes: &[u8], size: Size) -> Reading<Raster> {
    let mut decoder = decoder(bytes)?;
    // Otherwise what is missing or damaged would be grey.
    decoder.set_options(decoder.options().set_strict_mode(true));
    let mut raster = Raster::new(size, Channels::Rgb)?;
    decoder.decode_into(&mut raster.samples)?;
    Ok(raster)
}

impl From<DecodeErrors> for Fault {
    fn from(error: DecodeErrors) -> Self {
        match error {
            DecodeErrors::Unsupported(_) => Self::Other(Code::InvalidRequest.error(
                "the image's JPEG file has a rare coding, such as arithmetic; \
                 save it as an ordinary JPEG",
            )),
            _ if error.is_recoverable_eof() => Self::CutShort,
            _ => Self::Damaged,
        }
    }
}
