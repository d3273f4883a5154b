//! The mask engine alone, behind `web/ts/masks.ts`, in a module that only its users download.

#![cfg(target_arch = "wasm32")]

use std::sync::Arc;

use tokenrail_engine::{Error, Masks, Request};
use tokenrail_grammar::{Grammar, Matcher};
use wasm_bindgen::prelude::*;

/// An [`Error`] on its way to JavaScript, which gets it as JSON text.
pub struct Failure(Error);

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self(error)
    }
}

impl From<Failure> for JsValue {
    fn from(Failure(error): Failure) -> Self {
        serde_json::to_string(&error).unwrap_or_default().into()
    }
}

/// A vocabulary.
#[wasm_bindgen]
pub struct RawVocabulary(Masks);

#[wasm_bindgen]
impl RawVocabulary {
    /// From all tokens' bytes end to end, and each one's length.
    #[wasm_bindgen(js_name = fromTokens)]
    pub fn from_tokens(mut bytes: &[u8], lengths: &[u32], ends: &[u32]) -> Result<Self, Failure> {
        let next = |&len: &u32| bytes.split_off(..len as usize).unwrap_or_default();
        Ok(Self(Masks::from_tokens(lengths.iter().map(next), ends)?))
    }

    /// From the text of a tokenizer.json.
    #[wasm_bindgen(js_name = fromTokenizer)]
    pub fn from_tokenizer(json: &str, ends: &[u32]) -> Result<Self, Failure> {
        Ok(Self(Masks::from_tokenizer(json, ends)?))
    }

    /// How many tokens there are.
    pub fn size(&self) -> usize {
        self.0.size()
    }

    /// Compiles the constraint of a request, given as JSON text.
    pub fn compile(&self, request: &str) -> Result<RawMatcher, Failure> {
        let (grammar, matcher) = self.0.compile(Request::from_json(request)?)?;
        Ok(RawMatcher(grammar, matcher))
    }
}

/// A place in a constraint.
#[wasm_bindgen]
pub struct RawMatcher(Arc<Grammar>, Matcher);

#[wasm_bindgen]
impl RawMatcher {
    /// What the constraint holds that has no effect.
    pub fn warnings(&self) -> Vec<String> {
        self.0.warnings().to_vec()
    }

    /// A bit for each token.
    pub fn mask(&mut self) -> Result<Vec<u32>, Failure> {
        let mask = self.1.mask().to_vec();
        self.1.check_ambiguity()?;
        Ok(mask)
    }

    /// Takes a token, unless it is not allowed.
    pub fn advance(&mut self, token: u32) -> Result<bool, Failure> {
        let is_taken = self.1.advance(token);
        self.1.check_ambiguity()?;
        Ok(is_taken)
    }

    /// Whether the text may end here.
    #[wasm_bindgen(js_name = isComplete)]
    pub fn is_complete(&self) -> bool {
        self.1.is_complete()
    }

    /// A short text that would complete it.
    #[wasm_bindgen(js_name = closingBytes)]
    pub fn closing_bytes(&mut self) -> Vec<u8> {
        self.1.closing_bytes()
    }

    /// Goes back to the start.
    pub fn reset(&mut self) {
        self.1.reset();
    }
}
