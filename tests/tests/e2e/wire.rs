//! The control API, as other programs speak it.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::process::Command;

use raincheck_tests::prelude::*;

fn requeues_one_cause(mut example: Command) {
    let backend = Backend::start();
    backend.script([422, 404, 200]);
    let daemon = Daemon::start(Front::new(&backend, "async"));
    let [wanted, other] = [(); 2].map(|()| daemon.broken(&daemon.submit("/loans/1", json!({}))).id);
    example.arg(daemon.socket()).arg("422");
    run(example, "").says(0, "requeued 1 of 1");
    daemon.succeeded(&wanted);
    daemon.broken(&other);
}

#[test]
fn the_rust_example_requeues_a_cause() {
    requeues_one_cause(Command::new(env!("CARGO_BIN_EXE_tested-requeue")));
}

#[test]
#[ignore = "needs python3"]
fn the_python_example_requeues_a_cause() {
    requeues_one_cause(Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/control/requeue.py")));
}

#[test]
fn the_frames_in_the_manual_are_the_real_ones() {
    let blocks = include_str!("../../../docs/control-api.md").split("```json\n").skip(1);
    let frames: Vec<_> = blocks.filter_map(|block| block.split("```").next()).collect();
    let [request, response] = frames[..] else { panic!("the manual shows one request and its response") };
    let daemon = Daemon::new("").setting("node = 'node-a'").started();
    let mut socket = UnixStream::connect(daemon.socket()).unwrap();
    socket.write_all(&[&u32::try_from(request.len()).unwrap().to_be_bytes(), request.as_bytes()].concat()).unwrap();
    let mut length = [0; 4];
    socket.read_exact(&mut length).unwrap();
    let mut answer: Value = serde_json::from_reader(socket.take(u32::from_be_bytes(length).into())).unwrap();
    let welcome = &mut answer["message"]["Ok"]["Hello"]["Ok"];
    (welcome["user"], welcome["version"]) = ("ana".into(), "0.1.0".into());
    assert_eq!(answer, serde_json::from_str::<Value>(response).unwrap());
}
