# SPDX-License-Identifier: GPL-2.0

KVER ?= $(shell uname -r)

.PHONY: deb install uninstall

deb: ## build the DKMS package for Debian 13
	@tools/packaging/make-deb

install: ## build and install that package, if this host's kernel (or KVER) is supported
	@tools/packaging/install $(call quoted,KVER)

uninstall: ## remove it, which brings the C modules back
	apt-get remove --yes rdma-cm-rs-dkms
