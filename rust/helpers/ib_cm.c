// SPDX-License-Identifier: GPL-2.0
/* The C part of ib_cm.ko: its helpers, and its exports, which Rust cannot declare. */

#include <linux/export.h>
#include <rdma/ib_cm.h>

#include "common.c"
