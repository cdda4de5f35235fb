/* SPDX-License-Identifier: BSD-3-Clause */
#include "tools/fio/options.h"

#include "tools/fio/note.h"

#include <optgroup.h>

#define MAX_MILLISECONDS 3600000
#define NO_INTERRUPTS "drives are always polled, and busy_poll decides for the fabrics"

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
	{OPTION(spdk_json_conf, FIO_OPT_STR_STORE, NULL, "SPDK's JSON file that names the disks")},
	{OPTION(spdk_conf, FIO_OPT_STR_STORE, NULL, "The same as spdk_json_conf")},
	{OPTION(hostnqn, FIO_OPT_STR_STORE, NULL, "The host's NQN, where a disk has no other")},
	{OPTION(psk_path, FIO_OPT_STR_STORE, NULL, "Use TLS, with the key in this file")},
	{OPTION(dhchap_key, FIO_OPT_STR_STORE, NULL, "The file of the host's DH-HMAC-CHAP key")},
	{OPTION(dhchap_ctrlr_key, FIO_OPT_STR_STORE, NULL,
		"The file of the key that the target must prove")},
	{OPTION(digest_enable, FIO_OPT_STR_STORE, NULL, "NONE, HEADER, DATA or BOTH")},
	{OPTION(spdk_single_seg, FIO_OPT_BOOL, "0", "No effect: " NO_DPDK)},
	{OPTION(enable_interrupts, FIO_OPT_BOOL, "0", "No effect: " NO_INTERRUPTS)},
/* clang-format off */
#define X(name, reason) {OPTION(name, FIO_OPT_STR_STORE, NULL, "No effect: " reason)},
	OPTIONS_WITHOUT_EFFECT(X)
#undef X
#define X(name, reason) {OPTION(name, FIO_OPT_INT, "0", "Must be 0: " reason)},
	OPTIONS_REFUSED(X)
#undef X
	{.name = NULL},
	/* clang-format on */
};

struct unused_option {
	const char *name, *reason;
	bool is_set;
};

static bool has_digest(const struct engine_options *options, const char *choice)
{
	return options->digest_enable && strcasecmp(options->digest_enable, choice) == 0;
}

static int check_refused(const struct engine_options *options, struct error *error)
{
#define X(name, reason) {#name, reason, options->name},
	const struct unused_option refused[] = {OPTIONS_REFUSED(X)};
#undef X

	for (size_t i = 0; i < ARRAY_SIZE(refused); i++)
		if (refused[i].is_set)
			return error_set(error, -ENOTSUP, "%s: %s; leave it out", refused[i].name,
					 refused[i].reason);
	return 0;
}

static void note_those_without_effect(const struct engine_options *options)
{
#define X(name, reason) {#name, reason, options->name},
	const struct unused_option unused[] = {
		{"spdk_single_seg", NO_DPDK, options->spdk_single_seg},
		{"enable_interrupts", NO_INTERRUPTS, options->enable_interrupts},
		OPTIONS_WITHOUT_EFFECT(X)};
#undef X

	for (size_t i = 0; i < ARRAY_SIZE(unused); i++)
		if (unused[i].is_set)
			note_once("%s has no effect: %s", unused[i].name, unused[i].reason);
}

int engine_options_check(const struct thread_data *td, struct error *error)
{
	const struct engine_options *options = td->eo;

	if (td->o.fsync_on_close)
		return error_set(error, -EINVAL, "fsync_on_close bypasses engines; use end_fsync");
	if (td->o.zone_mode == ZONE_MODE_ZBD)
		return error_set(error, -ENOTSUP, "zonemode=zbd: " NO_ZONES "; leave it out");
	if (options->spdk_json_conf && options->spdk_conf)
		return error_set(error, -EINVAL,
				 "spdk_conf and spdk_json_conf are the same option; give one");
	if (options->digest_enable && !has_digest(options, "NONE") &&
	    !has_digest(options, "HEADER") && !has_digest(options, "DATA") &&
	    !has_digest(options, "BOTH"))
		return error_set(error, -EINVAL,
				 "digest_enable: \"%s\" is unknown; use NONE, HEADER, DATA or BOTH",
				 options->digest_enable);
	if (check_refused(options, error))
		return error->code;
	note_those_without_effect(options);
	return 0;
}

struct nvmfx_options engine_options_for_host(const struct engine_options *options)
{
	bool both = has_digest(options, "BOTH");

	return (struct nvmfx_options){
		.header_digest = options->header_digest || both || has_digest(options, "HEADER"),
		.data_digest = options->data_digest || both || has_digest(options, "DATA"),
		.io_queues = 1,
		.keep_alive_ms = options->keep_alive_ms,
		.timeout_ms = options->command_timeout_ms,
		.reconnect_attempts = options->reconnect_attempts,
		.reconnect_delay_ms = options->reconnect_delay_ms,
	};
}
