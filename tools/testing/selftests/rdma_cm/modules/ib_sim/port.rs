// SPDX-License-Identifier: GPL-2.0

//! A port and its subnet management agent (IBA chapter 14).

use crate::{
    c,
    qp::Address,
    roce::{GidTable, GIDS},
};
use kernel::prelude::*;

pub(crate) const MAD_SIZE: usize = 256;
pub(crate) const PKEYS: usize = 32;
pub(crate) const VENDOR_ID: u32 = 0x001405;
pub(crate) const PERMISSIVE_LID: u32 = 0xffff;

pub(crate) type Gid = [u8; 16];
pub(crate) type Mad = [u8; MAD_SIZE];
/// The attribute that a subnet management packet carries.
type Attribute = [u8; 64];

const CLASS_LID_ROUTED: u8 = 0x01;
const CLASS_DIRECTED_ROUTE: u8 = 0x81;
const GET: u8 = 0x01;
const SET: u8 = 0x02;
const GET_RESP: u8 = 0x81;
const RETURNING: u16 = 0x8000;
const UNSUPPORTED_ATTRIBUTE: u16 = 0x0c;
const INVALID_FIELD: u16 = 0x1c;

const NODE_DESCRIPTION: u16 = 0x10;
const NODE_INFO: u16 = 0x11;
const GUID_INFO: u16 = 0x14;
const PORT_INFO: u16 = 0x15;
const PKEY_TABLE: u16 = 0x16;
const SL_TO_VL_TABLE: u16 = 0x17;
const SM_INFO: u16 = 0x20;

/// A field of an attribute: its offset and width in bits, as the specification's tables give them.
#[derive(Clone, Copy)]
pub(crate) struct Field(pub(crate) usize, pub(crate) usize);

impl Field {
    fn bits(self) -> impl DoubleEndedIterator<Item = (usize, u8)> {
        (self.0..self.0 + self.1).map(|bit| (bit / 8, 0x80 >> (bit % 8)))
    }

    pub(crate) fn get(self, bytes: &[u8]) -> u64 {
        self.bits().fold(0, |value, (at, mask)| {
            value << 1 | u64::from(bytes.get(at).is_some_and(|byte| byte & mask != 0))
        })
    }

    fn set(self, bytes: &mut [u8], value: u64) {
        for (place, (at, mask)) in self.bits().rev().enumerate() {
            if let Some(byte) = bytes.get_mut(at) {
                *byte = *byte & !mask | if value >> place & 1 == 1 { mask } else { 0 };
            }
        }
    }
}

// PortInfo's fields.
const GID_PREFIX: Field = Field(64, 64);
const LID: Field = Field(128, 16);
const SM_LID: Field = Field(144, 16);
const CAPABILITIES: Field = Field(160, 32);
const STATE: Field = Field(260, 4);
const LMC: Field = Field(277, 3);
const NEIGHBOR_MTU: Field = Field(288, 4);
const SM_SL: Field = Field(292, 4);
const OPERATIONAL_VLS: Field = Field(344, 4);
const CLIENT_REREGISTER: Field = Field(408, 1);
const SUBNET_TIMEOUT: Field = Field(411, 5);
const ERROR_THRESHOLDS: Field = Field(424, 8);

const LINK_UP: u8 = 5;
const WIDTH_4X: u8 = 2;
const SPEED_SDR: u8 = 1;

/// PortInfo's constant fields.
const LINK: [(Field, u8); 12] = [
    (Field(224, 8), 1), // LocalPortNum
    (Field(232, 8), WIDTH_4X),
    (Field(240, 8), WIDTH_4X),
    (Field(248, 8), WIDTH_4X),
    (Field(256, 4), SPEED_SDR),
    (Field(264, 4), LINK_UP),
    (Field(268, 4), 2), // LinkDownDefaultState: polling
    (Field(280, 4), SPEED_SDR),
    (Field(284, 4), SPEED_SDR),
    (Field(296, 4), 1), // VLCap: VL0 alone
    (Field(332, 4), c::IB_MTU_4096 as u8),
    (Field(400, 8), 1), // GUIDCap
];

pub(crate) struct Port {
    pub(crate) guid: u64,
    pub(crate) prefix: u64,
    pub(crate) lid: u32,
    pub(crate) lmc: u8,
    pub(crate) state: c::ib_port_state,
    pub(crate) capabilities: u32,
    pub(crate) pkeys: [u16; PKEYS],
    /// Only an Ethernet port has a table.
    pub(crate) gids: Option<GidTable>,
    /// The PortInfo that the subnet manager last set, for the fields that only it cares about.
    settings: Attribute,
    sl_to_vl: Attribute,
}

/// The agent's answer, and the port events that the request caused, as bits.
pub(crate) struct Answer {
    pub(crate) mad: Mad,
    pub(crate) events: u32,
}

impl Port {
    /// A port whose link has just come up.
    pub(crate) fn new(adapter: usize) -> Self {
        let mut pkeys = [0; PKEYS];
        pkeys[0] = 0xffff;
        let mut settings = [0; 64];
        NEIGHBOR_MTU.set(&mut settings, c::IB_MTU_4096.into());
        OPERATIONAL_VLS.set(&mut settings, 1);
        Self {
            guid: u64::from(VENDOR_ID) << 40 | (adapter as u64 + 1),
            prefix: 0xfe80 << 48,
            lid: 0,
            lmc: 0,
            state: c::IB_PORT_INIT,
            capabilities: c::IB_PORT_SL_MAP_SUP | c::IB_PORT_CLIENT_REG_SUP,
            pkeys,
            gids: None,
            settings,
            sl_to_vl: [0; 64],
        }
    }

    /// An Ethernet port, which needs no subnet manager.
    pub(crate) fn ethernet(adapter: usize) -> Self {
        Self {
            state: c::IB_PORT_ACTIVE,
            capabilities: 0,
            gids: Some([None; GIDS]),
            ..Self::new(adapter)
        }
    }

    /// The GID that packets to `address` come from, and its type.
    pub(crate) fn source(&self, address: &Address) -> Option<(Gid, c::ib_gid_type)> {
        let Some(table) = &self.gids else {
            return Some((self.gid(), c::IB_GID_TYPE_IB));
        };
        let entry = (*table.get(usize::from(address.ethernet?.sgid_index))?)?;
        Some((entry.gid, entry.kind))
    }

    pub(crate) fn gid(&self) -> Gid {
        (u128::from(self.prefix) << 64 | u128::from(self.guid)).to_be_bytes()
    }

    pub(crate) fn has_lid(&self, lid: u32) -> bool {
        self.lid != 0 && lid >> self.lmc == self.lid >> self.lmc
    }

    pub(crate) fn path_bits(&self, lid: u32) -> u8 {
        (lid & ((1 << self.lmc) - 1)) as u8
    }

    pub(crate) fn pkey(&self, index: u16) -> Option<u16> {
        self.pkeys.get(usize::from(index)).copied()
    }

    /// Whether the entry at `index` admits `pkey`: one partition, and at least one full member.
    pub(crate) fn admits(&self, index: u16, pkey: u16) -> bool {
        self.pkey(index).is_some_and(|own| {
            pkey & 0x7fff != 0 && (own ^ pkey) & 0x7fff == 0 && (own | pkey) & 0x8000 != 0
        })
    }

    pub(crate) fn attributes(&self) -> c::ib_port_attr {
        c::ib_port_attr {
            subnet_prefix: self.prefix,
            state: self.state,
            max_mtu: c::IB_MTU_4096,
            active_mtu: NEIGHBOR_MTU.get(&self.settings) as c::ib_mtu,
            gid_tbl_len: self.gids.as_ref().map_or(1, |table| table.len() as c_int),
            port_cap_flags: self.capabilities,
            max_msg_sz: 1 << 30,
            pkey_tbl_len: PKEYS as u16,
            sm_lid: SM_LID.get(&self.settings) as u32,
            lid: self.lid,
            lmc: self.lmc,
            max_vl_num: 1,
            sm_sl: SM_SL.get(&self.settings) as u8,
            subnet_timeout: SUBNET_TIMEOUT.get(&self.settings) as u8,
            active_width: WIDTH_4X,
            active_speed: SPEED_SDR.into(),
            phys_state: LINK_UP,
            ..Default::default()
        }
    }

    /// Answers `request`, unless it is for someone else.
    pub(crate) fn answer(&mut self, request: &Mad) -> Option<Answer> {
        let [_, class, _, method, ..] = *request;
        if !matches!(class, CLASS_LID_ROUTED | CLASS_DIRECTED_ROUTE) {
            return None;
        }
        let id = Field(128, 16).get(request) as u16;
        if !matches!(method, GET | SET) || id == SM_INFO {
            return None;
        }
        let modifier = Field(160, 32).get(request);
        let given: &Attribute = request[64..].first_chunk()?;

        let events = match (method, id, modifier) {
            (SET, PORT_INFO, _) => self.set_port_info(given),
            (SET, PKEY_TABLE, 0) => self.set_pkeys(given),
            (SET, SL_TO_VL_TABLE, _) => {
                self.sl_to_vl = *given;
                0
            }
            _ => 0,
        };

        let mut mad = *request;
        let mut status = match self.get(id, modifier) {
            Ok(attribute) => {
                mad[64..128].copy_from_slice(&attribute);
                0
            }
            Err(status) => status,
        };
        if class == CLASS_DIRECTED_ROUTE {
            status |= RETURNING;
        }
        mad[3] = GET_RESP;
        mad[4..6].copy_from_slice(&status.to_be_bytes());
        Some(Answer { mad, events })
    }

    fn get(&self, id: u16, modifier: u64) -> Result<Attribute, u16> {
        let mut data = [0; 64];
        let mut put = |field: Field, value: u64| field.set(&mut data, value);
        match (id, modifier) {
            (NODE_DESCRIPTION, _) => put(Field(0, 64), u64::from_be_bytes(*b"ib_sim\0\0")),
            (NODE_INFO, _) => {
                put(Field(0, 32), 0x0101_0101); // Versions 1 and 1; an adapter; one port.
                for guid in [32, 96, 160] {
                    put(Field(guid, 64), self.guid);
                }
                put(Field(224, 16), PKEYS as u64);
                put(Field(288, 8), 1); // LocalPortNum
                put(Field(296, 24), VENDOR_ID.into());
            }
            (GUID_INFO, 0) => put(Field(0, 64), self.guid),
            (PORT_INFO, _) => {
                for (field, value) in LINK {
                    put(field, value.into());
                }
                for field in [SM_LID, NEIGHBOR_MTU, SM_SL, OPERATIONAL_VLS] {
                    put(field, field.get(&self.settings));
                }
                for field in [SUBNET_TIMEOUT, ERROR_THRESHOLDS] {
                    put(field, field.get(&self.settings));
                }
                put(GID_PREFIX, self.prefix);
                put(LID, self.lid.into());
                put(LMC, self.lmc.into());
                put(CAPABILITIES, self.capabilities.into());
                put(STATE, self.state.into());
            }
            (PKEY_TABLE, 0) => {
                for (index, pkey) in self.pkeys.into_iter().enumerate() {
                    put(Field(16 * index, 16), pkey.into());
                }
            }
            (SL_TO_VL_TABLE, _) => return Ok(self.sl_to_vl),
            (GUID_INFO | PKEY_TABLE, _) => return Err(INVALID_FIELD),
            _ => return Err(UNSUPPORTED_ATTRIBUTE),
        }
        Ok(data)
    }

    fn set_port_info(&mut self, info: &Attribute) -> u32 {
        let before = self.attributes();
        self.settings = *info;
        self.prefix = GID_PREFIX.get(info);
        self.lid = LID.get(info) as u32;
        self.lmc = LMC.get(info) as u8;
        self.state = match STATE.get(info) as c::ib_port_state {
            c::IB_PORT_NOP => self.state,
            // The link trains again at once.
            c::IB_PORT_DOWN => c::IB_PORT_INIT,
            state => state,
        };

        let after = self.attributes();
        let [was_active, is_active] = [before.state, after.state].map(|s| s == c::IB_PORT_ACTIVE);
        let event = |happened: bool, event| u32::from(happened) << event;
        event(
            before.subnet_prefix != after.subnet_prefix,
            c::IB_EVENT_GID_CHANGE,
        ) | event(
            (before.lid, before.lmc) != (after.lid, after.lmc),
            c::IB_EVENT_LID_CHANGE,
        ) | event(before.sm_lid != after.sm_lid, c::IB_EVENT_SM_CHANGE)
            | event(
                CLIENT_REREGISTER.get(info) == 1,
                c::IB_EVENT_CLIENT_REREGISTER,
            )
            | event(is_active && !was_active, c::IB_EVENT_PORT_ACTIVE)
            | event(was_active && !is_active, c::IB_EVENT_PORT_ERR)
    }

    fn set_pkeys(&mut self, table: &Attribute) -> u32 {
        let pkeys = core::array::from_fn(|index| Field(16 * index, 16).get(table) as u16);
        u32::from(core::mem::replace(&mut self.pkeys, pkeys) != pkeys) << c::IB_EVENT_PKEY_CHANGE
    }
}
