/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/subsystem_move/keys.h"

#include "daemon/rpc/reply.h"
#include "nvme/support/atomic_file.h"
#include "nvme/support/undumped.h"
#include "nvme/target/host_keys.h"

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

static void locate(const struct state *state, const char *name, char path[PATH_MAX])
{
	snprintf(path, PATH_MAX, "%.4000s/key-%.36s", state->directory.path,
		 name + strlen(MOVED_KEY_PREFIX));
}

static void name_in_record(struct key_step *key)
{
	key->name = name_of_text(key->text);
	locate(key->step.call->service->state, key->name.text, key->path);
	json_set_flag(model_child(key->step.record, "keys"), key->name.text, true);
}

int moved_keys_make_link_key(struct key_step *key)
{
	uint8_t bytes[LINK_KEY_SIZE];

	if (getrandom(bytes, sizeof(bytes), 0) != sizeof(bytes))
		return error_set(&key->step.error, -EIO, "cannot get random bytes: %m");
	interchange_format(key->text, TLS_PREFIX, TLS_SHA256, bytes, sizeof(bytes));
	explicit_bzero(bytes, sizeof(bytes));
	name_in_record(key);
	json_set_text(key->step.record, "link_key", key->name.text);
	return 0;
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

static const struct rpc_param export_key_params[] = {
	MOVE_STEP_PARAMS,
	{"name", RPC_TEXT(struct key_step, given), .required = true},
	{0},
};

static void read_link_key(struct key_step *key)
{
	locate(key->step.call->service->state, key->given, key->path);

	int fd = open(key->path, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);

	if (fd < 0 || read(fd, key->text, sizeof(key->text) - 1) < 0)
		error_set(&key->step.error, -ENOKEY,
			  "%.500s: cannot read the link's key: %m; cancel the move", key->path);
	if (fd >= 0)
		close(fd);
}

static void find_hosts_key(struct key_step *key, const struct target_subsystem *subsystem)
{
	struct error *error = &key->step.error;

	list_for_each(struct target_allowed_host, host, &subsystem->allowed_hosts, in_subsystem) {
		const struct keyring_key *all[] = {host->host_key, host->controller_key,
						   host->tls_key};

		for (size_t i = 0; i < ARRAY_SIZE(all); i++) {
			if (!all[i] || strcmp(moved_key_name_of(all[i]).text, key->given) != 0)
				continue;
			if (!format_key(all[i], key->text))
				error_set(error, -ENOKEY,
					  "key %.200s of host %s is removed or pending; give the "
					  "host a key that can be read, or remove the host",
					  all[i]->name, host->nqn);
			return;
		}
	}
	error_set(error, -EAGAIN, "a key has just been changed; run this again");
}

/* The reply has the key's text, in Base64. */
static void export_key(struct rpc_call *call, void *state)
{
	struct key_step *key = state;
	struct move_step *step = &key->step;
	struct byte_queue secret = {0};

	if (!move_step_begin(call, step,
			     PHASE_BIT(PREPARING) | PHASE_BIT(COPYING) | PHASE_BIT(GIVEN_UP)))
		return;

	const struct target_subsystem *subsystem = move_step_subsystem(step);

	if (*key->given && strcmp(key->given, json_get_text(step->record, "link_key")) == 0)
		read_link_key(key);
	else if (subsystem)
		find_hosts_key(key, subsystem);
	else
		error_set(&step->error, -ENOENT, "the subsystem has been removed, with its keys");
	if (!step->error.code && byte_queue_append(&secret, key->text, strlen(key->text)) != 0)
		error_set(&step->error, -ENOMEM, "out of memory");
	explicit_bzero(key->text, sizeof(key->text));
	step->result = json_object_new_object();
	json_set_text(step->result, "name", key->given);
	reply_attach(step->result, "key", &secret);
	move_step_end(step);
}

static const struct rpc_param add_key_params[] = {
	MOVE_STEP_PARAMS,
	{"key", RPC_TEXT(struct key_step, given), .required = true},
	{0},
};

/* atomic_file_write() keeps the mode of what it replaces, so a private file is made first. */
void moved_keys_write_file(void *state)
{
	struct key_step *key = state;
	int fd = open(key->path, O_WRONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);

	if (fd < 0 || close(fd) < 0)
		error_set(&key->step.error, -errno, "%s: cannot create it: %m", key->path);
	else
		atomic_file_write(key->path, key->text, strlen(key->text), &key->step.error);
	explicit_bzero(key->text, sizeof(key->text));
	undumped_scrub_thread();
}

static void add_to_keyring(struct rpc_call *call, void *state)
{
	struct key_step *key = state;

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

/* Takes the key out of the request. */
static int take_text(struct key_step *key)
{
	size_t length = strlen(key->given);
	bool fits = length < sizeof(key->text);

	if (fits)
		memcpy(key->text, key->given, length);
	explicit_bzero((char *)key->given, length);
	return fits ? 0 : error_set(&key->step.error, RPC_INVALID_PARAMS, "key: is too long");
}

static void add_key(struct rpc_call *call, void *state)
{
	struct key_step *key = state;
	struct move_step *step = &key->step;
	struct state *records = call->service->state;

	if (!move_step_open(call, step))
		return;
	if (take_text(key) == 0 && move_step_check(step, PHASE_BIT(PREPARING) | PHASE_BIT(COPYING) |
								 PHASE_BIT(ARRIVING)) == 0)
		name_in_record(key);
	if (step->error.code || keyring_has(records, key->name.text) ||
	    subsystem_move_put(records, step->nqn, step->record, &step->error) < 0) {
		explicit_bzero(key->text, sizeof(key->text));
		move_step_end(step);
		return;
	}
	rpc_run_in_background(call, &key->background, moved_keys_write_file, add_to_keyring);
}

const struct rpc_method rpc_move_key_methods[] = {
	{"nvmfx_subsystem_move_export_key", export_key, export_key_params,
	 MOVE_STEP_STATE(struct key_step)},
	{"nvmfx_subsystem_move_add_key", add_key, add_key_params, MOVE_STEP_STATE(struct key_step)},
	{0},
};
