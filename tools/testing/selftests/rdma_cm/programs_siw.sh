#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# lab: cpus=1 timeout=300
# librdmacm's programs between two namespaces, over soft-iWARP.
# shellcheck source=tools/testing/selftests/rdma_cm/lib/lib.sh
. "$(dirname "$0")/lib/lib.sh"

two_hosts siw
check "rping over IPv4" rping_to "$SERVER_IP"
check "rping over IPv6" rping_to "$SERVER_IP6"
check "rping to a link-local address" rping_to "$SERVER_LINK_LOCAL%eth0"
check "rping to a closed port is refused" rping_fails "$SERVER_IP" "Connection refused"
check "ucmatose" ucmatose_to "$SERVER_IP"
for program in ib_write_bw ib_read_bw ib_send_bw; do
	check "$program -R" perftest_to "$SERVER_IP" "$program"
done
check "rdma_client" rdma_client_to "$SERVER_IP"
check "rdma_xclient" rdma_xclient_to "$SERVER_IP"
check "rstream" rstream_to "$SERVER_IP"
check "fi_pingpong" fi_pingpong_to "$SERVER_IP" siw
check "no id outlives its program" wait_for has_no_ids here
finish
