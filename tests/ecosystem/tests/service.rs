//! Runs an example, and is its client.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::process::Command;

use blockwatch::{Confidence, Finding, Kind};

use crate::support::*;

const SHOP: &str = "examples/shop/mod.rs";

pub struct Service {
    pub program: Program,
    port: u16,
    /// Requests that are left unanswered. Closing them would cancel their handlers.
    open: Vec<TcpStream>,
}

/// `cargo test` builds the examples beside the directory of this executable.
pub fn example(name: &str, arguments: &[&str]) -> Program {
    let tests = std::env::current_exe().unwrap();
    let mut command = Command::new(tests.parent().unwrap().with_file_name("examples").join(name));
    command.args(arguments);
    Program::spawn(command)
}

impl Service {
    pub fn of(mut program: Program) -> Self {
        Self { port: program.printed("port").parse().unwrap(), program, open: Vec::new() }
    }

    pub fn get(&self, path: &str) -> String {
        get(self.port, path).unwrap()
    }

    pub fn begin(&mut self, path: &str) {
        self.open.push(send(self.port, path).unwrap());
    }

    /// Places orders until the service is deadlocked.
    pub fn hang(&mut self) -> Finding {
        eventually("a deadlock", || {
            if self.open.len() < 100 {
                (0..10).for_each(|id| self.begin(&format!("/orders/{id}")));
            }
            self.program.dump().findings.into_iter().find(|finding| {
                finding.kind == Kind::DispatcherDeadlock
                    && finding.confidence == Confidence::Confirmed
                    && finding.ongoing
            })
        })
    }
}

fn send(port: u16, path: &str) -> io::Result<TcpStream> {
    let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
    stream.set_read_timeout(Some(PATIENCE))?;
    stream.write_all(format!("GET {path} HTTP/1.0\r\nHost: localhost\r\n\r\n").as_bytes())?;
    Ok(stream)
}

/// The body of the response.
pub fn get(port: u16, path: &str) -> io::Result<String> {
    let mut response = String::new();
    send(port, path)?.read_to_string(&mut response)?;
    Ok(response.split_once("\r\n\r\n").map_or("", |(_, body)| body).into())
}

pub fn shop_line(mark: &str) -> u32 {
    line_marked_in(SHOP, mark)
}

/// `examples/shop/mod.rs:41`
pub fn shop_place(mark: &str) -> String {
    format!("{SHOP}:{}", shop_line(mark))
}

#[track_caller]
pub fn assert_in_shop(finding: &Finding, mark: &str) {
    let site = finding.site.as_ref().unwrap();
    assert!(site.file.as_ref().is_some_and(|file| file.ends_with(SHOP)), "{finding:#}");
    assert_eq!(site.line, Some(shop_line(mark)), "{finding:#}");
}
