//! The checks of who may call, and of the credentials that the daemon itself presents.

use std::net::IpAddr;

use argon2::password_hash::phc::PasswordHash;

use super::Checker;
use crate::config::{
    Auth, ClientTls, Connector, ConnectorAuth, Ldap, Oauth2, Operator, Package, Secret, Signature, Url,
};
use crate::expr::suggest;
use crate::model::Name;

const BUILT_IN: [&str; 3] = ["none", "passthrough", "basic"];

impl Checker<'_> {
    pub(super) fn access(&mut self) {
        let config = self.config;
        self.each("package", &config.packages, |checker, _, package| checker.callers(package));
        self.each("operator", &config.operators, Self::operator);
        self.each("auth", &config.auths, Self::auth);
    }

    fn callers(&mut self, package: &Package) {
        let config = self.config;
        let auth = config.auths.get(&package.auth);
        if !BUILT_IN.contains(&&*package.auth) && auth.is_none() {
            let known = config.auths.keys().map(|name| &**name).chain(BUILT_IN);
            return self.wrong("auth", format!("there is no auth `{}`{}", package.auth, suggest(&package.auth, known)));
        }
        let has_groups = match auth {
            None => &*package.auth == "basic",
            Some(Auth::Ldap(ldap)) => ldap.group_base.is_some(),
            Some(Auth::Signature(_)) => false,
            Some(Auth::Oauth2(_) | Auth::Mtls {}) => true,
        };
        if package.access_group.is_some() && !has_groups {
            self.wrong(
                "access_group",
                format!("auth `{}` puts callers in no groups, so none would be served", package.auth),
            );
        }
    }

    fn operator(&mut self, name: &Name, operator: &Operator) {
        let is_usable = !name.is_empty() && !name.contains(|c: char| c == ':' || c.is_control());
        self.require(is_usable, "", "a name cannot be empty, or hold a colon or a control character");
        let is_hash = PasswordHash::new(operator.password_hash.expose()).is_ok_and(|hash| {
            hash.algorithm == argon2::ARGON2ID_IDENT && hash.hash.is_some() && argon2::Params::try_from(&hash).is_ok()
        });
        let cause = "this is not an Argon2id hash; make one with `raincheckd hash-password`";
        self.require(is_hash || !operator.password_hash.was_read(), "password_hash", cause);
    }

    fn auth(&mut self, name: &Name, auth: &Auth) {
        self.require(!BUILT_IN.contains(&&**name), "", "this name is built in; choose another");
        match auth {
            Auth::Oauth2(oauth2) => self.oauth2(oauth2),
            Auth::Ldap(ldap) => self.ldap(ldap),
            Auth::Mtls {} => {
                let has_ca =
                    self.config.daemon.tls.as_ref().is_some_and(|tls| tls.listen.is_some() && tls.client_ca.is_some());
                self.require(has_ca, "type", "it needs `listen` and `client_ca` in `daemon.tls`");
            }
            Auth::Signature(signature) => self.signature("secret", signature),
        }
    }

    fn oauth2(&mut self, auth: &Oauth2) {
        if let Some(url) = &auth.introspection_url {
            self.web_url("introspection_url", url);
            self.require(auth.jwks_url.is_none(), "jwks_url", "give this or `introspection_url`, not both");
            self.require(
                auth.client_id.is_some() == auth.client_secret.is_some(),
                "",
                "`client_id` and `client_secret` go together",
            );
        } else {
            let cause = "it needs `issuer` and `audience`, or a token meant for another service would be accepted";
            self.require(auth.issuer.is_some() && auth.audience.is_some(), "", cause);
            let cause = "`client_id` and `client_secret` go with `introspection_url`";
            self.require(auth.client_id.is_none() && auth.client_secret.is_none(), "", cause);
            if let Some(url) = &auth.jwks_url {
                self.web_url("jwks_url", url);
            } else if auth.issuer.as_ref().is_some_and(Secret::was_read) {
                let is_url = auth.keys_or_discovery_url().is_some_and(|url| ["http", "https"].contains(&url.scheme()));
                self.require(is_url, "issuer", "it is not a URL, so its keys cannot be found; add `jwks_url`");
            }
        }
        self.above_zero("timeout", auth.timeout);
        self.client_tls("tls", &auth.tls);
    }

    fn ldap(&mut self, auth: &Ldap) {
        self.require(auth.url.has_scheme(&["ldap", "ldaps"]), "url", "it must start with ldap:// or ldaps://");
        self.require(!auth.starttls || auth.url.has_scheme(&["ldap"]), "starttls", "it goes with ldap://");
        let is_encrypted = auth.starttls || auth.url.has_scheme(&["ldaps"]);
        let host = auth.url.host_str().unwrap_or_default().trim_matches(['[', ']']);
        let is_local = host.eq_ignore_ascii_case("localhost") || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
        let cause =
            "it would send passwords in the clear; use ldaps:// or starttls = true, or else say allow_plaintext = true";
        self.require(is_encrypted || is_local || auth.allow_plaintext, "url", cause);
        self.require(is_encrypted || auth.tls == ClientTls::default(), "tls", "it needs ldaps:// or `starttls`");
        self.require(
            auth.bind_dn.is_some() == auth.bind_password.is_some(),
            "",
            "`bind_dn` and `bind_password` go together",
        );
        let is_attribute = ldap3::parse_filter(format!("({}=x)", auth.user_attribute)).is_ok();
        self.require(is_attribute, "user_attribute", "this is not the name of an attribute");
        let names_the_user = auth.group_filter.contains("{dn}") || auth.group_filter.contains("{user}");
        let is_filter = ldap3::parse_filter(&auth.group_filter).is_ok();
        self.require(
            is_filter && names_the_user,
            "group_filter",
            "it must be an LDAP filter that holds {dn} or {user}",
        );
        self.above_zero("timeout", auth.timeout);
        self.client_tls("tls", &auth.tls);
    }

    pub(super) fn connector_credentials(&mut self, connector: &Connector) {
        self.client_tls("tls", &connector.tls);
        if let Some(signature) = &connector.sign {
            self.signature("sign.secret", signature);
        }
        match &connector.auth {
            Some(ConnectorAuth::Basic { user, .. }) => {
                self.require(!user.expose().contains(':'), "auth.user", "it cannot hold a colon");
            }
            Some(ConnectorAuth::Oauth2(grant)) => {
                self.web_url("auth.token_url", &grant.token_url);
                grant.tls.iter().for_each(|tls| self.client_tls("auth.tls", tls));
            }
            Some(ConnectorAuth::Bearer { .. }) | None => {}
        }
    }

    pub(super) fn client_tls(&mut self, key: &str, tls: &ClientTls) {
        self.require(tls.cert.is_some() == tls.key.is_some(), key, "`cert` and `key` go together");
    }

    pub(super) fn web_url(&mut self, key: &str, url: &Url) {
        self.require(url.has_scheme(&["http", "https"]), key, "it must start with http:// or https://");
    }

    fn signature(&mut self, key: &str, signature: &Signature) {
        if let Err(cause) = signature.key() {
            self.wrong(key, cause);
        }
    }
}
