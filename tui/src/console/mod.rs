//! The console.
//!
//! [`state`] turns each event into a new state and a list of effects, and does no I/O. [`view`] draws a state. [`link`]
//! makes every call in a task of its own, so no key ever waits for the daemon. This file is the loop that joins them.

mod editor;
mod keys;
mod link;
mod message;
mod pane;
mod state;
mod terminal;
#[cfg(test)]
mod tests;
mod view;

use std::collections::VecDeque;
use std::io::{self, IsTerminal};
use std::ops::ControlFlow;
use std::time::Duration;

use chrono::Utc;
use raincheck_common::client::{Address, Client};
use tokio::time::{Instant, sleep, sleep_until};

use self::link::Link;
use self::message::{Effect, Event};
use self::state::State;
use self::terminal::{Stop, Terminal};
use self::view::Look;
use crate::calls;
use crate::cli::{self, usage};
use crate::commands::Output;

/// The longest that a frame waits for the answer that a key has asked for, so that the two are drawn as one.
const GATHER: Duration = Duration::from_millis(12);
/// The least time between frames, so that a burst of keys is not drawn one by one.
const REST: Duration = Duration::from_millis(2);
/// With no daemon to send anything, the age of the picture still has to move.
const TICK: Duration = Duration::from_secs(1);

pub async fn run(address: Address, options: &cli::Console) -> anyhow::Result<()> {
    let client = Client::connect(&address).await?;
    let overview = calls::overview(&client).await?;
    let state = State::new(client.welcome.clone(), overview, options.screen.unwrap_or_default(), options.read_only);
    let colour = std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    let look = Look { ascii: options.ascii, colour, interactive: !options.once };
    if options.once {
        return once(&client, state, look, options.size.unwrap_or((120, 40))).await;
    }
    if !(io::stdin().is_terminal() && io::stdout().is_terminal()) {
        return Err(usage("the console needs a terminal; `raincheck --once` prints one frame without"));
    }
    let mut stop = Stop::listen()?;
    let mut terminal = Terminal::open()?;
    tokio::select! {
        ended = interact(&mut terminal, Link::new(address, client), state, look) => ended,
        () = stop.asked() => Ok(()),
    }
}

async fn interact(terminal: &mut Terminal, mut link: Link, mut state: State, look: Look) -> anyhow::Result<()> {
    // Set while the screen is behind the state.
    let mut draw_by = Some(Instant::now() + GATHER);
    let mut rested_at = Instant::now();
    loop {
        link.keep_asking(state.queries());
        // Events that are already here come before a frame, unless that is overdue.
        let event = tokio::select! {
            biased;
            () = sleep_until(draw_by.unwrap_or_else(Instant::now)), if draw_by.is_some() => None,
            event = terminal.next_event() => Some(event?),
            event = link.next_event() => Some(event),
            () = sleep(TICK), if state.lost.is_some() => Some(Event::Tick),
            () = sleep_until(rested_at), if draw_by.is_some() && !state.is_awaiting() => None,
        };
        let Some(event) = event else {
            terminal.draw(|frame| view::draw(frame, &state, look))?;
            (draw_by, rested_at) = (None, Instant::now() + REST);
            continue;
        };
        if handle(event, &mut state, terminal, &mut link).await?.is_break() {
            return Ok(());
        }
        draw_by.get_or_insert(Instant::now() + GATHER);
    }
}

/// Applies an event, and carries out its effects.
async fn handle(
    event: Event,
    state: &mut State,
    terminal: &mut Terminal,
    link: &mut Link,
) -> anyhow::Result<ControlFlow<()>> {
    let mut effects = VecDeque::from(state.update(event, Utc::now()));
    while let Some(effect) = effects.pop_front() {
        match effect {
            Effect::Quit => return Ok(ControlFlow::Break(())),
            Effect::Run(task) => link.run(task),
            Effect::Refresh => link.refresh(),
            Effect::Copy(text) => terminal.copy(&text)?,
            Effect::Redraw => terminal.wipe()?,
            Effect::Suspend => terminal.lend(async { terminal::suspend() }).await??,
            Effect::Edit { id, body } => {
                let body = terminal.lend(editor::edit(&body)).await?.map_err(|error| format!("{error:#}"));
                effects.extend(state.update(Event::Edited { id, body }, Utc::now()));
            }
        }
    }
    Ok(ControlFlow::Continue(()))
}

async fn once(client: &Client, mut state: State, look: Look, size: (u16, u16)) -> anyhow::Result<()> {
    // A preview is asked for only once its list has come.
    while let Some(query) = state.unanswered() {
        let reply = link::ask(client, &query).await?;
        state.update(Event::Answer(query, Ok(reply)), Utc::now());
    }
    let mut out = Output::new(false);
    out.line(view::as_text(&state, look, size).trim_end())?;
    Ok(out.finish()?)
}
