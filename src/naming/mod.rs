//! Turns addresses into frames: functions, files and lines, and whose code they are.

#[cfg(feature = "cli")]
pub(crate) mod files;
mod frames;
#[cfg(feature = "cli")]
pub(crate) mod outside;
mod resolver;

use std::collections::HashMap;

pub(crate) use frames::{Program, Symbol, in_dependency};
pub(crate) use resolver::{Resolved, Resolver};

use crate::snapshot::{Frame, Origin, Stack};

/// When this many addresses are known, they are forgotten and named again as needed.
const MAX_ADDRESSES: usize = 32 * 1024;
const MAX_FRAMES: usize = 64;

/// The frames at each address that has been resolved. Inlining makes it several, innermost first.
pub(crate) struct Names {
    program: Program,
    known: HashMap<u64, Vec<Frame>>,
}

impl Names {
    pub fn new(program: Program) -> Self {
        Self { program, known: HashMap::new() }
    }

    pub fn knows(&self, address: u64) -> bool {
        self.known.contains_key(&address)
    }

    pub fn learn(&mut self, address: u64, symbols: &[Symbol]) {
        self.known
            .insert(address, symbols.iter().map(|symbol| self.program.frame(symbol)).collect());
    }

    /// Call only when no stack is waiting for names.
    pub fn forget_if_full(&mut self) {
        if self.known.len() > MAX_ADDRESSES {
            self.known = HashMap::new();
        }
    }

    /// Every frame of a stack. An address that has no name keeps the frame that it has.
    pub fn all_frames(&self, addresses: &[u64], unnamed: &Stack) -> Vec<Frame> {
        let frames_at = |(address, unnamed)| match self.known.get(address) {
            Some(frames) if !frames.is_empty() => frames.as_slice(),
            _ => std::slice::from_ref(unnamed),
        };
        addresses.iter().zip(&unnamed.frames).flat_map(frames_at).cloned().collect()
    }

    /// The frames of a stack up to the start of its task.
    pub fn name(&self, addresses: &[u64], unnamed: &Stack) -> Stack {
        let mut frames = self.all_frames(addresses, unnamed);
        let is_user = |frame: &Frame| frame.origin == Origin::User;
        let outermost_poll =
            frames.iter().rposition(|frame| frame.is_in_tokio("runtime::task::core"));
        // Tokio's task code also runs below the user's, when that wakes or spawns a task.
        let in_task = &frames[..outermost_poll.unwrap_or(frames.len())];
        let from = in_task.iter().position(is_user).unwrap_or(in_task.len());
        let is_executor = |frame: &Frame| {
            ["runtime::task", "runtime::scheduler", "runtime::blocking::task"]
                .iter()
                .any(|module| frame.is_in_tokio(module))
        };
        let end =
            frames[from..].iter().position(is_executor).map_or(frames.len(), |more| from + more);
        frames.truncate(end.max(1));
        self.program.prefer_own_crate(&mut frames);
        // Deep library frames go before the user's do.
        let excess =
            frames.iter().position(is_user).unwrap_or(0).saturating_sub(MAX_FRAMES * 3 / 4);
        if excess > 0 {
            frames.drain(MAX_FRAMES / 2..MAX_FRAMES / 2 + excess);
        }
        frames.truncate(MAX_FRAMES);
        Stack::new(unnamed.id, true, frames)
    }
}

impl Frame {
    /// Whether the frame is in tokio's `module`, going by its name or, if it was inlined, its file.
    pub(crate) fn is_in_tokio(&self, module: &str) -> bool {
        let by_name = self.function.as_deref().and_then(|function| {
            Some(function.trim_start_matches('<').strip_prefix("tokio::")?.starts_with(module))
        });
        let by_file = || {
            let path = self.file.as_deref()?.strip_prefix("tokio-1")?.split_once("/src/")?.1;
            Some(path.replace('/', "::").starts_with(module))
        };
        self.origin == Origin::Runtime && by_name.or_else(by_file).unwrap_or(false)
    }
}
