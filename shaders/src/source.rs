//! The little that WGSL lacks: joining files, and repeating code for each of several things.
//!
//! WGSL can't pass a binding to a function, and whether a loop over registers is unrolled is up to
//! the driver. So a line that holds a counter such as `$part` or `$token` is written once for each of
//! the counter's values, unless the whole file is added for one part. Of two counters in a line, the
//! one that was declared first changes more slowly.

use std::fmt::{Display, Write};

/// Natively naga compiles the kernels, and in a page the browser does. Where their WGSL differs, a
/// build holds only its own.
pub(crate) const IS_FOR_NAGA: bool = cfg!(not(target_arch = "wasm32"));

/// The first `N` bytes of a file's code, and the length of all of it. Comments and indentation would
/// add to every page's download.
pub(crate) const fn without_comments<const N: usize>(file: &[u8]) -> ([u8; N], usize) {
    let (mut code, mut len, mut at, mut is_comment) = ([0; N], 0, 0, false);
    let mut is_indent = true;
    while at < file.len() {
        let starts = at + 1 < file.len() && file[at] == b'/' && file[at + 1] == b'/';
        is_comment = (is_comment || starts) && file[at] != b'\n';
        is_indent = file[at] == b' ' && (is_indent || file[at - 1] == b'\n');
        if !is_comment && !is_indent {
            if len < N {
                code[len] = file[at];
            }
            len += 1;
        }
        at += 1;
    }
    (code, len)
}

/// A shader being put together.
#[derive(Default)]
pub(crate) struct Source {
    text: String,
    counters: Vec<(&'static str, u32)>,
}

impl Source {
    /// Declares a `u32` constant.
    pub(crate) fn constant(&mut self, name: &str, value: u32) -> &mut Self {
        self.line(format_args!("const {name} = {value}u;"))
    }

    /// Declares a `bool` constant.
    pub(crate) fn flag(&mut self, name: &str, value: bool) -> &mut Self {
        self.line(format_args!("const {name} = {value};"))
    }

    /// Declares a constant, and a counter that runs below it in the files that follow.
    pub(crate) fn counter(&mut self, name: &str, counter: &'static str, count: u32) -> &mut Self {
        self.counters.push((counter, count));
        self.constant(name, count)
    }

    pub(crate) fn line(&mut self, line: impl Display) -> &mut Self {
        // Writing to a string can't fail.
        let _ = writeln!(self.text, "{line}");
        self
    }

    pub(crate) fn file(&mut self, file: &str) -> &mut Self {
        for line in file.lines() {
            let mut counters = self.counters.iter().copied();
            match counters.find(|(counter, _)| line.contains(counter)) {
                Some((counter, count)) => (0..count).for_each(|value| {
                    self.file(&line.replace(counter, &value.to_string()));
                }),
                None => _ = self.line(line),
            }
        }
        self
    }

    /// Adds a whole file for one part.
    pub(crate) fn file_for(&mut self, part: usize, file: &str) -> &mut Self {
        self.file(&file.replace("$part", &part.to_string()))
    }

    pub(crate) fn finish(self) -> String {
        self.text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn comments_and_indentation_are_left_out() {
        let (code, len) = without_comments::<13>(b" a / b\n    // c\n  d e// f\n");
        assert_eq!(&code[..len], b"a / b\n\nd e\n");
    }

    #[test]
    fn only_lines_with_a_counter_repeat() {
        let mut source = Source::default();
        source.counter("N", "$n", 2).file("a\nb_$n = $n;\nc");
        assert_eq!(source.finish(), "const N = 2u;\na\nb_0 = 0;\nb_1 = 1;\nc\n");
    }

    #[test]
    fn the_first_counter_changes_more_slowly() {
        let mut source = Source::default();
        source.counter("A", "$a", 2).counter("B", "$b", 2);
        source.file("$b $a");
        assert!(source.finish().ends_with(";\n0 0\n1 0\n0 1\n1 1\n"));
    }
}
