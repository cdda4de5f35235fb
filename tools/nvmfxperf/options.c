/* SPDX-License-Identifier: BSD-3-Clause */
/* The options are spdk_nvme_perf's, where it has them. As there, the last of two values wins. */
#include "tools/nvmfxperf/options.h"

#include "nvme/support/clock.h"
#include "nvme/support/options.h"
#include "nvme/support/parse.h"
#include "tools/nvmfxperf/drives.h"
#include "tools/nvmfxperf/ring.h"
#include "tools/nvmfxperf/spdk_options.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/random.h>
#include <unistd.h>

#define MAX_DEPTH 65535
#define MAX_IO_SIZE (1024 * MIB)
#define MAX_WORKING_SET (1ULL << 60)
#define MIN_SECONDS 0.001
#define MAX_SECONDS 4000000 /* in milliseconds, this fits 32 bits */
#define VERIFY_WORKING_SET (64 * MIB)
#define MAX_ZIPF_THETA 100
#define UNSET UINT32_MAX

enum {
	OPTION_VERIFY = OPTION_FIRST_KEY,
	OPTION_FORCE,
	OPTION_DEVICE,
	OPTION_USE_EVERY_CORE,
	OPTION_PROGRESS,
	OPTION_WORKING_SET,
	OPTION_SEED,
	OPTION_DISABLE_SQ_FLOW_CONTROL,
	OPTION_TIMEOUT,
	OPTION_RECONNECT,
	OPTION_RECONNECT_DELAY,
	OPTION_IO_QUEUE_SIZE,
	OPTION_JSON,
	OPTION_PSK_PATH,
	OPTION_DHCHAP_KEY,
	OPTION_DHCHAP_CTRLR_KEY,
};

/* clang-format off */
#define COMMON_OPTIONS \
	{"transport", 'r', "STRING", .doc = "the target, as below; may be repeated"}, \
	{"enable-tcp-hdgst", 'H', .doc = "use header digests"}, \
	{"enable-tcp-ddgst", 'I', .doc = "use data digests"}, \
	{"psk-path", OPTION_PSK_PATH, "FILE", .doc = "use TLS, with this key"}, \
	{"dhchap-key", OPTION_DHCHAP_KEY, "FILE", .doc = "the host's DH-HMAC-CHAP key"}, \
	{"dhchap-ctrlr-key", OPTION_DHCHAP_CTRLR_KEY, "FILE", \
	 .doc = "the DH-HMAC-CHAP key that the target must prove"}, \
	{"timeout", OPTION_TIMEOUT, "SECONDS", \
	 .doc = "fail if a command or connecting takes longer [30]"}, \
	{"json", OPTION_JSON, .doc = "print the result as JSON", .group = -1}
/* clang-format on */

static const struct argp_option inspect_options[] = {COMMON_OPTIONS, {0}};

static const struct argp_option measure_options[] = {
	{.doc = "The load:"},
	{"io-depth", 'q', "N", .doc = "I/Os in flight for each namespace and core [128]"},
	{"io-size", 'o', "SIZE", .doc = "bytes in each I/O; K, M and G are powers of 1024 [4K]"},
	{"io-pattern", 'w', "NAME",
	 .doc = "read, write, randread, randwrite, rw or randrw [randread]"},
	{"rwmixread", 'M', "PERCENT", .doc = "the share of reads in rw and randrw [50]"},
	{"time", 't', "SECONDS", .doc = "how long to run; fractions are allowed [5]"},
	{"warmup-time", 'a', "SECONDS", .doc = "how long to run first, without counting [0]"},
	{"number-ios", 'd', "N", .doc = "end each job after N I/Os, or N% of its namespace"},
	{"zipf", 'F', "THETA", .doc = "draw random offsets by Zipf's law [0: uniformly]"},
	{"buffer-alignment", 'A', "SIZE", .doc = "of each I/O's buffer [512]"},
	{"continue-on-error", 'Q', "N", .doc = "count failed I/Os and go on; N has no effect"},
	{"enable-sw-latency-tracking", 'L', .doc = "given twice, adds the latency histogram"},
	{"core-mask", 'c', "CORES",
	 .doc = "a hexadecimal mask (0x6) or a list ([1], 1-2) [not pinned]"},
	{"use-every-core", OPTION_USE_EVERY_CORE, .doc = "load each namespace from all cores"},
	{"verify", OPTION_VERIFY,
	 .doc = "check the data; a read load checks what an earlier run wrote"},
	{"force", OPTION_FORCE,
	 .doc = "write even to a disk that holds a file system or partitions"},
	{"working-set", OPTION_WORKING_SET, "SIZE",
	 .doc = "bytes that each job uses [all; 64M with --verify]"},
	{"seed", OPTION_SEED, "N", .doc = "fixes the offsets, the mix and the data [random]"},
	{"progress", OPTION_PROGRESS, .doc = "show progress even if standard error is no terminal"},

	{.doc = "The targets:"},
	{"device", OPTION_DEVICE, "PATH",
	 .doc = "a block device or file, through io_uring; may be repeated"},
	{"num-qpairs", 'P', "N",
	 .doc = "connections that share each namespace and core's depth [1]"},
	{"num-unused-qpairs", 'U', "N", .doc = "idle connections beside those [0]"},
	{"io-queue-size", OPTION_IO_QUEUE_SIZE, "N",
	 .doc = "the most entries in a queue [as -q needs]"},
	{"allowed-pci-addr", 'b', "ADDRESS",
	 .doc = "a drive to use where -r names none; may be repeated"},
	{"keepalive", 'k', "MS", .doc = "the keep-alive timeout; 0 for none [10000]"},
	{"disable-sq-flow-control", OPTION_DISABLE_SQ_FLOW_CONTROL,
	 .doc = "let the target omit responses to reads"},
	{"reconnect", OPTION_RECONNECT, "N", .doc = "attempts to replace a lost connection [0]"},
	{"reconnect-delay", OPTION_RECONNECT_DELAY, "SECONDS",
	 .doc = "the time between those attempts [1]"},
	{"help-full", 'v', .flags = OPTION_HIDDEN},
	COMMON_OPTIONS,
	{0},
};

static const struct pattern {
	const char *name;
	bool is_random;
	uint32_t read_percent;
} patterns[] = {
	{"read", false, 100},	{"randread", true, 100}, {"write", false, 0},
	{"randwrite", true, 0}, {"rw", false, UNSET},	 {"randrw", true, UNSET},
};

#define IDENTIFY_SUMMARY "Describe controllers and their namespaces."
#define DISCOVER_SUMMARY "List the subsystems and referrals in a discovery log."
#define INSPECT_EXAMPLE(command)                                                                   \
	"\vSTRING is as in nvmfxperf's own help. Example:\n"                                       \
	"  nvmfxperf " command " -r 'trtype:TCP traddr:127.0.0.1'"

static const char measure_help[] =
	"Measure NVMe targets, drives or block devices. A load that writes destroys\n"
	"their data, so it refuses a disk with a signature. Or, as the first argument:\n\n"
	"  identify   " IDENTIFY_SUMMARY "\n"
	"  discover   " DISCOVER_SUMMARY "\v"
	"STRING is one of:\n"
	"  trtype:TCP|RDMA [adrfam:IPv4|IPv6] traddr:ADDRESS [trsvcid:PORT]\n"
	"      [subnqn:NQN] [ns:ID] [hostnqn:NQN] [hostaddr:ADDRESS]\n"
	"  trtype:PCIe [traddr:0000:01:00.0] [ns:ID]\n"
	"Without subnqn, every subsystem in the discovery log is used; without ns,\n"
	"every namespace; without a drive or target, every drive bound to vfio-pci.\n"
	"spdk_nvme_perf's other options are accepted with a note, or refused.\n\n"
	"Examples:\n"
	"  nvmfxperf -r 'trtype:TCP traddr:127.0.0.1' -q 128 -o 4K -w randread -t 10\n"
	"  nvmfxperf -r 'trtype:TCP traddr:127.0.0.1' -q 1 -c '[1]' --json\n"
	"  nvmfxperf -r 'trtype:TCP traddr:127.0.0.1 ns:1' -w randrw -H -I --verify\n"
	"  nvmfxperf --device /dev/nvme0n1 -w randread -a 2 -t 10\n\n"
	"The exit status is 1 after any error, mismatch or timeout, and 2 for a wrong\n"
	"command line.";

static int parse_count(const char *text, uint32_t min, uint32_t max, uint32_t *count,
		       struct error *error)
{
	uint64_t number = 0;
	int failed = parse_number(text, min, max, &number, error);

	*count = number;
	return failed;
}

static int parse_blocks(const char *text, uint64_t max, uint64_t *size, struct error *error)
{
	char limit[SIZE_TEXT_SIZE];

	if (parse_size(text, size, error))
		return error->code;
	if (!*size || *size % 512 || *size > max)
		return error_set(error, -EINVAL, "\"%s\" is not a multiple of 512 from 512 B to %s",
				 text, format_size(max, limit));
	return 0;
}

static int parse_io_size(struct options *options, const char *text, struct error *error)
{
	uint64_t size = 0;
	int failed = parse_blocks(text, MAX_IO_SIZE, &size, error);

	options->io_size = size;
	options->has_io_size = true;
	return failed;
}

static int parse_seconds(const char *text, double least, uint64_t *nanoseconds, struct error *error)
{
	char *end;
	double seconds = strtod(text, &end);

	if (*end || end == text || !(seconds >= least && seconds <= MAX_SECONDS))
		return error_set(error, -EINVAL, "\"%s\" is not a number of seconds from %g to %d",
				 text, least, MAX_SECONDS);
	*nanoseconds = seconds > 0 ? (uint64_t)(seconds * SECOND + 1) : 0;
	return 0;
}

/* Writes the cores of a hexadecimal mask as a list. Fails if it is none, or names no core. */
static bool list_mask(const char *mask, char *list, size_t size)
{
	size_t used = 0;

	if (strncasecmp(mask, "0x", 2) == 0)
		mask += 2;

	size_t length = strlen(mask);

	if (length > CPU_SETSIZE / 4 || strspn(mask, "0123456789abcdefABCDEF") != length)
		return false;
	for (size_t core = 0; core < length * 4; core++) {
		const char digit[] = {mask[length - 1 - core / 4], '\0'};

		if (strtoul(digit, NULL, 16) >> core % 4 & 1)
			used += snprintf(list + used, size - used, "%s%zu", used ? "," : "", core);
	}
	return used > 0;
}

static int parse_mask_or_list(struct options *options, const char *text, struct error *error)
{
	char list[CPU_SETSIZE * sizeof("1023,")];
	size_t length = strlen(text);

	if (text[0] == '[' && text[length - 1] == ']')
		snprintf(list, sizeof(list), "%.*s", (int)length - 2, text + 1);
	else if (strpbrk(text, ",-"))
		snprintf(list, sizeof(list), "%s", text);
	else if (!list_mask(text, list, sizeof(list)))
		return error_set(error, -EINVAL,
				 "\"%s\" names no core; give a mask such as 0x1, or a list such as "
				 "[0] or 0,2-3",
				 text);

	int count = parse_cores(list, options->cores, ARRAY_SIZE(options->cores), error);

	options->core_count = MAX(count, 0);
	return MIN(count, 0);
}

static int add_address(struct options *options, const char *text, struct error *error)
{
	if (options->path_count == MAX_ADDRESSES)
		return error_set(error, -E2BIG, "at most %d targets can be named", MAX_ADDRESSES);
	return host_path_parse(&options->paths[options->path_count++], text, error);
}

static int add_device(struct options *options, const char *path, struct error *error)
{
	if (options->device_count == MAX_ADDRESSES)
		return error_set(error, -E2BIG, "at most %d devices can be named", MAX_ADDRESSES);
	options->devices[options->device_count++] = path;
	return 0;
}

static int allow_drive(struct options *options, const char *text, struct error *error)
{
	if (options->allowed_drive_count == MAX_ADDRESSES)
		return error_set(error, -E2BIG, "at most %d drives can be named", MAX_ADDRESSES);
	return pci_address_normalize(text, options->allowed_drives[options->allowed_drive_count++],
				     error);
}

static int parse_io_limit(struct options *options, const char *text, struct error *error)
{
	size_t digits = strspn(text, "0123456789");

	options->io_limit_is_percent = strchr(text, '%');
	if (!options->io_limit_is_percent)
		return parse_size(text, &options->io_limit, error);
	options->io_limit = strtoull(text, NULL, 10);
	if (strcmp(text + digits, "%") != 0 || !options->io_limit || options->io_limit > UINT16_MAX)
		return error_set(error, -EINVAL, "\"%s\" is not a whole percentage from 1 to %d",
				 text, UINT16_MAX);
	return 0;
}

static int parse_zipf(struct options *options, const char *text, struct error *error)
{
	char *end;

	options->zipf_theta = strtod(text, &end);
	if (*end || end == text ||
	    !(options->zipf_theta >= 0 && options->zipf_theta <= MAX_ZIPF_THETA))
		return error_set(error, -EINVAL, "\"%s\" is not a number from 0 to %d", text,
				 MAX_ZIPF_THETA);
	return 0;
}

static int parse_alignment(struct options *options, const char *text, struct error *error)
{
	uint64_t size;

	if (parse_size(text, &size, error))
		return error->code;
	if (!is_power_of_two(size) || size > MAX_IO_SIZE)
		return error_set(error, -EINVAL, "\"%s\" is not a power of two up to 1G", text);
	options->buffer_alignment = size;
	return 0;
}

static int continue_on_error(struct options *options, const char *text, struct error *error)
{
	uint32_t log_interval;

	options->continues_on_error = true;
	return parse_count(text, 1, UINT32_MAX, &log_interval, error);
}

static int parse_milliseconds(const char *text, uint32_t *milliseconds, struct error *error)
{
	uint64_t nanoseconds = 0;
	int failed = parse_seconds(text, MIN_SECONDS, &nanoseconds, error);

	*milliseconds = nanoseconds / MILLISECOND;
	return failed;
}

static int apply_value(struct options *options, int key, const char *text, struct error *error)
{
	switch (key) {
	case 'r':
		return add_address(options, text, error);
	case 'q':
		return parse_count(text, 1, MAX_DEPTH, &options->depth, error);
	case 'o':
		return parse_io_size(options, text, error);
	case 'M':
		return parse_count(text, 0, 100, &options->read_percent, error);
	case 't':
		return parse_seconds(text, MIN_SECONDS, &options->duration, error);
	case 'a':
		return parse_seconds(text, 0, &options->warmup, error);
	case OPTION_DEVICE:
		return add_device(options, text, error);
	case 'c':
		return parse_mask_or_list(options, text, error);
	case 'P':
		return parse_count(text, 1, UINT16_MAX, &options->queues_per_job, error);
	case 'k':
		return parse_count(text, 0, UINT32_MAX, &options->host.keep_alive_ms, error);
	case OPTION_WORKING_SET:
		return parse_blocks(text, MAX_WORKING_SET, &options->working_set, error);
	case OPTION_SEED:
		options->has_seed = true;
		return parse_number(text, 0, UINT64_MAX, &options->seed, error);
	case OPTION_TIMEOUT:
		return parse_milliseconds(text, &options->host.timeout_ms, error);
	case OPTION_RECONNECT:
		return parse_count(text, 0, UINT32_MAX, &options->host.reconnect_attempts, error);
	case OPTION_RECONNECT_DELAY:
		return parse_milliseconds(text, &options->host.reconnect_delay_ms, error);
	case 'w':
		options->pattern = text;
		return 0;
	case OPTION_PSK_PATH:
		options->key_files.psk = text;
		return 0;
	case OPTION_DHCHAP_KEY:
		options->key_files.dhchap_key = text;
		return 0;
	case OPTION_DHCHAP_CTRLR_KEY:
		options->key_files.dhchap_ctrlr_key = text;
		return 0;
	case 'S':
		options->wants_tls = strcmp(text, "ssl") == 0;
		return options->wants_tls
			       ? 0
			       : spdk_option_take(key, &options->spdk_options_given, error);
	case 'b':
		return allow_drive(options, text, error);
	case 'd':
		return parse_io_limit(options, text, error);
	case 'F':
		return parse_zipf(options, text, error);
	case 'A':
		return parse_alignment(options, text, error);
	case 'Q':
		return continue_on_error(options, text, error);
	case 'U':
		return parse_count(text, 0, UINT16_MAX, &options->unused_queues_per_job, error);
	case OPTION_IO_QUEUE_SIZE:
		return parse_count(text, 2, UINT16_MAX + 1, &options->queue_entries, error);
	case 'L':
		options->latency_detail++;
		return 0;
	case 's':
		options->has_hugemem_size = true;
		return spdk_option_take(key, &options->spdk_options_given, error);
	default:
		return spdk_option_take(key, &options->spdk_options_given, error);
	}
}

/* NULL unless `key` is an option without a value. */
static bool *find_switch(struct options *options, int key)
{
	switch (key) {
	case 'H':
		return &options->host.header_digest;
	case 'I':
		return &options->host.data_digest;
	case OPTION_DISABLE_SQ_FLOW_CONTROL:
		return &options->host.disable_sq_flow_control;
	case OPTION_VERIFY:
		return &options->verify;
	case OPTION_FORCE:
		return &options->force;
	case OPTION_USE_EVERY_CORE:
		return &options->use_every_core;
	case OPTION_PROGRESS:
		return &options->progress;
	case OPTION_JSON:
		return &options->json;
	default:
		return NULL;
	}
}

static enum perf_command find_command(const char *word)
{
	if (strcmp(word, "identify") == 0)
		return COMMAND_IDENTIFY;
	return strcmp(word, "discover") == 0 ? COMMAND_DISCOVER : COMMAND_MEASURE;
}

static int take_argument(struct options *options, const char *word, struct error *error)
{
	if (find_command(word) != COMMAND_MEASURE)
		return error_set(error, -EINVAL, "\"%s\" must be the first argument", word);
	if (options->command == COMMAND_MEASURE && (word[0] == '/' || access(word, F_OK) == 0))
		return add_device(options, word, error);
	return error_set(error, -EINVAL,
			 "unexpected argument \"%s\"; put quotes around -r's whole string", word);
}

static error_t parse_option(int key, char *value, struct argp_state *state)
{
	bool *flag = find_switch(state->input, key);

	if (key == ARGP_KEY_ARG)
		return take_argument(state->input, value, option_error(state));
	if (key == 'v')
		argp_state_help(state, stdout, ARGP_HELP_STD_HELP);
	if (!flag)
		return apply_value(state->input, key, value, option_error(state));
	*flag = true;
	return 0;
}

static struct argp_option all_measure_options[ARRAY_SIZE(measure_options) + SPDK_OPTION_LIMIT];

static const struct {
	const char *name;
	struct argp argp;
} commands[] = {
	[COMMAND_MEASURE] = {"nvmfxperf",
			     {all_measure_options, parse_option, "[-r STRING] [PATH...]",
			      .doc = measure_help}},
	[COMMAND_IDENTIFY] = {"nvmfxperf identify",
			      {inspect_options, parse_option, "-r STRING",
			       .doc = IDENTIFY_SUMMARY INSPECT_EXAMPLE("identify")}},
	[COMMAND_DISCOVER] = {"nvmfxperf discover",
			      {inspect_options, parse_option, "-r STRING",
			       .doc = DISCOVER_SUMMARY INSPECT_EXAMPLE("discover")}},
};

/* As in spdk_nvme_perf, -M means nothing to a pattern that is not mixed. */
static int apply_pattern(struct options *options, struct error *error)
{
	for (size_t i = 0; i < ARRAY_SIZE(patterns); i++) {
		if (strcmp(patterns[i].name, options->pattern) != 0)
			continue;
		options->is_random = patterns[i].is_random;
		if (patterns[i].read_percent != UNSET)
			options->read_percent = patterns[i].read_percent;
		return 0;
	}
	return error_set(error, -EINVAL,
			 "-w: \"%s\" is not one of read, write, randread, randwrite, rw, randrw",
			 options->pattern);
}

static uint64_t random_seed(void)
{
	/* Only 32 bits, so that a JSON reader that uses doubles keeps the seed exactly. */
	uint32_t seed;

	return getrandom(&seed, sizeof(seed), GRND_NONBLOCK) == sizeof(seed)
		       ? seed
		       : (uint32_t)clock_now();
}

static int check_targets(const struct options *options, struct error *error)
{
	if (!options->path_count && !options->device_count)
		return error_set(error, -EINVAL,
				 "no target; name one with -r 'trtype:TCP traddr:ADDRESS', or see "
				 "--help");
	if (options->device_count && options->depth > RING_MAX_DEPTH)
		return error_set(error, -EINVAL, "-q: io_uring takes at most %d", RING_MAX_DEPTH);
	for (unsigned i = 0; i < options->path_count; i++)
		if (options->command == COMMAND_DISCOVER &&
		    options->paths[i].address.trtype == NVMF_TRTYPE_PCI)
			return error_set(error, -EINVAL,
					 "a PCIe drive has no discovery log; use identify");
	return 0;
}

static int check_load(const struct options *options, struct error *error)
{
	if (options->has_hugemem_size && !options->has_io_size)
		return error_set(
			error, -EINVAL,
			"-s without -o: -s is now SPDK's huge memory size, and no longer the "
			"I/O size; give that with -o");
	if (options->working_set && options->working_set < options->io_size)
		return error_set(error, -EINVAL, "--working-set is less than one I/O; raise it");
	if (options->io_limit && options->warmup)
		return error_set(error, -EINVAL, "-d would count the warm-up's I/Os; leave out -a");
	if (options->continues_on_error && options->verify)
		return error_set(error, -EINVAL,
				 "--verify cannot know what a failed write left; leave out -Q");
	return 0;
}

static int read_keys(struct options *options, struct error *error)
{
	if (options->wants_tls && !options->key_files.psk)
		return error_set(error, -EINVAL, "-S ssl: TLS needs a key; add --psk-path FILE");
	options->keys = nvmfx_keys_read(&options->key_files, error);
	return options->keys ? 0 : error->code;
}

int options_read(struct options *options, int argc, char **argv, struct error *error)
{
	*options = (struct options){
		.command = argc > 1 ? find_command(argv[1]) : COMMAND_MEASURE,
		.host = {.keep_alive_ms = 10000, .timeout_ms = 30000, .reconnect_delay_ms = 1000},
		.depth = 128,
		.queues_per_job = 1,
		.queue_entries = UINT16_MAX + 1,
		.io_size = 4 * KIB,
		.buffer_alignment = 512,
		.pattern = "randread",
		.read_percent = 50,
		.duration = 5 * SECOND,
		.seed = random_seed(),
	};

	int skipped = options->command != COMMAND_MEASURE;

	memcpy(all_measure_options, measure_options, sizeof(measure_options));
	spdk_options_list(&all_measure_options[ARRAY_SIZE(measure_options) - 1]);
	if (options_parse(&commands[options->command].argp, commands[options->command].name,
			  argc - skipped, argv + skipped, options, error) ||
	    apply_pattern(options, error) || check_load(options, error))
		return error->code;
	/* As in spdk_nvme_perf, a load without a target is for the local drives. */
	if (argc > 1 && !skipped && !options->path_count && !options->device_count)
		options->paths[options->path_count++].address.trtype = NVMF_TRTYPE_PCI;
	if (drives_expand(options, error) || check_targets(options, error) ||
	    read_keys(options, error))
		return error->code;
	spdk_options_print_notes(options->spdk_options_given);
	if (options->verify && !options->working_set)
		options->working_set =
			MAX(VERIFY_WORKING_SET, (uint64_t)options->depth * options->io_size);
	return 0;
}
