# SPDX-License-Identifier: GPL-2.0

.PHONY: bench bench-counted bench-wall profile

bench_guest = $(LAB) tools/lab/boot --memory 2048 --timeout 0

bench: bench-counted bench-wall ## measure C and Rust side by side; B='cycle memory' picks scenarios

bench-counted: build ## only the instruction-counted part of that
	@$(bench_guest) --icount tools/bench/bench --counted $(B)

bench-wall: build ## only the wall-time part, on 2 and 4 CPUs
	@$(bench_guest) --cpus 2 tools/bench/bench $(B)
	@$(bench_guest) --cpus 4 tools/bench/bench $(B)

profile: build ## show where scenarios spend their instructions: make profile B=cycle64 CM=rust
	@$(bench_guest) --icount tools/bench/bench --counted --profile $(call option,cm,CM) $(or $(B),cycle)
