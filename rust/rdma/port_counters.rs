// SPDX-License-Identifier: GPL-2.0

//! Groups of counters in a port's sysfs directory.
//!
//! C header: `include/rdma/ib_sysfs.h`

use crate::{bindings, device::Port, Device};
use core::{fmt::Write, ptr};
use kernel::{
    error::to_result,
    prelude::*,
    str::Formatter,
    sync::{
        aref::ARef,
        atomic::{Atomic, Relaxed},
        Arc,
    },
};

/// `GROUPS` directories of `FILES` counters each.
pub type Counters<const GROUPS: usize, const FILES: usize> = [[Atomic<u64>; FILES]; GROUPS];

#[repr(C)]
struct File {
    raw: bindings::ib_port_attribute,
    counter: *const Atomic<u64>,
}

/// What sysfs points into. The vectors are filled once, and never move after that.
#[derive(Default)]
struct Tables {
    files: KVec<File>,
    /// Each group's files, and a null after each group.
    file_lists: KVec<*mut bindings::attribute>,
    groups: KVec<bindings::attribute_group>,
    group_list: KVec<*const bindings::attribute_group>,
}

/// Keeps counters visible. It must be dropped before the client's `remove` returns.
///
/// # Invariants
///
/// `tables` is registered on the port, and its files point into `_counters`.
pub struct Registration<const GROUPS: usize, const FILES: usize> {
    device: ARef<Device>,
    port_number: u32,
    tables: Tables,
    _counters: Arc<Counters<GROUPS, FILES>>,
}

// SAFETY: The pointers lead only to what this value owns, and to statics.
unsafe impl<const GROUPS: usize, const FILES: usize> Send for Registration<GROUPS, FILES> {}

impl<const GROUPS: usize, const FILES: usize> Registration<GROUPS, FILES> {
    /// Shows `counters` under these names, for anyone to read.
    pub fn new(
        port: Port<'_>,
        group_names: [&'static CStr; GROUPS],
        file_names: [&'static CStr; FILES],
        counters: Arc<Counters<GROUPS, FILES>>,
    ) -> Result<Self> {
        let mut tables = Tables::default();
        for (counter, name) in counters
            .iter()
            .flat_map(|group| group.iter().zip(file_names))
        {
            let mut raw = bindings::ib_port_attribute {
                show: Some(show),
                ..Default::default()
            };
            (raw.attr.name, raw.attr.mode) = (name.as_char_ptr(), 0o444);
            #[cfg(CONFIG_DEBUG_LOCK_ALLOC)]
            {
                raw.attr.key = kernel::static_lock_class!().as_ptr().cast();
            }
            tables.files.push(File { raw, counter }, GFP_KERNEL)?;
        }
        for group in tables.files.chunks_mut(FILES) {
            for file in group {
                tables
                    .file_lists
                    .push(ptr::from_mut(file).cast(), GFP_KERNEL)?;
            }
            tables.file_lists.push(ptr::null_mut(), GFP_KERNEL)?;
        }
        for (list, name) in tables.file_lists.chunks_mut(FILES + 1).zip(group_names) {
            let mut group = bindings::attribute_group {
                name: name.as_char_ptr(),
                ..Default::default()
            };
            group.__bindgen_anon_2.attrs = list.as_mut_ptr();
            tables.groups.push(group, GFP_KERNEL)?;
        }
        for group in &tables.groups {
            tables.group_list.push(group, GFP_KERNEL)?;
        }
        tables.group_list.push(ptr::null(), GFP_KERNEL)?;
        let (device, port_number) = (port.device(), port.number());
        // SAFETY: The port is valid, and the tables stay where they are until `drop`.
        to_result(unsafe {
            bindings::ib_port_register_client_groups(
                device.as_raw(),
                port_number,
                tables.group_list.as_mut_ptr(),
            )
        })?;
        Ok(Self {
            device: device.into(),
            port_number,
            tables,
            _counters: counters,
        })
    }
}

impl<const GROUPS: usize, const FILES: usize> Drop for Registration<GROUPS, FILES> {
    fn drop(&mut self) {
        let groups = self.tables.group_list.as_mut_ptr();
        // SAFETY: By the invariant these are registered. This waits for readers.
        unsafe {
            bindings::ib_port_unregister_client_groups(
                self.device.as_raw(),
                self.port_number,
                groups,
            )
        }
    }
}

/// # Safety
///
/// Only for sysfs to call, with the attribute of a registered [`File`] and a page to fill.
unsafe extern "C" fn show(
    _: *mut bindings::ib_device,
    _: u32,
    file: *mut bindings::ib_port_attribute,
    page: *mut c_char,
) -> isize {
    // SAFETY: The attribute begins a `File`, whose counter outlives it. sysfs zeroes the page.
    let (counter, text) = unsafe {
        (
            &*(*file.cast::<File>()).counter,
            &mut *page.cast::<[u8; 32]>(),
        )
    };
    let mut out = Formatter::new(text);
    match writeln!(out, "{}", counter.load(Relaxed)) {
        Ok(()) => out.bytes_written() as isize,
        Err(_) => EINVAL.to_errno() as isize,
    }
}
