//! Keeps the cache of a long start of a prompt in a file, so that it outlives the engine.

use std::collections::VecDeque;

use tokenrail_error::{Code, Result};
use tokenrail_parts::PREFIXES;
use tokenrail_plan::{LocalFuture, Plan};

use crate::cache::key::Key;
use crate::cache::prefix::is_indivisible;
use crate::cache::prefix_file::{self, FRONT_BYTES, MAGIC, PrefixFile, SUM_BYTES};
use crate::decode::generation::Generation;
use crate::engine::Engine;

/// A shorter prefix is not stored.
pub(crate) const LEAST_STORED: usize = 512;
/// Nor is a file read, or written beside a like one, to save fewer tokens.
pub(crate) const LEAST_GAIN: usize = 128;
/// A file that has all but this share of a prefix will do for it, so a growing conversation is not
/// written out again on every turn.
const MISSING_ONE_IN: usize = 8;
/// After so many, a prefix is stored only once it has been used again. Otherwise a system prompt that
/// differs each time would be written for every request.
const STORED_ON_TRUST: usize = 4;
/// The head of each is read in a search.
const MAX_FILES: usize = 64;

/// A file on a [`Shelf`].
#[derive(Clone, Debug)]
pub struct Shelved {
    /// Hexadecimal digits and a hyphen.
    pub name: String,
    /// Its size.
    pub bytes: u64,
    /// When it was last written to, by any clock.
    pub written: u64,
}

/// A folder for stored prefixes. Others may use it meanwhile, and any call may fail.
pub trait Shelf {
    /// All its files, other models' too.
    fn list(&mut self) -> LocalFuture<'_, Result<Vec<Shelved>>>;

    /// Fills `into` with a file's bytes from `offset` on.
    fn read<'a>(
        &'a mut self,
        name: &'a str,
        offset: u64,
        into: &'a mut [u8],
    ) -> LocalFuture<'a, Result<()>>;

    /// Writes over a file's bytes from `offset` on, or adds to them. At 0 it makes the file if need be.
    fn write<'a>(
        &'a mut self,
        name: &'a str,
        offset: u64,
        bytes: &'a [u8],
    ) -> LocalFuture<'a, Result<()>>;

    /// Deletes a file.
    fn remove<'a>(&'a mut self, name: &'a str) -> LocalFuture<'a, Result<()>>;
}

pub(crate) struct Store {
    shelf: Box<dyn Shelf>,
    identity: String,
    /// Those of the model's adapters.
    digests: Vec<u64>,
    most_bytes: u64,
    /// At most one for each lane.
    due: VecDeque<Due>,
    stored: usize,
}

/// What decides the cache of some tokens, beside the store's identity.
#[derive(Clone, Copy)]
struct Manner {
    /// Whether they are rotated as a long sequence's.
    is_long: bool,
    adapter: u32,
}

/// A prefix that is to be written, for as long as its lane has it.
struct Due {
    lane: usize,
    tokens: Vec<u32>,
    manner: Manner,
    was_reused: bool,
    /// Its file, the chunks that are written, and where the next goes.
    begun: Option<(PrefixFile, usize, u64)>,
}

fn damaged() -> tokenrail_error::Error {
    Code::Io.error("a stored prefix is damaged")
}

impl Store {
    /// An adapter counts by what it does, since its name and its number may pass to another.
    fn identity(&self, Manner { is_long, adapter }: Manner) -> String {
        let identity = self.identity.clone() + if is_long { " long" } else { "" };
        match adapter.checked_sub(1) {
            Some(index) => format!("{identity} adapter {}", self.digests[index as usize]),
            None => identity,
        }
    }

    /// The whole file that has the most of some tokens, and how many. Its chunks are not checked.
    async fn best(
        &mut self,
        plan: &Plan,
        files: &[Shelved],
        (tokens, manner): (&[u32], Manner),
    ) -> Option<(PrefixFile, usize)> {
        let (stem, mut best) = (prefix_file::stem(&self.identity(manner)), None);
        for shelved in files.iter().filter(|it| it.name.starts_with(&stem)) {
            let Ok(file) = self.open(plan, shelved, manner).await else {
                continue;
            };
            let (len, pairs) = (file.tokens.len(), file.tokens.iter().zip(tokens));
            let shared = pairs.take_while(|(a, b)| a == b).count();
            let is_usable = shared == len || !is_indivisible(plan, len);
            if is_usable && best.as_ref().is_none_or(|(_, most)| shared > *most) {
                best = Some((file, shared));
            }
        }
        best
    }

    async fn open(&mut self, plan: &Plan, shelved: &Shelved, manner: Manner) -> Result<PrefixFile> {
        let mut front = [0; FRONT_BYTES];
        self.shelf.read(&shelved.name, 0, &mut front).await?;
        let longest = FRONT_BYTES as u64 + 4 * plan.limits.slots as u64;
        let size = prefix_file::head_bytes(&front).filter(|&it| it <= shelved.bytes.min(longest));
        let mut head = vec![0; size.ok_or_else(damaged)? as usize];
        self.shelf.read(&shelved.name, 0, &mut head).await?;
        let file = PrefixFile::of_head(&self.identity(manner), &head);
        let is_whole = file.name == shelved.name && file.bytes(plan) == shelved.bytes;
        is_whole.then_some(file).ok_or_else(damaged)
    }

    /// Makes room for a file and writes its head, unless it is not worth having.
    async fn begin(&mut self, plan: &Plan, due: &Due) -> Result<Option<PrefixFile>> {
        let file = PrefixFile::new(&self.identity(due.manner), due.tokens.clone());
        let (len, bytes) = (due.tokens.len(), file.bytes(plan));
        if bytes > self.most_bytes || self.stored >= STORED_ON_TRUST && !due.was_reused {
            return Ok(None);
        }
        let mut files = self.shelf.list().await?;
        let best = self.best(plan, &files, (&due.tokens, due.manner)).await;
        if len - best.map_or(0, |(_, shared)| shared) < LEAST_GAIN.max(len / MISSING_ONE_IN) {
            return Ok(None);
        }
        // One of the same name is damaged, and goes first.
        let order = |it: &Shelved| (it.name != file.name, it.written);
        while let Some(index) = (0..files.len()).min_by_key(|&it| order(&files[it])) {
            let all = files
                .iter()
                .fold(bytes, |all, it| all.saturating_add(it.bytes));
            if all <= self.most_bytes && files.len() < MAX_FILES && files[index].name != file.name {
                break;
            }
            self.shelf.remove(&files.swap_remove(index).name).await?;
        }
        self.stored += 1;
        self.shelf.write(&file.name, 0, &file.head()).await?;
        Ok(Some(file))
    }
}

impl Engine {
    /// Has long system prompts stored on a shelf, in up to `most_bytes`, and looked for there. The
    /// `identity` must change with all that changes the cache: the build, the model's files, its
    /// options and the device.
    pub fn set_shelf(&mut self, shelf: Box<dyn Shelf>, identity: String, most_bytes: u64) {
        self.starter.find_lasting();
        self.store = Some(Store {
            shelf,
            identity,
            digests: self.model.adapters().digests().to_vec(),
            most_bytes,
            due: VecDeque::new(),
            stored: 0,
        });
    }

    /// Whether [`Self::store_more`] has work. It comes of a reply that has ended.
    pub fn has_more_to_store(&self) -> bool {
        self.store.as_ref().is_some_and(|it| !it.due.is_empty())
    }

    /// Writes a few MB of a prefix. After an error that prefix is given up, and nothing else is lost.
    pub async fn store_more(&mut self) -> Result<()> {
        match self.store.as_mut().and_then(|it| it.due.pop_front()) {
            Some(due) => PREFIXES.run(|| self.write_next(due)).await,
            None => Ok(()),
        }
    }

    /// Notes what is to be stored of a generation that has ended.
    pub(crate) fn note_lasting(&mut self, generation: &mut Generation) {
        let len = generation.lasting.take().filter(|&len| len >= LEAST_STORED);
        if let (Some(store), Some(len), Some(standing)) =
            (&mut self.store, len, generation.standing)
            && store.due.iter().all(|due| due.lane != standing.lane)
        {
            store.due.push_back(Due {
                lane: standing.lane,
                tokens: generation.tokens.iter().copied().take(len).collect(),
                manner: Manner {
                    is_long: generation.usage.prompt_tokens > self.lanes.long_after,
                    adapter: generation.adapter,
                },
                was_reused: generation.usage.cached_tokens >= len / 2,
                begun: None,
            });
        }
    }

    async fn write_next(&mut self, mut due: Due) -> Result<()> {
        let (Some(store), Some(keeper)) = (&mut self.store, self.backend.keeper()) else {
            return Ok(());
        };
        let (plan, lane, len) = (
            self.model.plan(),
            &self.lanes.all[due.lane],
            due.tokens.len(),
        );
        let held = lane.cached.iter().take(len);
        let is_alike = |key: &Key| key.ready.is_none() && key.adapter == due.manner.adapter;
        let held = held.map(|key| is_alike(key).then_some(key.token));
        let is_held = held.eq(due.tokens.iter().copied().map(Some))
            && lane.is_long == due.manner.is_long
            && self.lanes.resumable(due.lane, len) == len;
        let Some((file, done, offset)) = &mut due.begun else {
            if is_held && let Some(file) = store.begin(plan, &due).await? {
                let offset = file.first_offset();
                due.begun = Some((file, 0, offset));
                store.due.push_front(due);
            }
            return Ok(());
        };
        let chunks = lane.chunks(plan, len);
        let write = async {
            let chunk = chunks.get(*done).filter(|_| is_held).ok_or_else(damaged)?;
            let mut bytes = keeper.read(&chunk.pieces).await?;
            bytes.extend(file.sum_of(*offset, &bytes));
            store.shelf.write(&file.name, *offset, &bytes).await?;
            Ok(bytes.len() as u64)
        };
        match write.await {
            Ok(bytes) => (*done, *offset) = (*done + 1, *offset + bytes),
            Err(error) => {
                drop(store.shelf.remove(&file.name).await);
                return if is_held { Err(error) } else { Ok(()) };
            }
        }
        if *done < chunks.len() {
            store.due.push_front(due);
        }
        Ok(())
    }

    /// Fills a generation's lane from the shelf, if that has much more of its prompt.
    pub(super) async fn restore(&mut self, lane: usize, generation: &Generation) -> Result<()> {
        let (plan, held) = (self.model.plan(), self.lanes.held(generation));
        let (Some(store), Some(keeper)) = (&mut self.store, self.backend.keeper()) else {
            return Ok(());
        };
        let tokens = &generation.tokens[..generation.plain_len()];
        let files = store.shelf.list().await?;
        let is_long = generation.tokens.len() > self.lanes.long_after;
        let adapter = generation.adapter;
        let manner = Manner { is_long, adapter };
        let best = store.best(plan, &files, (tokens, manner)).await;
        let Some((file, len)) = best.filter(|it| it.1 >= held + LEAST_GAIN) else {
            return Ok(());
        };
        let (lane, mut offset) = (&mut self.lanes.all[lane], file.first_offset());
        let (mut bytes, is_whole) = (Vec::new(), len == file.tokens.len());
        let chunks = lane.clear_for(plan, file.tokens.len()).into_iter();
        for chunk in chunks.take_while(|it| is_whole || it.start < len) {
            bytes.resize(chunk.bytes + SUM_BYTES, 0);
            store.shelf.read(&file.name, offset, &mut bytes).await?;
            let (contents, sum) = bytes.split_at(chunk.bytes);
            if sum != file.sum_of(offset, contents) {
                return store.shelf.remove(&file.name).await;
            }
            keeper.write(&chunk.pieces, contents)?;
            offset += bytes.len() as u64;
        }
        let keys: Vec<Key> = generation.keys(0).take(len).collect();
        lane.adopt(plan, keys, is_long);
        // That marks it as lately used.
        store.shelf.write(&file.name, 0, MAGIC).await
    }
}
