// SPDX-License-Identifier: GPL-2.0

//! Paths between two ports.

use crate::{time::Timeout, FlowLabel, Gid, ServiceId};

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
