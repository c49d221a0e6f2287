// SPDX-License-Identifier: GPL-2.0

//! Which port serves a local address.

use crate::{
    adapter::Adapter,
    entry::manager,
    explain::{Cause, Outcome},
    namespace::Namespace,
};
use kernel::{
    prelude::*,
    sync::{aref::ARef, Arc},
};
use proto::{
    cma::{Addr, IbAddr},
    Gid,
};
use rdma::{
    bindings,
    cma::address::Link,
    device::Port,
    net::{Net, NetDevice},
    Device, GidAttr,
};

/// The devices that an id may use.
#[derive(Clone, Copy)]
pub(crate) struct Eligible<'a> {
    pub(crate) net: &'a Net,
    /// One of `RDMA_NODE_*`, or zero for any.
    pub(crate) node_type: u8,
}

/// A port, and the entry of its GID table that an id will send from.
pub(crate) struct Choice {
    pub(crate) adapter: Arc<Adapter>,
    pub(crate) port: u32,
    pub(crate) gid: Option<ARef<GidAttr>>,
}

impl Choice {
    pub(crate) fn new(adapter: &Arc<Adapter>, port: Port<'_>, gid: Option<ARef<GidAttr>>) -> Self {
        Self {
            adapter: adapter.clone(),
            port: port.number(),
            gid,
        }
    }
}

/// A local address, and the link that it is on.
pub(crate) struct Local<'a> {
    pub(crate) address: &'a Addr,
    pub(crate) link: &'a Link,
    pub(crate) netdev: Option<&'a NetDevice>,
}

struct Hint {
    adapter: Arc<Adapter>,
    interface: u32,
    port: u16,
    node_type: u8,
}

/// The port that last served each of a namespace's netdevs, which spares a search of all devices.
pub(crate) struct Hints([Option<Hint>; Self::COUNT]);

impl Hints {
    const COUNT: usize = 64;

    pub(crate) const fn new() -> Self {
        Self([const { None }; Self::COUNT])
    }

    pub(crate) fn forget(&mut self, adapter: &Arc<Adapter>) {
        for hint in &mut self.0 {
            hint.take_if(|hint| Arc::ptr_eq(&hint.adapter, adapter));
        }
    }
}

impl Eligible<'_> {
    pub(crate) fn includes(&self, device: &Device) -> bool {
        [0, device.node_type()].contains(&self.node_type.into()) && self.net.can_use(device)
    }

    /// Chooses `port` if it serves `local`.
    pub(crate) fn try_port(
        &self,
        adapter: &Arc<Adapter>,
        port: Port<'_>,
        local: &Local<'_>,
    ) -> Option<Choice> {
        if !self.includes(port.device()) || port.is_ib() != local.link.is_infiniband() {
            return None;
        }
        if port.is_iwarp() {
            // The GID's value means nothing here. siw makes one up for a tunnel, and has none on lo.
            let entry = GidAttr::at(port, 0).ok();
            let own = entry
                .as_deref()
                .map_or_else(|| NetDevice::of_port(port), NetDevice::of_gid)?;
            return (own.is_in(self.net) && own.shares_wire_with(local.netdev?))
                .then(|| Choice::new(adapter, port, entry));
        }
        let gid = if port.is_ib() {
            port.find_gid(local.link.source_gid(), bindings::IB_GID_TYPE_IB, None)
                .ok()?
        } else {
            let kind = adapter.settings(port).ok()?.gid_type();
            port.find_gid(local.address.gid(), kind, Some(local.netdev?))
                .ok()?
        };
        Some(Choice::new(adapter, port, Some(gid)))
    }

    /// Gives `choose` each port of each eligible device, until it chooses.
    fn search<R>(&self, mut choose: impl FnMut(&Arc<Adapter>, Port<'_>) -> Option<R>) -> Option<R> {
        let adapters = manager().adapters.lock();
        let mut eligible = adapters
            .iter()
            .filter(|adapter| self.includes(&adapter.device));
        eligible.find_map(|adapter| {
            adapter
                .device
                .ports()
                .find_map(|port| choose(adapter, port))
        })
    }

    /// The first port that serves `address` on `link`.
    pub(crate) fn port_for(
        &self,
        namespace: &Namespace,
        address: &Addr,
        link: &Link,
    ) -> Outcome<Choice> {
        let netdev = NetDevice::with_index(self.net, link.interface);
        let local = Local {
            address,
            link,
            netdev: netdev.as_deref(),
        };
        let mut hints = namespace.hints.lock();
        let hint = &mut hints.0[link.interface as usize % Hints::COUNT];
        let hinted = hint
            .as_ref()
            .filter(|hint| (hint.interface, hint.node_type) == (link.interface, self.node_type))
            .and_then(|hint| {
                self.try_port(
                    &hint.adapter,
                    hint.adapter.device.port(hint.port.into())?,
                    &local,
                )
            });
        if let Some(choice) = hinted {
            return Ok(choice);
        }

        // A RoCE port on the same wire that lacks the GID now may have it next time.
        let mut near_miss = false;
        let choice = self.search(|adapter, port| {
            self.try_port(adapter, port, &local).or_else(|| {
                let own = port.is_roce().then(|| NetDevice::of_port(port)).flatten();
                near_miss |= own
                    .zip(local.netdev)
                    .is_some_and(|(own, netdev)| own.shares_wire_with(netdev));
                None
            })
        });
        let cause = if near_miss {
            Cause::NoGid
        } else {
            Cause::NoDevice
        };
        let choice = choice.ok_or(cause.with(ENODEV))?;
        if !near_miss {
            *hint = Some(Hint {
                adapter: choice.adapter.clone(),
                interface: link.interface,
                port: choice.port as u16,
                node_type: self.node_type,
            });
        }
        Ok(choice)
    }

    /// The first port that has `destination`, or is active in its subnet, and the GID to use there.
    pub(crate) fn port_towards(&self, destination: &IbAddr) -> Outcome<(Choice, Gid)> {
        let wanted = Gid(destination.gid);
        self.search(|adapter, port| {
            if !port.has(bindings::RDMA_CORE_CAP_AF_IB)
                || port.pkey_index(destination.pkey).is_err()
            {
                return None;
            }
            let active = port.is_active();
            let gid = port
                .gids()
                .find(|gid| *gid == wanted || (active && gid.prefix() == wanted.prefix()))?;
            Some((Choice::new(adapter, port, None), gid))
        })
        .ok_or(Cause::NoSubnet.with(ENODEV))
    }

    /// An InfiniBand port on which to talk to ourselves, an active one if there is any, and its link.
    pub(crate) fn infiniband_loopback(&self) -> Outcome<(Choice, Link)> {
        let first = |must_be_active: bool| {
            self.search(|adapter, port| {
                if !port.is_ib() || (must_be_active && !port.is_active()) {
                    return None;
                }
                Some((
                    Choice::new(adapter, port, None),
                    Link::native(port.gid(0).ok()?, port.pkey(0).ok()?),
                ))
            })
        };
        first(true)
            .or_else(|| first(false))
            .ok_or(Cause::NoLoopbackDevice.with(ENODEV))
    }
}
