# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# librdmacm's programs, run from $CLIENT to $SERVER. Each takes the server's address.

# listens_or_ended PORT PID
listens_or_ended() { is_listening "$SERVER" "$1" || [[ ! -e /proc/$2 ]]; }

# run_pair PORT SERVER_COMMAND... -- CLIENT_COMMAND...: both must succeed. rxe completes a
# message before it acknowledges it, and a program that disconnects in between leaves its peer
# retrying for ever. On one CPU, the idle policy keeps programs from getting in between.
run_pair() {
	local port=$1 command=() pid
	shift
	while [[ $1 != -- ]]; do
		command+=("$1")
		shift
	done
	on "$SERVER" bounded chrt --idle 0 "${command[@]}" >&2 &
	pid=$!
	wait_for listens_or_ended "$port" "$pid"
	on "$CLIENT" bounded chrt --idle 0 "${@:2}"
	wait "$pid"
}

# rping_to ADDRESS [LISTEN_ADDRESS]: rping ends well even if its server goes away, so count the pings.
rping_to() {
	local output
	output=$(run_pair 7174 rping -s -a "${2:-$1}" -C 3 -V -- rping -c -a "$1" -C 3 -V -v)
	expect_equal "$(grep -c '^ping data: rdma-ping-' <<<"$output")" 3
}

# rping_fails ADDRESS LINE
rping_fails() { expect_match "$(fails on "$CLIENT" bounded rping -c -a "$1" -C 1 2>&1)" "$2"$'($|\n)'; }

# rping_is_rejected ADDRESS REASON
rping_is_rejected() { rping_fails "$1" "RDMA_CM_EVENT_REJECTED, error $2"; }

# rping_is_refused ADDRESS: when rdma_connect() itself fails, as on siw, rping says so and never ends.
rping_is_refused() {
	local output
	output=$(mktemp)
	on "$CLIENT" rping -c -a "$1" -C 1 &>"$output" &
	wait_for grep -qx 'rdma_connect: Connection refused' "$output" || fail "rping said: $(<"$output")"
}

ucmatose_to() { run_pair 7471 ucmatose -b "$1" -c 4 -- ucmatose -s "$1" -c 4; }

udaddy_to() {
	expect_match "$(run_pair 7174 udaddy -b "$1" -- udaddy -s "$1")" 'receiving data transfers.data transfers complete'
}

cmtime_to() { run_pair 7471 cmtime -b "$1" -c 20 -- cmtime -s "$1" -c 20; }

rdma_client_to() { run_pair 7471 rdma_server -s "$1" -- rdma_client -s "$1"; }

rdma_xclient_to() { run_pair 7471 rdma_xserver -c r -- rdma_xclient -s "$1" -c r; }

rstream_to() {
	local options=(-S 4096 -C 10 -I 1 -T verify -T blocking)
	run_pair 7471 rstream -b "$1" "${options[@]}" -- rstream -s "$1" "${options[@]}"
}

# perftest_to ADDRESS PROGRAM: its client connects a second time just as its server listens a
# second time, and crashes if it comes first. Losing that request once lets the server win.
perftest_to() {
	local options=(-R -F -n 5 -s 4096) request
	stop_dropping_cm "$SERVER"
	for request in "$(cm_match req)" 'tcp flags == syn'; do
		add_cm_rule "$SERVER" "$request numgen inc mod 1000000000 == 1 counter drop"
	done
	run_pair 18515 "$2" "${options[@]}" --bind_source_ip "$1" -- "$2" "${options[@]}" "$1"
	expect_equal "$(dropped_cm "$SERVER")" 1
	stop_dropping_cm "$SERVER"
}

tcp_is_listening() { [[ $(on "$1" ss -Hltn sport = ":$2") ]]; }

# fi_pingpong_to ADDRESS DRIVER: the two ends first meet over TCP.
fi_pingpong_to() {
	local options=(-p verbs -e msg -I 3 -S 1024 -c) pid
	on "$SERVER" bounded fi_pingpong "${options[@]}" -d "$2_server" &
	pid=$!
	wait_for tcp_is_listening "$SERVER" 47592
	on "$CLIENT" bounded fi_pingpong "${options[@]}" -d "$2_client" "$1"
	wait "$pid"
}

# check_connected_programs DRIVER: the cases that every transport must pass.
check_connected_programs() {
	local program
	check "rping over IPv4" rping_to "$SERVER_IP"
	check "rping over IPv6" rping_to "$SERVER_IP6"
	check "rping to a link-local address" rping_to "$SERVER_LINK_LOCAL%eth0"
	check "ucmatose" ucmatose_to "$SERVER_IP"
	for program in ib_write_bw ib_read_bw ib_send_bw; do
		check "$program -R" perftest_to "$SERVER_IP" "$program"
	done
	for program in rdma_client rdma_xclient rstream; do
		check "$program" "${program}_to" "$SERVER_IP"
	done
	check "fi_pingpong" fi_pingpong_to "$SERVER_IP" "$1"
}

has_joined() { [[ $(on "$1" ip maddress show dev eth0) == *"link  $2"* ]]; }

# mckey_to GROUP GROUP_MAC RECEIVER_ADDRESS SENDER_ADDRESS: the receiver ends well once it has a
# message. The sender does not wait for its messages to leave, so it may take another try.
mckey_to() {
	local receiver
	on "$SERVER" bounded mckey -m "$1" -b "$3" -C 1 &
	receiver=$!
	wait_for has_joined "$SERVER" "$2"
	while kill -0 "$receiver" 2>/dev/null; do
		on "$CLIENT" bounded mckey -m "$1" -b "$4" -s
		sleep 0.5
	done
	wait "$receiver"
}

# hold_connection ADDRESS PORT: connects in the background and keeps pinging, into $held_output.
hold_connection() {
	held_output=$(mktemp)
	on "$SERVER" chrt --idle 0 rping -s -a "$1" -p "$2" &
	wait_for is_listening "$SERVER" "$2"
	on "$CLIENT" chrt --idle 0 stdbuf -oL rping -c -a "$1" -p "$2" -v >"$held_output" &
	wait_for grep -q '^ping data' "$held_output"
}
