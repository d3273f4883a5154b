//! Progress bars. They draw on stderr, and only when it is a terminal.

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::output::inert;

const COUNTS: &str = "{msg} [{wide_bar}] {pos}/{len}, {eta} left";
const BYTES: &str = "{msg} [{wide_bar}] {bytes}/{total_bytes} {bytes_per_sec}, {eta} left";

/// A callback for bytes done and bytes in all. The bar goes when the callback is dropped.
pub(crate) fn bar(label: &str) -> impl FnMut(u64, u64) + use<> {
    styled(label, BYTES)
}

/// The same for things other than bytes.
pub(crate) fn counter(label: &str) -> impl FnMut(u64, u64) + use<> {
    styled(label, COUNTS)
}

fn styled(label: &str, template: &str) -> impl FnMut(u64, u64) + use<> {
    let style = ProgressStyle::with_template(template);
    let style = style.unwrap_or_else(|_| ProgressStyle::default_bar());
    let bar = ProgressBar::no_length()
        .with_style(style.progress_chars("=> "))
        .with_message(inert(label).into_owned())
        .with_finish(ProgressFinish::AndClear);
    move |done, total| {
        bar.update(|state| {
            state.set_len(total);
            state.set_pos(done);
        });
    }
}
