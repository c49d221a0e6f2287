#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# lab: cpus=1 timeout=400 cost=50 batch=programs
# librdmacm's programs between two namespaces, over soft-RoCE.
# shellcheck source=tools/testing/selftests/rdma_cm/lib/lib.sh
. "$(dirname "$0")/lib/lib.sh"

# shown FIELDS: the ids, one a line in sorted order.
shown() { cm_ids here | jq -r ".[] | [$1] | join(\" \")" | sort; }

shows_a_connection() {
	local client_port qps
	hold_connection "$SERVER_IP" 7000
	client_port=$(shown 'select(.ifname == "rxe_client") | .["src-addr"]' | grep -oP ':\K\d+')
	expect_equal "$(shown '.ifname, .port, .state, .ps, .comm, .["src-addr"], .["dst-addr"]')" "$(
		cat <<-END
			rxe_client 1 CONNECT TCP rping $CLIENT_IP:$client_port $SERVER_IP:7000
			rxe_server 1 CONNECT TCP rping $SERVER_IP:7000 $CLIENT_IP:$client_port
			rxe_server 1 LISTEN TCP rping $SERVER_IP:7000 0.0.0.0:0
		END
	)"
	qps=$(rdma -j resource show qp | jq -r '.[] | select(.type == "RC") | "\(.ifname) \(.lqpn) RC \(.pid)"' | sort)
	expect_equal "$(shown 'select(.state == "CONNECT") | .ifname, .lqpn, .["qp-type"], .pid' | grep .)" "$qps"
}

two_hosts rxe
check_connected_programs rxe
check "rping over IPv4 to a listener on [::]" rping_to "$SERVER_IP" ::
check "rping to a closed port is rejected" rping_is_rejected "$SERVER_IP" 8
check "cmtime" cmtime_to "$SERVER_IP"
check "udaddy over IPv4" udaddy_to "$SERVER_IP"
check "udaddy over IPv6" udaddy_to "$SERVER_IP6"
check "mckey with an IPv4 group" mckey_to 239.1.2.3 01:00:5e:01:02:03 "$SERVER_IP" "$CLIENT_IP"
check "mckey with an IPv6 group" mckey_to ff0e::1:203 33:33:00:01:02:03 "$SERVER_IP6" "$CLIENT_IP6"
check "rdma resource shows a listener and both ends of a connection" shows_a_connection
check "no id outlives its program" wait_for has_no_ids here
finish
