// SPDX-License-Identifier: GPL-2.0

//! A configfs subsystem in which `mkdir DEVICE` makes `DEVICE/ports/N/FILE`.
//!
//! The inner directories are default groups, which [`kernel::configfs`] lacks.
//!
//! C header: `include/linux/configfs.h`

use crate::bindings;
use core::{fmt, ptr, slice};
use kernel::{
    container_of,
    error::{from_result, to_result},
    page::PAGE_SIZE,
    prelude::*,
    static_lock_class,
    str::{CString, Formatter},
    types::Opaque,
};

/// The devices that can have a directory.
pub trait Devices {
    /// How many ports the device called `name` has. They are numbered from 1.
    fn port_count(name: &CStr) -> Result<u32>;
}

/// A file in each port's directory. A directory outlives its device, so it holds only the name.
pub trait PortFile {
    /// The file's name.
    const NAME: &'static CStr;

    /// Writes the file's contents, at most a page.
    fn show(device: &CStr, port: u32, out: &mut dyn fmt::Write) -> Result;

    /// Acts on what was written to the file.
    fn store(device: &CStr, port: u32, written: &[u8]) -> Result;
}

/// A [`PortFile`] with its type erased.
pub struct File(bindings::configfs_attribute);

impl File {
    /// A file that all can read and root can write.
    pub fn new<F: PortFile>(module: &'static ThisModule) -> Self {
        Self(bindings::configfs_attribute {
            ca_name: F::NAME.as_char_ptr(),
            ca_owner: module.as_ptr().cast(),
            ca_mode: 0o644,
            show: Some(show::<F>),
            store: Some(store::<F>),
        })
    }
}

/// What configfs points into for as long as the subsystem is registered.
struct Subsystem {
    raw: Opaque<bindings::configfs_subsystem>,
    root_operations: bindings::configfs_group_operations,
    node_operations: bindings::configfs_item_operations,
    root_type: bindings::config_item_type,
    /// Of a device's directory and of `ports`.
    branch_type: bindings::config_item_type,
    port_type: bindings::config_item_type,
    files: KVec<File>,
    /// Points to each of `files`, and ends with a null.
    file_list: KVec<*mut bindings::configfs_attribute>,
}

/// A registered subsystem. Dropping it unregisters it.
///
/// # Invariants
///
/// The pointer owns a `KBox<Subsystem>` that is registered with configfs.
pub struct Registration(*mut Subsystem);

// SAFETY: Any thread may unregister a subsystem.
unsafe impl Send for Registration {}
// SAFETY: A shared reference gives access to nothing.
unsafe impl Sync for Registration {}

impl Registration {
    /// Registers the subsystem `name`.
    ///
    /// Keep the result until `module` exits: each device's directory holds the module, so only then
    /// are they all known to be gone.
    pub fn new<D: Devices, const N: usize>(
        module: &'static ThisModule,
        name: &CStr,
        files: [File; N],
    ) -> Result<Self> {
        let empty_type = || bindings::config_item_type {
            ct_owner: module.as_ptr().cast(),
            ..Default::default()
        };
        let mut new = KBox::new(
            Subsystem {
                raw: Opaque::zeroed(),
                root_operations: bindings::configfs_group_operations {
                    make_group: Some(make_group::<D>),
                    ..Default::default()
                },
                node_operations: bindings::configfs_item_operations {
                    release: Some(release),
                    ..Default::default()
                },
                root_type: empty_type(),
                branch_type: empty_type(),
                port_type: empty_type(),
                files: KVec::new(),
                file_list: KVec::new(),
            },
            GFP_KERNEL,
        )?;
        let parts = &mut *new;
        for file in files {
            parts.files.push(file, GFP_KERNEL)?;
        }
        for file in parts.files.iter_mut() {
            parts.file_list.push(&raw mut file.0, GFP_KERNEL)?;
        }
        parts.file_list.push(ptr::null_mut(), GFP_KERNEL)?;
        parts.port_type.ct_attrs = parts.file_list.as_mut_ptr();

        let new = KBox::into_raw(new);
        // SAFETY: `new` is valid and not yet shared, and stays where it is until `drop`. The C
        // structure is zeroed, and its group and mutex are initialised before it is registered.
        let registered = to_result(unsafe {
            (*new).root_type.ct_group_ops = &raw const (*new).root_operations;
            (*new).branch_type.ct_item_ops = &raw const (*new).node_operations;
            (*new).port_type.ct_item_ops = &raw const (*new).node_operations;
            let raw = (*new).raw.get();
            bindings::config_group_init_type_name(
                &raw mut (*raw).su_group,
                name.as_char_ptr(),
                &raw const (*new).root_type,
            );
            kernel::bindings::__mutex_init(
                (&raw mut (*raw).su_mutex).cast(),
                c"su_mutex".as_char_ptr(),
                static_lock_class!().as_ptr(),
            );
            bindings::configfs_register_subsystem(raw)
        });
        if let Err(error) = registered {
            // SAFETY: `new` came from `into_raw`, and configfs kept nothing.
            drop(unsafe { KBox::from_raw(new) });
            return Err(error);
        }
        Ok(Self(new))
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        // SAFETY: By the invariant the subsystem is registered and ours, and once it is
        // unregistered nothing points into it.
        unsafe {
            bindings::configfs_unregister_subsystem((*self.0).raw.get());
            drop(KBox::from_raw(self.0));
        }
    }
}

/// A directory below the root. The last reference to its group frees it, in [`release`].
#[repr(C)]
struct Node {
    /// First, so that a pointer to the group or its item is a pointer to the node.
    group: Opaque<bindings::config_group>,
    device: CString,
    /// Zero above the ports.
    port: u32,
}

/// One reference to a [`Node`]'s group, which configfs has not been given yet.
struct NewNode(*mut bindings::config_group);

impl NewNode {
    /// # Safety
    ///
    /// `kind` is the branch or port type of a registered [`Subsystem`].
    unsafe fn new(
        name: &CStr,
        kind: *const bindings::config_item_type,
        device: &CStr,
        port: u32,
    ) -> Result<Self> {
        let node = Node {
            group: Opaque::zeroed(),
            device: device.try_into()?,
            port,
        };
        let group = KBox::into_raw(KBox::new(node, GFP_KERNEL)?).cast();
        let node = Self(group);
        // SAFETY: `group` is zeroed and ours. `kind` has `release`, which frees the node.
        to_result(unsafe {
            bindings::config_group_init(group);
            let item = &raw mut (*group).cg_item;
            (*item).ci_type = kind;
            bindings::config_item_set_name(item, c"%s".as_char_ptr(), name.as_char_ptr())
        })?;
        Ok(node)
    }

    fn add_default_group(&self, child: Self) {
        // SAFETY: Both groups are initialised and not yet shared. The list takes over the child's
        // reference, which `release` gives back.
        unsafe {
            let entry = &raw mut (*child.into_raw()).group_entry;
            let children = &raw mut (*self.0).default_groups;
            kernel::bindings::list_add_tail(entry.cast(), children.cast());
        }
    }

    fn into_raw(self) -> *mut bindings::config_group {
        core::mem::ManuallyDrop::new(self).0
    }
}

impl Drop for NewNode {
    fn drop(&mut self) {
        // SAFETY: We own one reference to the group.
        unsafe { bindings::config_item_put(&raw mut (*self.0).cg_item) };
    }
}

/// # Safety
///
/// `root` is the group of a registered [`Subsystem`], and `name` is a C string.
unsafe extern "C" fn make_group<D: Devices>(
    root: *mut bindings::config_group,
    name: *const c_char,
) -> *mut bindings::config_group {
    // SAFETY: By the contract, `root` is inside a `Subsystem`, which no longer changes.
    let (name, branch, leaf) = unsafe {
        let raw = container_of!(root, bindings::configfs_subsystem, su_group);
        let subsystem = container_of!(Opaque::cast_from(raw), Subsystem, raw);
        (
            CStr::from_char_ptr(name),
            &raw const (*subsystem).branch_type,
            &raw const (*subsystem).port_type,
        )
    };
    // SAFETY: Every call below passes one of the subsystem's two types.
    let node = |directory: &CStr, kind, port| unsafe { NewNode::new(directory, kind, name, port) };

    let made = D::port_count(name).and_then(|count| {
        let ports = node(c"ports", branch, 0)?;
        for port in 1..=count {
            ports.add_default_group(node(&CString::try_from_fmt(fmt!("{port}"))?, leaf, port)?);
        }
        let device = node(name, branch, 0)?;
        device.add_default_group(ports);
        Ok(device.into_raw())
    });
    made.unwrap_or_else(Error::to_ptr)
}

/// # Safety
///
/// `item` is a [`Node`]'s, and has no references left.
unsafe extern "C" fn release(item: *mut bindings::config_item) {
    // SAFETY: The node came from `KBox::into_raw`, and is ours alone by the contract.
    unsafe {
        bindings::configfs_remove_default_groups(item.cast());
        drop(KBox::from_raw(item.cast::<Node>()));
    }
}

/// # Safety
///
/// `item` is a live [`Node`]'s, and `page` is a page to write to.
unsafe extern "C" fn show<F: PortFile>(
    item: *mut bindings::config_item,
    page: *mut c_char,
) -> isize {
    // SAFETY: By the contract. configfs zeroes the page when it allocates it.
    let (node, page) = unsafe {
        (
            &*item.cast::<Node>(),
            slice::from_raw_parts_mut(page.cast(), PAGE_SIZE),
        )
    };
    from_result(|| {
        let mut out = Formatter::new(page);
        F::show(&node.device, node.port, &mut out)?;
        Ok(out.bytes_written() as isize)
    })
}

/// # Safety
///
/// `item` is a live [`Node`]'s, and `page` holds `len` bytes.
unsafe extern "C" fn store<F: PortFile>(
    item: *mut bindings::config_item,
    page: *const c_char,
    len: usize,
) -> isize {
    // SAFETY: By the contract.
    let (node, written) = unsafe {
        (
            &*item.cast::<Node>(),
            slice::from_raw_parts(page.cast(), len),
        )
    };
    from_result(|| F::store(&node.device, node.port, written).map(|()| len as isize))
}
