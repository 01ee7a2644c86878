//! The real binary in a real terminal, against real processes.

use std::io::{Read, Write};
use std::num::NonZero;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Instant;

use portable_pty::{Child, CommandBuilder, ExitStatus, MasterPty, PtySize, native_pty_system};
use vt100::{Color, MouseProtocolMode, Parser};

use crate::streams;
use crate::support::{self, PATIENCE, Program, blockwatch, eventually, line_marked, ms, text};

const BINARY: &str = env!("CARGO_BIN_EXE_blockwatch");

struct Terminal {
    child: Box<dyn Child + Send + Sync>,
    master: Box<dyn MasterPty + Send>,
    keys: Box<dyn Write + Send>,
    parser: Arc<Mutex<Parser>>,
    settings_before: String,
}

impl Terminal {
    fn run(line: &[&str], sockets: &Path, variables: &[(&str, &str)]) -> Self {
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

    fn screen(&self) -> vt100::Screen {
        self.parser.lock().unwrap().screen().clone()
    }

    #[track_caller]
    fn wait_until(&self, is_ready: impl Fn(&str) -> bool) {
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
    fn wait_for(&self, wanted: &[&str]) {
        self.wait_until(|screen| wanted.iter().all(|words| screen.contains(words)));
    }

    fn press(&mut self, keys: &str) {
        self.keys.write_all(keys.as_bytes()).unwrap();
    }

    fn resize(&self, cols: u16, rows: u16) {
        self.parser.lock().unwrap().screen_mut().set_size(cells(rows), cells(cols));
        self.master.resize(PtySize { rows, cols, ..PtySize::default() }).unwrap();
    }

    fn signal(&self, name: &str) {
        support::signal(self.child.process_id().unwrap(), name);
    }

    fn wait_until_restored(&self) {
        eventually("the terminal to be as it was", || {
            let screen = self.screen();
            let is_taken = screen.alternate_screen()
                || screen.hide_cursor()
                || screen.mouse_protocol_mode() != MouseProtocolMode::None;
            (!is_taken && format!("{:?}", self.master.get_termios()) == self.settings_before)
                .then_some(())
        });
    }

    fn finish(&mut self) -> ExitStatus {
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

fn deadlock() {
    let runtime = support::runtime(2);
    let (db, lock) = (blockwatch::PoolTracker::new("db", 1), Arc::new(parking_lot::Mutex::new(())));
    let (taken, is_taken) = std::sync::mpsc::channel();
    for _ in 0..3 {
        let (db, lock, taken) = (db.clone(), lock.clone(), taken.clone());
        runtime.spawn(async move {
            let _held = db.checkout(|| Ok::<_, ()>(lock.lock_arc())); // <checkout>
            taken.send(()).unwrap();
            std::future::pending::<()>().await;
        });
    }
    is_taken.recv().unwrap();
}

fn idle() {
    support::runtime(1);
}

#[test]
fn a_live_deadlock_is_read_off_the_first_screen_and_outlasts_its_process() {
    let mut program = Program::start(deadlock);
    program.wait_until_watched();
    let mut tui = Terminal::run(&[BINARY, "tui"], &program.path("sockets"), &[]);
    let site = format!("tests/tui/terminal.rs:{}", line_marked("checkout"));
    tui.wait_for(&[
        "● LIVE",
        "DISPATCHER DEADLOCK",
        "and counting",
        &site,
        "wait for pool \"db\"",
        "fix: ",
    ]);

    tui.resize(200, 60);
    tui.press("\r");
    tui.wait_for(&["is held by", "│ ", "lock.lock_arc()", "Stack", "Threads"]);
    tui.resize(80, 24);
    tui.press("\t\t");
    tui.wait_for(&["▶ ▇ blocked  worker 0"]);
    const WHEEL_DOWN: &str = "\x1b[<65;10;10M";
    tui.press(WHEEL_DOWN);
    tui.wait_for(&["▶ ▇ blocked  worker 1"]);
    tui.press("1\x1b[D");
    tui.wait_for(&["PAUSED"]);
    tui.press(" ");

    program.signal("STOP");
    tui.wait_for(&["SILENT", "NOT LIVE"]);
    program.signal("CONT");
    tui.wait_for(&["● LIVE", "DISPATCHER DEADLOCK"]);
    program.kill();
    tui.wait_for(&["GONE", "NOT LIVE", "DISPATCHER DEADLOCK", &site]);
    tui.press("q");
    assert!(tui.finish().success());
}

#[test]
fn with_no_target_it_waits_for_a_process_and_offers_several() {
    let elsewhere = Program::start(idle);
    let sockets = elsewhere.path("other sockets");
    let start = || Program::start_with(idle, |command| _ = command.env("BLOCKWATCH_DIR", &sockets));
    let waiting = Terminal::run(&[BINARY, "tui"], &sockets, &[]);
    waiting.wait_for(&["No process of yours", "blockwatch::watch();"]);
    let first = start();
    waiting.wait_for(&["● LIVE", &format!("pid {}", first.pid())]);

    let second = start();
    eventually("its socket", || {
        sockets.join(format!("{}.sock", second.pid())).exists().then_some(())
    });
    let mut picker = Terminal::run(&[BINARY, "tui"], &sockets, &[]);
    picker.wait_for(&["choose a process", &first.pid().to_string(), &second.pid().to_string()]);
    picker.press("j\r");
    picker.wait_for(&["● LIVE", &format!("pid {}", first.pid().max(second.pid()))]);
}

#[test]
fn with_a_stream_on_standard_input_keys_come_from_the_terminal() {
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("recording");
    std::fs::write(&file, streams::deadlock().text()).unwrap();
    let line = ["sh", "-c", r#"cat "$1" | "$0" tui -"#, BINARY, file.to_str().unwrap()];
    let mut tui = Terminal::run(&line, directory.path(), &[("NO_COLOR", "1")]);
    tui.wait_for(&["ENDED", "DISPATCHER DEADLOCK"]);
    let screen = tui.screen();
    let cells = || {
        (0..24)
            .flat_map(|row| (0..80).map(move |column| (row, column)))
            .filter_map(|(row, column)| screen.cell(row, column))
    };
    assert!(
        cells().all(|cell| (cell.fgcolor(), cell.bgcolor()) == (Color::Default, Color::Default))
    );
    assert!(cells().any(|cell| cell.inverse()), "the verdict still stands out");
    tui.press("\x1b[Hn");
    tui.wait_for(&["PAUSED", "BLOCKED WORKER"]);
    tui.press("\x03");
    assert!(tui.finish().success());
}

#[test]
fn in_the_demo_the_fix_brings_throughput_back() {
    let directory = tempfile::tempdir().unwrap();
    let mut tui = Terminal::run(&[BINARY, "demo"], &directory.path().join("sockets"), &[]);
    tui.wait_for(&["DISPATCHER DEADLOCK", " 0 requests a second"]);
    tui.press("f");
    tui.wait_until(|screen| {
        let rate = screen
            .split_once(" requests a second")
            .and_then(|(before, _)| before.rsplit(' ').next()?.parse().ok());
        screen.contains("demo, fixed") && !screen.contains("DEADLOCK") && rate > Some(20)
    });
    tui.press("d");
    tui.wait_for(&["carrier demo", "CARRIER DEADLOCK"]);
    tui.press("q");
    assert!(tui.finish().success());
}

#[test]
fn a_signal_restores_the_terminal() {
    let directory = tempfile::tempdir().unwrap();
    for name in ["TERM", "INT", "HUP"] {
        let mut tui = Terminal::run(&[BINARY, "tui"], directory.path(), &[]);
        tui.wait_for(&["No process"]);
        assert!(tui.screen().alternate_screen());
        tui.signal(name);
        assert!(tui.finish().signal().is_some());
    }
}

#[test]
fn ctrl_z_lends_the_terminal_back() {
    let directory = tempfile::tempdir().unwrap();
    let mut tui = Terminal::run(&[BINARY, "tui"], directory.path(), &[]);
    tui.wait_for(&["No process"]);
    tui.press("\x1a");
    tui.wait_until_restored();
    let status = format!("/proc/{}/status", tui.child.process_id().unwrap());
    eventually("it to stop", || {
        std::fs::read_to_string(&status).unwrap().contains("(stopped)").then_some(())
    });
    tui.signal("CONT");
    tui.wait_for(&["No process"]);
    tui.press("q");
    assert!(tui.finish().success());
}

#[test]
fn a_panic_restores_the_terminal_before_it_is_reported() {
    let (line, variable) = support::program_line(|| {
        blockwatch::cli::with_terminal::<()>(|_| panic!("a bug in a view")).unwrap();
    });
    let directory = tempfile::tempdir().unwrap();
    let line: Vec<&str> = line.iter().map(String::as_str).collect();
    let mut tui = Terminal::run(&line, directory.path(), &[variable, ("RUST_BACKTRACE", "0")]);
    tui.wait_for(&["a bug in a view"]);
    assert_eq!(tui.finish().exit_code(), 101);
    tui.wait_for(&["a bug in a view"]);
}

#[test]
fn what_cannot_be_shown_is_refused_in_words() {
    let directory = tempfile::tempdir().unwrap();
    for (target, why) in [
        ("Cargo.toml", "is not a blockwatch recording"),
        ("missing", "cannot read missing"),
        ("-", "pipe a stream in"),
    ] {
        let mut tui = Terminal::run(&[BINARY, "tui", target], directory.path(), &[]);
        assert_eq!(tui.finish().exit_code(), 2);
        tui.wait_for(&[why]);
    }
    assert!(text(&blockwatch().arg("tui").output().unwrap()).contains("needs a terminal"));
}
