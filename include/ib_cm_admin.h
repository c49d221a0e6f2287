/* SPDX-License-Identifier: GPL-2.0 */
/* What ib_cm offers administrators beyond the C module, which lacks these symbols. */
#ifndef IB_CM_ADMIN_H
#define IB_CM_ADMIN_H

#include <rdma/ib_cm.h>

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
 * Return: 0, -EINVAL for a value out of range, or -EOPNOTSUPP for a port that
 * does not use ib_cm.
 */
int ib_cm_tune_port(struct ib_device *device, u32 port_num,
		    enum ib_cm_knob knob, u32 *value, bool write);

/**
 * ib_cm_name_listener - Say whom a listen is for, in records of failures
 * @cm_id: a listening id, which may be shared
 * @name: the name of a process or a module, which is copied
 * @name_len: its length
 * @pid: the process's id, or 0 for a module
 *
 * Without this, or once its sharers have differed, a listener goes by the name
 * of the module that its handler is in.
 */
void ib_cm_name_listener(struct ib_cm_id *cm_id, const char *name, u8 name_len,
			 pid_t pid);

#endif /* IB_CM_ADMIN_H */
