// SPDX-License-Identifier: GPL-2.0

//! A port's defaults for new connections, which configfs changes.

use kernel::{
    prelude::*,
    sync::atomic::{Atomic, Relaxed},
};
use proto::knobs::Knob;
use rdma::bindings::{
    ib_gid_type, IB_GID_TYPE_IB as GID_IB, IB_GID_TYPE_ROCE as GID_ROCE_V1,
    IB_GID_TYPE_ROCE_UDP_ENCAP as GID_ROCE_V2,
};

/// The settings of one port. Each value is within its [`Knob`]'s range.
pub(crate) struct Settings {
    /// A bit for each `ib_gid_type` that the port supports.
    gid_types: usize,
    roce_version: Atomic<u32>,
    tos: Atomic<u32>,
    response_timeout: Atomic<u32>,
    retries: Atomic<u32>,
    packet_lifetime: Atomic<u32>,
}

/// The type among `supported` that a RoCE version stands for.
fn gid_type_of(version: u32, supported: usize) -> Option<ib_gid_type> {
    let candidates: &[_] = match version {
        2 => &[GID_ROCE_V2],
        _ => &[GID_ROCE_V1, GID_IB],
    };
    let mut candidates = candidates.iter().copied();
    candidates.find(|gid_type| supported & (1 << gid_type) != 0)
}

impl Settings {
    /// The defaults for a port with this result of `roce_gid_type_mask_support`.
    pub(crate) fn new(gid_types: usize) -> Self {
        Self {
            gid_types,
            roce_version: Atomic::new(gid_type_of(2, gid_types).map_or(1, |_| 2)),
            tos: Atomic::new(0),
            response_timeout: Atomic::new(20),
            retries: Atomic::new(15),
            packet_lifetime: Atomic::new(16),
        }
    }

    pub(crate) fn gid_type(&self) -> ib_gid_type {
        gid_type_of(self.roce_version.load(Relaxed), self.gid_types).unwrap_or(GID_IB)
    }

    pub(crate) fn tos(&self) -> u8 {
        self.tos.load(Relaxed) as u8
    }

    pub(crate) fn response_timeout(&self) -> u8 {
        self.response_timeout.load(Relaxed) as u8
    }

    pub(crate) fn retries(&self) -> u8 {
        self.retries.load(Relaxed) as u8
    }

    pub(crate) fn packet_lifetime(&self) -> u8 {
        self.packet_lifetime.load(Relaxed) as u8
    }

    fn cell(&self, knob: Knob) -> Result<&Atomic<u32>> {
        match knob {
            Knob::RoceMode => Ok(&self.roce_version),
            Knob::RoceTos => Ok(&self.tos),
            Knob::ResponseTimeout => Ok(&self.response_timeout),
            Knob::Retries => Ok(&self.retries),
            Knob::PacketLifetime => Ok(&self.packet_lifetime),
            Knob::EarlyRetry | Knob::PendingLimit => Err(EOPNOTSUPP),
        }
    }

    pub(crate) fn get(&self, knob: Knob) -> Result<u32> {
        Ok(self.cell(knob)?.load(Relaxed))
    }

    /// Sets `knob` to a value from its range, unless the port cannot use it.
    pub(crate) fn set(&self, knob: Knob, value: u32) -> Result {
        if knob == Knob::RoceMode && gid_type_of(value, self.gid_types).is_none() {
            pr_info!("the port does not support RoCE v{value}\n");
            return Err(EINVAL);
        }
        self.cell(knob)?.store(value, Relaxed);
        Ok(())
    }
}
