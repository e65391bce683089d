//! Tests of the daemon's core that call it directly: one suite that every store must pass, and the simulation.

#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

mod any_store;
mod conformance;
mod model_store;
mod simulation;
