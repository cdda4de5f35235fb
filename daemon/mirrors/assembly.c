/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/mirrors/assembly.h"

#include "daemon/mirror_set.h"
#include "daemon/mirrors/copy_target.h"
#include "daemon/mirrors/supervisor.h"
#include "daemon/rpc/bdev.h"
#include "daemon/state/identity.h"
#include "daemon/state/pending.h"
#include "daemon/state/volumes.h"
#include "nvme/bdev/core/layout.h"
#include "nvme/support/log.h"

#include <errno.h>
#include <stdio.h>

struct assembly_key assembly_forcing_key(const char *name)
{
	struct assembly_key key;

	snprintf(key.text, sizeof(key.text), "mirror %s", name);
	return key;
}

static struct state *state_of(const struct assembly *assembly)
{
	return assembly->call->service->state;
}

static struct bdev_set *set_of(const struct assembly *assembly)
{
	return server_bdevs(assembly->call->service->server);
}

static json_object *names_of(const struct assembly *assembly)
{
	return json_get(assembly->call->params, "base_bdevs");
}

static struct bdev *find_named(const struct assembly *assembly, size_t index, struct error *error)
{
	return rpc_find_bdev(assembly->call->service, bdev_base_name_at(names_of(assembly), index),
			     error);
}

static void end(struct rpc_call *call, void *state)
{
	struct assembly *assembly = state;
	struct bdev *bdev = assembly->mirror ? mirror_bdev(assembly->mirror) : NULL;
	uuid_t given;

	candidates_release(&assembly->members);
	if (bdev && uuid_parse(json_get_text(call->params, "uuid"), given) == 0 &&
	    assembly->has_given_uuid)
		bdev_assign_uuid(bdev, given);
	if (bdev)
		bdev->uuid_origin = assembly->has_given_uuid ? BDEV_UUID_GIVEN : BDEV_UUID_DERIVED;
	assembly->done(call, bdev, &assembly->error);
}

static void set_uuid(struct assembly *assembly, const uint8_t uuid[16])
{
	uuid_copy(assembly->options.uuid, uuid);
	assembly->options.record_path =
		mirror_records_path(state_of(assembly), uuid, assembly->record_path);
}

/* Opening a mirror that is on record. */

static bool is_unproven(const struct member_record *record)
{
	return record->is_copy || record->membership == MEMBER_JOINING;
}

static void explain_failure(struct assembly *assembly)
{
	const struct error cause = assembly->error;

	if (cause.code == -ESTALE || cause.code == -ENOENT || cause.code == -EBADMSG)
		error_set(&assembly->error, cause.code,
			  "%.400s; bring back a member that is current, or choose one by `nvmfxd "
			  "mirror start %.200s MEMBER`",
			  cause.text, assembly->options.name);
}

/* An adopted copy may be older than its original, so it is used only if nothing else will do. */
static void open_mirror(void *state)
{
	struct assembly *assembly = state;
	struct mirror_options options = assembly->options;
	const struct candidates *members = &assembly->members;
	bool has_any = false;

	candidates_close_stores(&assembly->members);
	for (unsigned i = 0; i < members->count; i++) {
		if (!is_unproven(&assembly->records[i]) || options.forced_member) {
			options.members[i] = members->devices[i];
			has_any = true;
		}
	}
	error_set(&assembly->error, -ESTALE, "no member of mirror %.300s is there", options.name);
	if (has_any)
		assembly->mirror = mirror_open(set_of(assembly), &options, &assembly->error);
	for (unsigned i = 0; i < members->count; i++) {
		if (assembly->mirror || assembly->error.code != -ESTALE || options.members[i] ||
		    !assembly->records[i].is_copy)
			continue;
		options.members[i] = members->devices[i];
		assembly->mirror = mirror_open(set_of(assembly), &options, &assembly->error);
		options.members[i] = NULL;
	}
	if (assembly->mirror)
		assembly->error = (struct error){0};
	else if (!options.forced_member)
		explain_failure(assembly);
}

static bool is_named(const struct assembly *assembly, const struct bdev *device)
{
	struct error ignored;

	for (size_t i = 0; i < json_count(names_of(assembly)); i++)
		if (find_named(assembly, i, &ignored) == device)
			return true;
	return false;
}

static bool is_free(const struct assembly *assembly, struct bdev *device)
{
	struct error ignored;

	return !device->placeholder_for && !device->is_leaving &&
	       bdev_check_unclaimed(device, &ignored) == 0 &&
	       !volumes_has_store(assembly->call->service, device);
}

/* The call may be older than the last change of members, so the whole set is searched. */
static void gather_members(struct assembly *assembly)
{
	struct candidates *members = &assembly->members;
	struct member_record record;

	list_for_each(struct bdev, device, bdev_set_devices(set_of(assembly)), in_set) {
		if (members->count == MIRROR_MAX_MEMBERS || device->claim)
			continue;

		bool is_member =
			mirror_records_find(state_of(assembly), device, &record)
				? member_record_is_listed(&record) &&
					  !uuid_compare(record.mirror, assembly->options.uuid)
				: device->retention != BDEV_KEEPS_DATA &&
					  is_named(assembly, device);

		if (!is_member || !is_free(assembly, device))
			continue;
		assembly->records[members->count] = record;
		members->devices[members->count++] = device;
	}
}

static bool has_left(const struct member_record *record)
{
	return record->membership == MEMBER_LEFT_CURRENT || record->membership == MEMBER_LEFT_STALE;
}

/* A deleted mirror comes back only from its own members, and in its own form. */
static bool find_on_record(const struct assembly *assembly, struct member_record *found)
{
	struct member_record record;
	struct error ignored;
	size_t left_count = 0;

	for (size_t i = 0; i < json_count(names_of(assembly)); i++) {
		const struct bdev *device = find_named(assembly, i, &ignored);

		if (!device || !mirror_records_find(state_of(assembly), device, &record) ||
		    strcmp(record.mirror_name, assembly->options.name) != 0 ||
		    !member_record_is_listed(&record))
			continue;
		if (has_left(&record) && left_count && uuid_compare(found->mirror, record.mirror))
			continue;
		*found = record;
		if (!has_left(&record))
			return true;
		left_count++;
	}
	return left_count == json_count(names_of(assembly)) &&
	       found->has_superblock == assembly->options.has_superblock &&
	       (!assembly->has_given_uuid || !uuid_compare(found->mirror, assembly->options.uuid));
}

/* For a pending mirror whose call names only what has been removed from it since. */
static bool find_by_name(const struct assembly *assembly, struct member_record *found)
{
	if (assembly->call->service->caller)
		return false;
	list_for_each(struct bdev, device, bdev_set_devices(set_of(assembly)), in_set)
		if (is_named(assembly, device) &&
		    mirror_records_find(state_of(assembly), device, found) && !has_left(found) &&
		    strcmp(found->mirror_name, assembly->options.name) == 0 &&
		    mirror_records_has_mirror(state_of(assembly), found->mirror))
			return true;
	return false;
}

static void start_opening(struct assembly *assembly, const struct member_record *record)
{
	if (record->has_superblock != assembly->options.has_superblock) {
		error_set(&assembly->error, -EINVAL, "superblock: mirror %.300s was made %s one",
			  record->mirror_name, record->has_superblock ? "with" : "without");
		end(assembly->call, assembly);
		return;
	}
	set_uuid(assembly, record->mirror);
	if (!assembly->options.forced_member)
		gather_members(assembly);
	candidates_hold(&assembly->members, assembly->options.name);
	rpc_run_in_background(assembly->call, &assembly->background, open_mirror, end);
}

/* Members that are not on record: a new mirror, or one with superblocks from another machine. */

static void create_mirror(void *state)
{
	struct assembly *assembly = state;

	assembly->mirror = mirror_create(set_of(assembly), &assembly->options, &assembly->error);
}

/* A dry run has the identity that the mirror would have, and nothing has been written yet. */
static int check_identity(struct assembly *assembly)
{
	struct state *state = state_of(assembly);
	struct mirror_options options = assembly->options;

	options.is_dry_run = true;

	struct mirror *mirror = mirror_create(set_of(assembly), &options, &assembly->error);

	if (!mirror)
		return assembly->error.code;

	struct bdev *bdev = mirror_bdev(mirror);
	bool is_pending = pending_of_attempt(state, assembly->call->params);
	int result = 0;

	bdev->uuid_origin = assembly->has_given_uuid ? BDEV_UUID_GIVEN : BDEV_UUID_DERIVED;
	if (!is_pending && (bdev_set_find_by_uuid(set_of(assembly), bdev->uuid) ||
			    bdev_set_find(set_of(assembly), bdev->name)))
		result = error_set(&assembly->error, -EEXIST,
				   "%.300s: another bdev has its name or UUID; choose another",
				   bdev->name);
	else if (mirror_records_has_mirror(state, options.uuid))
		result = error_set(&assembly->error, -EEXIST,
				   "uuid: is that of a mirror with other members; leave it out");
	else if (state && bdev->retention == BDEV_KEEPS_DATA)
		result = identity_assign(state, assembly->call->params, bdev, is_pending,
					 &assembly->error);
	bdev_close(bdev);
	return result;
}

/*
 * Whether all have the label of one mirror, which can be believed. A host can write a label to
 * its own namespace, and with it claim the UUID of another tenant's mirror.
 */
static bool has_trusted_labels(const struct assembly *assembly)
{
	const struct mirror_label *first = assembly->labels;

	if (!assembly->options.has_superblock || uuid_is_null(first->uuid) ||
	    mirror_records_has_mirror(state_of(assembly), first->uuid))
		return false;
	for (unsigned i = 0; i < assembly->members.count; i++) {
		const struct bdev *device = assembly->members.devices[i];

		if (!assembly->labels[i].is_present ||
		    uuid_compare(assembly->labels[i].uuid, first->uuid) != 0)
			return false;
		if (!assembly->options.forced_member &&
		    (assembly->records[i].membership || volumes_is_foreign(device) ||
		     volume_records_is_written(state_of(assembly), device)))
			return false;
	}
	return true;
}

static void choose_by_content(struct rpc_call *call, void *state)
{
	struct assembly *assembly = state;
	uuid_t uuid;

	if (!assembly->error.code && has_trusted_labels(assembly)) {
		set_uuid(assembly, assembly->labels->uuid);
		rpc_run_in_background(call, &assembly->background, open_mirror, end);
		return;
	}
	if (!assembly->error.code && assembly->options.forced_member)
		error_set(&assembly->error, -ENOENT,
			  "bdev %.300s is no member of that mirror, by its superblock or by the "
			  "state directory",
			  assembly->options.forced_member->name);
	if (!assembly->error.code)
		assembly->error = assembly->refusal;
	uuid_copy(uuid, assembly->options.uuid);
	if (!assembly->has_given_uuid)
		uuid_generate_random(uuid);
	set_uuid(assembly, uuid);
	memcpy(assembly->options.members, assembly->members.devices,
	       sizeof(assembly->options.members));
	assembly->is_new = true;
	if (assembly->error.code || check_identity(assembly) < 0)
		end(call, assembly);
	else
		rpc_run_in_background(call, &assembly->background, create_mirror, end);
}

static int inspect_member(struct assembly *assembly, unsigned index, struct error *error)
{
	struct bdev *device = assembly->members.devices[index];
	bool is_source = index == 0 && !assembly->options.has_superblock;
	struct error content;

	if (copy_target_check_content(set_of(assembly), device, true, error) < 0 ||
	    mirror_read_label(set_of(assembly), device, &assembly->labels[index], error) < 0)
		return error->code;
	if (copy_target_check_content(set_of(assembly), device, false, &content) == 0)
		return 0;
	if (content.code != -EEXIST) {
		*error = content;
		return content.code;
	}
	/* Until it is filled, a member that holds something else must never be read. */
	assembly->options.keeps_first = true;
	if (assembly->labels[index].is_present)
		error_set(&content, -EEXIST,
			  "bdev %.300s has a mirror's superblock, which hosts may have written or "
			  "the others lack; give " COPY_TARGET_FORCE
			  " to overwrite it, or see `nvmfxd mirror start --help`",
			  device->name);
	if ((!is_source || assembly->labels[index].is_present) && !assembly->overwrites[index] &&
	    !assembly->refusal.code)
		assembly->refusal = content;
	return 0;
}

static void inspect_members(void *state)
{
	struct assembly *assembly = state;

	candidates_close_stores(&assembly->members);
	for (unsigned i = 0; i < assembly->members.count; i++)
		if (inspect_member(assembly, i, &assembly->error) < 0)
			return;
}

static int take_named(struct assembly *assembly, unsigned index, struct error *error)
{
	struct candidates *members = &assembly->members;
	struct bdev *device = find_named(assembly, index, error);
	struct member_record *record = &assembly->records[index];
	bool is_forced = json_get_flag(assembly->call->params, COPY_TARGET_FORCE);

	if (!device)
		return error->code;
	for (unsigned i = 0; i < index; i++)
		if (members->devices[i] == device)
			return error_set(error, -EPERM, "bdev %.300s is named twice; name it once",
					 device->name);
	members->devices[members->count++] = device;
	mirror_records_find(state_of(assembly), device, record);
	/* An old copy of what the first holds is worth nothing. */
	assembly->overwrites[index] =
		is_forced || (index && !assembly->options.has_superblock &&
			      assembly->records->membership == MEMBER_LEFT_CURRENT &&
			      record->membership && record->membership != MEMBER_DIVERGED &&
			      !uuid_compare(record->mirror, assembly->records->mirror));
	if (candidate_check(members->service, device, 0, members->devices[0]->block_size, is_forced,
			    error) < 0)
		return error->code;
	if (index || assembly->options.has_superblock)
		return 0;
	assembly->options.keeps_first = record->membership || volumes_is_foreign(device) ||
					volume_records_is_written(state_of(assembly), device);
	return mirror_records_check_use(state_of(assembly), device, error);
}

static int take_all_named(struct assembly *assembly, struct error *error)
{
	size_t count = json_count(names_of(assembly));

	if (count < MIRROR_MIN_MEMBERS && assembly->call->service->caller)
		return error_set(error, -EINVAL, "base_bdevs: a new mirror needs %d members",
				 MIRROR_MIN_MEMBERS);
	for (unsigned i = 0; i < count; i++)
		if (take_named(assembly, i, error) < 0)
			return error->code;
	return 0;
}

static void start_inspecting(struct assembly *assembly)
{
	candidates_hold(&assembly->members, assembly->options.name);
	rpc_run_in_background(assembly->call, &assembly->background, inspect_members,
			      choose_by_content);
}

static void start_from(struct assembly *assembly, const char *name)
{
	struct bdev *device = rpc_find_bdev(assembly->call->service, name, &assembly->error);
	struct member_record record;

	if (device && !is_free(assembly, device))
		error_set(&assembly->error, -EBUSY, "bdev %.300s is pending or in use", name);
	if (assembly->error.code) {
		end(assembly->call, assembly);
		return;
	}
	assembly->options.forced_member = device;
	assembly->members.devices[assembly->members.count++] = device;
	if (mirror_records_find(state_of(assembly), device, &record) &&
	    strcmp(record.mirror_name, assembly->options.name) == 0)
		start_opening(assembly, &record);
	else
		start_inspecting(assembly);
}

void assembly_start(struct assembly *assembly, struct rpc_call *call,
		    const struct bdev_options *options, assembly_done_t *done)
{
	const struct state *state = call->service->state;
	json_object *forced =
		state ? json_get(state->decisions, assembly_forcing_key(options->name).text) : NULL;
	struct member_record record = {0};

	*assembly = (struct assembly){.call = call,
				      .done = done,
				      .members.service = call->service,
				      .options = mirror_options_of(options),
				      .has_given_uuid = !uuid_is_null(options->uuid)};
	assembly->options.max_rate = server_mirrors(call->service->server)->max_rate_mib * MIB;
	if (forced)
		start_from(assembly, json_object_get_string(forced));
	else if (find_on_record(assembly, &record) || find_by_name(assembly, &record))
		start_opening(assembly, &record);
	else if (take_all_named(assembly, &assembly->error) < 0)
		end(call, assembly);
	else
		start_inspecting(assembly);
}

static void log_absences(const struct assembly *assembly)
{
	const char *name = assembly->options.name;
	struct member_record record;
	struct mirror_info info;
	struct error ignored;

	mirror_get_info(assembly->mirror, &info);
	for (unsigned slot = 0; slot < MIRROR_MAX_MEMBERS; slot++)
		if (info.members[slot].state == MIRROR_MISSING)
			log_warning("mirror %s: starts without its member %s", name,
				    info.members[slot].name);
	for (size_t i = 0; i < json_count(names_of(assembly)); i++) {
		const struct bdev *device = find_named(assembly, i, &ignored);

		if (device && !assembly->is_new &&
		    (!mirror_records_find(state_of(assembly), device, &record) ||
		     !member_record_is_listed(&record) ||
		     uuid_compare(record.mirror, info.uuid) != 0))
			log_warning("mirror %s: bdev %s is not among its members, so naming it has "
				    "no effect; `nvmfxd mirror add` makes it one",
				    name, device->name);
	}
}

void assembly_finish(struct assembly *assembly)
{
	struct mirror_set *mirrors = server_mirrors(assembly->call->service->server);

	mirror_records_update(state_of(assembly), assembly->mirror);
	if (assembly->options.forced_member) {
		mirror_records_note_forced(state_of(assembly), assembly->mirror);
		log_warning("mirror %s: is served from %s alone, as the operator has chosen",
			    assembly->options.name, assembly->options.forced_member->name);
	}
	log_absences(assembly);
	if (assembly->is_new && state_of(assembly))
		supervisor_copy_once_stored(mirrors, assembly->mirror);
	else
		mirror_start_copying(assembly->mirror);
	supervisor_wake(mirrors);
}
