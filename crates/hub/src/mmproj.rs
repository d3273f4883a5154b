//! Which `mmproj` file, a GGUF's image encoder, goes with a model.
//!
//! As with llama.cpp's `-hf`, it lies in the model's folder or one above, the nearest folder wins, and
//! then the nearest quantisation. But a folder may hold several models, and a wrong encoder of the
//! right size would only make answers wrong. So there the names have to settle it.

use tokenrail_error::{Code, Result};

use crate::choice::{first_part, is_type, name_of, stem, tag_of, whole_stem};

const MMPROJ: &str = "MMPROJ";
/// Words that don't say which model a file is of.
const FILLERS: [&str; 6] = [MMPROJ, "MODEL", "GGML", "GGUF", "UD", "I1"];
/// The most files that an error lists.
const MAX_NAMED: usize = 8;

/// Whether a file is named as a GGUF's image encoder is.
pub fn is_mmproj(path: &str) -> bool {
    whole_stem(path).is_some_and(|stem| name_of(&stem).contains(MMPROJ))
}

/// The encoder of the GGUF at `model`, among the `paths` of its folder or its repository.
///
/// The error is `model_unsupported` if there is none, or if it is not clear which. A front end follows
/// it with its own way to name one.
pub fn pick_mmproj<'a>(paths: &'a [String], model: &str) -> Result<&'a str> {
    let first = first_part(model);
    let own = Named::new(
        model,
        &whole_stem(&first).unwrap_or(first.to_ascii_uppercase()),
    );
    let encoders = paths.iter().filter(|path| is_mmproj(path));
    let encoders = encoders.filter_map(|path| Some(Named::new(path, &whole_stem(path)?)));
    let encoders = Vec::from_iter(encoders.filter(|it| model.starts_with(it.folder())));

    let kinship = |it: &Named| {
        let shared = it.is_part_of(&own).then_some(it.words.len());
        (it.words == own.words, it.folder().len(), shared)
    };
    let closest = encoders.iter().map(kinship).max();
    let closest = || encoders.iter().filter(|it| Some(kinship(it)) == closest);
    let distance = |it: &&Named| (it.tag != own.tag, it.bits().abs_diff(own.bits()));
    let Some(best) = closest().min_by_key(distance) else {
        return Err(Code::ModelUnsupported.error(
            "this model can't see images: a GGUF needs an mmproj file for that, and none was found \
             with it",
        ));
    };

    let models = paths.iter().filter(|path| path.starts_with(best.folder()));
    let mut models = models.filter_map(|path| Some(Named::new(path, &stem(path)?)));
    let is_rival =
        |it: Named| it.words != own.words && (best.is_part_of(&it) || !best.is_part_of(&own));
    let is_alone = closest().all(|it| it.words == best.words);
    if best.words == own.words || is_alone && !models.any(is_rival) {
        return Ok(best.path);
    }
    let named = Vec::from_iter(encoders.iter().take(MAX_NAMED).map(|it| it.path));
    let more = if encoders.len() > MAX_NAMED {
        ", …"
    } else {
        ""
    };
    Err(Code::ModelUnsupported.error(format!(
        "images need this model's mmproj file, but the files of several models are here, and no name \
         says that one of these is its own: {}{more}",
        named.join(", ")
    )))
}

/// A file, with its name taken apart.
struct Named<'a> {
    path: &'a str,
    /// Those that say which model it is of.
    words: Vec<String>,
    /// Its quantisation, if the name has one.
    tag: String,
}

impl<'a> Named<'a> {
    fn new(path: &'a str, stem: &str) -> Self {
        let (mut words, mut tag) = (Vec::new(), "");
        for mut joined in name_of(stem).split(['-', '.', ' ']) {
            let end = tag_of(joined);
            if is_type(end) {
                (joined, tag) = (joined.strip_suffix(end).unwrap_or(joined), end);
            }
            let is_telling = |word: &&str| !word.is_empty() && !FILLERS.contains(word);
            words.extend(joined.split('_').filter(is_telling).map(str::to_owned));
        }
        let tag = tag.to_owned();
        Self { path, words, tag }
    }

    /// With its final slash, or empty.
    fn folder(&self) -> &str {
        let folder = self.path.strip_suffix(name_of(self.path));
        folder.unwrap_or_default()
    }

    /// The first number in its quantisation, or 0.
    fn bits(&self) -> usize {
        let mut numbers = self.tag.split(|c: char| !c.is_ascii_digit());
        numbers.find_map(|it| it.parse().ok()).unwrap_or(0)
    }

    /// Whether the other's name has all these words in a row. `mmproj-F16` is part of any.
    fn is_part_of(&self, other: &Named) -> bool {
        let words = &self.words[..];
        words.is_empty() || other.words.windows(words.len()).any(|run| run == words)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Names have no ending, and spaces between them. The first is the model.
    fn pick(names: &str) -> Result<String> {
        let paths = Vec::from_iter(names.split(' ').map(|name| format!("{name}.gguf")));
        pick_mmproj(&paths, &paths[0]).map(|path| path.replace(".gguf", ""))
    }

    #[test]
    fn a_lone_model_gets_the_nearest_folder_and_then_the_nearest_quantisation() {
        for (names, expected) in [
            ("m-Q4_K_M mmproj-m-f16 mmproj-m-Q8_0", "mmproj-m-Q8_0"),
            ("m-F16 m-Q4_0 mmproj-BF16 mmproj-F16", "mmproj-F16"),
            (
                "m-UD-Q4_K_XL m-MXFP4_MOE mmproj-F32 mmproj-F16",
                "mmproj-F16",
            ),
            ("m.i1-IQ4_XS m.mmproj-fp16 m.mmproj-f32", "m.mmproj-fp16"),
            (
                "m_q4_0 m_f16 imatrix mtp-m mmproj-model-f16-4B",
                "mmproj-model-f16-4B",
            ),
            ("Q8/m-Q8_0-00002-of-00002 m-Q4_0 mmproj-F16", "mmproj-F16"),
            (
                "a/m-Q8_0 mmproj-Q8_0 a/mmproj-F32 a/b/mmproj-Q8_0",
                "a/mmproj-F32",
            ),
            ("a/one b/two a/mmproj b/mmproj", "a/mmproj"),
            ("tuned-Q4_0 MMPROJ-base-F16", "MMPROJ-base-F16"),
        ] {
            assert_eq!(pick(names).as_deref(), Ok(expected), "{names}");
        }
    }

    #[test]
    fn among_several_models_the_name_settles_it() {
        for (names, expected) in [
            (
                "g-4b-Q8_0 g-12b mmproj-g-12b-Q8_0 mmproj-g-4b-F32",
                "mmproj-g-4b-F32",
            ),
            (
                "g-4b g-4b-it mmproj-g-4b-it mmproj-g-4b mmproj",
                "mmproj-g-4b",
            ),
            (
                "org_g-4b-it-Q4_0 other mmproj-F16 mmproj-g-4b",
                "mmproj-g-4b",
            ),
        ] {
            assert_eq!(pick(names).as_deref(), Ok(expected), "{names}");
        }
    }

    #[test]
    fn a_doubtful_pair_is_an_error_that_names_the_candidates() {
        for (names, candidates) in [
            ("one two mmproj-F16", "mmproj-F16.gguf"),
            ("one two mmproj-two", "mmproj-two.gguf"),
            (
                "one mmproj-two mmproj-three",
                "mmproj-two.gguf, mmproj-three.gguf",
            ),
            ("g-4b g-12b mmproj-g", "mmproj-g.gguf"),
            ("q3.5-0.8B q3.5-8B mmproj-q3.5-8B", "mmproj-q3.5-8B.gguf"),
        ] {
            let error = pick(names).unwrap_err().to_string();
            assert!(error.ends_with(&format!(": {candidates}")), "{error}");
        }
    }

    #[test]
    fn a_file_elsewhere_or_with_an_unsafe_name_is_none() {
        for names in [
            "m",
            "m a/mmproj",
            "ab/m a/mmproj",
            "m ../mmproj",
            "m mmproj/n",
        ] {
            let error = pick(names).unwrap_err().to_string();
            assert!(error.contains("none was found"), "{names}: {error}");
        }
    }
}
