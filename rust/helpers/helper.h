/* SPDX-License-Identifier: GPL-2.0 */
#ifndef RDMA_HELPER_H
#define RDMA_HELPER_H

/*
 * Gives an inline function or a macro a symbol that Rust can call, as
 * bindings::name().
 */
#define HELPER(type, name, ...)                 \
	type rdma_helper_##name(__VA_ARGS__);   \
	type rdma_helper_##name(__VA_ARGS__)

#endif /* RDMA_HELPER_H */
