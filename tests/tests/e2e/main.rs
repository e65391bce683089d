//! The end-to-end tests, a module for each topic. They are one program because linking is slow.
//!
//! A test that needs a server or program from outside is ignored; run those with `-- --ignored`.

#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

mod agents;
mod artifacts;
mod authentication;
mod bad_input;
mod calls;
mod clocks;
mod cluster;
mod commands;
mod conditions;
mod connectors;
mod console;
mod cors;
mod damage;
mod database;
mod differential;
mod disk;
mod duplicates;
mod durability;
mod examples;
mod failover;
mod faults;
mod flow;
mod formats;
mod forwarding;
mod init;
mod isolation;
mod ldap;
mod lifecycle;
mod limits;
mod mending;
mod message_faults;
mod messages;
mod metrics;
mod model;
mod modes;
mod oauth2;
mod order;
mod pools;
mod project;
mod receipts;
mod replies;
mod responses;
mod retries;
mod rig;
mod roles;
mod routes;
mod secrets;
mod signatures;
mod soap;
mod soap_backends;
mod soap_input;
mod steps;
mod storage;
mod streams;
mod systemd;
mod terminal;
mod transfer;
mod wire;
mod workers;
