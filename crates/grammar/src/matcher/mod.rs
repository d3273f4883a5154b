//! Follows a text through a grammar, and says which tokens may come next.

mod closing;
mod distinct;
mod lexer;
mod mask;
mod parser;
mod positions;
mod repeats;
mod scan;
mod stack;

use std::fmt;
use std::sync::Arc;

use tokenrail_error::{Code, Result};

use crate::collections::Map;
use crate::limits::BYTES_PER_MASK;
use crate::vocabulary::bits;
use crate::vocabulary::trie::ROOT;
use crate::{Grammar, Vocabulary};
use closing::{Closer, Memo, Piece};
use distinct::Past;
use mask::{Found, Recipe, Walk};
use parser::Role;
use positions::{PositionId, Positions, STUCK, Saved};
use scan::Scans;

const DEFAULT_CACHE_BYTES: usize = 64 << 20;

/// Everything that a matcher has worked out and could work out again.
struct Cache {
    positions: Positions,
    scans: Scans,
    recipes: Map<PositionId, Recipe>,
    recipe_bytes: usize,
    budget: usize,
}

impl Cache {
    fn new(grammar: &Grammar, budget: usize) -> Self {
        Self {
            positions: Positions::new(grammar.ir.clone(), grammar.start),
            scans: Scans::default(),
            recipes: Map::default(),
            recipe_bytes: 0,
            budget,
        }
    }

    #[inline(always)]
    fn heap_bytes(&self) -> usize {
        self.positions.heap_bytes() + self.scans.heap_bytes + self.recipe_bytes
    }

    #[inline(always)]
    fn is_full(&self) -> bool {
        self.heap_bytes() > self.budget
    }
}

/// A place in the text to which a [`Matcher`] can go back, or forward again.
///
/// Its size doesn't grow with the text, and it stays good for any matcher of the same grammar.
#[derive(Clone)]
pub struct Snapshot {
    grammar: Arc<Grammar>,
    position: Saved,
    past: Past,
}

/// The state of one constrained text. Once made, nothing it does can fail, short of the
/// [limit on ambiguity](Self::check_ambiguity).
pub struct Matcher {
    grammar: Arc<Grammar>,
    vocabulary: Arc<Vocabulary>,
    cache: Cache,
    position: PositionId,
    past: Past,
    is_complete: bool,
    mask: Vec<u32>,
    /// The position that `mask` is for, if it depends on nothing else.
    masked: Option<PositionId>,
    memo: Memo,
    /// The limit on ambiguity has been met, which only a reset undoes.
    is_overworked: bool,
}

impl Matcher {
    /// A matcher at the start of the text.
    pub fn new(grammar: Arc<Grammar>, vocabulary: Arc<Vocabulary>) -> Self {
        let mut matcher = Self {
            cache: Cache::new(&grammar, 0),
            mask: vec![0; vocabulary.words()],
            grammar,
            vocabulary,
            position: STUCK,
            past: Past::default(),
            is_complete: false,
            masked: None,
            memo: Memo::default(),
            is_overworked: false,
        };
        matcher.set_cache_limit(DEFAULT_CACHE_BYTES);
        matcher.reset();
        matcher
    }

    /// Limits the memory for cached states and masks, 64 MiB unless set. Less costs only time.
    pub fn set_cache_limit(&mut self, bytes: usize) {
        // A table doubles as it grows, so fullness is declared with room left for that. The cap
        // keeps indices within 32 bits.
        self.cache.budget = bytes.min(1 << 31) / 2;
    }

    /// An estimate of the memory that cached states and masks take now.
    pub fn cache_bytes(&self) -> usize {
        self.cache.heap_bytes()
    }

    /// Goes back to the start, keeping the cache.
    pub fn reset(&mut self) {
        self.is_overworked = false;
        let start = self.cache.positions.begin();
        self.settle(start, Past::default());
    }

    /// Whether the text so far is a whole match.
    pub fn is_complete(&self) -> bool {
        self.is_complete
    }

    /// The tokens that may come next: token `id` is bit `id % 32` of word `id / 32`.
    ///
    /// Each of them leaves a way to finish. So the mask is never empty, given a vocabulary that
    /// [can spell](Grammar::check_vocabulary) the grammar's texts.
    pub fn mask(&mut self) -> &[u32] {
        if self.masked == Some(self.position) {
            return &self.mask;
        }
        let vocabulary = self.vocabulary.clone();
        self.mask.fill(0);
        let steps = self.grammar.ir.step_limit().saturating_mul(BYTES_PER_MASK);
        self.cache.positions.allowance = if self.is_overworked { 0 } else { steps };
        let mut doubtful = match self.prepare_recipe(&vocabulary) {
            true => {
                self.cache.recipes[&self.position].apply(&self.cache, &vocabulary, &mut self.mask)
            }
            false => self.walk_whole_trie(&vocabulary),
        };
        if let Some(part) = self.grammar.ir.distinct {
            let may_repeat = |&token: &u32| {
                let bytes = bits::get(&self.mask, token).then(|| vocabulary.token(token));
                (bytes.flatten()).is_some_and(|it| !self.past.repeats.is_surely_safe_after(it))
            };
            part.enter(|| doubtful.extend((0..vocabulary.len() as u32).filter(may_repeat)));
        }
        for &token in &doubtful {
            match vocabulary
                .token(token)
                .and_then(|bytes| self.try_bytes(bytes, usize::MAX))
            {
                Some(_) => bits::set(&mut self.mask, token),
                None => bits::clear(&mut self.mask, token),
            }
        }
        // A sampler needs some token to pick, even if no more are taken.
        if self.is_complete || self.is_overworked {
            bits::set_all(&mut self.mask, &vocabulary.end);
        }
        self.masked = (doubtful.is_empty() && !self.is_overworked).then_some(self.position);
        &self.mask
    }

    /// Takes a token. If it isn't allowed, returns false and changes nothing. After an end token,
    /// only end tokens are allowed.
    pub fn advance(&mut self, token: u32) -> bool {
        let vocabulary = self.vocabulary.clone();
        if let Some(bytes) = vocabulary.token(token) {
            return self.advance_bytes(bytes);
        }
        let ends = self.is_complete && !self.is_overworked && vocabulary.end.contains(&token);
        if ends {
            let ended = self.cache.positions.intern(Vec::new(), true);
            self.settle(ended, Past::default());
        }
        ends
    }

    /// Takes all of `bytes`, or returns false and takes none.
    pub fn advance_bytes(&mut self, bytes: &[u8]) -> bool {
        self.try_bytes(bytes, self.grammar.ir.step_limit())
            .map(|(position, past)| self.settle(position, past))
            .is_some()
    }

    /// Fails if the text has come to have too many readings to follow, which takes a Lark or GBNF
    /// grammar such as `x: x x x | "a"`. From then until a [reset](Self::reset), no token is taken
    /// and masks mean nothing.
    pub fn check_ambiguity(&self) -> Result<()> {
        if !self.is_overworked {
            return Ok(());
        }
        let threads = self.cache.positions.threads(self.position);
        let rows = threads.filter_map(|thread| thread.item.origin.as_ref());
        let rows = Vec::from_iter(rows);
        let callers = |rule| -> usize { rows.iter().map(|row| row.callers_of(rule).count()).sum() };
        let blamed = self
            .grammar
            .ir
            .names
            .iter()
            .max_by_key(|name| callers(name.0));
        Err(Code::ConstraintTooLarge.error(format!(
            "the text has too many readings to follow under the rule `{}`; rewrite the rule so \
             that it splits a text in only one way",
            blamed.map_or("", |name| &name.1)
        )))
    }

    /// The next byte of a required property's name, if that name is due here. It is a good guess
    /// where an optional one could come too.
    pub fn required_byte(&mut self) -> Option<u8> {
        self.cache.positions.span(self.position);
        let threads = self.cache.positions.threads(self.position);
        let names = Vec::from_iter(threads.filter(|t| t.role == Role::Name).take(2).cloned());
        match &names[..] {
            [thread] => self.closer().required_byte(thread),
            _ => None,
        }
    }

    /// The bytes that may come next, lowest first.
    pub fn next_bytes(&mut self) -> impl Iterator<Item = u8> {
        let span = self.cache.positions.span(self.position).bytes();
        let bytes = span.map(|byte| byte as u8);
        bytes.filter(|&byte| self.try_bytes(&[byte], usize::MAX).is_some())
    }

    /// A short text that [`Self::advance_bytes`] would take, and that would complete the output.
    /// It is empty just when the output is complete. The matcher stays where it is.
    pub fn closing_bytes(&mut self) -> Vec<u8> {
        let pieces = self.closing_pieces();
        self.closer().write(pieces)
    }

    /// A number of tokens that is sure to be enough for [`Self::closing_bytes`], at one for each
    /// byte, or `usize::MAX`. It takes no longer for thousands of items that are owed than for one.
    pub fn closing_tokens(&mut self) -> usize {
        let pieces = self.closing_pieces();
        usize::try_from(self.closer().measure(&pieces)).unwrap_or(usize::MAX)
    }

    fn closing_pieces(&mut self) -> Vec<Piece> {
        if self.is_complete {
            return Vec::new();
        }
        let (way_out, start) = (self.past.way_out.clone(), self.grammar.start);
        let Some((position, past)) = self.try_bytes(&way_out, usize::MAX) else {
            return Vec::new();
        };
        let mut pieces = Vec::new();
        if !self.cache.positions.is_complete(position) {
            let threads = Vec::from_iter(self.cache.positions.threads(position).cloned());
            pieces = self.closer().plan(&threads, &past.tail, start);
        }
        pieces.push(Piece::Text(way_out));
        pieces
    }

    fn closer(&mut self) -> Closer<'_> {
        Closer {
            ir: &self.grammar.ir,
            lexer: &mut self.cache.positions.lexer,
            vocabulary: &self.vocabulary,
            memo: &mut self.memo,
        }
    }

    /// Marks the present place, for [`Self::rollback`].
    pub fn snapshot(&self) -> Snapshot {
        Snapshot {
            grammar: self.grammar.clone(),
            position: self.cache.positions.save(self.position),
            past: self.past.clone(),
        }
    }

    /// Goes to the place that `snapshot` marks. Fails only if it is of another grammar.
    pub fn rollback(&mut self, snapshot: &Snapshot) -> Result<()> {
        if !Arc::ptr_eq(&snapshot.grammar, &self.grammar) {
            return Err(Code::InvalidRequest.error("the snapshot was taken under another grammar"));
        }
        let position = self.cache.positions.restore(&snapshot.position);
        self.settle(position, snapshot.past.clone());
        Ok(())
    }

    /// Does work that may move it along a guess, and comes back. If the guess proves too ambiguous
    /// there is no result, and no harm to the real text.
    pub fn explore<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> Option<T> {
        let (before, was_overworked) = (self.snapshot(), self.is_overworked);
        let result = work(self);
        let is_overworked = std::mem::replace(&mut self.is_overworked, was_overworked);
        self.rollback(&before).ok()?;
        (!is_overworked).then_some(result)
    }

    fn settle(&mut self, position: PositionId, past: Past) {
        (self.position, self.past) = (position, past);
        self.masked.take_if(|_| self.grammar.ir.distinct.is_some());
        if self.cache.is_full() {
            self.evict(&mut []);
        }
        self.is_complete = self.cache.positions.is_complete(self.position);
    }

    /// It goes on from no position that took the parser more than `step_limit` steps.
    fn try_bytes(&mut self, bytes: &[u8], step_limit: usize) -> Option<(PositionId, Past)> {
        let (mut position, mut past) = (self.position, self.past.clone());
        for &byte in bytes {
            if self.cache.is_full() {
                self.evict(&mut [&mut position]);
            }
            let steps = self.cache.positions.steps(position);
            position = self
                .cache
                .positions
                .read_distinct(position, &mut past, byte);
            if position == STUCK {
                return None;
            } else if steps > step_limit || self.is_overworked {
                self.is_overworked = true;
                return None;
            }
        }
        let known = std::mem::take(&mut past.way_out);
        if let Some(part) = self.grammar.ir.distinct.filter(|_| !past.repeats.is_safe()) {
            let (rest, positions) = (known.strip_prefix(bytes), &mut self.cache.positions);
            let find = || positions.find_way_out(position, &past, &self.vocabulary);
            past.way_out = part.enter(|| rest.map(<[u8]>::to_vec).or_else(find))?;
        }
        Some((position, past))
    }

    /// Empties the cache, and renumbers the present position and those in `kept`.
    fn evict(&mut self, kept: &mut [&mut PositionId]) {
        let fresh = Cache::new(&self.grammar, self.cache.budget);
        let old = std::mem::replace(&mut self.cache, fresh);
        self.cache.positions.allowance = old.positions.allowance;
        for position in kept
            .iter_mut()
            .map(|position| &mut **position)
            .chain([&mut self.position])
        {
            *position = self.cache.positions.restore(&old.positions.save(*position));
        }
        self.masked = None;
    }

    /// Makes sure that the position has a recipe, unless even an empty cache is too small for it.
    fn prepare_recipe(&mut self, vocabulary: &Vocabulary) -> bool {
        if self.cache.recipes.contains_key(&self.position) {
            return true;
        }
        for _ in 0..2 {
            if let Ok(recipe) = self.cache.recipe(vocabulary, self.position) {
                self.cache.recipe_bytes += recipe.heap_bytes();
                self.cache.recipes.insert(self.position, recipe);
                return true;
            }
            self.evict(&mut []);
        }
        false
    }

    /// The slow way to a mask, which can empty the cache as it goes. Returns the tokens in doubt.
    fn walk_whole_trie(&mut self, vocabulary: &Vocabulary) -> Vec<u32> {
        let mut found = Found::default();
        let mut walk = Walk::new(vocabulary, vocabulary.whole_trie());
        walk.descend(&mut self.cache, ROOT, self.position);
        while walk.run(&mut self.cache, &mut found).is_err() {
            if self.cache.positions.allowance == 0 {
                self.is_overworked = true;
                return Vec::new();
            }
            self.evict(&mut Vec::from_iter(
                walk.pending.iter_mut().map(|(_, position)| position),
            ));
        }
        found.allowed.add_to(&mut self.mask);
        found.doubtful
    }
}

impl fmt::Debug for Matcher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Matcher")
            .field("is_complete", &self.is_complete)
            .finish_non_exhaustive()
    }
}

impl fmt::Debug for Snapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Snapshot").finish_non_exhaustive()
    }
}
