//! The real binary in a real terminal, against real processes.

use std::sync::Arc;

use vt100::Color;

use crate::pty::Terminal;
use crate::streams;
use crate::support::{self, Program, blockwatch, eventually, line_marked, text};

const BINARY: &str = env!("CARGO_BIN_EXE_blockwatch");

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
fn a_pipe_that_was_live_ends_on_its_last_state() {
    let mut program = Program::start(deadlock);
    program.wait_until_watched();
    let line =
        ["sh", "-c", r#""$0" record "$1" -o - | "$0" tui -"#, BINARY, &program.pid().to_string()];
    let mut tui = Terminal::run(&line, &program.path("sockets"), &[]);
    tui.wait_for(&["● LIVE", "DISPATCHER DEADLOCK"]);
    program.kill();
    tui.wait_for(&["NOT LIVE", "DISPATCHER DEADLOCK"]);
    tui.press("q");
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
