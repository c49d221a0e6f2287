// SPDX-License-Identifier: GPL-2.0

//! Paths between two ports, and how messages describe them.

use crate::{
    message::{Lap, PathInfo, Req},
    time::Timeout,
    FlowLabel, Gid, ServiceId,
};

/// How a path is addressed on its link.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs)]
pub enum Link {
    Ib { slid: u16, dlid: u16 },
    Opa { slid: u32, dlid: u32 },
    RoceV1 { dmac: [u8; 6] },
    RoceV2 { dmac: [u8; 6] },
}

/// A path as one end sees it: the source is this end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs)]
pub struct Path {
    pub sgid: Gid,
    pub dgid: Gid,
    pub link: Link,
    pub service_id: ServiceId,
    pub flow_label: FlowLabel,
    pub hop_limit: u8,
    pub traffic_class: u8,
    pub pkey: u16,
    pub sl: u8,
    pub mtu: u8,
    pub rate: u8,
    pub packet_lifetime: Timeout,
}

/// The LID that stands for "whichever the packet came by".
const PERMISSIVE_LID: u16 = 0xffff;
/// LIDs from here up do not fit an InfiniBand message, so OPA carries them in the GIDs.
const FIRST_EXTENDED_LID: u32 = 0xc000;
const OPA_OUI: u64 = 0x00_066a;

impl Gid {
    /// The LID in an OPA address.
    pub fn opa_lid(self) -> Option<u32> {
        (self.interface_id() >> 40 == OPA_OUI).then_some(self.interface_id() as u32)
    }

    fn with_opa_lid(self, lid: u32) -> Self {
        Self::new(self.prefix(), (OPA_OUI << 40) | u64::from(lid))
    }
}

/// How a message reached us on its link.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs)]
pub enum Arrival {
    /// `opa` says whether the port understands OPA addresses.
    Ib {
        slid: u16,
        sl: u8,
        path_bits: u8,
        opa: bool,
    },
    /// `dmac` is the next hop on the way back.
    Roce { v2: bool, dmac: [u8; 6] },
}

impl PathInfo {
    /// How a REQ describes a path. `inbound_lid` is where a router should send the peer's packets.
    pub fn offer(path: &Path, ack_delay: Timeout, inbound_lid: Option<u16>) -> Self {
        let (mut local_gid, mut remote_gid) = (path.sgid, path.dgid);
        let lids = match path.link {
            Link::Ib { slid, dlid } => (slid, dlid),
            Link::Opa { slid, dlid } if slid.max(dlid) >= FIRST_EXTENDED_LID => {
                (local_gid, remote_gid) =
                    (local_gid.with_opa_lid(slid), remote_gid.with_opa_lid(dlid));
                (0, 0)
            }
            Link::Opa { slid, dlid } => (slid as u16, dlid as u16),
            Link::RoceV1 { .. } | Link::RoceV2 { .. } => (0, 0),
        };
        let subnet_local = path.hop_limit <= 1;
        let routed = (inbound_lid.unwrap_or(PERMISSIVE_LID), PERMISSIVE_LID);
        let (local_lid, remote_lid) = if subnet_local { lids } else { routed };
        Self {
            local_lid,
            remote_lid,
            local_gid,
            remote_gid,
            flow_label: path.flow_label,
            rate: path.rate,
            traffic_class: path.traffic_class,
            hop_limit: path.hop_limit,
            sl: path.sl,
            subnet_local,
            ack_timeout: path.packet_lifetime.doubled().plus(ack_delay),
        }
    }

    /// Fills in what a sender in another subnet could not know.
    fn localised(mut self, arrival: Arrival) -> Self {
        if let (
            Arrival::Ib {
                slid,
                sl,
                path_bits,
                ..
            },
            false,
        ) = (arrival, self.subnet_local)
        {
            if self.local_lid == PERMISSIVE_LID {
                (self.local_lid, self.sl) = (slid, sl);
            }
            if self.remote_lid == PERMISSIVE_LID {
                self.remote_lid = path_bits.into();
            }
        }
        self
    }

    /// The path from the receiver's end.
    fn reversed(&self, arrival: Arrival, service_id: ServiceId, pkey: u16, mtu: u8) -> Path {
        let link = match (arrival, self.local_gid.opa_lid()) {
            (Arrival::Roce { v2: true, dmac }, _) => Link::RoceV2 { dmac },
            (Arrival::Roce { v2: false, dmac }, _) => Link::RoceV1 { dmac },
            (Arrival::Ib { opa: true, .. }, Some(dlid)) => Link::Opa {
                slid: self.remote_gid.interface_id() as u32,
                dlid,
            },
            (Arrival::Ib { .. }, _) => Link::Ib {
                slid: self.remote_lid,
                dlid: self.local_lid,
            },
        };
        Path {
            sgid: self.remote_gid,
            dgid: self.local_gid,
            link,
            service_id,
            flow_label: self.flow_label,
            hop_limit: self.hop_limit,
            traffic_class: self.traffic_class,
            pkey,
            sl: self.sl,
            mtu,
            rate: self.rate,
            packet_lifetime: self.ack_timeout.halved(),
        }
    }
}

impl Req {
    /// The receiver's primary path. Label and traffic class are the REQ's; `hop_limit` is that of
    /// the way back, and messages return to the LID that they came from.
    pub fn primary_path(&self, arrival: Arrival, hop_limit: u8) -> Path {
        let mut info = PathInfo {
            hop_limit,
            ..self.primary.localised(arrival)
        };
        if let Arrival::Ib { slid, .. } = arrival {
            info.local_lid = slid;
        }
        info.reversed(arrival, self.service_id, self.pkey, self.mtu)
    }

    /// The LID that the sender wants its data at, which may not be the one that it sent from.
    pub fn data_lid(&self, arrival: Arrival) -> u16 {
        self.primary.localised(arrival).local_lid
    }

    /// The receiver's alternate path, if one is offered.
    pub fn alternate_path(&self, arrival: Arrival) -> Option<Path> {
        let info = self.alternate.localised(arrival);
        (info.local_lid != 0 || info.local_gid.opa_lid().is_some())
            .then(|| info.reversed(arrival, self.service_id, self.pkey, self.mtu))
    }
}

impl Lap {
    /// The receiver's new alternate path, for a connection with this P_Key and MTU.
    pub fn path(&self, arrival: Arrival, pkey: u16, mtu: u8) -> Path {
        let Self {
            local_lid,
            remote_lid,
            local_gid,
            remote_gid,
            ..
        } = *self;
        let Self {
            flow_label,
            rate,
            traffic_class,
            hop_limit,
            sl,
            ack_timeout,
            ..
        } = *self;
        let info = PathInfo {
            local_lid,
            remote_lid,
            local_gid,
            remote_gid,
            flow_label,
            rate,
            traffic_class,
            hop_limit,
            sl,
            subnet_local: true,
            ack_timeout,
        };
        info.reversed(arrival, ServiceId::default(), pkey, mtu)
    }
}

/// The LID that a QP should use in place of its path's, if `lid` names one.
pub fn data_lid(lid: u16) -> Option<u16> {
    (lid != 0 && lid != PERMISSIVE_LID).then_some(lid)
}
