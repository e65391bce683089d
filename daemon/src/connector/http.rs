//! Calls over HTTP and HTTPS, with the connector's headers, credentials and signature.

use std::time::Duration;

use anyhow::Context;
use http::header::AUTHORIZATION;
use http::{HeaderName, HeaderValue, StatusCode};

use super::token::Tokens;
use super::{Outbound, Returned};
use crate::config::{self, ConnectorAuth};
use crate::model::{Failure, Spelling, is_credential};
use crate::net::signature::Signer;
use crate::net::{Client, Deadline, Exchange, basic_credentials, secret_header};

pub struct Transport {
    client: Client,
    timeout: Duration,
    max_body: usize,
    headers: Vec<(HeaderName, HeaderValue)>,
    spelling: Spelling,
    tokens: Option<Tokens>,
    signer: Option<Signer>,
}

impl Transport {
    pub fn new(config: &config::Connector, max_body: usize) -> anyhow::Result<Self> {
        let client = Client::new(config.url.as_ref().context("it has no URL")?, &config.tls)?;
        let (credentials, tokens) = match &config.auth {
            None => (client.url_credentials(), None),
            Some(ConnectorAuth::Basic { user, password }) => {
                (Some(basic_credentials(user.expose().as_bytes(), password.expose().as_bytes())), None)
            }
            Some(ConnectorAuth::Bearer { token }) => {
                let header = secret_header(&format!("Bearer {}", token.expose()));
                (Some(header.context("the bearer token holds a control character")?), None)
            }
            Some(ConnectorAuth::Oauth2(grant)) => (None, Some(Tokens::new(grant, &config.tls)?)),
        };
        let headers = config.headers.0.iter().map(|(name, value)| (name.clone(), value.0.clone()));
        Ok(Self {
            client,
            timeout: config.timeout.0,
            max_body,
            headers: headers.chain(credentials.map(|value| (AUTHORIZATION, value))).collect(),
            spelling: config.headers.1.clone(),
            tokens,
            signer: config.sign.as_ref().map(Signer::new).transpose()?,
        })
    }

    pub fn credentials(&self) -> Vec<HeaderValue> {
        let secret = self.headers.iter().filter(|(name, value)| value.is_sensitive() || is_credential(name));
        secret.map(|(_, value)| value.clone()).collect()
    }

    pub async fn send(&self, mut call: Outbound<'_>) -> Result<Returned, Failure> {
        let deadline = Deadline::after(self.timeout);
        let message = &mut call.message;
        for (name, value) in &self.headers {
            message.headers.insert(name, value.clone());
        }
        message.spelling.update(&self.spelling);
        if let Some(signer) = &self.signer {
            signer.sign(&mut message.headers, call.message_id, &message.body, chrono::Utc::now().timestamp());
        }
        if let Some(tokens) = &self.tokens {
            return Box::pin(self.send_with_token(tokens, &call, deadline)).await;
        }
        // Boxed, or each of the ten futures above this one would copy its room as it starts.
        Box::pin(self.client.send(self.exchange(call)?, deadline)).await.map(Returned::from)
    }

    fn exchange(&self, call: Outbound<'_>) -> Result<Exchange, Failure> {
        let Outbound { method, path, query, message, connection, reading, .. } = call;
        let (method, target) = (method.clone(), self.client.target(path, query)?);
        Ok(Exchange { method, target, message, connection, reading, max_body: self.max_body })
    }

    /// A 401 may only mean that the token was revoked, so the call is made once more if there is a newer one.
    async fn send_with_token(
        &self,
        tokens: &Tokens,
        call: &Outbound<'_>,
        deadline: Deadline,
    ) -> Result<Returned, Failure> {
        let send = async |token: &HeaderValue| {
            let mut message = call.message.clone();
            message.headers.insert(AUTHORIZATION, token.clone());
            let reply = self.client.send(self.exchange(Outbound { message, ..*call })?, deadline).await?;
            Ok(Returned { reply, token: Some(token.clone()) })
        };
        let token = tokens.get(None, deadline).await?;
        let returned = send(&token).await?;
        if returned.reply.status != StatusCode::UNAUTHORIZED {
            return Ok(returned);
        }
        let renewed = tokens.get(Some(&token), deadline).await?;
        if renewed == token { Ok(returned) } else { send(&renewed).await }
    }
}
