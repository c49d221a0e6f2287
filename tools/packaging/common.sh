# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash disable=SC2034,SC2154 # The scripts that source this set $release.

# Debian's compilers built the kernel, so they come before any others.
PATH=/usr/sbin:/usr/bin:$PATH

series=7.3
headers=/lib/modules/$release/build

installed_version() { dpkg-query -Wf '${Version}' "$1" 2>/dev/null || true; }

# The kernel's source with its crate metadata, which prepare-kernel makes.
prepared=/var/cache/rdma-cm-rs/$release/$(installed_version "linux-headers-$release" | tr -c '[:alnum:].' _)
