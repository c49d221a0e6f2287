# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# Hosts and the network between them. A host is "here" (this guest's first
# namespace), "peer" (the second guest) or the name of a network namespace.

export SERVER_IP=192.0.2.1 CLIENT_IP=192.0.2.2
export SERVER_IP6=2001:db8::1 CLIENT_IP6=2001:db8::2
export SERVER_LINK_LOCAL=fe80::1 CLIENT_LINK_LOCAL=fe80::2
# The hosts that play each part.
export SERVER=server CLIENT=client

# on HOST COMMAND...: a shell function can be the command. On another host it sees
# only exported variables.
on() {
	local host=$1 script
	shift
	if [[ $host == here ]]; then
		"$@"
		return
	fi
	if declare -F "$1" >/dev/null; then
		script=$(mktemp -p "$([[ $host == peer ]] && echo /results || echo /tmp)" .on-XXXXXX)
		{ export -p; declare -f; trap -p ERR; echo "${*@Q}"; } >"$script"
		set -- bash -Eeuo pipefail -O inherit_errexit "$script"
	fi
	if [[ $host == peer ]]; then
		peer "$@"
	else
		nsenter --net="/run/netns/$host" "$@"
	fi
}

add_namespace() {
	ip netns add "$1"
	ip -n "$1" link set lo up
}

# Makes "server" another name for the first namespace, until remove_hosts. Each rxe device has
# thousands of sysfs files in each namespace, and the debug kernel takes seconds over them.
serve_from_here() { ip netns attach server 1; }

# add_device HOST rxe|siw NAME NETDEV
add_device() {
	on "$1" modprobe "$([[ $2 == rxe ]] && echo rdma_rxe || echo siw)"
	on "$1" rdma link add "$3" type "$2" netdev "$4"
}

# configure_netdev NETDEV NUMBER: the server is number 1 and the client number 2.
configure_netdev() {
	ip -batch - <<-END
		link set $1 addrgenmode none
		link set $1 up
		address add 192.0.2.$2/24 dev $1
		address add 2001:db8::$2/64 dev $1 nodad
		address add fe80::$2/64 dev $1 nodad
	END
}

# siw can miss a message that arrives while it is still accepting the connection, and it fails
# a connection whose first message arrives with the MPA reply. So delay packets and space them.
# Tests of siw also ask for one CPU, since a busy host can stall one of two for longer than this.
delay_for_siw() { tc qdisc replace dev "$1" root netem delay 10ms slot 10ms packets 1 limit 100000; }

# has_gid DEVICE IPV6_ADDRESS_PATTERN: ib_core fills the GID table from a work queue.
has_gid() { grep -qs "$2" "/sys/class/infiniband/$1/ports/1/gids"/?; }

# set_up_host rxe|siw DEVICE NETDEV NUMBER
set_up_host() {
	configure_netdev "$3" "$4"
	add_device here "$1" "$2" "$3"
	if [[ $1 == siw ]]; then
		delay_for_siw "$3"
	else
		wait_for has_gid "$2" "ffff:c000:020$4"
	fi
}

# two_hosts rxe|siw: the namespaces "server" and "client", joined by a veth pair whose
# ends are both eth0. Their devices are, for rxe, rxe_server and rxe_client.
two_hosts() {
	[[ -e /run/netns/server ]] || add_namespace server
	add_namespace client
	# A wildcard listener takes its port once for each siw device's ifindex, so they must differ.
	ip link add eth0 index 101 netns server type veth peer name eth0 index 102 netns client
	on server set_up_host "$1" "$1_server" eth0 1
	on client set_up_host "$1" "$1_client" eth0 2
}

# one_host rxe|siw: the server's addresses on a device (rxe0 or siw0) in the first
# namespace, the only one that block targets serve. It is its own client.
one_host() {
	SERVER=here CLIENT=here
	ip link add eth0 address 00:00:5e:00:53:01 type veth peer name eth0-far
	ip link set eth0-far up
	set_up_host "$1" "${1}0" eth0 1
	[[ $1 == rxe ]] || delay_for_siw lo
}

# Undoes two_hosts or one_host.
remove_hosts() {
	local device
	for device in /sys/class/infiniband/*; do
		# One whose netdev is gone may be leaving by itself.
		[[ ! -e $device ]] || rdma link delete "${device##*/}" || wait_for test ! -e "$device"
	done
	[[ ! /run/netns/server -ef /proc/1/ns/net || ! -e /sys/class/net/eth0 ]] || ip link delete eth0
	ip -all netns delete
	if [[ -e /sys/class/net/eth0-far ]]; then
		ip link delete eth0
		tc qdisc replace dev lo root noqueue
	fi
	SERVER=server CLIENT=client
}
