//! Every scenario, by topic. To add one, add it to its topic's list.

mod access;
mod commands;
mod console;
mod keys;
mod messages;
mod modes;
mod operating;
mod rules;
mod scale;
mod soap;
mod store;
mod workers;

use crate::scenario::Scenario;

pub fn all() -> Vec<Scenario> {
    let topics = [
        ("modes", modes::all()),
        ("scale", scale::all()),
        ("rules", rules::all()),
        ("keys", keys::all()),
        ("soap", soap::all()),
        ("messages", messages::all()),
        ("access", access::all()),
        ("workers", workers::all()),
        ("operating", operating::all()),
        ("store", store::all()),
    ];
    let name = |(topic, all): (_, Vec<_>)| all.into_iter().map(move |each| Scenario { topic, ..each });
    topics.into_iter().flat_map(name).collect()
}
