//! In axum and actix-web, a stall or a held connection is tied to its route.

use blockwatch::{Kind, Watch};

use crate::service::*;
use crate::support::*;

fn assert_tied_to_routes(name: &str) {
    let mut service = Service::of(example(name, &[]));
    let stalls = eventually("stalls", || {
        (1..=3).for_each(|id| assert_eq!(service.get(&format!("/invoices/{id}")), "an invoice\n"));
        let mut findings = service.program.dump().findings;
        findings.retain(|finding| {
            finding.site.as_ref().and_then(|site| site.line) == Some(shop_line("render"))
        });
        findings.iter().any(|finding| finding.count >= 2).then_some(findings)
    });
    let [stall] = &stalls[..] else { panic!("one route is one finding: {stalls:#?}") };
    assert_eq!(
        (stall.kind, stall.label.as_deref()),
        (Kind::BlockedWorker, Some("GET /invoices/{id}"))
    );
    assert_in_shop(stall, "render");

    service.begin("/exports/7");
    let hold = service.program.finding(Kind::LongHold);
    assert_eq!(hold.label.as_deref(), Some("GET /exports/{id}"));
    assert_in_shop(&hold, "checkout");

    let deadlock = service.hang();
    assert_eq!(deadlock.label.as_deref(), Some("GET /orders/{id}"));
    assert_in_shop(&deadlock, "checkout");
    assert_says(
        &deadlock,
        &format!("2 taken at {} in \"GET /orders/{{id}}\"", shop_place("checkout")),
    );
    assert_says(&deadlock, "in \"GET /exports/{id}\"");
}

#[test]
fn axum_findings_have_their_routes() {
    assert_tied_to_routes("axum_routes");
}

#[test]
fn actix_findings_have_their_routes() {
    assert_tied_to_routes("actix_workers");
}

#[test]
fn actix_workers_that_share_a_pool_share_one_deadlock() {
    let mut service = Service::of(example("actix_workers", &[]));
    service.hang();
    let report = service.program.wait_for(|report| {
        report.findings[0].summary == "all 2 workers of 2 runtimes wait for pool \"db\""
    });
    let deadlocks = report.findings.iter().filter(|found| found.is_deadlock() && found.ongoing);
    assert_eq!(
        (deadlocks.count(), report.runtimes.len(), report.pools.len()),
        (1, 2, 1),
        "{report}"
    );
}

#[test]
fn actix_keeps_the_settings_of_a_worker_that_is_watched_already() {
    use actix_web::{App, HttpServer, web};

    let service = Service::of(Program::start(|| {
        let server = HttpServer::new(|| {
            Watch::new().name("patient").threshold(PATIENCE).start().unwrap();
            let block = async || {
                std::thread::sleep(ms(200));
                "done"
            };
            App::new()
                .wrap(blockwatch::actix_web::WatchRoutes::new())
                .default_service(web::to(block))
        });
        let server = server.workers(1).bind("127.0.0.1:0").unwrap();
        println!("\nport {}", server.addrs()[0].port());
        actix_web::rt::System::new().block_on(async { server.run().await }).unwrap();
    }));
    assert_eq!(service.get("/"), "done");
    let report = service.program.dump();
    assert_eq!(report.runtimes[0].name, "patient");
    assert_healthy(&report);
}

#[test]
fn a_client_cannot_make_up_labels() {
    use std::io::Write;

    let mut program = Program::start(|| {
        let block = async || std::thread::sleep(PATIENCE);
        let app = axum::Router::new().fallback(block).layer(blockwatch::axum::RouteLayer::new());
        runtime(1).block_on(async {
            let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
            say(format!("address {}", listener.local_addr().unwrap()));
            axum::serve(listener, app).await.unwrap();
        });
    });
    let mut client = std::net::TcpStream::connect(program.hear("address")).unwrap();
    client.write_all(b"BREW /pot/17 HTTP/1.0\r\n\r\n").unwrap();
    assert_eq!(program.finding(Kind::BlockedWorker).label.as_deref(), Some("OTHER (no route)"));
}
