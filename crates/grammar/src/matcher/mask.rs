//! Puts a position's mask together.
//!
//! Most tokens stay within a lexeme, and come from its [scan](super::scan). Those that leave it
//! are walked through the parser's positions. A scan knows nothing of keys already seen, so the
//! few branches of the trie that spell one are struck out and walked afresh.

use super::Cache;
use super::lexer::{Cursor, DEAD};
use super::parser::{Role, Thread};
use super::positions::{DOUBTFUL, PositionId, STUCK};
use super::scan::Full;
use crate::automaton::NO_TAG;
use crate::collections::Order;
use crate::ir::{Seen, Supply};
use crate::vocabulary::Vocabulary;
use crate::vocabulary::bits::{self, TokenSet};
use crate::vocabulary::trie::{ROOT, Trie};

/// What a walk through positions found.
#[derive(Default)]
pub(super) struct Found {
    pub allowed: TokenSet,
    /// Tokens that end one key and go on into another. They are tried one by one with their text.
    pub doubtful: Vec<u32>,
}

/// How to make a position's mask.
#[derive(Default)]
pub(super) struct Recipe {
    scans: Vec<usize>,
    leaving: Found,
    /// Nodes of the whole trie, under which only `corrected` counts.
    struck: Vec<u32>,
    corrected: Found,
}

impl Recipe {
    /// Fills `mask`, which is clear, and returns the tokens that are still in doubt.
    pub fn apply(&self, cache: &Cache, vocabulary: &Vocabulary, mask: &mut [u32]) -> Vec<u32> {
        self.scans
            .iter()
            .for_each(|&scan| cache.scans.all[scan].tokens.add_to(mask));
        self.leaving.allowed.add_to(mask);
        let trie = &vocabulary.tries[vocabulary.whole_trie()];
        for &token in self.struck.iter().flat_map(|&node| trie.tokens_under(node)) {
            bits::clear(mask, token);
        }
        self.corrected.allowed.add_to(mask);
        [&self.leaving.doubtful[..], &self.corrected.doubtful].concat()
    }

    pub fn heap_bytes(&self) -> usize {
        let found = |found: &Found| found.allowed.heap_bytes() + 4 * found.doubtful.capacity();
        2 * size_of::<Self>()
            + 8 * self.scans.capacity()
            + 4 * self.struck.capacity()
            + found(&self.leaving)
            + found(&self.corrected)
    }
}

/// A walk below some trie nodes.
pub(super) struct Walk<'a> {
    trie: &'a Trie,
    words: usize,
    /// Nodes still to visit, each range with the position of their parent.
    pub pending: Vec<(std::ops::Range<u32>, PositionId)>,
}

impl<'a> Walk<'a> {
    pub fn new(vocabulary: &'a Vocabulary, trie: usize) -> Self {
        Self {
            trie: &vocabulary.tries[trie],
            words: vocabulary.words(),
            pending: Vec::new(),
        }
    }

    #[inline(always)]
    pub fn descend(&mut self, cache: &mut Cache, node: u32, position: PositionId) {
        if !self.trie.children(node).is_empty() {
            self.pending.push((
                self.trie
                    .children_in(node, cache.positions.span(position).bytes()),
                position,
            ));
        }
    }

    /// Goes on until done, or until the cache is full or the allowance spent. It can be resumed.
    pub fn run(&mut self, cache: &mut Cache, found: &mut Found) -> Result<(), Full> {
        while let Some((nodes, position)) = self.pending.last_mut() {
            let Some(node) = nodes.next() else {
                self.pending.pop();
                continue;
            };
            match cache.positions.next(*position, self.trie.label(node)) {
                STUCK => continue,
                DOUBTFUL => found.doubtful.extend(self.trie.tokens_under(node)),
                next => {
                    found.allowed.insert(self.trie.tokens_at(node), self.words);
                    self.descend(cache, node, next);
                }
            }
            if cache.is_full() || cache.positions.allowance == 0 {
                return Err(Full);
            }
        }
        Ok(())
    }
}

impl Cache {
    pub fn recipe(
        &mut self,
        vocabulary: &Vocabulary,
        position: PositionId,
    ) -> Result<Recipe, Full> {
        self.positions.span(position);
        let threads: Vec<Thread> = self.positions.threads(position).cloned().collect();
        let (mut recipe, mut by_scan) = (Recipe::default(), Vec::new());
        for thread in &threads {
            let lexer = &self.positions.lexer;
            if lexer.state(thread.cursor.state).span.bytes().is_empty() {
                continue;
            }
            let limits = lexer.limits(thread.lexeme);
            let budget = self
                .budget
                .saturating_sub(self.heap_bytes() - lexer.heap_bytes());
            let scan = self.scans.get(
                &mut self.positions.lexer,
                vocabulary,
                limits,
                thread.cursor,
                budget,
            )?;
            by_scan.push((scan, thread));
            if let Role::Unseen(seen) = &thread.role {
                self.strike(vocabulary, thread, seen, position, &mut recipe)?;
            }
        }
        // Threads at the same place in a lexeme leave it together, in one run of the parser.
        by_scan.order_by_key(|&(scan, _)| scan);
        for alike in by_scan.chunk_by(|a, b| a.0 == b.0) {
            recipe.scans.push(alike[0].0);
            self.leave(vocabulary, alike, &mut recipe.leaving)?;
        }
        Ok(recipe)
    }

    /// Walks the tokens that leave the lexeme of threads that all have one scan.
    fn leave(
        &mut self,
        vocabulary: &Vocabulary,
        alike: &[(usize, &Thread)],
        found: &mut Found,
    ) -> Result<(), Full> {
        let scan = alike[0].0;
        let mut walk = Walk::new(vocabulary, 0);
        let (mut tag, mut after) = (NO_TAG, STUCK);
        for index in 0..self.scans.all[scan].exits.len() {
            let exit = self.scans.all[scan].exits[index];
            if exit.tag != tag {
                tag = exit.tag;
                let end = |&(_, thread): &(usize, &Thread)| Thread {
                    cursor: Cursor {
                        state: DEAD,
                        length: 0,
                    },
                    ends: tag,
                    role: match thread.role {
                        Role::Unseen(_) => Role::Unseen(Seen::default()),
                        ref other => other.clone(),
                    },
                    ..thread.clone()
                };
                after = self
                    .positions
                    .intern(alike.iter().map(end).collect(), false);
            }
            walk.trie = &vocabulary.tries[exit.trie as usize];
            walk.descend(self, exit.node, after);
            walk.run(self, found)?;
        }
        Ok(())
    }

    /// Finds the trie nodes at which `seen` stops the thread, and walks them with every thread.
    fn strike(
        &mut self,
        vocabulary: &Vocabulary,
        thread: &Thread,
        seen: &Seen,
        position: PositionId,
        recipe: &mut Recipe,
    ) -> Result<(), Full> {
        let mut walk = Walk::new(vocabulary, vocabulary.whole_trie());
        let limits = self.positions.lexer.limits(thread.lexeme);
        // An endless lexeme is stopped only at its end, which is punctuation. Words that have been
        // seen then cost nothing, though each may be a token.
        let is_endless = self.positions.lexer.ir.lexeme(thread.lexeme).supply == Supply::Endless;
        let may_stop = |&node: &u32| !is_endless || bits::get(&vocabulary.punctuated, node);
        let mut path = Vec::new();
        let mut unexplored = vec![(0, ROOT, thread.cursor, seen.clone())];
        while let Some((depth, parent, cursor, seen)) = unexplored.pop() {
            if parent != ROOT {
                path.truncate(depth - 1);
                path.push(walk.trie.label(parent));
            }
            for byte in seen.first_bytes() {
                let lexer = &mut self.positions.lexer;
                let Some(node) = walk.trie.child(parent, byte).filter(may_stop) else {
                    continue;
                };
                let Some(next) = lexer.step(limits, cursor, byte) else {
                    continue;
                };
                let rest = seen.after(byte);
                if !rest.has_empty_text() && lexer.has_unseen(thread.lexeme, next, &rest) {
                    unexplored.push((depth + 1, node, next, rest));
                    continue;
                }
                recipe.struck.push(node);
                let follow = |at, &byte| {
                    if at == DOUBTFUL {
                        at
                    } else {
                        self.positions.next(at, byte)
                    }
                };
                match path.iter().fold(position, follow) {
                    DOUBTFUL => recipe
                        .corrected
                        .doubtful
                        .extend(walk.trie.tokens_under(node)),
                    before => walk.pending.push((node..node + 1, before)),
                }
                walk.run(self, &mut recipe.corrected)?;
            }
        }
        Ok(())
    }
}
