/* SPDX-License-Identifier: BSD-3-Clause */
/* bdev_enable_histogram and bdev_get_histogram. A tick is a nanosecond. */
#include "nvme/bdev/core/histogram.h"
#include "daemon/methods/methods.h"
#include "daemon/rpc/bdev.h"
#include "nvme/support/parse.h"
#include "nvme/target/core/statistics.h"
#include "nvme/target/core/target.h"

#include <endian.h>
#include <errno.h>
#include <openssl/evp.h>
#include <stdlib.h>
#include <string.h>

#define DEFAULT_GRANULARITY 7
#define ALL_KINDS UINT32_MAX

struct histogram_call {
	const char *name, *opc;
	bool enable;
	uint32_t granularity;
	uint64_t min_nsec, max_nsec;

	struct rpc_call *call;
	struct worker_visit visit;
	struct bdev_histogram *replaced;
};

static void set_defaults(void *argument)
{
	struct histogram_call *state = argument;

	state->granularity = DEFAULT_GRANULARITY;
	state->max_nsec = UINT64_MAX;
}

static int parse_kinds(const char *opc, uint32_t *kinds, struct error *error)
{
	static const char *const names[] = {
		[IO_READ] = "read",	   [IO_WRITE] = "write",
		[IO_FLUSH] = "flush",	   [IO_WRITE_ZEROES] = "write_zeroes",
		[IO_DEALLOCATE] = "unmap", [IO_COMPARE] = "compare",
		[IO_COPY] = "copy",	   NULL,
	};
	int kind = opc ? parse_choice(opc, names, error) : 0;

	if (kind < 0)
		return error_prefix(error, "opc");
	*kinds = opc ? 1U << kind : ALL_KINDS;
	return 0;
}

/* The histogram that the device is to have: its present one, if that is what is asked for. */
static struct bdev_histogram *choose(const struct histogram_call *state,
				     struct bdev_histogram *present, struct error *error)
{
	struct histogram_shape shape;
	uint32_t kinds = 0;

	if (parse_kinds(state->opc, &kinds, error) < 0 ||
	    histogram_shape_init(&shape, state->granularity, state->min_nsec, state->max_nsec,
				 error) < 0) {
		error->code = RPC_INTERNAL_ERROR;
		return NULL;
	}
	if (present && present->kinds == kinds &&
	    memcmp(&present->shape, &shape, sizeof(shape)) == 0)
		return present;

	struct bdev_histogram *histogram =
		histogram_create(&shape, kinds, state->call->service->options->core_count);

	if (!histogram)
		error_set(error, -ENOMEM, "out of memory for the histogram");
	return histogram;
}

static void free_replaced(struct worker_visit *visit)
{
	struct histogram_call *state = container_of(visit, struct histogram_call, visit);

	free(state->replaced);
	rpc_succeed_with_true(state->call);
}

static void enable_histogram(struct rpc_call *call, void *argument)
{
	struct histogram_call *state = argument;
	struct server *server = call->service->server;
	struct bdev_histogram *wanted = NULL;
	struct error error;
	struct bdev *bdev = rpc_find_bdev(call->service, state->name, &error);

	state->call = call;
	if (!bdev || (state->enable && !(wanted = choose(state, bdev->histogram, &error)))) {
		rpc_fail(call, error.code, "%s", error.text);
		return;
	}
	state->replaced = atomic_exchange(&bdev->histogram, wanted);
	if (state->replaced && state->replaced != wanted)
		target_visit_workers(server_target(server), &state->visit, worker_visit_continue,
				     &server_loop(server)->mailbox, free_replaced);
	else
		rpc_succeed_with_true(call);
}

/* The counts as little-endian words, in base64. NULL without memory. */
static char *encode(const struct bdev_histogram *histogram)
{
	size_t count = histogram_bucket_count(&histogram->shape), size = count * sizeof(uint64_t);
	uint64_t *words = malloc(size);
	char *text = words ? malloc(howmany(size, 3) * 4 + 1) : NULL;

	if (text) {
		for (size_t i = 0; i < count; i++)
			words[i] = htole64(histogram_read(histogram, i));
		EVP_EncodeBlock((uint8_t *)text, (const uint8_t *)words, (int)size);
	}
	free(words);
	return text;
}

static void get_histogram(struct rpc_call *call, void *argument)
{
	const struct histogram_call *state = argument;
	struct error error;
	const struct bdev *bdev = rpc_find_bdev(call->service, state->name, &error);

	if (!bdev) {
		rpc_fail(call, error.code, "%s", error.text);
		return;
	}

	const struct bdev_histogram *histogram = bdev->histogram;

	if (!histogram) {
		rpc_fail(call, RPC_INTERNAL_ERROR,
			 "%s has no histogram; call bdev_enable_histogram first", bdev->name);
		return;
	}

	char *text = encode(histogram);

	if (!text) {
		rpc_fail(call, -ENOMEM, "out of memory for a copy of the histogram");
		return;
	}

	json_object *result = json_object_new_object();

	json_set_text(result, "histogram", text);
	json_set_number(result, "granularity", histogram->shape.granularity);
	json_set_number(result, "min_range", histogram->shape.min_range);
	json_set_number(result, "max_range", histogram->shape.max_range);
	json_set_number(result, "tsc_rate", SECOND);
	free(text);
	rpc_succeed(call, result);
}

/* SPDK's own default is more than RPC_NUMBER takes. */
static int decode_longest(const struct rpc_param *param, json_object *value, void *field,
			  struct error *error)
{
	if (!json_object_is_type(value, json_type_int) ||
	    json_object_get_uint64(value) <= INT64_MAX)
		return rpc_decode_number(param, value, field, error);
	*(uint64_t *)field = json_object_get_uint64(value);
	return 0;
}

static const struct rpc_param enable_params[] = {
	{"name", RPC_TEXT(struct histogram_call, name), .required = true},
	{"enable", RPC_FLAG(struct histogram_call, enable), .required = true},
	{"opc", RPC_TEXT(struct histogram_call, opc)},
	{"granularity", RPC_NUMBER(struct histogram_call, granularity)},
	{"min_nsec", RPC_NUMBER(struct histogram_call, min_nsec)},
	{"max_nsec", RPC_FIELD(decode_longest, struct histogram_call, max_nsec)},
	{0},
};

static const struct rpc_param get_params[] = {
	{"name", RPC_TEXT(struct histogram_call, name), .required = true},
	{0},
};

const struct rpc_method rpc_histogram_methods[] = {
	{"bdev_enable_histogram", enable_histogram, enable_params, sizeof(struct histogram_call),
	 .bad_params_code = RPC_INTERNAL_ERROR, .set_defaults = set_defaults},
	{"bdev_get_histogram", get_histogram, get_params, sizeof(struct histogram_call),
	 .bad_params_code = RPC_INTERNAL_ERROR},
	{0},
};
