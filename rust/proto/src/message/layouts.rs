// SPDX-License-Identifier: GPL-2.0

//! The fixed fields of each message. "Local" is the sender.

use super::{
    field::{layout, Field},
    Mad, Subject,
};
use crate::{time::Timeout, CommId, FlowLabel, Gid, Guid, Psn, Qpn, RejectReason, ServiceId};

layout! {
    /// The header of every MAD.
    Header {
        base_version: u8 = 0, 0, 8;
        class: u8 = 1, 0, 8;
        class_version: u8 = 2, 0, 8;
        method: u8 = 3, 0, 8;
        tid: u64 = 8, 0, 64;
        attribute: u16 = 16, 0, 16;
        modifier: u32 = 20, 0, 32;
    }

    /// A path within a REQ.
    PathInfo {
        local_lid: u16 = 0, 0, 16;
        remote_lid: u16 = 2, 0, 16;
        local_gid: Gid = 4, 0, 128;
        remote_gid: Gid = 20, 0, 128;
        flow_label: FlowLabel = 36, 0, 20;
        rate: u8 = 39, 2, 6;
        traffic_class: u8 = 40, 0, 8;
        hop_limit: u8 = 41, 0, 8;
        sl: u8 = 42, 0, 4;
        subnet_local: bool = 42, 4, 1;
        ack_timeout: Timeout = 43, 0, 5;
    }

    /// Asks for a connection.
    Req {
        local_id: CommId = 0, 0, 32;
        vendor_id: u32 = 5, 0, 24;
        service_id: ServiceId = 8, 0, 64;
        guid: Guid = 16, 0, 64;
        qkey: u32 = 28, 0, 32;
        qpn: Qpn = 32, 0, 24;
        responder_resources: u8 = 35, 0, 8;
        initiator_depth: u8 = 39, 0, 8;
        remote_response_timeout: Timeout = 43, 0, 5;
        transport: u8 = 43, 5, 2;
        flow_control: bool = 43, 7, 1;
        psn: Psn = 44, 0, 24;
        local_response_timeout: Timeout = 47, 0, 5;
        retry_count: u8 = 47, 5, 3;
        pkey: u16 = 48, 0, 16;
        mtu: u8 = 50, 0, 4;
        rnr_retry_count: u8 = 50, 5, 3;
        max_retries: u8 = 51, 0, 4;
        srq: bool = 51, 4, 1;
        extended_transport: u8 = 51, 5, 3;
        primary: PathInfo = 52, 0, 352;
        alternate: PathInfo = 96, 0, 352;
    }

    /// Asks for more time to answer.
    Mra {
        local_id: CommId = 0, 0, 32;
        remote_id: CommId = 4, 0, 32;
        subject: Subject = 8, 0, 2;
        service_timeout: Timeout = 9, 0, 5;
    }

    /// Refuses or abandons a connection.
    Rej {
        local_id: CommId = 0, 0, 32;
        remote_id: CommId = 4, 0, 32;
        subject: Subject = 8, 0, 2;
        info_length: u8 = 9, 0, 7;
        reason: RejectReason = 10, 0, 16;
        // The start of the additional information, if the reason is a timeout.
        timed_out_guid: Guid = 12, 0, 64;
    }

    /// Accepts a connection.
    Rep {
        local_id: CommId = 0, 0, 32;
        remote_id: CommId = 4, 0, 32;
        qkey: u32 = 8, 0, 32;
        qpn: Qpn = 12, 0, 24;
        vendor_id_high: u8 = 15, 0, 8;
        xrc_qpn: Qpn = 16, 0, 24;
        vendor_id_middle: u8 = 19, 0, 8;
        psn: Psn = 20, 0, 24;
        vendor_id_low: u8 = 23, 0, 8;
        responder_resources: u8 = 24, 0, 8;
        initiator_depth: u8 = 25, 0, 8;
        target_ack_delay: Timeout = 26, 0, 5;
        failover_accepted: u8 = 26, 5, 2;
        flow_control: bool = 26, 7, 1;
        rnr_retry_count: u8 = 27, 0, 3;
        srq: bool = 27, 3, 1;
        guid: Guid = 28, 0, 64;
    }

    /// All that an RTU or a DREP holds, and all that is used of an APR.
    Ids {
        local_id: CommId = 0, 0, 32;
        remote_id: CommId = 4, 0, 32;
    }

    /// Asks to end a connection.
    Dreq {
        local_id: CommId = 0, 0, 32;
        remote_id: CommId = 4, 0, 32;
        remote_qpn: Qpn = 8, 0, 24;
    }

    /// Proposes an alternate path.
    Lap {
        local_id: CommId = 0, 0, 32;
        remote_id: CommId = 4, 0, 32;
        local_lid: u16 = 20, 0, 16;
        remote_lid: u16 = 22, 0, 16;
        local_gid: Gid = 24, 0, 128;
        remote_gid: Gid = 40, 0, 128;
        flow_label: FlowLabel = 56, 0, 20;
        traffic_class: u8 = 59, 0, 8;
        hop_limit: u8 = 60, 0, 8;
        rate: u8 = 61, 2, 6;
        sl: u8 = 62, 0, 4;
        ack_timeout: Timeout = 63, 0, 5;
    }

    /// Asks which datagram QP offers a service.
    SidrReq {
        request_id: CommId = 0, 0, 32;
        pkey: u16 = 4, 0, 16;
        service_id: ServiceId = 8, 0, 64;
    }

    /// Answers a SIDR_REQ.
    SidrRep {
        request_id: CommId = 0, 0, 32;
        status: u8 = 4, 0, 8;
        info_length: u8 = 5, 0, 8;
        vendor_id_high: u16 = 6, 0, 16;
        qpn: Qpn = 8, 0, 24;
        vendor_id_low: u8 = 11, 0, 8;
        service_id: ServiceId = 12, 0, 64;
        qkey: u32 = 20, 0, 32;
    }
}

impl Rep {
    /// The vendor whose enhanced connection establishment options are in the header's modifier.
    pub fn vendor_id(&self) -> u32 {
        u32::from_be_bytes([
            0,
            self.vendor_id_high,
            self.vendor_id_middle,
            self.vendor_id_low,
        ])
    }

    /// Spreads a vendor id over the three spare bytes that hold it.
    pub fn set_vendor_id(&mut self, id: u32) {
        [
            _,
            self.vendor_id_high,
            self.vendor_id_middle,
            self.vendor_id_low,
        ] = id.to_be_bytes();
    }
}

impl SidrRep {
    /// Nothing offers the service.
    pub const UNSUPPORTED: u8 = 1;
    /// The service refuses.
    pub const REJECT: u8 = 2;

    /// Spreads a vendor id over the two spare fields that hold it.
    pub fn set_vendor_id(&mut self, id: u32) {
        (self.vendor_id_high, self.vendor_id_low) = ((id >> 8) as u16, id as u8);
    }
}
