// SPDX-License-Identifier: GPL-2.0

//! A MAD that has arrived.

use crate::{bindings, device::Port, gid};
use core::ptr::NonNull;
use proto::{
    message::{Mad, MAD_SIZE},
    path::Arrival,
    FlowLabel, Gid,
};

/// Where the IPv4 header's type of service is, in the space of a GRH.
const IPV4_TOS: usize = 21;
const ECN_BITS: u8 = 0b11;
const IPPROTO_UDP: u8 = 17;

/// The GRH or IP header of a packet.
#[derive(Clone, Copy)]
#[expect(missing_docs)]
pub struct RoutingHeader {
    pub source: Gid,
    pub destination: Gid,
    pub flow_label: FlowLabel,
    pub traffic_class: u8,
    pub gid_type: bindings::ib_gid_type,
    pub vlan: Option<u16>,
}

/// A received MAD, `struct ib_mad_recv_wc`. It may outlive its agent.
///
/// # Invariants
///
/// This value owns the structure, with its completion, its GRH and at least `MAD_SIZE` bytes.
pub struct ReceivedMad(NonNull<bindings::ib_mad_recv_wc>);

// SAFETY: It is plain memory, which may be freed anywhere.
unsafe impl Send for ReceivedMad {}

impl ReceivedMad {
    /// # Safety
    ///
    /// `raw` must be what the MAD layer handed to a receive handler.
    pub(super) unsafe fn from_raw(raw: NonNull<bindings::ib_mad_recv_wc>) -> Self {
        Self(raw)
    }

    pub(super) fn completion(&self) -> &bindings::ib_wc {
        // SAFETY: By the invariant.
        unsafe { &*self.0.as_ref().wc }
    }

    pub(super) fn grh(&self) -> &bindings::ib_grh {
        // SAFETY: By the invariant.
        unsafe { &*self.0.as_ref().recv_buf.grh }
    }

    pub(crate) fn as_mut_ptr(&mut self) -> *mut u8 {
        // SAFETY: By the invariant. Both members of the union are this pointer.
        unsafe { self.0.as_ref().recv_buf.__bindgen_anon_1.mad.cast() }
    }

    /// The datagram.
    pub fn bytes(&self) -> &Mad {
        // SAFETY: By the invariant. The MAD layer zeroes its buffers, so all of it is initialised.
        unsafe { &*self.0.as_ref().recv_buf.__bindgen_anon_1.mad.cast() }
    }

    /// Whether less than a whole MAD arrived, which the MAD layer does not check.
    pub fn is_short(&self, port: Port<'_>) -> bool {
        // The length should include the space of a GRH. Hardware drivers that emulate this QP pass
        // on what their firmware says, which may be the MAD alone.
        let length = self.completion().byte_len as usize;
        length < size_of::<bindings::ib_grh>() + MAD_SIZE
            && (length != MAD_SIZE || port.device().is_rxe())
    }

    /// The index of the P_Key that it came with.
    pub fn pkey_index(&self) -> u16 {
        self.completion().pkey_index
    }

    /// The LID that it came from, on InfiniBand.
    pub fn source_lid(&self) -> u32 {
        self.completion().slid
    }

    /// How it reached an InfiniBand port.
    pub fn ib_arrival(&self, port: Port<'_>) -> Arrival {
        let wc = self.completion();
        let opa = port.has(bindings::RDMA_CORE_CAP_OPA_AH);
        Arrival::Ib {
            slid: wc.slid as u16,
            sl: wc.sl,
            path_bits: wc.dlid_path_bits,
            opa,
        }
    }

    /// Its routing header, if it had one.
    pub fn routing_header(&self, port: Port<'_>) -> Option<RoutingHeader> {
        let (wc, grh) = (self.completion(), self.grh());
        let has = |flag| wc.wc_flags as bindings::ib_wc_flags & flag != 0;
        if !has(bindings::IB_WC_GRH) {
            return None;
        }
        let header = core::ptr::from_ref(grh).cast::<bindings::rdma_network_hdr>();
        let network = if !port.is_roce() {
            bindings::RDMA_NETWORK_IB
        } else if has(bindings::IB_WC_WITH_NETWORK_HDR_TYPE) {
            wc.network_hdr_type.into()
        // SAFETY: The union is the size of a GRH.
        } else if unsafe { bindings::ib_get_rdma_header_version(header) } == 4 {
            bindings::RDMA_NETWORK_IPV4
        } else if grh.next_hdr == IPPROTO_UDP {
            bindings::RDMA_NETWORK_IPV6
        } else {
            bindings::RDMA_NETWORK_ROCE_V1
        };
        let (mut source, mut destination) = Default::default();
        // SAFETY: As above, and both GIDs are writable.
        if unsafe {
            bindings::ib_get_gids_from_rdma_hdr(header, network, &mut source, &mut destination)
        } != 0
        {
            return None;
        }
        let (flow_label, traffic_class) = if network == bindings::RDMA_NETWORK_IPV4 {
            // SAFETY: The offset is within the GRH.
            (0, unsafe { *header.cast::<u8>().add(IPV4_TOS) })
        } else {
            let word = u32::from_be(grh.version_tclass_flow);
            (word, (word >> 20) as u8)
        };
        let (gid_type, traffic_class) = match network {
            bindings::RDMA_NETWORK_IB => (bindings::IB_GID_TYPE_IB, traffic_class),
            bindings::RDMA_NETWORK_ROCE_V1 => (bindings::IB_GID_TYPE_ROCE, traffic_class),
            // A mark of congestion on the way here says nothing of the way back.
            _ => (
                bindings::IB_GID_TYPE_ROCE_UDP_ENCAP,
                traffic_class & !ECN_BITS,
            ),
        };
        Some(RoutingHeader {
            source: gid::from_c(&source),
            destination: gid::from_c(&destination),
            flow_label: FlowLabel::new(flow_label),
            traffic_class,
            gid_type,
            vlan: has(bindings::IB_WC_WITH_VLAN).then_some(wc.vlan_id),
        })
    }
}

impl Drop for ReceivedMad {
    fn drop(&mut self) {
        // SAFETY: By the invariant it is ours to free.
        unsafe { bindings::ib_free_recv_mad(self.0.as_ptr()) }
    }
}
