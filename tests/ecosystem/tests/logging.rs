//! Findings reach a real `tracing` subscriber, and a deadlock is told even where they cannot.

use std::sync::Mutex;

use blockwatch::{Watch, named};
use serde_json::Value;
use tokio::runtime::{Builder, Runtime};

use crate::service::*;
use crate::support::*;

/// Each with its level among its fields.
fn events(program: &Program, kind: &str) -> Vec<Value> {
    let parse = |line: &str| {
        let mut event: Value = serde_json::from_str(line).ok()?;
        event["fields"]["level"] = event["level"].take();
        (event["target"] == "blockwatch").then(|| event["fields"].take())
    };
    program.stderr().lines().filter_map(parse).filter(|event| event["kind"] == kind).collect()
}

fn traced_runtime() -> &'static Runtime {
    let runtime = Watch::new().tracing().build(Builder::new_multi_thread().worker_threads(2));
    Box::leak(Box::new(runtime.unwrap()))
}

#[test]
fn a_deadlock_is_a_structured_error() {
    let mut service = Service::of(example("tracing_events", &[]));
    let finding = service.hang();
    let event = eventually("an event of a deadlock that has lasted", || {
        let mut events = events(&service.program, "dispatcher_deadlock").into_iter();
        events.find(|event| event["duration_ms"].as_f64() >= Some(2000.0))
    });
    assert_eq!(event["level"], "ERROR");
    assert_eq!(event["confidence"], "confirmed");
    assert_eq!(event["site.line"], shop_line("checkout"));
    assert_eq!(event["pool"], "db");
    assert_eq!(event["label"], "GET /orders/{id}");
    assert_eq!(event["task"], finding.threads[0].task.unwrap());
    assert_eq!(event["help"], finding.help);
    assert!(!service.program.stderr().contains("blockwatch: error"), "it is told only once");
}

#[test]
fn repeats_are_held_back_and_counted() {
    let service = Service::of(example("tracing_events", &[]));
    let events = eventually("many stalls in one event", || {
        service.get("/invoices/7");
        let mut events = events(&service.program, "blocked_worker");
        events.retain(|event| event["site.line"] == shop_line("render"));
        let last = events.last()?;
        (last["count"].as_u64() >= Some(20) && last["held_back"].as_u64() > Some(0))
            .then_some(events)
    });
    assert!(events.len() <= 7, "gaps double from 1 s, so a minute has no more: {events:#?}");
    assert!(events.iter().all(|event| event["level"] == "WARN"));
}

#[test]
fn a_label_cannot_forge_a_line() {
    let program = Program::start(|| {
        tracing_subscriber::fmt().with_writer(std::io::stderr).init();
        let block = async { std::thread::sleep(PATIENCE) };
        traced_runtime().spawn(named("one\nERROR two\x1b[2J", block));
    });
    let log = eventually("an event", || {
        Some(program.stderr()).filter(|log| log.contains("two") && log.ends_with('\n'))
    });
    assert!(log.lines().all(|line| line.contains(" blockwatch: ")), "{log}");
    assert!(!log.contains('\x1b'), "{log:?}");
}

static LOG: Mutex<Vec<u8>> = Mutex::new(Vec::new());

/// One task takes the lock and is suspended for good. Then both workers wait for it.
fn deadlock_on_the_log() {
    let runtime = traced_runtime();
    runtime.block_on(runtime.spawn(async { std::mem::forget(LOG.lock()) })).unwrap();
    (0..2).for_each(|_| drop(runtime.spawn(async { LOG.lock().unwrap().push(b'!') })));
}

fn assert_told_on_stderr(program: &Program) {
    let is_told = || program.stderr().contains("blockwatch: error: carrier deadlock");
    eventually("the deadlock on standard error", || is_told().then_some(()));
}

#[test]
fn a_deadlock_is_printed_when_the_subscriber_is_caught_in_it() {
    assert_told_on_stderr(&Program::start(|| {
        let writer = || tracing_subscriber::fmt::MakeWriter::make_writer(&LOG);
        tracing_subscriber::fmt().with_writer(writer).init();
        deadlock_on_the_log();
    }));
}

#[test]
fn a_deadlock_is_printed_when_there_is_no_subscriber() {
    assert_told_on_stderr(&Program::start(deadlock_on_the_log));
}
