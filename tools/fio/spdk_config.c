/* SPDX-License-Identifier: BSD-3-Clause */
/* Only the controllers that a job uses are checked and connected. */
#include "tools/fio/spdk_config.h"

#include "nvme/document/document.h"
#include "nvme/document/text.h"
#include "nvme/document/values.h"
#include "nvme/support/parse.h"
#include "nvme/support/rpc_ignored.h"
#include "tools/fio/note.h"

#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define ATTACH "bdev_nvme_attach_controller"
#define ADD_KEY "keyring_file_add_key"
#define ONLY_NVME "the engine drives only the namespaces of " ATTACH
#define NAMES_SIZE 512
#define MAX_RECONNECT_DELAY 3600 /* seconds */

struct spdk_config {
	struct spdk_config *next;
	json_object *calls; /* an array, of all sections */
	char path[];
};

/* Even reading a call may rewrite its values. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct spdk_config *configs;

static const char *const path_keys[] = {"trtype", "adrfam",  "traddr",	 "trsvcid",
					"subnqn", "hostnqn", "hostaddr", "hostsvcid"};

static const struct rpc_param attach_params[] = {
	{"name", RPC_IS_TEXT, .required = true},
	{"trtype", RPC_IS_TEXT, .required = true},
	{"traddr", RPC_IS_TEXT, .required = true},
	{"adrfam", RPC_IS_TEXT},
	{"trsvcid", RPC_IS_TEXT},
	{"subnqn", RPC_IS_TEXT},
	{"hostnqn", RPC_IS_TEXT},
	{"hostaddr", RPC_IS_TEXT},
	{"hostsvcid", RPC_IS_TEXT},
	{"hdgst", RPC_IS_FLAG},
	{"ddgst", RPC_IS_FLAG},
	{"ctrlr_loss_timeout_sec", RPC_IS_TIMEOUT},
	{"reconnect_delay_sec", RPC_IS_NUMBER(uint32_t)},
	{"prchk_guard", RPC_REFUSED("protection information")},
	{"prchk_reftag", RPC_REFUSED("protection information")},
	{"psk", RPC_IS_TEXT},
	{"dhchap_key", RPC_IS_TEXT},
	{"dhchap_ctrlr_key", RPC_IS_TEXT},
	{"allow_unrecognized_csi", RPC_FIXED(false)},
	{"fabrics_connect_timeout_us", RPC_IGNORED},
	{"fast_io_fail_timeout_sec", RPC_FIXED(0)},
	{"max_bdevs", RPC_IGNORED},
	{"multipath", RPC_IGNORED},
	{"multipath_opts", RPC_IGNORED},
	{"num_io_queues", RPC_IGNORED},
	{"priority", RPC_IGNORED},
	{0},
};

static bool is_method(const json_object *call, const char *pattern)
{
	return fnmatch(pattern, json_get_text(call, "method"), FNM_CASEFOLD) == 0;
}

static bool makes_other_bdev(const json_object *call)
{
	return is_method(call, "bdev_*_create*") || is_method(call, "bdev_virtio_attach*");
}

static const char *controller_name(const json_object *call)
{
	return is_method(call, ATTACH) ? json_get_text(json_get(call, "params"), "name") : NULL;
}

static int add_call(json_object *calls, json_object *call, json_object *list, struct error *error)
{
	if (!*json_get_text(call, "method"))
		return error_set(error, -EINVAL,
				 "%u: each entry of this list must be an object with a \"method\"",
				 document_line(list));
	if (is_method(call, "construct_nvme_bdev"))
		return error_set(error, -EINVAL,
				 "%u: SPDK has dropped construct_nvme_bdev; write " ATTACH,
				 document_line(call));
	json_append(calls, json_object_get(call));
	return 0;
}

/* An entry of a section is a call, or a list of calls. */
static int add_section(json_object *calls, const json_object *section, struct error *error)
{
	json_object *list = json_get(section, "config");

	for (size_t i = 0; i < json_count(list); i++) {
		json_object *entry = json_at(list, i);

		if (!json_object_is_type(entry, json_type_array) &&
		    add_call(calls, entry, list, error))
			return error->code;
		for (size_t j = 0; j < json_count(entry); j++)
			if (add_call(calls, json_at(entry, j), entry, error))
				return error->code;
	}
	return 0;
}

/* Without an option, gen_nvme.sh writes a section that has no "subsystems" around it. */
static int add_sections(json_object *calls, const json_object *root, struct error *error)
{
	json_object *sections = json_get(root, "subsystems");

	for (size_t i = 0; i < json_count(sections); i++)
		if (add_section(calls, json_at(sections, i), error))
			return error->code;
	return add_section(calls, root, error);
}

static int read_calls(struct spdk_config *config, struct error *error)
{
	size_t length;
	char *text = config_text_read(config->path, &length, error);

	if (!text && error->code == -ENOEXEC)
		return error_set(
			error, -EINVAL,
			"%s: is an INI file, which SPDK has dropped; write JSON, with a call "
			"of " ATTACH " for each TransportID, or give that as the filename",
			config->path);
	if (!text)
		return error_prefix(error, "%s", config->path);

	json_object *root = document_parse(text, length, error);
	int failed = root ? add_sections(config->calls, root, error) : error->code;

	json_object_put(root);
	free(text);
	if (failed) {
		const struct error cause = *error;

		return error_set(error, cause.code, "%s:%s", config->path, cause.text);
	}
	return json_recover() ? error_set(error, -ENOMEM, "%s: out of memory", config->path) : 0;
}

/* Prints `names` after `heading`, if there are any, and frees them. */
static void note_names(const struct spdk_config *config, const char *heading, json_object *names)
{
	char text[NAMES_SIZE];

	if (!names)
		return;
	rpc_join_names(names, text, sizeof(text));
	if (*text)
		note_once("%s: %s: %s", config->path, heading, text);
	json_object_put(names);
}

static void note_other_methods(const struct spdk_config *config)
{
	json_object *names = json_object_new_object();

	for (size_t i = 0; i < json_count(config->calls); i++) {
		const json_object *call = json_at(config->calls, i);

		if (!is_method(call, ATTACH) && !is_method(call, ADD_KEY) &&
		    !is_method(call, "bdev_wait_for_examine"))
			json_set(names, json_get_text(call, "method"), NULL);
	}
	note_names(config, "these calls have no effect", names);
}

static struct spdk_config *load(const char *path, struct error *error)
{
	size_t path_size = strlen(path) + 1;
	struct spdk_config *config = malloc(sizeof(*config) + path_size);

	if (!config) {
		error_set(error, -ENOMEM, "%s: out of memory", path);
		return NULL;
	}
	memcpy(config->path, path, path_size);
	config->calls = json_object_new_array();
	if (read_calls(config, error)) {
		json_object_put(config->calls);
		free(config);
		return NULL;
	}
	note_other_methods(config);
	config->next = configs;
	return configs = config;
}

const struct spdk_config *spdk_config_get(const char *path, struct error *error)
{
	pthread_mutex_lock(&lock);

	const struct spdk_config *config = configs;

	while (config && strcmp(config->path, path) != 0)
		config = config->next;
	config = config ?: load(path, error);
	pthread_mutex_unlock(&lock);
	return config;
}

static int read_reconnecting(const json_object *params, struct nvmfx_options *options,
			     struct error *error)
{
	int timeout = json_object_get_int(json_get(params, "ctrlr_loss_timeout_sec"));
	uint64_t delay = json_get_number(params, "reconnect_delay_sec");

	if (!timeout && !delay)
		return 0;
	if (!delay || delay > MAX_RECONNECT_DELAY || (timeout >= 0 && delay > (uint64_t)timeout))
		return error_set(
			error, -EINVAL,
			"reconnect_delay_sec: give from 1 to %d, and at least as much or -1 "
			"as ctrlr_loss_timeout_sec",
			MAX_RECONNECT_DELAY);
	options->reconnect_attempts = timeout < 0 ? UINT32_MAX : timeout / delay;
	options->reconnect_delay_ms = delay * 1000;
	return 0;
}

static int read_params(json_object *params, struct disk_name *name, struct error *error)
{
	values_normalize(attach_params, params);
	if (rpc_params_decode(attach_params, params, NULL, error))
		return error->code;
	name->controller = json_get_text(params, "name");
	name->path = (struct host_path){
		.address = {.trtype = NVMF_TRTYPE_MAX, .trsvcid = HOST_DEFAULT_PORT}};
	for (size_t i = 0; i < ARRAY_SIZE(path_keys); i++) {
		const char *value = json_get_text(params, path_keys[i]);

		if (*value && host_path_set(&name->path, path_keys[i], value, error))
			return error->code;
	}
	if (name->path.address.trtype == NVMF_TRTYPE_MAX || !name->path.address.traddr[0])
		return error_set(error, -EINVAL, "trtype or traddr is empty; fill it in");
	name->options.header_digest |= json_get_flag(params, "hdgst");
	name->options.data_digest |= json_get_flag(params, "ddgst");
	return read_reconnecting(params, &name->options, error);
}

static int find_key_file(const struct spdk_config *config, const json_object *params,
			 const char *parameter, const char **path, struct error *error)
{
	const char *name = json_get_text(params, parameter);

	if (!*name)
		return 0;
	for (size_t i = 0; i < json_count(config->calls); i++) {
		const json_object *call = json_at(config->calls, i),
				  *key = json_get(call, "params");

		if (is_method(call, ADD_KEY) && strcmp(json_get_text(key, "name"), name) == 0) {
			*path = json_get_text(key, "path");
			return 0;
		}
	}
	/* The name is left out, since it may be a key that was put in the wrong place. */
	return error_set(error, -ENOKEY, "%s: no key has that name; add one with " ADD_KEY,
			 parameter);
}

static int find_key_files(const struct spdk_config *config, const json_object *params,
			  struct nvmfx_key_files *files, struct error *error)
{
	if (find_key_file(config, params, "psk", &files->psk, error) ||
	    find_key_file(config, params, "dhchap_key", &files->dhchap_key, error))
		return error->code;
	return find_key_file(config, params, "dhchap_ctrlr_key", &files->dhchap_ctrlr_key, error);
}

/* The index of the first call from `first` on that attaches `controller`, or the calls' count. */
static size_t find_attach(const struct spdk_config *config, const char *controller, size_t length,
			  size_t first)
{
	for (; first < json_count(config->calls); first++) {
		const char *name = controller_name(json_at(config->calls, first));

		if (name && strlen(name) == length && strncmp(name, controller, length) == 0)
			break;
	}
	return first;
}

static int read_attach(const struct spdk_config *config, size_t index, struct disk_name *name,
		       struct error *error)
{
	json_object *call = json_at(config->calls, index), *params = json_get(call, "params");

	if (read_params(params, name, error) ||
	    find_key_files(config, params, &name->key_files, error))
		return error_prefix(error, "%s:%u: " ATTACH, config->path, document_line(call));

	json_object *ignored = json_object_new_object();

	rpc_params_find_ignored(attach_params, params, ignored);
	note_names(config, "these parameters have no effect", ignored);
	if (find_attach(config, name->controller, strlen(name->controller), index + 1) <
	    json_count(config->calls))
		note_once("%s: only the first path of %s is used", config->path, name->controller);
	return 0;
}

static bool is_or_lists(json_object *value, const char *text)
{
	for (size_t i = 0; i < json_count(value); i++)
		if (strcmp(rpc_plain_string(json_at(value, i)) ?: "", text) == 0)
			return true;
	return strcmp(rpc_plain_string(value) ?: "", text) == 0;
}

static bool mentions(const json_object *call, const char *bdev)
{
	json_object *params = json_get(call, "params");

	if (!json_object_is_type(params, json_type_object))
		return false;
	json_object_object_foreach(params, key, value) {
		(void)key;
		if (is_or_lists(value, bdev))
			return true;
	}
	return false;
}

/* SPDK, too, would not let a job write to a namespace under a RAID or the like. NULL: any bdev. */
static int check_no_other_bdev(const struct spdk_config *config, const char *bdev,
			       struct error *error)
{
	for (size_t i = 0; i < json_count(config->calls); i++) {
		json_object *call = json_at(config->calls, i);

		if (makes_other_bdev(call) && (!bdev || mentions(call, bdev)))
			return error_set(error, -ENOTSUP,
					 "%s:%u: %s makes or uses %s, and " ONLY_NVME
					 "; export the "
					 "bdev from a target, and attach that",
					 config->path, document_line(call),
					 json_get_text(call, "method"), bdev ?: "one of its bdevs");
	}
	return 0;
}

static int refuse_name(const struct spdk_config *config, const char *bdev, struct error *error)
{
	for (size_t i = 0; i < json_count(config->calls); i++) {
		const char *controller = controller_name(json_at(config->calls, i));

		if (controller && *controller)
			return error_set(error, -ENOENT,
					 "%s has no namespace \"%s\", and " ONLY_NVME
					 "; name one like %sn1",
					 config->path, bdev, controller);
	}
	return error_set(error, -ENOENT,
			 "%s attaches no controller; add a call of " ATTACH " with a name to the "
			 "\"config\" list of one of its \"subsystems\"",
			 config->path);
}

static int find(const struct spdk_config *config, const char *bdev, struct disk_name *name,
		struct error *error)
{
	const char *suffix = strrchr(bdev, 'n');
	uint64_t nsid;

	if (check_no_other_bdev(config, bdev, error))
		return error->code;
	if (!suffix || parse_number(suffix + 1, 1, NVME_NSID_ALL - 1, &nsid, error))
		return refuse_name(config, bdev, error);

	size_t index = find_attach(config, bdev, suffix - bdev, 0);

	if (index == json_count(config->calls))
		return refuse_name(config, bdev, error);
	if (read_attach(config, index, name, error))
		return error->code;
	name->path.address.nsid = nsid;
	return 0;
}

int spdk_config_find(const struct spdk_config *config, const char *bdev, struct disk_name *name,
		     struct error *error)
{
	pthread_mutex_lock(&lock);

	int failed = find(config, bdev, name, error);

	pthread_mutex_unlock(&lock);
	return failed;
}

static int find_next(const struct spdk_config *config, size_t *position, struct disk_name *name,
		     struct error *error)
{
	if (check_no_other_bdev(config, NULL, error))
		return error->code;
	while (*position < json_count(config->calls)) {
		size_t index = (*position)++;
		const char *controller = controller_name(json_at(config->calls, index));

		if (controller && find_attach(config, controller, strlen(controller), 0) == index)
			return read_attach(config, index, name, error) ?: 1;
	}
	return 0;
}

int spdk_config_next(const struct spdk_config *config, size_t *position, struct disk_name *name,
		     struct error *error)
{
	pthread_mutex_lock(&lock);

	int result = find_next(config, position, name, error);

	pthread_mutex_unlock(&lock);
	return result;
}
