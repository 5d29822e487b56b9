//! What must be written before a group's state is deleted.
//!
//! It is a migration to the same topology in which no alert is firing. So if the reset goes no further, the group's next
//! start fires them again.

use super::reconfigure::{self, Change, StoredLayout};
use super::{Instance, RunError, require_stopped};
use crate::lang::topology::{Topology, Trigger};
use crate::plan::{Edit, Plan};
use std::sync::Arc;

pub(super) async fn resolve_alerts(instance: &Instance) -> Result<(), RunError> {
    let log = instance.state_log();
    while let Some(layout) = log.layout().await? {
        let Some(old) = log.plan(layout).await? else { continue };
        let plan = Plan::new(Topology::clone(&old.topology));
        let mut edit = Edit::between(&old, &plan);
        let alerts = old.topology.sinks.iter().enumerate().filter(|(_, sink)| sink.trigger == Trigger::Alert);
        edit.ended_alerts = alerts.map(|(id, sink)| (id, sink.name.clone())).collect();
        if edit.ended_alerts.is_empty() {
            break;
        }
        require_stopped(&instance.config.group, instance.member_count().await?)?;
        let old = Some(StoredLayout { layout, plan: old });
        let mut change =
            Change { old, plan, edit: Arc::new(edit), tasks: layout.tasks, warmer: None, is_for_reset: true };
        if reconfigure::try_change(instance, &log, &mut change).await?.is_some() {
            break;
        }
    }
    Ok(())
}
