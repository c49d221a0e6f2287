// SPDX-License-Identifier: GPL-2.0

//! The `qps` and `mads` files: a line of `name=number` words for each QP or MAD.

use crate::{c, control::Control, qp::Address};
use core::fmt::{Formatter, Result};

fn address(f: &mut Formatter<'_>, prefix: &str, address: Address) -> Result {
    let mut field = |name: &str, value: u128| write!(f, " {prefix}{name}={value:#x}");
    field("dlid", address.dlid.into())?;
    field("path_bits", address.path_bits.into())?;
    field("sl", address.sl.into())?;
    field("rate", address.rate.into())?;
    if let Some(route) = address.global {
        field("dgid", u128::from_be_bytes(route.dgid))?;
        field("flow_label", route.flow_label.into())?;
        field("traffic_class", route.traffic_class.into())?;
        field("hop_limit", route.hop_limit.into())?;
    }
    if let Some(link) = address.ethernet {
        let dmac = link
            .dmac
            .iter()
            .fold(0, |mac, byte| mac << 8 | u128::from(*byte));
        field("dmac", dmac)?;
        field("sgid_index", link.sgid_index.into())?;
    }
    Ok(())
}

macro_rules! fields {
    ($f:ident, $from:expr, $($name:ident)+) => {
        $(write!($f, " {}={:#x}", stringify!($name), $from.$name)?;)+
    };
}

pub(crate) fn qps(control: &Control, f: &mut Formatter<'_>) -> Result {
    control.hardware.with(|fabric| {
        for (id, qp) in &fabric.qps {
            write!(f, "adapter={} qpn={:#x}", id.adapter, id.qpn)?;
            fields!(f, qp, kind given);
            fields!(f, qp.attr, qp_state qp_access_flags pkey_index port_num qkey path_mtu timeout
                retry_cnt rnr_retry rq_psn sq_psn max_rd_atomic max_dest_rd_atomic min_rnr_timer
                path_mig_state dest_qp_num);
            if qp.given & c::IB_QP_AV != 0 {
                address(f, "", (&qp.attr.ah_attr).into())?;
            }
            if qp.given & c::IB_QP_ALT_PATH != 0 {
                fields!(f, qp.attr, alt_pkey_index alt_port_num alt_timeout);
                address(f, "alt_", (&qp.attr.alt_ah_attr).into())?;
            }
            writeln!(f)?;
        }
        Ok(())
    })
}

pub(crate) fn mads(control: &Control, f: &mut Formatter<'_>) -> Result {
    control.hardware.with(|fabric| {
        for record in fabric.records.iter() {
            write!(
                f,
                "number={} adapter={} lost={}",
                record.number,
                record.adapter,
                u8::from(record.lost)
            )?;
            fields!(f, record.header, slid pkey qkey dest_qpn);
            address(f, "", record.header.address)?;
            f.write_str(" mad=0x")?;
            for piece in record
                .mad
                .chunks(16)
                .filter_map(|piece| piece.first_chunk())
            {
                write!(f, "{:032x}", u128::from_be_bytes(*piece))?;
            }
            writeln!(f)?;
        }
        Ok(())
    })
}
