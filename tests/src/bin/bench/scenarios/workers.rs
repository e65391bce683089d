//! Worker processes and sessions. The CPU time shown is the daemon's, without its workers'.

use std::process::Command;

use raincheck_tests::prelude::*;

use crate::outcome::Flow;
use crate::request::Request;
use crate::scenario::{Bench, Scenario};
use crate::traffic::Traffic;

const WORKER: &str = r#"
import json, sys
for line in sys.stdin:
    order = json.loads(line)["request"]["data"]
    print(json.dumps({"data": {"total": order["amount"] * len(order["lines"])}}), flush=True)
"#;

pub fn all() -> Vec<Scenario> {
    let cold = |bench: &Bench| python().rules("package.shop.pool.max_idle = 0").callers(4).stage(bench).flow();
    let all = [
        Scenario::new("cold-worker", "Python is started for each request", cold),
        Scenario::new("worker", "Ten warm Python workers", |bench| python().stage(bench).flow()).against("cold-worker"),
        Scenario::new("sessions", "250 sessions, each with a clipboard", sessions).against("sync"),
    ];
    all.map(Scenario::unstored).into()
}

fn python() -> Traffic {
    // `python3` may be a version manager's script, which would make a start look slower than it is.
    let mut asking = Command::new("python3");
    asking.args(["-c", "import sys; print(sys.executable)"]);
    let rules = format!("package.shop.worker = ['{}', 'worker.py']", run(asking, "").ok().stdout.trim());
    let traffic = Traffic::mode("sync").file("worker.py", WORKER).rules(&rules);
    traffic.service("steps = [{ worker = 'price' }]").undelivered()
}

fn sessions(bench: &Bench) -> Flow {
    let steps = "steps = [{ set = { last = 'request.params.number' } }, { forward = 'core' }]";
    let mut stage = Traffic::mode("sync").rules("package.shop.stateful = true").service(steps).stage(bench);
    let open = |_| {
        let reply = stage.daemon.post("/orders/first", json!({}));
        let (cookie, _) = reply.header("set-cookie").split_once(';').expect("a session's cookie");
        Request::order().header("cookie", cookie)
    };
    stage.traffic.requests = (0..250).map(open).collect();
    stage.flow()
}
