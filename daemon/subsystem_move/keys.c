/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/subsystem_move/keys.h"

#include "daemon/rpc/background.h"
#include "daemon/subsystem_move/step.h"
#include "nvme/support/atomic_file.h"
#include "nvme/support/undumped.h"
#include "nvme/target/host_keys.h"
#include "nvme/tls/interchange.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

#define TLS_PREFIX TLS_KEY_PREFIX "1:"
#define LINK_KEY_SIZE 32

static struct moved_key_name name_of_text(const char *text)
{
	static const uuid_t no_namespace;
	struct moved_key_name name = {MOVED_KEY_PREFIX};
	uuid_t hash;

	uuid_generate_sha1(hash, no_namespace, text, strlen(text));
	uuid_unparse_lower(hash, name.text + strlen(MOVED_KEY_PREFIX));
	undumped_scrub_thread();
	return name;
}

/* What stands in for a pending key is of both kinds. */
static bool format_key(const struct keyring_key *key, char text[INTERCHANGE_TEXT_SIZE])
{
	const struct dhchap_key *dhchap = keyring_key_secret(key);
	const struct tls_key *tls = keyring_key_tls(key);

	if (dhchap && !tls)
		interchange_format(text, "DHHC-1:", dhchap->transform, dhchap->bytes, dhchap->size);
	else if (tls && !dhchap)
		interchange_format(text, TLS_PREFIX, tls->transform, tls->bytes, tls->size);
	return !dhchap != !tls;
}

struct moved_key_name moved_key_name_of(const struct keyring_key *key)
{
	struct moved_key_name name = {""};
	char text[INTERCHANGE_TEXT_SIZE];

	if (format_key(key, text))
		name = name_of_text(text);
	explicit_bzero(text, sizeof(text));
	return name;
}

int moved_keys_make_link_key(json_object *record, struct error *error)
{
	uint8_t bytes[LINK_KEY_SIZE];
	char text[INTERCHANGE_TEXT_SIZE];

	if (getrandom(bytes, sizeof(bytes), 0) != sizeof(bytes))
		return error_set(error, -EIO, "cannot get random bytes: %m");
	interchange_format(text, TLS_PREFIX, TLS_SHA256, bytes, sizeof(bytes));
	json_set_text(record, "link_secret", text);
	json_set_text(record, "link_key", name_of_text(text).text);
	explicit_bzero(bytes, sizeof(bytes));
	explicit_bzero(text, sizeof(text));
	return 0;
}

static void locate(const struct state *state, const char *name, char path[PATH_MAX])
{
	snprintf(path, PATH_MAX, "%.4000s/key-%.36s", state->directory.path,
		 name + strlen(MOVED_KEY_PREFIX));
}

static bool keyring_has(const struct state *state, const char *name)
{
	struct error ignored;

	return keyring_find(target_keyring(server_target(state->service->server)), name, &ignored);
}

void moved_keys_delete_files(const struct state *state, json_object *record)
{
	char path[PATH_MAX];

	model_for_each(name, unused, json_get(record, "keys")) {
		locate(state, name, path);
		if (!keyring_has(state, name))
			unlink(path);
	}
}

static void add_secret(struct move_step *step, const struct target_allowed_host *host,
		       const struct keyring_key *key)
{
	char text[INTERCHANGE_TEXT_SIZE];

	if (!key)
		return;
	if (format_key(key, text))
		json_set_text(step->result, name_of_text(text).text, text);
	else
		error_set(&step->error, -ENOKEY,
			  "key %.200s of host %s is removed or pending; give the host a key that "
			  "can be read, or remove the host",
			  key->name, host->nqn);
	explicit_bzero(text, sizeof(text));
}

static void get_keys(struct rpc_call *call, void *state)
{
	struct move_step *step = state;

	if (!move_step_begin(call, step,
			     PHASE_BIT(PREPARING) | PHASE_BIT(COPYING) | PHASE_BIT(GIVEN_UP)))
		return;

	const struct target_subsystem *subsystem = move_step_subsystem(step);

	step->result = json_object_new_object();
	json_set_text(step->result, json_get_text(step->record, "link_key"),
		      json_get_text(step->record, "link_secret"));
	if (subsystem)
		list_for_each(struct target_allowed_host, host, &subsystem->allowed_hosts,
			      in_subsystem) {
			add_secret(step, host, host->host_key);
			add_secret(step, host, host->controller_key);
			add_secret(step, host, host->tls_key);
		}
	move_step_end(step);
}

struct new_key {
	struct move_step step;
	const char *text;

	struct moved_key_name name;
	char path[PATH_MAX];
	struct rpc_background background;
};

static const struct rpc_param add_key_params[] = {
	MOVE_STEP_PARAMS,
	{"key", RPC_TEXT(struct new_key, text), .required = true},
	{0},
};

/* atomic_file_write() keeps the mode of what it replaces, so a private file is made first. */
static void write_file(void *state)
{
	struct new_key *key = state;
	int fd = open(key->path, O_WRONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);

	if (fd < 0 || close(fd) < 0)
		error_set(&key->step.error, -errno, "%s: cannot create it: %m", key->path);
	else
		atomic_file_write(key->path, key->text, strlen(key->text), &key->step.error);
}

static void add_to_keyring(struct rpc_call *call, void *state)
{
	struct new_key *key = state;

	(void)call;
	if (key->step.error.code) {
		move_step_end(&key->step);
		return;
	}

	json_object *params = json_object_new_object();

	json_set_text(params, "name", key->name.text);
	json_set_text(params, "path", key->path);
	move_step_end_with_call(&key->step, "keyring_file_add_key", params);
}

static void add_key(struct rpc_call *call, void *state)
{
	struct new_key *key = state;
	struct move_step *step = &key->step;
	struct state *records = call->service->state;

	if (!move_step_begin(call, step,
			     PHASE_BIT(PREPARING) | PHASE_BIT(COPYING) | PHASE_BIT(ARRIVING)))
		return;
	key->name = name_of_text(key->text);
	locate(records, key->name.text, key->path);
	json_set_flag(model_child(step->record, "keys"), key->name.text, true);
	if (keyring_has(records, key->name.text) ||
	    subsystem_move_put(records, step->nqn, step->record, &step->error) < 0)
		move_step_end(step);
	else
		rpc_run_in_background(call, &key->background, write_file, add_to_keyring);
}

const struct rpc_method rpc_move_key_methods[] = {
	{"nvmfx_subsystem_move_export_keys", get_keys, move_step_params,
	 MOVE_STEP_STATE(struct move_step)},
	{"nvmfx_subsystem_move_add_key", add_key, add_key_params, MOVE_STEP_STATE(struct new_key)},
	{0},
};
