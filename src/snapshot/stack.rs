//! Stack frames, named or not yet.

use std::fmt;
use std::panic::Location;
use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};

use super::is_default;

pub(crate) type StackId = u64;

/// A thread's frames, innermost first.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Stack {
    pub id: StackId,
    /// `false` while it has only addresses. The named stack follows under the same id.
    pub named: bool,
    pub frames: Vec<Frame>,
    /// Which of the known waits its frames show, once the diagnosis has worked that out.
    #[serde(skip)]
    pub known_wait: OnceLock<Option<usize>>,
}

impl Stack {
    pub fn new(id: StackId, named: bool, frames: Vec<Frame>) -> Self {
        Self { id, named, frames, known_wait: OnceLock::new() }
    }
}

/// A place in the program. Each part is there only if the binary's debug info gives it.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Frame {
    /// The source file, relative to its workspace or package.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<Arc<str>>,
    /// The line in that file.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line: Option<u32>,
    /// The function's path, without closures or a hash.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub function: Option<Arc<str>>,
    /// Whose code it is.
    #[serde(skip_serializing_if = "is_default")]
    pub origin: Origin,
    /// For the user's code, the directory that `file` was in at build time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub root: Option<Arc<str>>,
    /// For a frame with no name, the executable or library that holds it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub module: Option<Arc<str>>,
    /// For a frame with no name, its address in `module`, as `addr2line` takes it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub address: Option<u64>,
}

/// Whose code a frame is.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    /// The program's own.
    #[default]
    User,
    /// A dependency's.
    Library,
    /// That of std, libc, tokio or blockwatch, or of no one that can be named.
    Runtime,
}

impl Frame {
    pub(crate) fn at(location: &Location<'_>) -> Self {
        Self { file: Some(location.file().into()), line: Some(location.line()), ..Self::default() }
    }

    pub(crate) fn unnamed(module: Option<Arc<str>>, address: u64) -> Self {
        Self { origin: Origin::Runtime, module, address: Some(address), ..Self::default() }
    }

    /// Whether both are the same source line, however much of the path each has.
    pub(crate) fn is_same_line(&self, other: &Self) -> bool {
        match (&self.file, &other.file) {
            (Some(one), Some(two)) => {
                self.line == other.line && (one.ends_with(&**two) || two.ends_with(&**one))
            }
            _ => false,
        }
    }

    /// `file:line`, or else whatever is known.
    pub(crate) fn place(&self) -> String {
        match (&self.file, self.line, &self.function) {
            (Some(file), Some(line), _) => format!("{file}:{line}"),
            (Some(name), ..) | (.., Some(name)) => name.to_string(),
            _ => {
                let module = self.module.as_deref().and_then(|path| path.rsplit('/').next());
                format!("{}+{:#x}", module.unwrap_or("?"), self.address.unwrap_or(0))
            }
        }
    }
}

impl fmt::Display for Frame {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.file, &self.function) {
            (Some(_), Some(function)) => write!(formatter, "{} in {function}", self.place()),
            _ => formatter.write_str(&self.place()),
        }
    }
}
