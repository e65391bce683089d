//! `raincheckd`. A module imports only from the groups below its own; `docs/architecture.md` has the map.

mod app;

pub mod control;
pub mod ingress;

pub mod monitor;

pub mod agent;
pub mod service;

pub mod activity;

pub mod auth;
pub mod connector;
pub mod package;
pub mod queue;

pub mod metrics;
pub mod net;
pub mod store;

pub mod artifact;
pub mod init;
pub mod limits;

pub mod config;

pub mod expr;

pub mod model;

pub use app::main;
