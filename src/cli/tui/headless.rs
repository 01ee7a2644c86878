//! The TUI without a terminal or a thread, for tests and benchmarks.

use std::io::{self, Read, Sink};

use crossterm::event::{Event, KeyCode, KeyEvent, KeyModifiers};
use ratatui::backend::CrosstermBackend;
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::{Terminal, TerminalOptions, Viewport};

use super::history::Feed;
use super::state::{App, Picker};
use super::views;
use crate::cli::source::{self, Records, Target};
use crate::stream::{Header, Record};

/// The same state and views as on a terminal, with the output thrown away.
pub struct Headless {
    app: App,
    terminal: Terminal<CrosstermBackend<Sink>>,
    records: Option<Records>,
}

impl Headless {
    fn new(app: App, records: Option<Records>, size: (u16, u16)) -> Self {
        Self { app, terminal: terminal(size), records }
    }

    /// Changes the width and the height.
    pub fn resize(&mut self, size: (u16, u16)) {
        self.terminal = terminal(size);
    }

    /// Shows `stream` as if it came from `target`. Nothing is read until [`Self::read`].
    pub fn showing(target: &str, stream: impl Read + Send + 'static, size: (u16, u16)) -> Self {
        let Ok(target) = target.parse::<Target>();
        Self::new(App::showing(Feed::new(target)), Some(source::records(stream)), size)
    }

    /// Offers these processes, each an id and a program.
    pub fn picking(processes: &[(u32, &str)], size: (u16, u16)) -> Self {
        let header = |&(pid, program): &(u32, &str)| Header {
            pid,
            program: program.into(),
            ..Header::default()
        };
        Self::new(App::picking(Picker::among(processes.iter().map(header).collect())), None, size)
    }

    /// Reads this many snapshots, or to the end of the stream.
    pub fn read(&mut self, mut snapshots: usize) {
        let (Some(feed), Some(records)) = (&self.app.feed, &mut self.records) else { return };
        while snapshots > 0 {
            let Ok(Some(record)) = records.next() else { return feed.close(records) };
            snapshots -= usize::from(matches!(record, Record::Snapshot(_)));
            feed.take(record, false);
        }
    }

    /// Presses each key, with a frame before it. Control characters are the keys that send them.
    pub fn press(&mut self, keys: &str) {
        for key in keys.chars() {
            self.draw();
            let key = match key {
                '\n' => KeyCode::Enter.into(),
                '\t' => KeyCode::Tab.into(),
                '\x1b' => KeyCode::Esc.into(),
                '\x01'..='\x1a' => {
                    KeyEvent::new(KeyCode::Char((key as u8 + 0x60).into()), KeyModifiers::CONTROL)
                }
                key => KeyCode::Char(key).into(),
            };
            self.app.handle(&Event::Key(key));
        }
    }

    /// Makes one frame, down to its escape sequences.
    pub fn draw(&mut self) -> &Buffer {
        self.app.tick();
        let drawn = self.terminal.draw(|frame| views::draw(&mut self.app, frame.buffer_mut()));
        drawn.expect("a sink does not fail").buffer
    }

    /// Makes one frame, and returns its text.
    pub fn text(&mut self) -> String {
        // Frames here follow the stream and not the clock, so its pace says nothing.
        for mut history in self.app.feed.iter().map(Feed::history) {
            (history.heard, history.is_racing) = (std::time::Instant::now(), false);
        }
        let buffer = self.draw();
        let rows = buffer.content.chunks(usize::from(buffer.area.width).max(1));
        let rows = rows.map(|row| row.iter().map(|cell| cell.symbol()).collect::<String>());
        rows.map(|row| format!("{}\n", row.trim_end())).collect()
    }
}

fn terminal((width, height): (u16, u16)) -> Terminal<CrosstermBackend<Sink>> {
    let options = TerminalOptions { viewport: Viewport::Fixed(Rect::new(0, 0, width, height)) };
    Terminal::with_options(CrosstermBackend::new(io::sink()), options)
        .expect("a sink does not fail")
}
