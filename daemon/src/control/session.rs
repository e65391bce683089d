//! One client's calls. Each begins by asking [`Access`] for the role that it needs.

use std::sync::Arc;

use parking_lot::Mutex;
use raincheck_common::api::{Answer, Control, Login, PROTOCOL, RefusalCode, Role, Welcome};
use raincheck_common::change::{AuditEntry, Change, Changed, ItemAction, Job, JobVerb, Tally};
use raincheck_common::data::Data;
use raincheck_common::item::{Cause, Detail, Item, Receipt, Record};
use raincheck_common::overview::{Endpoints, Overview, Requestor};
use raincheck_common::select::{Page, Paging, Selection};
use raincheck_common::trial::{Call, Trial, TrialRequest};
use tarpc::context::Context;

use super::Controller;
use super::access::Access;
use super::audit::{self, handle};

#[derive(Clone)]
pub struct Session {
    controller: Arc<Controller>,
    access: Arc<Access>,
    /// An export is audited once, not for each of its pages.
    exporting: Arc<Mutex<Option<Selection>>>,
}

impl Session {
    pub fn new(controller: Arc<Controller>, access: Arc<Access>) -> Self {
        Self { controller, access, exporting: Arc::default() }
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
        let (who, action, controller) = (self.access.administrator()?, action.to_owned(), self.controller.clone());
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
        if let Some(login) = &login {
            self.access.log_in(login).await?;
        }
        let (user, role) = self.access.role()?;
        Ok(Welcome { protocol, version: version.into(), node: self.controller.engine.queue.node.clone(), user, role })
    }

    async fn overview(self, _: Context) -> Answer<Overview> {
        self.access.observe()?;
        Ok(Overview {
            jobs: self.controller.jobs.recent(),
            ..Overview::clone(&*self.controller.monitor.overview().await)
        })
    }

    async fn endpoints(self, _: Context) -> Answer<Endpoints> {
        self.access.observe().map(|_| self.controller.monitor.endpoints())
    }

    async fn requestors(self, _: Context) -> Answer<Vec<Requestor>> {
        let (role, mut requestors) = (self.access.observe()?, self.controller.monitor.requestors());
        if role == Role::Observer {
            requestors.iter_mut().for_each(|requestor| requestor.item = requestor.item.as_deref().map(handle));
        }
        Ok(requestors)
    }

    async fn causes(self, _: Context) -> Answer<Vec<Cause>> {
        self.access.observe()?;
        self.controller.causes().await
    }

    async fn items(self, _: Context, selection: Selection, paging: Paging) -> Answer<Page<Item>> {
        self.controller.list(self.access.observe()?, &selection, &paging).await
    }

    async fn item(self, _: Context, id: String) -> Answer<Detail> {
        self.controller.show(self.access.observe()?, &id).await
    }

    async fn wait(self, _: Context, id: String, timeout_ms: u64) -> Answer<Item> {
        self.controller.wait(self.access.observe()?, &id, timeout_ms).await
    }

    async fn prepare(self, _: Context, action: ItemAction, selection: Selection) -> Answer<Job> {
        self.controller.prepare(self.access.administrator()?, action, selection).await
    }

    async fn job(self, _: Context, id: u64, verb: JobVerb) -> Answer<Job> {
        let who = self.access.administrator()?;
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
        let who = self.access.administrator()?;
        if paging.cursor.is_none() || self.exporting.lock().as_ref() != Some(&selection) {
            // An export is the way out of a store that cannot be written, so the log alone must do then.
            _ = self.controller.audit(&who, "items export", &audit::of_selection(&selection)).await;
            *self.exporting.lock() = Some(selection.clone());
        }
        self.controller.export(&selection, paging).await
    }

    async fn import(self, _: Context, records: Vec<Record>) -> Answer<Tally> {
        let target = format!("{} offered", records.len());
        self.administer("items import", target, |controller| async move { controller.import(records).await }).await
    }

    async fn change(self, _: Context, change: Change) -> Answer<Changed> {
        let (action, target) = audit::of_change(&change);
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
        self.access.observe()?;
        Ok(self.controller.engine.queue.store.audit(if limit == 0 { i64::MAX } else { limit.into() }).await?)
    }
}
