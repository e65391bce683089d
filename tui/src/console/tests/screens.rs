//! What each screen looks like. After a change, look over the new pictures with `cargo insta review`.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use raincheck_common::api::Role;
use raincheck_common::overview::Overview;
use raincheck_common::text::is_unsafe;
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::Color;

use super::{LOOK, Scene, incident};
use crate::console::message::Event;
use crate::console::view::{self, Look};

const TOUR: [(&str, &str); 11] = [
    ("overview", "1"),
    ("pools", "2"),
    ("queues", "3j"),
    ("broken", "4"),
    ("agents", "5"),
    ("items", "6"),
    ("services", "7"),
    ("audit", "8"),
    ("cause", "4\n  "),
    ("item", "4\n\n"),
    ("help", "4?"),
];

#[test]
fn each_screen_at_two_sizes() {
    for (name, keys) in TOUR {
        for size in [(80, 24), (160, 50)] {
            let text = Scene { size, ..Scene::new() }.press(keys).text();
            insta::assert_snapshot!(format!("{name}_{}x{}", size.0, size.1), text);
        }
    }
}

#[test]
fn question() {
    insta::assert_snapshot!(Scene::new().press("4R").count(187).text());
}

#[test]
fn disconnected() {
    insta::assert_snapshot!(Scene::new().press("3").send(Event::Lost("no daemon answers".into())).text());
}

#[test]
fn a_healthy_daemon_says_so() {
    let overview = Overview { warnings: Vec::new(), ..incident::overview() };
    Scene::of(overview, Role::Administrator, false).shows("All is well").hides("WARN").selects("connect");
}

#[test]
fn ascii_and_no_colour_hold_in_every_cell() {
    for (name, keys) in TOUR {
        let mut buffer = Buffer::empty(Rect::new(0, 0, 160, 50));
        view::render(&mut buffer, &Scene::new().press(keys).state, Look { ascii: true, colour: false, ..LOOK });
        for cell in &buffer.content {
            assert!(cell.symbol().is_ascii() && (cell.fg, cell.bg) == (Color::Reset, Color::Reset), "{name}");
            assert!(
                cell.symbol() != "?" || cell.modifier.contains(ratatui::style::Modifier::BOLD) || name == "help",
                "{name}"
            );
        }
    }
}

#[test]
fn escapes_in_data_are_shown_and_not_obeyed() {
    let nasty = "\x1b[2J\x1b]0;x\x07\t\r\0\u{202e}";
    let mut overview = incident::overview();
    (overview.node, overview.queues[0].name, overview.warnings[0].text) = (nasty.into(), nasty.into(), nasty.into());
    let mut scene = Scene { size: (160, 50), ..Scene::of(overview, Role::Administrator, false) };
    scene.items[0].error = Some(nasty.into());
    for keys in ["1", "3", "p", "⎋i", "⎋\n", "6", "\n"] {
        let text = scene.press(keys).text();
        assert!(text.matches(r"\u{1b}[2J").count() > 1 && !text.replace('\n', "").contains(is_unsafe), "{text}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn any_keys_at_any_size(
        size in prop_oneof![(0u16..8, 0u16..8), (0u16..170, 0u16..45)],
        keys in "[1-8jkgG\n\t⎋ A<>/:?izcCEXDRplsré-]{0,24}",
    ) {
        let mut scene = Scene { size, ..Scene::new() };
        scene.items.truncate(12);
        scene.press(&keys).poll();
    }
}
