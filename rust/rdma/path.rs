// SPDX-License-Identifier: GPL-2.0

//! Path records.
//!
//! C header: `include/rdma/ib_sa.h`

use crate::{bindings, gid};
use proto::{
    path::{Link, Path},
    time::Timeout,
    FlowLabel, ServiceId,
};

/// The value of a C path record.
pub fn from_c(record: &bindings::sa_path_rec) -> Path {
    let link = &record.__bindgen_anon_1;
    // SAFETY: `rec_type` names the member in use. What is read of each is plain integers.
    let link = unsafe {
        match record.rec_type {
            bindings::SA_PATH_REC_TYPE_ROCE_V1 => Link::RoceV1 {
                dmac: link.roce.dmac,
            },
            bindings::SA_PATH_REC_TYPE_ROCE_V2 => Link::RoceV2 {
                dmac: link.roce.dmac,
            },
            bindings::SA_PATH_REC_TYPE_OPA => Link::Opa {
                slid: u32::from_be(link.opa.slid),
                dlid: u32::from_be(link.opa.dlid),
            },
            _ => Link::Ib {
                slid: u16::from_be(link.ib.slid),
                dlid: u16::from_be(link.ib.dlid),
            },
        }
    };
    Path {
        sgid: gid::from_c(&record.sgid),
        dgid: gid::from_c(&record.dgid),
        link,
        service_id: ServiceId(u64::from_be(record.service_id)),
        flow_label: FlowLabel::new(u32::from_be(record.flow_label)),
        hop_limit: record.hop_limit,
        traffic_class: record.traffic_class,
        pkey: u16::from_be(record.pkey),
        sl: record.sl,
        mtu: record.mtu,
        rate: record.rate,
        packet_lifetime: Timeout::new(record.packet_life_time),
    }
}

/// A reversible C path record with exactly these values. A RoCE route counts as resolved.
pub fn to_c(path: &Path) -> bindings::sa_path_rec {
    let exactly = bindings::IB_SA_EQ as u8;
    let mut record = bindings::sa_path_rec {
        sgid: gid::to_c(path.sgid),
        dgid: gid::to_c(path.dgid),
        service_id: path.service_id.0.to_be(),
        flow_label: path.flow_label.get().to_be(),
        hop_limit: path.hop_limit,
        traffic_class: path.traffic_class,
        reversible: 1,
        pkey: path.pkey.to_be(),
        sl: path.sl,
        mtu_selector: exactly,
        mtu: path.mtu,
        rate_selector: exactly,
        rate: path.rate,
        packet_life_time_selector: exactly,
        packet_life_time: path.packet_lifetime.get(),
        rec_type: match path.link {
            Link::Ib { .. } => bindings::SA_PATH_REC_TYPE_IB,
            Link::Opa { .. } => bindings::SA_PATH_REC_TYPE_OPA,
            Link::RoceV1 { .. } => bindings::SA_PATH_REC_TYPE_ROCE_V1,
            Link::RoceV2 { .. } => bindings::SA_PATH_REC_TYPE_ROCE_V2,
        },
        ..Default::default()
    };
    let link = &mut record.__bindgen_anon_1;
    match path.link {
        Link::Ib { slid, dlid } => (link.ib.slid, link.ib.dlid) = (slid.to_be(), dlid.to_be()),
        Link::Opa { slid, dlid } => (link.opa.slid, link.opa.dlid) = (slid.to_be(), dlid.to_be()),
        Link::RoceV1 { dmac } | Link::RoceV2 { dmac } => {
            (link.roce.dmac, link.roce.route_resolved) = (dmac, true)
        }
    }
    record
}
