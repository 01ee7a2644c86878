//! `blockwatch record`: saves a process's stream until it exits or we are interrupted.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use bytesize::ByteSize;
use signal_hook::consts::{SIGINT, SIGTERM};

use super::source::{Target, is_timeout};
use super::{Error, Result, output};
use crate::gate::budget::parse_duration;
use crate::stream::{DEFAULT_SIZE_CAP, Record, Recorder};

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// The process's id
    pid: u32,
    /// The file to write, or - for standard output
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// Stop after this long, such as 30s
    #[arg(long, value_parser = parse_duration)]
    duration: Option<Duration>,
    #[command(flatten)]
    file: FileOptions,
}

#[derive(clap::Args)]
pub(super) struct FileOptions {
    /// Past this size, the recording's older half keeps only its findings and totals
    #[arg(long, value_name = "SIZE", default_value_t = ByteSize(DEFAULT_SIZE_CAP))]
    max_size: ByteSize,
    /// Overwrite the recording if it exists
    #[arg(long)]
    force: bool,
}

impl FileOptions {
    pub fn create(&self, path: &Path) -> Result<Recorder> {
        Recorder::create(path, self.max_size.0, self.force)
            .map_err(|error| output::creation_error(path, &error))
    }
}

pub(super) fn main(arguments: Arguments) -> Result<ExitCode> {
    let target = Target::Process(arguments.pid);
    let mut records = target.open(Some(Duration::from_millis(200)))?;
    let path = &arguments.output;
    let mut recorder = (path != Path::new("-")).then(|| arguments.file.create(path)).transpose()?;
    let mut write = |line: &[u8]| match &mut recorder {
        Some(recorder) => recorder.append(line),
        None => io::stdout().write_all(line).and_then(|()| io::stdout().flush()),
    };
    let interrupted = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, interrupted.clone())
            .map_err(Error::while_trying("catch Ctrl-C"))?;
    }

    let began = Instant::now();
    let written = loop {
        if interrupted.load(Relaxed)
            || arguments.duration.is_some_and(|limit| began.elapsed() >= limit)
        {
            let mut end = Vec::new();
            Record::End {}.write_to(&mut end);
            break write(&end);
        }
        match records.next() {
            Ok(Some(_)) => match write(records.line()) {
                Ok(()) => {}
                failed => break failed,
            },
            Ok(None) => break Ok(()),
            Err(error) if is_timeout(&error) => {}
            Err(error) => return Err(target.read_error(error)),
        }
    };
    records.finish().map_err(|error| target.read_error(error))?;
    output::unless_pipe_closed(written)
        .map_err(Error::while_trying(format!("write {}", path.display())))?;
    Ok(ExitCode::SUCCESS)
}
