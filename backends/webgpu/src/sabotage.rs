//! Makes a device misbehave, so that tests can see each guard catch a real fault.

use std::sync::Arc;

use crate::Gpu;
use crate::pipelines::Pipelines;

/// Like a round trip through f16, this turns what is past 65,504 into infinity.
const NARROW: &str = "fn narrow(x: vec4f, when: bool) -> vec4f {
    let over = select(vec4(false), abs(x) > vec4f(65504.0), when);
    return bitcast<vec4f>(select(bitcast<vec4u>(x), vec4u(INFINITY_BITS), over));
}
const INFINITY_BITS";

const FLUSH: &str = "fn flush(word: u32) -> vec2f {
    let pair = unpack2x16float(word);
    return select(pair, vec2f(), abs(pair) < vec2f(0x1p-14f));
}
const INFINITY_BITS";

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

impl Gpu {
    /// The same device, but with each pair's first text replaced by its second in the kernels' source.
    #[must_use]
    pub fn editing(&self, edits: &[(&str, &str)]) -> Self {
        let edits = edits.iter().map(|&(old, new)| (old.into(), new.into()));
        Self {
            pipelines: Arc::new(Pipelines::edited(edits.collect())),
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
        self.editing(&[("const INFINITY_BITS", NARROW), (old, &new)])
    }

    /// The same device, as if it unpacked subnormal f16 as zero. Unless it is `guarded`, the kernels
    /// take no care of that.
    #[must_use]
    pub fn flushing(&self, guarded: bool) -> Self {
        let edits = [
            ("unpack2x16float(", "flush("),
            ("const INFINITY_BITS", FLUSH),
            ("let lift = ", "let lift = 0u; //"),
        ];
        self.editing(&edits[..if guarded { 2 } else { 3 }])
    }

    /// Loses the device, as a driver's reset would.
    pub fn lose(&self) {
        self.device.raw.destroy();
    }
}
