/* SPDX-License-Identifier: BSD-3-Clause */
#include "tools/fio/options.h"

#include <optgroup.h>

#define MAX_MILLISECONDS 3600000

#define OPTION(field, kind, preset, text)                                                          \
	.name = #field, .lname = #field, .type = (kind), .def = (preset), .help = (text),          \
	.off1 = offsetof(struct engine_options, field), .category = FIO_OPT_C_ENGINE,              \
	.group = FIO_OPT_G_INVALID

struct fio_option engine_option_table[] = {
	{OPTION(header_digest, FIO_OPT_BOOL, "0", "Protect PDU headers with CRC32C")},
	{OPTION(data_digest, FIO_OPT_BOOL, "0", "Protect data with CRC32C")},
	{OPTION(fua, FIO_OPT_BOOL, "0", "Set Force Unit Access on writes")},
	{OPTION(force, FIO_OPT_BOOL, "0", "Write even to a file system or partitions")},
	{OPTION(busy_poll, FIO_OPT_BOOL, "0", "Spin for completions instead of sleeping")},
	{OPTION(keep_alive_ms, FIO_OPT_INT, "10000", "Keep Alive timeout; 0 for none"),
	 .maxval = MAX_MILLISECONDS},
	{OPTION(command_timeout_ms, FIO_OPT_INT, "30000",
		"Time allowed for connecting and for each command"),
	 .minval = 1, .maxval = MAX_MILLISECONDS},
	{OPTION(reconnect_attempts, FIO_OPT_INT, "0", "Attempts to replace a lost connection")},
	{OPTION(reconnect_delay_ms, FIO_OPT_INT, "1000", "Time between those attempts"),
	 .maxval = MAX_MILLISECONDS},
	{.name = NULL},
};
