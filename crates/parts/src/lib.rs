//! Marks the code that a page downloads only when it is needed.
//!
//! Work that is passed to [`Part::run`] or [`Part::call`] belongs to that *part*. After linking,
//! `cargo xtask pack` moves whatever can be reached only through such a call, code and constants
//! alike, to a wasm file of its own. It follows the linker's own references, so nothing can run or
//! read what has not arrived: at worst a [`Part::call`] fails, or the download is larger.
//!
//! Without a [`Fetch`], as in the binary, every part is there from the start.

mod powers;
mod tables;

use std::cell::Cell;
use std::hint::black_box;
use std::pin::Pin;

use tokenrail_error::{Code, Result};

pub use tables::{Packer, UNPACK_EXPORT};

/// The WebGPU back end, but for opening a device.
pub const WEBGPU: Part<0> = Part;
/// Reading a GGUF file.
pub const GGUF: Part<1> = Part;
/// Reading a folder as transformers saves it.
pub const FOLDER: Part<2> = Part;
/// Unicode's normal forms, which only some tokenizers use.
pub const NORMAL_FORMS: Part<3> = Part;
/// Lark, GBNF, and a schema that is given as text.
pub const GRAMMARS: Part<4> = Part;
/// Replaying steps an op at a time.
pub const TRACE: Part<5> = Part;
/// `selftest`, `profile`, and matching texts for the tests.
pub const CHECKS: Part<6> = Part;
/// `strftime_now`, which only some chat templates call.
pub const CLOCK: Part<7> = Part;
/// `inspect`, and so `checkFit`.
pub const INSPECT: Part<8> = Part;
/// All that an answer needs beyond masks, and the keywords that few schemas have.
pub const ANSWERS: Part<9> = Part;
/// Leaving a table on the CPU beside WebGPU, as Gemma 4 does.
pub const SPLIT: Part<10> = Part;
/// Storing the cache of a prefix, and carrying one between conversations through the host.
pub const PREFIXES: Part<11> = Part;
/// Images, and their encoders.
pub const VISION: Part<12> = Part;
/// Reading image files, which a page leaves to its browser.
pub const DECODERS: Part<13> = Part;
/// Unigram tokenizers, and their normaliser.
pub const UNIGRAM: Part<14> = Part;
/// Calls whose arguments are not JSON, and replies that come in channels.
pub const CALLS: Part<15> = Part;
/// Embedders, rerankers and classifiers.
pub const RETRIEVAL: Part<16> = Part;
/// Weights that are unpacked as they load: the IQ1, IQ2 and IQ3 formats, FP8 and the like.
pub const PACKED: Part<17> = Part;
/// LoRA adapters.
pub const ADAPTERS: Part<18> = Part;
/// The WebGPU kernels of experts, of recurrent states and of other ops that most models lack.
pub const KERNELS: Part<19> = Part;
/// Reading and lowering the layers that a Llama lacks: recurrent ones, experts, and rare attention.
pub const HYBRIDS: Part<20> = Part;
/// Drafting by a small model.
pub const DRAFTER: Part<21> = Part;

/// Proof that [`ANSWERS`] is here.
pub type Answers = Here<9>;
/// Proof that [`VISION`] is here.
pub type Seeing = Here<12>;
/// Proof that [`CALLS`] is here.
pub type Calling = Here<15>;
/// Proof that [`DRAFTER`] is here.
pub type Drafting = Here<21>;

/// Each part's file, by its index. `web/ts/parts.ts` spells out their URLs, for bundlers.
pub const NAMES: [&str; 22] = [
    "webgpu",
    "gguf",
    "folder",
    "normal-forms",
    "grammars",
    "trace",
    "checks",
    "clock",
    "inspect",
    "answers",
    "split",
    "prefixes",
    "vision",
    "decoders",
    "unigram",
    "calls",
    "retrieval",
    "packed",
    "adapters",
    "kernels",
    "hybrids",
    "drafter",
];

/// The constant by which the build knows a function that is the way into a part.
pub const fn mark(index: usize) -> [u8; 8] {
    [0xff, b'p', b'a', b'r', b't', 0xff, 0, index as u8]
}

/// Downloads the part of this name, and links it to the running module.
pub type Fetch = fn(&'static str) -> Pin<Box<dyn Future<Output = Result<()>>>>;

thread_local! {
    static FETCH: Cell<Option<Fetch>> = const { Cell::new(None) };
    /// A bit for each part that is yet to be fetched.
    static ABSENT: Cell<u32> = const { Cell::new(0) };
    /// The part that a [`Part::call`] last lacked.
    static MISSED: Cell<Option<usize>> = const { Cell::new(None) };
}

/// Says that this module has been split, and how it gets its parts.
pub fn fetch_with(fetch: Fetch) {
    FETCH.set(Some(fetch));
    ABSENT.set(u32::MAX);
}

fn is_absent(index: usize) -> bool {
    ABSENT.get() & 1 << index != 0
}

async fn fetch(index: usize) -> Result<()> {
    if let Some(fetch) = FETCH.get().filter(|_| is_absent(index)) {
        fetch(NAMES[index]).await?;
        ABSENT.set(ABSENT.get() & !(1 << index));
    }
    Ok(())
}

/// Some of the program.
#[derive(Clone, Copy)]
pub struct Part<const INDEX: usize>;

impl<const INDEX: usize> Part<INDEX> {
    /// Makes sure that it is here. After a failure it can be tried again.
    pub async fn fetch(self) -> Result<()> {
        fetch(INDEX).await
    }

    /// Fetches the part, and does its work.
    pub async fn run<T, F: Future<Output = Result<T>>>(
        self,
        work: impl FnOnce() -> F,
    ) -> Result<T> {
        fetch(INDEX).await?;
        self.here()?.run(work).await
    }

    /// Does work that can't wait for a download. It fails unless the part has been fetched, so
    /// either do that first or call it from within [`fetching`].
    pub fn call<T>(self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.here()?.enter(work)
    }

    /// Proof for later work that can't fail. It fails itself as [`Self::call`] does.
    pub fn here(self) -> Result<Here<INDEX>> {
        if is_absent(INDEX) {
            MISSED.set(Some(INDEX));
            return Err(Code::Internal.error("some of the runtime has not been fetched"));
        }
        Ok(Here(()))
    }
}

/// Proof that a part has been fetched.
#[derive(Clone, Copy, Debug)]
pub struct Here<const INDEX: usize>(());

impl<const INDEX: usize> Here<INDEX> {
    /// Starts work of the part's that has to be awaited.
    pub fn run<'a, F: Future + 'a>(
        self,
        work: impl FnOnce() -> F,
    ) -> Pin<Box<dyn Future<Output = F::Output> + 'a>> {
        // With its type hidden, only the part refers to the code that polls it and drops it.
        self.enter(|| black_box::<Pin<Box<dyn Future<Output = _>>>>(Box::pin(work())))
    }

    /// Does work of the part's.
    #[inline(never)]
    pub fn enter<T>(self, work: impl FnOnce() -> T) -> T {
        black_box(&const { mark(INDEX) });
        work()
    }
}

/// Does `work`, and again whenever it lacked a part, once that has been fetched. If that fails,
/// whatever came of doing without the part stands.
pub async fn fetching<T>(mut work: impl FnMut() -> Result<T>) -> Result<T> {
    loop {
        MISSED.set(None);
        let outcome = work();
        let Some(index) = MISSED.take() else {
            return outcome;
        };
        if let Err(error) = fetch(index).await {
            return outcome.map_err(|own| {
                if own.code() == Code::Internal {
                    error
                } else {
                    own
                }
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use pollster::block_on;

    use super::*;

    thread_local! {
        static ASKED: RefCell<Vec<&'static str>> = const { RefCell::new(Vec::new()) };
    }

    #[test]
    fn each_part_is_fetched_once_when_it_is_first_needed_and_again_after_a_failure() {
        assert_eq!(GGUF.call(|| Ok(1)), Ok(1));
        fetch_with(|name| {
            ASKED.with_borrow_mut(|asked| asked.push(name));
            let is_down = ASKED.with_borrow(Vec::len) <= 3;
            Box::pin(async move {
                match is_down {
                    true => Err(Code::DownloadFailed.error("offline")),
                    false => Ok(()),
                }
            })
        });
        // Even work that makes light of an error is done again.
        let nested = || GGUF.call(|| Ok(GRAMMARS.call(|| Ok(2)).unwrap_or(0)));
        let offline = block_on(fetching(nested)).unwrap_err();
        assert_eq!(offline.code(), Code::DownloadFailed);
        let optional = || Ok(CLOCK.here().is_ok());
        assert_eq!(block_on(fetching(optional)), Ok(false));
        let bad = Code::InvalidRequest.error("bad");
        let refused = || optional().and(Err::<(), _>(bad.clone()));
        assert_eq!(block_on(fetching(refused)), Err(bad.clone()));
        assert_eq!(block_on(fetching(nested)), Ok(2));
        assert_eq!(block_on(GGUF.run(|| TRACE.run(async || Ok(3)))), Ok(3));
        assert_eq!(
            ASKED.take(),
            ["gguf", "clock", "clock", "gguf", "grammars", "trace"]
        );
    }
}
