/* SPDX-License-Identifier: BSD-3-Clause */
/* SPDK's methods for keys, for the hosts that authenticate with them, and nvmf_set_config. */

#include "daemon/methods/methods.h"
#include "daemon/methods/nvmf/nvmf.h"
#include "daemon/rpc/background.h"
#include "daemon/rpc/bdev_keys.h"
#include "daemon/rpc/describe.h"
#include "nvme/auth/crypto.h"
#include "nvme/support/log.h"
#include "nvme/target/core/discovery_filter.h"
#include "nvme/target/host_keys.h"

#include <errno.h>
#include <string.h>

static struct keyring *keyring_of(const struct rpc_call *call)
{
	return target_keyring(server_target(call->service->server));
}

static int decode_key_reference(const struct rpc_param *param, json_object *value, void *field,
				struct error *error)
{
	if (rpc_check_key_reference(json_object_get_string(value), !param->required, error))
		return error->code;
	return rpc_decode_text(param, value, field, error);
}

struct key_file {
	const char *name, *path;
	struct secret secret;
	int result;
	struct error error;
	struct rpc_background background;
};

static const struct rpc_param add_key_params[] = {
	{"name", RPC_FIELD(decode_key_reference, struct key_file, name), .required = true},
	{"path", RPC_FIELD(decode_key_reference, struct key_file, path), .required = true},
	{0},
};

static void read_key(void *state)
{
	struct key_file *file = state;

	file->result = secret_read(&file->secret, file->path, &file->error);
}

static void keep_key(struct rpc_call *call, void *state)
{
	struct key_file *file = state;

	if (file->result == 0)
		file->result = keyring_add(keyring_of(call), file->name, file->path, &file->secret,
					   &file->error);
	explicit_bzero(&file->secret, sizeof(file->secret));
	if (file->result < 0)
		rpc_fail(call, file->result, "%s", file->error.text);
	else
		rpc_succeed_with_true(call);
}

static void add_key(struct rpc_call *call, void *state)
{
	struct key_file *file = state;

	if (file->path[0] != '/')
		rpc_fail(call, -EPERM, "path: it must be absolute; start it with /");
	else
		rpc_run_in_background(call, &file->background, read_key, keep_key);
}

static const struct rpc_param remove_key_params[] = {
	{"name", RPC_FIELD(decode_key_reference, struct key_file, name), .required = true},
	{0},
};

static void remove_key(struct rpc_call *call, void *state)
{
	struct key_file *file = state;
	struct keyring_key *key = keyring_find(keyring_of(call), file->name, &file->error);

	if (!key) {
		rpc_fail(call, file->error.code, "name: %s", file->error.text);
		return;
	}

	const struct bdev *user = rpc_find_bdev_with_key(call->service, key->name);

	if (user) {
		rpc_fail(call, -EBUSY,
			 "bdev %s needs that key at each start; delete or detach it first",
			 user->name);
		return;
	}
	if (key->references > 1)
		log_warning("key %s is removed while hosts have it, so they cannot authenticate; "
			    "give them another with %s",
			    key->name,
			    keyring_key_secret(key) ? "nvmf_subsystem_set_keys"
						    : "nvmfx_set_tls_key");
	keyring_remove(key);
	rpc_succeed_with_true(call);
}

static void get_keys(struct rpc_call *call, void *state)
{
	json_object *list = json_object_new_array();

	(void)state;
	list_for_each(struct keyring_key, key, &keyring_of(call)->keys, in_keyring) {
		json_object *object = json_append(list, json_object_new_object());

		json_set_text(object, "name", key->name);
		json_set_text(object, "module", key->path ? "keyring_file" : "nvmetcli");
		json_set_flag(object, "removed", key->is_removed);
		json_set_flag(object, "probed", false);
		json_set_number(object, "refcnt", key->references);
		if (key->path && !key->is_removed)
			json_set_text(object, "path", key->path);
	}
	rpc_succeed(call, list);
}

struct keyed_host {
	const char *nqn, *host, *host_key_name, *controller_key_name, *tls_key_name;
	struct target_subsystem *subsystem;
	struct keyring_key *host_key, *controller_key, *tls_key;
	struct dhchap_algorithms algorithms;
	struct rpc_removal waiting;
};

static unsigned bit_of(json_object *name, const char *const *names, unsigned count)
{
	for (unsigned id = 0; id < count; id++)
		if (names[id] && strcmp(names[id], rpc_plain_string(name) ?: "") == 0)
			return 1U << id;
	return 0;
}

static int decode_hash(const struct rpc_param *param, json_object *value, void *field,
		       struct error *error)
{
	unsigned *set = field;

	(void)param;
	*set = bit_of(value, dhchap_hash_names, DHCHAP_HASH_COUNT);
	return *set ? 0 : error_set(error, -EINVAL, "must be sha256, sha384 or sha512");
}

static int decode_group(const struct rpc_param *param, json_object *value, void *field,
			struct error *error)
{
	unsigned *set = field;

	(void)param;
	*set = bit_of(value, dhchap_group_names, DHCHAP_GROUP_COUNT);
	return *set ? 0
		    : error_set(error, -EINVAL,
				"must be null, ffdhe2048, ffdhe3072, ffdhe4096, ffdhe6144 or "
				"ffdhe8192");
}

static const struct rpc_param host_params[] = {
	{"nqn", RPC_TEXT(struct keyed_host, nqn), .required = true},
	{"host", RPC_TEXT(struct keyed_host, host), .required = true},
	{"tgt_name", RPC_TARGET_NAME},
	{"psk", RPC_FIELD(decode_key_reference, struct keyed_host, tls_key_name)},
	{"dhchap_key", RPC_FIELD(decode_key_reference, struct keyed_host, host_key_name)},
	{"dhchap_ctrlr_key",
	 RPC_FIELD(decode_key_reference, struct keyed_host, controller_key_name)},
	{"nvmfx_dhchap_digest", RPC_FIELD(decode_hash, struct keyed_host, algorithms.hashes)},
	{"nvmfx_dhchap_dhgroup", RPC_FIELD(decode_group, struct keyed_host, algorithms.groups)},
	{0},
};

/* Fails the call if it returns false. A NULL `name` means no key. */
static bool find_key(struct rpc_call *call, const char *parameter, const char *name,
		     struct keyring_key **key)
{
	struct error error;
	bool is_for_tls = strcmp(parameter, "psk") == 0;

	if (!name)
		return true;
	*key = keyring_find(keyring_of(call), name, &error);
	if (is_for_tls ? keyring_key_tls(*key) != NULL : keyring_key_secret(*key) != NULL)
		return true;
	if (*key)
		error_set(&error, -EINVAL, "key %s is for %s; make one with `nvme gen-%s-key`",
			  name, is_for_tls ? "DH-HMAC-CHAP, not TLS" : "TLS, not DH-HMAC-CHAP",
			  is_for_tls ? "tls" : "dhchap");
	/* In SPDK the transport looks a PSK up, and its failure has this code. */
	rpc_fail(call, is_for_tls ? RPC_INTERNAL_ERROR : RPC_INVALID_PARAMS, "%s: %s", parameter,
		 error.text);
	return false;
}

/* Fails the call if it returns false: with `lone_key_code` if only the controller has a key. */
static bool find_subsystem_and_keys(struct rpc_call *call, struct keyed_host *wanted,
				    int lone_key_code)
{
	struct target_subsystem *subsystem = rpc_find_subsystem_to_change(call, wanted->nqn);

	if (!subsystem) /* the call has ended, and `wanted` is freed */
		return false;
	wanted->subsystem = subsystem;
	if (!find_key(call, "dhchap_key", wanted->host_key_name, &wanted->host_key) ||
	    !find_key(call, "dhchap_ctrlr_key", wanted->controller_key_name,
		      &wanted->controller_key) ||
	    !find_key(call, "psk", wanted->tls_key_name, &wanted->tls_key))
		return false;
	if (wanted->host_key || !wanted->controller_key)
		return true;
	rpc_fail(call, lone_key_code,
		 "dhchap_ctrlr_key: a controller authenticates only to a host that has done so "
		 "itself; give dhchap_key too");
	return false;
}

static void enforce_access(struct rpc_call *call, struct keyed_host *wanted)
{
	if (!target_enforce_access(wanted->subsystem, rpc_await_removal(call, &wanted->waiting)))
		rpc_succeed_with_true(call);
}

/* A hash, group or TLS key that is left out stays, so that SPDK's client can change a key. */
static void apply_keys(struct rpc_call *call, struct keyed_host *wanted)
{
	struct target_allowed_host *host =
		target_subsystem_find_host(wanted->subsystem, wanted->host);

	target_host_set_keys(host, wanted->host_key, wanted->controller_key);
	host->hashes = wanted->algorithms.hashes ?: host->hashes;
	host->groups = wanted->algorithms.groups ?: host->groups;
	if (wanted->tls_key)
		target_host_set_tls_key(wanted->subsystem, host, wanted->tls_key);
	enforce_access(call, wanted);
}

static void add_host(struct rpc_call *call, void *state)
{
	struct keyed_host *wanted = state;
	struct error error;

	if (!find_subsystem_and_keys(call, wanted, RPC_INTERNAL_ERROR))
		return;

	const struct target_allowed_host *known =
		target_subsystem_find_host(wanted->subsystem, wanted->host);

	if (known && (known->host_key != wanted->host_key ||
		      known->controller_key != wanted->controller_key)) {
		rpc_fail(call, RPC_INTERNAL_ERROR,
			 "host %s is allowed already, with other keys; change them with "
			 "nvmf_subsystem_set_keys",
			 wanted->host);
	} else if (known && known->tls_key != wanted->tls_key) {
		rpc_fail(call, RPC_INTERNAL_ERROR,
			 "host %s is allowed already, with %s TLS key; change that with "
			 "nvmfx_set_tls_key",
			 wanted->host, known->tls_key ? "another" : "no");
	} else if (target_subsystem_allow_host(wanted->subsystem, wanted->host, &error) < 0) {
		rpc_fail(call, RPC_INTERNAL_ERROR, "%s", error.text);
	} else {
		apply_keys(call, wanted);
	}
}

/* Fails the call if it returns NULL. */
static struct target_allowed_host *find_listed_host(struct rpc_call *call,
						    struct keyed_host *wanted)
{
	if (!find_subsystem_and_keys(call, wanted, -EINVAL))
		return NULL;

	struct target_allowed_host *host =
		target_subsystem_find_host(wanted->subsystem, wanted->host);

	if (!host)
		rpc_fail(call, -EINVAL,
			 "subsystem %s does not list host %.250s; use nvmf_subsystem_add_host",
			 wanted->nqn, wanted->host);
	return host;
}

/* It takes no `psk`: whoever came to replace that would lose the keys that they left out. */
static void set_keys(struct rpc_call *call, void *state)
{
	struct keyed_host *wanted = state;

	if (wanted->tls_key_name)
		rpc_fail(call, RPC_INVALID_PARAMS,
			 "psk: this method sets the DH-HMAC-CHAP keys; use nvmfx_set_tls_key");
	else if (find_listed_host(call, wanted))
		apply_keys(call, wanted);
}

static const struct rpc_param tls_key_params[] = {
	{"nqn", RPC_TEXT(struct keyed_host, nqn), .required = true},
	{"host", RPC_TEXT(struct keyed_host, host), .required = true},
	{"psk", RPC_FIELD(decode_key_reference, struct keyed_host, tls_key_name)},
	{0},
};

static void set_tls_key(struct rpc_call *call, void *state)
{
	struct keyed_host *wanted = state;
	struct target_allowed_host *host = find_listed_host(call, wanted);

	if (!host)
		return;
	target_host_set_tls_key(wanted->subsystem, host, wanted->tls_key);
	enforce_access(call, wanted);
}

static int decode_set(json_object *list, const char *const *names, unsigned count, unsigned *set,
		      struct error *error)
{
	bool is_valid = json_count(list);

	for (size_t i = 0; i < json_count(list); i++) {
		unsigned bit = bit_of(json_at(list, i), names, count);

		is_valid = is_valid && bit;
		*set |= bit;
	}
	if (is_valid)
		return 0;

	json_object *all = rpc_describe_set(~0U, names, count);

	error_set(error, -EINVAL, "must be an array with one or more of %s",
		  json_object_to_json_string_ext(all, JSON_C_TO_STRING_PLAIN));
	json_object_put(all);
	return error->code;
}

static int decode_hashes(const struct rpc_param *param, json_object *value, void *field,
			 struct error *error)
{
	(void)param;
	return decode_set(value, dhchap_hash_names, DHCHAP_HASH_COUNT, field, error);
}

static int decode_groups(const struct rpc_param *param, json_object *value, void *field,
			 struct error *error)
{
	(void)param;
	return decode_set(value, dhchap_group_names, DHCHAP_GROUP_COUNT, field, error);
}

static int decode_duplicate_host_policy(const struct rpc_param *param, json_object *value,
					void *field, struct error *error)
{
	(void)param;
	(void)field;
	if (strcmp(rpc_plain_string(value) ?: "", "allow") == 0)
		return 0;
	return error_set(error, -EINVAL,
			 "nvmfxd lets a host connect more than once at a listener; use \"allow\"");
}

static int decode_filter(const struct rpc_param *param, json_object *value, void *field,
			 struct error *error)
{
	const char *text;

	return rpc_decode_text(param, value, &text, error)
		       ?: discovery_filter_parse(text, field, error);
}

/* SPDK's later form of the same. */
static int decode_filters(const struct rpc_param *param, json_object *value, void *field,
			  struct error *error)
{
	if (!json_object_is_type(value, json_type_array))
		return error_set(error, -EINVAL, "must be an array, as in [\"transport\"]");
	for (size_t i = 0; i < json_count(value); i++) {
		unsigned filter = 0;

		if (decode_filter(param, json_at(value, i), &filter, error) < 0)
			return error->code;
		*(unsigned *)field |= filter;
	}
	return 0;
}

#define PASSTHROUGH "passing admin commands through to a drive"

static const struct rpc_param passthrough_members[] = {
	{"identify_ctrlr", RPC_REFUSED(PASSTHROUGH)},
	{"identify_uuid_list", RPC_REFUSED(PASSTHROUGH)},
	{"get_log_page", RPC_REFUSED(PASSTHROUGH)},
	{"get_set_features", RPC_REFUSED(PASSTHROUGH)},
	{"sanitize", RPC_REFUSED(PASSTHROUGH)},
	{"security_send_recv", RPC_REFUSED(PASSTHROUGH)},
	{"fw_update", RPC_REFUSED(PASSTHROUGH)},
	{"nvme_mi", RPC_REFUSED(PASSTHROUGH)},
	{"vendor_specific", RPC_REFUSED(PASSTHROUGH)},
	{0},
};

struct target_settings {
	struct dhchap_algorithms algorithms;
	unsigned discovery_filter;
};

static const struct rpc_param config_params[] = {
	{"dhchap_digests", RPC_FIELD(decode_hashes, struct target_settings, algorithms.hashes)},
	{"dhchap_dhgroups", RPC_FIELD(decode_groups, struct target_settings, algorithms.groups)},
	{"admin_cmd_passthru", RPC_OBJECT(passthrough_members)},
	{"dup_host_policy", .decode = decode_duplicate_host_policy},
	{"discovery_filter", RPC_FIELD(decode_filter, struct target_settings, discovery_filter)},
	{"discovery_filters", RPC_FIELD(decode_filters, struct target_settings, discovery_filter)},
	{"acceptor_poll_rate", RPC_IGNORED},
	{"conn_sched", RPC_IGNORED},
	{"poll_groups_mask", RPC_IGNORED},
	{0},
};

static void set_config(struct rpc_call *call, void *state)
{
	const struct target_settings *wanted = state;
	struct target *target = server_target(call->service->server);
	struct dhchap_algorithms *allowed = target_dhchap_algorithms(target);

	allowed->hashes = wanted->algorithms.hashes ?: allowed->hashes;
	allowed->groups = wanted->algorithms.groups ?: allowed->groups;
	if (json_get(call->params, "discovery_filter") ||
	    json_get(call->params, "discovery_filters"))
		target_set_discovery_filter(target, wanted->discovery_filter);
	rpc_succeed_with_true(call);
}

const struct rpc_method rpc_auth_methods[] = {
	{"keyring_file_add_key", add_key, add_key_params, RPC_NVMF_STATE(struct key_file)},
	{"keyring_file_remove_key", remove_key, remove_key_params, RPC_NVMF_STATE(struct key_file)},
	{"keyring_get_keys", get_keys, rpc_no_params, .bad_params_code = RPC_INVALID_PARAMS},
	{"nvmf_subsystem_add_host", add_host, host_params, RPC_NVMF_STATE(struct keyed_host)},
	{"nvmf_subsystem_set_keys", set_keys, host_params, RPC_NVMF_STATE(struct keyed_host)},
	{"nvmfx_set_tls_key", set_tls_key, tls_key_params, RPC_NVMF_STATE(struct keyed_host)},
	{"nvmf_set_config", set_config, config_params, RPC_NVMF_STATE(struct target_settings)},
	{0},
};
