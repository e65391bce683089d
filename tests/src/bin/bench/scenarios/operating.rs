//! What an operator does, on a store of 1,000,000 items with 100,000 broken, beside one of 1,000.

use super::{commands, console, scale};
use crate::outcome::Figure;
use crate::scenario::{Bench, Scenario};
use crate::stage::Stage;
use crate::stock::Stock;

pub fn all() -> Vec<Scenario> {
    let [small, large] = [1000, 1_000_000].map(|items| Stock { items, tenths_broken: 1, tenths_waiting: 0 }.shared());
    let moved = Stock { items: 200_000, tenths_broken: 1, tenths_waiting: 0 }.shared();
    let look = |stage: &Stage, bench: &Bench| -> Vec<Figure> {
        [console::idle, console::tour, commands::each].iter().flat_map(|part| part(stage, bench)).collect()
    };
    let wide = |bench: &Bench| console::idle(&scale::wide().stage(bench), bench);
    vec![
        Scenario::new("small", "Idling, each screen and each command, with 1,000 items", small.with(look)).unlisted(),
        Scenario::new("wide-idle", "Idling with 1,000 services on 100 queues", wide).against("small"),
        Scenario::new("idle", "Nothing happens", large.with(console::idle)).against("small"),
        Scenario::new("screens", "Each screen, from key to frame", large.with(console::tour)).against("small"),
        Scenario::new("commands", "Each command", large.with(commands::each)).against("small"),
        Scenario::new("million", "`async`, on 1,000,000 items", large.with(|stage, _| stage.flow())).against("async"),
        Scenario::new("watched", "The same with five consoles open", large.with(console::watched)).against("million"),
        Scenario::new("requeue", "100,000 at once, beside live traffic", large.with(commands::requeue)),
        Scenario::new("transfer", "Export, cancel, delete and import of 20,000", moved.with(commands::transfer)),
    ]
}
