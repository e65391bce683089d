//! `[broker.N]`, `service.amqp`, and the connectors that carry replies.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;

use super::{ClientTls, Config, Connector, Secret, Url};
use crate::model::Name;

/// A message broker that speaks AMQP 1.0.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Broker {
    /// `amqp://` or `amqps://`, with a user and a password if they are not given beside it.
    pub url: Url,
    pub user: Option<Secret>,
    pub password: Option<Secret>,
    /// The host to ask the broker for, if not the URL's. RabbitMQ takes `vhost:NAME`.
    pub hostname: Option<String>,
    #[serde(default)]
    pub tls: ClientTls,
}

/// Where a service's messages come from.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Listener {
    pub broker: Name,
    pub address: String,
    /// For messages that name no reply-to address of their own.
    pub reply_to: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum MessageFormat {
    Bytes,
    Text,
}

/// The connector that carries a listener's replies. It has no address, since each reply has its own.
pub fn reply_connector(service: &str) -> Name {
    format!("{service}.replies").into()
}

/// Adds the reply connectors, and gives each message connector its broker's settings.
pub(super) fn complete_connectors(config: &mut Config) {
    for (name, service) in config.services.iter().filter(|(_, service)| !service.one_way) {
        if let Some(listener) = &service.amqp {
            config.connectors.insert(reply_connector(name), Arc::new(Connector::through(&listener.broker)));
        }
    }
    for connector in config.connectors.values_mut() {
        if let Some(broker) = connector.broker.as_ref().and_then(|name| config.brokers.get(name)) {
            Arc::make_mut(connector).broker_settings = Some(broker.clone());
        }
    }
}
