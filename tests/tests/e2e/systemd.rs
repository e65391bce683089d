//! The protocols that systemd speaks with a service, and the units.

use std::net::TcpListener;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixDatagram;
use std::process::{Child, Command, Stdio};

use raincheck_tests::prelude::*;

const PACKAGING: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../packaging");
const REQUEST: &str = "POST /loans/1 HTTP/1.1\r\nHost: x\r\nContent-Length: 0\r\n\r\n";

#[test]
fn systemd_hears_of_readiness_life_status_reloads_and_the_end() {
    let backend = Backend::start();
    backend.always(404);
    let daemon = Daemon::new(Front::new(&backend, "async"));
    let path = daemon.path("notify");
    let manager = UnixDatagram::bind(&path).unwrap();
    manager.set_read_timeout(Some(PATIENCE)).unwrap();
    let (heard, messages) = std::sync::mpsc::channel();
    std::thread::spawn(move || {
        let mut message = [0; 1024];
        while let Ok(length) = manager.recv(&mut message)
            && heard.send(String::from_utf8_lossy(&message[..length]).into_owned()).is_ok()
        {}
    });
    let hears = |text: &str| until(text, || messages.try_iter().find(|message| message.contains(text)));

    let daemon = daemon.env("NOTIFY_SOCKET", path).env("WATCHDOG_USEC", "400000");
    daemon.launch();
    hears("READY=1");
    daemon.submit("/loans/1", json!({}));
    assert!(hears("1 broken").starts_with("STATUS=Serving"));
    (0..3).for_each(|_| drop(hears("WATCHDOG=1")));
    daemon.signal(Signal::SIGHUP);
    assert!(hears("RELOADING=1").contains("MONOTONIC_USEC="));
    hears("READY=1");
    daemon.stop();
    assert!(hears("STOPPING=1").contains("EXTEND_TIMEOUT_USEC=39000000"));
}

/// A daemon that was started with a listening socket as descriptor 3.
struct Activated(Child);

impl Activated {
    fn start(daemon: &Daemon, listener: &TcpListener) -> Self {
        let mut command = in_shell(r#"LISTEN_FDS=1 LISTEN_PID=$$ exec "$@" 3<&0 </dev/null"#, &daemon.program(&[]));
        let log = std::fs::File::create(daemon.path("daemon.log")).unwrap();
        command.stdin(OwnedFd::from(listener.try_clone().unwrap())).stdout(Stdio::null()).stderr(log);
        let activated = Self(command.spawn().unwrap());
        daemon.logs("\n");
        activated
    }

    fn stop(mut self) {
        nix::sys::signal::kill(nix::unistd::Pid::from_raw(self.0.id().cast_signed()), Signal::SIGTERM).unwrap();
        assert!(until("it to exit", || self.0.try_wait().unwrap()).success());
    }
}

impl Drop for Activated {
    fn drop(&mut self) {
        _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

#[test]
fn with_socket_activation_restarts_refuse_no_caller() {
    let backend = Backend::start();
    let daemon = Daemon::new(Front::new(&backend, "async"));
    let listener = TcpListener::bind(daemon.address()).unwrap();
    let start = || {
        let activated = Activated::start(&daemon, &listener);
        daemon.logs("is serving");
        activated
    };
    let mut early = daemon.raw();
    early.send(REQUEST);
    let mut running = start();
    early.reply().receipt();
    for _ in 0..3 {
        running = std::thread::scope(|scope| {
            let restart = scope.spawn(|| {
                running.stop();
                start()
            });
            while !restart.is_finished() {
                daemon.raw().send(REQUEST).reply().receipt();
            }
            restart.join().unwrap()
        });
    }
}

#[test]
fn a_passed_socket_that_nothing_would_serve_refuses_the_start() {
    let daemon = Daemon::new("");
    let _activated = Activated::start(&daemon, &TcpListener::bind("127.0.0.1:0").unwrap());
    daemon.logs("which the configuration does not name");
}

#[test]
fn a_request_that_crosses_the_shutdown_is_answered() {
    let backend = Backend::start();
    let daemon = Daemon::start(Front::new(&backend, "async"));
    let (mut new, mut used) = (daemon.raw(), daemon.raw());
    used.send(REQUEST).reply().receipt();
    daemon.signal(Signal::SIGTERM);
    until("it to close connections", || daemon.raw().send(REQUEST).reply().has("connection"));
    // Held still, so that the test's own pace does not count against its linger.
    daemon.signal(Signal::SIGSTOP);
    for caller in [&mut new, &mut used] {
        caller.send(REQUEST);
    }
    daemon.signal(Signal::SIGCONT);
    for reply in [new.reply(), used.reply()] {
        assert_eq!((reply.status, reply.header("connection")), (202, "close"));
    }
    assert!(daemon.wait_for_exit().success());
}

#[test]
fn new_callers_are_served_while_a_stop_waits_for_a_slow_request() {
    let backend = Backend::start();
    let gate = backend.hold();
    let daemon = Daemon::start(Front::new(&backend, "sync"));
    let slow = daemon.loan().spawn();
    backend.wait_for(1);
    backend.always(200);
    daemon.signal(Signal::SIGTERM);
    stays(millis(2500), "callers are served", || daemon.raw().send(REQUEST).reply().status == 200);
    gate.open();
    assert_eq!((slow.join().unwrap().status, daemon.wait_for_exit().code()), (200, Some(0)));
}

#[test]
fn systemd_is_asked_to_hold_the_socket_and_to_drop_one_that_is_no_longer_wanted() {
    let daemon = Daemon::new("");
    let (path, old) = (daemon.path("notify"), TcpListener::bind("127.0.0.1:0").unwrap());
    let manager = UnixDatagram::bind(&path).unwrap();
    manager.set_read_timeout(Some(PATIENCE)).unwrap();
    let daemon = daemon.env("NOTIFY_SOCKET", path).env("FDSTORE", "8").env("LISTEN_FDNAMES", "raincheckd-old");
    let _activated = Activated::start(&daemon, &old);
    let hear = || {
        let mut message = [0; 1024];
        manager.recv(&mut message).map(|length| String::from_utf8_lossy(&message[..length]).into_owned()).unwrap()
    };
    let kept = format!("FDSTORE=1\nFDNAME=raincheckd-127.0.0.1_{}\n", daemon.address().port());
    assert_eq!([hear(), hear()], ["FDSTOREREMOVE=1\nFDNAME=raincheckd-old\n", &kept]);
}

#[test]
fn the_packaged_configuration_starts() {
    let packaged = std::fs::read_to_string(format!("{PACKAGING}/raincheck.toml")).unwrap();
    let (_, rules) = packaged.split_once("listen = \"127.0.0.1:8080\"").unwrap();
    assert!(Daemon::start(rules).is_ready());
    let uncommented: String = packaged.lines().map(|line| format!("{}\n", line.replace("#| ", ""))).collect();
    let (mut check, folder) = (raincheckd(), Daemon::new(""));
    check.args(["check", "--config"]).arg(folder.write("all.toml", uncommented));
    run(check, "").says(0, "services 1");
}

#[test]
#[ignore = "needs systemd-analyze"]
fn the_units_are_valid_and_hardened() {
    let folder = Daemon::new("");
    let units = ["raincheck.service", "raincheck.socket"].map(|name| {
        let unit = std::fs::read_to_string(format!("{PACKAGING}/systemd/{name}")).unwrap();
        // The programs are not installed here.
        folder.write(name, unit.replace("/usr/bin/raincheckd", "true").replace("/usr/bin/raincheck", "true"))
    });
    let analyze = |words: &[&str], units: &[std::path::PathBuf]| {
        let mut command = Command::new("systemd-analyze");
        command.args(words).args(units);
        run(command, "").ok()
    };
    assert_eq!(analyze(&["verify", "--man=no"], &units).stderr, "");
    analyze(&["security", "--offline=true", "--threshold=20"], &units[..1]);
}
