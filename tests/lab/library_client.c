/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A user of the installed library: `library_client TRANSPORT_STRING RECONNECT_ATTEMPTS [PSK]`.
 * It takes one order a line, and prints it once it has been carried out:
 *
 *   write N    submits writes of pattern N on two queues, and does not wait
 *   wait       waits for them
 *   check N    reads everything back and compares it with pattern N
 *   idle       polls only the controller, until the next order
 *   renew      frees the buffers and allocates others
 *   partial N  reads N bytes, which the library must refuse
 *   acquire    submits a Reservation Acquire, which `wait` expects to be aborted
 *   stray      writes from memory that is not the library's
 */
#include <nvmfx/host.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define QUEUES 2
#define DEPTH 3 /* so that some I/O waits its turn */
#define IOS 10
#define STRIDE ((size_t)1 << 20)
#define MISALIGNMENT 516 /* within a page */
#define SLEEP_MS 10
#define ABORTED_BY_HOST 0x371

static const uint32_t lengths[IOS] = {4096,  4096,  8192,   8192,   12288,
				      36864, 65536, 131072, STRIDE, STRIDE};

static struct nvmfx_error error;
static struct nvmfx_keys *keys;
static struct nvmfx_controller *controller;
static struct nvmfx_queue *queues[QUEUES];
static struct nvmfx_namespace ns;
static struct nvmfx_io ios[IOS];
static uint8_t *buffers[IOS];
static unsigned in_flight;

static void insist(bool condition, const char *complaint)
{
	if (condition)
		return;
	fprintf(stderr, "%s\n", complaint);
	_Exit(EXIT_FAILURE);
}

static uint32_t *words_of(unsigned index)
{
	return (uint32_t *)(buffers[index] + (index % 2 ? MISALIGNMENT : 0));
}

/* Each word holds its place in the namespace, plus the pattern's number. */
static uint32_t expected_word(unsigned index, size_t word, uint32_t pattern)
{
	return index * STRIDE + word * sizeof(uint32_t) + pattern;
}

static void submit(unsigned index, uint8_t opcode, void *buffer)
{
	ios[index] = (struct nvmfx_io){
		.ns = &ns,
		.lba = index * STRIDE / ns.block_size,
		.opcode = opcode,
		.length = lengths[index],
		.buffer = buffer,
	};
	nvmfx_queue_submit(queues[index % QUEUES], &ios[index]);
	nvmfx_queue_flush(queues[index % QUEUES]);
	in_flight++;
}

static void wait_for_all(void)
{
	while (in_flight) {
		struct pollfd waiters[QUEUES];

		for (unsigned i = 0; i < QUEUES; i++)
			waiters[i] = nvmfx_queue_pollfd(queues[i]);
		poll(waiters, QUEUES, SLEEP_MS);
		for (unsigned i = 0; i < QUEUES; i++) {
			insist(!nvmfx_queue_poll(queues[i], &error), error.text);
			for (struct nvmfx_io *io; (io = nvmfx_queue_reap(queues[i])); in_flight--)
				insist(io->status ==
					       (io->command ? ABORTED_BY_HOST : NVME_SC_SUCCESS),
				       "an I/O failed");
		}
		insist(!nvmfx_controller_poll(controller, &error), error.text);
	}
}

static void start_writes(uint32_t pattern)
{
	for (unsigned i = 0; i < IOS; i++) {
		for (size_t word = 0; word < lengths[i] / sizeof(uint32_t); word++)
			words_of(i)[word] = expected_word(i, word, pattern);
		submit(i, nvme_cmd_write, words_of(i));
	}
}

static void check(uint32_t pattern)
{
	for (unsigned i = 0; i < IOS; i++)
		submit(i, nvme_cmd_read, memset(words_of(i), 0, lengths[i]));
	wait_for_all();
	for (unsigned i = 0; i < IOS; i++) {
		for (size_t word = 0; word < lengths[i] / sizeof(uint32_t); word++)
			insist(words_of(i)[word] == expected_word(i, word, pattern), "wrong data");
	}
}

static void idle(void)
{
	struct pollfd orders = {.fd = 0, .events = POLLIN};

	/* An attempt that fails is no error of the poll's. */
	while (!poll(&orders, 1, SLEEP_MS))
		insist(!nvmfx_controller_poll(controller, &error) && !error.code, error.text);
}

static void allocate(unsigned index)
{
	nvmfx_buffer_free(buffers[index]);
	buffers[index] = nvmfx_buffer_allocate(lengths[index] + MISALIGNMENT, &error);
	insist(buffers[index], error.text);
}

static void allocate_all(void)
{
	for (unsigned i = 0; i < IOS; i++)
		allocate(i);
}

static void read_partial(uint32_t length)
{
	struct nvmfx_io io = {
		.ns = &ns, .opcode = nvme_cmd_read, .length = length, .buffer = buffers[0]};

	nvmfx_queue_submit(queues[0], &io);
	insist(nvmfx_queue_reap(queues[0]) == &io && io.status != NVME_SC_SUCCESS,
	       "it was not refused");
}

static void start_acquiring(void)
{
	static struct nvme_sqe command = {.opcode = nvme_cmd_resv_acquire};

	command.nsid = ns.id;
	ios[0] = (struct nvmfx_io){.command = &command, .buffer = buffers[0], .length = 16};
	nvmfx_queue_submit(queues[0], &ios[0]);
	nvmfx_queue_flush(queues[0]);
	in_flight++;
}

static void obey(const char *order)
{
	static uint32_t stray[STRIDE];
	uint32_t pattern = strtoul(order + strcspn(order, " "), NULL, 10);

	if (strstr(order, "write"))
		start_writes(pattern);
	else if (strstr(order, "wait"))
		wait_for_all();
	else if (strstr(order, "check"))
		check(pattern);
	else if (strstr(order, "idle"))
		idle();
	else if (strstr(order, "renew"))
		allocate_all();
	else if (strstr(order, "partial"))
		read_partial(pattern);
	else if (strstr(order, "acquire"))
		start_acquiring();
	else if (strstr(order, "stray"))
		submit(0, nvme_cmd_write, stray);
	else
		insist(false, "unknown order");
}

/* Opens the only subsystem in the discovery log. */
static void open_with_keys(const struct nvmfx_address *address, const struct nvmfx_options *options)
{
	struct nvmfx_discovery_entry *entries;
	size_t count;

	insist(!nvmfx_discover_with_keys(address, options, keys, &entries, &count, &error),
	       error.text);
	for (size_t i = 0; i < count && !controller; i++)
		if (entries[i].subtype == NVME_NQN_NVME)
			controller = nvmfx_controller_open_with_keys(&entries[i].address, options,
								     keys, &error);
	free(entries);
}

static void set_up(const char *where, uint32_t reconnect_attempts)
{
	const struct nvmfx_options options = {
		.header_digest = true,
		.data_digest = true,
		.io_queues = QUEUES,
		.keep_alive_ms = 60000,
		.timeout_ms = 60000,
		.reconnect_attempts = reconnect_attempts,
		.reconnect_delay_ms = 20,
	};
	struct nvmfx_address address;

	allocate_all();
	insist(!nvmfx_address_parse(&address, where, &error), error.text);
	if (keys)
		open_with_keys(&address, &options);
	else
		controller = nvmfx_controller_open(&address, &options, &error);
	insist(controller, error.text);
	insist(!nvmfx_namespace_identify(controller, address.nsid, &ns, &error), error.text);
	for (unsigned i = 0; i < QUEUES; i++) {
		queues[i] = nvmfx_queue_open(controller, DEPTH, &error);
		insist(queues[i], error.text);
	}
	/* A drive must reach buffers from before it was opened, and from after. */
	for (unsigned i = 0; i < IOS; i += 3)
		allocate(i);
}

int main(int argc, char **argv)
{
	char order[32];

	insist(argc == 3 || argc == 4,
	       "usage: library_client TRANSPORT_STRING RECONNECT_ATTEMPTS [PSK]");
	if (argc == 4) {
		keys = nvmfx_keys_read(&(struct nvmfx_key_files){.psk = argv[3]}, &error);
		insist(keys, error.text);
	}
	setvbuf(stdin, NULL, _IONBF, 0);
	setvbuf(stdout, NULL, _IONBF, 0);
	set_up(argv[1], strtoul(argv[2], NULL, 10));
	while (fgets(order, sizeof(order), stdin)) {
		obey(order);
		fputs(order, stdout);
	}
	for (unsigned i = 0; i < QUEUES; i++)
		nvmfx_queue_close(queues[i]);
	insist(!nvmfx_controller_close(controller, &error), error.text);
	for (unsigned i = 0; i < IOS; i++)
		nvmfx_buffer_free(buffers[i]);
	nvmfx_keys_free(keys);
	return EXIT_SUCCESS;
}
