//! One client's connection. Every method passes through [`Session::observe`] or [`Session::administer`].

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use raincheck_common::api::{Answer, Control, Login, PROTOCOL, RefusalCode, Role, Welcome};
use raincheck_common::change::{AuditEntry, Change, Changed, ItemAction, Job, JobVerb, Tally};
use raincheck_common::data::Data;
use raincheck_common::item::{Cause, Detail, Item, Receipt, Record};
use raincheck_common::overview::{Endpoints, Overview, Requestor};
use raincheck_common::select::{Page, Paging, Selection};
use raincheck_common::trial::{Call, Trial, TrialRequest};
use tarpc::context::Context;

use super::{Controller, items};
use crate::config::Secret;
use crate::model::ItemId;

#[derive(Clone)]
pub enum Person {
    Unix {
        name: String,
        is_owner: bool,
        groups: Vec<String>,
    },
    /// The log-in holds for as long as the operator has this password.
    Operator {
        name: String,
        password_hash: Secret,
    },
}

#[derive(Clone)]
pub struct Session {
    controller: Arc<Controller>,
    person: Arc<Mutex<Option<Person>>>,
    /// Set over TLS.
    address: Option<IpAddr>,
    trusted: Arc<AtomicBool>,
    /// An export is audited once, not for each of its pages.
    exporting: Arc<Mutex<Option<Selection>>>,
}

impl Session {
    pub fn new(controller: Arc<Controller>, person: Option<Person>, address: Option<IpAddr>) -> Self {
        let session = Self {
            controller,
            person: Arc::new(Mutex::new(person)),
            address,
            trusted: Arc::default(),
            exporting: Arc::default(),
        };
        _ = session.role();
        session
    }

    pub fn trusted(&self) -> Arc<AtomicBool> {
        self.trusted.clone()
    }

    /// By today's configuration, so a reload takes a role away from someone who is connected.
    pub fn role(&self) -> Answer<(String, Role)> {
        let config = &self.controller.engine.runtime.load().config;
        let person = self.person.lock();
        let (name, is_owner, groups) = match &*person {
            Some(Person::Unix { name, is_owner, groups }) => (name, *is_owner, &groups[..]),
            Some(Person::Operator { name, password_hash }) => {
                let operator =
                    config.operators.get(name.as_str()).filter(|operator| operator.password_hash == *password_hash);
                (name, false, operator.map_or(&[][..], |operator| &operator.groups))
            }
            None => return Err(RefusalCode::Forbidden.because("log in first")),
        };
        let is_in = |allowed: &[String]| groups.iter().any(|group| allowed.contains(group));
        let is_administrator = is_owner || is_in(&config.control.administrators);
        self.trusted.store(is_administrator, Ordering::Relaxed);
        match (is_administrator, is_in(&config.control.observers)) {
            (true, _) => Ok((name.clone(), Role::Administrator)),
            (false, true) => Ok((name.clone(), Role::Observer)),
            (false, false) => {
                Err(RefusalCode::Forbidden.because(format!("{name} is in no group that [control] gives a role")))
            }
        }
    }

    fn observe(&self) -> Answer<Role> {
        Ok(self.role()?.1)
    }

    fn administrator(&self) -> Answer<String> {
        match self.role()? {
            (name, Role::Administrator) => Ok(name),
            (name, Role::Observer) => {
                Err(RefusalCode::Forbidden.because(format!("{name} is an observer; this needs an administrator")))
            }
        }
    }

    /// Makes a change and audits it, in a task of its own: tarpc drops a call whose client has left.
    async fn administer<T, F>(
        &self,
        action: &str,
        target: String,
        change: impl FnOnce(Arc<Controller>) -> F,
    ) -> Answer<T>
    where
        T: Send + 'static,
        F: Future<Output = Answer<T>> + Send + 'static,
    {
        let (who, action, controller) = (self.administrator()?, action.to_owned(), self.controller.clone());
        let change = change(controller.clone());
        let task = tokio::spawn(async move {
            let done = change.await?;
            // It has been done, and is in the log, even if the store cannot take its entry.
            _ = controller.audit(&who, &action, &target).await;
            controller.monitor.forget().await;
            Ok(done)
        });
        task.await.map_err(|cause| RefusalCode::Unavailable.because(cause))?
    }

    async fn log_in(&self, login: &Login, address: IpAddr) -> Answer<()> {
        let runtime = self.controller.engine.runtime.load_full();
        *self.person.lock() = None;
        let refused = |denied: crate::auth::Denied| match denied.status.is_server_error() {
            true => RefusalCode::Unavailable.because(denied.text),
            false => {
                // Not the name, which is sometimes a password typed too soon.
                tracing::warn!("a log-in to the control listener from {address} was refused");
                RefusalCode::Forbidden.because("wrong user name or password")
            }
        };
        let name = runtime.auth.operator(&login.user, &login.password, address).await.map_err(refused)?.name;
        let password_hash = runtime.config.operators.get(name.as_str()).map(|operator| operator.password_hash.clone());
        *self.person.lock() = password_hash.map(|password_hash| Person::Operator { name, password_hash });
        Ok(())
    }
}

/// An ID lets its holder look the item up, so the audit log and observers get its handle.
pub fn handle(id: &str) -> String {
    id.parse::<ItemId>().map_or_else(|()| id.to_owned(), |id| ItemId::handle(id.seq))
}

impl Control for Session {
    async fn hello(self, _: Context, protocol: u32, login: Option<Login>) -> Answer<Welcome> {
        let version = env!("CARGO_PKG_VERSION");
        if protocol != PROTOCOL {
            let text = format!(
                "raincheckd {version} speaks control protocol {PROTOCOL}, and this client {protocol}; use one of the same release"
            );
            return Err(RefusalCode::Version.because(text));
        }
        if let Some((login, address)) = login.as_ref().zip(self.address) {
            self.log_in(login, address).await?;
        }
        let (user, role) = self.role()?;
        Ok(Welcome { protocol, version: version.into(), node: self.controller.engine.queue.node.clone(), user, role })
    }

    async fn overview(self, _: Context) -> Answer<Overview> {
        self.observe()?;
        Ok(Overview {
            jobs: self.controller.jobs.recent(),
            ..Overview::clone(&*self.controller.monitor.overview().await)
        })
    }

    async fn endpoints(self, _: Context) -> Answer<Endpoints> {
        self.observe().map(|_| self.controller.monitor.endpoints())
    }

    async fn requestors(self, _: Context) -> Answer<Vec<Requestor>> {
        let (role, mut requestors) = (self.observe()?, self.controller.monitor.requestors());
        if role == Role::Observer {
            requestors.iter_mut().for_each(|requestor| requestor.item = requestor.item.as_deref().map(handle));
        }
        Ok(requestors)
    }

    async fn causes(self, _: Context) -> Answer<Vec<Cause>> {
        self.observe()?;
        self.controller.causes().await
    }

    async fn items(self, _: Context, selection: Selection, paging: Paging) -> Answer<Page<Item>> {
        self.controller.list(self.observe()?, &selection, &paging).await
    }

    async fn item(self, _: Context, id: String) -> Answer<Detail> {
        self.controller.show(self.observe()?, &id).await
    }

    async fn wait(self, _: Context, id: String, timeout_ms: u64) -> Answer<Item> {
        self.controller.wait(self.observe()?, &id, timeout_ms).await
    }

    async fn prepare(self, _: Context, action: ItemAction, selection: Selection) -> Answer<Job> {
        self.controller.prepare(self.administrator()?, action, selection).await
    }

    async fn job(self, _: Context, id: u64, verb: JobVerb) -> Answer<Job> {
        let who = self.administrator()?;
        match verb {
            JobVerb::Start { rate } => self.controller.start_job(id, who, rate),
            JobVerb::Watch => self.controller.jobs.watch(id).await,
            JobVerb::Stop => self.controller.jobs.stop(id, who).await,
        }
    }

    async fn edit(self, _: Context, id: String, body: Data) -> Answer<Item> {
        self.administer("items edit", handle(&id), |controller| async move { controller.edit(&id, body).await }).await
    }

    async fn export(self, _: Context, selection: Selection, paging: Paging) -> Answer<Page<Record>> {
        let who = self.administrator()?;
        if paging.cursor.is_none() || self.exporting.lock().as_ref() != Some(&selection) {
            // An export is the way out of a store that cannot be written, so the log alone must do then.
            _ = self.controller.audit(&who, "items export", &items::describe(&selection)).await;
            *self.exporting.lock() = Some(selection.clone());
        }
        self.controller.export(&selection, &paging).await
    }

    async fn import(self, _: Context, records: Vec<Record>) -> Answer<Tally> {
        let target = format!("{} offered", records.len());
        self.administer("items import", target, |controller| async move { controller.import(records).await }).await
    }

    async fn change(self, _: Context, change: Change) -> Answer<Changed> {
        let (action, target) = super::changes::describe(&change);
        self.administer(action, target, |controller| async move { controller.change(change).await }).await
    }

    async fn call(self, _: Context, call: Call) -> Answer<Receipt> {
        self.administer("call", call.connector.clone(), |controller| async move { controller.call(call).await }).await
    }

    async fn trial(self, _: Context, request: TrialRequest) -> Answer<Trial> {
        self.administer("try", request.service.clone(), |controller| async move { controller.trial(request).await })
            .await
    }

    async fn audit(self, _: Context, limit: u32) -> Answer<Vec<AuditEntry>> {
        self.observe()?;
        Ok(self.controller.engine.queue.store.audit(if limit == 0 { i64::MAX } else { limit.into() }).await?)
    }
}
