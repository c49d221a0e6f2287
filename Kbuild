# SPDX-License-Identifier: GPL-2.0

top := $(src)
crates := $(obj)/rust
include $(top)/rust/Makefile.require
include $(top)/rust/Makefile.module
include $(top)/rust/Makefile.crates

obj-m := ib_cm.o rdma_cm.o

ib_cm-y := rust/ib_cm/ib_cm_main.o rust/ib_cm/ib_cm.crates.o rust/helpers/ib_cm.o
ib_cm-y += rust/helpers/ib_cma_trace.o

rdma_cm-y := rust/rdma_cm/rdma_cm_main.o rust/rdma_cm/rdma_cm.crates.o rust/helpers/rdma_cm.o
rdma_cm-y += rust/helpers/rdma_cma_trace.o

$(call link-crates)
