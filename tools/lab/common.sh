# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# Shared by the lab's scripts, outside and inside the Debian root.

say() { printf 'lab: %s\n' "$*" >&2; }
die() { say "$@"; exit 1; }

# A short cache key for standard input.
digest() { sha256sum | cut -c1-12; }

# whole_number NAME TEXT: prints TEXT in decimal. It may have a plus sign, or be hexadecimal.
whole_number() {
	[[ ${2,,} =~ ^[[:space:]]*\+?(0x([0-9a-f]{1,8})|([0-9]{1,9}))[[:space:]]*$ ]] ||
		die "$1 takes a whole number, not '$2'"
	echo $((16#0${BASH_REMATCH[2]} + 10#0${BASH_REMATCH[3]}))
}

# make_once DIR COMMAND...: runs COMMAND, which fills DIR, unless an earlier run
# finished. Concurrent callers wait, and an interrupted run is tried again.
make_once() {
	local dir=$1 lock
	shift
	[[ -e $dir.done ]] && return
	exec {lock}>"$dir.lock"
	flock -n "$lock" || { say "waiting for another build of ${dir##*/}"; flock "$lock"; }
	if [[ ! -e $dir.done ]]; then
		"$@"
		touch "$dir.done"
	fi
	exec {lock}>&-
}

# logged LOG COMMAND...: keeps COMMAND's output in LOG, reports progress every
# 20 seconds, and shows the end of LOG on failure.
logged() {
	local log=$1 start=$SECONDS next=$((SECONDS + 20)) line
	shift
	"$@" 2>&1 | tee "$log" | while IFS= read -r line; do
		((SECONDS >= next)) || continue
		next=$((SECONDS + 20))
		say "  $((SECONDS - start)) s: ${line:0:100}"
	done || { tail -n 30 "$log" >&2; die "$1 failed; the whole log is ${log##*/} in the cache"; }
}
