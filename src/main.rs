//! The `blockwatch` binary.

fn main() -> std::process::ExitCode {
    blockwatch::cli::main()
}
