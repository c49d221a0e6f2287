#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# lab: cpus=1 guests=2 timeout=700 cost=90 batch=beside_c
# This guest against a second one that runs the C modules, in both roles.
# shellcheck source=tools/testing/selftests/rdma_cm/lib/lib.sh
. "$(dirname "$0")/lib/lib.sh"

# rejected_by_the_application ADDRESS [COMMAND...]: COMMAND runs once the server listens.
rejected_by_the_application() {
	on "$SERVER" bounded "$LIB/reject.py" "$1" 7174 &
	wait_for is_listening "$SERVER" 7174
	"${@:2}"
	rping_is_rejected "$1" 28
	wait $!
}

mras_sent() { cat /sys/class/infiniband/rxe0/ports/1/cm_tx_msgs/mra; }

has_sent_mras_beyond() { (($(mras_sent) > $1)); }

# The application is stopped until the client has repeated its request.
rejected_after_an_mra() {
	local before
	before=$(mras_sent)
	rejected_by_the_application "$1" pkill -STOP -f "python3 $LIB/reject.py" &
	wait_for has_sent_mras_beyond "$before"
	pkill -CONT -f "python3 $LIB/reject.py"
	wait $!
}

# as client|server COMMAND...: appends the server's address to COMMAND.
as() {
	if [[ $1 == server ]]; then
		SERVER=here CLIENT=peer
		"${@:2}" 192.0.2.1
	else
		SERVER=peer CLIENT=here
		"${@:2}" 192.0.2.2
	fi
}

rejected_by_the_port() { rping_is_rejected "$1" 8; }

multicast() { mckey_to 239.1.2.3 01:00:5e:01:02:03 "$1" "192.0.2.$((3 - ${1##*.}))"; }

# exchange_messages NAME: every kind of exchange in both roles, captured in /results/NAME.pcap.
exchange_messages() {
	local role capture
	tcpdump -Z root --immediate-mode -i eth0 -w "/results/$1.pcap" 'udp port 4791' 2>"/tmp/$1.log" &
	capture=$!
	wait_for grep -q listening "/tmp/$1.log"
	for role in client server; do
		check "$1 $role: connect and disconnect" as "$role" rping_to
		check "$1 $role: a reject for a closed port" as "$role" rejected_by_the_port
		check "$1 $role: a reject by the application" as "$role" rejected_by_the_application
		check "$1 $role: SIDR" as "$role" udaddy_to
	done
	check "$1 server: a reject after an MRA" as server rejected_after_an_mra
	kill "$capture"
	wait "$capture"
}

# The distinct messages that this guest sent, as tshark reads them.
dissect() {
	tshark -n -r "/results/$1.pcap" -T json --no-duplicate-keys -J infiniband \
		-Y 'ip.src == 192.0.2.1 && infiniband.mad.mgmtclass == 7' |
		jq -f "$LIB/stable_fields.jq" | tee "/results/$1.json"
}

sends_the_same_fields() {
	local ours
	ours=$(dissect tested)
	expect_equal "$(jq -r '[.[]["infiniband.mad.attributeid"]] | unique | join(" ")' <<<"$ours")" \
		'0x0010 0x0011 0x0012 0x0013 0x0014 0x0015 0x0016 0x0017 0x0018'
	diff -u <(dissect reference) - <<<"$ours"
}

peer cm-use c
set_up_host rxe rxe0 eth0 1
on peer set_up_host rxe rxe0 eth0 2
cm-use c
exchange_messages reference
cm-use "$LAB_IB_CM" "$LAB_RDMA_CM"
exchange_messages tested
check "tshark reads the same fields as in the C modules' messages" sends_the_same_fields
for role in client server; do
	check "$role: multicast" as "$role" multicast
	check "$role: NVMe-oF on rxe" as "$role" nvme_to
done

for host in here peer; do
	on "$host" rdma link delete rxe0
	add_device "$host" siw siw0 eth0
	on "$host" delay_for_siw eth0
	# Each packet now takes 10 ms.
	on "$host" ip link set eth0 mtu 16000
done
for role in client server; do
	check "$role: rping on siw" as "$role" rping_to
	check "$role: NVMe-oF on siw" as "$role" nvme_to
done
finish
