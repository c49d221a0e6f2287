// SPDX-License-Identifier: GPL-2.0

//! Keeps kmemleak from scanning the stack depot's hash table.
//!
//! Under KASAN that table has two million pointers, and looking each up is most of a scan. None
//! leads to an object that kmemleak tracks, and scanning less can never hide a leak.

use core::ptr;

use kernel::{ffi::c_void, prelude::*};

module! {
    type: LeakScan,
    name: "leak_scan",
    description: "Shortens kmemleak's scans",
    license: "GPL",
    params: {
        stack_table: usize {
            default: 0,
            description: "The address of the kernel's stack_table, which is not exported",
        },
    },
}

extern "C" {
    #[link_name = "rdma_helper_kmemleak_ignore_boot_memory"]
    fn kmemleak_ignore_boot_memory(block: *const c_void);
}

struct LeakScan;

impl kernel::Module for LeakScan {
    fn init(_module: &'static ThisModule) -> Result<Self> {
        let address = module_parameters::stack_table.value();
        if address == 0 {
            return Err(EINVAL);
        }
        // SAFETY: The lab gives the address from the kernel's `System.map`, and boots with
        // `nokaslr`. The variable is a pointer that does not change after boot.
        let table = unsafe { ptr::with_exposed_provenance::<*const c_void>(address).read() };
        // SAFETY: It only looks the address up.
        unsafe { kmemleak_ignore_boot_memory(table) };
        Ok(Self)
    }
}
