//! Running programs, and the few file operations that every task needs.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use anyhow::{Context, Result, ensure};

/// The checkout.
pub(crate) fn root() -> &'static Path {
    let manifest = Path::new(env!("CARGO_MANIFEST_DIR"));
    manifest.ancestors().nth(2).unwrap_or(manifest)
}

/// A path under the checkout's `target/`.
pub(crate) fn target(path: &str) -> PathBuf {
    root().join("target").join(path)
}

/// Announces a step.
pub(crate) fn step(what: &str) {
    eprintln!("==> {what}");
}

/// Finds a program on PATH.
pub(crate) fn which(name: &str) -> Option<PathBuf> {
    let suffixes: &[_] = if cfg!(windows) {
        &[".exe", ".cmd"]
    } else {
        &[""]
    };
    env::split_paths(&env::var_os("PATH")?)
        .flat_map(|dir| {
            suffixes
                .iter()
                .map(move |end| dir.join(format!("{name}{end}")))
        })
        .find(|path| path.is_file())
}

/// A program to run in the checkout, with arguments that hold no spaces.
pub(crate) fn command(program: impl AsRef<OsStr>, args: &str) -> Command {
    let mut command = Command::new(program);
    command.current_dir(root()).args(args.split_whitespace());
    // `cargo run` describes this crate in the environment. Build scripts that watch those
    // variables would rerun whenever a build moved between a task and plain cargo.
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            command.env_remove(name);
        }
    }
    command
}

/// Runs a command, and makes its failure an error.
pub(crate) trait Run {
    /// Lets it print.
    fn run(&mut self) -> Result<()>;
    /// Gives what it prints, trimmed.
    fn read(&mut self) -> Result<String>;
}

impl Run for Command {
    fn run(&mut self) -> Result<()> {
        let line = describe(self);
        let status = self.status();
        let status = status.with_context(|| format!("could not start `{line}`"))?;
        ensure!(status.success(), "`{line}` failed ({status})");
        Ok(())
    }

    fn read(&mut self) -> Result<String> {
        let line = describe(self);
        let output = self.stdin(Stdio::null()).output();
        let output = output.with_context(|| format!("could not start `{line}`"))?;
        let errors = String::from_utf8_lossy(&output.stderr);
        ensure!(
            output.status.success(),
            "`{line}` failed: {}",
            errors.trim()
        );
        Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned())
    }
}

fn describe(command: &Command) -> String {
    let program = Path::new(command.get_program()).file_name();
    let words = program.into_iter().chain(command.get_args());
    let words: Vec<_> = words.map(OsStr::to_string_lossy).collect();
    words.join(" ")
}

/// Reads a file, naming it in an error.
pub(crate) fn read(path: &Path) -> Result<Vec<u8>> {
    fs::read(path).with_context(|| format!("could not read {}", path.display()))
}

/// Copies a file, making the folder that it goes in.
pub(crate) fn copy(from: &Path, to: &Path) -> Result<()> {
    fs::create_dir_all(to.parent().unwrap_or(to))?;
    let copied = fs::copy(from, to).map(drop);
    copied.with_context(|| format!("could not copy {}", from.display()))
}

/// Copies the files under `from` whose names end with `suffix`.
pub(crate) fn copy_all(from: &Path, suffix: &str, to: &Path) -> Result<()> {
    for file in files(from, suffix)? {
        copy(&file, &to.join(file.strip_prefix(from)?))?;
    }
    Ok(())
}

/// Removes a folder, if it is there.
pub(crate) fn remove(dir: &Path) -> Result<()> {
    if dir.exists() {
        fs::remove_dir_all(dir).with_context(|| format!("could not remove {}", dir.display()))?;
    }
    Ok(())
}

/// The files under `dir`, at any depth, whose names end with `suffix`, in order.
pub(crate) fn files(dir: &Path, suffix: &str) -> Result<Vec<PathBuf>> {
    let (mut found, mut pending) = (Vec::new(), vec![dir.to_owned()]);
    while let Some(dir) = pending.pop() {
        let entries = fs::read_dir(&dir);
        for entry in entries.with_context(|| format!("could not list {}", dir.display()))? {
            let path = entry?.path();
            if path.is_dir() {
                pending.push(path);
            } else if path.to_string_lossy().ends_with(suffix) {
                found.push(path);
            }
        }
    }
    found.sort();
    Ok(found)
}

/// Makes the folder `dir` afresh, unless a run that finished made it from the same `inputs`.
pub(crate) fn once(dir: &Path, inputs: &[u8], make: impl FnOnce() -> Result<()>) -> Result<()> {
    let stamp = dir.join(".made-from");
    if fs::read(&stamp).is_ok_and(|old| old == inputs) {
        return Ok(());
    }
    remove(dir)?;
    make()?;
    fs::write(&stamp, inputs).with_context(|| format!("could not write {}", stamp.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_is_remade_after_a_change_or_a_failure() {
        let dir = env::temp_dir().join(format!("tokenrail-xtask-{}", std::process::id()));
        let ran = |inputs: &str, succeed: bool| {
            let mut ran = false;
            let result = once(&dir, inputs.as_bytes(), || {
                ran = true;
                fs::create_dir(&dir)?;
                ensure!(succeed, "interrupted");
                Ok(())
            });
            assert_eq!(result.is_ok(), succeed);
            ran
        };
        assert!(ran("a", false));
        assert!(ran("a", true));
        assert!(!ran("a", true));
        assert!(ran("b", true));
        remove(&dir).unwrap();
    }
}
