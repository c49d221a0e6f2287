// SPDX-License-Identifier: GPL-2.0

//! The next hops of RoCE connections. A QP keeps sending to the MAC address that it was given, so
//! the connection is lost when that address changes.

use crate::namespace::Namespace;
use core::net::IpAddr;
use kernel::{
    prelude::*,
    rbtree::{RBTree, RBTreeNode},
    sync::{
        atomic::{AtomicFlag, Relaxed},
        Arc,
    },
};
use proto::cma::Addr;
use rdma::net::NetDevice;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct NextHop {
    interface: u32,
    ip: IpAddr,
    mac: [u8; 6],
}

impl NextHop {
    /// The next hop `ip` of a connection to `peer` that sends to `mac`.
    ///
    /// A route with several gateways, or a redirect, can make `ip` the wrong guess. Watching it
    /// would then end a healthy connection, so there is none.
    pub(crate) fn new(netdev: &NetDevice, ip: IpAddr, peer: &Addr, mac: [u8; 6]) -> Option<Self> {
        let certain = peer.ip() == Some(ip) || netdev.neighbour_mac(ip) == Some(mac);
        (certain && mac != [0; 6]).then(|| Self {
            interface: netdev.index(),
            ip,
            mac,
        })
    }
}

/// What the connections through one next hop share.
struct Watched {
    namespace: Arc<Namespace>,
    hop: NextHop,
    moved: AtomicFlag,
}

/// The next hops that have not moved, and how many connections use each.
pub(crate) struct Neighbours {
    hops: RBTree<NextHop, (Arc<Watched>, usize)>,
    /// The last to lose all of its connections. It is kept, since the next often goes the same way.
    idle: Option<NextHop>,
}

impl Neighbours {
    pub(crate) fn new() -> Self {
        Self {
            hops: RBTree::new(),
            idle: None,
        }
    }

    /// Notes where a neighbour is, and returns whether any connection has it elsewhere.
    pub(crate) fn update(&mut self, interface: u32, ip: IpAddr, mac: [u8; 6]) -> bool {
        let mut any_moved = false;
        let mut cursor = self.hops.cursor_lower_bound_mut(&NextHop {
            interface,
            ip,
            mac: [0; 6],
        });
        while let Some(at) = cursor {
            let (hop, (watched, users)) = at.current();
            if (hop.interface, hop.ip) != (interface, ip) {
                break;
            }
            if hop.mac == mac {
                cursor = at.move_next();
                continue;
            }
            watched.moved.store(true, Relaxed);
            any_moved |= *users != 0;
            // After the last entry the cursor steps back, to one that has been seen.
            let was_last = at.peek_next().is_none();
            cursor = at.remove_current().0.filter(|_| !was_last);
        }
        any_moved
    }

    /// Forgets the idle next hop, which holds the namespace, and keeps `next` in its place.
    pub(crate) fn replace_idle(&mut self, next: Option<NextHop>) {
        let former = core::mem::replace(&mut self.idle, next).filter(|hop| Some(*hop) != next);
        let entry = former.and_then(|hop| self.hops.find_mut(&hop));
        if let Some(unused) = entry.filter(|entry| entry.get().1 == 0) {
            unused.remove_node();
        }
    }

    fn share(&mut self, hop: &NextHop) -> Option<Watch> {
        let (watched, users) = self.hops.get_mut(hop)?;
        *users += 1;
        Some(Watch(watched.clone()))
    }
}

/// One connection's interest in its next hop.
pub(crate) struct Watch(Arc<Watched>);

impl Watch {
    pub(crate) fn new(namespace: &Arc<Namespace>, hop: NextHop) -> Result<Self> {
        if let Some(watch) = namespace.neighbours.lock().share(&hop) {
            return Ok(watch);
        }
        let watched = Watched {
            namespace: namespace.clone(),
            hop,
            moved: AtomicFlag::new(false),
        };
        let watched = Arc::new(watched, GFP_KERNEL)?;
        let node = RBTreeNode::new(hop, (watched.clone(), 1), GFP_KERNEL)?;
        let mut neighbours = namespace.neighbours.lock();
        Ok(neighbours.share(&hop).unwrap_or_else(|| {
            neighbours.hops.insert(node);
            Self(watched)
        }))
    }

    pub(crate) fn has_moved(&self) -> bool {
        self.0.moved.load(Relaxed)
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        let mut neighbours = self.0.namespace.neighbours.lock();
        if let Some((_, users)) = neighbours
            .hops
            .get_mut(&self.0.hop)
            .filter(|_| !self.has_moved())
        {
            *users -= 1;
            if *users == 0 {
                neighbours.replace_idle(Some(self.0.hop));
            }
        }
    }
}
