// SPDX-License-Identifier: GPL-2.0

//! Whether a RoCE packet can leave.
//!
//! One send that soft-RoCE cannot route moves its QP to the error state. Nothing brings the general
//! services QP back from there, so the port would never connect again.

use crate::{bindings, GidAttr};
use core::net::Ipv6Addr;
use kernel::{error::from_err_ptr, sync::rcu};
use proto::Gid;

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
    pub(super) fn reaches(&self, destination: Gid) -> bool {
        // SAFETY: `irqs_disabled` has no requirements.
        let can_route = self.device().is_rxe() && !unsafe { bindings::irqs_disabled() };
        // SAFETY: The netdev is valid under the read lock, and interrupts are on.
        self.with_netdev(|netdev| {
            !can_route || unsafe { has_route(netdev, self.gid(), destination) }
        })
    }
}

/// # Safety
///
/// `netdev` must be valid under the caller's RCU read lock, and interrupts must be enabled.
unsafe fn has_route(netdev: *mut bindings::net_device, source: Gid, destination: Gid) -> bool {
    let ipv4 = |gid: Gid| {
        Ipv6Addr::from(gid.0)
            .to_ipv4_mapped()
            .map(|ip| ip.to_bits().to_be())
    };
    // SAFETY: The caller vouches for the netdev, and the read lock keeps its namespace. An
    // `in6_addr` is a GID's 16 bytes, and an `rtable` begins with its `dst_entry`.
    unsafe {
        let (net, index) = (bindings::dev_net_rcu(netdev), (*netdev).ifindex);
        let route: *mut bindings::dst_entry = match (ipv4(source), ipv4(destination)) {
            (Some(from), Some(to)) => bindings::ip_route_output_udp(net, index, from, to).cast(),
            _ => {
                let [from, to] = [source, destination].map(crate::gid::to_c);
                bindings::ip6_route_output_udp(
                    net,
                    index,
                    (&raw const from).cast(),
                    (&raw const to).cast(),
                )
            }
        };
        if from_err_ptr(route).is_err() || route.is_null() {
            return false;
        }
        let usable = (*route).error == 0;
        bindings::dst_release(route);
        usable
    }
}
