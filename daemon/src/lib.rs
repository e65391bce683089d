//! `raincheckd`. A module imports only from the groups below its own; `docs/architecture.md` has the map.

// The future that serves a request nests too deep for the compiler to prove it `Send` within the usual limit.
#![recursion_limit = "256"]

mod app;

pub mod control;
pub mod ingress;

pub mod monitor;

pub mod cluster;

pub mod agent;
pub mod service;

pub mod runner;

pub mod activity;

pub mod auth;
pub mod connector;
pub mod package;
pub mod queue;

pub mod flow;
pub mod metrics;
pub mod net;
pub mod store;

pub mod artifact;
pub mod init;
pub mod limits;

pub mod config;

pub mod expr;

pub mod model;

pub mod offload;

pub use app::main;
