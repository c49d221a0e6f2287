// SPDX-License-Identifier: GPL-2.0
/* Helpers that only ib_cm.ko uses. */

#include <rdma/ib_cm.h>

#include "helper.h"

/* bindgen 0.71 lets these two bit fields straddle a word, where the compiler does not. */
HELPER(void, req_event_set_rnr_and_srq, struct ib_cm_req_event_param *req, u8 rnr_retry_count,
       bool srq)
{
	req->rnr_retry_count = rnr_retry_count;
	req->srq = srq;
}
