//! `blockwatch run` judges a command that makes no call to blockwatch.

use super::*;

/// Runs `program` under a shell. Gives the exit status, the report, and that of the recording.
fn run(program: impl FnOnce()) -> (Option<i32>, [Report; 2]) {
    let (line, (name, value)) = program_line(program);
    let directory = tempfile::tempdir().unwrap();
    let mut command = blockwatch();
    command.current_dir(&directory).env(name, value).env("BLOCKWATCH_DIR", "sockets");
    command.args(["run", "--max-block=50ms", "--report=report", "--record=recording", "--"]);
    let output = command.args(["sh", "-c", r#""$@"; exit $?"#, "sh"]).args(line).output().unwrap();
    let report =
        fs::read(directory.path().join("report")).unwrap_or_else(|_| panic!("{}", text(&output)));
    let replay =
        blockwatch().current_dir(&directory).args(["report", "recording", "--json"]).output();
    let replay = replay.unwrap();
    let parse =
        |json: &[u8]| serde_json::from_slice(json).unwrap_or_else(|_| panic!("{}", text(&replay)));
    let reports = [&report[..], &replay.stdout].map(parse);
    (output.status.code(), reports)
}

/// Waits until the stream that `run` makes of this process has `word` in it.
fn await_in_stream(word: &str) {
    let directory = std::env::var("BLOCKWATCH_RUN_DIR").unwrap();
    eventually(word, || {
        let files = fs::read_dir(&directory).unwrap().flatten();
        files.flat_map(|file| fs::read_to_string(file.path())).find(|text| text.contains(word))
    });
}

/// Stays in one poll until `run` has seen a stall, and then for longer than the budget.
fn stall() {
    await_in_stream("\"stalls\"");
    thread::sleep(ms(300));
}

#[test]
fn a_stall_breaks_the_budget() {
    let (status, reports) = run(|| unwatched("", 0).block_on(async { stall() }));
    assert_eq!(status, Some(1));
    for report in reports {
        let is_stall = |it: &&Finding| {
            it.kind == Kind::BlockedWorker
                && it.stack.iter().any(|frame| frame.file.as_deref() == Some(file!()))
        };
        assert!(report.processes[0].attached && faults(&report).iter().any(is_stall), "{report}");
    }
}

#[test]
fn a_healthy_command_passes() {
    let (status, [report, _]) = run(|| {
        let _runtime = unwatched("api", 2);
        await_in_stream("\"snapshot\"");
    });
    assert_eq!((status, report.processes.len()), (Some(0), 1), "{report}");
}

#[test]
fn a_process_that_calls_watch_late_is_counted_once() {
    let (_, reports) = run(|| {
        let runtime = unwatched("api", 2);
        await_in_stream("\"snapshot\"");
        runtime.block_on(async { blockwatch::watch() });
    });
    for report in reports {
        let attached: Vec<_> = report.processes.iter().map(|process| process.attached).collect();
        assert_eq!(attached, [false], "{report}");
    }
}

#[test]
fn a_command_without_tokio_is_not_a_pass() {
    let output = blockwatch().args(["run", "--", "sleep", "0.1"]).output().unwrap();
    assert_eq!(output.status.code(), Some(2));
    assert!(text(&output).contains("nothing was watched"));
}
