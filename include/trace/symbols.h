/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Prints the constants of an enum by name. A list is a macro that applies its
 * argument to each constant's prefix and the rest of its name.
 */
#ifndef _TRACE_SYMBOLS_H
#define _TRACE_SYMBOLS_H

#define SYMBOL_DEFINE(prefix, name) TRACE_DEFINE_ENUM(prefix##name);
#define SYMBOL_ENTRY(prefix, name) , { prefix##name, #name }

/* The indirection expands the list into arguments. */
#define __show_symbol(...) __print_symbolic(__VA_ARGS__)
#define show_symbol(value, list) __show_symbol(value list(SYMBOL_ENTRY))

#endif
