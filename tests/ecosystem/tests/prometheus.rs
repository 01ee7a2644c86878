//! The metrics and the alert rules, against a real Prometheus.

use std::fs;
use std::net::{Ipv4Addr, TcpListener};
use std::path::Path;
use std::process::Command;
use std::sync::Mutex;

use blockwatch::metrics::{MetricsError, serve_prometheus};
use blockwatch::{PoolTracker, named};
use serde_json::{Value, json};

use crate::service::*;
use crate::support::*;

fn free_port() -> u16 {
    TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap().local_addr().unwrap().port()
}

struct Prometheus {
    port: u16,
    _server: Program,
    _directory: tempfile::TempDir,
}

impl Prometheus {
    fn scraping(target: &str) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let settings = json!({
            "global": { "scrape_interval": "1s", "evaluation_interval": "500ms" },
            "rule_files": [Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs/alerts.yml")],
            "scrape_configs": [{ "job_name": "shop", "static_configs": [{ "targets": [target] }] }],
        });
        fs::write(directory.path().join("settings.yml"), settings.to_string()).unwrap();
        let port = free_port();
        let mut command = Command::new("prometheus");
        command
            .current_dir(&directory)
            .args(["--config.file=settings.yml", "--storage.tsdb.path=data"]);
        command.arg(format!("--web.listen-address=127.0.0.1:{port}"));
        Self { port, _server: Program::spawn(command), _directory: directory }
    }

    /// Waits until `expression` has a result, and gives that series' labels and value.
    fn query(&self, expression: &str) -> (Value, f64) {
        let escaped: String = expression.bytes().map(|byte| format!("%{byte:02X}")).collect();
        eventually(expression, || {
            let body = get(self.port, &format!("/api/v1/query?query={escaped}")).ok()?;
            let answer: Value = serde_json::from_str(&body).ok()?;
            let series = &answer["data"]["result"][0];
            Some((series["metric"].clone(), series["value"][1].as_str()?.parse().ok()?))
        })
    }
}

#[test]
fn a_deadlocked_service_is_scraped_and_the_alert_fires() {
    let address = format!("127.0.0.1:{}", free_port());
    let mut service = Service::of(example("prometheus_alerts", &[&address]));
    let prometheus = Prometheus::scraping(&address);
    prometheus.query("vector(1)");
    assert_eq!(prometheus.query("blockwatch_pool_size{pool='db'}").1, 3.0);
    prometheus.query("absent(ALERTS{severity='critical'})");

    eventually("a stall", || {
        service.get("/invoices/7");
        service.program.dump().sites.into_iter().find(|site| site.slept_ms > 0.0)
    });
    prometheus
        .query("blockwatch_stalls_total{kind='blocked_worker',label='GET /invoices/{id}'} > 0");
    service.get("/orders/7");
    prometheus.query("ALERTS{alertname='BlockwatchDeadlockRisk',alertstate='firing'}");

    service.hang();
    let (alert, _) = prometheus.query("ALERTS{alertname='BlockwatchDeadlock',alertstate='firing'}");
    assert_eq!(alert["kind"], "dispatcher_deadlock");
    assert_eq!(alert["label"], "GET /orders/{id}");
    assert!(alert["site"].as_str().unwrap().ends_with(&shop_place("checkout")), "{alert}");
    prometheus.query("blockwatch_workers_stuck == blockwatch_workers");
    prometheus.query("blockwatch_pool_held == 3");
    prometheus.query("blockwatch_deadlock_duration_seconds > 4");
}

#[test]
fn each_rule_fires_on_its_series() {
    let output =
        Command::new("promtool").args(["test", "rules", "tests/alerts.yml"]).output().unwrap();
    assert!(output.status.success(), "{}", text(&output));
}

/// Starts `program` with its metrics served, and returns their port.
fn served(program: impl FnOnce()) -> (Program, u16) {
    let mut program = Program::start(|| {
        let port = free_port();
        serve_prometheus((Ipv4Addr::LOCALHOST, port)).unwrap();
        say(format!("metrics {port}"));
        program();
    });
    let port = program.hear("metrics").parse().unwrap();
    (program, port)
}

/// Waits for a scrape with a line that `is_wanted`.
fn scrape(port: u16, is_wanted: impl Fn(&str) -> bool) -> String {
    eventually("a series", || {
        get(port, "/metrics").ok().filter(|page| page.lines().any(&is_wanted))
    })
}

#[test]
fn the_endpoint_does_not_cast_doubt_on_a_carrier_deadlock_and_says_when_it_ends() {
    static LOCK: Mutex<()> = Mutex::new(());
    let (mut program, port) = served(|| {
        let _held = LOCK.lock();
        let runtime = runtime(2);
        (0..2).for_each(|_| drop(runtime.spawn(async { drop(LOCK.lock()) })));
        // The wait for a cue has a timeout, so it goes on a thread that does not count as lively.
        let cue = std::thread::Builder::new().name("blockwatch-cue".into()).spawn(await_cue);
        cue.unwrap().join().unwrap();
    });
    let count = |count: u32| {
        move |line: &str| {
            line.starts_with("blockwatch_findings{")
                && line.contains("kind=\"carrier_deadlock\"")
                && line.contains("confidence=\"confirmed\"")
                && line.ends_with(&format!("}} {count}"))
        }
    };
    scrape(port, count(1));
    program.cue();
    scrape(port, count(0));
}

#[test]
fn series_are_bounded_and_still_add_up() {
    let (_program, port) = served(|| {
        runtime(1);
        metrics::counter!("shop_orders_total").increment(1);
        let pools: Vec<_> =
            (0..300).map(|id| PoolTracker::new(format!("tenant {id}"), 2)).collect();
        pools.iter().for_each(|pool| drop(pool.checkout(|| Ok::<_, ()>(()))));
        std::mem::forget(pools);
    });
    for (metric, total) in
        [("blockwatch_pool_size{", 600), ("blockwatch_pool_checkouts_total{", 300)]
    {
        // A scrape may come in the middle of an update.
        let values = eventually("all of the pools", || {
            let page = get(port, "/metrics").ok()?;
            let series = page.lines().filter(|line| line.starts_with(metric));
            let values: Vec<u64> =
                series.filter_map(|line| line.rsplit(' ').next()?.parse().ok()).collect();
            (values.iter().sum::<u64>() == total).then_some(values)
        });
        assert_eq!((values.len(), values.iter().max()), (101, Some(&(total * 2 / 3))));
    }
    scrape(port, |line| line == "shop_orders_total 1");
}

#[test]
fn any_label_leaves_the_page_well_formed() {
    let (program, port) = served(|| {
        let block = async { std::thread::sleep(PATIENCE) };
        runtime(1).spawn(named("odd\"} 1\nforged 1 \\", block));
    });
    let page = scrape(port, |line| line.contains("odd"));
    assert!(!page.contains("\nforged"), "{page}");
    fs::write(program.path("page"), &page).unwrap();
    let mut check = Command::new("promtool");
    check.args(["check", "metrics"]).stdin(fs::File::open(program.path("page")).unwrap());
    let output = check.output().unwrap();
    assert!(!text(&output).contains("error"), "{}\n{page}", text(&output));
}

#[test]
fn a_busy_port_and_a_second_recorder_are_typed_errors() {
    let (mut program, _) = served(|| {
        let taken = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let busy = serve_prometheus(taken.local_addr().unwrap());
        assert!(matches!(busy, Err(MetricsError::Listen { .. })), "{busy:?}");
        let second = serve_prometheus((Ipv4Addr::LOCALHOST, 0));
        assert!(matches!(second, Err(MetricsError::RecorderInstalled)), "{second:?}");
        say("refused");
    });
    program.hear("refused");
}
