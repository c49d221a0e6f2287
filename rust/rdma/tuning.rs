// SPDX-License-Identifier: GPL-2.0

//! The settings of a port that ib_cm keeps, as another module reaches them.
//!
//! C header: `include/ib_cm_admin.h`

use crate::{bindings, Device};
use kernel::{error::to_result, prelude::*};

/// One of those settings. Using it gives `EOPNOTSUPP` while the C ib_cm is loaded.
#[derive(Clone, Copy)]
#[repr(u32)]
pub enum CmKnob {
    /// Whether to send again before the response timeout.
    EarlyRetry = bindings::IB_CM_KNOB_EARLY_RETRY,
    /// The bound on requests that wait for local listeners.
    PendingLimit = bindings::IB_CM_KNOB_PENDING_LIMIT,
}

impl CmKnob {
    /// The value on a port.
    pub fn get(self, device: &Device, port: u32) -> Result<u32> {
        self.tune(device, port, 0, false)
    }

    /// Changes the value on a port.
    pub fn set(self, device: &Device, port: u32, value: u32) -> Result {
        self.tune(device, port, value, true).map(drop)
    }

    fn tune(self, device: &Device, port: u32, mut value: u32, write: bool) -> Result<u32> {
        // SAFETY: The device is valid, and ib_cm checks the port.
        let result = unsafe {
            bindings::try_tune_port(device.as_raw(), port, self as u32, &mut value, write)
        };
        to_result(result).map(|()| value)
    }
}
