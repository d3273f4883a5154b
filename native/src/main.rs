//! The `tokenrail` command.
//!
//! It does the I/O that the engine leaves out: [`files`] finds a model's bytes, [`device`] picks a
//! back end, and [`commands`] has one module for each subcommand. [`server`] is behind `serve`.

mod adapter;
mod commands;
mod device;
mod drafter;
mod files;
mod input;
mod interrupt;
mod load;
mod memory;
mod output;
mod progress;
mod server;
mod shelf;
mod staged;
mod vision;

use std::process::ExitCode;

use clap::Parser;
use tokenrail_engine::{Code, Error};

use commands::Command;
use output::{Failure, note_error};

const USAGE_ERROR: u8 = 2;
/// What a shell reports for a program that SIGPIPE ended.
const CLOSED_PIPE: u8 = 141;

const EXAMPLES: &str = "\
Examples:
  tokenrail chat ibm-granite/granite-4.0-350m --quantize Q8_0
  tokenrail run model.gguf \"Describe Lisbon.\" --schema city.json
  tokenrail serve model.gguf --port 8080";

/// A language-model runtime whose tool calls and structured output always parse.
#[derive(Parser)]
#[command(name = "tokenrail", version, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

fn main() -> ExitCode {
    // SAFETY: no other thread has been started yet.
    unsafe { device::quieten_headless_mesa() };
    let command = match Cli::try_parse() {
        Ok(cli) => cli.command,
        Err(error) => return report_usage(&error),
    };
    let json = command.prints_json();
    match pollster::block_on(command.execute()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(Failure::ClosedPipe) => ExitCode::from(CLOSED_PIPE),
        Err(Failure::Interrupted) => ExitCode::from(interrupt::INTERRUPTED),
        Err(Failure::Reported(error)) => {
            note_error(&error);
            ExitCode::FAILURE
        }
        Err(Failure::Error(error)) => {
            note_error(&error);
            if json {
                print_json_error(&error);
            }
            ExitCode::FAILURE
        }
    }
}

/// Prints the help, the version, or what is wrong with the arguments.
fn report_usage(error: &clap::Error) -> ExitCode {
    if !error.use_stderr() {
        let _ = error.print();
        return ExitCode::SUCCESS;
    }
    let message = error.to_string();
    let message = message.trim_end();
    output::note(message);
    if std::env::args_os().any(|argument| argument == "--json") {
        print_json_error(&Code::InvalidRequest.error(message.trim_start_matches("error: ")));
    }
    ExitCode::from(USAGE_ERROR)
}

fn print_json_error(error: &Error) {
    // The error is on stderr already, so a broken stdout loses nothing.
    let _ = output::print_json(&output::error_body(error));
}
