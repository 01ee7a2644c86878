//! Writes a stream to a file that stays under a size cap.
//!
//! At the cap, the older half is replaced by the state that it led to. Every finding and total is
//! kept, and only the moment-by-moment detail of that half is lost.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, Write};
use std::path::{Path, PathBuf};

use super::{Reader, Record, Sessions};

pub(crate) const DEFAULT_SIZE_CAP: u64 = 256 << 20;

pub(crate) struct Recorder {
    path: PathBuf,
    file: File,
    size: u64,
    cap: u64,
    /// The size at which to shrink next. Above `cap` only if the findings alone fill half of it.
    limit: u64,
}

impl Recorder {
    /// Fails if the file exists, unless `overwrite` is set.
    pub fn create(path: &Path, cap: u64, overwrite: bool) -> io::Result<Self> {
        let file = File::options()
            .write(true)
            .create(true)
            .truncate(true)
            .create_new(!overwrite)
            .open(path)?;
        // A pipe or a device cannot be rewritten, and does not grow either.
        let cap = if file.metadata()?.is_file() { cap } else { u64::MAX };
        // The program may change its directory, and a link must not be replaced by a file.
        let path = fs::canonicalize(path).unwrap_or_else(|_| path.into());
        Ok(Self { path, file, size: 0, cap, limit: cap })
    }

    /// `lines` are whole records. They are in the file, for any reader, when this returns.
    pub fn append(&mut self, lines: &[u8]) -> io::Result<()> {
        if self.size > 0 && self.size + lines.len() as u64 > self.limit {
            self.shrink()?;
        }
        self.size += lines.len() as u64;
        self.file.write_all(lines)
    }

    /// The old file stays whole until the new one is.
    fn shrink(&mut self) -> io::Result<()> {
        let mut name = self.path.file_name().unwrap_or_default().to_owned();
        name.push(format!(".{}.part", std::process::id()));
        let part = self.path.with_file_name(name);
        let file = File::create_new(&part)?;
        let replaced =
            self.write_shrunk(&file).and_then(|size| fs::rename(&part, &self.path).map(|()| size));
        self.size = replaced.inspect_err(|_| drop(fs::remove_file(&part)))?;
        self.file = file;
        self.limit = self.cap.max(self.size + self.size / 4);
        Ok(())
    }

    fn write_shrunk(&self, to: &File) -> io::Result<u64> {
        let mut from = BufReader::with_capacity(1 << 16, File::open(&self.path)?);
        to.set_permissions(from.get_ref().metadata()?.permissions())?;
        from.seek(io::SeekFrom::Start(self.size / 2))?;
        let older_half = self.size / 2 + from.skip_until(b'\n')? as u64;
        from.rewind()?;

        let mut sessions = Sessions::default();
        let mut reader = Reader::new((&mut from).take(older_half));
        while let Some(record) = reader.next().map_err(io::Error::other)? {
            sessions.apply(record);
        }
        let mut to = BufWriter::new(to);
        let back_to_current = sessions.current().map(|session| Record::Process(session.header.pid));
        let mut line = Vec::new();
        for record in
            sessions.all().iter().flat_map(|session| session.preamble()).chain(back_to_current)
        {
            record.write_to(&mut line);
            to.write_all(&line)?;
            line.clear();
        }
        io::copy(&mut from, &mut to)?;
        to.stream_position()
    }
}
