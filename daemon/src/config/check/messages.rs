//! The checks of brokers, and of the services and connectors that use one.

use http::Method;

use super::Checker;
use crate::config::{Action, Broker, ClientTls, Connector, Occasion, Service, Step, reply_connector};
use crate::model::Name;

impl Checker<'_> {
    pub(super) fn broker(&mut self, broker: &Broker) {
        let url = &broker.url;
        self.require(url.has_scheme(&["amqp", "amqps"]), "url", "it must start with amqp:// or amqps://");
        let cause = "it takes no path or query; a virtual host goes in `hostname`, which RabbitMQ reads as vhost:NAME";
        self.require(matches!(url.path(), "" | "/") && url.query().is_none(), "url", cause);
        self.require(broker.user.is_some() == broker.password.is_some(), "", "`user` and `password` go together");
        self.require(broker.user.is_none() || url.username().is_empty(), "user", "the URL has a user already");
        self.require(url.has_scheme(&["amqps"]) || broker.tls == ClientTls::default(), "tls", "it needs amqps://");
        self.client_tls("tls", &broker.tls);
    }

    pub(super) fn destination(&mut self, connector: &Connector) {
        self.require(
            connector.url.is_some() != connector.broker.is_some(),
            "",
            "a connector has either `url`, or `broker` and `address`",
        );
        connector.url.iter().for_each(|url| self.web_url("url", url));
        if connector.broker.is_none() {
            self.require(connector.address.is_none(), "address", "it goes with `broker`");
            return self.require(connector.format.is_none(), "format", "it goes with `broker`");
        }
        self.refer("broker", connector.broker.as_ref(), "broker", &self.config.brokers);
        let has_address = connector.address.as_ref().is_some_and(|address| !address.is_empty());
        self.require(has_address, "broker", "it needs an `address` to send to");
        let (of_the_broker, no_result) =
            ("a message connector uses its broker's", "a broker only takes a message or not, so there is no result");
        for (key, given, cause) in [
            ("auth", connector.auth.is_some(), of_the_broker),
            ("tls", connector.tls != ClientTls::default(), of_the_broker),
            ("sign", connector.sign.is_some(), "only HTTP calls are signed"),
            ("queue_when", connector.queue_when.is_some(), no_result),
            ("reject_when", connector.reject_when.is_some(), no_result),
            ("success_when", connector.success_when.is_some(), no_result),
            ("success_status", !connector.success_status.is_empty(), no_result),
        ] {
            self.require(!given, key, cause);
        }
    }

    pub(super) fn message_step(&mut self, key: &str, step: &Step) {
        let connector = step.connector().and_then(|name| self.config.connectors.get(name));
        let is_for_http = match &step.action {
            Action::Forward { path, .. } => path.is_some(),
            Action::Call(call) => call.path.is_some() || call.method != Method::POST,
            _ => false,
        };
        let sends_a_message = connector.is_some_and(|connector| connector.broker.is_some());
        self.require(!(sends_a_message && is_for_http), key, "a message has no `path` or `method`");
    }

    pub(super) fn listener(&mut self, name: &Name, service: &Service) {
        let (config, Some(listener)) = (self.config, &service.amqp) else { return };
        self.refer("amqp.broker", Some(&listener.broker), "broker", &config.brokers);
        self.require(!listener.address.is_empty(), "amqp.address", "it must not be empty");
        if let Some(reply_to) = &listener.reply_to {
            self.require(!reply_to.is_empty(), "amqp.reply_to", "it must not be empty");
            self.require(*reply_to != listener.address, "amqp.reply_to", "the listener would read its own replies");
            self.require(!service.one_way, "amqp.reply_to", "a `one_way` listener sends no replies");
        }
        self.require(
            !service.one_way || service.response.is_empty(),
            "response",
            "a `one_way` listener sends no replies",
        );
        if let Some(at) = service.response.iter().position(|row| row.on == Occasion::SecurityError) {
            self.wrong(&format!("response.{at}.on"), "the broker decides who may send, so a listener refuses nobody");
        }
        let replies = reply_connector(name);
        if config.connectors.contains_key(&replies) {
            self.wrong("amqp", format!("its replies go through a connector named `{replies}`, and that name is taken"));
        }
        let Some(package) = config.packages.get(&service.package) else { return };
        let cause = "the broker decides who may send, so a listener's package has auth = \"none\" and no `require_tls`";
        self.require(package.is_open() && package.require_tls != Some(true), "package", cause);
        self.require(!package.stateful, "package", "a message has no session, so its package cannot be `stateful`");
    }
}
