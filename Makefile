# SPDX-License-Identifier: GPL-2.0
#
# Commands for people. Kbuild reads the file named Kbuild, not this one.

KDIR ?= /lib/modules/$(shell uname -r)/build
KERNEL ?= fast

# Runs a command in the lab's Debian root.
LAB := tools/lab/enter

# A variable's value as one word of the shell, without the blanks and line ends around it.
quoted = '$(subst ','\'',$(strip $($(1))))'
option = $(if $(strip $($(2))),--$(1)=$(call quoted,$(2)))
choices = $(call option,cm,CM) $(call option,ib-cm,IB_CM) $(call option,rdma-cm,RDMA_CM)
boot = $(LAB) tools/lab/boot $(choices) $(call option,kernel,KERNEL) $(strip $(BOOT))
selftests = $(LAB) tools/lab/selftests $(choices) $(call option,patience,PATIENCE) \
	$(if $(filter command line,$(origin KERNEL)),$(call option,kernel,KERNEL))

# The command reaches the guest as it was typed.
unexport CMD
export GUEST_COMMAND := $(value CMD)

.DEFAULT_GOAL := help
.PHONY: help demo test selftest shell run build lint format rust-analyzer modules modules_install clean

help: ## list these targets
	@awk -F ':.*## ' '/^[a-z]/ && NF == 2 { printf "  %-16s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)
	@printf '%s\n' '' 'All but help, deb, modules and clean need root. For guests:' \
		'  CM=c|rust        which modules to load (default: rust); IB_CM and RDMA_CM choose one each' \
		'  KERNEL=debug     the kernel with KASAN, lockdep and kmemleak' \
		'  BOOT=OPTIONS     for shell and run, such as --cpus=4 or --guests=2 (see BOOT=--help)' \
		'  PATIENCE=N       multiplies the timeouts of tests, for a slow or busy machine'

demo: build ## boot a guest on the Rust modules, run rping, and verify an NVMe-oF disk
	@$(boot) tools/lab/demo

test: ## run the tests of rust/proto and all the selftests
	@$(selftests)

selftest: ## run some selftests: make selftest T=programs_rxe
	$(if $(strip $(T)),,$(error Name a test, as in T=programs_rxe: they are in tools/testing/selftests/rdma_cm))
	@$(selftests) $(call quoted,T)

shell: build ## open a shell in a guest
	@$(boot)

run: build ## run CMD='a command' or SCRIPT=FILE in a guest
	$(if $(GUEST_COMMAND)$(SCRIPT),,$(error Say what to run, with CMD='a command' or SCRIPT=FILE))
	@$(if $(SCRIPT),$(boot) --script <$(call quoted,SCRIPT),$(boot) bash -c "$$GUEST_COMMAND")

build: ## build the modules and the test modules for the lab's kernel
	@$(LAB) tools/lab/build $(call quoted,KERNEL)

lint: ## run rustfmt, Clippy, shellcheck, ruff and mypy
	@tools/lab/lint

format: ## format the Rust and the Python
	@tools/lab/lint --format

rust-analyzer: build ## write rust-project.json for editors
	@$(LAB) tools/lab/rust-project $(call quoted,KERNEL) >rust-project.json

modules: ## build ib_cm.ko and rdma_cm.ko here, for the kernel in KDIR, without the lab
modules_install: ## install those
clean: ## remove those
modules modules_install clean:
	$(if $(shell test -d $(strip $(KDIR)) && echo found),,$(error No kernel tree is at $(strip $(KDIR)): set KDIR))
	$(MAKE) -C $(strip $(KDIR)) M=$(CURDIR) $@

include $(wildcard tools/*/targets.mk)
