// SPDX-License-Identifier: GPL-2.0

//! Which service ids may be listened on.

use crate::ServiceId;

/// The top byte of the ids that the CM hands out.
const ASSIGNED_RANGE: u64 = 0x02;

/// The service id is one that only the CM may assign.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reserved;

impl ServiceId {
    /// Asks the CM for a fresh id.
    pub const ASSIGN: Self = Self(ASSIGNED_RANGE << 56);

    /// The id to listen on when a consumer asks for this one. `serial` counts up from zero.
    pub fn for_listen(self, serial: impl FnOnce() -> u64) -> Result<Self, Reserved> {
        if self == Self::ASSIGN {
            // Never `ASSIGN` itself, which could not be told from a request.
            Ok(Self(Self::ASSIGN.0 + 1 + serial() % ((1 << 56) - 1)))
        } else if self.0 >> 56 == ASSIGNED_RANGE {
            Err(Reserved)
        } else {
            Ok(self)
        }
    }
}
