#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# lab: host timeout=450 cost=10
# The tests of rust/proto, with cargo's results as KTAP.
set -euo pipefail

echo "KTAP version 1"
"$(dirname "$0")/../../../lab/cargo" test --no-fail-fast 2>&1 | awk '
	/^test .* \.\.\. (ok|FAILED|ignored.*)$/ {
		verdict = $NF == "ok" ? "ok" : "not ok"
		sub(/^test /, "")
		sub(/ \.\.\. .*/, "")
		print verdict, ++cases, $0
		next
	}
	NF { print "#", $0 }
	END { print "1.." cases + 0 }'
