# SPDX-License-Identifier: GPL-2.0

FUZZ_SECONDS ?= 60

.PHONY: fuzz
fuzz: ## fuzz the parsers and the state machines, for FUZZ_SECONDS each (needs cargo)
	@tools/fuzz/run $(call quoted,FUZZ_SECONDS)
