// SPDX-License-Identifier: GPL-2.0

//! Whether a RoCE packet can leave.
//!
//! One send that soft-RoCE cannot route, or that meets a link that is down, moves its QP to the
//! error state. Nothing brings the general services QP back from there, so the port would never
//! connect again.

use super::AhAttr;
use crate::{bindings, net::has_ipv6, GidAttr};
use kernel::{
    error::from_err_ptr,
    sync::{
        atomic::{Atomic, Relaxed},
        rcu,
    },
};
use proto::Gid;

impl AhAttr {
    pub(super) fn is_reachable(&self, last: &LastRoute) -> bool {
        let roce_sgid = self.sgid().filter(|_| self.next_hop().is_some());
        roce_sgid.is_none_or(|sgid| sgid.reaches(self.dgid(), last))
    }
}

impl GidAttr {
    /// Whether this RoCE entry's address is still on its netdev.
    pub fn is_current(&self) -> bool {
        self.with_netdev(|_| true)
    }

    fn with_netdev(&self, test: impl FnOnce(*mut bindings::net_device) -> bool) -> bool {
        let _rcu = rcu::read_lock();
        // SAFETY: The entry is referenced, and the read lock is held.
        from_err_ptr(unsafe { bindings::rdma_read_gid_attr_ndev_rcu(self.as_raw()) })
            .is_ok_and(test)
    }

    /// Whether a packet from this RoCE entry to `destination` can be sent now.
    fn reaches(&self, destination: Gid, last: &LastRoute) -> bool {
        // SAFETY: `irqs_disabled` has no requirements.
        let can_route = self.device().is_rxe() && !unsafe { bindings::irqs_disabled() };
        self.with_netdev(|netdev| {
            // SAFETY: The netdev is valid under the read lock, and interrupts are on.
            !can_route || unsafe { self.has_route(netdev, destination, last) }
        })
    }

    /// # Safety
    ///
    /// `netdev` must be valid under the caller's RCU read lock, and interrupts must be enabled.
    unsafe fn has_route(
        &self,
        netdev: *mut bindings::net_device,
        destination: Gid,
        last: &LastRoute,
    ) -> bool {
        // SAFETY: The caller vouches for the netdev, and the read lock keeps its namespace.
        let (net, index) = unsafe { (bindings::dev_net_rcu(netdev), (*netdev).ifindex) };
        let (Some(from), Some(to)) = (self.gid().ipv4(), destination.ipv4()) else {
            let [from, to] = [self.gid(), destination].map(crate::gid::to_c);
            let (from, to) = ((&raw const from).cast(), (&raw const to).cast());
            return has_ipv6()
                // SAFETY: As above, and an `in6_addr` is a GID's 16 bytes.
                && unsafe { is_usable(bindings::ip6_route_output_udp(net, index, from, to)) };
        };
        let (from, to) = (from.to_bits().to_be(), to.to_bits().to_be());
        // SAFETY: As above.
        let generation = unsafe { bindings::rt_genid_ipv4(net) } as u16;
        let route = (u64::from(to) << 32) | (u64::from(self.index()) << 16) | u64::from(generation);
        // SAFETY: As above.
        if last.0.load(Relaxed) == route && unsafe { can_transmit(netdev) } {
            return true;
        }
        // SAFETY: As above, and an `rtable` begins with its `dst_entry`.
        let usable =
            unsafe { is_usable(bindings::ip_route_output_udp(net, index, from, to).cast()) };
        last.0.store(if usable { route } else { 0 }, Relaxed);
        usable
    }
}

/// The IPv4 route that a port last found: its destination, its source's place in the GID table,
/// and the namespace's generation, which every change of an address or a route advances.
pub(super) struct LastRoute(pub(super) Atomic<u64>);

/// # Safety
///
/// `netdev` must be valid.
unsafe fn can_transmit(netdev: *mut bindings::net_device) -> bool {
    // SAFETY: The caller vouches for it. Its queues start some time after its carrier comes.
    unsafe { bindings::netif_carrier_ok(netdev) && !bindings::qdisc_tx_is_noop(netdev) }
}

/// # Safety
///
/// `route` must be null, an error pointer, or a reference that the caller gives up. The RCU read
/// lock must be held.
unsafe fn is_usable(route: *mut bindings::dst_entry) -> bool {
    if from_err_ptr(route).is_err() || route.is_null() {
        return false;
    }
    // SAFETY: The caller vouches for it, and the read lock keeps its netdev.
    unsafe {
        let netdev = bindings::dst_dev_rcu(route);
        let is_local = (*netdev).flags & bindings::IFF_LOOPBACK != 0;
        let usable = (*route).error == 0 && (is_local || can_transmit(netdev));
        bindings::dst_release(route);
        usable
    }
}
