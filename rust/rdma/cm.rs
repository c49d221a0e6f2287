// SPDX-License-Identifier: GPL-2.0

//! The provider's side of the structures that ib_cm shares with its consumers.
//!
//! C header: `include/rdma/ib_cm.h`

mod event;
mod id;
mod qp_attr;

pub use event::{Circumstances, Report};
pub use id::{Callback, PublicId};
pub use qp_attr::{QpAttr, QpPath};
