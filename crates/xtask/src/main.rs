//! The project's tasks. Each one sets up what it needs, under `target/` wherever it can, so a
//! machine with cargo, Node and Python is ready for any of them.

mod arm;
mod bench;
mod demo;
mod lint;
mod package;
mod setup;
mod shell;
mod test;
mod toolchain;
mod wasm;

use std::process::ExitCode;

use clap::Parser;

#[derive(Parser)]
#[command(name = "cargo xtask", bin_name = "cargo xtask")]
enum Task {
    /// Build the page, fetch a model and serve both on 127.0.0.1
    Demo(demo::Options),
    /// Run every test, native and in a browser
    Test(test::Options),
    /// Write the npm package to dist/tokenrail-VERSION.tgz
    Pack,
    /// Build the package in place, as npm does to install it from a git URL
    Dist,
    /// Check formatting, lints and types in every language
    Lint,
    /// Measure tokenrail beside llama.cpp, wllama and llguidance
    Bench(Box<bench::Options>),
}

fn main() -> ExitCode {
    let outcome = match Task::parse() {
        Task::Demo(options) => demo::run(&options),
        Task::Test(options) => test::run(&options),
        Task::Pack => package::pack().map(drop),
        Task::Dist => package::dist(),
        Task::Lint => lint::run(),
        Task::Bench(options) => bench::run(&options),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
