//! The parts of a message that are images.

use std::sync::Arc;

use serde_json::{Value, json};
use tokenrail_error::{Code, Result};
use tokenrail_image::ImageFile;
use tokenrail_parts::{DECODERS, VISION};

use crate::request::start::Starter;
use crate::request::{Request, invalid};

/// An image in a message.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Attached {
    /// The byte of the message's text that it comes before.
    pub(crate) at: usize,
    /// Its place in [`Request::images`].
    pub(crate) index: usize,
    pub(crate) is_low: bool,
    /// Its message and its part in the request as it came, for errors.
    pub(crate) place: [usize; 2],
}

pub(crate) fn name([message, part]: [usize; 2]) -> String {
    format!("messages[{message}].content[{part}]")
}

pub(crate) fn is_image(part: &Value) -> bool {
    part["type"] == "image" || part["type"] == "image_url"
}

/// The URL in a message's part.
pub enum ImageUrl<'a> {
    /// A `data:` URL, which the engine reads.
    Inline(&'a str),
    /// Any other, which a front end has to fetch.
    Remote(&'a str),
}

/// That of a part, if it is an image and has one.
pub fn image_url(part: &Value) -> Option<ImageUrl<'_>> {
    let image = part.get("image_url").filter(|_| is_image(part))?;
    let url = image["url"].as_str().or(image.as_str())?;
    Some(match url.trim_start().get(..5) {
        Some(scheme) if scheme.eq_ignore_ascii_case("data:") => ImageUrl::Inline(url),
        _ => ImageUrl::Remote(url),
    })
}

impl Attached {
    /// Takes a part that [`Starter::take_images`] has written.
    pub(crate) fn of(part: &Value, at: usize) -> Option<Self> {
        Some(Self {
            at,
            index: part["index"].as_u64().filter(|_| is_image(part))? as usize,
            is_low: part["detail"] == "low",
            place: [0, 1].map(|side| part["place"][side].as_u64().unwrap_or(0) as usize),
        })
    }
}

impl Request {
    /// Whether any message holds an image.
    pub fn has_images(&self) -> bool {
        let parts = self
            .messages
            .iter()
            .filter_map(|it| it["content"].as_array());
        parts.flatten().any(is_image)
    }
}

impl Starter {
    /// Checks the images, and has each part name one of the request's own.
    pub(crate) fn take_images(&self, request: &mut Request) -> Result<()> {
        match request.has_images() {
            false => Ok(()),
            true if self.sees() => VISION.call(|| take_all(request)),
            true => Err(Code::ModelUnsupported
                .error("the conversation has an image, but the model has no image encoder")),
        }
    }
}

fn take_all(request: &mut Request) -> Result<()> {
    let given = request.images.len();
    for (index, message) in request.messages.iter_mut().enumerate() {
        let may_show = message["role"] == "user" || message["role"] == "tool";
        let parts = message.get_mut("content").and_then(Value::as_array_mut);
        for (place, part) in parts
            .into_iter()
            .flatten()
            .enumerate()
            .filter(|it| is_image(it.1))
        {
            let mut take = || {
                if !may_show {
                    return Err(invalid(
                        "only the user's messages and a tool's may hold an image",
                    ));
                }
                let (source, detail) = read(part, given)?;
                let index = match source {
                    Source::Given(index) => {
                        request.images[index].size().checked().map(|_| index)?
                    }
                    Source::Url(url) => {
                        let open = || ImageFile::from_data_url(url).map(|it| Arc::new(it) as _);
                        request.images.push(DECODERS.call(open)?);
                        request.images.len() - 1
                    }
                };
                Ok(json!({ "type": "image", "index": index, "detail": detail }))
            };
            let mut taken = take().map_err(|error| error.at(name([index, place])))?;
            taken["place"] = json!([index, place]);
            *part = taken;
        }
    }
    Ok(())
}

enum Source<'a> {
    Given(usize),
    Url(&'a str),
}

/// With its detail. The request came with so many pictures.
fn read(part: &Value, given: usize) -> Result<(Source<'_>, &str)> {
    let image = &part["image_url"];
    let detail = [&image["detail"], &part["detail"]]
        .into_iter()
        .find(|it| !it.is_null());
    let detail = match detail.map_or(Some("auto"), Value::as_str) {
        Some(detail @ ("auto" | "low" | "high" | "original")) => detail,
        _ => return Err(invalid("an image's `detail` is auto, low or high")),
    };
    let source = match (image_url(part), part["index"].as_u64()) {
        (Some(ImageUrl::Inline(url)), _) => Source::Url(url),
        (Some(_), _) => {
            return Err(invalid(
                "an image's URL is not fetched. Give its bytes as a `data:` URL",
            ));
        }
        (None, Some(index)) if index < given as u64 => Source::Given(index as usize),
        (None, _) => {
            let form = r#"an image is {"type": "image_url", "image_url": {"url": "data:…"}}"#;
            return Err(invalid(form));
        }
    };
    Ok((source, detail))
}
