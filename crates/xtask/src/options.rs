//! A task's `--name value` options. A parser library would double the time to a first task.

use anyhow::{Context, Result, ensure};

/// The options that a task was given.
#[derive(Debug)]
pub(crate) struct Options(Vec<(String, String)>);

impl Options {
    /// Reads `--name value` and `--name=value`, and refuses names that aren't `known`.
    pub(crate) fn parse(args: &[String], known: &[&str]) -> Result<Self> {
        let mut pairs = Vec::new();
        let mut args = args.iter().map(String::as_str);
        while let Some(arg) = args.next() {
            let (name, value) = match arg.split_once('=') {
                Some((name, value)) => (name, Some(value)),
                None => (arg, args.next()),
            };
            ensure!(
                known.contains(&name),
                "this task has no option `{name}`: see `cargo xtask help`"
            );
            let value = value.with_context(|| format!("`{name}` needs a value"))?;
            pairs.push((name.to_owned(), value.to_owned()));
        }
        Ok(Self(pairs))
    }

    /// The last value given for `name`.
    pub(crate) fn get(&self, name: &str) -> Option<&str> {
        let pair = self.0.iter().rfind(|(key, _)| key == name);
        pair.map(|(_, value)| value.as_str())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> Result<Options> {
        let args: Vec<_> = line.split(' ').map(str::to_owned).collect();
        Options::parse(&args, &["--port", "--model"])
    }

    #[test]
    fn both_spellings_work() {
        let options = parse("--port 1 --model=a=b").unwrap();
        assert_eq!(options.get("--port"), Some("1"));
        assert_eq!(options.get("--model"), Some("a=b"));
    }

    #[test]
    fn mistakes_are_named() {
        let message = |line| parse(line).unwrap_err().to_string();
        assert!(message("--prot 1").contains("no option `--prot`"));
        assert_eq!(message("--port"), "`--port` needs a value");
    }
}
