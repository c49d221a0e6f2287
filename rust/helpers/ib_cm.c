// SPDX-License-Identifier: GPL-2.0
/* The C part of ib_cm.ko: its helpers, and its exports, which Rust cannot declare. */

#include <linux/export.h>
#include <rdma/ib_cm.h>

#include "ib_cm_admin.h"

#include "common.c"
#include "ib_cm_inlines.c"

EXPORT_SYMBOL(ib_cm_init_qp_attr);
EXPORT_SYMBOL(ib_cm_insert_listen);
EXPORT_SYMBOL(ib_cm_listen);
EXPORT_SYMBOL(ib_cm_notify);
EXPORT_SYMBOL(ib_create_cm_id);
EXPORT_SYMBOL(ib_destroy_cm_id);
EXPORT_SYMBOL(ib_prepare_cm_mra);
EXPORT_SYMBOL(ib_send_cm_drep);
EXPORT_SYMBOL(ib_send_cm_dreq);
EXPORT_SYMBOL(ib_send_cm_rej);
EXPORT_SYMBOL(ib_send_cm_rep);
EXPORT_SYMBOL(ib_send_cm_req);
EXPORT_SYMBOL(ib_send_cm_rtu);
EXPORT_SYMBOL(ib_send_cm_sidr_rep);
EXPORT_SYMBOL(ib_send_cm_sidr_req);
EXPORT_SYMBOL(ibcm_reject_msg);

EXPORT_SYMBOL_GPL(ib_cm_name_listener);
EXPORT_SYMBOL_GPL(ib_cm_tune_port);
