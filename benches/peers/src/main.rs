//! Measures blockwatch beside the other tools that watch tokio, and prints a Markdown table.
//!
//! ```text
//! cd benches/peers && cargo run --release --example peers [ROUNDS]
//! ```
//!
//! Each round starts one process for each tool, so that a change in the machine's load falls on
//! them all. A tool's added cost is the median, over the rounds, of its time less that of bare
//! tokio in the same round.

mod tools;
mod work;

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use tools::{TOOLS, Tool};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const ROUNDS: usize = 9;

fn main() -> Result<()> {
    let arguments: Vec<String> = env::args().skip(1).collect();
    match &arguments[..] {
        [] => compare(ROUNDS),
        [rounds] => compare(rounds.parse::<std::num::NonZero<usize>>()?.get()),
        [tool, work] => (TOOLS[tool.parse::<usize>()?].run)(work.parse()?),
        _ => Err("usage: peers [ROUNDS]".into()),
    }
}

fn compare(rounds: usize) -> Result<()> {
    let scratch = tempfile::tempdir()?;
    let [plain, traced] = build_both(scratch.path())?;
    let measure = |index: usize, work: &str| -> Result<Vec<f64>> {
        let Tool { name, needs_tracing, .. } = TOOLS[index];
        let output = Command::new(if needs_tracing { &traced } else { &plain })
            .args([&index.to_string(), work])
            .current_dir(scratch.path())
            .env("BLOCKWATCH_DIR", scratch.path().join("sockets"))
            .env("HOTPATH_METRICS_SERVER_OFF", "true")
            .stderr(Stdio::inherit())
            .output()?;
        if !output.status.success() {
            return Err(format!("{name} failed: {}", output.status).into());
        }
        let figures = String::from_utf8(output.stdout)?;
        Ok(figures.split_whitespace().map(str::parse).collect::<std::result::Result<_, _>>()?)
    };

    let mut times = vec![Vec::new(); TOOLS.len()];
    for round in 0..rounds {
        eprintln!("round {} of {rounds}", round + 1);
        for index in (0..TOOLS.len()).map(|turn| (turn + round) % TOOLS.len()) {
            times[index].push(measure(index, "time")?);
        }
    }

    println!("| Tool | Per poll | Per spawn | Peak memory, 100,000 idle tasks |");
    println!("|---|--:|--:|--:|");
    for (index, tool) in TOOLS.iter().enumerate() {
        let [poll, spawn] = [0, 1].map(|column| {
            let rounds = times[index].iter().zip(&times[0]);
            match index {
                0 => format!("{:.1} ns", median(rounds.map(|(bare, _)| bare[column]))),
                _ => {
                    format!("{:+.1} ns", median(rounds.map(|(it, bare)| it[column] - bare[column])))
                }
            }
        });
        println!("| {} | {poll} | {spawn} | {:.1} MiB |", tool.name, measure(index, "memory")?[0]);
    }
    Ok(())
}

/// This program, and its build with the `traced` feature. Cargo puts both at one path.
fn build_both(directory: &Path) -> Result<[PathBuf; 2]> {
    let (built, copies) = (env::current_exe()?, ["plain", "traced"].map(|it| directory.join(it)));
    if cfg!(any(debug_assertions, feature = "traced")) {
        return Err("run this with `cargo run --release --example peers`, and no features".into());
    }
    fs::copy(&built, &copies[0])?;
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["build", "--release", "--example=peers", "--features=traced"]).current_dir(env!("CARGO_MANIFEST_DIR"));
    if !cargo.status()?.success() {
        return Err("the build with tokio's tracing failed".into());
    }
    fs::copy(&built, &copies[1])?;
    Ok(copies)
}

fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values: Vec<f64> = values.collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}
