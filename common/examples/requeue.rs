//! Requeues the broken items whose cause contains some text.
//!
//! ```text
//! cargo run --example requeue -- raincheck.sock "HTTP 503"
//! ```

use std::error::Error;
use std::time::Duration;

use raincheck_common::change::{ItemAction, JobState, JobVerb};
use raincheck_common::client::{Address, Client, answer, within};
use raincheck_common::select::Filter;

const PATIENCE: Duration = Duration::from_secs(30);

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let mut arguments = std::env::args().skip(1);
    let (socket, cause) = arguments.next().zip(arguments.next()).ok_or("usage: requeue SOCKET CAUSE")?;
    let rpc = Client::connect(&Address::Socket(socket.into())).await?.rpc;

    // Preparing fixes the items and changes nothing, so this is the place to ask, or to refuse a surprising number.
    let filter = Filter { cause: Some(cause), ..Filter::default() };
    let action = ItemAction::Requeue { rate: None, force: false };
    let prepared = answer(rpc.prepare(within(PATIENCE), action, filter.into()).await)?;

    let mut job = answer(rpc.job(within(PATIENCE), prepared.id, JobVerb::Start { rate: None }).await)?;
    while job.state == JobState::Running {
        job = answer(rpc.job(within(PATIENCE), job.id, JobVerb::Watch).await)?;
    }
    println!("requeued {} of {}", job.done, job.total);
    job.error.map_or(Ok(()), |error| Err(error.into()))
}
