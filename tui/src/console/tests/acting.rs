//! Changing things, and not changing them by mistake.

use raincheck_common::api::Role;
use raincheck_common::change::{Change, ItemAction};
use raincheck_common::data::Data;
use raincheck_common::item::{Cause, Status};
use raincheck_common::overview::WarningCode;
use raincheck_common::select::{Filter, Selection};

use super::Scene;
use super::incident::{self, OUTAGE};
use crate::console::message::{Event, Order, Query, Reply, Task};

const REQUEUE: ItemAction = ItemAction::Requeue { rate: None, force: false };

fn outage() -> Selection {
    let (queue, exact_cause) = (Some("invoices".into()), Some(OUTAGE.into()));
    Filter { queue, exact_cause, status: Some(Status::Broken), ..Filter::default() }.into()
}

fn prepare(action: ItemAction, selection: Selection) -> [Task; 1] {
    [Task::Prepare(Order { action, selections: vec![selection] })]
}

#[test]
fn a_cause_is_requeued_in_three_keys() {
    assert_eq!(Scene::new().press("4R").tasks(), prepare(REQUEUE, outage()));
    let tasks = Scene::new().press("4R").count(187).shows("Requeue 187 items?").press("y").tasks();
    assert_eq!(tasks, [Task::Start { jobs: vec![7], action: REQUEUE }]);
}

#[test]
fn a_warning_with_a_cause_can_be_requeued_where_it_stands() {
    assert_eq!(Scene::new().press("jjR").tasks(), prepare(REQUEUE, outage()));
    assert_eq!(Scene::new().press("R").shows("nothing here to requeue").tasks(), []);
}

#[test]
fn a_warning_of_retries_stands_for_the_retrying_items_and_not_the_broken() {
    let mut overview = incident::overview();
    overview.warnings[2].code = WarningCode::ItemsRetrying;
    let mut scene = Scene::of(overview, Role::Administrator, false);
    scene.press("jjR").count(31_904).shows("Status      scheduled").press("n\n").selects("31,904  retrying");
}

#[test]
fn the_default_is_no_and_other_keys_do_nothing() {
    let tasks = Scene::new().press("4D").count(187).press("DRj5 ").shows("Delete 187 items?").press("\n").tasks();
    assert_eq!(tasks, [Task::Discard(vec![7])]);
}

#[test]
fn a_yes_typed_before_the_count_does_not_count() {
    assert_eq!(Scene::new().press("4Dy").count(187).shows("Delete 187 items?").tasks(), []);
}

#[test]
fn a_count_that_nobody_awaits_is_let_go() {
    assert_eq!(Scene::new().press("4R⎋").count(187).hides("187 items").tasks(), [Task::Discard(vec![7])]);
}

#[test]
fn pasted_text_is_never_obeyed() {
    assert_eq!(Scene::new().press("3").send(Event::Paste("py".into())).hides("Pause").tasks(), []);
}

#[test]
fn a_requeue_can_be_paced_or_forced() {
    let mut scene = Scene::new();
    scene.press("4R").count(187).press("pfast\n").shows("not a rate").press("⎋p50/s\n").shows("187 items at 50/s?");
    let tasks = scene.press("f").count(190).shows("Forced").press("y").tasks();
    let action = ItemAction::Requeue { rate: "50/s".parse().ok(), force: true };
    assert_eq!(tasks, [Task::Discard(vec![7]), Task::Start { jobs: vec![7], action }]);
}

#[test]
fn marks_choose_the_targets() {
    let ids = Selection::Ids([497, 499].map(|number| incident::item(number).id).into());
    assert_eq!(Scene::new().press("6 j X").tasks(), prepare(ItemAction::Cancel, ids));
    assert_eq!(Scene::new().press("4\nAR").tasks(), prepare(REQUEUE, outage()));
    let tasks = Scene::new().press("4  R").count(100).shows("Requeue 200 items?").press("y").hides("marked").tasks();
    assert_eq!(tasks, [Task::Start { jobs: vec![7, 8], action: REQUEUE }]);
}

#[test]
fn too_many_causes_at_once_are_refused() {
    let cause = |number| Cause { cause: format!("cause {number}"), ..incident::causes().remove(0) };
    let many = Reply::Causes((0..33).map(cause).collect());
    let mut scene = Scene::new();
    assert_eq!(
        scene.press("4").send(Event::Answer(Query::Causes, Ok(many))).press("AR").shows("no more than 32").tasks(),
        []
    );
}

#[test]
fn marking_all_of_a_mixed_list_says_that_it_takes_the_broken() {
    Scene::new().press("6AD").count(250).shows("Status      broken");
}

#[test]
fn a_question_keeps_its_target_when_the_list_changes_behind_it() {
    let mut later = incident::overview();
    later.queues.remove(1);
    let tasks = Scene::new().press("3jp").send(Event::Overview(later.into())).press("y").tasks();
    assert_eq!(tasks, [Task::Change(Change::PauseQueue { name: "invoices".into() })]);
}

#[test]
fn each_key_asks_for_its_change() {
    let (agent, on) = (|| "process-service-queue".to_owned(), |node: &str| Some(node.to_owned()));
    let limit = |rate: &str, concurrency, reset| Change::LimitQueue {
        name: "connect".into(),
        rate: rate.parse().ok(),
        concurrency,
        reset,
    };
    for (keys, change) in [
        ("3Gp", Change::ResumeQueue { name: "reports".into() }),
        ("3l50/s 8\n", limit("50/s", Some(8), false)),
        ("3lreset\n", limit("", None, true)),
        ("2jX", Change::ClearPool { package: "pricing".into(), node: on("node-a") }),
        ("2\tX", Change::StopRequestor { id: "node-a/3".into() }),
        ("5js", Change::StopAgent { name: agent(), node: on("node-a") }),
        ("5jjs", Change::StartAgent { name: agent(), node: on("node-b") }),
        ("5r", Change::RunAgent { name: "nightly-sync".into(), node: on("node-a") }),
        ("5jjjs", Change::StopListener { name: "orders".into(), node: on("node-b") }),
        ("8L", Change::Reload),
        (":agents stop process-service-queue\n", Change::StopAgent { name: agent(), node: None }),
    ] {
        let mut scene = Scene::new();
        assert_eq!(scene.press(keys).tasks(), [], "{keys}");
        assert_eq!(scene.press("y").tasks(), [Task::Change(change)], "{keys}");
    }
}

#[test]
fn a_read_only_console_and_an_observer_change_nothing() {
    for (role, read_only) in [(Role::Administrator, true), (Role::Observer, false)] {
        for keys in ["4Ry", "4Dy", "6e", "3py", "5sy", "8Ly", ":reload\ny", ":items delete --status broken --yes\ny"] {
            let mut scene = Scene::of(incident::overview(), role, read_only);
            assert_eq!(scene.press(keys).shows("read-only").hides("requeue").tasks(), [], "{keys}");
        }
    }
}

#[test]
fn a_lost_daemon_takes_its_question_with_it_and_nothing_is_sent() {
    let mut scene = Scene::new();
    scene.press("4R").count(187).send(Event::Lost("gone".into())).shows("DISCONNECTED").shows(OUTAGE);
    scene.press("yRy").hides("187 items");
    let welcome = scene.state.welcome.clone();
    assert_eq!(scene.send(Event::Connected(welcome)).shows("LIVE").tasks(), []);
}

#[test]
fn an_edit_that_breaks_the_json_is_pointed_out() {
    let body = Ok(Some(Data(b"{\"total\":".into())));
    Scene::new().send(Event::Edited { id: incident::item(3).id, body }).shows("not valid JSON");
}

#[test]
fn an_edit_outlasts_a_lost_connection() {
    let (id, body) = (incident::item(3).id, Data(b"{\"total\":1}".into()));
    let mut scene = Scene::new();
    scene.send(Event::Edited { id: id.clone(), body: Ok(Some(body.clone())) }).send(Event::Lost("gone".into()));
    assert_eq!(scene.press("y").shows("Save the edited body?").tasks(), []);
    let welcome = scene.state.welcome.clone();
    assert_eq!(
        scene.send(Event::Connected(welcome)).press("y").tasks(),
        [Task::ReplaceBody { id, body, requeue: true }]
    );
}
