//! The forms in which a report leaves the program.

pub(super) mod flame;
pub(super) mod github;
pub(super) mod junit;
pub(super) mod perfetto;

use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;

use super::{Error, Result};
use crate::findings::Report;

pub(super) fn print_report(report: &Report, as_json: bool) -> Result<()> {
    let mut stdout = BufWriter::new(io::stdout().lock());
    let written =
        if as_json { write_json(report, &mut stdout) } else { write!(stdout, "{report}") };
    unless_pipe_closed(written.and_then(|()| stdout.flush()))
        .map_err(Error::while_trying("print the report"))
}

pub(super) fn write_json(report: &Report, to: &mut impl Write) -> io::Result<()> {
    serde_json::to_writer_pretty(&mut *to, report)?;
    writeln!(to)
}

/// Unlike `eprint!`, does not panic when nobody is reading.
pub(super) fn eprint(text: impl Display) {
    let _ = io::stderr().write_all(text.to_string().as_bytes());
}

/// A reader such as `head` that has had enough is no failure.
pub(super) fn unless_pipe_closed(written: io::Result<()>) -> io::Result<()> {
    written.or_else(
        |error| if error.kind() == io::ErrorKind::BrokenPipe { Ok(()) } else { Err(error) },
    )
}

pub(super) fn create(path: &Path, overwrite: bool) -> Result<File> {
    let file = if overwrite { File::create(path) } else { File::create_new(path) };
    file.map_err(|error| creation_error(path, &error))
}

pub(super) fn creation_error(path: &Path, error: &io::Error) -> Error {
    Error(match error.kind() {
        io::ErrorKind::AlreadyExists => {
            format!("{} exists; choose another name, or pass --force", path.display())
        }
        _ => format!("cannot create {}: {error}", path.display()),
    })
}

/// Fails now, not after a long run, if a file cannot be put at `path`.
pub(super) fn check_directory(path: &Path) -> Result<()> {
    match path.parent().filter(|parent| !parent.as_os_str().is_empty() && !parent.is_dir()) {
        Some(missing) => Err(Error(format!(
            "cannot write {}: there is no directory {}",
            path.display(),
            missing.display()
        ))),
        None if path.is_dir() => {
            Err(Error(format!("cannot write {}: it is a directory", path.display())))
        }
        None => Ok(()),
    }
}
