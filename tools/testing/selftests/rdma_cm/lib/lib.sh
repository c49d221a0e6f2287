# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# What every shell selftest sources first.
set -Eeuo pipefail
shopt -s inherit_errexit

# Every shell() of a Python test comes through here, and starting a program is slow in a guest.
export LIB=${BASH_SOURCE[0]%/*}
[[ $LIB == /* ]] || LIB=$PWD/$LIB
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
