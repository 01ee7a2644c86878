//! What the user has chosen to see. Nothing here draws.

mod cursor;
mod demo;
mod input;
mod picker;
mod table;

use std::time::{Duration, Instant};

pub use cursor::Cursor;
pub use demo::RunningDemo;
pub use picker::Picker;
pub use table::{Rank, TableState, id_of};

use super::history::{Feed, Flow};
use super::widgets::source::Sources;
use crate::cli::source::Target;
use crate::stream::Header;

const MESSAGE_TIME: Duration = Duration::from_secs(8);

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Tab {
    #[default]
    Overview,
    Findings,
    Workers,
    Pools,
    Sites,
}

impl Tab {
    pub const ALL: [Self; 5] =
        [Self::Overview, Self::Findings, Self::Workers, Self::Pools, Self::Sites];
}

/// One row of a table, opened to fill the screen.
#[derive(Clone, Copy)]
pub struct Page {
    pub row: u64,
    pub scroll: usize,
}

/// What is being typed.
pub enum Prompt {
    Filter,
    Save(String),
}

#[derive(Default)]
pub struct App {
    pub feed: Option<Feed>,
    /// Which of the feed's processes is shown, once that is settled.
    pub process: Option<Header>,
    pub cursor: Cursor,
    pub tab: Tab,
    pub tables: [TableState; Tab::ALL.len()],
    pub page: Option<Page>,
    /// Steps away from the time scale that fits the history.
    pub zoom: isize,
    pub picker: Option<Picker>,
    /// How far the help is scrolled, while it is open.
    pub help: Option<usize>,
    pub prompt: Option<Prompt>,
    pub message: Option<(String, Instant)>,
    pub demo: Option<RunningDemo>,
    pub sources: Sources,
    pub is_monochrome: bool,
    pub is_done: bool,
    /// Whether the user, or the end of a recording, has placed the cursor.
    is_placed: bool,
}

impl App {
    pub fn showing(feed: Feed) -> Self {
        Self { feed: Some(feed), ..Self::default() }
    }

    pub fn picking(picker: Picker) -> Self {
        Self { picker: Some(picker), ..Self::default() }
    }

    pub fn table(&mut self) -> &mut TableState {
        &mut self.tables[self.tab as usize]
    }

    /// Does what time alone brings about.
    pub fn tick(&mut self) {
        self.message.take_if(|(_, since)| since.elapsed() > MESSAGE_TIME);
        self.demo.iter_mut().for_each(RunningDemo::sample);
        if let Some(awaited) = self.picker.as_mut().and_then(Picker::refresh) {
            self.open_process(awaited);
        }
        let Some(feed) = &self.feed else { return };
        let history = feed.history();
        let Some(track) = history.track(self.process.as_ref()) else { return };
        self.cursor.play_on(track);
        // A recording is opened to see what went wrong, so it opens there.
        if !self.is_placed
            && history.flow != Flow::Open
            && (feed.is_recording() || history.is_racing)
        {
            self.is_placed = true;
            if track.has_had_error() && track.worst.at < track.latest.at {
                self.cursor = Cursor::Paused(track.worst.clone());
            }
        }
    }

    fn say(&mut self, message: impl Into<String>) {
        self.message = Some((message.into(), Instant::now()));
    }

    fn open_process(&mut self, pid: u32) {
        match Feed::open(Target::Process(pid)) {
            Ok(feed) => {
                self.feed = Some(feed);
                self.turn_to(None);
            }
            Err(error) => self.say(error.0),
        }
    }

    /// Forgets what was about the process shown so far.
    fn turn_to(&mut self, process: Option<Header>) {
        (self.process, self.picker, self.page) = (process, None, None);
        (self.cursor, self.is_placed) = (Cursor::Latest, false);
        self.tables = Default::default();
    }
}
