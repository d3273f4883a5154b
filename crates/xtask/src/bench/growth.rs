//! Whether a request's time grows faster than its constraint or its reply. It needs no model.

use anyhow::Result;

use crate::shell::{Run, command, step};

pub(super) fn measure() -> Result<()> {
    step("timing requests at one size and at ten times that size");
    // Only the ratios matter, so the build that the tests use will do.
    let args = "run --quiet --package tokenrail-engine --example growth";
    command("cargo", args).run()
}
