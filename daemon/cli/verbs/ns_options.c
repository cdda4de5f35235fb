/* SPDX-License-Identifier: BSD-3-Clause */
/* The options of `nvmfxd ns`. */
#include "daemon/cli/verbs/ns.h"
#include "daemon/config/save.h"
#include "daemon/rpc/bdev.h"
#include "nvme/support/parse.h"

#include <errno.h>

static int parse_limit(struct ns_settings *settings, enum bdev_limit kind, const char *text,
		       struct error *error)
{
	uint64_t *limit = &settings->limits[kind];

	settings->given_limits |= 1U << kind;
	if (kind == BDEV_LIMIT_IOS)
		return parse_number(text, 0, UINT32_MAX, limit, error);
	if (parse_size(text, limit, error) < 0)
		return error->code;
	if (*limit % MIB)
		return error_set(
			error, -EINVAL,
			"\"%.40s\" is not a whole number of MiB; write it as in 200M or 2G", text);
	*limit /= MIB;
	return 0;
}

static int parse_block_size(const char *text, uint64_t *size, struct error *error)
{
	if (parse_size(text, size, error) < 0 || *size < BDEV_MIN_BLOCK_SIZE ||
	    *size > BDEV_MAX_BLOCK_SIZE || (*size & (*size - 1)))
		return error_set(error, -EINVAL,
				 "\"%.40s\" is not a power of two from 512 to 64K; try 4K", text);
	return 0;
}

/* Checks it as the daemon will, but for an error that names the option. */
static int parse_identifier(rpc_decode_t *decode, size_t size, const char *text, const char **kept,
			    struct error *error)
{
	json_object *value = json_object_new_string(text);
	struct rpc_identifier identifier;
	int result = decode(&(struct rpc_param){.size = size}, value, &identifier, error);

	json_object_put(value);
	*kept = text;
	return result;
}

static int add_host(struct option_list *hosts, const char *nqn, struct error *error)
{
	return nqn_check("NQN", nqn, error) ?: option_list_add(hosts, nqn, OPTION_LIST_MAX, error);
}

error_t ns_parse_option(int key, char *value, struct argp_state *state)
{
	struct ns_settings *settings = state->input;
	struct error *error = option_error(state);

	if (key >= NS_OPTION_LIMIT && key < NS_OPTION_LIMIT + BDEV_LIMIT_COUNT)
		return parse_limit(settings, key - NS_OPTION_LIMIT, value, error);
	switch (key) {
	case NS_OPTION_NSID:
		return parse_number(value, 1, TARGET_MAX_NAMESPACES, &settings->nsid, error);
	case NS_OPTION_BLOCK_SIZE:
		return parse_block_size(value, &settings->block_size, error);
	case NS_OPTION_UUID:
		return parse_identifier(rpc_decode_uuid, NVME_NIDT_UUID_LEN, value, &settings->uuid,
					error);
	case NS_OPTION_NGUID:
		return parse_identifier(rpc_decode_hex, NVME_NIDT_NGUID_LEN, value,
					&settings->nguid, error);
	case NS_OPTION_EUI64:
		return parse_identifier(rpc_decode_hex, NVME_NIDT_EUI64_LEN, value,
					&settings->eui64, error);
	case NS_OPTION_ANA_GROUP:
		return parse_number(value, 1, UINT16_MAX, &settings->ana_group, error);
	case NS_OPTION_SHOW_TO:
		return add_host(&settings->shown_to, value, error);
	case NS_OPTION_HIDE_FROM:
		return add_host(&settings->hidden_from, value, error);
	case NS_OPTION_READ_ONLY:
		settings->read_only = true;
		return 0;
	case NS_OPTION_SHARED:
		settings->shared = true;
		return 0;
	case NS_OPTION_KEEP_OPEN:
		settings->keep_open = true;
		return 0;
	default:
		return verb_parse_with_argument(key, value, state);
	}
}

void ns_plan_limits(const struct ns_settings *settings, json_object *name, json_object *calls)
{
	if (!settings->given_limits) {
		json_object_put(name);
		return;
	}

	json_object *params = save_new_call(calls, "bdev_set_qos_limit");

	json_set(params, "name", name);
	for (unsigned kind = 0; kind < BDEV_LIMIT_COUNT; kind++)
		if (settings->given_limits & 1U << kind)
			json_set_number(params, rpc_limit_names[kind], settings->limits[kind]);
}
