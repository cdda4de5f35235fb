/* SPDX-License-Identifier: BSD-3-Clause */
/* The flags are spdk_nvme_perf's, in all of getopt's spellings, so getopt reads them. */
#include "tools/nvmfxperf/options.h"

#include "nvme/support/clock.h"
#include "nvme/support/parse.h"
#include "tools/nvmfxperf/ring.h"

#include <errno.h>
#include <getopt.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/random.h>

#define MAX_DEPTH 65535
#define MAX_IO_SIZE (1024 * MIB)
#define MAX_WORKING_SET (1ULL << 60)
#define MIN_SECONDS 0.001
#define MAX_SECONDS 4000000 /* in milliseconds, this fits 32 bits */
#define VERIFY_WORKING_SET (64 * MIB)
#define UNSET UINT32_MAX

enum {
	FLAG_VERIFY = UCHAR_MAX + 1,
	FLAG_FORCE,
	FLAG_DEVICE,
	FLAG_USE_EVERY_CORE,
	FLAG_PROGRESS,
	FLAG_WORKING_SET,
	FLAG_SEED,
	FLAG_DISABLE_SQ_FLOW_CONTROL,
	FLAG_TIMEOUT,
	FLAG_RECONNECT,
	FLAG_RECONNECT_DELAY,
	FLAG_JSON,
	FLAG_VERSION,
};

static const struct flag {
	int key;
	const char *name, *argument, *help;
} flags[] = {
	{'r', "transport", "STRING", "the target, as below; may be repeated"},
	{FLAG_DEVICE, "device", "PATH",
	 "a block device or file, through io_uring; may be repeated"},
	{'q', "io-depth", "N", "I/Os in flight for each namespace and core [128]"},
	{'o', "io-size", "SIZE", "bytes in each I/O; K, M and G are powers of 1024 [4K]"},
	{'w', "io-pattern", "NAME", "read, write, randread, randwrite, rw or randrw [randread]"},
	{'M', "rwmixread", "PERCENT", "the share of reads in rw and randrw [50]"},
	{'t', "time", "SECONDS", "how long to run; fractions are allowed [5]"},
	{'a', "warmup-time", "SECONDS", "how long to run first, without counting [0]"},
	{'c', "core-mask", "CORES", "a hexadecimal mask (0x6) or a list ([1], 1-2) [not pinned]"},
	{FLAG_USE_EVERY_CORE, "use-every-core", NULL, "load each namespace from all cores"},
	{'P', "num-qpairs", "N", "connections that share each namespace and core's depth [1]"},
	{'H', "enable-tcp-hdgst", NULL, "use header digests"},
	{'I', "enable-tcp-ddgst", NULL, "use data digests"},
	{'k', "keepalive", "MS", "the keep-alive timeout; 0 for none [10000]"},
	{FLAG_VERIFY, "verify", NULL,
	 "check the data; a read load checks what an earlier run wrote"},
	{FLAG_FORCE, "force", NULL, "write even to a disk that holds a file system or partitions"},
	{FLAG_WORKING_SET, "working-set", "SIZE",
	 "bytes that each job uses [all; 64M with --verify]"},
	{FLAG_SEED, "seed", "N", "fixes the offsets, the mix and the data [random]"},
	{FLAG_DISABLE_SQ_FLOW_CONTROL, "disable-sq-flow-control", NULL,
	 "let the target omit responses to reads"},
	{FLAG_TIMEOUT, "timeout", "SECONDS", "fail if a command or connecting takes longer [30]"},
	{FLAG_RECONNECT, "reconnect", "N", "attempts to replace a lost connection [0]"},
	{FLAG_RECONNECT_DELAY, "reconnect-delay", "SECONDS", "the time between those attempts [1]"},
	{FLAG_PROGRESS, "progress", NULL, "show progress even if standard error is no terminal"},
	{FLAG_JSON, "json", NULL, "print the result as JSON"},
	{FLAG_VERSION, "version", NULL, "print the version"},
	{'h', "help", NULL, "print this text"},
};

static const struct pattern {
	const char *name;
	bool is_random;
	uint32_t read_percent;
} patterns[] = {
	{"read", false, 100},	{"randread", true, 100}, {"write", false, 0},
	{"randwrite", true, 0}, {"rw", false, UNSET},	 {"randrw", true, UNSET},
};

static const struct command_help {
	const char *name, *summary;
} commands[] = {
	[COMMAND_IDENTIFY] = {"identify", "Describes controllers and their namespaces."},
	[COMMAND_DISCOVER] = {"discover", "Lists the subsystems and referrals in a discovery log."},
};

static bool is_offered(const struct flag *flag, enum command command)
{
	static const int common_keys[] = {'r', 'H', 'I', FLAG_TIMEOUT, FLAG_JSON, 'h'};

	for (size_t i = 0; i < ARRAY_SIZE(common_keys); i++)
		if (flag->key == common_keys[i])
			return true;
	return command == COMMAND_MEASURE;
}

static bool has_letter(const struct flag *flag)
{
	return flag->key <= UCHAR_MAX;
}

static void print_flags(enum command command)
{
	for (const struct flag *flag = flags; flag < flags + ARRAY_SIZE(flags); flag++) {
		char name[64];

		if (!is_offered(flag, command))
			continue;
		snprintf(name, sizeof(name), "--%s %s", flag->name,
			 flag->argument ? flag->argument : "");
		if (has_letter(flag))
			printf("  -%c, %-26s %s\n", flag->key, name, flag->help);
		else
			printf("      %-26s %s\n", name, flag->help);
	}
}

static void print_command_help(enum command command)
{
	printf("usage: nvmfxperf %s -r STRING [OPTION]...\n\n%s\n\n", commands[command].name,
	       commands[command].summary);
	print_flags(command);
	printf("\nSTRING is as in nvmfxperf's own help. Example:\n"
	       "  nvmfxperf %s -r 'trtype:TCP traddr:127.0.0.1'\n",
	       commands[command].name);
}

void options_print_help(enum command command)
{
	if (command != COMMAND_MEASURE) {
		print_command_help(command);
		return;
	}
	puts("usage: nvmfxperf [COMMAND] -r STRING [OPTION]...\n\n"
	     "Without a command, measures NVMe targets, drives or block devices. A load that\n"
	     "writes destroys their data, so it refuses a disk with a signature.\n");
	for (size_t i = COMMAND_IDENTIFY; i < ARRAY_SIZE(commands); i++)
		printf("  %-30s %s\n", commands[i].name, commands[i].summary);
	print_flags(command);
	puts("\nSTRING: trtype:TCP|RDMA [adrfam:IPv4|IPv6] traddr:ADDRESS [trsvcid:PORT]\n"
	     "        [subnqn:NQN] [ns:ID] [hostnqn:NQN]\n"
	     "    or: trtype:PCIe traddr:0000:01:00.0 [ns:ID]\n"
	     "Without subnqn, every subsystem in the discovery log is used; without ns, every\n"
	     "namespace.\n\n"
	     "Examples:\n"
	     "  nvmfxperf -r 'trtype:TCP traddr:127.0.0.1' -q 128 -o 4K -w randread -t 10\n"
	     "  nvmfxperf -r 'trtype:TCP traddr:127.0.0.1' -q 1 -c '[1]' --json\n"
	     "  nvmfxperf -r 'trtype:TCP traddr:127.0.0.1 ns:1' -w randrw -M 70 -H -I --verify\n"
	     "  nvmfxperf --device /dev/nvme0n1 -w randread -a 2 -t 10\n\n"
	     "Exit status: 0; 1 after any error, mismatch or timeout; 2 for a wrong command line.");
}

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
	if (options->address_count == MAX_ADDRESSES)
		return error_set(error, -E2BIG, "at most %d targets can be named", MAX_ADDRESSES);
	return nvmfx_address_parse(&options->addresses[options->address_count++], text, error);
}

static int add_device(struct options *options, const char *path, struct error *error)
{
	if (options->device_count == MAX_ADDRESSES)
		return error_set(error, -E2BIG, "at most %d devices can be named", MAX_ADDRESSES);
	options->devices[options->device_count++] = path;
	return 0;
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
	case FLAG_DEVICE:
		return add_device(options, text, error);
	case 'c':
		return parse_mask_or_list(options, text, error);
	case 'P':
		return parse_count(text, 1, UINT16_MAX, &options->queues_per_job, error);
	case 'k':
		return parse_count(text, 0, UINT32_MAX, &options->host.keep_alive_ms, error);
	case FLAG_WORKING_SET:
		return parse_blocks(text, MAX_WORKING_SET, &options->working_set, error);
	case FLAG_SEED:
		options->has_seed = true;
		return parse_number(text, 0, UINT64_MAX, &options->seed, error);
	case FLAG_TIMEOUT:
		return parse_milliseconds(text, &options->host.timeout_ms, error);
	case FLAG_RECONNECT:
		return parse_count(text, 0, UINT32_MAX, &options->host.reconnect_attempts, error);
	case FLAG_RECONNECT_DELAY:
		return parse_milliseconds(text, &options->host.reconnect_delay_ms, error);
	default:
		options->pattern = text;
		return 0;
	}
}

static void apply_switch(struct options *options, int key)
{
	options->host.header_digest |= key == 'H';
	options->host.data_digest |= key == 'I';
	options->host.disable_sq_flow_control |= key == FLAG_DISABLE_SQ_FLOW_CONTROL;
	options->verify |= key == FLAG_VERIFY;
	options->force |= key == FLAG_FORCE;
	options->use_every_core |= key == FLAG_USE_EVERY_CORE;
	options->progress |= key == FLAG_PROGRESS;
	options->json |= key == FLAG_JSON;
	options->wants_version |= key == FLAG_VERSION;
	options->wants_help |= key == 'h';
}

static int apply_flag(struct options *options, int key, const char *word, struct error *error)
{
	const struct flag *flag = flags;

	if (key == ':')
		return error_set(error, -EINVAL, "%s needs a value; see --help", word);
	if (key == '?' && optopt > 0 && optopt <= UCHAR_MAX && strncmp(word, "--", 2) != 0)
		return error_set(error, -EINVAL, "unknown option -%c; see --help", optopt);
	if (key == '?')
		return error_set(error, -EINVAL, "unknown option %s; see --help", word);
	while (flag->key != key)
		flag++;
	if (!is_offered(flag, options->command))
		return error_set(error, -EINVAL, "%s takes no --%s; see its --help",
				 commands[options->command].name, flag->name);
	if (!flag->argument)
		apply_switch(options, key);
	else if (apply_value(options, key, optarg, error))
		return has_letter(flag) ? error_prefix(error, "-%c", key)
					: error_prefix(error, "--%s", flag->name);
	return 0;
}

static enum command find_command(const char *word)
{
	for (size_t i = COMMAND_IDENTIFY; i < ARRAY_SIZE(commands); i++)
		if (strcmp(word, commands[i].name) == 0)
			return i;
	return COMMAND_MEASURE;
}

static int read_flags(struct options *options, int argc, char **argv, struct error *error)
{
	struct option long_options[ARRAY_SIZE(flags) + 1] = {0};
	char letters[2 * ARRAY_SIZE(flags) + 2] = ":";
	size_t length = 1;
	int key;

	for (size_t i = 0; i < ARRAY_SIZE(flags); i++) {
		long_options[i] =
			(struct option){flags[i].name, !!flags[i].argument, NULL, flags[i].key};
		if (has_letter(&flags[i])) {
			letters[length++] = (char)flags[i].key;
			if (flags[i].argument)
				letters[length++] = ':';
		}
	}
	while ((key = getopt_long(argc, argv, letters, long_options, NULL)) != -1)
		if (apply_flag(options, key, argv[optind - 1], error))
			return error->code;
	if (optind < argc && argv[optind][0] == '/')
		return error_set(error, -EINVAL,
				 "unexpected argument \"%s\"; put --device before a path",
				 argv[optind]);
	if (optind < argc && find_command(argv[optind]) != COMMAND_MEASURE)
		return error_set(error, -EINVAL, "\"%s\" must be the first argument", argv[optind]);
	if (optind < argc)
		return error_set(error, -EINVAL,
				 "unexpected argument \"%s\"; put quotes around -r's whole string",
				 argv[optind]);
	return 0;
}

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
	/* 32 bits, which any reader of JSON keeps exactly. */
	uint32_t seed;

	return getrandom(&seed, sizeof(seed), GRND_NONBLOCK) == sizeof(seed)
		       ? seed
		       : (uint32_t)clock_now();
}

static int check_targets(const struct options *options, struct error *error)
{
	if (!options->address_count && !options->device_count)
		return error_set(error, -EINVAL,
				 "no target; name one with -r 'trtype:TCP traddr:ADDRESS', or see "
				 "--help");
	if (options->device_count && options->depth > RING_MAX_DEPTH)
		return error_set(error, -EINVAL, "-q: io_uring takes at most %d", RING_MAX_DEPTH);
	for (unsigned i = 0; i < options->address_count; i++)
		if (options->command == COMMAND_DISCOVER &&
		    options->addresses[i].trtype == NVMF_TRTYPE_PCI)
			return error_set(error, -EINVAL,
					 "a PCIe drive has no discovery log; use identify");
	return 0;
}

int options_read(struct options *options, int argc, char **argv, struct error *error)
{
	*options = (struct options){
		.command = argc > 1 ? find_command(argv[1]) : COMMAND_MEASURE,
		.host = {.keep_alive_ms = 10000, .timeout_ms = 30000, .reconnect_delay_ms = 1000},
		.depth = 128,
		.queues_per_job = 1,
		.io_size = 4 * KIB,
		.pattern = "randread",
		.read_percent = 50,
		.duration = 5 * SECOND,
		.seed = random_seed(),
	};

	int skipped = options->command != COMMAND_MEASURE;

	if (read_flags(options, argc - skipped, argv + skipped, error) ||
	    apply_pattern(options, error))
		return error->code;
	if (options->wants_help || options->wants_version)
		return 0;
	if (check_targets(options, error))
		return error->code;
	if (options->working_set && options->working_set < options->io_size)
		return error_set(error, -EINVAL, "--working-set is less than one I/O; raise it");
	if (options->verify && !options->working_set)
		options->working_set =
			MAX(VERIFY_WORKING_SET, (uint64_t)options->depth * options->io_size);
	return 0;
}
