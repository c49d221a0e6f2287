// SPDX-License-Identifier: GPL-2.0

//! Paths, address handle attributes and QP attributes, to and from text.

use crate::text::{fill, report, Arguments, Reply};
use kernel::prelude::*;
use rdma::bindings as c;

/// Applies `$action` to the fields of a path that are plain numbers.
macro_rules! path_numbers {
    ($action:ident, $first:expr, $second:expr) => {
        $action!($first, $second; hop_limit, traffic_class, reversible, numb_path, sl, mtu_selector,
            mtu, rate_selector, rate, packet_life_time_selector, packet_life_time, preference,
            rec_type)
    };
}

pub(crate) fn gid(reply: &mut Reply, key: &str, gid: &c::ib_gid) {
    reply.bytes(key, &rdma::gid::from_c(gid).0);
}

pub(crate) fn path(reply: &mut Reply, prefix: &'static str, path: Option<&c::sa_path_rec>) {
    let Some(path) = path else { return };
    reply.group(prefix, |reply| {
        gid(reply, "dgid", &path.dgid);
        gid(reply, "sgid", &path.sgid);
        reply.number("service_id", u64::from_be(path.service_id));
        reply.number("flow_label", u32::from_be(path.flow_label));
        reply.number("pkey", u16::from_be(path.pkey));
        reply.number("qos_class", u16::from_be(path.qos_class));
        path_numbers!(report, reply, path);
        let link = &path.__bindgen_anon_1;
        // SAFETY: `rec_type` says which member is in use.
        unsafe {
            match path.rec_type {
                c::SA_PATH_REC_TYPE_IB => {
                    reply.number("dlid", u16::from_be(link.ib.dlid));
                    reply.number("slid", u16::from_be(link.ib.slid));
                }
                c::SA_PATH_REC_TYPE_OPA => {
                    reply.number("dlid", u32::from_be(link.opa.dlid));
                    reply.number("slid", u32::from_be(link.opa.slid));
                }
                _ => {
                    reply.bytes("dmac", &link.roce.dmac);
                    reply.number("route_resolved", u8::from(link.roce.route_resolved));
                }
            }
        }
    });
}

pub(crate) fn parse_path(
    arguments: Arguments<'_>,
    prefix: &'static str,
) -> Result<Option<c::sa_path_rec>> {
    let Some(arguments) = arguments.group(prefix) else {
        return Ok(None);
    };
    let mut path = c::sa_path_rec::default();
    path.dgid.raw = arguments.array("dgid")?;
    path.sgid.raw = arguments.array("sgid")?;
    path.service_id = u64::to_be(arguments.number("service_id")?);
    path.flow_label = u32::to_be(arguments.number("flow_label")?);
    path.pkey = u16::to_be(arguments.number("pkey")?);
    path.qos_class = u16::to_be(arguments.number("qos_class")?);
    path_numbers!(fill, path, arguments);
    let link = &mut path.__bindgen_anon_1;
    match path.rec_type {
        c::SA_PATH_REC_TYPE_IB => {
            link.ib.dlid = u16::to_be(arguments.number("dlid")?);
            link.ib.slid = u16::to_be(arguments.number("slid")?);
        }
        c::SA_PATH_REC_TYPE_OPA => {
            link.opa.dlid = u32::to_be(arguments.number("dlid")?);
            link.opa.slid = u32::to_be(arguments.number("slid")?);
        }
        _ => {
            link.roce.dmac = arguments.array("dmac")?;
            link.roce.route_resolved = arguments.number::<u8>("route_resolved")? != 0;
        }
    }
    Ok(Some(path))
}

pub(crate) fn parse_ece(arguments: Arguments<'_>) -> Result<c::rdma_ucm_ece> {
    let mut ece = c::rdma_ucm_ece::default();
    fill!(ece, arguments; vendor_id, attr_mod);
    Ok(ece)
}

pub(crate) fn ah_attr(reply: &mut Reply, prefix: &'static str, attr: &c::rdma_ah_attr) {
    reply.group(prefix, |reply| {
        report!(reply, attr; sl, static_rate, port_num);
        reply.number("type", attr.type_);
        reply.number("is_global", attr.ah_flags);
        gid(reply, "dgid", &attr.grh.dgid);
        report!(reply, attr.grh; flow_label, sgid_index, hop_limit, traffic_class);
        reply.number("has_sgid_attr", u8::from(!attr.grh.sgid_attr.is_null()));
        let link = &attr.__bindgen_anon_1;
        // SAFETY: `type_` says which member is in use.
        unsafe {
            match attr.type_ {
                c::RDMA_AH_ATTR_TYPE_ROCE => reply.bytes("dmac", &link.roce.dmac),
                c::RDMA_AH_ATTR_TYPE_OPA => {
                    report!(reply, link.opa; dlid, src_path_bits)
                }
                _ => report!(reply, link.ib; dlid, src_path_bits),
            }
        }
    });
}

pub(crate) fn qp_attr(reply: &mut Reply, attr: &c::ib_qp_attr) {
    report!(reply, attr; qp_state, path_mtu, path_mig_state, qkey, rq_psn, sq_psn, dest_qp_num,
        qp_access_flags, pkey_index, alt_pkey_index, max_rd_atomic, max_dest_rd_atomic,
        min_rnr_timer, port_num, timeout, retry_cnt, rnr_retry, alt_port_num, alt_timeout);
    ah_attr(reply, "ah.", &attr.ah_attr);
    ah_attr(reply, "alt_ah.", &attr.alt_ah_attr);
}
