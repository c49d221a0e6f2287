# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# The simulated InfiniBand fabric: the server's adapter sim0, where opensm runs, and the
# client's sim1. Needs ktap.sh and net.sh.
# shellcheck disable=SC2153 # net.sh sets SERVER_IP.

export SERVER_GID=fe800000000000000014050000000001 CLIENT_GID=fe800000000000000014050000000002
OPENSM_DIR=/run/opensm

# sim COMMAND...: see Documentation/simulator.rst.
sim() { echo "$*" >/sys/kernel/debug/ib_sim/control; }

port_is_active() { grep -qs ACTIVE "/sys/class/infiniband/$1/ports/1/state"; }

# With LMC 1 each port has two LIDs, which alternate paths need: 2 and 3, 4 and 5.
start_opensm() {
	mkdir -p "$OPENSM_DIR"
	printf '0x001405000000000%s\n\n' '1 0x0002 0x0003' '2 0x0004 0x0005' >"$OPENSM_DIR/guid2lid"
	cat >"$OPENSM_DIR/partitions" <<-END
		Default=0x7fff, ipoib, rate=3, Q_Key=0x1b2c : ALL=full ;
		Child=0x0001, ipoib, rate=3, Q_Key=0x3d4e : ALL=full ;
	END
	(
		OSM_CACHE_DIR=$OPENSM_DIR OSM_TMP_DIR=$OPENSM_DIR setsid opensm --guid 0x0014050000000001 \
			--lmc 1 --sweep 0 --timeout 2000 --Pconfig "$OPENSM_DIR/partitions" \
			--log_file "$OPENSM_DIR/log" &>"$OPENSM_DIR/output" </dev/null &
		echo $! >"$OPENSM_DIR/pid"
	)
	wait_for grep -qs 'Entering MASTER' "$OPENSM_DIR/output"
	wait_for port_is_active sim0
	wait_for port_is_active sim1
	wait_for sa_answers
}

sa_answers() { saquery --Ca sim1 --src-to-dst 4:2 2>/dev/null | grep -q dlid; }

signal_opensm() { kill "-$1" "$(<"$OPENSM_DIR/pid")"; }

# opensm's ordinary exit takes several seconds.
stop_opensm() {
	signal_opensm KILL
	wait_for opensm_is_gone
	rm -r "$OPENSM_DIR"
}

opensm_is_gone() { (($(</sys/class/infiniband/sim0/ports/1/cap_mask) >> 1 & 1 ^ 1)); }

# Both ports ACTIVE, and an SA that answers. It outlasts cm-use.
ib_fabric() {
	modprobe ib_umad
	load-test-module ib_sim
	start_opensm
}

# replug_client [add|add_opa]: after `sim remove 1`.
replug_client() {
	sim "${1:-add}" 1
	signal_opensm HUP
	wait_for port_is_active sim1
	wait_for sa_answers
}

# ipoib_hosts [datagram|connected]: as two_hosts, with an ib0 in each namespace and, on
# P_Key 0x8001, an ib0.8001 with the address 198.51.100.1 or 198.51.100.2.
ipoib_hosts() {
	local host number=0 netdev
	modprobe ib_ipoib recv_queue_size=16 send_queue_size=64
	for host in server client; do
		number=$((number + 1))
		netdev=$(grep -l "00:14:05:00:00:00:00:0$number$" /sys/class/net/*/address | cut -d/ -f5)
		[[ -e /run/netns/$host ]] || add_namespace "$host"
		echo "${1:-datagram}" >"/sys/class/net/$netdev/mode"
		ip link set "$netdev" netns "$host" name ib0
		on "$host" configure_netdev ib0 "$number"
		ip -n "$host" -batch - <<-END
			link add link ib0 name ib0.8001 type ipoib pkey 0x8001
			link set ib0.8001 addrgenmode none
			link set ib0.8001 up
			address add 198.51.100.$number/24 dev ib0.8001
		END
	done
	wait_for_ipoib_groups
}

# A neighbour resolves only once the SA has answered both hosts' joins. One that is
# already known proves nothing, since it answers a ping without them.
wait_for_ipoib_groups() {
	local address
	ip -n client neighbour flush all
	for address in "$SERVER_IP" "$SERVER_IP6" 198.51.100.1; do
		wait_for on client ping -c 1 -W 1 "$address" &>/dev/null
	done
}

remove_ipoib_hosts() { rmmod ib_ipoib; }

# As two_hosts, with sim0 and sim1 as RoCE adapters. Each eth0 has the MAC address
# 02:00:00:00:00:0N and the index 10N, where N is 1 or 2. It outlasts cm-use.
roce_hosts() {
	local host adapter=0
	load-test-module ib_sim
	ip link add server index 101 address 02:00:00:00:00:01 type veth \
		peer name client index 102 address 02:00:00:00:00:02
	for host in server client; do
		sim remove "$adapter"
		add_namespace "$host"
		plug_roce "$host" "$adapter"
		adapter=$((adapter + 1))
	done
	wait_for_roce_gids
}

wait_for_roce_gids() {
	wait_for has_gid sim0 "^fe80:[0:]*1$"
	wait_for has_gid sim1 "^fe80:[0:]*2$"
}

# plug_roce HOST ADAPTER: the netdev waits in the first namespace, under the host's name.
plug_roce() {
	sim add_roce "$2" "$1"
	ip link set "$1" netns "$1" name eth0
	on "$1" configure_netdev eth0 $(($2 + 1))
}

# After roce_hosts and `sim remove 1`.
replug_roce_client() {
	ip -n client link set eth0 netns 1 name client
	plug_roce client 1
	wait_for_roce_gids
}

remove_ib_fabric() {
	[[ ! -d $OPENSM_DIR ]] || stop_opensm
	rmmod ib_sim
}
