// SPDX-License-Identifier: GPL-2.0

//! What a consumer can set on an id.

use super::{Id, State};
use kernel::prelude::*;
use rdma::bindings;

#[derive(Clone, Copy, Default)]
pub(super) struct Options {
    pub(super) tos: Option<u8>,
    pub(super) ack_timeout: Option<u8>,
    pub(super) min_rnr_timer: Option<u8>,
    pub(super) reusable: bool,
    /// Binding settles it, if the consumer has not.
    pub(super) family_only: Option<bool>,
    /// One of `RDMA_NODE_*`, or zero for any.
    pub(super) node_type: u8,
}

impl Id {
    pub(crate) fn set_tos(&self, tos: u8) {
        let mut inner = self.shared.lock();
        inner.options.tos = Some(tos);
        inner.show_tos(tos);
    }

    pub(crate) fn set_ack_timeout(&self, timeout: u8) -> Result {
        if !matches!(
            self.shared.qp_type(),
            bindings::IB_QPT_RC | bindings::IB_QPT_XRC_INI
        ) {
            return Err(EINVAL);
        }
        self.shared.lock().options.ack_timeout = Some(timeout);
        Ok(())
    }

    pub(crate) fn set_min_rnr_timer(&self, timer: u8) -> Result {
        if timer > 31
            || !matches!(
                self.shared.qp_type(),
                bindings::IB_QPT_RC | bindings::IB_QPT_XRC_TGT
            )
        {
            return Err(EINVAL);
        }
        self.shared.lock().options.min_rnr_timer = Some(timer);
        Ok(())
    }

    /// Others may have relied on it, so a bound id cannot take it back, except by listening.
    pub(crate) fn set_reusable(&self, reusable: bool) -> Result {
        let mut inner = self.shared.lock();
        match (&inner.state, reusable) {
            (State::Listening(_), _) => return Err(EINVAL),
            (State::Idle, _) | (_, true) => inner.options.reusable = reusable,
            _ => return Err(EINVAL),
        }
        super::bind::restate(&inner);
        Ok(())
    }

    pub(crate) fn set_family_only(&self, family_only: bool) -> Result {
        let mut inner = self.shared.lock();
        if !matches!(inner.state, State::Idle | State::Bound) {
            return Err(EINVAL);
        }
        inner.options.family_only = Some(family_only);
        super::bind::restate(&inner);
        Ok(())
    }

    pub(crate) fn restrict_node_type(&self, node_type: u8) -> Result {
        use bindings::{RDMA_NODE_IB_CA, RDMA_NODE_RNIC, RDMA_NODE_UNSPECIFIED};
        let node_type = match node_type.into() {
            RDMA_NODE_UNSPECIFIED => 0,
            RDMA_NODE_IB_CA | RDMA_NODE_RNIC => node_type,
            _ => return Err(EINVAL),
        };
        let mut inner = self.shared.lock();
        if !matches!(inner.state, State::Idle) {
            return Err(EALREADY);
        }
        inner.options.node_type = node_type;
        Ok(())
    }
}
