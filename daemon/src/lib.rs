//! `raincheckd`. A module imports only from the modules listed after it; `docs/architecture.md` has the map.

pub mod config;

pub mod expr;
pub mod model;

pub fn main() -> std::process::ExitCode {
    std::process::ExitCode::FAILURE
}
