//! A command in a pseudo-terminal, and the screen that a user would see.

use std::io::{Read, Write};
use std::num::NonZero;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Instant;

use portable_pty::{Child, CommandBuilder, ExitStatus, MasterPty, PtySize, native_pty_system};
use vt100::{MouseProtocolMode, Parser};

use crate::support::{self, PATIENCE, eventually, ms};

pub struct Terminal {
    pub child: Box<dyn Child + Send + Sync>,
    master: Box<dyn MasterPty + Send>,
    keys: Box<dyn Write + Send>,
    parser: Arc<Mutex<Parser>>,
    settings_before: String,
}

impl Terminal {
    pub fn run(line: &[&str], sockets: &Path, variables: &[(&str, &str)]) -> Self {
        let pair = native_pty_system().openpty(PtySize::default()).unwrap();
        let mut command = CommandBuilder::from_argv(line.iter().map(Into::into).collect());
        command.cwd(env!("CARGO_MANIFEST_DIR"));
        command.env("BLOCKWATCH_DIR", sockets);
        command.env_remove("NO_COLOR");
        variables.iter().for_each(|(name, value)| command.env(name, value));
        let settings_before = format!("{:?}", pair.master.get_termios());
        let child = pair.slave.spawn_command(command).unwrap();
        let parser = Arc::new(Mutex::new(Parser::new(cells(24), cells(80), 0)));
        let (mut output, fed) = (pair.master.try_clone_reader().unwrap(), parser.clone());
        thread::spawn(move || {
            let mut bytes = [0; 1 << 16];
            while let Ok(count @ 1..) = output.read(&mut bytes) {
                fed.lock().unwrap().process(&bytes[..count]);
            }
        });
        Self {
            child,
            keys: pair.master.take_writer().unwrap(),
            master: pair.master,
            parser,
            settings_before,
        }
    }

    pub fn screen(&self) -> vt100::Screen {
        self.parser.lock().unwrap().screen().clone()
    }

    #[track_caller]
    pub fn wait_until(&self, is_ready: impl Fn(&str) -> bool) {
        let began = Instant::now();
        while !is_ready(&self.screen().contents()) {
            assert!(
                began.elapsed() < PATIENCE,
                "gave up waiting, at:\n{}",
                self.screen().contents()
            );
            thread::sleep(ms(20));
        }
    }

    #[track_caller]
    pub fn wait_for(&self, wanted: &[&str]) {
        self.wait_until(|screen| wanted.iter().all(|words| screen.contains(words)));
    }

    pub fn press(&mut self, keys: &str) {
        self.keys.write_all(keys.as_bytes()).unwrap();
    }

    pub fn resize(&self, cols: u16, rows: u16) {
        self.parser.lock().unwrap().screen_mut().set_size(cells(rows), cells(cols));
        self.master.resize(PtySize { rows, cols, ..PtySize::default() }).unwrap();
        eventually("a frame of the new size", || {
            let last_row = self.screen().rows(0, cols).last()?;
            last_row.trim_end().ends_with("q quit").then_some(())
        });
    }

    pub fn signal(&self, name: &str) {
        support::signal(self.child.process_id().unwrap(), name);
    }

    pub fn wait_until_restored(&self) {
        eventually("the terminal to be as it was", || {
            let screen = self.screen();
            let is_taken = screen.alternate_screen()
                || screen.hide_cursor()
                || screen.mouse_protocol_mode() != MouseProtocolMode::None;
            (!is_taken && format!("{:?}", self.master.get_termios()) == self.settings_before)
                .then_some(())
        });
    }

    pub fn finish(&mut self) -> ExitStatus {
        let status = eventually("the TUI to exit", || self.child.try_wait().unwrap());
        self.wait_until_restored();
        status
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        if matches!(self.child.try_wait(), Ok(None)) {
            let _ = self.child.kill();
            let _ = self.child.wait();
        }
    }
}

fn cells(count: u16) -> NonZero<u16> {
    count.try_into().unwrap()
}
