// SPDX-License-Identifier: GPL-2.0

//! Tables in debugfs, read a row at a time.
//!
//! [`kernel::debugfs`] formats a whole file into one buffer, and its open files do not hold the
//! module. These need a page whatever their length, and an open one makes `rmmod` refuse.
//!
//! C headers: `include/linux/debugfs.h`, `include/linux/seq_file.h`

use core::{fmt, mem::size_of, ptr};
use kernel::{bindings, prelude::*};

/// The contents of a file: a heading, then rows in the order of their keys.
pub trait Table: Send + Sync + 'static {
    /// The names of the columns, without a newline.
    fn heading(&self) -> &'static str;

    /// Writes the row with the lowest key that is at least `from`, and returns that key, which must
    /// be below 2<sup>62</sup>. Returns `None` if there is no such row.
    ///
    /// This may sleep, but `out` never does. If `out` fails, the same row is asked for again with
    /// more room.
    fn row(&self, from: u64, out: &mut dyn fmt::Write) -> Option<u64>;
}

/// A read-only file that only root can open.
pub struct File {
    name: &'static CStr,
    table: KBox<dyn Table>,
}

impl File {
    /// Describes a file, for [`Directory::new`] to create.
    pub fn new(name: &'static CStr, table: impl Table) -> Result<Self> {
        let table: KBox<dyn Table> = KBox::new(table, GFP_KERNEL)?;
        Ok(Self { name, table })
    }
}

/// A directory at the top of debugfs. Dropping it removes it, and waits for reads in progress.
///
/// # Invariants
///
/// `dentry` is null or came from `debugfs_create_dir`. Its files point to the elements of `files`
/// and to `operations`, which stay where they are until it is removed.
pub struct Directory {
    dentry: *mut bindings::dentry,
    files: KVec<File>,
    operations: KBox<bindings::file_operations>,
}

// SAFETY: Any thread may remove a debugfs directory, and tables are `Send`.
unsafe impl Send for Directory {}
// SAFETY: A shared reference gives access to nothing.
unsafe impl Sync for Directory {}

impl Directory {
    /// Creates the directory. As is usual for debugfs, it is no error if the files do not appear.
    ///
    /// Keep the result until `module` exits: only then is every file known to be closed.
    pub fn new<const N: usize>(
        module: &'static ThisModule,
        name: &CStr,
        files: [File; N],
    ) -> Result<Self> {
        let operations = bindings::file_operations {
            owner: module.as_ptr(),
            open: Some(open),
            read: Some(bindings::seq_read),
            llseek: Some(bindings::seq_lseek),
            release: Some(bindings::seq_release_private),
            ..pin_init::zeroed()
        };
        let mut directory = Self {
            dentry: ptr::null_mut(),
            files: KVec::new(),
            operations: KBox::new(operations, GFP_KERNEL)?,
        };
        for file in files {
            directory.files.push(file, GFP_KERNEL)?;
        }
        directory.create(name);
        Ok(directory)
    }

    #[cfg(CONFIG_DEBUG_FS)]
    fn create(&mut self, name: &CStr) {
        // SAFETY: `name` is a C string, and a null parent means the top of debugfs.
        self.dentry = unsafe { bindings::debugfs_create_dir(name.as_char_ptr(), ptr::null_mut()) };
        for file in &self.files {
            // SAFETY: The parent may be an error pointer. By the invariant, `file` and
            // `operations` outlive the entry.
            unsafe {
                bindings::debugfs_create_file_full(
                    file.name.as_char_ptr(),
                    0o400,
                    self.dentry,
                    ptr::from_ref(file).cast_mut().cast(),
                    ptr::null(),
                    &*self.operations,
                )
            };
        }
    }

    #[cfg(not(CONFIG_DEBUG_FS))]
    fn create(&mut self, _name: &CStr) {}
}

#[cfg(CONFIG_DEBUG_FS)]
impl Drop for Directory {
    fn drop(&mut self) {
        // SAFETY: By the invariant, `dentry` is null, an error pointer or our directory.
        unsafe { bindings::debugfs_remove(self.dentry) };
    }
}

/// The private data of an open file.
///
/// A `seq_file` position is 0 for the heading, a key plus 1 for the rows from that key on, or
/// [`END`].
struct Reader {
    file: *const File,
    /// The position after what `show` wrote last.
    next: bindings::loff_t,
}

const END: bindings::loff_t = bindings::loff_t::MAX;

const SEQUENCE: &bindings::seq_operations = &bindings::seq_operations {
    start: Some(start),
    next: Some(next),
    stop: Some(stop),
    show: Some(show),
};

/// # Safety
///
/// Only for debugfs to call, on a file that [`Directory`] created.
unsafe extern "C" fn open(inode: *mut bindings::inode, file: *mut bindings::file) -> c_int {
    let size = size_of::<Reader>() as c_int;
    // SAFETY: `file` is being opened, and `SEQUENCE` is static.
    let reader = unsafe { bindings::__seq_open_private(file, SEQUENCE, size) };
    if reader.is_null() {
        return ENOMEM.to_errno();
    }
    // SAFETY: `reader` is a zeroed allocation for a `Reader`, and `inode` is valid.
    unsafe { (*reader.cast::<Reader>()).file = (*inode).i_private.cast() };
    0
}

/// # Safety
///
/// Only for `seq_file` to call, on a file that [`open`] opened.
unsafe extern "C" fn start(seq: *mut bindings::seq_file, at: *mut bindings::loff_t) -> *mut c_void {
    // SAFETY: `seq_file` passes valid pointers.
    match unsafe { *at } {
        END => ptr::null_mut(),
        // SAFETY: As above.
        _ => unsafe { (*seq).private },
    }
}

/// # Safety
///
/// As for [`start`], whose result `reader` is.
unsafe extern "C" fn next(
    seq: *mut bindings::seq_file,
    reader: *mut c_void,
    at: *mut bindings::loff_t,
) -> *mut c_void {
    // SAFETY: The pointers are valid, and the `seq_file`'s mutex is held.
    unsafe {
        *at = (*reader.cast::<Reader>()).next;
        start(seq, at)
    }
}

extern "C" fn stop(_: *mut bindings::seq_file, _: *mut c_void) {}

/// # Safety
///
/// As for [`start`], whose result `reader` is.
unsafe extern "C" fn show(seq: *mut bindings::seq_file, reader: *mut c_void) -> c_int {
    // SAFETY: The pointers are valid, and the `seq_file`'s mutex is held.
    let (reader, at) = unsafe { (&mut *reader.cast::<Reader>(), (*seq).index) };
    // SAFETY: debugfs lets no read begin once the file is removed, and removal waits for this one.
    let table = unsafe { &(*reader.file).table };
    let out: &mut dyn fmt::Write = &mut Buffer(seq);

    reader.next = match (at as u64).checked_sub(1) {
        None => {
            // `seq_file` sees for itself that its buffer overflowed.
            let _ = writeln!(out, "{}", table.heading());
            1
        }
        Some(from) => table
            .row(from, out)
            .and_then(|key| key.max(from).checked_add(2)?.try_into().ok())
            .unwrap_or(END),
    };
    0
}

/// # Invariants
///
/// The pointer is to a `seq_file` that is in its `show` operation on this thread.
struct Buffer(*mut bindings::seq_file);

impl fmt::Write for Buffer {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        // SAFETY: The `seq_file` is ours by the invariant, and `text` has that length.
        match unsafe { bindings::seq_write(self.0, text.as_ptr().cast(), text.len()) } {
            0 => Ok(()),
            _ => Err(fmt::Error),
        }
    }
}
