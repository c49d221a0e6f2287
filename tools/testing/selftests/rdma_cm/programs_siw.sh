#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# lab: cpus=1 timeout=300 batch=programs
# librdmacm's programs between two namespaces, over soft-iWARP.
# shellcheck source=tools/testing/selftests/rdma_cm/lib/lib.sh
. "$(dirname "$0")/lib/lib.sh"

two_hosts siw
check_connected_programs siw
check "rping to a closed port is refused" rping_is_refused "$SERVER_IP"
check "no id outlives its program" wait_for has_no_ids here
finish
