// SPDX-License-Identifier: GPL-2.0

//! Fixtures.

#![allow(dead_code, reason = "each test file uses some")]

pub mod arbitrary;
pub mod network;

use proto::{
    connection::{Connection, Lifetimes, Transport},
    message::{PathInfo, Req},
    time::{Instant, Span, Timeout},
    CommId, Guid, Psn, Qpn, ServiceId,
};

pub const CLIENT: CommId = CommId(0xc11e_0001);
pub const SERVER: CommId = CommId(0x5e4e_0002);
pub const TID: u64 = 0x77_0000_0001;
pub const LIFETIMES: Lifetimes = Lifetimes {
    primary: Timeout::new(16),
    alternate: None,
};

pub fn ms(millis: u32) -> Span {
    Span::from_millis(millis)
}

/// This many milliseconds after the test began.
pub fn at(millis: u32) -> Instant {
    Instant::from_nanos(1_000_000_000) + ms(millis)
}

/// A REQ with rdma_cm's defaults.
pub fn req() -> Req {
    Req {
        local_id: CLIENT,
        service_id: ServiceId(0x0106_1234),
        guid: Guid(0xc1),
        qpn: Qpn::new(0x11),
        psn: Psn::new(0x1111),
        responder_resources: 4,
        initiator_depth: 2,
        remote_response_timeout: Timeout::new(20),
        local_response_timeout: Timeout::new(20),
        retry_count: 6,
        rnr_retry_count: 5,
        max_retries: 15,
        pkey: 0xffff,
        mtu: 3,
        primary: PathInfo {
            ack_timeout: Timeout::new(17),
            ..PathInfo::default()
        },
        ..Req::default()
    }
}

pub fn client() -> Connection {
    Connection::connect(&mut req(), Transport::Rc, LIFETIMES, TID)
}

pub fn server() -> Connection {
    Connection::requested(&req(), Transport::Rc, LIFETIMES, TID, SERVER)
}

/// A linear congruential generator, so that a failing seed can be run again.
pub struct Random(pub u64);

impl Random {
    pub fn below(&mut self, bound: u32) -> u32 {
        self.0 = self
            .0
            .wrapping_mul(6_364_136_223_846_793_005)
            .wrapping_add(1_442_695_040_888_963_407);
        (((self.0 >> 32) * u64::from(bound)) >> 32) as u32
    }

    pub fn percent(&mut self, chance: u32) -> bool {
        self.below(100) < chance
    }

    pub fn bytes(&mut self, length: usize) -> Vec<u8> {
        (0..length).map(|_| self.below(256) as u8).collect()
    }
}
