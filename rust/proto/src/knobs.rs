// SPDX-License-Identifier: GPL-2.0

//! The settings that an administrator can change for each port: names, ranges and spellings.

use crate::report::before_nul;
use core::ffi::CStr;
use core::fmt::{self, Display, Formatter};

/// One setting. Every value is a `u32`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Knob {
    /// The RoCE version of new connections, 1 or 2. Version 1 also stands for InfiniBand.
    RoceMode,
    /// The type of service of RoCE connections that do not choose their own.
    RoceTos,
    /// How long to wait for an answer: 4.096 µs times two to this power.
    ResponseTimeout,
    /// How many times an unanswered message is sent again.
    Retries,
    /// The packet lifetime of a RoCE path, encoded like the response timeout.
    PacketLifetime,
    /// Whether a message may be sent again before the response timeout, 0 or 1.
    EarlyRetry,
    /// How many requests may wait for an answer from local listeners.
    PendingLimit,
}

/// The values that a knob takes. Prints as a description of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Values {
    /// `IB/RoCE v1` or `RoCE v2`.
    RoceVersion,
    /// On or off.
    Switch,
    /// A number from the first to the second, both included.
    Range(u32, u32),
}

impl Knob {
    /// Every knob, in the order of the enum.
    pub const ALL: [Self; 7] = [
        Self::RoceMode,
        Self::RoceTos,
        Self::ResponseTimeout,
        Self::Retries,
        Self::PacketLifetime,
        Self::EarlyRetry,
        Self::PendingLimit,
    ];

    /// The name of the knob's file.
    pub const fn name(self) -> &'static CStr {
        match self {
            Self::RoceMode => c"default_roce_mode",
            Self::RoceTos => c"default_roce_tos",
            Self::ResponseTimeout => c"cm_response_timeout",
            Self::Retries => c"cm_max_retries",
            Self::PacketLifetime => c"roce_packet_lifetime",
            Self::EarlyRetry => c"early_retry",
            Self::PendingLimit => c"max_pending_requests",
        }
    }

    /// The values that the knob takes.
    pub const fn values(self) -> Values {
        match self {
            Self::RoceMode => Values::RoceVersion,
            Self::RoceTos => Values::Range(0, 255),
            // 8 is one millisecond, the unit of the modules' timers.
            Self::ResponseTimeout => Values::Range(8, 31),
            Self::Retries => Values::Range(0, 15),
            Self::PacketLifetime => Values::Range(0, 31),
            Self::EarlyRetry => Values::Switch,
            Self::PendingLimit => Values::Range(1, 1 << 20),
        }
    }
}

const ROCE_VERSIONS: [(&str, u32); 3] = [("ib/rocev1", 1), ("rocev1", 1), ("rocev2", 2)];

const SWITCH_POSITIONS: [(&str, u32); 8] = [
    ("n", 0),
    ("y", 1),
    ("no", 0),
    ("yes", 1),
    ("off", 0),
    ("on", 1),
    ("false", 0),
    ("true", 1),
];

impl Values {
    /// Reads what was written to a file. Letter case and surrounding blanks do not matter.
    pub fn parse(self, written: &[u8]) -> Option<u32> {
        let text = before_nul(written).trim_ascii();
        match self {
            Self::RoceVersion => look_up(&ROCE_VERSIONS, text),
            Self::Switch => look_up(&SWITCH_POSITIONS, text).or(number(text).filter(|&n| n <= 1)),
            Self::Range(least, most) => number(text).filter(|value| (least..=most).contains(value)),
        }
    }

    /// Writes `value` as the file shows it.
    pub fn show(self, value: u32, out: &mut dyn fmt::Write) -> fmt::Result {
        match (self, value) {
            (Self::RoceVersion, 1) => writeln!(out, "IB/RoCE v1"),
            (Self::RoceVersion, _) => writeln!(out, "RoCE v{value}"),
            _ => writeln!(out, "{value}"),
        }
    }
}

impl Display for Values {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::RoceVersion => f.write_str("\"IB/RoCE v1\" or \"RoCE v2\""),
            Self::Switch => f.write_str("0 or 1"),
            Self::Range(least, most) => write!(f, "a whole number from {least} to {most}"),
        }
    }
}

fn look_up(words: &[(&str, u32)], text: &[u8]) -> Option<u32> {
    let letters = text
        .iter()
        .filter(|byte| !byte.is_ascii_whitespace())
        .map(u8::to_ascii_lowercase);
    let (_, value) = words
        .iter()
        .find(|(word, _)| word.bytes().eq(letters.clone()))?;
    Some(*value)
}

/// Takes the bases that the kernel's `kstrtou32` does, since scripts already rely on them.
fn number(text: &[u8]) -> Option<u32> {
    let (radix, digits) = match text.strip_prefix(b"+").unwrap_or(text) {
        [b'0', b'x' | b'X', digits @ ..] => (16, digits),
        digits @ [b'0', ..] => (8, digits),
        digits => (10, digits),
    };
    if digits.starts_with(b"+") {
        return None;
    }
    u32::from_str_radix(core::str::from_utf8(digits).ok()?, radix).ok()
}
