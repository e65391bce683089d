//! Finding things.

use raincheck_common::item::Status;

use super::{Scene, incident};
use crate::console::keys::Key;
use crate::console::message::{Effect, Event, Query};

#[test]
fn enter_leads_from_each_warning_to_its_cause_and_esc_leads_back() {
    let mut scene = Scene::new();
    scene.press("\n").shows("─ Queues").selects("invoices");
    scene.press("⎋j\n").shows("─ Requestors").selects("pricing");
    scene.press("⎋j\n").shows("by cause").selects("187  broken");
    scene.press("\n\n").shows("Time line").press("⎋⎋⎋").selects("187 broken since");
}

#[test]
fn the_selection_stays_on_its_row_when_rows_move() {
    let mut overview = incident::overview();
    overview.queues.rotate_left(1);
    Scene::new().press("3j").send(Event::Overview(overview.into())).selects("invoices").press("j").selects("reports");
}

#[test]
fn a_column_stays_when_its_last_value_goes() {
    let mut overview = incident::overview();
    overview.queues[0].drain_seconds = None;
    Scene { size: (160, 50), ..Scene::new() }.press("3").send(Event::Overview(overview.into())).shows("DRAINS IN");
}

#[test]
fn tables_filter_and_sort() {
    let mut scene = Scene::new();
    scene.press("3/paused").selects("reports").hides("invoices").press("\n⎋").shows("invoices");
    scene
        .press(">>>g")
        .shows("SCHEDULED↓")
        .selects("invoices")
        .press("-g")
        .selects("connect")
        .press("j")
        .selects("reports");
}

#[test]
fn the_list_follows_new_items_until_it_is_touched() {
    let mut scene = Scene::new();
    scene.press("6").selects("00499").items.insert(0, incident::item(500));
    scene.poll().selects("00500").press("j").items.insert(0, incident::item(501));
    scene.poll().selects("00499").hides("00501").press("g").poll().selects("00501");
}

#[test]
fn held_rows_are_updated_in_place_and_deleted_ones_go() {
    let mut scene = Scene::new();
    scene.press("6j").selects("broken").items[1].status = Status::Running;
    scene.poll().selects("00498  running").items.remove(1);
    scene.poll().hides("00498").selects("00497");
}

#[test]
fn older_items_are_fetched_as_the_cursor_nears_them() {
    let mut scene = Scene::new();
    scene.press("6").shows("of 200+").press("G").shows("of 400+").press("GG").selects("00000").shows("of 500 ");
}

#[test]
fn items_sort_oldest_or_newest_first_and_a_search_keeps_the_order() {
    let mut scene = Scene::new();
    scene.press("6j-").shows("oldest first").selects("00000").press("GGG").selects("00499");
    scene.press("/account\n").shows("oldest first").selects("00002").press(">").hides("oldest first").selects("00498");
    scene.press(":items list --oldest-first\n").selects("00000");
}

#[test]
fn a_frame_waits_only_while_an_answer_is_on_its_way() {
    let awaits = |before: &str, key| {
        let mut scene = Scene::new();
        scene.press(before).state.update(Event::Key(Key::Char(key)), incident::now());
        scene.state.is_awaiting()
    };
    assert_eq!([awaits("", '3'), awaits("3", 'j'), awaits("6j", '/'), awaits("6/", 'a')], [false; 4]);
    assert_eq!([awaits("", '6'), awaits("6", 'j'), awaits("4", 'R')], [true; 3]);
}

#[test]
fn a_long_item_scrolls_under_its_id() {
    let title = format!("─ Item {} ─", incident::item(499).id);
    Scene::new().press("6\n").hides("</error>").press("G").shows("</error>").shows(&title).press("k").hides("</error>");
}

#[test]
fn a_search_tries_an_id_then_a_key_then_text() {
    let id = incident::item(42).id;
    Scene::new().press(&format!("6/{id}\n")).shows("by ID").selects("00042");
    Scene::new().press("6/INV-42\n").shows("key INV-42").selects("00042");
    Scene::new().press("6/status:BROKEN account 42\n").shows("text account 42 › status broken").selects("00426");
    Scene::new().press("6/nowhere\n").shows("Nothing matches").press("⎋").selects("00499");
    Scene::new().press("6/status:bent\n").shows("Invalid value 'bent'");
}

#[test]
fn a_search_inside_a_cause_stays_inside_it() {
    Scene::new().press("4\n/account\n").shows("Nothing matches");
    Scene::new().press("4j\n/account\n").selects("00498");
}

#[test]
fn a_search_is_not_repeated_and_esc_cancels_it() {
    let mut scene = Scene::new();
    let is_listing = |scene: &Scene| scene.state.queries().iter().any(|query| matches!(query, Query::Items { .. }));
    assert!(!is_listing(scene.press("6/account\n")));
    assert!(is_listing(scene.press("⎋")));
}

#[test]
fn a_frozen_picture_stays_but_can_be_browsed() {
    let mut later = incident::overview();
    later.queues.clear();
    let mut scene = Scene::new();
    scene.press("3z").send(Event::Overview(later.clone().into())).shows("FROZEN").shows("invoices");
    assert_eq!(scene.press("4").shows("187").state.queries(), []);
    scene.press("3z").send(Event::Overview(later.into())).shows("LIVE").hides("invoices");
}

#[test]
fn a_query_that_fails_says_so_until_it_works() {
    let mut scene = Scene::new();
    scene.press("4").send(Event::Answer(Query::Causes, Err("the store is down".into())));
    scene.shows("187").shows("may be out of date: the store is down").poll().hides("out of date");
}

#[test]
fn counts_that_the_store_cannot_renew_show_their_age() {
    let mut overview = incident::overview();
    overview.store.stale_since = Some(overview.at - chrono::TimeDelta::minutes(3));
    let mut scene = Scene::new();
    scene.press("3").send(Event::Overview(overview.into())).shows("These figures are 3m old").shows("invoices");
    scene.send(Event::Overview(incident::overview().into())).hides("These figures");
}

#[test]
fn the_command_line_goes_to_screens_and_completes() {
    let mut scene = Scene::new();
    scene.press(":br\n").shows("by cause").press(":connectors\n").selects("core");
    scene.press(":items list --status scheduled\n").selects("00497");
    scene.press(":qu\tpa\tin\t").shows(":queues pause invoices");
    scene.press("⎋:queues paws\n").shows("Unrecognized subcommand 'paws'");
}

#[test]
fn copy_takes_the_whole_id() {
    assert_eq!(Scene::new().press("6c").effects, [Effect::Copy(incident::item(499).id)]);
}
