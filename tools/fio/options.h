/* SPDX-License-Identifier: BSD-3-Clause */
/* The options that the engine adds to a job. */
#pragma once

#include <fio.h>

struct engine_options {
	void *reserved; /* fio takes an offset of 0 to mean no field */
	unsigned header_digest, data_digest;
	unsigned fua, force;
	unsigned busy_poll;
	unsigned keep_alive_ms, command_timeout_ms;
	unsigned reconnect_attempts, reconnect_delay_ms;
};

extern struct fio_option engine_option_table[];
