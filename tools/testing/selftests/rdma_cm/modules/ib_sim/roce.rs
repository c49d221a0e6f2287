// SPDX-License-Identifier: GPL-2.0

//! An Ethernet port: the GID table that ib_core fills, and the delivery of RoCE v1 datagrams.

use crate::{
    c,
    datagram::Header,
    fabric::{Fabric, ADAPTERS},
    port::Gid,
    qp::QpId,
};

/// ib_core gives each address a v1 entry and then a v2 one. With an odd size, the last address to
/// fit has only the first.
pub(crate) const GIDS: usize = 15;

pub(crate) type Mac = [u8; 6];
pub(crate) type GidTable = [Option<GidEntry>; GIDS];

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct GidEntry {
    pub(crate) gid: Gid,
    pub(crate) kind: c::ib_gid_type,
    pub(crate) mac: Mac,
}

impl Fabric {
    /// Hands a frame to the port that has its MAC address, and its GID as a v1 entry.
    pub(crate) fn switch(&mut self, mac: Mac, header: &Header, payload: &[u8]) -> Option<()> {
        let wanted = Some(GidEntry {
            gid: header.address.global?.dgid,
            kind: c::IB_GID_TYPE_ROCE,
            mac,
        });
        let adapter = (0..ADAPTERS).find(|adapter| {
            let table = self.port(*adapter).gids.as_ref();
            table.is_some_and(|table| table.contains(&wanted))
        })?;
        let qpn = header.dest_qpn;
        self.deliver(QpId { adapter, qpn }, header, payload)
    }
}
