//! Sessions: a clipboard that a cookie names, used by one request at a time.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use http::header::COOKIE;
use http::{HeaderMap, HeaderValue, StatusCode};
use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;
use tokio::time::Instant;

use crate::config;
use crate::model::{Clipboard, Digest, Name};
use crate::net::secret_header;

type Token = [u8; 16];

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum SessionError {
    #[error("the session belongs to another caller")]
    NotYours,
    #[error("the session is busy with another request")]
    Busy,
    #[error("there are too many sessions")]
    TooMany,
    #[error("the session's clipboard would be over max_session_size, so it was left as it was")]
    TooLarge,
}

impl SessionError {
    pub fn status(&self) -> StatusCode {
        match self {
            Self::NotYours => StatusCode::FORBIDDEN,
            Self::Busy | Self::TooMany => StatusCode::SERVICE_UNAVAILABLE,
            Self::TooLarge => StatusCode::INSUFFICIENT_STORAGE,
        }
    }
}

pub struct Sessions {
    /// `raincheck-PACKAGE=`.
    prefix: String,
    all: Mutex<HashMap<Token, Entry>>,
}

#[derive(Clone)]
struct Entry {
    owner: Option<Digest>,
    contents: Arc<tokio::sync::Mutex<Contents>>,
}

struct Contents {
    clipboard: Clipboard,
    used_at: Instant,
    has_ended: bool,
}

impl Contents {
    fn is_live(&self, timeout: Duration) -> bool {
        !self.has_ended && self.used_at.elapsed() < timeout
    }
}

impl Entry {
    fn is_live(&self, timeout: Duration) -> bool {
        self.contents.try_lock().map_or(true, |contents| contents.is_live(timeout))
    }
}

impl Sessions {
    pub fn new(package: &Name) -> Self {
        Self { prefix: format!("raincheck-{package}="), all: Mutex::default() }
    }

    pub fn count(&self) -> usize {
        self.all.lock().len()
    }

    pub fn expire(&self, config: &config::Package) {
        self.all.lock().retain(|_, entry| config.stateful && entry.is_live(config.session_timeout.0));
    }

    pub async fn open(
        self: &Arc<Self>,
        config: &config::Package,
        headers: &mut HeaderMap,
        owner: Option<Digest>,
        tls: bool,
    ) -> Result<Session, SessionError> {
        let max_size = config.max_session_size.0;
        let session =
            |token, contents, is_new| Session { sessions: self.clone(), token, contents, is_new, tls, max_size };
        let named = self.take_cookie(headers).and_then(|token| Some((token, self.all.lock().get(&token)?.clone())));
        if let Some((token, entry)) = named.filter(|(_, entry)| entry.is_live(config.session_timeout.0)) {
            if entry.owner != owner {
                return Err(SessionError::NotYours);
            }
            let turn = tokio::time::timeout(config.max_wait().unwrap_or(Duration::MAX), entry.contents.lock_owned());
            let contents = turn.await.map_err(|_| SessionError::Busy)?;
            if !contents.has_ended {
                return Ok(session(token, contents, false));
            }
        }

        // Room is taken now, so that no request finds out after its work is done that there is none. The token is
        // always a new one: a caller cannot choose the name of a session.
        let contents = Contents { clipboard: Clipboard::new(), used_at: Instant::now(), has_ended: false };
        let (token, contents) = (rand::random(), Arc::new(tokio::sync::Mutex::new(contents)));
        let held = contents.clone().lock_owned().await;
        let mut all = self.all.lock();
        if all.len() >= config.max_sessions.get() {
            return Err(SessionError::TooMany);
        }
        all.insert(token, Entry { owner, contents });
        Ok(session(token, held, true))
    }

    /// Leaves the other cookies for the backend.
    fn take_cookie(&self, headers: &mut HeaderMap) -> Option<Token> {
        let cookies = headers.get_all(COOKIE).iter().flat_map(|list| list.as_bytes().split(|byte| *byte == b';'));
        let cookies = cookies.map(<[u8]>::trim_ascii).filter(|cookie| !cookie.is_empty());
        let (ours, others): (Vec<_>, Vec<_>) = cookies.partition(|cookie| cookie.starts_with(self.prefix.as_bytes()));
        let token = hex::FromHex::from_hex(&ours.first()?[self.prefix.len()..]).ok();
        match HeaderValue::from_bytes(&others.join(&b"; "[..])) {
            Ok(rest) if !rest.is_empty() => headers.insert(COOKIE, rest),
            _ => headers.remove(COOKIE),
        };
        token
    }
}

/// One request's hold on a session. Dropping it leaves the session as it was.
pub struct Session {
    sessions: Arc<Sessions>,
    token: Token,
    contents: OwnedMutexGuard<Contents>,
    /// Its caller has not been given the cookie.
    is_new: bool,
    tls: bool,
    max_size: usize,
}

impl Session {
    pub fn clipboard(&self) -> &Clipboard {
        &self.contents.clipboard
    }

    /// A name for it that gives no access to it, unless this request has just started it.
    pub fn resumed(&self) -> Option<Digest> {
        (!self.is_new).then(|| crate::model::digest([&self.token[..]]))
    }

    /// Keeps `clipboard`, if there is one, or ends the session. Gives the `Set-Cookie` header, if one is needed.
    pub fn finish(mut self, clipboard: Option<Clipboard>, end: bool) -> Result<Option<HeaderValue>, SessionError> {
        if end {
            self.contents.has_ended = true;
            return Ok(self.cookie("; Max-Age=0"));
        }
        if let Some(clipboard) = clipboard {
            if !serde_json::to_vec(&clipboard).is_ok_and(|json| json.len() <= self.max_size) {
                return Err(SessionError::TooLarge);
            }
            self.contents.clipboard = clipboard;
        }
        Ok(if std::mem::take(&mut self.is_new) { self.cookie(&hex::encode(self.token)) } else { None })
    }

    fn cookie(&self, value: &str) -> Option<HeaderValue> {
        let secure = if self.tls { "; Secure" } else { "" };
        secret_header(&format!("{}{value}; Path=/; HttpOnly; SameSite=Lax{secure}", self.sessions.prefix))
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.contents.used_at = Instant::now();
        if self.is_new || self.contents.has_ended {
            self.sessions.all.lock().remove(&self.token);
        }
    }
}
