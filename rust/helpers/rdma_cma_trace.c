// SPDX-License-Identifier: GPL-2.0

#include <rdma/rdma_cm.h>
#include <rdma/ib_cm.h>

#include "cma_priv.h"

#define CREATE_TRACE_POINTS
#define CREATE_RUST_TRACE_POINTS
#include <trace/rdma_cma.h>
