#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# lab: timeout=400 cost=50
# The kernel's consumers over soft-RoCE, with checksummed data.
# shellcheck source=tools/testing/selftests/rdma_cm/lib/lib.sh
. "$(dirname "$0")/lib/lib.sh"

# The GUID comes from the netdev's address, with one bit flipped.
srp_on_a_guid_in_the_assigned_range() {
	expect_match "$(</sys/class/infiniband/rxe0/node_guid)" ^02
	srp_to "$SERVER_IP" rxe0
}

loads_against_rdma_cm() {
	modprobe "$1"
	expect_match "$(ls /sys/module/rdma_cm/holders)" "$2"
}

one_host rxe
check "NVMe-oF with a reset and a reconnect" nvme_to "$SERVER_IP"
check "NVMe-oF over IPv6" nvme_to "$SERVER_IP6"
check "NFS" nfs_to "$SERVER_IP"
check "SRP on a device whose GUID begins 02" srp_on_a_guid_in_the_assigned_range
check "iSER" iser_to "$SERVER_IP"
check "RNBD" rnbd_to "$SERVER_IP"
check "no id outlives its consumer" wait_for has_no_ids here
check "9p's RDMA transport loads" loads_against_rdma_cm 9pnet_rdma 9pnet_rdma
check "SMB Direct loads" loads_against_rdma_cm cifs smbdirect
check "RDS" rds_to "$SERVER_IP"
finish
