//! The `blockwatch` command. It is in the library to share its types, and is no part of its API.

mod attach;
mod budgets;
mod demo;
mod dump;
mod output;
mod record;
mod report;
mod run;
mod source;
mod tui;

use std::fmt::Display;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::findings::text::plain;
pub use tui::{Headless, with_terminal};

/// Tells you which of a tokio service's threads are stuck, for how long, on which line, and why.
#[derive(Parser)]
#[command(name = "blockwatch", version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Start a really broken built-in service, and diagnose it
    Demo(demo::Arguments),
    /// Watch a process live, or replay a recording
    Tui(tui::Arguments),
    /// Print the diagnosis of a process, now
    Dump(dump::Arguments),
    /// Run a command, and fail if it blocks or deadlocks
    Run(run::Arguments),
    /// Save a process's stream, to read later or elsewhere
    Record(record::Arguments),
    /// Summarize a recording, apply budgets to it, or export it
    Report(report::Arguments),
    /// The service that `demo` starts
    #[command(hide = true)]
    DemoService(demo::service::Arguments),
}

/// Why a command could not do its job: the cause and, where there is one, the fix.
#[derive(Debug)]
struct Error(String);

type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    /// For `map_err`: puts what was being done in front of the cause.
    fn while_trying<E: Display>(to: impl Display) -> impl FnOnce(E) -> Self {
        move |cause| Self(format!("cannot {to}: {cause}"))
    }
}

/// The exit status of a broken budget or a deadlock.
const FAILED: u8 = 1;
/// The exit status of a wrong call, or of a command that could not do its job.
const UNABLE: u8 = 2;

/// Runs the command line.
pub fn main() -> ExitCode {
    let outcome = match Arguments::parse().command {
        Command::Demo(arguments) => demo::main(arguments),
        Command::Tui(arguments) => tui::main(arguments),
        Command::Dump(arguments) => dump::main(arguments),
        Command::Run(arguments) => run::main(arguments),
        Command::Record(arguments) => record::main(arguments),
        Command::Report(arguments) => report::main(arguments),
        Command::DemoService(arguments) => demo::service::main(arguments),
    };
    outcome.unwrap_or_else(|Error(message)| {
        let lines: Vec<_> = message.lines().map(plain).collect();
        output::eprint(format_args!("blockwatch: {}\n", lines.join("\n")));
        UNABLE.into()
    })
}
