// SPDX-License-Identifier: GPL-2.0

//! The way to a peer.

use crate::{adapter::Adapter, port::Port};
use kernel::{prelude::*, sync::Arc};
use proto::{path::Link, Gid};
use rdma::{bindings, cm::QpPath, mad::AhAttr, path, GidAttr};

#[derive(Clone)]
pub(crate) struct Route {
    pub(crate) port: Arc<Port>,
    pub(crate) address: AhAttr,
    pub(crate) pkey_index: u16,
    /// Where the QP sends, if that is not where CM messages go.
    pub(crate) data_lid: Option<u16>,
}

impl Route {
    /// The route along a path, which must start on `adapter`. May sleep for an unresolved RoCE path.
    pub(crate) fn along(
        adapter: &Adapter,
        record: &bindings::sa_path_rec,
        sgid: Option<&GidAttr>,
    ) -> Result<Self> {
        let path = path::from_c(record);
        let gid_type = match path.link {
            Link::RoceV2 { .. } => bindings::IB_GID_TYPE_ROCE_UDP_ENCAP,
            Link::RoceV1 { .. } => bindings::IB_GID_TYPE_ROCE,
            Link::Ib { .. } | Link::Opa { .. } => bindings::IB_GID_TYPE_IB,
        };
        let number = match sgid {
            Some(sgid) if *sgid.device() == *adapter.device => sgid.port_number(),
            Some(_) => return Err(EINVAL),
            None => GidAttr::find(&adapter.device, path.sgid, gid_type)
                .map_err(|_| EINVAL)?
                .port_number(),
        };
        let (port, hardware) = adapter
            .port(number)
            .zip(adapter.device.port(number))
            .ok_or(EINVAL)?;
        let pkey_index = hardware.pkey_index(path.pkey)?;
        if hardware.is_roce() == (gid_type == bindings::IB_GID_TYPE_IB) {
            return Err(EINVAL);
        }
        let address = AhAttr::from_path(hardware, record, sgid)?;
        Ok(Self {
            port: port.clone(),
            address,
            pkey_index,
            data_lid: None,
        })
    }

    pub(crate) fn is_roce(&self) -> bool {
        self.address.next_hop().is_some()
    }

    /// Whether its source address is gone for good.
    pub(crate) fn is_dead(&self) -> bool {
        self.is_roce() && self.address.sgid().is_some_and(|sgid| !sgid.is_current())
    }

    /// What the port knows the peer by: its GID, or else its LID in the place of one.
    pub(crate) fn peer(&self) -> Gid {
        match self.address.sgid() {
            Some(_) => self.address.dgid(),
            None => Gid::new(0, self.address.dlid().into()),
        }
    }

    pub(crate) fn for_qp(&self) -> QpPath<'_> {
        QpPath {
            address: &self.address,
            pkey_index: self.pkey_index,
            data_lid: self.data_lid,
        }
    }
}
