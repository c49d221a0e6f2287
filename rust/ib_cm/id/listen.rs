// SPDX-License-Identifier: GPL-2.0

//! Starting and ceasing to listen.

use super::{Id, Role};
use crate::{adapter::Adapter, listener::Listener, tables::Listening};
use kernel::{prelude::*, rbtree::RBTreeNode, sync::Arc};
use proto::ServiceId;
use rdma::cm::Callback;

impl Id {
    /// Listens on a service id of its own.
    pub(crate) fn listen(self: &Arc<Self>, wanted: ServiceId) -> Result {
        self.listen_or_share(wanted, None).map(drop)
    }

    /// An id that listens with this handler, which may be one that already does.
    pub(crate) fn listen_shared(
        adapter: Arc<Adapter>,
        callback: Callback,
        wanted: ServiceId,
    ) -> Result<Arc<Self>> {
        let id = Self::new(adapter, callback)?;
        let listening = id.listen_or_share(wanted, Some(callback));
        if !listening
            .as_ref()
            .is_ok_and(|listening| Arc::ptr_eq(listening, &id))
        {
            id.destroy();
        }
        listening
    }

    fn listen_or_share(
        self: &Arc<Self>,
        wanted: ServiceId,
        sharing: Option<Callback>,
    ) -> Result<Arc<Self>> {
        let mut inner = self.inner.lock();
        if !inner.is_idle() {
            return Err(EINVAL);
        }
        let Ok(service_id) = wanted.for_listen(|| self.adapter.shared.next_service_serial()) else {
            self.explain_reserved(wanted);
            return Err(EINVAL);
        };
        let freed = self.vacate(&mut inner);
        let listening = self.enter_listener(service_id, sharing).map(|listener| {
            if Arc::ptr_eq(&listener.id, self) {
                self.public.show_listening(service_id);
                inner.role = Role::Listening(listener.clone());
            }
            listener.id.clone()
        });
        drop(inner);
        Self::pass_slots_on(freed);
        listening
    }

    fn enter_listener(
        self: &Arc<Self>,
        service_id: ServiceId,
        sharing: Option<Callback>,
    ) -> Result<Arc<Listener>> {
        let mut tables = self.adapter.tables.lock();
        match (tables.listeners.get_mut(&service_id), sharing) {
            (None, _) => {}
            (Some(_), None) => return Err(EBUSY),
            (Some(present), Some(callback))
                if present
                    .listener
                    .id
                    .public
                    .callback()
                    .is_shareable_with(callback) =>
            {
                present.sharers += 1;
                return Ok(present.listener.clone());
            }
            (Some(_), Some(_)) => return Err(EINVAL),
        }
        let listener = Listener::new(self.clone(), service_id)?;
        let node = RBTreeNode::new(
            service_id,
            Listening {
                listener: listener.clone(),
                sharers: 1,
                owner: None,
            },
            crate::atomic(),
        )?;
        let local_id = tables.enrol_somewhere(self, self.public.local_id())?;
        self.public
            .show_names(service_id, local_id, Default::default());
        tables.listeners.insert(node);
        Ok(listener)
    }

    /// Gives up one share of a listening id, and says whether the id has no user left.
    pub(super) fn stop_listening(&self) -> bool {
        let listener = match &self.inner.lock().role {
            Role::Listening(listener) => listener.clone(),
            _ => return true,
        };
        let mut tables = self.adapter.tables.lock();
        if let Some(listening) = tables
            .listeners
            .get_mut(&listener.service_id)
            .filter(|it| it.sharers > 1)
        {
            listening.sharers -= 1;
            return false;
        }
        tables.listeners.remove(&listener.service_id);
        drop(tables);
        listener.close();
        true
    }
}
