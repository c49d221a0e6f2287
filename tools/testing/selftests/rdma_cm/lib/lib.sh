# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# What every shell selftest sources first.
set -Eeuo pipefail
shopt -s inherit_errexit

LIB=$(dirname "$(realpath "${BASH_SOURCE[0]}")")
export LIB
# shellcheck source=tools/testing/selftests/rdma_cm/lib/ktap.sh
. "$LIB/ktap.sh"
# shellcheck source=tools/testing/selftests/rdma_cm/lib/net.sh
. "$LIB/net.sh"
# shellcheck source=tools/testing/selftests/rdma_cm/lib/cm.sh
. "$LIB/cm.sh"
# shellcheck source=tools/testing/selftests/rdma_cm/lib/programs.sh
. "$LIB/programs.sh"
# shellcheck source=tools/testing/selftests/rdma_cm/lib/storage.sh
. "$LIB/storage.sh"
