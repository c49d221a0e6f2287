// SPDX-License-Identifier: GPL-2.0

//! The settings of a port that ib_cm keeps, as another module reaches them.
//!
//! C header: `include/ib_cm_tuning.h`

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
        // SAFETY: The name is a C string. ib_cm checks the symbol against the prototype of `Tune`.
        let tune = unsafe {
            core::mem::transmute::<*mut c_void, Option<Tune>>(kernel::bindings::__symbol_get(
                SYMBOL.as_char_ptr(),
            ))
        }
        .ok_or(EOPNOTSUPP)?;
        // SAFETY: We hold the symbol's module, the device is valid, and ib_cm checks the port.
        let result = unsafe { tune(device.as_raw(), port, self as u32, &mut value, write) };
        // SAFETY: This gives back the hold that `__symbol_get` took.
        #[cfg(CONFIG_MODULE_UNLOAD)]
        unsafe {
            kernel::bindings::__symbol_put(SYMBOL.as_char_ptr())
        };
        to_result(result).map(|()| value)
    }
}

const SYMBOL: &CStr = c"ib_cm_tune_port";

type Tune = unsafe extern "C" fn(
    *mut bindings::ib_device,
    u32,
    bindings::ib_cm_knob,
    *mut u32,
    bool,
) -> c_int;

// Nothing refers to the function at run time, so the C ib_cm need not have it.
const _: Tune = bindings::ib_cm_tune_port;
