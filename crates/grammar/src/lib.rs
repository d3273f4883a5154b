//! Compiles constraints and computes token masks.
//!
//! This revision fixes the interface only: every constraint is refused.
#![allow(missing_docs)]

use std::sync::Arc;

use serde_json::Value;
use tokenrail_error::{Code, Result};

fn refuse<T>() -> Result<T> {
    Err(Code::ConstraintUnsupported.error("this build has no mask engine"))
}

pub struct Vocabulary(usize);

impl Vocabulary {
    pub fn new<'a>(
        tokens: impl IntoIterator<Item = Option<&'a [u8]>>,
        _end: &[u32],
    ) -> Result<Self> {
        Ok(Self(tokens.into_iter().count()))
    }
    pub fn bytes() -> Self {
        Self(257)
    }
    pub fn len(&self) -> usize {
        self.0
    }
    pub fn is_empty(&self) -> bool {
        self.0 == 0
    }
}

pub struct Grammar(Vec<String>);

impl Grammar {
    pub fn json_schema(_schema: &Value) -> Result<Self> {
        refuse()
    }
    pub fn regex(_pattern: &str) -> Result<Self> {
        refuse()
    }
    pub fn lark(_source: &str) -> Result<Self> {
        refuse()
    }
    pub fn gbnf(_source: &str) -> Result<Self> {
        refuse()
    }
    pub fn warnings(&self) -> &[String] {
        &self.0
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Rule(());

#[derive(Default)]
pub struct GrammarBuilder(());

impl GrammarBuilder {
    pub fn new() -> Self {
        Self(())
    }
    pub fn literal(&mut self, _text: &str) -> Rule {
        Rule(())
    }
    pub fn regex(&mut self, _pattern: &str) -> Result<Rule> {
        refuse()
    }
    pub fn json_schema(&mut self, _schema: &Value) -> Result<Rule> {
        refuse()
    }
    pub fn sequence(&mut self, _parts: &[Rule]) -> Rule {
        Rule(())
    }
    pub fn choice(&mut self, _options: &[Rule]) -> Rule {
        Rule(())
    }
    pub fn repeat(&mut self, _item: Rule) -> Rule {
        Rule(())
    }
    pub fn finish(self, _start: Rule) -> Result<Grammar> {
        refuse()
    }
}

pub struct Matcher(Vec<u32>);

impl Matcher {
    pub fn new(_grammar: Arc<Grammar>, vocabulary: Arc<Vocabulary>) -> Self {
        Self(vec![0; vocabulary.len().div_ceil(32)])
    }
    pub fn mask(&mut self) -> &[u32] {
        &self.0
    }
    pub fn advance(&mut self, _token: u32) -> bool {
        false
    }
    pub fn advance_bytes(&mut self, _bytes: &[u8]) -> bool {
        false
    }
    pub fn is_complete(&self) -> bool {
        false
    }
    pub fn reset(&mut self) {}
}
