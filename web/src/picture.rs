//! The engine's [`Picture`]s, from the `SentImage`s of `web/ts/protocol.ts`.

use std::hint::black_box;
use std::sync::Arc;

use js_sys::{Reflect, Uint8Array};
use tokenrail_engine::{
    Code, Error, ImageFile, LocalFuture, Picture, Result, Size, digest_of_pixels, on_white,
};
use tokenrail_parts::DECODERS;
use wasm_bindgen::prelude::*;

/// About so many pixels are read at a time, in no more rows than any browser's canvas can have.
const STRIP_PIXELS: usize = 1 << 20;
const STRIP_ROWS: usize = 4096;

#[wasm_bindgen(raw_module = "./images/pixels.js")]
extern "C" {
    #[wasm_bindgen(catch)]
    async fn decode(image: &JsValue) -> std::result::Result<JsValue, JsValue>;

    #[wasm_bindgen(catch, js_name = readStrip)]
    fn read_strip(
        image: &JsValue,
        top: usize,
        rows: usize,
    ) -> std::result::Result<JsValue, JsValue>;
}

/// A picture whose pixels the browser holds.
#[derive(Debug)]
struct Bitmap {
    image: JsValue,
    size: Size,
    digest: [u8; 32],
}

/// Checks an image's size, and decodes nothing that has a digest.
pub(crate) async fn open(image: JsValue) -> Result<Arc<dyn Picture>> {
    let place = field(&image, "place").as_string().unwrap_or_default();
    let picture = match bytes_of(&field(&image, "bytes")) {
        Some(bytes) => DECODERS.run(async || open_file(bytes)).await,
        None => open_bitmap(image).await,
    };
    picture.map_err(|error| error.at(place))
}

fn open_file(bytes: Uint8Array) -> Result<Arc<dyn Picture>> {
    // One byte past the limit is enough to be refused.
    let bytes = bytes.subarray(0, ImageFile::MAX_BYTES as u32 + 1).to_vec();
    // With its type hidden, only the part refers to the decoders.
    Ok(black_box(Arc::new(ImageFile::open(bytes)?)))
}

async fn open_bitmap(image: JsValue) -> Result<Arc<dyn Picture>> {
    let side = |name| field(&image, name).as_f64().unwrap_or_default() as usize;
    let (width, height) = (side("width"), side("height"));
    let given = bytes_of(&field(&image, "digest"));
    let mut bitmap = Bitmap {
        image,
        size: Size { width, height }.checked()?,
        digest: [0; 32],
    };
    match given.and_then(|given| given.to_vec().try_into().ok()) {
        Some(digest) => bitmap.digest = digest,
        None => {
            bitmap.fetch().await?;
            bitmap.digest = digest_of_pixels(&bitmap)?;
        }
    }
    Ok(Arc::new(bitmap))
}

impl Picture for Bitmap {
    fn size(&self) -> Size {
        self.size
    }

    fn digest(&self) -> Result<[u8; 32]> {
        Ok(self.digest)
    }

    fn fetch(&self) -> LocalFuture<'_, Result<()>> {
        Box::pin(async { decode(&self.image).await.map(drop).map_err(unreadable) })
    }

    fn rows(&self, take: &mut dyn FnMut(&[u8])) -> Result<()> {
        let (Size { width, height }, mut rgb) = (self.size, Vec::new());
        let rows = STRIP_PIXELS.div_ceil(width).min(STRIP_ROWS);
        for top in (0..height).step_by(rows) {
            let strip = read_strip(&self.image, top, rows.min(height - top));
            let strip: Uint8Array = strip.map_err(unreadable)?.unchecked_into();
            for rgba in strip.to_vec().chunks(4 * width) {
                on_white(rgba, &mut rgb);
                take(&rgb);
            }
        }
        Ok(())
    }
}

fn field(image: &JsValue, name: &str) -> JsValue {
    Reflect::get(image, &name.into()).unwrap_or_default()
}

fn bytes_of(value: &JsValue) -> Option<Uint8Array> {
    value.dyn_ref().cloned()
}

fn unreadable(thrown: JsValue) -> Error {
    let cause = crate::from_js(&thrown, &[], Code::InvalidRequest);
    Code::InvalidRequest.error(format!("the browser can't decode this image ({cause})"))
}
