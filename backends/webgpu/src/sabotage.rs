//! Makes a device misbehave, so that tests can see each guard catch a real fault.

use std::sync::Arc;

use tokenrail_shaders::Kernel;

use crate::Gpu;
use crate::pipelines::Pipelines;

/// Like a round trip through f16, this turns what is past 65,504 into infinity.
const NARROW: &str = "fn narrow(x: vec4f, when: bool) -> vec4f {
    let over = select(vec4(false), abs(x) > vec4f(65504.0), when);
    return bitcast<vec4f>(select(bitcast<vec4u>(x), vec4u(INFINITY_BITS), over));
}";

const FLUSH: &str = "fn flush(word: u32) -> vec2f {
    let pair = unpack2x16float(word);
    return select(pair, vec2f(), abs(pair) < vec2f(0x1p-14f));
}";

/// A place where a kernel might be tempted to hold values as f16.
#[derive(Clone, Copy, Debug)]
pub enum Narrowing {
    /// The input of the product for one row.
    LoneRow,
    /// The input of the product for a few rows.
    FewRows,
    /// The input of the product for many rows.
    ManyRows,
    /// The same, but only for a weight of this height. That gets past a self-check.
    ManyRowsOfHeight(u32),
    /// Keys and values on their way into the cache.
    Cache,
    /// The parts of an attention over a long context.
    Splits,
}

/// Changes to the kernels' source.
#[derive(Debug)]
pub(crate) struct Edits {
    /// They serve for the kernels that nothing changes in, since compiling is most of a test's time.
    pub(crate) original: Arc<Pipelines>,
    pairs: Vec<(String, String)>,
    /// Functions for the new texts to call.
    helpers: &'static str,
}

impl Edits {
    /// The kernel's new source, if it has any of the old texts.
    pub(crate) fn applied(&self, kernel: &Kernel) -> Option<String> {
        let before = self.original.source(kernel);
        let edit = |source: String, (old, new): &(String, String)| source.replace(old, new);
        let after = self.pairs.iter().fold(before.clone(), edit);
        (after != before).then(|| after + self.helpers)
    }
}

impl Gpu {
    /// The same device, but with each pair's first text replaced by its second in the kernels' source.
    #[must_use]
    pub fn editing(&self, edits: &[(&str, &str)]) -> Self {
        self.editing_with(edits, "")
    }

    fn editing_with(&self, edits: &[(&str, &str)], helpers: &'static str) -> Self {
        let edits = Edits {
            original: Arc::clone(&self.pipelines),
            pairs: Vec::from_iter(edits.iter().map(|&(old, new)| (old.into(), new.into()))),
            helpers,
        };
        Self {
            pipelines: Arc::new(Pipelines::edited(edits)),
            ..self.clone()
        }
    }

    /// The same device, with one kind of kernel narrowed to the range of f16.
    #[must_use]
    pub fn narrowing(&self, place: Narrowing) -> Self {
        let gained = |when| ("= x * gains", format!("= narrow(x * gains, {when})"));
        let (old, new) = match place {
            Narrowing::LoneRow => gained("TOKENS == 1u"),
            Narrowing::FewRows => gained("TOKENS == 4u"),
            Narrowing::ManyRows => gained("TOKENS > 4u"),
            // Only the matmul knows the height, and its input has been prepared by then. So the
            // peak of each token's input is narrowed, and spoils its results.
            Narrowing::ManyRowsOfHeight(rows) => (
                "return header.x",
                format!(
                    "return spoil(header.x, narrow(header.yyyy, shape.parts[0].rows == {rows}u))"
                ),
            ),
            Narrowing::Cache => (
                "magnitude_bits(other[1])",
                "magnitude_bits(narrow(other[1], true))".to_owned(),
            ),
            Narrowing::Splits => (
                "splits[at + quad] = found.sum",
                "splits[at + quad] = narrow(found.sum, true)".to_owned(),
            ),
        };
        self.editing_with(&[(old, &new)], NARROW)
    }

    /// The same device, as if it unpacked subnormal f16 as zero. Unless it is `guarded`, the kernels
    /// take no care of that.
    #[must_use]
    pub fn flushing(&self, guarded: bool) -> Self {
        let edits = [
            ("unpack2x16float(", "flush("),
            ("let lift = ", "let lift = 0u; //"),
        ];
        self.editing_with(&edits[..if guarded { 1 } else { 2 }], FLUSH)
    }

    /// Loses the device, as a driver's reset would.
    pub fn lose(&self) {
        self.device.raw.destroy();
    }
}
