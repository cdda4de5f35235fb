/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/state/identity.h"

#include "daemon/rpc/describe.h"
#include "daemon/state/erasures.h"
#include "daemon/state/stacks.h"
#include "daemon/state/volume_records.h"
#include "nvme/bdev/core/stack.h"
#include "nvme/bdev/placeholder/placeholder.h"
#include "nvme/support/log.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

/* The store's sections, beside IDENTITIES. */
#define SOURCES "sources" /* by path or address: {bdev_number_in_call(): UUID} */
#define ALIASES "aliases" /* by an identifier that a namespace was given: its device's UUID */

struct uuid_text {
	char text[UUID_STR_LEN];
};

struct nsid_text {
	char text[sizeof("4294967295")];
};

static struct uuid_text uuid_text(const uint8_t uuid[16])
{
	struct uuid_text result;

	uuid_unparse_lower(uuid, result.text);
	return result;
}

static struct nsid_text nsid_text(uint32_t nsid)
{
	struct nsid_text result;

	snprintf(result.text, sizeof(result.text), "%u", nsid);
	return result;
}

static json_object *get_record(const struct state *state, const char *uuid)
{
	return store_get_json(state->store, IDENTITIES, uuid);
}

json_object *identity_list(const struct state *state, json_object *params)
{
	return store_get_json(state->store, SOURCES, model_source_of(params).text);
}

void identity_find_storage(const struct state *state, json_object *params,
			   char storage_id[BDEV_STORAGE_ID_SIZE])
{
	json_object *list = identity_list(state, params);

	*storage_id = '\0';
	model_for_each(nsid, uuid, list) {
		json_object *record = get_record(state, json_object_get_string(uuid));

		if (record && !json_get_flag(record, "released"))
			snprintf(storage_id, BDEV_STORAGE_ID_SIZE, "%s",
				 json_get_text(record, "storage"));
		json_object_put(record);
	}
	json_object_put(list);
}

/* The UUID that was last at the call's path or address. Empty if there has been none. */
static struct uuid_text last_uuid_at(const struct state *state, json_object *params, uint32_t nsid)
{
	json_object *list = identity_list(state, params);
	struct uuid_text uuid;

	snprintf(uuid.text, sizeof(uuid.text), "%s", json_get_text(list, nsid_text(nsid).text));
	json_object_put(list);
	return uuid;
}

enum identity_decision identity_decision(const struct state *state, json_object *params)
{
	return json_get_number(state->decisions, model_name_of(params).text);
}

static bool is_for(json_object *record, const struct bdev *bdev)
{
	return strcmp(json_get_text(record, "storage"), bdev->storage_id) == 0;
}

static bool belongs_to(const struct state *state, const char *uuid, const struct bdev *bdev)
{
	json_object *record = get_record(state, uuid);
	bool belongs = record && is_for(record, bdev);

	json_object_put(record);
	return belongs;
}

static bool has_mark(const struct state *state, const char *uuid, const char *mark)
{
	json_object *record = get_record(state, uuid);
	bool is_marked = json_get_flag(record, mark);

	json_object_put(record);
	return is_marked;
}

static void set_mark(struct state *state, const char *uuid, const char *mark)
{
	json_object *record = get_record(state, uuid);

	if (!record)
		return;
	json_set_flag(record, mark, true);
	store_put_json(state->store, IDENTITIES, uuid, record);
	json_object_put(record);
}

static const struct bdev *find_user(const struct state *state, const char *text)
{
	uuid_t uuid;

	return uuid_parse(text, uuid) == 0
		       ? bdev_set_find_by_uuid(server_bdevs(state->service->server), uuid)
		       : NULL;
}

static bool is_in_use_by_another(const struct state *state, const char *uuid,
				 const struct bdev *bdev)
{
	const struct bdev *user = find_user(state, uuid);

	return user && strcmp(user->name, bdev->name) != 0;
}

static void read_hex(json_object *record, const char *name, uint8_t *bytes, size_t count)
{
	const struct rpc_param param = {name, .size = count};
	struct rpc_identifier identifier = {0};
	struct error ignored;

	rpc_decode_hex(&param, json_get(record, name), &identifier, &ignored);
	memcpy(bytes, identifier.bytes, count);
}

/*
 * Gives the device this UUID, with its recorded NGUID and EUI-64. `uuid_origin` stays as it is, as
 * only a UUID in a call counts as given.
 */
static void take_identity(const struct state *state, struct bdev *bdev, const char *text)
{
	enum bdev_uuid_origin origin = bdev->uuid_origin;
	json_object *record = get_record(state, text);
	uuid_t uuid;

	uuid_parse(text, uuid);
	bdev_assign_uuid(bdev, uuid);
	bdev->uuid_origin = origin;
	if (record) {
		read_hex(record, "nguid", bdev->nguid, sizeof(bdev->nguid));
		read_hex(record, "eui64", bdev->eui64, sizeof(bdev->eui64));
		bdev->instance = json_get_number(record, "instance");
	}
	json_object_put(record);
}

/*
 * Gives the device a UUID other than `old`: its own if that is free, or the one that it had here
 * before, or else a random one.
 */
static void renew(const struct state *state, struct bdev *bdev, const char *old,
		  json_object *record)
{
	const struct uuid_text own = uuid_text(bdev->uuid);
	const char *earlier = json_get_text(record, "earlier");
	uuid_t random;

	if (bdev->uuid_origin == BDEV_UUID_GIVEN)
		bdev->uuid_origin = BDEV_UUID_DERIVED;
	if (strcmp(own.text, old) != 0 && !is_in_use_by_another(state, own.text, bdev) &&
	    (!store_get(state->store, IDENTITIES, own.text) || belongs_to(state, own.text, bdev)))
		return;
	if (belongs_to(state, earlier, bdev) && !is_in_use_by_another(state, earlier, bdev)) {
		take_identity(state, bdev, earlier);
		return;
	}
	uuid_generate_random(random);
	take_identity(state, bdev, uuid_text(random).text);
}

static bool is_from_another_machine(const struct state *state, json_object *record)
{
	const char *machine = json_get_text(record, "machine");

	return *machine && *state->machine && strcmp(machine, state->machine) != 0;
}

static int refuse_mismatch(const struct bdev *bdev, const char *reason, const char *host,
			   struct error *error)
{
	return error_set(error, -ESTALE,
			 "%.200s: is not the storage that had this identity, %s%.230s; put that "
			 "back, or run `nvmfxd adopt %s` if this is a copy of it, or add "
			 "--new-identity if not",
			 bdev->source, reason, host, bdev->name);
}

/* The device was expected to have `uuid`, but the `record` of that names other storage. */
static int handle_mismatch(struct state *state, struct bdev *bdev, const char *uuid,
			   json_object *record, bool must_match, struct error *error)
{
	bool is_given = bdev->uuid_origin == BDEV_UUID_GIVEN;
	bool is_released = json_get_flag(record, "released");
	uuid_t bytes;

	if (is_given && is_released)
		return 0;
	uuid_parse(uuid, bytes);

	const char *host = target_find_host_of_device(server_target(state->service->server), bytes);

	if (is_given || (!is_released && json_get_flag(record, "named")))
		return refuse_mismatch(bdev, "which was named", "", error);
	if (!is_released && json_get_flag(record, "base"))
		return refuse_mismatch(bdev, "on which other bdevs have lain", "", error);
	/* Hosts know its volumes, whose identifiers an older copy would have too. */
	if (!is_released && volume_records_has_trusted_store(state, uuid))
		return refuse_mismatch(bdev, "which held a volume store", "", error);
	if (!is_released && host)
		return refuse_mismatch(bdev, "and a host may come back for it: ", host, error);
	if (must_match)
		return refuse_mismatch(bdev, "which is pending", "", error);
	renew(state, bdev, uuid, record);
	log_at(is_released ? LOG_LEVEL_INFO : LOG_LEVEL_WARNING,
	       "%s: is not the storage that was there before, so it has a new identity; if it is a "
	       "copy, `nvmfxd adopt %s` gives it the old one",
	       bdev->source, bdev->name);
	return 0;
}

/* A file or a script may go on naming a UUID that nvmfx_adopt has replaced. */
static bool names_replaced_uuid(const struct state *state, const struct bdev *bdev,
				const char *last)
{
	const struct uuid_text given = uuid_text(bdev->uuid);

	if (strcmp(given.text, last) == 0 || !has_mark(state, given.text, "replaced") ||
	    has_mark(state, given.text, "released") || !belongs_to(state, last, bdev) ||
	    belongs_to(state, given.text, bdev))
		return false;
	log_warning(
		"%s: has had a new identity since the UUID %s was named, so that has no effect; "
		"remove it",
		bdev->source, given.text);
	return true;
}

static bool has_same_hex(json_object *record, const char *name, const uint8_t *bytes, size_t count)
{
	static const uint8_t zeros[NVME_NIDT_NGUID_LEN];
	uint8_t recorded[NVME_NIDT_NGUID_LEN];

	read_hex(record, name, recorded, count);
	return memcmp(bytes, zeros, count) != 0 && memcmp(bytes, recorded, count) == 0;
}

/* Whether other storage, present or not, has had the drive's UUID, NGUID or EUI-64. */
static bool shares_an_identifier(const struct state *state, const struct bdev *bdev)
{
	json_object *records = store_section(state->store, IDENTITIES);
	const struct uuid_text own = uuid_text(bdev->uuid);
	bool is_shared = false;

	model_for_each(uuid, text, records) {
		json_object *record = get_record(state, uuid);

		is_shared |= !is_for(record, bdev) &&
			     (strcmp(uuid, own.text) == 0 ||
			      has_same_hex(record, "nguid", bdev->nguid, sizeof(bdev->nguid)) ||
			      has_same_hex(record, "eui64", bdev->eui64, sizeof(bdev->eui64)));
		json_object_put(record);
	}
	return is_shared;
}

/* A drive keeps the identifiers that it has served with. It starts with its own only if unique. */
static void vet_drive_identifiers(const struct state *state, struct bdev *bdev, const char *last)
{
	if (uuid_is_null(bdev->fallback_uuid) || belongs_to(state, last, bdev) ||
	    belongs_to(state, uuid_text(bdev->uuid).text, bdev))
		return;
	if (belongs_to(state, uuid_text(bdev->fallback_uuid).text, bdev)) {
		bdev_use_fallback_uuid(bdev);
	} else if (bdev->has_bogus_identifiers || shares_an_identifier(state, bdev)) {
		bdev_use_fallback_uuid(bdev);
		log_info("%s: the identifiers of namespace %u are not unique, so it gets the UUID "
			 "%s",
			 bdev->source, bdev->drive_nsid, uuid_text(bdev->uuid).text);
	}
}

int identity_assign(struct state *state, json_object *params, struct bdev *bdev, bool must_match,
		    struct error *error)
{
	const struct uuid_text last = last_uuid_at(state, params, bdev_number_in_call(bdev));
	enum identity_decision decision =
		identity_decision(state, params) ?: json_get_number(state->decisions, bdev->name);

	erasures_apply(state->store, bdev);
	vet_drive_identifiers(state, bdev, last.text);
	if (bdev->uuid_origin == BDEV_UUID_GIVEN && names_replaced_uuid(state, bdev, last.text))
		bdev->uuid_origin = BDEV_UUID_DERIVED;

	bool is_given = bdev->uuid_origin == BDEV_UUID_GIVEN;
	const struct uuid_text expected = is_given || !*last.text ? uuid_text(bdev->uuid) : last;
	json_object *record = get_record(state, expected.text);
	int result = 0;

	if (!record)
		return 0;
	if (decision == DECISION_ADOPT_EARLIER && json_get(record, "earlier")) {
		take_identity(state, bdev, json_get_text(record, "earlier"));
	} else if (bdev->uuid_origin == BDEV_UUID_DERIVED && !must_match &&
		   !json_get_flag(record, "named") && is_from_another_machine(state, record)) {
		renew(state, bdev, expected.text, record);
		log_warning("%s: has a new identity, as /etc/machine-id has changed; if this is no "
			    "clone, `nvmfxd adopt %s` gives it the old one",
			    bdev->source, bdev->name);
	} else if (is_for(record, bdev) || decision == DECISION_ADOPT) {
		take_identity(state, bdev, expected.text);
	} else if (decision == DECISION_RENEW) {
		renew(state, bdev, expected.text, record);
	} else if (!must_match && erasures_came_after(json_get_text(record, "storage"), bdev)) {
		renew(state, bdev, expected.text, record);
		log_info("bdev %s has been erased, so it has the new UUID %s", bdev->name,
			 uuid_text(bdev->uuid).text);
	} else {
		result = handle_mismatch(state, bdev, expected.text, record, must_match, error);
	}
	json_object_put(record);
	return result;
}

void identity_remember_bases(struct state *state, const struct bdev *bdev)
{
	for (unsigned i = 0; i < bdev->stack->base_count; i++)
		set_mark(state, uuid_text(bdev->stack->bases[i]->uuid).text, "base");
}

void identity_remember(struct state *state, json_object *params, const struct bdev *bdev)
{
	const struct uuid_text uuid = uuid_text(bdev->uuid);
	const struct uuid_text last = last_uuid_at(state, params, bdev_number_in_call(bdev));
	json_object *record = get_record(state, uuid.text) ?: json_object_new_object();
	json_object *list = identity_list(state, params) ?: json_object_new_object();

	if (json_get_flag(record, "released")) {
		json_object_object_del(record, "named");
		json_object_object_del(record, "base");
	}
	json_object_object_del(record, "released");
	json_object_object_del(record, "replaced");
	json_set_text(record, "storage", bdev->storage_id);
	json_set_text(record, "machine", state->machine);
	json_set(record, "nguid", rpc_new_hex(bdev->nguid, sizeof(bdev->nguid)));
	json_set(record, "eui64", rpc_new_hex(bdev->eui64, sizeof(bdev->eui64)));
	if (bdev->instance)
		json_set_number(record, "instance", bdev->instance);
	json_set_number(record, "num_blocks", bdev->block_count);
	json_set_number(record, "block_size", bdev->block_size);
	json_set_number(record, "physical_block_size", bdev->physical_block_size);
	if (bdev->stack) {
		json_set_flag(record, "readonly", bdev->is_read_only);
		json_set_flag(record, "nvmfx_shared", bdev->is_shared);
		identity_remember_bases(state, bdev);
	}
	if (bdev->uuid_origin == BDEV_UUID_GIVEN) {
		json_set_flag(record, "named", true);
	} else if (*last.text && strcmp(last.text, uuid.text) != 0) {
		if (identity_decision(state, params) != DECISION_ADOPT_EARLIER)
			json_set_text(record, "earlier", last.text);
		set_mark(state, last.text, "replaced");
	}
	store_put_json(state->store, IDENTITIES, uuid.text, record);
	json_set_text(list, nsid_text(bdev_number_in_call(bdev)).text, uuid.text);
	store_put_json(state->store, SOURCES, model_source_of(params).text, list);
	json_object_put(list);
	json_object_put(record);
}

/* NOLINTNEXTLINE(misc-no-recursion): no deeper than BDEV_MAX_LEVEL. */
void identity_remember_size(struct state *state, const struct bdev *bdev)
{
	const struct bdev_stack *above = bdev_stack_above(bdev);
	json_object *record = get_record(state, uuid_text(bdev->uuid).text);

	if (above && above->follows_base_size)
		list_for_each(struct bdev, upper, &above->devices, in_stack)
			identity_remember_size(state, upper);
	if (!record)
		return;
	json_set_number(record, "num_blocks", bdev->block_count);
	store_put_json(state->store, IDENTITIES, uuid_text(bdev->uuid).text, record);
	json_object_put(record);
}

void identity_release(struct state *state, const char *uuid)
{
	set_mark(state, uuid, "released");
}

bool identity_has_served(const struct state *state, json_object *params, const struct bdev *bdev)
{
	return belongs_to(state, uuid_text(bdev->uuid).text, bdev) ||
	       belongs_to(state, last_uuid_at(state, params, bdev_number_in_call(bdev)).text, bdev);
}

bool identity_has_earlier(const struct state *state, const struct bdev *bdev)
{
	json_object *record = get_record(state, uuid_text(bdev->uuid).text);
	bool has_earlier = json_get(record, "earlier") &&
			   !is_in_use_by_another(state, json_get_text(record, "earlier"), bdev);

	json_object_put(record);
	return has_earlier;
}

struct bdev *identity_open_placeholder(const struct state *state, const struct bdev_kind *kind,
				       json_object *params, uint32_t number_in_call,
				       struct error *error)
{
	uint32_t drive_nsid = kind->controller ? number_in_call : 0;
	const struct model_source source = model_source_of(params);
	const struct uuid_text last = last_uuid_at(state, params, number_in_call);
	struct uuid_text expected = last;
	uint8_t nguid[16], eui64[8];
	char name[BDEV_NAME_SIZE];
	uuid_t given;
	bool is_given = uuid_parse(json_get_text(params, "uuid"), given) == 0 &&
			!uuid_is_null(given) &&
			store_get(state->store, IDENTITIES, uuid_text(given).text) &&
			!(*last.text && has_mark(state, uuid_text(given).text, "replaced"));

	if (is_given)
		expected = uuid_text(given);

	json_object *record = get_record(state, expected.text);

	if (!record) {
		error_set(error, -ENOENT, "%.300s has not served before", source.text);
		return NULL;
	}
	snprintf(name, sizeof(name), "%s%s%s", json_get_text(params, "name"), drive_nsid ? "n" : "",
		 drive_nsid ? nsid_text(drive_nsid).text : "");
	if (kind->open_parts)
		bdev_part_name(name, bdev_part_prefix(params), number_in_call - 1);

	const json_object *access = kind->lies_on_bdevs ? record : params;

	struct bdev_options options = {
		.name = name,
		.source = source.text,
		.block_count = json_get_number(record, "num_blocks"),
		.block_size = json_get_number(record, "block_size"),
		.physical_block_size = json_get_number(record, "physical_block_size"),
		.is_read_only = json_get_flag(access, "readonly"),
		.is_shared = json_get_flag(access, "nvmfx_shared"),
	};

	uuid_parse(expected.text, options.uuid);
	read_hex(record, "nguid", nguid, sizeof(nguid));
	read_hex(record, "eui64", eui64, sizeof(eui64));

	struct bdev *bdev = bdev_open_placeholder(kind, &options, nguid, eui64, error);

	if (bdev) {
		bdev->drive_nsid = drive_nsid;
		bdev->instance = json_get_number(record, "instance");
		bdev->uuid_origin = is_given ? BDEV_UUID_GIVEN : BDEV_UUID_DERIVED;
	}
	json_object_put(record);
	return bdev;
}

/* Namespaces. */

json_object *identity_name_identifiers(const uint8_t *uuid, const uint8_t *nguid,
				       const uint8_t *eui64)
{
	static const uint8_t zeros[16];
	json_object *keys = json_object_new_array();

	if (uuid && !uuid_is_null(uuid))
		json_append(keys, rpc_new_uuid(uuid));
	if (nguid && memcmp(nguid, zeros, NVME_NIDT_NGUID_LEN) != 0)
		json_append(keys, rpc_new_hex(nguid, NVME_NIDT_NGUID_LEN));
	if (eui64 && memcmp(eui64, zeros, NVME_NIDT_EUI64_LEN) != 0)
		json_append(keys, rpc_new_hex(eui64, NVME_NIDT_EUI64_LEN));
	return keys;
}

static bool is_for_other_storage(const struct state *state, const char *identifier,
				 const struct bdev *bdev)
{
	const char *alias = store_get(state->store, ALIASES, identifier);
	const char *owner = alias ?: identifier;
	const struct bdev *user = find_user(state, owner);

	/*
	 * If the owner is exported, the target refuses the duplicate itself. If it is open and not
	 * exported, its own UUID may be given to another namespace.
	 */
	if (user && (user->claim || !alias))
		return false;
	return store_get(state->store, IDENTITIES, owner) && !belongs_to(state, owner, bdev) &&
	       strcmp(owner, uuid_text(bdev->uuid).text) != 0 &&
	       !has_mark(state, owner, "released");
}

int identity_check_namespace(const struct state *state,
			     const struct target_namespace_options *options, struct error *error)
{
	json_object *keys =
		identity_name_identifiers(options->uuid, options->nguid, options->eui64);
	int result = stacks_check_base_is_free(state, options->bdev, error);

	for (size_t i = 0; state && i < json_count(keys); i++) {
		const char *key = json_object_get_string(json_at(keys, i));

		if (is_for_other_storage(state, key, options->bdev))
			result = error_set(
				error, -ESTALE,
				"%s: the identifier %s belongs to other storage, for which hosts "
				"would take this; give it another, or, for a copy, first remove "
				"the original with nvmf_subsystem_remove_ns",
				options->bdev->name, key);
	}
	json_object_put(keys);
	return result;
}

void identity_give_identifiers(struct state *state, json_object *identifiers,
			       const struct bdev *bdev)
{
	const struct uuid_text owner = uuid_text(bdev->uuid);

	for (size_t i = 0; i < json_count(identifiers); i++)
		store_put(state->store, ALIASES, json_object_get_string(json_at(identifiers, i)),
			  owner.text);
	if (json_count(identifiers))
		set_mark(state, owner.text, "named");
}

void identity_remember_namespace(struct state *state,
				 const struct target_namespace_options *options)
{
	const struct uuid_text owner = uuid_text(options->bdev->uuid);

	if (!state || !store_get(state->store, IDENTITIES, owner.text))
		return;

	json_object *keys =
		identity_name_identifiers(options->uuid, options->nguid, options->eui64);

	identity_give_identifiers(state, keys, options->bdev);
	json_object_put(keys);
}

void identity_list_identifiers(const struct target_namespace *namespace, json_object *identifiers)
{
	json_object *keys =
		identity_name_identifiers(namespace->uuid, namespace->nguid, namespace->eui64);

	for (size_t i = 0; i < json_count(keys); i++)
		json_append(identifiers, json_object_get(json_at(keys, i)));
	json_object_put(keys);
}

void identity_release_identifiers(struct state *state, json_object *identifiers)
{
	for (size_t i = 0; i < json_count(identifiers); i++)
		store_put(state->store, ALIASES, json_object_get_string(json_at(identifiers, i)),
			  NULL);
}
