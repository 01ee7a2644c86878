//! Recordings: what is read later, elsewhere and without the binary is what was seen live.

#![cfg(all(feature = "cli", target_os = "linux"))]

mod support;

use std::path::Path;
use std::process::Stdio;
use std::{fs, thread};

use blockwatch::{Kind, Report, Watch, WatchError};
use support::pool::{Database, pool};
use support::*;

/// The dispatcher demo, recorded in format 1. It must open in every later release.
const FORMAT_1: &str = "tests/fixtures/format-1.jsonl";

fn report_of(path: impl AsRef<Path>) -> Report {
    let output = blockwatch().arg("report").arg(path.as_ref()).arg("--json").output().unwrap();
    assert!(output.status.success(), "{}", text(&output));
    serde_json::from_slice(&output.stdout).unwrap()
}

fn refusal(contents: &[u8]) -> String {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, contents).unwrap();
    let output = blockwatch().arg("report").arg(file.path()).output().unwrap();
    assert_eq!(output.status.code(), Some(2));
    text(&output)
}

fn deadlock() {
    let (runtime, pool) = (runtime(2), pool(2, Database::Healthy));
    await_cue();
    for _ in 0..6 {
        runtime.spawn(async move { (pool.get(), tokio::time::sleep(PATIENCE).await) });
    }
}

#[test]
fn a_process_killed_mid_deadlock_reads_as_it_did_live() {
    let mut program = Program::start(deadlock);
    program.wait_until_watched();
    let (pid, path) = (program.pid().to_string(), program.path("night.jsonl"));
    let mut recorder =
        program.blockwatch().args(["record", &pid, "-o"]).arg(&path).spawn().unwrap();
    program.cue();
    let live = program.finding(Kind::DispatcherDeadlock);
    let is_recorded =
        || fs::read_to_string(&path).is_ok_and(|text| text.contains("\"named\":true"));
    eventually("the recording to catch up", || {
        (is_recorded() && report_of(&path).find(live.kind).is_some()).then_some(())
    });
    program.kill();
    assert!(recorder.wait().unwrap().success());

    let recorded = report_of(&path);
    let later = faults(&recorded)[0];
    let timeless = |one: &blockwatch::Finding| {
        (
            one.kind,
            one.confidence,
            one.ongoing,
            one.site.clone(),
            one.summary.clone(),
            one.chain.clone(),
            one.stack.clone(),
        )
    };
    assert_eq!(timeless(later), timeless(&live));
    assert!(recorded.notices.concat().contains("cut off"), "{recorded}");
}

#[test]
fn a_late_recorder_gets_what_happened_before_it_through_a_pipe() {
    let program = Program::start(|| runtime(0).block_on(async { thread::sleep(ms(100)) })); // <early>
    let live =
        program.finding_where(|finding| finding.kind == Kind::BlockedWorker && !finding.ongoing);
    let mut record = program.blockwatch();
    record.args(["record", &program.pid().to_string(), "-o", "-", "--duration", "200ms"]);
    let mut recorder = record.stdout(Stdio::piped()).spawn().unwrap();
    let piped = blockwatch()
        .args(["report", "-", "--json"])
        .stdin(recorder.stdout.take().unwrap())
        .output();
    assert!(recorder.wait().unwrap().success());
    let report: Report = serde_json::from_slice(&piped.unwrap().stdout).unwrap();
    assert_eq!((faults(&report), &report.notices), (vec![&live], &vec![]));
    assert_at(&live, "early");
}

#[test]
fn under_its_size_cap_a_recording_keeps_every_finding() {
    const CAP: u64 = 64 << 10;
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("capped.jsonl");
    let stall_often = || {
        let watch = Watch::new()
            .threshold(ms(2))
            .record(std::env::var("RECORDING").unwrap())
            .record_size_cap(CAP);
        let runtime = watch.build(&mut tokio::runtime::Builder::new_current_thread()).unwrap();
        runtime.block_on(async { thread::sleep(ms(100)) }); // <first>
        let count =
            || blockwatch::report().sites.iter().map(|site| site.durations.count).sum::<u64>();
        while count() < 200 {
            (0..20).for_each(|_| {
                runtime.block_on(runtime.spawn(async { thread::sleep(ms(8)) })).unwrap()
            });
        }
        say(format!("stalls {}", count()));
    };
    let mut program =
        Program::start_with(stall_often, |command| _ = command.env("RECORDING", &path));
    let stalls: u64 = program.hear("stalls").parse().unwrap();
    assert!(program.finish().success());

    let recorded = fs::read_to_string(&path).unwrap();
    assert!(
        recorded.len() as u64 <= CAP && recorded.contains("\"tallies\":[["),
        "it was never shrunk"
    );
    let report = report_of(&path);
    assert_eq!(report.sites.iter().map(|site| site.durations.count).sum::<u64>(), stalls);
    assert!(
        report.findings.iter().any(|finding| is_at(finding.site.as_ref(), "first")),
        "{report}"
    );
    assert!(!report.notices.concat().contains("cut off"));
    assert_eq!(fs::read_dir(&directory).unwrap().count(), 1);
}

#[test]
fn an_existing_file_is_not_overwritten_unasked() {
    let program = Program::start(|| _ = runtime(1));
    program.wait_until_watched();
    let path = program.path("precious");
    fs::write(&path, "precious").unwrap();
    let pid = program.pid().to_string();
    let commands = [
        vec!["record", &pid, "--duration", "50ms", "-o"],
        vec!["report", FORMAT_1, "--perfetto"],
        vec!["report", FORMAT_1, "--flamegraph"],
    ];
    for command in &commands {
        let output = program.blockwatch().args(command).arg(&path).output().unwrap();
        assert!(
            output.status.code() == Some(2) && text(&output).contains("--force"),
            "{}",
            text(&output)
        );
    }
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let refused = Watch::new().record(&path).start_on(runtime.handle());
    assert!(
        matches!(refused, Err(WatchError::Recording { source, .. }) if source.kind() == std::io::ErrorKind::AlreadyExists)
    );
    assert_eq!(fs::read_to_string(&path).unwrap(), "precious");

    assert!(
        program
            .blockwatch()
            .args(&commands[0])
            .arg(&path)
            .arg("--force")
            .status()
            .unwrap()
            .success()
    );
    assert_eq!(report_of(&path).processes[0].pid, program.pid());
}

#[test]
fn a_full_disk_stops_the_recording_and_not_the_program() {
    let program = Program::start(|| _ = runtime(1));
    program.wait_until_watched();
    let output = program
        .blockwatch()
        .args(["record", &program.pid().to_string(), "--force", "-o", "/dev/full"])
        .output()
        .unwrap();
    assert!(text(&output).contains("No space left"), "{}", text(&output));
    assert_healthy(&program.dump());
}

#[test]
fn format_1_opens_also_when_cut_off_or_saved_on_windows() {
    let whole = fs::read_to_string(FORMAT_1).unwrap();
    let report = report_of(FORMAT_1);
    let deadlock = &report.findings[0];
    assert_eq!(
        (deadlock.kind, deadlock.pool.as_deref(), report.notices.len()),
        (Kind::DispatcherDeadlock, Some("db"), 0)
    );
    assert_eq!(
        deadlock.site.as_ref().unwrap().function.as_deref(),
        Some("blockwatch::cli::demo::service::orders::place")
    );

    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, format!("\u{feff}{}\r\n", whole.replace('\n', "\r\n\r\n"))).unwrap();
    assert_eq!(report_of(&file), report);

    fs::write(&file, &whole[..whole.len() - 200]).unwrap();
    let cut = report_of(&file);
    assert_eq!(cut.findings[0].site, deadlock.site);
    assert!(cut.notices.concat().contains("cut off"));
}

#[test]
fn a_foreign_or_newer_file_is_refused() {
    assert!(refusal(b"").contains("empty"));
    assert!(refusal(b"{\"format\": 1, \"findings\": []}\n").contains("not a blockwatch recording"));
    assert!(refusal(&[0xff; 1 << 20]).contains("not a blockwatch recording"));
    assert!(
        refusal(b"{\"blockwatch\":{\"format\":2,\"pid\":\"new\"}}\n")
            .contains("upgrade blockwatch")
    );
}

#[test]
fn budgets_apply_to_a_recording() {
    let output = blockwatch().args(["report", FORMAT_1, "--max-block", "50ms"]).output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(
        text(&output).contains("max_block at src/cli/demo/service/orders.rs"),
        "{}",
        text(&output)
    );
}

#[test]
fn exports_have_a_lane_for_each_worker_and_pool_and_the_blocked_line() {
    let directory = tempfile::tempdir().unwrap();
    let (trace, flame) = (directory.path().join("trace.json"), directory.path().join("flame.svg"));
    let mut export = blockwatch();
    export.args(["report", FORMAT_1, "--perfetto"]).arg(&trace).arg("--flamegraph").arg(&flame);
    assert!(export.output().unwrap().status.success());

    let trace: serde_json::Value = serde_json::from_slice(&fs::read(trace).unwrap()).unwrap();
    let events = |phase: &str, name: &str| {
        let all = trace["traceEvents"].as_array().unwrap().iter();
        all.filter(|event| event["ph"] == phase && event["name"].as_str().unwrap().contains(name))
            .count()
    };
    assert_eq!(
        (events("M", "thread_name"), events("X", "orders.rs"), events("X", "dispatcher deadlock")),
        (8, 8, 1)
    );
    assert!(events("C", "pool db") > 1);
    assert!(fs::read_to_string(flame).unwrap().contains("orders::place"));
}
