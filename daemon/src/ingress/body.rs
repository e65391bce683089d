//! Reading a request's body: whole and within its limits, or as a stream.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http::header::CONTENT_ENCODING;
use http::{HeaderMap, StatusCode};
use http_body_util::BodyExt;
use hyper::body::{Body, Frame, Incoming, SizeHint};
use tokio::runtime::Handle;
use tokio::time::{Instant, sleep, timeout};

use crate::limits::{Overload, REQUESTS, SMALL};
use crate::model::{self, Frames, Message, parsed_bytes};
use crate::net::{SHORT_BODY, SHORT_PAUSE};
use crate::offload;
use crate::service::Problem;

/// How far a sender may fall behind [`SLOWEST`]. Being ahead earns no more than this.
const SLACK: Duration = Duration::from_secs(30);
/// In bytes a second.
const SLOWEST: u32 = 4096;
/// A burst is waited out; for longer than this, the caller had better go elsewhere.
const WAIT_FOR_ROOM: Duration = Duration::from_secs(5);
/// How long a body that nobody wants any more is read and dropped.
const LINGER: Duration = Duration::from_secs(5);

pub fn too_large(limit: usize) -> Problem {
    Problem::new(StatusCode::PAYLOAD_TOO_LARGE, format!("the body is over the limit of {limit} bytes"))
}

pub async fn read<B>(body: B, headers: &HeaderMap, limit: usize) -> Result<Bytes, Problem>
where
    B: Body<Data = Bytes, Error: std::fmt::Display> + Unpin,
{
    let announced = usize::try_from(body.size_hint().lower()).ok().filter(|size| *size <= limit);
    // A copy, so that a body that waits does not pin the connection's read buffer.
    let mut buffer = REQUESTS.buffer(announced.ok_or_else(|| too_large(limit))?);
    let mut sender = Sender { body, limit, received: 0, slack: SLACK };
    while let Some(data) = sender.next().await? {
        if buffer.push(&data, WAIT_FOR_ROOM).await.is_err() {
            drop((buffer, data));
            // Closing on a caller who is still sending would reset the connection before they had read why.
            while sender.next().await?.is_some() {}
            return Err(no_room());
        }
    }
    if parsed_bytes() > REQUESTS.size() && (buffer.filled() > SMALL || headers.contains_key(CONTENT_ENCODING)) {
        Box::pin(memory_to_parse(Instant::now() + WAIT_FOR_ROOM)).await?;
    }
    Ok(buffer.finish())
}

pub fn is_short(body: &Incoming) -> bool {
    body.size_hint().exact().is_some_and(|size| size <= SHORT_BODY as u64)
}

/// The start of a body, and the rest as a stream. A short one of unknown length is all start, so that a backend which
/// takes no chunks gets its length.
pub async fn stream(body: Incoming) -> Result<model::Body, Problem> {
    let is_measured = body.size_hint().exact().is_some();
    let (mut sender, mut start) = (Sender { body, limit: usize::MAX, received: 0, slack: SLACK }, Vec::new());
    while !is_measured && start.len() <= SHORT_BODY {
        let Ok(data) = timeout(if start.is_empty() { Duration::MAX } else { SHORT_PAUSE }, sender.next()).await else {
            break;
        };
        let Some(data) = data? else { return Ok(start.into()) };
        start.extend(data);
    }
    Ok(model::Body::streaming(start.into(), Frames::new(Rest(Some(sender.body)))))
}

/// If it is dropped before its end, as when a backend refuses it early, the caller may go on sending for a while.
/// Closing on a caller who is still sending would reset the connection before they had read why.
struct Rest(Option<Incoming>);

impl Body for Rest {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let Some(body) = &mut self.0 else { return Poll::Ready(None) };
        let frame = ready!(Pin::new(body).poll_frame(context));
        self.0.take_if(|_| !matches!(frame, Some(Ok(_))));
        Poll::Ready(frame.map(|frame| frame.map_err(io::Error::other)))
    }

    fn size_hint(&self) -> SizeHint {
        self.0.as_ref().map_or(SizeHint::with_exact(0), Incoming::size_hint)
    }
}

impl Drop for Rest {
    fn drop(&mut self) {
        if let Some((mut body, thread)) =
            self.0.take().filter(|body| !body.is_end_stream()).zip(Handle::try_current().ok())
        {
            thread.spawn(timeout(LINGER, async move { while let Some(Ok(_)) = body.frame().await {} }));
        }
    }
}

/// Waits for a core for costly work on a message and, if it is long and has yet to be parsed, for memory. Those ahead of it
/// in the line for a core may have used up the memory that there was when it arrived.
pub async fn room_to_work_on(message: &Message) -> Result<(), Problem> {
    let mut deadline = None;
    loop {
        offload::room().await;
        if parsed_bytes() <= REQUESTS.size() || message.is_parsed() || !message.is_costly_to_read() {
            return Ok(());
        }
        memory_to_parse(*deadline.get_or_insert_with(|| Instant::now() + WAIT_FOR_ROOM)).await?;
    }
}

/// Parsing cannot wait, and is many times the size of what it reads. So what may yet be parsed waits here.
async fn memory_to_parse(deadline: Instant) -> Result<(), Problem> {
    while parsed_bytes() > REQUESTS.size() {
        if Instant::now() >= deadline {
            return Err(no_room());
        }
        sleep(Duration::from_millis(20)).await;
    }
    Ok(())
}

fn no_room() -> Problem {
    Overload::RequestMemory.note();
    Problem::unavailable("there is no memory to spare for a body this long just now; send the request again")
}

struct Sender<B> {
    body: B,
    limit: usize,
    received: usize,
    slack: Duration,
}

impl<B: Body<Data = Bytes, Error: std::fmt::Display> + Unpin> Sender<B> {
    async fn next(&mut self) -> Result<Option<Bytes>, Problem> {
        if self.body.is_end_stream() {
            return Ok(None);
        }
        let too_slow = |_| {
            let text = format!("the body stopped coming, or came at under {SLOWEST} bytes a second");
            Problem::new(StatusCode::REQUEST_TIMEOUT, text)
        };
        let deadline = Instant::now() + self.slack;
        let frame = tokio::time::timeout_at(deadline, self.body.frame()).await.map_err(too_slow)?.transpose();
        let frame =
            frame.map_err(|cause| Problem::new(StatusCode::BAD_REQUEST, format!("the body is incomplete: {cause}")))?;
        let Some(data) = frame.map(|frame| frame.into_data().unwrap_or_default()) else { return Ok(None) };
        self.received += data.len();
        if self.received > self.limit {
            return Err(too_large(self.limit));
        }
        if !self.body.is_end_stream() {
            let earned = Duration::from_secs(data.len() as u64) / SLOWEST;
            self.slack = (deadline.saturating_duration_since(Instant::now()) + earned).min(SLACK);
        }
        Ok(Some(data))
    }
}

#[tokio::test(start_paused = true)]
async fn a_trickle_is_cut_off_and_a_slow_link_is_not() {
    use futures::StreamExt;
    let send = async |bytes_a_second: usize| {
        let frames = futures::stream::iter(0..100).then(|_| async move {
            sleep(Duration::from_secs(1)).await;
            Ok::<_, String>(Frame::data(Bytes::from(vec![0; bytes_a_second])))
        });
        let body = http_body_util::StreamBody::new(Box::pin(frames));
        read(body, &HeaderMap::new(), usize::MAX).await.map(|body| body.len()).map_err(|problem| problem.status)
    };
    assert_eq!(send(5000).await, Ok(500_000));
    assert_eq!(send(100).await, Err(StatusCode::REQUEST_TIMEOUT));
}
