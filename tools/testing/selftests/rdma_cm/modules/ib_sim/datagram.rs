// SPDX-License-Identifier: GPL-2.0

//! Datagrams, unicast and multicast, with the record and the chosen loss of MADs.

use crate::{
    c,
    fabric::{Fabric, ADAPTERS},
    port::{Gid, Mad, PERMISSIVE_LID, PKEYS},
    qp::{Address, Operation, QpId, Request},
};

const MTU: usize = 4096;
const GRH_SIZE: usize = 40;
const MULTICAST_QPN: u32 = 0xff_ffff;
/// Marks a request's Q_Key as "use the QP's own".
const OWN_QKEY: u32 = 1 << 31;

/// A datagram's headers.
#[derive(Clone, Copy)]
pub(crate) struct Header {
    pub(crate) address: Address,
    pub(crate) slid: u32,
    pub(crate) sgid: Gid,
    pub(crate) pkey: u16,
    pub(crate) qkey: u32,
    pub(crate) src_qpn: u32,
    pub(crate) dest_qpn: u32,
}

impl Header {
    fn grh(&self, length: usize) -> [u8; GRH_SIZE] {
        let mut grh = [0; GRH_SIZE];
        if let Some(route) = self.address.global {
            let first =
                6 << 28 | u32::from(route.traffic_class) << 20 | route.flow_label & 0xf_ffff;
            grh[..4].copy_from_slice(&first.to_be_bytes());
            grh[4..6].copy_from_slice(&(length as u16).to_be_bytes());
            grh[6..8].copy_from_slice(&[0x1b, route.hop_limit]);
            grh[8..24].copy_from_slice(&self.sgid);
            grh[24..].copy_from_slice(&route.dgid);
        }
        grh
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Membership {
    pub(crate) qp: QpId,
    pub(crate) mgid: Gid,
    pub(crate) mlid: u32,
}

/// An order to lose the next `count` MADs of one kind.
pub(crate) struct Loss {
    pub(crate) class: u8,
    pub(crate) attribute: u16,
    pub(crate) count: u32,
}

/// A MAD that a QP1 sent.
pub(crate) struct Record {
    pub(crate) number: u64,
    pub(crate) adapter: usize,
    pub(crate) header: Header,
    pub(crate) lost: bool,
    pub(crate) mad: Mad,
}

impl Fabric {
    pub(crate) fn send_datagram(
        &mut self,
        id: QpId,
        request: &Request,
    ) -> Result<(), c::ib_wc_status> {
        let (
            Some(qp),
            &Operation::Datagram {
                address,
                dest_qpn,
                qkey,
                pkey_index,
            },
        ) = (self.qps.get(&id), &request.operation)
        else {
            return Err(c::IB_WC_LOC_QP_OP_ERR);
        };
        if request.buffers.len() > MTU {
            return Err(c::IB_WC_LOC_LEN_ERR);
        }
        let port = self.port(id.adapter);
        let pkey_index = if qp.kind == c::IB_QPT_GSI {
            pkey_index
        } else {
            qp.attr.pkey_index
        };
        let (sgid, gid_type) = port.source(&address).ok_or(c::IB_WC_LOC_QP_OP_ERR)?;
        let header = Header {
            address,
            slid: match address.dlid {
                PERMISSIVE_LID => PERMISSIVE_LID,
                _ => port.lid | u32::from(port.path_bits(address.path_bits.into())),
            },
            sgid,
            pkey: port.pkey(pkey_index).ok_or(c::IB_WC_LOC_QP_OP_ERR)?,
            qkey: if qkey & OWN_QKEY != 0 {
                qp.attr.qkey
            } else {
                qkey
            },
            src_qpn: id.qpn,
            dest_qpn,
        };
        let link_carries_it = (id.qpn == 0 || port.state == c::IB_PORT_ACTIVE)
            && gid_type != c::IB_GID_TYPE_ROCE_UDP_ENCAP;

        // A datagram may be lost, for want of memory too.
        let Ok(payload) = request.buffers.gather() else {
            return Ok(());
        };
        let lost = id.qpn == 1 && self.observe(id.adapter, header, &payload);
        if link_carries_it && !lost {
            self.carry(id.adapter, &header, &payload);
        }
        Ok(())
    }

    /// Records a MAD, and returns whether it is to be lost.
    fn observe(&mut self, adapter: usize, header: Header, payload: &[u8]) -> bool {
        let Some(&mad): Option<&Mad> = payload.first_chunk() else {
            return false;
        };
        let kind = (mad[1], u16::from_be_bytes([mad[16], mad[17]]));
        let lost = self
            .losses
            .iter_mut()
            .find(|loss| (loss.class, loss.attribute) == kind && loss.count > 0)
            .map(|loss| loss.count -= 1)
            .is_some();

        if self.records.is_full() {
            self.records.pop();
        }
        self.last_record += 1;
        let number = self.last_record;
        let _ = self.records.push(Record {
            number,
            adapter,
            header,
            lost,
            mad,
        });
        lost
    }

    fn carry(&mut self, from: usize, header: &Header, payload: &[u8]) {
        let Address { dlid, global, .. } = header.address;
        let qpn = header.dest_qpn;
        if qpn == MULTICAST_QPN {
            let mut index = 0;
            while let Some(&member) = self.memberships.get(index) {
                if member.mlid == dlid && global.is_some_and(|route| route.dgid == member.mgid) {
                    self.deliver(member.qp, header, payload);
                }
                index += 1;
            }
        } else if let Some(link) = header.address.ethernet {
            self.switch(link.dmac, header, payload);
        } else if qpn == 0 && dlid == PERMISSIVE_LID {
            let adapter = (from + 1) % ADAPTERS;
            self.deliver(QpId { adapter, qpn }, header, payload);
        } else {
            self.unicast(header, payload);
        }
    }

    /// Hands a datagram to the port that it is addressed to. Returns `None` if nothing takes it.
    pub(crate) fn unicast(&mut self, header: &Header, payload: &[u8]) -> Option<()> {
        let adapter = self.route(header.address.dlid)?;
        let gid = self.port(adapter).gid();
        if header.address.global.is_some_and(|route| route.dgid != gid) {
            return None;
        }
        self.deliver(
            QpId {
                adapter,
                qpn: header.dest_qpn,
            },
            header,
            payload,
        )
    }

    pub(crate) fn deliver(&mut self, id: QpId, header: &Header, payload: &[u8]) -> Option<()> {
        let qp = self.qps.get(&id).filter(|qp| qp.can_receive())?;
        let port = self.port(id.adapter);
        let admits = |index: &u16| header.qkey == qp.attr.qkey && port.admits(*index, header.pkey);
        let pkey_index = match qp.kind {
            c::IB_QPT_SMI => (header.src_qpn == 0).then_some(0),
            c::IB_QPT_GSI => (0..PKEYS as u16).find(admits),
            c::IB_QPT_UD => Some(qp.attr.pkey_index).filter(admits),
            _ => None,
        }?;
        let dlid = header.address.dlid;
        let path_bits = if port.has_lid(dlid) {
            port.path_bits(dlid)
        } else {
            0
        };

        let grh = header.grh(payload.len());
        let describe = |completion: &mut c::ib_wc| {
            completion.src_qp = header.src_qpn;
            completion.slid = header.slid;
            completion.sl = header.address.sl;
            completion.pkey_index = pkey_index;
            completion.dlid_path_bits = path_bits;
            if header.address.global.is_some() {
                completion.wc_flags = c::IB_WC_GRH as i32;
            }
            if header.address.ethernet.is_some() {
                completion.wc_flags |= c::IB_WC_WITH_NETWORK_HDR_TYPE as i32;
                completion.network_hdr_type = c::RDMA_NETWORK_ROCE_V1 as u8;
                // Only a VLAN tag could carry it.
                completion.sl = 0;
            }
        };
        self.receive(id, GRH_SIZE + payload.len(), [&grh, payload], describe)
            .ok()
    }
}
