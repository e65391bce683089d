//! A running daemon between its callers and its backend.

use std::cell::Cell;
use std::net::SocketAddr;
use std::sync::Arc;
use std::thread::sleep;
use std::time::{Duration, Instant};

use raincheck_common::select::{Filter, Paging};
use raincheck_tests::prelude::*;
use rustls::client::Resumption;
use tokio_rustls::TlsConnector;

use crate::load::{Load, Plan};
use crate::outcome::{Flow, Outcome};
use crate::request::Request;
use crate::scenario::Bench;
use crate::sink::{Arrivals, Sink};
use crate::traffic::Traffic;
use crate::usage::{Usage, peak_memory};

/// Long enough to open the connections and prepare the statements.
const WARM_UP: Duration = millis(200);

pub struct Stage {
    pub daemon: Daemon,
    pub sink: Sink,
    /// Its requests, statuses and callers may be changed between loads.
    pub traffic: Traffic,
    /// Where the load goes.
    pub address: SocketAddr,
    pub span: Duration,
    tls: Option<TlsConnector>,
    postmaster: Option<u32>,
    /// How many requests have been sent, which is also the number of the next.
    sent: Cell<u64>,
    _tls_port: Port,
}

impl Stage {
    pub fn new(traffic: Traffic, bench: &Bench) -> Self {
        let (authority, tls_port) = (Authority::generate(), Port::reserve());
        let identity = authority.issue("localhost");
        let acceptor = traffic.backend_tls.then(|| Arc::new(identity.server(None)).into());
        let sink = Sink::start(traffic.backend.clone(), acceptor).expect("the sink starts");
        let traffic = traffic.clone().rules(&match traffic.backend_tls {
            true => format!("connector.core = {{ url = 'https://{}', tls.ca = 'ca.pem' }}", sink.address),
            false => format!("connector.core.url = 'http://{}'", sink.address),
        });

        // The rig would shorten the lease from its default.
        let mut daemon = Daemon::new(&traffic.rules).setting("lease = '15s'").file("ca.pem", authority.pem());
        daemon = traffic.files.iter().fold(daemon, |daemon, (name, content)| daemon.file(name, content));
        daemon = match &bench.postgres {
            Some(server) => daemon.node("bench", &server.database()),
            None => daemon.on_sqlite(),
        };
        let (mut address, mut tls) = (daemon.address(), None);
        if traffic.tls {
            address = tls_port.address();
            daemon = daemon.file("cert.pem", &identity.cert).file("key.pem", &identity.key).setting(&format!(
                "tls = {{ listen = '{address}', cert = 'cert.pem', key = 'key.pem', client_ca = 'ca.pem' }}"
            ));
            let mut client = authority.client(Some(&authority.issue("till")));
            client.resumption = Resumption::disabled();
            tls = Some(Arc::new(client).into());
        }
        let postmaster = daemon.database().and_then(|database| {
            // Or this scenario would pay for writing out the last one's pages.
            database.sql("CHECKPOINT; SELECT pg_read_file('postmaster.pid')").lines().next()?.parse().ok()
        });
        let (daemon, span) = (daemon.started(), bench.span);
        Self { daemon, sink, traffic, address, span, tls, postmaster, sent: 0.into(), _tls_port: tls_port }
    }

    /// Warms up, then measures the traffic for the usual time.
    pub fn flow(&self) -> Flow {
        self.warm_up();
        self.flow_while(|| sleep(self.span))
    }

    pub fn warm_up(&self) {
        self.flow_while(|| sleep(WARM_UP));
    }

    /// Measures the traffic from now until `meanwhile` has returned and all that was sent has arrived.
    pub fn flow_while(&self, meanwhile: impl FnOnce()) -> Flow {
        self.flow_of(&self.traffic, meanwhile)
    }

    /// The same for other traffic, whose rules must be among the stage's.
    pub fn flow_of(&self, traffic: &Traffic, meanwhile: impl FnOnce()) -> Flow {
        self.drive(traffic, u64::MAX, |load| {
            meanwhile();
            load.stop()
        })
    }

    /// Measures so many requests.
    pub fn send(&self, traffic: &Traffic, count: u64) -> Flow {
        self.drive(traffic, count, Load::finish)
    }

    fn drive(&self, traffic: &Traffic, most: u64, end: impl FnOnce(Load) -> Vec<Duration>) -> Flow {
        let plan = Plan {
            address: self.address,
            tls: self.tls.clone(),
            requests: traffic.requests.iter().map(Request::stencil).collect(),
            statuses: traffic.statuses,
            connections: traffic.connections,
            reconnects: traffic.reconnects,
            first: self.sent.get(),
            most,
        };
        let (arrived, mut latencies) = (self.sink.arrivals().numbered, Vec::new());
        let flow = self.measure(|| {
            latencies = end(Load::start(plan));
            let count = latencies.len() as u64;
            if traffic.delivers {
                self.wait_for(arrived + count, |arrivals| arrivals.numbered);
                self.wait_until_idle();
            }
            count
        });
        assert_eq!(self.sink.arrivals().repeated, 0, "requests arrived twice");
        self.sent.update(|sent| sent + flow.items);
        latencies.sort_unstable();
        Flow { latencies, ..flow }
    }

    /// The time and cost of `work`, which says how many items it did.
    pub fn measure(&self, work: impl FnOnce() -> u64) -> Flow {
        let pid = self.daemon.pid();
        let (database, daemon, began) = (self.postmaster.map(Usage::of_family), Usage::of(pid), Instant::now());
        let items = work();
        Flow {
            items,
            elapsed: began.elapsed(),
            latencies: Vec::new(),
            daemon: Some(Usage::of(pid) - daemon),
            database: self.postmaster.zip(database).map(|(pid, before)| Usage::of_family(pid) - before),
            peak_memory: Some(peak_memory(pid)),
        }
    }

    /// Waits, for as long as it keeps rising, until one of the sink's counts gets to `wanted`.
    pub fn wait_for(&self, wanted: u64, count: impl Fn(Arrivals) -> u64) {
        let now = || count(self.sink.arrivals());
        while let before = now()
            && before < wanted
        {
            time_until(&format!("more than {before} of {wanted} items to arrive"), || {
                assert_eq!(self.daemon.exit_status(), None, "the daemon ended");
                now() > before
            });
            sleep(millis(1));
        }
    }

    /// Waits until the end of every attempt is in the store.
    pub fn wait_until_idle(&self) {
        time_until("every attempt to end", || {
            let running = Filter { status: Some(Status::Running), ..Filter::default() };
            let first = Paging { limit: 1, ..Paging::default() };
            let page = self.daemon.rpc(async |rpc, context| rpc.items(context, running.into(), first).await);
            page.expect("the daemon lists items").rows.is_empty()
        });
    }
}

/// Measures both, a second of each at a time, since a machine's speed can change more between two scenarios than
/// they differ.
pub fn in_turns(traffic: Traffic, baseline: Traffic, bench: &Bench) -> Outcome {
    let stages = [traffic, baseline].map(|traffic| traffic.stage(bench));
    stages.iter().for_each(Stage::warm_up);
    let mut flows: [Flow; 2] = Default::default();
    for _ in 0..bench.span.as_secs() {
        for (stage, flow) in stages.iter().zip(&mut flows) {
            *flow = std::mem::take(flow).then(stage.flow_while(|| sleep(Duration::from_secs(1))));
        }
    }
    let [flow, alongside] = flows.map(Some);
    Outcome { flow, alongside, figures: Vec::new() }
}

/// How long something takes to come true. It looks far more often than the rig's `until`.
#[track_caller]
pub fn time_until(what: &str, mut check: impl FnMut() -> bool) -> Duration {
    let began = Instant::now();
    while !check() {
        assert!(began.elapsed() < PATIENCE, "gave up after {PATIENCE:?} waiting for {what}");
        sleep((began.elapsed() / 50).max(Duration::from_micros(250)));
    }
    began.elapsed()
}
