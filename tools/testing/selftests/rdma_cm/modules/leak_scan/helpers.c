// SPDX-License-Identifier: GPL-2.0

#include <linux/kmemleak.h>

#include "../../../../../../rust/helpers/common.c"

HELPER(void, kmemleak_ignore_boot_memory, const void *block)
{
	kmemleak_ignore_phys(__pa(block));
}
