//! Reads records from a socket, a pipe or a file, and survives a damaged one.

use std::io::{self, BufRead, Read};
use std::{error, fmt};

use serde::Deserialize;

use super::{FORMAT, Record};

const MAX_HEADER_BYTES: u64 = 64 << 10;
/// A `resume` record with every site that a process keeps is about a quarter of this.
const MAX_LINE_BYTES: u64 = 256 << 20;

#[derive(Debug)]
pub(crate) enum ReadError {
    Io(io::Error),
    Empty,
    Foreign,
    Newer(u64),
    LineTooLong,
}

impl fmt::Display for ReadError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Io(error) => error.fmt(formatter),
            Self::Empty => formatter.write_str("it is empty, so nothing was recorded"),
            Self::Foreign => formatter.write_str(
                "it is not a blockwatch recording; make one with `blockwatch record` or `blockwatch run --record`",
            ),
            Self::Newer(format) => write!(
                formatter,
                "it is in format {format}, and this blockwatch reads up to format {FORMAT}; upgrade blockwatch"
            ),
            Self::LineTooLong => write!(formatter, "it has a record of over {} MiB", MAX_LINE_BYTES >> 20),
        }
    }
}

impl error::Error for ReadError {}

pub(crate) struct Reader<R> {
    source: R,
    /// The line being read. It is kept across calls, so that a growing file can be followed.
    line: Vec<u8>,
    is_line_done: bool,
    has_header: bool,
    /// Lines that could not be understood, and were passed over.
    pub damaged: u64,
}

impl<R: BufRead> Reader<R> {
    pub fn new(source: R) -> Self {
        Self { source, line: Vec::new(), is_line_done: false, has_header: false, damaged: 0 }
    }

    /// The next record, or `None` if there is no whole one left.
    pub fn next(&mut self) -> Result<Option<Record>, ReadError> {
        loop {
            if std::mem::take(&mut self.is_line_done) {
                self.line.clear();
            }
            let limit = if self.has_header { MAX_LINE_BYTES } else { MAX_HEADER_BYTES };
            let room = limit.saturating_sub(self.line.len() as u64);
            (&mut self.source)
                .take(room)
                .read_until(b'\n', &mut self.line)
                .map_err(ReadError::Io)?;
            if !self.line.ends_with(b"\n") {
                return match (self.line.len() as u64 >= limit, self.has_header) {
                    (true, true) => Err(ReadError::LineTooLong),
                    (true, false) => Err(ReadError::Foreign),
                    _ => Ok(None),
                };
            }
            self.is_line_done = true;
            let text = self.line.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&self.line);
            if text.trim_ascii().is_empty() {
                continue;
            }
            if !self.has_header || text.starts_with(b"{\"blockwatch\"") {
                match check_header(text) {
                    Err(ReadError::Foreign) if self.has_header => {}
                    checked => checked?,
                }
                self.has_header = true;
            }
            // Checking the text once is faster than having each string checked.
            match str::from_utf8(text).ok().and_then(|text| serde_json::from_str(text).ok()) {
                Some(record) => return Ok(Some(record)),
                None => self.damaged += 1,
            }
        }
    }

    /// The last record as it was written, with its newline.
    pub fn line(&self) -> &[u8] {
        &self.line
    }

    /// Call at the end. Fails if there never was a header; otherwise says if a record was cut off.
    pub fn finish(&self) -> Result<bool, ReadError> {
        let is_cut = !self.is_line_done && !self.line.trim_ascii().is_empty();
        match (self.has_header, is_cut) {
            (true, _) => Ok(is_cut),
            (false, true) => Err(ReadError::Foreign),
            (false, false) => Err(ReadError::Empty),
        }
    }
}

/// Reads only the version, which every format will keep in this place.
fn check_header(line: &[u8]) -> Result<(), ReadError> {
    #[derive(Deserialize)]
    struct First {
        blockwatch: Version,
    }
    #[derive(Deserialize)]
    struct Version {
        format: u64,
    }
    match serde_json::from_slice(line).map(|first: First| first.blockwatch.format) {
        Ok(0) | Err(_) => Err(ReadError::Foreign),
        Ok(format) if format > FORMAT.into() => Err(ReadError::Newer(format)),
        Ok(_) => Ok(()),
    }
}
