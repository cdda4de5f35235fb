/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The state directory, across an upgrade. The successor gets the directory's lock, and the rows
 * from the old daemon's memory, so this works without a directory and on a full disk too. It opens
 * the database after the commit, and writes the rows that the old daemon had not.
 */
#include "daemon/upgrade/inherit.h"
#include "daemon/upgrade/parts.h"

#include <errno.h>

static const struct parcel_member state_members[] = {
	PARCEL_TEXT("directory", struct state, directory.path),
	PARCEL_TEXT("service_directory", struct state, directory.service_path),
	PARCEL_TEXT("why_no_directory", struct state, directory.why_none.text),
	PARCEL_NUMBER("keeps_objects", struct state, keeps_objects),
	PARCEL_TEXT("machine", struct state, machine),
	PARCEL_TEXT("config_file", struct state, config_file),
	PARCEL_TEXT("open_by_default", struct state, open_by_default),
	PARCEL_TEXT("loaded_save_id", struct state, loaded_save_id),
	{0},
};

static struct state *state_of(struct server *server)
{
	return server_service(server)->state;
}

static void put_row(void *parcel, const char *section, const char *name, const char *value)
{
	parcel_begin(parcel, "row");
	parcel_put_text(parcel, "section", section);
	parcel_put_text(parcel, "name", name);
	parcel_put_text(parcel, "value", value);
	parcel_end(parcel);
}

static int get_rows(struct parcel_node *group, struct store *store, bool must_write,
		    struct error *error)
{
	parcel_for_each(row, group, "row") {
		const char *section = parcel_get_text(&row, "section");
		const char *name = parcel_get_text(&row, "name");

		if (!section || !name)
			return error_set(error, -EBADMSG, "a row of the state has no name");
		store_inherit_row(store, section, name, parcel_get_text(&row, "value"), must_write);
	}
	return json_has_failed() ? error_set(error, -ENOMEM, "out of memory") : 0;
}

static int describe(struct server *server, struct parcel *parcel, struct error *error)
{
	struct state *state = state_of(server);

	parcel_put_members(parcel, state_members, state);
	parcel_put_fd(parcel, "lock", state->directory.fd);
	return store_visit_rows(state->store, put_row, parcel, error);
}

int store_inherit(struct parcel_node *inherited, struct state *state, struct error *error)
{
	struct parcel_node group = parcel_get_group(inherited, store_part.name);

	state_init(state);
	parcel_get_members(&group, state_members, state);
	state->directory.fd = parcel_take_fd(&group, "lock");
	state->store = store_open_for_successor(
		*state->directory.path ? state->directory.path : NULL, error);
	return state->store ? get_rows(&group, state->store, false, error) : error->code;
}

static int save(struct server *server, struct parcel *parcel, struct error *error)
{
	struct store *store = state_of(server)->store;

	parcel_put_number(parcel, "is_incomplete", store_is_incomplete(store));
	return store_visit_changed_rows(store, put_row, parcel, error);
}

static void abandon(struct server *server)
{
	store_forget_changed_rows(state_of(server)->store);
}

static int load(struct server *server, struct parcel_node *saved, struct error *error)
{
	struct store *store = state_of(server)->store;

	if (parcel_get_number(saved, "is_incomplete"))
		store_note_incomplete(store);
	return get_rows(saved, store, true, error);
}

static void serve(struct server *server)
{
	store_thaw(state_of(server)->store);
}

const struct upgrade_part store_part = {.name = "store",
					.describe = describe,
					.save = save,
					.abandon = abandon,
					.load = load,
					.serve = serve};
