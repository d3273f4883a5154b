//! Describes a tokenizer.json in GGUF's terms.

use std::collections::{HashMap, HashSet};

use tokenrail_error::{Code, Error, Result};

use super::added::AddedToken;
use super::description::{
    Alphabet, Description, GEMMA4_MARKERS, Kind, Merging, Method, Token, check_size, invalid,
};
use super::families::FAMILIES;
use super::gguf::{GgufVocabulary, padding, scored_merges, strips_in_phi3, unigram_steps};
use super::normalize::{Normalizer, Rewrite};
use super::unigram::Unigram;
use super::wordpiece::{self, WORD_CHARACTERS, WordPiece};
use super::words::{Behavior, Prefix, Step};
use super::{Tokenizer, json};

impl GgufVocabulary {
    /// Describes a tokenizer.json for a model with `size` logits, padding with unused tokens.
    /// `bos` and `eos` are left to the caller if the tokenizer doesn't add them.
    ///
    /// A tokenizer that GGUF can't express is refused, but for two losses that all published GGUFs
    /// share: a SentencePiece model that puts a space only at the very start also gets one after
    /// each control token, and a Unigram model that squeezes spaces also drops those at the end.
    pub fn from_tokenizer_json(json: &str, size: usize) -> Result<Self> {
        let mut description = json::describe(json)?;
        check_size(size)?;
        // The smallest Gemma 3 has no row for the image token of its larger siblings.
        let mut spare = description.tokens.iter().skip(size);
        if spare.any(|token| token.kind.is_text()) {
            return Err(invalid(format!(
                "the tokenizer has {} tokens but the model has only {size}",
                description.tokens.len()
            )));
        }
        description.tokens.resize(size, Token::default());
        description.added.retain(|token| (token.id as usize) < size);
        if description.added.iter().any(|token| token.single_word) {
            return Err(inexpressible("added tokens that match only whole words"));
        }
        let kind = match (&description.method, description.alphabet) {
            (Method::WordPiece(pieces), _) => word_piece(&description, *pieces)?,
            (Method::Unigram(model), _) => unigram(&description, model)?,
            (Method::Merging(merging), Alphabet::ByteLevel) => byte_level(&description, merging)?,
            (Method::Merging(merging), _) => sentence_piece(&description, merging)?,
        };
        let (before, after) = (&description.frame.before, &description.frame.after);
        if before.len() > 1 || after.len() > 1 {
            return Err(inexpressible("this post-processor"));
        }
        let ids = |wanted: fn(&&AddedToken) -> bool| {
            let tokens = description.added.iter().filter(wanted);
            tokens.map(|token| token.id).collect()
        };
        let mut this = Self {
            bos: before.first().copied(),
            eos: after.first().copied(),
            add_bos: Some(!before.is_empty()),
            add_eos: Some(!after.is_empty()),
            unknown: description.method.unknown(),
            strip_left: ids(|token| token.lstrip),
            strip_right: ids(|token| token.rstrip),
            ..kind
        };
        for (id, mut token) in description.tokens.into_iter().enumerate() {
            if description.alphabet == Alphabet::WordPiece {
                wordpiece::to_gguf_spelling(&mut token);
            }
            if GEMMA4_MARKERS.contains(&token.text.as_str()) {
                token.kind = Kind::UserDefined;
            }
            this.token_types.push(token.kind as i32);
            this.tokens.push(match token.kind {
                Kind::Unused => padding(id),
                _ => token.text,
            });
        }
        // Never write a vocabulary that won't load.
        Tokenizer::from_gguf(this.clone())?;
        Ok(this)
    }
}

fn byte_level(description: &Description, merging: &Merging) -> Result<GgufVocabulary> {
    let nfc = match description.normalizer.0[..] {
        [] => None,
        [Rewrite::Nfc] => Some(true),
        _ => return Err(inexpressible("this normalizer")),
    };
    let mut families = FAMILIES.iter();
    let family = families
        .find(|each| each.whole_words == merging.whole_words && each.has_steps(&description.steps))
        .ok_or_else(|| inexpressible("this pre-tokenizer"))?;
    Ok(GgufVocabulary {
        model: "gpt2".into(),
        pre: Some(family.names[0].into()),
        merges: listed(merging),
        add_space_prefix: Some(false),
        nfc,
        ..GgufVocabulary::default()
    })
}

fn listed(merging: &Merging) -> Vec<String> {
    let line = |(left, right): &(String, String)| format!("{left} {right}");
    merging.merges.iter().map(line).collect()
}

fn sentence_piece(description: &Description, merging: &Merging) -> Result<GgufVocabulary> {
    let normalizer = &description.normalizer;
    // Gemma splits at spaces after replacing them all, which does nothing.
    let idle_split = Step::split(" ", Behavior::MergedWithPrevious);
    let unsplit = description.steps.iter().all(|step| *step == idle_split);
    let space_prefix = match description.steps[..] {
        [Step::Metaspace(prefix)] if normalizer.is_empty() => prefix != Prefix::Never,
        _ if unsplit && *normalizer == Normalizer::sentence_piece(true) => true,
        _ if unsplit && *normalizer == Normalizer::sentence_piece(false) => false,
        _ => return Err(inexpressible("this normalizer and pre-tokenizer")),
    };
    let is_gemma4 = has_added(description, &GEMMA4_MARKERS);
    if is_gemma4 && merging.byte_fallback && !merging.whole_words && !space_prefix {
        return Ok(GgufVocabulary {
            model: "gemma4".into(),
            merges: listed(merging),
            add_space_prefix: Some(false),
            ..GgufVocabulary::default()
        });
    }

    let mut first_ranks = HashMap::new();
    for (rank, (left, right)) in merging.merges.iter().enumerate() {
        first_ranks.entry(format!("{left}{right}")).or_insert(rank);
    }
    let score = |token: &Token| first_ranks.get(&token.text).map_or(0.0, |&at| -(at as f32));
    let scores: Vec<f32> = description.tokens.iter().map(score).collect();
    let listed: HashSet<_> = merging.merges.iter().collect();
    let implied = scored_merges(&description.tokens, &scores)?;
    if !merging.byte_fallback
        || merging.whole_words
        || !implied.iter().all(|merge| listed.contains(merge))
    {
        return Err(inexpressible(
            "merges that are neither byte-level nor SentencePiece's",
        ));
    }
    Ok(GgufVocabulary {
        model: "llama".into(),
        pre: Some("default".into()),
        scores,
        add_space_prefix: Some(space_prefix),
        name: is_phi3(description).then(|| "Phi3".into()),
        ..GgufVocabulary::default()
    })
}

fn has_added(description: &Description, names: &[&str]) -> bool {
    let text = |token: &AddedToken| description.tokens[token.id as usize].text.as_str();
    let has = |name: &&str| description.added.iter().any(|token| text(token) == *name);
    names.iter().all(has)
}

/// Whether llama.cpp would strip the right white space if it took this vocabulary for Phi-3's.
fn is_phi3(description: &Description) -> bool {
    let text = |token: &AddedToken| description.tokens[token.id as usize].text.as_str();
    let mut added = description.added.iter();
    has_added(description, &["<unk>", "<s>", "</s>", "<|endoftext|>"])
        && added.all(|token| token.rstrip == strips_in_phi3(text(token)))
}

fn word_piece(description: &Description, pieces: WordPiece) -> Result<GgufVocabulary> {
    let has = |rewrite| description.normalizer.0.contains(&rewrite);
    let (strip_accents, lowercase) = (has(Rewrite::DropAccents), has(Rewrite::Lowercase));
    if description.normalizer != wordpiece::normalizer(strip_accents, lowercase)
        || description.steps != wordpiece::steps()
        || pieces.word_characters != WORD_CHARACTERS
        || description.frame.before.is_empty()
        || description.frame.after.is_empty()
    {
        return Err(inexpressible(
            "a WordPiece tokenizer that differs from BERT's",
        ));
    }
    Ok(GgufVocabulary {
        model: "bert".into(),
        pre: Some("default".into()),
        separator: description.frame.after.first().copied(),
        lowercase: Some(lowercase),
        strip_accents: Some(strip_accents),
        ..GgufVocabulary::default()
    })
}

fn unigram(description: &Description, model: &Unigram) -> Result<GgufVocabulary> {
    let (character_map, later) = match &description.normalizer.0[..] {
        [Rewrite::Map(map), later @ ..] => (map.0.clone(), later),
        all => (Vec::new(), all),
    };
    let is_about_spaces = |it: &Rewrite| matches!(it, Rewrite::Squeeze(_) | Rewrite::Strip { .. });
    let ways = [(true, true), (false, true), (false, false)].into_iter();
    let (squeezes, space_prefix) = ways
        .filter(|_| later.iter().all(is_about_spaces))
        .find(|&(squeezes, prefix)| description.steps == unigram_steps(squeezes, prefix))
        .ok_or_else(|| inexpressible("this normalizer and pre-tokenizer"))?;
    let score = |id: usize| model.scores.get(id).map_or(0.0, |&score| score as f32);
    Ok(GgufVocabulary {
        model: "t5".into(),
        pre: Some("default".into()),
        scores: (0..description.tokens.len()).map(score).collect(),
        character_map,
        squeezes_spaces: Some(squeezes || !later.is_empty()),
        add_space_prefix: Some(space_prefix),
        ..GgufVocabulary::default()
    })
}

fn inexpressible(what: &str) -> Error {
    Code::ModelUnsupported.error(format!(
        "GGUF has no way to describe {what}; run the model from its safetensors folder instead"
    ))
}
