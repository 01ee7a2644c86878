//! An axum service on loopback, bare and then watched with the real TUI attached.

mod support;

use std::io::{Read, Write};
use std::net::TcpStream;
use std::thread;
use std::time::Instant;

use portable_pty::{CommandBuilder, PtySize, native_pty_system};
use support::*;

const ROUNDS: usize = 40;
const CLIENTS: usize = 8;

fn main() {
    play_each(&[("axum", measure), ("_bare", || serve(false)), ("_watched", || serve(true))]);
}

fn serve(watched: bool) {
    let runtime = runtime(2, watched);
    let app = axum::Router::new().route("/", axum::routing::get(async || "ok"));
    let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    println!("{}", listener.local_addr().unwrap().port());
    runtime.spawn(async { axum::serve(listener, app).await });
    until_parent_leaves();
}

/// Requests a second, the 99th percentile in microseconds, and the server's CPU for each request.
fn load(server: &Owned, port: &str) -> [f64; 3] {
    let (cpu_before, began) = (threads_cpu(server.0.id(), ""), Instant::now());
    let client = || {
        let mut socket = TcpStream::connect(format!("127.0.0.1:{port}")).unwrap();
        let mut request = || {
            socket.write_all(b"GET / HTTP/1.1\r\nhost: localhost\r\n\r\n").unwrap();
            let mut response = [0; 512];
            let length = socket.read(&mut response).unwrap();
            assert!(response[..length].ends_with(b"ok"));
        };
        std::iter::from_fn(|| (began.elapsed() < ms(500)).then(|| millis_of(&mut request) * 1000.0))
            .collect::<Vec<_>>()
    };
    let latencies: Vec<f64> = thread::scope(|scope| {
        let clients: Vec<_> = (0..CLIENTS).map(|_| scope.spawn(client)).collect();
        clients.into_iter().flat_map(|client| client.join().unwrap()).collect()
    });
    let (requests, cpu) = (latencies.len() as f64, threads_cpu(server.0.id(), "") - cpu_before);
    [
        requests / began.elapsed().as_secs_f64(),
        quantile(latencies, 0.99),
        cpu.as_secs_f64() * 1e6 / requests,
    ]
}

fn with_tui() -> [f64; 3] {
    let (server, port) = Owned::ready(&mut playing("_watched"));
    let terminal =
        native_pty_system().openpty(PtySize { rows: 40, cols: 120, ..PtySize::default() }).unwrap();
    let mut command = CommandBuilder::new(BLOCKWATCH);
    command.args(["tui", &server.0.id().to_string()]);
    let mut tui = terminal.slave.spawn_command(command).unwrap();
    let mut screen = terminal.master.try_clone_reader().unwrap();
    screen.read_exact(&mut [0; 200]).unwrap();
    thread::spawn(move || std::io::copy(&mut screen, &mut std::io::sink()));
    let figures = load(&server, &port);
    assert!(tui.try_wait().unwrap().is_none(), "the TUI has ended");
    tui.kill().and_then(|()| tui.wait()).unwrap();
    figures
}

fn measure() {
    let alone = |part| {
        let (server, port) = Owned::ready(&mut playing(part));
        load(&server, &port)
    };
    let rounds: Vec<[[f64; 3]; 4]> = (0..ROUNDS)
        .map(|_| [alone("_bare"), alone("_watched"), with_tui(), alone("_bare")])
        .collect();
    println!(
        "| | Bare | Watched | Watched, with the TUI | Bare again (the noise) |\n|---|---|---|---|---|"
    );
    for (figure, name) in
        ["Requests a second", "p99, µs", "Server's CPU a request, µs"].iter().enumerate()
    {
        let change = |variant: usize| {
            median(
                rounds
                    .iter()
                    .map(|round| (round[variant][figure] / round[0][figure] - 1.0) * 100.0),
            )
        };
        let bare = median(rounds.iter().map(|round| round[0][figure]));
        println!(
            "| {name} | {bare:.1} | {:+.1}% | {:+.1}% | {:+.1}% |",
            change(1),
            change(2),
            change(3)
        );
    }
}
