//! The TUI: what each view shows, how keys change it, and how it treats a real terminal.

#![cfg(feature = "cli")]

mod support;

#[path = "tui/keys.rs"]
mod keys;
#[cfg(target_os = "linux")]
#[path = "tui/pty.rs"]
mod pty;
#[path = "tui/screens.rs"]
mod screens;
#[path = "tui/streams.rs"]
mod streams;
#[cfg(target_os = "linux")]
#[path = "tui/terminal.rs"]
mod terminal;

use blockwatch::cli::Headless;

const SMALL: (u16, u16) = (80, 24);
const LARGE: (u16, u16) = (200, 60);

/// A live process, of whose stream this many snapshots have come.
fn live(
    stream: impl std::io::Read + Send + 'static,
    snapshots: usize,
    size: (u16, u16),
) -> Headless {
    let mut screen = Headless::showing("4242", stream, size);
    screen.read(snapshots);
    screen
}

#[track_caller]
fn assert_shows(screen: &mut Headless, wanted: &[&str]) {
    let text = screen.text();
    for words in wanted {
        match words.strip_prefix('!') {
            Some(unwanted) => assert!(!text.contains(unwanted), "{unwanted:?} is in:\n{text}"),
            None => assert!(text.contains(words), "{words:?} is not in:\n{text}"),
        }
    }
}
