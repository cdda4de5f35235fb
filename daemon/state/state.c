/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/state/state.h"

#include "daemon/state/devices.h"
#include "daemon/state/members.h"
#include "daemon/state/retry.h"
#include "nvme/bdev/kinds.h"
#include "nvme/support/log.h"
#include "nvme/support/sysfs.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

/* The store's sections, beside the model's and those of identity.c. */
#define DAEMON "daemon"
#define SAVES "saves"
#define TARGET_RECORDS "target"

#define NQN_PREFIX "nqn.2026-12.io.nvmfxd:"
#define INHERITED_NQN_FILE "inherited-nqn" /* "NQN MACHINE-ID", from the package's upgrade */
#define MACHINE_ID_LENGTH 32
#define MIN_SAVES 16
#define ROOM_FOR_SAVES (8 * MIB)
#define FORGOTTEN "" /* in place of a save's model */

static void hash_text(const char *text, char hash[UUID_STR_LEN])
{
	static const uuid_t no_namespace;
	uuid_t uuid;

	uuid_generate_sha1(uuid, no_namespace, text, strlen(text));
	uuid_unparse_lower(uuid, hash);
}

static json_object *get_object(const struct state *state, const char *name)
{
	json_object *value =
		state->keeps_objects ? store_get_json(state->store, DAEMON, name) : NULL;

	return value ?: json_object_new_object();
}

static json_object *load_objects(struct state *state)
{
	json_object *model = json_object_new_object();

	for (int section = 0; state->keeps_objects && section < MODEL_SECTION_COUNT; section++) {
		const char *section_name = model_section_names[section];

		model_for_each(name, text, store_section(state->store, section_name))
			json_set(model_section(model, section), name,
				 json_tokener_parse(json_object_get_string(text)));
	}
	model_for_each(nqn, subsystem, json_get(model, model_section_names[MODEL_SUBSYSTEMS]))
		members_load(state->store, nqn, subsystem);
	return model;
}

/* An address whose listener RPC has removed is no longer waited for. */
static json_object *load_addresses(const struct state *state)
{
	json_object *known = get_object(state, "addresses"), *in_use = json_object_new_object();

	model_for_each(nqn, subsystem, model_section(state->history.stored, MODEL_SUBSYSTEMS))
		model_for_each(name, listener, json_get(subsystem, "listeners"))
			json_set_flag(in_use,
				      json_get_text(json_get(listener, "listen_address"), "traddr"),
				      true);
	model_for_each(interface, hosts, known)
		for (size_t i = json_count(hosts); i--;)
			if (!json_get(in_use, json_object_get_string(json_at(hosts, i))))
				json_object_array_del_idx(hosts, i, 1);
	json_object_put(in_use);
	return known;
}

static void make_default_nqn(struct state *state)
{
	char nqn[TARGET_NQN_SIZE] = NQN_PREFIX;
	uuid_t uuid;

	uuid_generate_random(uuid);
	uuid_unparse_lower(uuid, nqn + strlen(nqn));
	store_put(state->store, DAEMON, "default_nqn", nqn);
}

static bool inherit_default_nqn(struct state *state, const char *folder)
{
	char line[TARGET_NQN_SIZE + MACHINE_ID_LENGTH + 2], machine[UUID_STR_LEN];
	char *rest = line;
	struct error ignored;

	if (!*folder || sysfs_read(line, sizeof(line), "%s/" INHERITED_NQN_FILE, folder) < 0)
		return false;
	strsep(&rest, " ");
	hash_text(rest ?: "", machine);
	if (nqn_check("", line, &ignored) < 0 ||
	    (rest && *rest && *state->machine && strcmp(machine, state->machine) != 0))
		return false;
	store_put(state->store, DAEMON, "default_nqn", line);
	return true;
}

const char *state_default_nqn(struct state *state)
{
	if (!store_get(state->store, DAEMON, "default_nqn") &&
	    !inherit_default_nqn(state, state->directory.path) &&
	    !inherit_default_nqn(state, state->directory.service_path))
		make_default_nqn(state);
	return store_get(state->store, DAEMON, "default_nqn");
}

/* The serial number is dropped, so that it is derived again from the new NQN and the machine. */
static void rename_subsystem(json_object *model, const char *from, const char *to)
{
	json_object *subsystem = json_object_get(model_find(model, MODEL_SUBSYSTEMS, from));

	if (!subsystem)
		return;
	json_object_object_del(model_section(model, MODEL_SUBSYSTEMS), from);
	json_set(model_section(model, MODEL_SUBSYSTEMS), to, subsystem);
	json_set_text(json_get(subsystem, "params"), "nqn", to);
	json_object_object_del(json_get(subsystem, "params"), "serial_number");
}

/* A clone has a copy of this directory, and a host must not take it for a path to the original. */
static void become_another_machine(struct state *state)
{
	const char *stored_nqn = store_get(state->store, DAEMON, "default_nqn");
	char old[TARGET_NQN_SIZE];

	model_for_each(name, bdev, model_section(state->history.stored, MODEL_BDEVS)) {
		json_object *params = json_get(bdev, "params");
		const struct bdev_kind *kind =
			bdev_kind_created_by(json_get_text(bdev, "method"), params);

		if (kind && kind->retention == BDEV_STORES_NOTHING)
			json_object_object_del(params, "uuid");
	}
	if (!stored_nqn)
		return;
	snprintf(old, sizeof(old), "%s", stored_nqn);
	store_put(state->store, DAEMON, "former_nqn", old);
	make_default_nqn(state);
	rename_subsystem(state->history.stored, old, state_default_nqn(state));
	rename_subsystem(state->history.applied, old, state_default_nqn(state));
	log_warning("/etc/machine-id has changed, as in a clone, so the default NQN is now %s; if "
		    "this is still the one machine, keep the old name with --nqn %s",
		    state_default_nqn(state), old);
}

void state_follow_former_nqn(struct state *state, json_object *edited)
{
	const char *former = store_get(state->store, DAEMON, "former_nqn");

	if (!former || !model_find(edited, MODEL_SUBSYSTEMS, former) ||
	    model_find(edited, MODEL_SUBSYSTEMS, state_default_nqn(state)) ||
	    model_find(state->history.stored, MODEL_SUBSYSTEMS, former))
		return;
	rename_subsystem(state->history.stored, state_default_nqn(state), former);
	rename_subsystem(state->history.applied, state_default_nqn(state), former);
}

/* With --empty the objects are not loaded, so they could not be renamed for a new machine id. */
static void check_machine(struct state *state)
{
	const char *known = store_get(state->store, DAEMON, "machine");
	char id[2 * MACHINE_ID_LENGTH];

	if (sysfs_read(id, sizeof(id), "/etc/machine-id") < 0 || strlen(id) != MACHINE_ID_LENGTH)
		return;
	hash_text(id, state->machine);
	if (!state->keeps_objects)
		return;
	if (known && strcmp(known, state->machine) != 0)
		become_another_machine(state);
	store_put(state->store, DAEMON, "machine", state->machine);
}

void state_init(struct state *state)
{
	*state = (struct state){.decisions = json_object_new_object()};
	list_init(&state->pending);
	retry_init(state);
}

int state_open(struct state *state, const char *given, const char *rpc_socket, bool is_empty,
	       struct error *error)
{
	state_init(state);
	if (state_directory_open(&state->directory, given, rpc_socket, error) < 0)
		return error->code;

	const char *path = *state->directory.path ? state->directory.path : NULL;

	state->store = store_open(path, error);
	/*
	 * Only a new database needs room to open, so running without one ignores no stored state.
	 */
	if (!state->store && !given && (error->code == -ENOSPC || error->code == -EDQUOT)) {
		state->directory.why_none = *error;
		state->directory.path[0] = '\0';
		path = NULL;
		state->store = store_open(NULL, error);
	}
	if (!state->store)
		return error->code;
	state->keeps_objects = path && !is_empty;
	state->history.stored = load_objects(state);
	state->history.applied = get_object(state, "applied");
	state->history.addresses = load_addresses(state);
	state->history.interfaces =
		store_get_json(state->store, DAEMON, "interfaces") ?: json_object_new_object();
	state->history.key_folder = path;
	check_machine(state);
	return 0;
}

static void forget_history(struct state *state)
{
	json_object_put(state->history.stored);
	json_object_put(state->history.applied);
	json_object_put(state->history.addresses);
	json_object_put(state->history.interfaces);
	state->history = (struct plan_history){0};
}

void state_close(struct state *state)
{
	pending_destroy(state);
	forget_history(state);
	json_object_put(state->decisions);
	store_close(state->store);
	state_directory_close(&state->directory);
}

static struct store *store_of(struct target_store *target_store)
{
	return container_of(target_store, struct state, target_store)->store;
}

static void put_target_record(struct target_store *store, const char *key, const char *value)
{
	store_put(store_of(store), TARGET_RECORDS, key, value);
}

static void sync_target_records(struct target_store *store, struct target_store_sync *sync)
{
	store_sync(store_of(store), sync, STORE_ESSENTIAL);
}

int state_attach(struct state *state, struct rpc_service *service, struct error *error)
{
	struct target *target = server_target(service->server);

	state->service = service;
	service->state = state;
	state->target_store = (struct target_store){put_target_record, sync_target_records};
	target_set_store(target, &state->target_store);
	model_for_each(key, value, store_section(state->store, TARGET_RECORDS))
		if (target_restore_record(target, key, json_object_get_string(value), error) < 0)
			return error_prefix(error, "%s", state->directory.path);
	return 0;
}

void state_put_object(struct state *state, json_object *model, enum model_section section,
		      const char *name)
{
	if (section == MODEL_SUBSYSTEMS)
		members_forget(state->store, name);
	/* This comes last, since `name` may be the key of the row that it deletes. */
	store_put_json(state->store, model_section_names[section], name,
		       model_find(model, section, name));
}

void state_put_sections(struct state *state, json_object *model, enum model_section last)
{
	for (enum model_section section = 0; section <= last; section++) {
		model_for_each(name, text,
			       store_section(state->store, model_section_names[section]))
			if (!model_find(model, section, name))
				state_put_object(state, model, section, name);
		model_for_each(name, object, model_section(model, section))
			state_put_object(state, model, section, name);
	}
}

void state_catch_up(struct state *state)
{
	struct error ignored;

	if (!store_is_incomplete(state->store) || json_has_failed())
		return;

	json_object *model =
		state->keeps_objects ? model_describe(state->service, false, &ignored) : NULL;

	if (model)
		state_put_sections(state, model, MODEL_SUBSYSTEMS);
	if ((model || !state->keeps_objects) && !json_has_failed())
		store_note_complete(state->store);
	json_object_put(model);
}

static const char *oldest_save(struct state *state)
{
	return lh_entry_k(model_first_entry(store_section(state->store, SAVES)));
}

/* Drops the oldest saves' models. Their ids stay, so that such a file is not taken for an edit. */
static void forget_old_saves(struct state *state)
{
	size_t count = 0, size = 0;

	model_for_each(id, text, store_section(state->store, SAVES)) {
		count += json_object_get_string_len(text) > 0;
		size += json_object_get_string_len(text);
	}
	model_for_each(id, text, store_section(state->store, SAVES)) {
		if (count <= MIN_SAVES || size <= ROOM_FOR_SAVES)
			return;
		count -= json_object_get_string_len(text) > 0;
		size -= json_object_get_string_len(text);
		store_put(state->store, SAVES, id, FORGOTTEN);
	}
}

static bool have_same_subsystems(json_object *left, json_object *right)
{
	return json_object_equal(model_section(left, MODEL_SUBSYSTEMS),
				 model_section(right, MODEL_SUBSYSTEMS));
}

/*
 * Whether `save_id` is that of the loaded file, which was edited. If `model` were stored under that
 * id it would become the file's base, and the edits would be applied again.
 */
static bool is_id_of_edited_file(const struct state *state, const char *save_id, json_object *model)
{
	if (strcmp(save_id, state->loaded_save_id) != 0)
		return false;

	json_object *applied = get_object(state, "applied");
	bool is_edited = !have_same_subsystems(applied, model);

	json_object_put(applied);
	return is_edited;
}

int state_note_save(struct rpc_service *service, char save_id[UUID_STR_LEN], struct error *error)
{
	json_object *model = model_describe(service, true, error);
	struct state *state = service->state;

	if (!model)
		return error->code;

	const char *text = json_object_to_json_string_ext(model, JSON_C_TO_STRING_NOSLASHESCAPE);

	if (!text) {
		json_object_put(model);
		return error_set(error, -ENOMEM, "out of memory; try again later");
	}
	hash_text(text, save_id);
	if (state && state->keeps_objects) {
		if (is_id_of_edited_file(state, save_id, model))
			hash_text(state->loaded_save_id, save_id);

		bool is_known = *(store_get(state->store, SAVES, save_id) ?: FORGOTTEN);

		snprintf(state->new_save_id, sizeof(state->new_save_id), "%s",
			 is_known ? "" : save_id);
		if (!is_known) {
			store_put(state->store, SAVES, save_id, NULL); /* it becomes the newest */
			store_put(state->store, SAVES, save_id, text);
			forget_old_saves(state);
		}
	}
	json_object_put(model);
	return 0;
}

void state_forget_save(struct state *state)
{
	if (!store_get(state->store, SAVES, state->new_save_id))
		return;
	store_put(state->store, SAVES, state->new_save_id, FORGOTTEN);
	log_warning("a save could not be noted in the state directory, so that file will not load "
		    "once it or a subsystem has changed; save again when there is room");
}

json_object *state_find_base(struct state *state, const struct config *config, struct error *error)
{
	const char *saved = store_get(state->store, SAVES, config_save_id(config));

	if (saved && *saved)
		return json_tokener_parse(saved);
	if (!saved || have_same_subsystems(config->model, state->history.stored))
		return json_object_get(state->history.applied);
	error_set(
		error, -ESTALE,
		"%.300s: this save is too old for its edits to be told from what RPC has changed "
		"since, so it might let a removed host back in; start with the last flags or file "
		"and save again, or delete its save_id to have it count as an edit",
		config->path);
	return NULL;
}

int state_begin(struct state *state, const struct config *config, struct error *error)
{
	if (state->keeps_objects) {
		json_object *model = model_describe(state->service, false, error);

		if (!model)
			return error->code;
		state_put_sections(state, model, MODEL_SUBSYSTEMS);
		json_object_put(model);
		store_put_json(state->store, DAEMON, "applied", config->model);
		store_put_json(state->store, DAEMON, "addresses", state->history.addresses);
		snprintf(state->loaded_save_id, sizeof(state->loaded_save_id), "%s",
			 config_save_id(config));
		/* From now on, loading this save or an earlier one counts as an edit. */
		while (store_get(state->store, SAVES, config_save_id(config)))
			store_put(state->store, SAVES, oldest_save(state), NULL);
	}
	store_put_json(state->store, DAEMON, "interfaces", state->history.interfaces);
	forget_history(state);
	return store_begin(state->store, server_loop(state->service->server), error);
}
