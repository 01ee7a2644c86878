//! The source lines around a site, if its file is on this machine.

use std::cell::RefCell;
use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::text::{Lines, fit, gap, join, line, wrap};
use super::theme::{ACCENT, BOLD, MUTED, PLAIN, WARNING};
use crate::snapshot::Frame;

const MAX_FILES: usize = 32;
const MAX_BYTES: u64 = 1 << 20;

struct File {
    text: String,
    modified: Option<SystemTime>,
}

/// The files that were looked for, so that no frame waits for the disk twice.
#[derive(Default)]
pub struct Sources(RefCell<HashMap<PathBuf, Option<File>>>);

impl Sources {
    /// `around` lines on each side. `built_before` is a time at which the program was running.
    pub fn draw(
        &self,
        site: &Frame,
        built_before: Option<SystemTime>,
        around: usize,
        width: usize,
    ) -> Option<Lines> {
        let (name, wanted) = (Path::new(site.file.as_deref()?), site.line? as usize);
        let as_built = Path::new(site.root.as_deref().unwrap_or("")).join(name);
        let mut files = self.0.borrow_mut();
        if files.len() >= MAX_FILES {
            files.clear();
        }
        let file = files
            .entry(as_built)
            .or_insert_with_key(|path| read(path).or_else(|| read(name)))
            .as_ref()?;
        let numbered = (1..).zip(file.text.lines()).skip(wanted.saturating_sub(around + 1));
        let shown: Vec<(usize, String)> = numbered
            .take(2 * around + 1)
            .map(|(number, text)| (number, text.replace('\t', "    ")))
            .collect();
        shown.iter().find(|(number, _)| *number == wanted)?;

        let indents = shown.iter().filter_map(|(_, text)| text.find(|letter| letter != ' '));
        let (indent, digits) = (indents.min().unwrap_or(0), (wanted + around).to_string().len());
        let draw_line = |(number, text): &(usize, String)| {
            let (mark, margin, style) = if *number == wanted {
                ('▶', ACCENT, ACCENT.patch(BOLD))
            } else {
                (' ', MUTED, PLAIN)
            };
            let (margin, text) = (
                line(format!("{mark} {number:>digits$} │ "), margin),
                text.get(indent..).unwrap_or(""),
            );
            match *number == wanted {
                // The line that matters is never cut.
                true => wrap(
                    join([margin, gap(text.len() - text.trim_start().len())]),
                    text.trim_start(),
                    style,
                    width,
                ),
                false => vec![fit(join([margin, line(text, style)]), width)],
            }
        };
        let mut lines: Lines = shown.iter().flat_map(draw_line).collect();
        if built_before.is_some() && file.modified > built_before {
            lines.push(line(
                "▲ this file is newer than the process, so the lines may have moved",
                WARNING,
            ));
        }
        Some(lines)
    }
}

/// A recording can name any path, so only what looks like source is read.
fn read(path: &Path) -> Option<File> {
    let about =
        fs::metadata(path).ok().filter(|about| about.is_file() && about.len() <= MAX_BYTES)?;
    path.extension().filter(|extension| *extension == "rs")?;
    Some(File { text: fs::read_to_string(path).ok()?, modified: about.modified().ok() })
}
