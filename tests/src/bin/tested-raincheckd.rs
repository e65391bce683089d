//! The daemon again: Cargo tells a package's tests only where its own programs are.

fn main() -> std::process::ExitCode {
    raincheckd::main()
}
