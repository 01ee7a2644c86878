//! Streams made to order, so that screens are the same on every machine. They hold only what a
//! watchdog would observe: the findings come from the real diagnosis.

#![allow(dead_code, reason = "the tests and the benchmark each use a part")]

use std::io::{self, Cursor, Read};

use serde_json::{Value, json};

pub const SITES: u64 = 10_000;
/// The crowd's first snapshots, in which each of its sites stalls once.
pub const CROWD_WARM_UP: u64 = 100;

/// Makes its records as they are read, so that a day of them takes no memory.
pub struct Stream {
    pending: Cursor<Vec<u8>>,
    rest: Box<dyn Iterator<Item = Vec<Value>> + Send>,
}

impl Stream {
    fn new(steps: impl Iterator<Item = Vec<Value>> + Send + 'static) -> Self {
        let rest = [vec![header(4242, "/srv/shop")]]
            .into_iter()
            .chain(steps)
            .chain([vec![json!({"end": {}})]]);
        Self { pending: Cursor::default(), rest: Box::new(rest) }
    }

    /// The lines of one snapshot, with its stacks.
    pub fn step(&mut self) -> Option<Vec<u8>> {
        let line = |record| match record {
            Value::String(written) => written + "\n",
            record => format!("{record}\n"),
        };
        Some(self.rest.next()?.into_iter().map(line).collect::<String>().into_bytes())
    }

    pub fn text(self) -> String {
        io::read_to_string(self).unwrap()
    }
}

impl Read for Stream {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        if self.pending.position() == self.pending.get_ref().len() as u64 {
            self.pending = Cursor::new(self.step().unwrap_or_default());
        }
        self.pending.read(into)
    }
}

fn header(pid: u32, program: &str) -> Value {
    json!({"blockwatch": {"format": 1, "pid": pid, "program": program, "started_unix_ms": 1_700_000_000_000_u64}})
}

fn own(file: &str, line: u64, function: &str) -> Value {
    json!({"file": file, "line": line, "function": function, "root": "tests/tui/shop"})
}

fn checkout() -> Value {
    own("src/orders.rs", 5, "shop::orders::place")
}

fn stack(id: u64, called: &str, site: Value) -> Value {
    let frames = json!([
        {"function": "syscall", "origin": "runtime"},
        {"function": "parking_lot::condvar::Condvar::wait_until", "origin": "library"},
        {"function": called, "origin": "library"},
        site,
        own("src/routes.rs", 88, "shop::routes::handle"),
        {"function": "tokio::runtime::task::core::Core<T,S>::poll", "origin": "runtime"},
        {"function": "tokio::runtime::task::harness::poll_future", "origin": "runtime"},
    ]);
    json!({"stack": {"id": id, "named": true, "frames": frames}})
}

fn stall(id: u64, seat: Value, stack: u64, (started, now): (u64, u64)) -> Value {
    let slept = now - started;
    json!({
        "id": id, "runtime": 1, "seat": seat, "thread": 5000 + id % 1000, "thread_name": "tokio-rt-worker",
        "task": 100 + id, "started_ms": started, "slept_ms": slept,
        "wait": {"syscall": "futex", "object": 1, "still_ms": slept, "stack": stack},
        "samples": [{"stack": stack, "syscall": "futex", "weight_ms": slept}],
    })
}

/// `base` with the fields of `more`.
fn with(mut base: Value, more: Value) -> Value {
    base.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    base
}

fn runtime(workers: u64, tick: u64) -> Value {
    let busy: Vec<u64> =
        (0..workers).map(|worker| ((tick / 4 + worker * 3) % 7).saturating_sub(2) * 20).collect();
    json!({"id": 1, "name": "main", "threshold_ms": 20, "busy": busy, "tasks": 31, "blocking": {"busy": 2, "limit": 64}})
}

fn pool(id: u64, name: &str, held: u64, (state, age): (&str, u64)) -> Value {
    let holder = |index| json!({"site": checkout(), "age_ms": age + index * 3, "state": state, "task": 900 + index, "thread": 1, "runtime": 1});
    json!({
        "id": id, "name": name, "size": 10, "long_hold_ms": 60_000, "held": held, "checkouts": 1200,
        "holders": (0..held).rev().map(holder).collect::<Vec<_>>(),
        "uses": [{"site": checkout(), "runtime": 1, "timed": 1200, "longest_wait_ms": 2, "longest_hold_ms": 31}],
    })
}

fn load(arrivals: u64, wait: f64, hold: f64) -> Value {
    let spread = |ms: f64| json!({"count": 300, "mean_ms": ms, "p50_ms": ms, "p90_ms": ms * 1.2, "p99_ms": ms * 1.5, "max_ms": ms * 2.0});
    json!({"load": {"span_ms": 2500, "arrivals_per_s": arrivals, "wait": spread(wait), "hold": spread(hold)}})
}

fn calm(tick: u64) -> Value {
    let db = with(pool(1, "db", 2 + tick / 5 % 3, ("suspended", 5)), load(150, 0.1, 20.0));
    json!({"at_ms": tick * 100, "runtimes": [runtime(4, tick)], "pools": [db]})
}

/// 100 snapshots, ten a second.
fn ten_seconds(snapshot: fn(u64) -> Value) -> Stream {
    let stacks = vec![
        stack(1, "r2d2::Pool<M>::get", checkout()),
        stack(2, "config::File::load", own("src/settings.rs", 17, "shop::settings::reload")),
    ];
    Stream::new(
        [stacks]
            .into_iter()
            .chain((1..=100).map(move |tick| vec![json!({"snapshot": snapshot(tick)})])),
    )
}

pub fn healthy() -> Stream {
    ten_seconds(calm)
}

/// A stall of 80 ms at 2 s, a computation at 3 s, and a dispatcher deadlock from 6 s on.
pub fn deadlock() -> Stream {
    ten_seconds(|tick| {
        let (now, since) = (tick * 100, (tick * 100).saturating_sub(5950));
        let brief = with(
            stall(tick, json!({"worker": tick / 10}), 2, (now - 80, now)),
            json!({"ended": true, "wait": null}),
        );
        let computed =
            json!({"slept_ms": 0, "computed_ms": 60, "samples": [{"stack": 2, "weight_ms": 60}]});
        let stuck = |worker: u64| {
            with(
                stall(1 + worker, json!({"worker": worker}), 1, (5950, now)),
                json!({"checkout": {"pool": 1, "site": checkout()}}),
            )
        };
        let changes = match tick {
            20 => json!({"stalls": [brief]}),
            30 => json!({"stalls": [with(brief, computed)]}),
            60.. => json!({
                "runtimes": [with(runtime(4, tick), json!({"busy": [100, 100, 100, 100], "active": 4}))],
                "stalls": (0..4).map(stuck).collect::<Vec<_>>(),
                "pools": [with(pool(1, "db", 10, ("suspended", since)), json!({"waiting": 4, "quiet_ms": since, "queue_ms": since}))],
            }),
            _ => json!({}),
        };
        with(calm(tick), changes)
    })
}

/// From 4 s to 8 s a slow pool fills the blocking pool.
pub fn cascade() -> Stream {
    ten_seconds(|tick| {
        if !(41..=80).contains(&tick) {
            return calm(tick);
        }
        let (now, since) = (tick * 100, tick * 100 - 4000);
        let job = |index: u64| {
            with(
                stall(1 + index, json!("job"), 1, (4000 + index, now)),
                json!({"checkout": {"pool": 1, "site": checkout()}}),
            )
        };
        let blocking = json!({"blocking": {"busy": 64, "limit": 64, "queued": since / 10, "backed_up_ms": since}});
        let db = with(pool(1, "db", 10, ("job", 300)), json!({"waiting": 54, "queue_ms": since}));
        json!({
            "at_ms": now, "runtimes": [with(runtime(4, tick), blocking)],
            "stalls": (0..54).map(job).collect::<Vec<_>>(), "pools": [with(db, load(26, 2000.0, 400.0))],
        })
    })
}

/// 256 workers, 50 pools and 10,000 sites. Every snapshot has a stall that has just ended, and
/// one that goes on.
pub fn crowd(snapshots: u64, every_ms: u64) -> Stream {
    let pool = |id: u64| {
        with(
            pool(id, &format!("shard-{id:02}"), 1 + id % 7, ("suspended", 5)),
            load(50 + id * 6, 0.1, 20.0),
        )
    };
    // Written once, or making the stream would cost more than reading it.
    let pools = (0..50).map(pool).collect::<Value>().to_string();
    let mut last_id = 1;
    let step = move |tick: u64| {
        let now = 1000 + tick * every_ms;
        let mut records = vec![stack(1, "r2d2::Pool<M>::get", checkout())];
        records.truncate(usize::from(tick == 0));
        let mut stalls = vec![stall(1, json!({"worker": 200}), 1, (500, now))];
        for _ in 0..if tick < CROWD_WARM_UP { SITES / CROWD_WARM_UP } else { 1 } {
            last_id += 1;
            let site = last_id % SITES;
            let (module, line) = (site / 100, 10 + site % 100);
            let frame = own(
                &format!("src/api/part_{module}.rs"),
                line,
                &format!("shop::api::part_{module}::get_{line}"),
            );
            records.push(stack(last_id, "config::File::load", frame));
            let seat = json!({"worker": last_id * 37 % 1000 % 96});
            let times = (now - 21 - site * 7919 % 400, now);
            stalls.push(with(
                stall(last_id, seat, last_id, times),
                json!({"ended": true, "wait": null}),
            ));
        }
        let (runtime, stalls) = (runtime(256, tick), Value::from(stalls));
        records.push(format!(r#"{{"snapshot":{{"at_ms":{now},"runtimes":[{runtime}],"pools":{pools},"stalls":{stalls}}}}}"#).into());
        records
    };
    Stream::new((0..snapshots).map(step))
}
