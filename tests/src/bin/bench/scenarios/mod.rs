//! Every scenario, by topic. To add one, add it to its topic's list.

mod console;
mod messages;
mod modes;
mod store;

use crate::scenario::Scenario;

pub fn all() -> Vec<Scenario> {
    let topics = [("modes", modes::all()), ("store", store::all()), ("messages", messages::all())];
    let name = |(topic, all): (_, Vec<_>)| all.into_iter().map(move |each| Scenario { topic, ..each });
    topics.into_iter().flat_map(name).collect()
}
