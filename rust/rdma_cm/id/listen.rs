// SPDX-License-Identifier: GPL-2.0

//! Listening, on one device or on all that there are and will be.

use super::{
    bind, enter,
    state::{Backlog, Listener, Role, Wildcard},
    Id, Locked, State, Transport,
};
use crate::{
    adapter::Adapter,
    entry::manager,
    explain::{Cause, Fault, Outcome},
    select::Choice,
};
use kernel::{prelude::*, sync::Arc};
use proto::{
    cma::{port, Addr, Family},
    report::Operation,
};
use rdma::{
    cma::{
        ib,
        id::{Creator, Nesting},
        iw,
    },
    net::NetDevice,
    Device,
};

fn wildcard<'a>(inner: &'a mut Locked<'_>) -> Option<&'a mut Wildcard> {
    match &mut inner.state {
        State::Listening(Listener::Wildcard(wildcard)) => Some(wildcard),
        _ => None,
    }
}

impl Id {
    pub(crate) fn listen(self: &Arc<Self>, backlog: c_int) -> Result {
        let outcome = self.start_listening(backlog);
        self.explain(&self.shared.lock(), Operation::Listen, outcome)
    }

    fn start_listening(self: &Arc<Self>, backlog: c_int) -> Outcome {
        let mut inner = self.shared.lock();
        if !matches!(inner.state, State::Bound) {
            self.bind_locked(&mut inner, Addr::wildcard(Family::V4), None)?;
        }
        let everywhere = inner.attachment.is_none();
        let listener = match everywhere {
            true => Listener::Wildcard(KBox::new(
                Wildcard {
                    backlog,
                    hidden: KVec::new(),
                },
                GFP_KERNEL,
            )?),
            false => Listener::Bound(Backlog::Open),
        };
        let predecessor = match (&inner.attachment, inner.source()) {
            (Some(at), Some(source)) if at.adapter.is_iwarp() => {
                self.newest_listener(&at.adapter.device, &source)
            }
            _ => None,
        };
        // A request must have one listener, so the address can no longer be shared.
        let claim = port::Claim {
            reusable: false,
            ..bind::claim(&inner, true)?
        };
        let lease = inner.lease.as_ref().ok_or(EINVAL)?;
        match inner.options.reusable {
            true => lease
                .strengthen(claim)
                .map_err(|error| Cause::PortTaken.with(error))?,
            false => lease.restate(claim),
        }
        inner.options.reusable = false;
        inner.role = Role::Listener;
        enter(&mut inner, State::Listening(listener));
        drop(inner);

        let result = if everywhere {
            self.listen_everywhere()
        } else {
            self.listen_here(backlog, predecessor)
        };
        if result.is_err() {
            self.undo_listen();
        }
        result.map_err(Fault::blaming(|error| match error {
            EADDRINUSE | EBUSY => Cause::PortTaken,
            _ => Cause::Other(error),
        }))
    }

    fn undo_listen(self: &Arc<Self>) {
        let mut inner = self.shared.lock();
        if matches!(inner.state, State::Listening(_)) {
            inner.role = Role::Active;
            let former = enter(&mut inner, State::Bound);
            bind::restate(&inner);
            drop(inner);
            if let State::Listening(listener) = former {
                self.stop_listening(listener);
            }
        }
    }

    /// Opens the transport on the id's own device, or shares that of its `predecessor` on iWARP.
    fn listen_here(self: &Arc<Self>, backlog: c_int, predecessor: Option<Arc<Self>>) -> Result {
        let inner = self.shared.lock();
        let (adapter, options) = (inner.attachment()?.adapter.clone(), inner.options);
        let source = inner.source().ok_or(EINVAL)?;
        drop(inner);

        let inherited = predecessor.and_then(|id| id.shared.lock().iw());
        let transport = if let Some(transport) = inherited {
            Transport::Iw(transport)
        } else if adapter.is_iwarp() {
            let family_only = options.family_only == Some(true);
            let transport = iw::CmId::new(
                &adapter.device,
                self,
                &source,
                None,
                options.tos,
                family_only,
            )?;
            transport.listen(backlog)?;
            Transport::Iw(transport)
        } else {
            Transport::IbListen(ib::Listen::new::<Self>(
                &adapter.device,
                port::service_id(self.shared.space(), &source),
            )?)
        };

        let mut inner = self.shared.lock();
        if matches!(inner.state, State::Destroyed) {
            drop(inner);
            return Err(ENODEV);
        }
        match &transport {
            Transport::Iw(transport) => inner.show_iw(Some(transport)),
            Transport::IbListen(listen) => listen.set_owner(&inner.owner()),
            Transport::Ib(_) => {}
        }
        inner.transport = Some(transport);
        Ok(())
    }

    fn key(self: &Arc<Self>) -> usize {
        Arc::as_ptr(self).addr()
    }

    fn listen_everywhere(self: &Arc<Self>) -> Result {
        let mut wildcards = manager().wildcards.lock();
        wildcards.try_create_and_insert(self.key(), self.clone(), GFP_KERNEL)?;
        Adapter::all().try_for_each(|adapter| match self.listen_on(&adapter) {
            // A device that ib_cm could not take must not stop every wildcard listen on the host.
            Err(ENODEV) => Ok(()),
            other => other,
        })
    }

    /// Extends a wildcard listener to a new device. `Manager::wildcards` must be held.
    pub(crate) fn extend_to(self: &Arc<Self>, adapter: &Arc<Adapter>) -> Result {
        let outcome = self.listen_on(adapter).map_err(Fault::from);
        self.explain(&self.shared.lock(), Operation::Listen, outcome)
    }

    /// siw listens with a socket in the caller's namespace, on the index of its netdev. From
    /// another namespace that would take the port on some unrelated netdev.
    fn is_foreign_siw(&self, device: &Device) -> bool {
        let netdev = || NetDevice::of_port(device.ports().next()?);
        device.is_siw() && !netdev().is_some_and(|netdev| netdev.is_in(self.shared.net()))
    }

    fn listen_on(self: &Arc<Self>, adapter: &Arc<Adapter>) -> Result {
        let mut inner = self.shared.lock();
        let (source, options) = (inner.source().ok_or(EINVAL)?, inner.options);
        let Some(backlog) = wildcard(&mut inner).map(|wildcard| wildcard.backlog) else {
            return Ok(());
        };
        let native_on_iwarp = source.family() == Family::Ib && adapter.is_iwarp();
        if native_on_iwarp
            || !self.eligible(&inner).includes(&adapter.device)
            || self.is_foreign_siw(&adapter.device)
        {
            return Ok(());
        }
        let shared = &self.shared;
        let hidden = Id::new(
            shared.net(),
            shared.consumer(),
            Creator::OwnerOf(&inner),
            shared.space(),
            shared.qp_type(),
        )?;
        drop(inner);
        let hidden = hidden.register()?;
        // Requests wait for the outcome. Otherwise a failure would wait for the consumer's handler,
        // which may need `Manager::wildcards`.
        let handler = hidden.shared.lock_handler(Nesting::Innermost);

        let open = || {
            let mut inner = hidden.shared.lock();
            inner.options = options;
            inner.role = Role::Listener;
            inner.show_tos(options.tos.unwrap_or(0));

            inner.set_destination(&Addr::wildcard(source.family()));
            enter(
                &mut inner,
                State::Listening(Listener::Hidden(self.clone(), Backlog::Open)),
            );
            hidden.attach(
                &mut inner,
                Choice {
                    adapter: adapter.clone(),
                    port: 0,
                    gid: None,
                },
                &source,
            )?;
            drop(inner);

            let entry = (adapter.device.index(), hidden.clone());
            match wildcard(&mut self.shared.lock()) {
                Some(wildcard) => wildcard.hidden.push(entry, GFP_KERNEL)?,
                None => return Ok(false),
            }
            hidden.listen_here(backlog, None).map(|()| true)
        };
        let opened = open();
        if opened != Ok(true) {
            hidden.destroy_under(handler);
        }
        opened.map(drop)
    }

    /// Winds up the state of an id that has left it. No lock of the id may be held.
    pub(super) fn stop_listening(self: &Arc<Self>, listener: Listener) {
        match listener {
            Listener::Bound(_) => {}
            Listener::Wildcard(wildcard) => {
                manager().wildcards.lock().remove(&self.key());
                for (_, hidden) in &wildcard.hidden {
                    hidden.destroy_under(hidden.shared.lock_handler(Nesting::Innermost));
                }
            }
            Listener::Hidden(parent, _) => {
                if let Some(wildcard) = wildcard(&mut parent.shared.lock()) {
                    wildcard
                        .hidden
                        .retain(|(_, hidden)| !Arc::ptr_eq(hidden, self));
                }
            }
        }
    }

    /// The id that takes this listener's requests on a device.
    pub(super) fn listener_on(self: Arc<Self>, device: &Device) -> Option<Arc<Self>> {
        if let Some(wildcard) = wildcard(&mut self.shared.lock()) {
            return wildcard
                .hidden
                .iter()
                .find(|(index, _)| *index == device.index())
                .map(|(_, hidden)| hidden.clone());
        }
        Some(self)
    }
}
