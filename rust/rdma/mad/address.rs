// SPDX-License-Identifier: GPL-2.0

//! The address of a remote port.

use super::{ReceivedMad, RoutingHeader};
use crate::{bindings, device::Port, gid, GidAttr};
use kernel::{error::to_result, prelude::*, sync::aref::ARef};
use proto::Gid;

/// What resolving a RoCE peer's address finds out. It holds no reference.
#[derive(Clone, Copy)]
#[expect(missing_docs)]
pub struct NextHop {
    pub gid_index: u16,
    pub dmac: [u8; 6],
    pub hop_limit: u8,
}

/// An address vector, `struct rdma_ah_attr`.
///
/// # Invariants
///
/// `grh.sgid_attr` is null, or a reference that this value owns.
pub struct AhAttr(pub(crate) bindings::rdma_ah_attr);

// SAFETY: It is plain data, but for a GID entry, which is `Send` and `Sync`.
unsafe impl Send for AhAttr {}
// SAFETY: As above.
unsafe impl Sync for AhAttr {}

impl AhAttr {
    /// The address of a path's destination. May sleep.
    pub fn from_path(
        port: Port<'_>,
        path: &bindings::sa_path_rec,
        sgid: Option<&GidAttr>,
    ) -> Result<Self> {
        let (mut path, mut raw) = (*path, bindings::rdma_ah_attr::default());
        let sgid = sgid.map_or(core::ptr::null(), GidAttr::as_raw);
        // SAFETY: Every pointer is valid, or a null GID entry, which is allowed.
        to_result(unsafe {
            bindings::ib_init_ah_attr_from_path(
                port.device().as_raw(),
                port.number(),
                &mut path,
                &mut raw,
                sgid,
            )
        })?;
        // INVARIANT: On success the attribute has its own reference.
        Ok(Self(raw))
    }

    /// The address that a MAD came from. On RoCE this waits, up to a second, for the neighbour.
    pub fn of_sender(port: Port<'_>, mad: &ReceivedMad) -> Result<Self> {
        let (device, mut raw) = (port.device().as_raw(), bindings::rdma_ah_attr::default());
        // SAFETY: Every pointer is valid.
        to_result(unsafe {
            bindings::ib_init_ah_attr_from_wc(
                device,
                port.number(),
                mad.completion(),
                mad.grh(),
                &mut raw,
            )
        })?;
        // INVARIANT: On success the attribute has its own reference.
        Ok(Self(raw))
    }

    /// The address that a MAD came from on RoCE, by a next hop that is known already.
    pub fn of_known_sender(
        port: Port<'_>,
        mad: &ReceivedMad,
        header: &RoutingHeader,
        hop: NextHop,
    ) -> Result<Self> {
        let sgid = GidAttr::at(port, hop.gid_index)?;
        if (sgid.gid(), sgid.kind()) != (header.destination, header.gid_type) {
            return Err(ENOENT);
        }
        // INVARIANT: The reference moves into the attribute.
        Ok(Self(bindings::rdma_ah_attr {
            grh: bindings::ib_global_route {
                sgid_attr: ARef::into_raw(sgid).as_ptr().cast(),
                dgid: gid::to_c(header.source),
                flow_label: header.flow_label.get(),
                sgid_index: hop.gid_index as u8,
                hop_limit: hop.hop_limit,
                traffic_class: header.traffic_class,
            },
            sl: mad.completion().sl,
            static_rate: 0,
            port_num: port.number(),
            ah_flags: bindings::IB_AH_GRH as u8,
            type_: bindings::RDMA_AH_ATTR_TYPE_ROCE,
            __bindgen_anon_1: bindings::rdma_ah_attr__bindgen_ty_1 {
                roce: bindings::roce_ah_attr { dmac: hop.dmac },
            },
        }))
    }

    /// The C structure. A copy of it borrows this value's GID entry.
    pub fn as_raw(&self) -> &bindings::rdma_ah_attr {
        &self.0
    }

    /// The local port.
    pub fn port_number(&self) -> u32 {
        self.0.port_num
    }

    /// The source GID, if packets carry a routing header.
    pub fn sgid(&self) -> Option<&GidAttr> {
        // SAFETY: By the invariant.
        unsafe { GidAttr::from_raw(self.0.grh.sgid_attr) }
    }

    /// The destination GID, which is zero without a routing header.
    pub fn dgid(&self) -> Gid {
        gid::from_c(&self.0.grh.dgid)
    }

    /// The hop limit, which is zero without a routing header.
    pub fn hop_limit(&self) -> u8 {
        self.0.grh.hop_limit
    }

    /// The destination LID, which is zero on RoCE.
    pub fn dlid(&self) -> u32 {
        // SAFETY: `type_` names the member in use.
        unsafe {
            match self.0.type_ {
                bindings::RDMA_AH_ATTR_TYPE_IB => self.0.__bindgen_anon_1.ib.dlid.into(),
                bindings::RDMA_AH_ATTR_TYPE_OPA => self.0.__bindgen_anon_1.opa.dlid,
                _ => 0,
            }
        }
    }

    /// The next hop, on RoCE.
    pub fn next_hop(&self) -> Option<NextHop> {
        let sgid = self
            .sgid()
            .filter(|_| self.0.type_ == bindings::RDMA_AH_ATTR_TYPE_ROCE)?;
        // SAFETY: `type_` names the member in use.
        let dmac = unsafe { self.0.__bindgen_anon_1.roce.dmac };
        Some(NextHop {
            gid_index: sgid.index(),
            dmac,
            hop_limit: self.hop_limit(),
        })
    }

    /// An IPv4 header has no room for a flow label, and soft-RoCE, unlike adapters, does not make a
    /// datagram's UDP source port from it.
    fn shows_flow_label(&self) -> bool {
        self.dgid().ipv4().is_none() || !self.sgid().is_some_and(|sgid| sgid.device().is_rxe())
    }

    /// A number that is the same for [equivalent](Self::is_equivalent_to) addresses.
    pub fn digest(&self) -> u64 {
        let label = if self.shows_flow_label() {
            self.0.grh.flow_label
        } else {
            0
        };
        self.dgid().interface_id() ^ u64::from(self.dlid()) ^ (u64::from(label) << 20)
    }

    /// Whether datagrams to the two addresses get the same headers.
    pub fn is_equivalent_to(&self, other: &Self) -> bool {
        let parts = |it: &Self| {
            let (raw, grh) = (&it.0, &it.0.grh);
            // SAFETY: Every member of the union has its six first bytes initialised, since the
            // structure starts out zeroed. They hold the MAC, or the LID and the path bits.
            let link = unsafe { raw.__bindgen_anon_1.roce.dmac };
            let header = (grh.sgid_attr, it.dgid(), grh.hop_limit, grh.traffic_class);
            (link, header, raw.port_num, raw.sl, raw.static_rate)
        };
        parts(self) == parts(other)
            && (self.0.grh.flow_label == other.0.grh.flow_label || !self.shows_flow_label())
    }
}

impl Clone for AhAttr {
    fn clone(&self) -> Self {
        // INVARIANT: The copy gets a reference of its own.
        core::mem::forget(self.sgid().map(ARef::from));
        Self(self.0)
    }
}

impl Drop for AhAttr {
    fn drop(&mut self) {
        // SAFETY: This releases the reference of the invariant, in any context.
        unsafe { bindings::rdma_destroy_ah_attr(&mut self.0) }
    }
}
