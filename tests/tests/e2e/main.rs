//! The end-to-end tests, a module for each topic. They are one program because linking is slow.
//!
//! A test that needs a server or program from outside is ignored; run those with `-- --ignored`.

#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

mod rig;
