#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# lab: cpus=1 timeout=400 cost=55
# The kernel's consumers over soft-iWARP, with checksummed data. This cannot share a guest:
# now and then the NFS client keeps its transport after umount, and with it rpcrdma.
# shellcheck source=tools/testing/selftests/rdma_cm/lib/lib.sh
. "$(dirname "$0")/lib/lib.sh"

one_host siw
check "NVMe-oF with a reset and a reconnect" nvme_to "$SERVER_IP"
check "NFS" nfs_to "$SERVER_IP"
check "iSER writes, which the target fetches by RDMA READ" iser_to "$SERVER_IP"
check "SRP over IPv6" srp_to "$SERVER_IP6" siw0
# These listen on [::] alone, which with the C modules takes no IPv4 client.
check "rping over IPv4 to a listener on [::]" rping_to "$SERVER_IP" ::
check "SRP over IPv4" srp_to "$SERVER_IP" siw0
check "no id outlives its consumer" wait_for has_no_ids here
finish
