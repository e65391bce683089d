//! How the console treats the terminal that it is given.

use std::fs;

use raincheck_tests::prelude::*;

fn idle() -> Daemon {
    Daemon::start(Front::to("http://127.0.0.1:1", "async"))
}

fn open(command: &std::process::Command) -> Terminal {
    let mut terminal = Terminal::run(command, (80, 24));
    terminal.shows("LIVE").shows("q quit");
    terminal
}

fn cells(terminal: &mut Terminal) -> Vec<vt100::Cell> {
    let screen = terminal.screen();
    let (rows, columns) = screen.size();
    (0..rows.get())
        .flat_map(|row| (0..columns.get()).filter_map(move |column| screen.cell(row, column).cloned()))
        .collect()
}

#[test]
fn every_way_out_restores_the_terminal() {
    let daemon = idle();
    let ways: [fn(&mut Terminal); 5] = [
        |terminal| _ = terminal.press("q"),
        |terminal| _ = terminal.press("\x03"),
        |terminal| terminal.signal(Signal::SIGTERM),
        |terminal| terminal.signal(Signal::SIGINT),
        |terminal| terminal.signal(Signal::SIGHUP),
    ];
    for leave in ways {
        let mut terminal = open(&daemon.console());
        assert!(!terminal.is_restored());
        leave(&mut terminal);
        assert_eq!(terminal.wait_for_exit().code(), Some(0));
        assert!(terminal.is_restored());
    }
}

#[test]
fn it_ends_with_its_terminal_though_no_signal_comes() {
    let daemon = idle();
    // Only the session's leader is sent SIGHUP, and this one ignores it.
    let mut terminal = open(&in_shell("trap '' HUP; \"$@\"; echo $? > ended", &daemon.console()));
    terminal.press("z").shows("FROZEN").close();
    terminal.wait_for_exit();
    assert_ne!(fs::read_to_string(daemon.path("ended")).unwrap().trim(), "101", "it panicked");
}

#[test]
fn it_can_be_suspended_and_brought_back() {
    let daemon = idle();
    let mut terminal = open(&in_shell("set -m; \"$@\"; echo suspended; read -r line; fg", &daemon.console()));
    assert!(terminal.press("\x1a").shows("suspended").is_restored());
    terminal.press("\r").shows("LIVE").press("3").shows("pause/resume").press("q").wait_for_exit();
}

#[test]
fn it_follows_the_size_of_the_terminal() {
    let daemon = idle();
    let mut terminal = open(&daemon.console());
    terminal.hides("TIMEOUTS  MAX WAIT  REQ/s  CREATED").resize((170, 50)).shows("TIMEOUTS  MAX WAIT  REQ/s  CREATED");
    terminal.resize((12, 2)).press("2?").shows("LIVE").resize((80, 24)).shows("Everywhere");
}

#[test]
fn keys_that_arrive_together_are_all_obeyed() {
    let daemon = idle();
    open(&daemon.console()).press(&("j".repeat(2000) + "?")).shows("Everywhere");
}

#[test]
fn no_color_sets_no_colour_and_still_shows_the_selection() {
    let daemon = idle();
    let is_coloured = |cell: &vt100::Cell| [cell.fgcolor(), cell.bgcolor()] != [vt100::Color::Default; 2];
    assert!(cells(&mut open(&daemon.console())).iter().any(is_coloured));
    let cells = cells(&mut open(daemon.console().env("NO_COLOR", "1")));
    assert!(!cells.iter().any(is_coloured));
    assert!(cells.iter().any(|cell| cell.contents() == ">" && cell.inverse()));
}

#[test]
fn ascii_writes_nothing_else() {
    let daemon = idle();
    assert!(open(daemon.console().arg("--ascii")).press("?").shows("Everywhere").output().is_ascii());
}

#[test]
fn escapes_in_a_request_or_an_error_are_seen_and_never_obeyed() {
    let nasty = "a\x1b[2J\x1b]0;title\x07\t\r\0\u{9b}\u{202e}z";
    let is_harmless = |text: &str| {
        !["a\x1b[2J", "\x1b]0;", "\x07", "\t", "\0", "\u{9b}", "\u{202e}"].iter().any(|bad| text.contains(bad))
    };
    let backend = Backend::start();
    backend.always(Reply::new(400).with_body("text/plain", nasty));
    let daemon = Daemon::start(Front::new(&backend, "async"));
    let id = daemon.broken(&daemon.request("POST", "/loans/1").body("text/plain", nasty).send().receipt()).id;

    let mut terminal = Terminal::run(&daemon.console(), (160, 50));
    terminal.shows("LIVE").press("4").shows("Its newest item").press("\r").shows("TRIES").press("\r").hides("TRIES");
    terminal.shows(r"a\u{1b}[2J\u{1b}]0;title\u{7}\t\r\u{0}\u{9b}\u{202e}z");
    assert!(is_harmless(&terminal.output()) && is_harmless(&daemon.log()));

    for words in ["status", "causes", "items list", &format!("items show {id}"), "items export", "try loan"] {
        for format in ["", "--json"] {
            let printed = daemon.command(format!("{words} {format}")).ok().stdout;
            assert!(is_harmless(&printed) && !printed.contains('\r'), "{words} {format}: {printed:?}");
        }
    }
    assert_eq!(daemon.command("items export").json()["request"]["body"], nasty);
}

#[test]
fn without_a_terminal_it_prints_one_frame_if_asked() {
    let daemon = idle();
    daemon.command("").says(2, "--once");
    let frame = daemon.command("--once --screen services --size 90x20").ok().stdout;
    assert!(frame.contains("loan  loans") && frame.contains("core"), "{frame}");
    assert!(!frame.contains('\x1b') && frame.lines().all(|line| line.chars().count() <= 90));
}
