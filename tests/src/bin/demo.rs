//! `cargo demo`: the loans example, with traffic, in a temporary folder.

use std::io::{IsTerminal, stdin, stdout};
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Parser;
use raincheck_tests::prelude::*;
use rand::seq::IndexedRandom;
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinSet;
use tokio::time::sleep;

const CONFIG: &str = include_str!("../../../examples/loans/raincheck.toml");

/// Runs the loans example with some traffic, and opens the console on it
#[derive(Parser)]
struct Options {
    /// Use the programs that were built for the tests
    #[arg(long)]
    no_build: bool,
}

fn main() -> Result<()> {
    let programs = std::env::current_exe()?.with_file_name("");
    if !Options::parse().no_build {
        build_programs(&["loans-backend"])?;
    }
    // Taking these signals is what lets the processes and the folder be removed on the way out.
    let kinds = [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()];
    let mut signals = block_on(async { kinds.into_iter().map(signal).collect::<Result<Vec<_>, _>>() })?;

    let bank = Bank::start(programs.join("loans-backend"));
    let daemon = Daemon::new(bank.behind(CONFIG)).on_sqlite().setting("node = 'demo'").started();
    tell_story(&daemon, bank.client());
    if !(stdin().is_terminal() && stdout().is_terminal()) {
        println!("In a terminal, `cargo demo` goes on to open the console on live traffic.");
        return Ok(());
    }

    println!("Opening the console. Try requeueing a broken item; q quits and removes everything.");
    let front = Client::new(daemon.url());
    block_on(async {
        sleep(Duration::from_secs(2)).await;
        let mut console = tokio::process::Command::from(daemon.console()).kill_on_drop(true).spawn()?;
        tokio::select! {
            status = console.wait() => ensure!(status?.success(), "the console failed"),
            () = traffic(&front, bank.client()) => {}
            _ = futures::future::select_all(signals.iter_mut().map(|signal| Box::pin(signal.recv()))) => {}
        }
        Ok(())
    })
}

fn tell_story(daemon: &Daemon, bank: &Client) {
    let show = |request: &str, reply: Reply| {
        println!("    {request}  ->  {} {}", reply.status, reply.text());
        reply
    };
    let update =
        |status| show("PUT /loans/7", daemon.request("PUT", "/loans/7").json(json!({ "status": status })).send());

    println!("Raincheck is at {}, in front of a bank whose loans can be locked.\n", daemon.url());
    println!("While all is well, an update goes straight through.");
    update("active");
    println!("A clerk locks loan 7. The bank refuses the next update, so the caller gets a receipt.");
    bank.request("PUT", "/locks/7").send();
    let id = update("frozen").receipt();
    println!("Raincheck is killed with SIGKILL and started again, and the clerk lets go.");
    daemon.restart();
    bank.request("DELETE", "/locks/7").send();
    let item = daemon.succeeded(&id);
    println!("The update has {} by itself, at attempt {}.", item.status, item.attempts);
    show("GET /loans/7", daemon.get("/loans/7"));
    tell_it_over_soap(daemon, bank);

    println!("Work that cannot be done is kept for an operator, grouped by cause.");
    for (loan, month) in [(1, 13), (2, 13), (3, 0), (9001, 1), (9002, 1)] {
        daemon.broken(&daemon.submit(&format!("/loans/{loan}/statements"), json!({ "month": month })));
    }
    until("the causes", || daemon.rows("causes").len() > 1);
    println!("    $ raincheck causes");
    daemon.command("causes").ok().stdout.lines().for_each(|line| println!("    {line}"));
    println!();
}

fn tell_it_over_soap(daemon: &Daemon, bank: &Client) {
    println!("A branch sends its update of loan 8 over SOAP, and meets a lock too. The fault is its receipt.");
    bank.request("PUT", "/locks/8").send();
    let fault = Soap::V11.call(daemon, "UpdateLoan", "<LoanNumber>8</LoanNumber><Status>frozen</Status>");
    let id = fault.element("QueueItemID");
    println!("    UpdateLoan  ->  fault {}, QueueItemID {id}", fault.fault().0);
    let look_up = || {
        let status = Soap::V11.look_up(daemon, &id).element("ExecutionStatus");
        println!("    GetExecutionRequest  ->  ExecutionStatus {status}");
    };
    println!("This lock outlasts all {} attempts.", daemon.broken(&id).attempts);
    look_up();
    println!("The clerk lets go, and an operator requeues it.\n    $ raincheck items requeue {id}");
    bank.request("DELETE", "/locks/8").send();
    daemon.command(format!("items requeue {id}")).ok();
    daemon.succeeded(&id);
    look_up();
}

/// About 50 requests a second, with locks, bursts of statements and a few mistakes. It never ends.
async fn traffic(front: &Client, bank: &Client) {
    let mut requests = JoinSet::new();
    let mut send = |after, request: Request| {
        while requests.try_join_next().is_some() {}
        requests.spawn(async move {
            sleep(after).await;
            request.exchange().await
        });
    };
    let statement = |loan: u32, month: u32| {
        front.request("POST", &format!("/loans/{loan}/statements")).json(json!({ "month": month }))
    };
    for tick in 0..=u64::MAX {
        let loan = rand::random_range(10..120);
        let status = ["active", "frozen", "closed"].choose(&mut rand::rng());
        send(Duration::ZERO, front.request("GET", &format!("/loans/{loan}")));
        send(Duration::ZERO, front.request("PUT", &format!("/loans/{loan}")).json(json!({ "status": status })));
        if tick % 25 == 0 {
            send(Duration::ZERO, bank.request("PUT", &format!("/locks/{loan}")));
            send(Duration::from_secs(rand::random_range(5..30)), bank.request("DELETE", &format!("/locks/{loan}")));
        }
        if tick % 150 == 0 {
            send(Duration::ZERO, if rand::random() { statement(loan, 13) } else { statement(9000 + loan, 1) });
        }
        if tick % 1000 == 0 {
            (1..=400).for_each(|loan| send(millis(u64::from(loan) * 10), statement(loan, 1)));
        }
        sleep(millis(50)).await;
    }
}
