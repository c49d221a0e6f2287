/* SPDX-License-Identifier: GPL-2.0 */
#ifndef IB_CM_TUNING_H
#define IB_CM_TUNING_H

#include <rdma/ib_verbs.h>

enum ib_cm_knob {
	IB_CM_KNOB_EARLY_RETRY,
	IB_CM_KNOB_PENDING_LIMIT,
};

/**
 * ib_cm_tune_port - Read or write one of ib_cm's settings for a port
 * @device: a registered device
 * @port_num: one of its ports
 * @knob: the setting
 * @value: the value to write, or where to put the value read
 * @write: whether to write
 *
 * The C ib_cm lacks this symbol, so look it up with symbol_get().
 *
 * Return: 0, -EINVAL for a value out of range, or -EOPNOTSUPP for a port that
 * does not use ib_cm.
 */
int ib_cm_tune_port(struct ib_device *device, u32 port_num,
		    enum ib_cm_knob knob, u32 *value, bool write);

#endif /* IB_CM_TUNING_H */
