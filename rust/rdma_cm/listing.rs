// SPDX-License-Identifier: GPL-2.0

//! The list of live ids in debugfs.

use crate::entry::manager;
use core::fmt::Write;
use rdma::debugfs::Table;

/// A row's key is its namespace's number, and then its id's.
pub(crate) struct Ids;

impl Table for Ids {
    fn heading(&self) -> &'static str {
        crate::id::Id::HEADING
    }

    fn row(&self, from: u64, out: &mut dyn Write) -> Option<u64> {
        let (mut wanted, mut first_id) = ((from >> 32) as u32, from as u32);
        loop {
            let (found, namespace) = manager().namespaces.lock().first_from(wanted)?;
            let next = namespace
                .ids
                .lock()
                .first_from(if found == wanted { first_id } else { 0 });
            if let Some((number, id)) = next {
                // The caller notices an overflow itself.
                let _ = id.describe(out);
                return Some(u64::from(found) << 32 | u64::from(number));
            }
            (wanted, first_id) = (found.checked_add(1)?, 0);
        }
    }
}
