/* SPDX-License-Identifier: GPL-2.0 */
/* bindgen's input. */

#include <linux/configfs.h>
#include <linux/if_arp.h>
#include <linux/igmp.h>
#include <linux/inetdevice.h>
#include <net/addrconf.h>
#include <net/ip6_route.h>
#include <net/netevent.h>
#include <net/route.h>
#include <rdma/ib.h>
#include <rdma/ib_addr.h>
#include <rdma/ib_cache.h>
#include <rdma/ib_cm.h>
#include <rdma/ib_mad.h>
#include <rdma/ib_pma.h>
#include <rdma/ib_sa.h>
#include <rdma/ib_smi.h>
#include <rdma/ib_sysfs.h>
#include <rdma/ib_verbs.h>
#include <rdma/iw_cm.h>
#include <rdma/rdma_cm.h>
#include <rdma/rdma_cm_ib.h>

#include "cma_priv.h"
#include "core_priv.h"

#include "ib_cm_admin.h"
#include "trace/ib_cma.h"
#include "trace/rdma_cma.h"

#include "../rust/helpers/common.c"
#include "../rust/helpers/ib_cm_inlines.c"
#include "../rust/helpers/rdma_cm_inlines.c"
