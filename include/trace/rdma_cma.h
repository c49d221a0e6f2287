/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The trace events of rdma_cm. Their names, arguments, fields and formats are an
 * interface: tools written for the C module work unchanged.
 */
#undef TRACE_SYSTEM
#define TRACE_SYSTEM rdma_cma

#if !defined(_TRACE_RDMA_CMA_H) || defined(TRACE_HEADER_MULTI_READ)
#define _TRACE_RDMA_CMA_H

#include <linux/tracepoint.h>
#include <rdma/rdma_cm.h>
#include <trace/misc/rdma.h>
#include <trace/symbols.h>

#define QP_TYPES(X) \
	X(IB_QPT_, SMI) X(IB_QPT_, GSI) X(IB_QPT_, RC) X(IB_QPT_, UC) \
	X(IB_QPT_, UD) X(IB_QPT_, RAW_IPV6) X(IB_QPT_, RAW_ETHERTYPE) \
	X(IB_QPT_, RAW_PACKET) X(IB_QPT_, XRC_INI) X(IB_QPT_, XRC_TGT)
QP_TYPES(SYMBOL_DEFINE)

#define ADDRESS_FIELDS \
	__array(unsigned char, srcaddr, sizeof(struct sockaddr_in6)) \
	__array(unsigned char, dstaddr, sizeof(struct sockaddr_in6))

#define ASSIGN_ID(priv) do { \
	const struct rdma_addr *addr = &(priv)->id.route.addr; \
	__entry->cm_id = (priv)->res.id; \
	memcpy(__entry->srcaddr, &addr->src_addr, sizeof(__entry->srcaddr)); \
	memcpy(__entry->dstaddr, &addr->dst_addr, sizeof(__entry->dstaddr)); \
} while (0)

#define ID_FORMAT "cm.id=%u src=%pISpc dst=%pISpc"
#define ID_VALUES __entry->cm_id, __entry->srcaddr, __entry->dstaddr

DECLARE_EVENT_CLASS(cma_fsm_class,
	TP_PROTO(const struct rdma_id_private *id_priv),
	TP_ARGS(id_priv),
	TP_STRUCT__entry(
		__field(u32, cm_id)
		__field(u32, tos)
		ADDRESS_FIELDS),
	TP_fast_assign(
		ASSIGN_ID(id_priv);
		__entry->tos = id_priv->tos;),
	TP_printk(ID_FORMAT " tos=%u", ID_VALUES, __entry->tos));

DECLARE_EVENT_CLASS(cma_qp_class,
	TP_PROTO(const struct rdma_id_private *id_priv),
	TP_ARGS(id_priv),
	TP_STRUCT__entry(
		__field(u32, cm_id)
		__field(u32, tos)
		__field(u32, qp_num)
		ADDRESS_FIELDS),
	TP_fast_assign(
		ASSIGN_ID(id_priv);
		__entry->tos = id_priv->tos;
		__entry->qp_num = id_priv->qp_num;),
	TP_printk(ID_FORMAT " tos=%u qp_num=%u",
		  ID_VALUES, __entry->tos, __entry->qp_num));

#define CMA_ID_EVENT(class, name) \
	DEFINE_EVENT(class, name, \
		     TP_PROTO(const struct rdma_id_private *id_priv), \
		     TP_ARGS(id_priv))

CMA_ID_EVENT(cma_fsm_class, cm_send_rtu);
CMA_ID_EVENT(cma_fsm_class, cm_send_rej);
CMA_ID_EVENT(cma_fsm_class, cm_prepare_mra);
CMA_ID_EVENT(cma_fsm_class, cm_send_sidr_req);
CMA_ID_EVENT(cma_fsm_class, cm_send_sidr_rep);
CMA_ID_EVENT(cma_fsm_class, cm_disconnect);
CMA_ID_EVENT(cma_fsm_class, cm_sent_drep);
CMA_ID_EVENT(cma_fsm_class, cm_sent_dreq);
CMA_ID_EVENT(cma_fsm_class, cm_id_destroy);
CMA_ID_EVENT(cma_qp_class, cm_send_req);
CMA_ID_EVENT(cma_qp_class, cm_send_rep);
CMA_ID_EVENT(cma_qp_class, cm_qp_destroy);

TRACE_EVENT(cm_id_attach,
	TP_PROTO(const struct rdma_id_private *id_priv,
		 const struct ib_device *device),
	TP_ARGS(id_priv, device),
	TP_STRUCT__entry(
		__field(u32, cm_id)
		ADDRESS_FIELDS
		__string(devname, device->name)),
	TP_fast_assign(
		ASSIGN_ID(id_priv);
		__assign_str(devname);),
	TP_printk(ID_FORMAT " device=%s", ID_VALUES, __get_str(devname)));

TRACE_EVENT(cm_qp_create,
	TP_PROTO(const struct rdma_id_private *id_priv, const struct ib_pd *pd,
		 const struct ib_qp_init_attr *qp_init_attr, int rc),
	TP_ARGS(id_priv, pd, qp_init_attr, rc),
	TP_STRUCT__entry(
		__field(u32, cm_id)
		__field(u32, pd_id)
		__field(u32, tos)
		__field(u32, qp_num)
		__field(u32, send_wr)
		__field(u32, recv_wr)
		__field(int, rc)
		__field(unsigned long, qp_type)
		ADDRESS_FIELDS),
	TP_fast_assign(
		ASSIGN_ID(id_priv);
		__entry->pd_id = pd->res.id;
		__entry->tos = id_priv->tos;
		__entry->qp_num = rc ? 0 : id_priv->qp_num;
		__entry->send_wr = qp_init_attr->cap.max_send_wr;
		__entry->recv_wr = qp_init_attr->cap.max_recv_wr;
		__entry->rc = rc;
		__entry->qp_type = rc ? 0 : id_priv->id.qp_type;),
	TP_printk(ID_FORMAT " tos=%u pd.id=%u qp_type=%s send_wr=%u recv_wr=%u qp_num=%u rc=%d",
		  ID_VALUES, __entry->tos, __entry->pd_id,
		  show_symbol(__entry->qp_type, QP_TYPES), __entry->send_wr,
		  __entry->recv_wr, __entry->qp_num, __entry->rc));

TRACE_EVENT(cm_req_handler,
	TP_PROTO(const struct rdma_id_private *id_priv, int event),
	TP_ARGS(id_priv, event),
	TP_STRUCT__entry(
		__field(u32, cm_id)
		__field(u32, tos)
		__field(unsigned long, event)
		ADDRESS_FIELDS),
	TP_fast_assign(
		ASSIGN_ID(id_priv);
		__entry->tos = id_priv->tos;
		__entry->event = event;),
	TP_printk(ID_FORMAT " tos=%u %s (%lu)", ID_VALUES, __entry->tos,
		  rdma_show_ib_cm_event(__entry->event), __entry->event));

TRACE_EVENT(cm_event_handler,
	TP_PROTO(const struct rdma_id_private *id_priv,
		 const struct rdma_cm_event *event),
	TP_ARGS(id_priv, event),
	TP_STRUCT__entry(
		__field(u32, cm_id)
		__field(u32, tos)
		__field(unsigned long, event)
		__field(int, status)
		ADDRESS_FIELDS),
	TP_fast_assign(
		ASSIGN_ID(id_priv);
		__entry->tos = id_priv->tos;
		__entry->event = event->event;
		__entry->status = event->status;),
	TP_printk(ID_FORMAT " tos=%u %s (%lu/%d)", ID_VALUES, __entry->tos,
		  rdma_show_cm_event(__entry->event), __entry->event,
		  __entry->status));

TRACE_EVENT(cm_event_done,
	TP_PROTO(const struct rdma_id_private *id_priv,
		 const struct rdma_cm_event *event, int result),
	TP_ARGS(id_priv, event, result),
	TP_STRUCT__entry(
		__field(u32, cm_id)
		__field(u32, tos)
		__field(unsigned long, event)
		__field(int, result)
		ADDRESS_FIELDS),
	TP_fast_assign(
		ASSIGN_ID(id_priv);
		__entry->tos = id_priv->tos;
		__entry->event = event->event;
		__entry->result = result;),
	TP_printk(ID_FORMAT " tos=%u %s consumer returns %d", ID_VALUES,
		  __entry->tos, rdma_show_cm_event(__entry->event),
		  __entry->result));

DECLARE_EVENT_CLASS(cma_client_class,
	TP_PROTO(const struct ib_device *device),
	TP_ARGS(device),
	TP_STRUCT__entry(__string(name, device->name)),
	TP_fast_assign(__assign_str(name);),
	TP_printk("device name=%s", __get_str(name)));

DEFINE_EVENT(cma_client_class, cm_add_one,
	     TP_PROTO(const struct ib_device *device), TP_ARGS(device));
DEFINE_EVENT(cma_client_class, cm_remove_one,
	     TP_PROTO(const struct ib_device *device), TP_ARGS(device));

#endif

#undef TRACE_INCLUDE_PATH
#define TRACE_INCLUDE_PATH trace
#include <trace/define_trace.h>
