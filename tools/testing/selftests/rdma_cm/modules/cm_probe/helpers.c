// SPDX-License-Identifier: GPL-2.0

#include <rdma/ib_cm.h>

#include "../../../../../../rust/helpers/common.c"

HELPER(u8, req_rnr_retry_count, const struct ib_cm_req_event_param *req)
{
	return req->rnr_retry_count;
}

HELPER(u8, req_srq, const struct ib_cm_req_event_param *req)
{
	return req->srq;
}
