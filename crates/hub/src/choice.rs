//! Which of a repository's GGUFs a tag such as `Q4_K_M` means, as with llama.cpp's `-hf`.

use std::collections::HashSet;

use tokenrail_error::{Code, Result};
use tokenrail_order::Order;

use crate::name::is_safe_name;

/// The tag that asks for the default.
const LATEST: &str = "latest";
/// Without a tag, the first of these that there is, or else the first file.
const PREFERRED: [&str; 2] = ["Q4_K_M", "Q8_0"];
/// In the names of GGUFs that go with a model, and are none.
const COMPANIONS: [&str; 2] = ["MMPROJ", "IMATRIX"];
/// A draft head's name starts with its kind. Further on, that may mean a whole model with such a head.
const DRAFTS: [&str; 4] = ["MTP-", "DFLASH-", "EAGLE3-", "DSPARK-"];
/// What comes before the first digit in the name of a quantisation.
const TYPES: [&str; 7] = ["Q", "IQ", "TQ", "F", "FP", "BF", "MXFP"];

/// The file that a tag means. Without a tag, the default one if there are GGUFs and no safetensors:
/// many such repositories have a `config.json` too.
pub fn pick_gguf<'a>(paths: &'a [String], tag: Option<&str>) -> Result<Option<&'a str>> {
    let Some(tag) = tag else {
        let has_safetensors = paths.iter().any(|path| path.ends_with(".safetensors"));
        return Ok(choose(paths, LATEST).filter(|_| !has_safetensors));
    };
    choose(paths, tag).map(Some).ok_or_else(|| {
        let tags = gguf_tags(paths).unwrap_or_else(|| "no GGUF".to_owned());
        Code::ModelNotFound.error(format!("there is no {tag} file; the repository has {tags}"))
    })
}

/// The tags that would pick a file, as a list in words, if there are any.
pub fn gguf_tags(paths: &[String]) -> Option<String> {
    let (models, mut seen) = (models(paths), HashSet::new());
    let tags = models.iter().map(|(_, stem)| tag_of(stem));
    let tags = Vec::from_iter(tags.filter(|tag| seen.insert(*tag)));
    (!tags.is_empty()).then(|| tags.join(", "))
}

/// The name of the first part of the GGUF that a file is, or is a part of.
pub fn first_part(name: &str) -> String {
    match split_part(name) {
        Some([whole, _, parts]) => format!("{whole}-00001-of-{parts}"),
        None => name.to_owned(),
    }
}

/// `WHOLE-00002-of-00003.gguf` as the whole's name, the part's number, and the ending.
fn split_part(name: &str) -> Option<[&str; 3]> {
    let is_number = |text: &str| text.len() == 5 && text.bytes().all(|b| b.is_ascii_digit());
    let [ending, of, part, whole] = name.rsplitn(4, '-').collect::<Vec<_>>()[..] else {
        return None;
    };
    let (parts, _) = ending.split_once('.')?;
    let is_part = of.eq_ignore_ascii_case("of") && is_number(part) && is_number(parts);
    is_part.then_some([whole, part, ending])
}

/// Each model's path and stem, the likelier ones first.
fn models(paths: &[String]) -> Vec<(&str, String)> {
    let models = paths.iter().filter_map(|path| Some((&**path, stem(path)?)));
    let mut models: Vec<(&str, String)> = models.collect();
    // Some draft heads are named so too, and those lie beside a model that is not.
    models.order_by_key(|(_, stem)| DRAFTS.iter().any(|word| name_of(stem).contains(word)));
    models
}

fn choose<'a>(paths: &'a [String], tag: &str) -> Option<&'a str> {
    let models = models(paths);
    let find = |tag: &str| {
        let tag = tag.to_ascii_uppercase();
        let in_path = models.iter().find(|(_, stem)| has_word(stem, &tag));
        in_path.or_else(|| models.iter().find(|(_, stem)| tag_of(stem) == tag))
    };
    let found = match tag.eq_ignore_ascii_case(LATEST) {
        true => PREFERRED.into_iter().find_map(find).or(models.first()),
        false => find(tag),
    };
    found.map(|&(path, _)| path)
}

/// A model's path in capitals, without its ending. `None` for other files and for later parts.
pub(crate) fn stem(path: &str) -> Option<String> {
    whole_stem(path).filter(|stem| {
        let name = name_of(stem);
        !COMPANIONS.iter().any(|word| name.contains(word))
            && !DRAFTS.iter().any(|word| name.starts_with(word))
    })
}

/// The same for any GGUF, be it a model or not.
pub(crate) fn whole_stem(path: &str) -> Option<String> {
    let upper = path.to_ascii_uppercase();
    let stem = upper.strip_suffix(".GGUF").filter(|_| is_safe_name(path))?;
    match split_part(&upper) {
        Some([whole, part, _]) => (part == "00001").then(|| whole.to_owned()),
        None => Some(stem.to_owned()),
    }
}

pub(crate) fn name_of(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// Whether the tag stands by itself, so that `F16` is not found in `BF16`, nor `Q4_K` in `Q4_K_M`.
fn has_word(stem: &str, tag: &str) -> bool {
    let starts = stem.match_indices(['-', '.', '/']).map(|(at, _)| at + 1);
    let mut rests = starts
        .chain([0])
        .filter_map(|at| stem[at..].strip_prefix(tag));
    rests.any(|rest| rest.is_empty() || rest.starts_with(['-', '.']))
}

/// The name's last word, from the quantisation on if underscores join one to it.
pub(crate) fn tag_of(stem: &str) -> &str {
    let word = stem.rsplit(['-', '.', '/']).next().unwrap_or(stem);
    let rests = word.match_indices('_').map(|(at, _)| &word[at + 1..]);
    [word]
        .into_iter()
        .chain(rests)
        .find(|rest| is_type(rest))
        .unwrap_or(word)
}

pub(crate) fn is_type(word: &str) -> bool {
    let digit = word.find(|c: char| c.is_ascii_digit());
    digit.is_some_and(|at| TYPES.contains(&&word[..at]))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn tags_choose_as_the_table_says() {
        let table = include_str!("../../../tests/fixtures/hub-choices.json");
        let table: Vec<Value> = serde_json::from_str(table).unwrap();
        assert!(table.len() > 5);
        for repository in table {
            let files: Vec<String> = serde_json::from_value(repository["files"].clone()).unwrap();
            for (tag, expected) in repository["choices"].as_object().unwrap() {
                let tags = gguf_tags(&files).unwrap_or_default();
                let tags = Vec::from_iter(tags.split_terminator(", "));
                let chosen = choose(&files, tag).map_or(json!(tags), |path| json!(path));
                assert_eq!(chosen, *expected, "{tag} of {files:?}");
            }
        }
    }
}
