/* SPDX-License-Identifier: BSD-3-Clause */
/* An option is refused if a run without it would reach other devices, or be less protected. */
#include "tools/nvmfxperf/spdk_options.h"

#include <errno.h>

#define FIRST_KEY (OPTION_FIRST_KEY + 256)

#define NO_DPDK "there is no DPDK, and buffers are ordinary memory"
#define NO_LOG "there is no log or trace"
#define NO_ZERO_COPY "sends on TCP are always copied"

static const struct spdk_option {
	const char *name;
	char letter;
	bool has_value;
	const char *reason; /* NULL: it asks for what nvmfxperf does anyway */
	bool is_refused;
} spdk_options[] = {
	{.name = "disable-sq-cmb", 'D'},
	{.name = "enable-uring", 'R'},
	{.name = "no-huge"},
	{.name = "disable-ktls"},
	{.name = "disable-zcopy", 'z', true},

	{"hugemem-size", 's', true, .reason = NO_DPDK},
	{"shmem-grp-id", 'i', true, .reason = "no drive or memory is shared with other processes"},
	{"mem-single-seg", 'g', .reason = NO_DPDK},
	{"iova-mode", 0, true, .reason = NO_DPDK},
	{"enforce-numa", .reason = NO_DPDK},
	{"env-context", 0, true, .reason = NO_DPDK},
	{"io-unit-size", 'O', true, .reason = "each I/O has one buffer"},
	{"max-completion-per-poll", 'C', true, .reason = "a poll takes all completions"},
	{"enable-interrupt", 'E', .reason = "drives are always polled"},
	{"metadata", 'e', true, .reason = "namespaces with metadata are refused"},
	{"no-shst-notification", 'N', .reason = "controllers are always shut down"},
	{"default-sock-impl", 'S', true, .reason = "TCP always uses the kernel's sockets"},
	{"enable-zcopy", 'Z', true, .reason = NO_ZERO_COPY},
	{"zerocopy-threshold", 0, true, .reason = NO_ZERO_COPY},
	{"zerocopy-threshold-sock-impl", 0, true, .reason = NO_ZERO_COPY},
	{"transport-tos", 0, true, .reason = "RDMA uses the device's default type of service"},
	{"rdma-srq-size", 0, true, .reason = "each connection has its own receive queue"},
	{"enable-ssd-latency-tracking", 'l', .reason = "Intel's latency logs are not read"},
	{"cpu-usage", 'm', .reason = "the report has each core's CPU time"},
	{"transport-stats", .reason = "the transports keep no statistics"},
	{"logflag", 'T', true, .reason = NO_LOG},
	{"log-level", 0, true, .reason = NO_LOG},
	{"tpoint-group-mask", 'y', true, .reason = NO_LOG},
	{"enable-ktls", .reason = "TLS records are made in the process"},
	{"tls-version", 0, true, .reason = "TLS is always version 1.3"},
	{"psk-identity", 0, true, .reason = "the identity comes from hostnqn and subnqn"},

	{"enable-vmd", 'V', false,
	 "a Volume Management Device is not searched; leave it to Linux's vmd driver, and name the "
	 "drive with -r",
	 true},
	{"vfio-vf-token", 0, true,
	 "VF tokens are not supported; leave the physical function to Linux's driver, and leave "
	 "this out",
	 true},
};

_Static_assert(ARRAY_SIZE(spdk_options) < SPDK_OPTION_LIMIT, "raise SPDK_OPTION_LIMIT");

static int key_of(size_t index)
{
	return spdk_options[index].letter ?: FIRST_KEY + (int)index;
}

void spdk_options_list(struct argp_option list[SPDK_OPTION_LIMIT])
{
	for (size_t i = 0; i < ARRAY_SIZE(spdk_options); i++)
		list[i] = (struct argp_option){spdk_options[i].name, key_of(i),
					       spdk_options[i].has_value ? "VALUE" : NULL,
					       .flags = OPTION_HIDDEN};
	list[ARRAY_SIZE(spdk_options)] = (struct argp_option){0};
}

int spdk_option_take(int key, uint64_t *given, struct error *error)
{
	for (size_t i = 0; i < ARRAY_SIZE(spdk_options); i++) {
		if (key != key_of(i))
			continue;
		if (spdk_options[i].is_refused)
			return error_set(error, -ENOTSUP, "%s", spdk_options[i].reason);
		*given |= 1ULL << i;
		return 0;
	}
	return ARGP_ERR_UNKNOWN;
}

void spdk_options_print_notes(uint64_t given)
{
	for (size_t i = 0; i < ARRAY_SIZE(spdk_options); i++) {
		const struct spdk_option *option = &spdk_options[i];
		const char letter[] = {option->letter, '\0'};

		if (given >> i & 1 && option->reason)
			fprintf(stderr, "nvmfxperf: note: %s%s has no effect: %s\n",
				*letter ? "-" : "--", *letter ? letter : option->name,
				option->reason);
	}
}
