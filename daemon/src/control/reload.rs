//! Reading the configuration again. Requests under way finish on the runtime that they began with.

use std::sync::Arc;

use raincheck_common::api::{Answer, RefusalCode};
use raincheck_common::change::Changed;

use super::{Controller, Socket};
use crate::activity::Runtime;
use crate::config::{self, Secrets};

impl Controller {
    /// A file that is not wholly good changes nothing.
    pub async fn reload(&self) -> Answer<Changed> {
        let _turn = self.reloading.lock().await;
        let (path, engine) = (self.config_path.clone(), self.engine.clone());
        let build =
            move || Runtime::new(config::load(&path, Secrets::Read)?, &engine.queue.node, Some(&engine.runtime.load()));
        let built = tokio::task::spawn_blocking(build).await.unwrap_or_else(|cause| Err(cause.into()));
        let runtime = built
            .map_err(|cause| RefusalCode::Invalid.because(format!("the configuration is unchanged: {cause:#}")))?;

        let (daemon, control) = &self.started_with;
        let mut needs_restart = daemon.needs_restart(&runtime.config.daemon);
        needs_restart.extend((control.listen != runtime.config.control.listen).then_some("control.listen"));
        if let Err(cause) = Socket::set_access(&daemon.socket, &runtime.config.control) {
            tracing::warn!("cannot set who may open {}: {cause}", daemon.socket.display());
        }
        self.engine.runtime.store(Arc::new(runtime));
        self.rules.apply();
        let text = match needs_restart.join(", ") {
            keys if keys.is_empty() => "Reloaded the configuration.".into(),
            keys => format!("Reloaded the configuration. These take effect only after a restart: {keys}."),
        };
        Ok(Changed { text, needs_restart: needs_restart.into_iter().map(Into::into).collect() })
    }
}
