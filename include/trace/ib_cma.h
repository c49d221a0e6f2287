/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The trace events of ib_cm. Their names, arguments, fields and formats are an
 * interface: tools written for the C module work unchanged.
 */
#undef TRACE_SYSTEM
#define TRACE_SYSTEM ib_cma

#if !defined(_TRACE_IB_CMA_H) || defined(TRACE_HEADER_MULTI_READ)
#define _TRACE_IB_CMA_H

#include <linux/tracepoint.h>
#include <rdma/ib_cm.h>
#include <trace/misc/rdma.h>
#include <trace/symbols.h>

#define CM_STATES(X) \
	X(IB_CM_, IDLE) X(IB_CM_, LISTEN) X(IB_CM_, REQ_SENT) \
	X(IB_CM_, REQ_RCVD) X(IB_CM_, MRA_REQ_SENT) X(IB_CM_, MRA_REQ_RCVD) \
	X(IB_CM_, REP_SENT) X(IB_CM_, REP_RCVD) X(IB_CM_, MRA_REP_SENT) \
	X(IB_CM_, MRA_REP_RCVD) X(IB_CM_, ESTABLISHED) X(IB_CM_, DREQ_SENT) \
	X(IB_CM_, DREQ_RCVD) X(IB_CM_, TIMEWAIT) X(IB_CM_, SIDR_REQ_SENT) \
	X(IB_CM_, SIDR_REQ_RCVD)
CM_STATES(SYMBOL_DEFINE)

#define CM_LAP_STATES(X) \
	X(IB_CM_, LAP_UNINIT) X(IB_CM_, LAP_IDLE) X(IB_CM_, LAP_SENT) \
	X(IB_CM_, LAP_RCVD) X(IB_CM_, MRA_LAP_SENT) X(IB_CM_, MRA_LAP_RCVD)
CM_LAP_STATES(SYMBOL_DEFINE)

#define CM_REJ_REASONS(X) \
	X(IB_CM_, REJ_NO_QP) X(IB_CM_, REJ_NO_EEC) \
	X(IB_CM_, REJ_NO_RESOURCES) X(IB_CM_, REJ_TIMEOUT) \
	X(IB_CM_, REJ_UNSUPPORTED) X(IB_CM_, REJ_INVALID_COMM_ID) \
	X(IB_CM_, REJ_INVALID_COMM_INSTANCE) \
	X(IB_CM_, REJ_INVALID_SERVICE_ID) \
	X(IB_CM_, REJ_INVALID_TRANSPORT_TYPE) X(IB_CM_, REJ_STALE_CONN) \
	X(IB_CM_, REJ_RDC_NOT_EXIST) X(IB_CM_, REJ_INVALID_GID) \
	X(IB_CM_, REJ_INVALID_LID) X(IB_CM_, REJ_INVALID_SL) \
	X(IB_CM_, REJ_INVALID_TRAFFIC_CLASS) X(IB_CM_, REJ_INVALID_HOP_LIMIT) \
	X(IB_CM_, REJ_INVALID_PACKET_RATE) X(IB_CM_, REJ_INVALID_ALT_GID) \
	X(IB_CM_, REJ_INVALID_ALT_LID) X(IB_CM_, REJ_INVALID_ALT_SL) \
	X(IB_CM_, REJ_INVALID_ALT_TRAFFIC_CLASS) \
	X(IB_CM_, REJ_INVALID_ALT_HOP_LIMIT) \
	X(IB_CM_, REJ_INVALID_ALT_PACKET_RATE) \
	X(IB_CM_, REJ_PORT_CM_REDIRECT) X(IB_CM_, REJ_PORT_REDIRECT) \
	X(IB_CM_, REJ_INVALID_MTU) X(IB_CM_, REJ_INSUFFICIENT_RESP_RESOURCES) \
	X(IB_CM_, REJ_CONSUMER_DEFINED) X(IB_CM_, REJ_INVALID_RNR_RETRY) \
	X(IB_CM_, REJ_DUPLICATE_LOCAL_COMM_ID) \
	X(IB_CM_, REJ_INVALID_CLASS_VERSION) \
	X(IB_CM_, REJ_INVALID_FLOW_LABEL) \
	X(IB_CM_, REJ_INVALID_ALT_FLOW_LABEL) \
	X(IB_CM_, REJ_VENDOR_OPTION_NOT_SUPPORTED)
CM_REJ_REASONS(SYMBOL_DEFINE)

#define ASSIGN_CM_ID(id) do { \
	__entry->cm_id = (id); \
	__entry->local_id = be32_to_cpu((id)->local_id); \
	__entry->remote_id = be32_to_cpu((id)->remote_id); \
	__entry->state = (id)->state; \
} while (0)

DECLARE_EVENT_CLASS(icm_id_class,
	TP_PROTO(const struct ib_cm_id *cm_id),
	TP_ARGS(cm_id),
	TP_STRUCT__entry(
		__field(const void *, cm_id)
		__field(unsigned int, local_id)
		__field(unsigned int, remote_id)
		__field(unsigned long, state)
		__field(unsigned long, lap_state)),
	TP_fast_assign(
		ASSIGN_CM_ID(cm_id);
		__entry->lap_state = cm_id->lap_state;),
	TP_printk("local_id=%u remote_id=%u state=%s lap_state=%s",
		  __entry->local_id, __entry->remote_id,
		  show_symbol(__entry->state, CM_STATES),
		  show_symbol(__entry->lap_state, CM_LAP_STATES)));

#define ID_EVENT(name) \
	DEFINE_EVENT(icm_id_class, name, \
		     TP_PROTO(const struct ib_cm_id *cm_id), TP_ARGS(cm_id))

ID_EVENT(icm_send_req);
ID_EVENT(icm_send_rep);
ID_EVENT(icm_send_dup_req);
ID_EVENT(icm_send_dup_rep);
ID_EVENT(icm_send_rtu);
ID_EVENT(icm_send_mra);
ID_EVENT(icm_send_sidr_req);
ID_EVENT(icm_send_sidr_rep);
ID_EVENT(icm_send_dreq);
ID_EVENT(icm_send_drep);
ID_EVENT(icm_dreq_skipped);
ID_EVENT(icm_send_cm_rtu_err);
ID_EVENT(icm_establish_err);
ID_EVENT(icm_no_listener_err);
ID_EVENT(icm_send_drep_err);
ID_EVENT(icm_dreq_unknown_err);
ID_EVENT(icm_send_unknown_rej_err);
ID_EVENT(icm_rej_unknown_err);
ID_EVENT(icm_prepare_mra_unknown_err);
ID_EVENT(icm_mra_unknown_err);
ID_EVENT(icm_qp_init_err);
ID_EVENT(icm_qp_rtr_err);
ID_EVENT(icm_qp_rts_err);

TRACE_EVENT(icm_send_rej,
	TP_PROTO(const struct ib_cm_id *cm_id, enum ib_cm_rej_reason reason),
	TP_ARGS(cm_id, reason),
	TP_STRUCT__entry(
		__field(const void *, cm_id)
		__field(u32, local_id)
		__field(u32, remote_id)
		__field(unsigned long, state)
		__field(unsigned long, reason)),
	TP_fast_assign(
		ASSIGN_CM_ID(cm_id);
		__entry->reason = reason;),
	TP_printk("local_id=%u remote_id=%u state=%s reason=%s",
		  __entry->local_id, __entry->remote_id,
		  show_symbol(__entry->state, CM_STATES),
		  show_symbol(__entry->reason, CM_REJ_REASONS)));

DECLARE_EVENT_CLASS(icm_local_class,
	TP_PROTO(unsigned int local_id, unsigned int remote_id),
	TP_ARGS(local_id, remote_id),
	TP_STRUCT__entry(
		__field(unsigned int, local_id)
		__field(unsigned int, remote_id)),
	TP_fast_assign(
		__entry->local_id = local_id;
		__entry->remote_id = remote_id;),
	TP_printk("local_id=%u remote_id=%u",
		  __entry->local_id, __entry->remote_id));

#define ID_PAIR_EVENT(name) \
	DEFINE_EVENT(icm_local_class, name, \
		     TP_PROTO(unsigned int local_id, unsigned int remote_id), \
		     TP_ARGS(local_id, remote_id))

ID_PAIR_EVENT(icm_issue_rej);
ID_PAIR_EVENT(icm_issue_drep);
ID_PAIR_EVENT(icm_staleconn_err);
ID_PAIR_EVENT(icm_no_priv_err);

DECLARE_EVENT_CLASS(icm_remote_class,
	TP_PROTO(u32 remote_id),
	TP_ARGS(remote_id),
	TP_STRUCT__entry(__field(u32, remote_id)),
	TP_fast_assign(__entry->remote_id = remote_id;),
	TP_printk("remote_id=%u", __entry->remote_id));

DEFINE_EVENT(icm_remote_class, icm_remote_no_priv_err,
	     TP_PROTO(u32 remote_id), TP_ARGS(remote_id));
DEFINE_EVENT(icm_remote_class, icm_insert_failed_err,
	     TP_PROTO(u32 remote_id), TP_ARGS(remote_id));

TRACE_EVENT(icm_send_rep_err,
	TP_PROTO(__be32 local_id, enum ib_cm_state state),
	TP_ARGS(local_id, state),
	TP_STRUCT__entry(
		__field(unsigned int, local_id)
		__field(unsigned long, state)),
	TP_fast_assign(
		__entry->local_id = be32_to_cpu(local_id);
		__entry->state = state;),
	TP_printk("local_id=%u state=%s",
		  __entry->local_id, show_symbol(__entry->state, CM_STATES)));

TRACE_EVENT(icm_rep_unknown_err,
	TP_PROTO(unsigned int local_id, unsigned int remote_id,
		 enum ib_cm_state state),
	TP_ARGS(local_id, remote_id, state),
	TP_STRUCT__entry(
		__field(unsigned int, local_id)
		__field(unsigned int, remote_id)
		__field(unsigned long, state)),
	TP_fast_assign(
		__entry->local_id = local_id;
		__entry->remote_id = remote_id;
		__entry->state = state;),
	TP_printk("local_id=%u remote_id=%u state=%s",
		  __entry->local_id, __entry->remote_id,
		  show_symbol(__entry->state, CM_STATES)));

TRACE_EVENT(icm_handler_err,
	TP_PROTO(enum ib_cm_event_type event),
	TP_ARGS(event),
	TP_STRUCT__entry(__field(unsigned long, event)),
	TP_fast_assign(__entry->event = event;),
	TP_printk("unhandled event=%s", rdma_show_ib_cm_event(__entry->event)));

TRACE_EVENT(icm_mad_send_err,
	TP_PROTO(enum ib_cm_state state, enum ib_wc_status wc_status),
	TP_ARGS(state, wc_status),
	TP_STRUCT__entry(
		__field(unsigned long, state)
		__field(unsigned long, wc_status)),
	TP_fast_assign(
		__entry->state = state;
		__entry->wc_status = wc_status;),
	TP_printk("state=%s completion status=%s",
		  show_symbol(__entry->state, CM_STATES),
		  rdma_show_wc_status(__entry->wc_status)));

#endif

#undef TRACE_INCLUDE_PATH
#define TRACE_INCLUDE_PATH trace
#include <trace/define_trace.h>
