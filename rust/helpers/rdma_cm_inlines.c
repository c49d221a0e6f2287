// SPDX-License-Identifier: GPL-2.0
/* Inline functions and macros that only rdma_cm needs. */

#include <linux/if_vlan.h>
#include <linux/igmp.h>
#include <linux/inetdevice.h>
#include <linux/nsproxy.h>
#include <net/arp.h>
#include <net/ip_fib.h>
#include <net/ndisc.h>
#include <net/netns/generic.h>
#include <net/route.h>
#include <rdma/ib_addr.h>
#include <rdma/ib_cm.h>
#include <rdma/rdma_cm.h>

#include "cma_priv.h"
#include "helper.h"
#include "ib_cm_admin.h"

/* Over the C ib_cm these two are null. Rust has no weak references. */
extern typeof(ib_cm_name_listener) ib_cm_name_listener __weak;
extern typeof(ib_cm_tune_port) ib_cm_tune_port __weak;

HELPER(void, try_name_listener, struct ib_cm_id *cm_id, const char *name, u8 name_len, pid_t pid)
{
	if (ib_cm_name_listener)
		ib_cm_name_listener(cm_id, name, name_len, pid);
}

HELPER(int, try_tune_port, struct ib_device *device, u32 port_num, enum ib_cm_knob knob, u32 *value,
       bool write)
{
	if (!ib_cm_tune_port)
		return -EOPNOTSUPP;
	return ib_cm_tune_port(device, port_num, knob, value, write);
}

HELPER(void, cm_id_init_locks, struct rdma_id_private *id_priv, work_func_t func)
{
	mutex_init(&id_priv->handler_mutex);
	mutex_init(&id_priv->qp_mutex);
	INIT_WORK(&id_priv->id.net_work, func);
}

HELPER(void, cm_id_lock_handler, struct rdma_id_private *id_priv, unsigned int subclass)
{
	mutex_lock_nested(&id_priv->handler_mutex, subclass);
}

HELPER(void, cm_id_unlock_handler, struct rdma_id_private *id_priv)
{
	mutex_unlock(&id_priv->handler_mutex);
}

HELPER(void, cm_id_assert_handler_held, struct rdma_id_private *id_priv)
{
	lockdep_assert_held(&id_priv->handler_mutex);
}

/* bindgen misplaces these two bit fields, which follow one that fills a word. */
HELPER(u8, req_event_rnr_retry_count, const struct ib_cm_req_event_param *req)
{
	return req->rnr_retry_count;
}

HELPER(bool, req_event_srq, const struct ib_cm_req_event_param *req)
{
	return req->srq;
}

HELPER(pid_t, task_identify, struct task_struct *task, char *name)
{
	strscpy_pad(name, task->comm, TASK_COMM_LEN);
	return task_tgid_nr(task);
}

HELPER(struct ib_qp *, ib_create_qp, struct ib_pd *pd, struct ib_qp_init_attr *init_attr)
{
	return ib_create_qp(pd, init_attr);
}

HELPER(enum ib_mtu, iboe_get_mtu, int mtu)
{
	return iboe_get_mtu(mtu);
}

HELPER(u32, random_u32, void)
{
	return get_random_u32();
}

HELPER(bool, may_bind_low_ports, void)
{
	return capable(CAP_NET_BIND_SERVICE);
}

HELPER(struct net *, current_net, void)
{
	return current->nsproxy->net_ns;
}

HELPER(struct net *, get_net, struct net *net)
{
	return get_net(net);
}

HELPER(struct net *, maybe_get_net, struct net *net)
{
	return maybe_get_net(net);
}

HELPER(void, put_net, struct net *net)
{
	put_net(net);
}

HELPER(void *, net_generic, const struct net *net, unsigned int id)
{
	return net_generic(net, id);
}

HELPER(void, inet_get_local_port_range, const struct net *net, int *low, int *high)
{
	inet_get_local_port_range(net, low, high);
}

HELPER(void, dev_hold, struct net_device *dev)
{
	dev_hold(dev);
}

HELPER(void, dev_put, struct net_device *dev)
{
	dev_put(dev);
}

HELPER(bool, netif_is_bond_master, const struct net_device *dev)
{
	return netif_is_bond_master(dev);
}

HELPER(struct net_device *, rdma_vlan_dev_real_dev, const struct net_device *dev)
{
	return rdma_vlan_dev_real_dev(dev);
}

HELPER(u16, vlan_egress_priority, struct net_device *dev, u32 priority)
{
	return (vlan_dev_get_egress_qos_mask(dev, priority) & VLAN_PRIO_MASK) >> VLAN_PRIO_SHIFT;
}

HELPER(int, netdev_get_prio_tc_map, const struct net_device *dev, u32 priority)
{
	return netdev_get_prio_tc_map(dev, priority);
}

HELPER(u32, rt_tos2priority, u8 tos)
{
	return rt_tos2priority(tos);
}

HELPER(struct net_device *, netdev_first_lower_rcu, struct net_device *dev)
{
	struct list_head *iter = &dev->adj_list.lower;

	return netdev_next_lower_dev_rcu(dev, &iter);
}

HELPER(const struct fib_nh_common *, fib_lookup_nexthop, struct net *net, int oif, __be32 saddr,
       __be32 daddr)
{
	struct flowi4 flow = { .flowi4_oif = oif, .saddr = saddr, .daddr = daddr };
	struct fib_result result;

	return fib_lookup(net, &flow, &result, 0) ? NULL : FIB_RES_NHC(result);
}

HELPER(struct neighbour *, arp_lookup, struct net_device *dev, __be32 address)
{
	return __ipv4_neigh_lookup(dev, (__force u32)address);
}

HELPER(struct neighbour *, ndisc_lookup, struct net_device *dev, const struct in6_addr *address)
{
	return IS_ENABLED(CONFIG_IPV6) ? __ipv6_neigh_lookup(dev, address) : NULL;
}

HELPER(void, lockdep_off, void)
{
	lockdep_off();
}

HELPER(void, lockdep_on, void)
{
	lockdep_on();
}

HELPER(void, neigh_release, struct neighbour *neighbour)
{
	neigh_release(neighbour);
}

HELPER(void, neigh_ha_snapshot, u8 *address, const struct neighbour *neighbour)
{
	neigh_ha_snapshot(address, neighbour, neighbour->dev);
}

HELPER(void, ip_mc_dec_group, struct in_device *in_dev, __be32 group)
{
	ip_mc_dec_group(in_dev, group);
}
