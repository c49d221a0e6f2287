// SPDX-License-Identifier: GPL-2.0
/* Helpers for the wrappers that every module may use. Each module includes this file once. */

#include <linux/workqueue.h>
#include <net/ip6_route.h>
#include <net/route.h>
#include <net/sch_generic.h>
#include <rdma/ib_mad.h>
#include <rdma/ib_verbs.h>

#include "helper.h"

HELPER(void *, ib_get_client_data, struct ib_device *device, struct ib_client *client)
{
	return ib_get_client_data(device, client);
}

HELPER(struct device *, ib_device_dev, struct ib_device *device)
{
	return &device->dev;
}

HELPER(int, rdma_destroy_ah, struct ib_ah *ah, u32 flags)
{
	return rdma_destroy_ah_user(ah, flags, NULL);
}

HELPER(struct workqueue_struct *, alloc_workqueue, const char *name, unsigned int flags,
       int max_active)
{
	return alloc_workqueue("%s", flags, max_active, name);
}

HELPER(void, flush_workqueue, struct workqueue_struct *wq)
{
	__flush_workqueue(wq);
}

HELPER(void, INIT_DELAYED_WORK, struct delayed_work *work, work_func_t func)
{
	INIT_DELAYED_WORK(work, func);
}

HELPER(bool, mod_delayed_work, struct workqueue_struct *wq, struct delayed_work *work,
       unsigned long delay)
{
	return mod_delayed_work(wq, work, delay);
}

HELPER(bool, delayed_work_pending, struct delayed_work *work)
{
	return delayed_work_pending(work);
}

HELPER(bool, irqs_disabled, void)
{
	return irqs_disabled();
}

HELPER(struct net *, dev_net_rcu, const struct net_device *dev)
{
	return dev_net_rcu(dev);
}

HELPER(struct net_device *, dst_dev_rcu, const struct dst_entry *dst)
{
	return dst_dev_rcu(dst);
}

HELPER(bool, netif_carrier_ok, const struct net_device *dev)
{
	return netif_carrier_ok(dev);
}

HELPER(bool, qdisc_tx_is_noop, const struct net_device *dev)
{
	return qdisc_tx_is_noop(dev);
}

HELPER(int, rt_genid_ipv4, const struct net *net)
{
	return rt_genid_ipv4(net);
}

HELPER(bool, ipv6_mod_enabled, void)
{
	return ipv6_mod_enabled();
}

#if IS_ENABLED(CONFIG_IPV6)
HELPER(int, rt_genid_ipv6, const struct net *net)
{
	return rt_genid_ipv6(net);
}
#endif

HELPER(struct rtable *, ip_route_output_udp, struct net *net, int oif, __be32 saddr, __be32 daddr)
{
	struct flowi4 flow = {
		.flowi4_oif = oif, .flowi4_proto = IPPROTO_UDP, .saddr = saddr, .daddr = daddr,
	};

	return ip_route_output_key(net, &flow);
}

HELPER(struct dst_entry *, ip6_route_output_udp, struct net *net, int oif,
       const struct in6_addr *saddr, const struct in6_addr *daddr)
{
#if IS_ENABLED(CONFIG_IPV6)
	struct flowi6 flow = {
		.flowi6_oif = oif, .flowi6_proto = IPPROTO_UDP, .saddr = *saddr, .daddr = *daddr,
	};

	return ip6_route_output(net, NULL, &flow);
#else
	return NULL;
#endif
}
