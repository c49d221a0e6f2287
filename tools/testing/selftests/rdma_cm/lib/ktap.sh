# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# KTAP output and assertions. Any command that fails ends its check, or outside
# a check the whole test, whose plan is then missing.

ktap_cases=0
ktap_failures=0
echo "KTAP version 1"
trap 'echo "# ${BASH_SOURCE[0]+${BASH_SOURCE[0]##*/}}:$LINENO: status $? from: $BASH_COMMAND" >&2' ERR

# check DESCRIPTION COMMAND...: one case. COMMAND runs in a subshell, and what it
# leaves running is killed. Its output is shown if it fails.
check() {
	local description=$1 log group verdict=ok
	shift
	log=$(mktemp)
	set -m
	("$@") </dev/null &>"$log" &
	group=$!
	set +m
	if ! wait "$group"; then
		verdict="not ok"
		ktap_failures=$((ktap_failures + 1))
		tail -n 60 "$log" | sed 's/^/# /'
	fi
	kill -KILL -- "-$group" 2>/dev/null || true
	echo "$verdict $((++ktap_cases)) $description"
}

# The last line of every test.
finish() {
	echo "1..$ktap_cases"
	exit $((ktap_failures > 0))
}

fail() { echo "$*" >&2; return 1; }

# expect_equal ACTUAL EXPECTED
expect_equal() { [[ $1 == "$2" ]] || fail "got '$1', expected '$2'"; }

# expect_match TEXT EXTENDED_REGEX
expect_match() { [[ $1 =~ $2 ]] || fail "'$1' does not match '$2'"; }

# fails COMMAND...: unlike `! COMMAND`, this ends the check when COMMAND succeeds.
fails() { ! "$@" || fail "succeeded, but should have failed: $*"; }

# prints EXPECTED COMMAND...: a condition for wait_for.
prints() { [[ $("${@:2}") == "$1" ]]; }

# wait_for [SECONDS] COMMAND...: retries until COMMAND succeeds, for 60 s unless told.
wait_for() {
	local limit=60 start=$SECONDS waited=0 rest=0
	if [[ $1 =~ ^[0-9]+$ ]]; then
		limit=$1
		shift
	fi
	until "$@"; do
		# Only a try that began late is the last, since a counted clock can leap during one.
		((waited < limit)) || { fail "still false after $limit s: $*"; return; }
		# Each try takes the CPU from what it is waiting for.
		sleep "0.$((rest < 9 ? ++rest : rest))"
		waited=$((SECONDS - start))
	done
}

# preload PROGRAM_OR_LIBRARY...: reads each into memory, with its libraries.
# Instruction-counted time leaps ahead whenever the guest waits for the host.
preload() {
	local file files
	for file; do
		[[ $file == /* ]] || file=$(type -P "$file")
		mapfile -t files < <(ldd "$file" | grep -o '/[^ ]*')
		cat "$file" "${files[@]}" >/dev/null
	done
}
