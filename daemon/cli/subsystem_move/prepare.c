/* SPDX-License-Identifier: BSD-3-Clause */
/* Gives the destination what the source has, and links the two. */
#include "daemon/cli/subsystem_move/move.h"
#include "daemon/cli/verbs/device.h"
#include "daemon/cli/verbs/parts.h"
#include "daemon/config/keys.h"
#include "daemon/config/listeners.h"
#include "daemon/config/save.h"
#include "daemon/mirrors/copy_target.h"
#include "daemon/rpc/describe.h"
#include "nvme/tls/interchange.h"

#include <errno.h>
#include <openssl/evp.h>
#include <stdio.h>
#include <string.h>

/* A subsystem that the destination is to have: the one that moves, or the private one. */
struct wanted_subsystem {
	const char *nqn;
	json_object *definition; /* see daemon/subsystem_move/definition.h */
	json_object *listeners;	 /* an array of addresses */
	const char *tls;
	uint16_t min_cntlid, max_cntlid;
};

/* A deep copy of `members`, which may be NULL, with the NQN added. */
static json_object *add_call_with(json_object *calls, const char *method, const char *nqn,
				  json_object *members)
{
	return save_add_call(calls, method,
			     members ? model_call_params(nqn, members) : move_params_for(nqn));
}

/* Storage. */

/* Sets `*bdev` to what bdev_get_bdevs says of it, or to NULL if there is none. */
static int find_bdev(struct move_side *side, const char *name, json_object **bdev,
		     struct error *error)
{
	json_object *params = json_object_new_object(), *list = NULL;

	json_set_text(params, "name", name);

	int result = move_call(side, "bdev_get_bdevs", params, &list, error);

	*bdev = json_object_get(json_at(list, 0));
	json_object_put(list);
	return result == -ENODEV ? 0 : result;
}

static int take_storage(struct move_command *move, const char *nsid, json_object *entry,
			struct error *error)
{
	static const char *const identifiers[] = {"uuid", "nguid", "eui64"};
	json_object *params = move_params(move), *namespace = json_get(entry, "params");
	json_object *list = json_set(params, "identifiers", json_object_new_array());
	json_object *promises = json_get(json_get(move->source.subsystem, "promises"), nsid);
	uint64_t block_size = json_get_number(entry, "block_size");

	for (size_t i = 0; i < ARRAY_SIZE(identifiers); i++)
		json_append(list, json_object_get(json_get(namespace, identifiers[i])));
	json_set_number(params, "nsid", json_get_number(namespace, "nsid"));
	json_set_text(params, "bdev_name", json_get_text(entry, "bdev"));
	json_set_number(params, "size", json_get_number(entry, "num_blocks") * block_size);
	json_set_number(params, "block_size", block_size);
	if (!move->allows_plain_text)
		json_set_flag(params, "encrypted", json_get_flag(promises, "encrypted"));
	if (!move->allows_torn_writes)
		json_set_number(params, "physical_block_size",
				json_get_number(promises, "physical_block_size"));
	json_set_flag(params, COPY_TARGET_FORCE, move->source.verb.force);
	if (move_call(&move->destination, "nvmfx_subsystem_move_take_storage", params, NULL,
		      error) == 0)
		return 0;
	verb_name_option(error);
	return error->code;
}

/* Notes in the plan's entry how many blocks the device has. */
static int prepare_storage(struct move_command *move, const char *nsid, json_object *entry,
			   struct error *error)
{
	struct move_side *far = &move->destination;
	json_object *open = json_get(entry, "open"), *bdev = NULL;
	const char *name = json_get_text(entry, "bdev");
	const char *taken = json_get_text(json_get(far->record, "storage"), nsid);
	int result = find_bdev(far, name, &bdev, error);

	if (result == 0 && !bdev && open)
		result = move_change(move, far, json_get_text(open, "method"),
				     json_object_get(json_get(open, "params")), error)
				 ?: find_bdev(far, name, &bdev, error);
	if (result == 0 && !*taken)
		result = take_storage(move, nsid, entry, error);
	else if (result == 0 && strcmp(json_get_text(bdev, "uuid"), taken) != 0)
		result = error_set(error, -ESTALE,
				   "bdev %.300s at the destination is missing, or is not what the "
				   "copy went to; put that back",
				   name);
	json_set_number(entry, "available_blocks", json_get_number(bdev, "num_blocks"));
	json_object_put(bdev);
	if (result < 0 && json_get(entry, "spec"))
		return error_prefix(error, "--storage %.300s", json_get_text(entry, "spec"));
	return result;
}

/* Keys. */

/* The daemon gives it a file and the name that the definitions have. */
static int add_key(struct move_command *move, struct move_side *side, const char *name,
		   struct error *error)
{
	json_object *reply = NULL, *params = move_params(move);
	uint8_t text[INTERCHANGE_TEXT_SIZE] = {0};

	json_set_text(params, "name", name);
	if (move_call(&move->source, "nvmfx_subsystem_move_export_key", params, &reply, error) < 0)
		return error->code;

	const char *encoded = json_get_text(reply, "key");
	size_t length = strlen(encoded);
	bool is_valid = length && (length + 3) / 4 * 3 < sizeof(text) &&
			EVP_DecodeBlock(text, (const uint8_t *)encoded, (int)length) > 0;

	json_object_put(reply);
	if (!is_valid)
		return error_set(error, -EBADMSG, "the source has not sent key %.300s", name);
	params = move_params(move);
	json_set_text(params, "key", (const char *)text);
	return move_call(side, "nvmfx_subsystem_move_add_key", params, NULL, error);
}

/* Subsystems. Each plan_ function appends the calls that lead from `has` to `wants`. */

static int plan_hosts(struct move_command *move, const char *nqn, json_object *has,
		      json_object *wants, json_object *calls, struct error *error)
{
	model_for_each(host, keys, has)
		if (!json_object_equal(keys, json_get(wants, host)))
			json_set_text(verb_add_call(calls, "nvmf_subsystem_remove_host", nqn),
				      "host", host);
	model_for_each(host, keys, wants) {
		if (json_object_equal(keys, json_get(has, host)))
			continue;
		for (enum key_role role = 0; role < KEY_ROLE_COUNT; role++)
			if (json_get(keys, key_roles[role].parameter) &&
			    add_key(move, &move->destination,
				    json_get_text(keys, key_roles[role].parameter), error) < 0)
				return error->code;
		json_set_text(add_call_with(calls, "nvmf_subsystem_add_host", nqn, keys), "host",
			      host);
	}
	return 0;
}

static bool differ_in(const json_object *left, const json_object *right, const char *member)
{
	return !json_object_equal(json_get(left, member), json_get(right, member));
}

static void plan_viewers(const char *method, const char *nqn, uint32_t nsid, json_object *these,
			 json_object *but_not, json_object *calls)
{
	model_for_each(host, unused, json_get(these, "viewers"))
		if (!json_get(json_get(but_not, "viewers"), host))
			save_add_call(calls, method, model_viewer_params(nqn, nsid, host));
}

/* Linux disables a path whose size differs from the newest one's, so the size must be kept. */
static void plan_export(const char *nqn, json_object *entry, json_object *wants, json_object *calls)
{
	json_object *members = json_set(verb_add_call(calls, "nvmf_subsystem_add_ns", nqn),
					"namespace", model_copy(json_get(wants, "params")));
	uint64_t size = json_get_number(wants, "num_blocks");

	json_set_text(members, "bdev_name", json_get_text(entry, "bdev"));
	if (size != json_get_number(entry, "available_blocks"))
		json_set_number(members, "nvmfx_num_blocks", size);
	if (json_get_number(wants, "anagrpid"))
		json_set_number(members, "anagrpid", json_get_number(wants, "anagrpid"));
}

static void plan_namespace(const char *nqn, json_object *entry, json_object *has,
			   json_object *wants, json_object *calls)
{
	uint32_t nsid = json_get_number(json_get(wants, "params"), "nsid");

	if (json_get(wants, "limits") && differ_in(has, wants, "limits"))
		json_set_text(save_add_call(calls, "bdev_set_qos_limit",
					    model_copy(json_get(wants, "limits"))),
			      "name", json_get_text(entry, "bdev"));
	if (!has) {
		plan_export(nqn, entry, wants, calls);
	} else if (json_get_number(wants, "anagrpid") && differ_in(has, wants, "anagrpid")) {
		json_object *params = verb_add_call(calls, "nvmf_subsystem_set_ns_ana_group", nqn);

		json_set_number(params, "nsid", nsid);
		json_set_number(params, "anagrpid", json_get_number(wants, "anagrpid"));
	}
	plan_viewers("nvmf_ns_remove_host", nqn, nsid, has, wants, calls);
	plan_viewers("nvmf_ns_add_host", nqn, nsid, wants, has, calls);
}

/* The TLS rule goes into the call that adds the listener, so that it holds from the start. */
static int plan_addresses(struct move_side *far, const struct wanted_subsystem *wanted,
			  json_object *calls, struct error *error)
{
	json_object *present = json_get(move_find_export(far, wanted->nqn), "listeners");

	for (size_t i = 0; i < json_count(wanted->listeners); i++) {
		const char *text = json_object_get_string(json_at(wanted->listeners, i));
		json_object *listener = verb_find(present, "address", text);
		struct target_address address;

		if (listener_parse(text, &address, error) < 0 ||
		    (!listener && plan_listener(&far->verb, wanted->nqn, text, NULL, calls, error)))
			return error->code;
		if (address.transport != NVMF_TRTYPE_TCP)
			continue;
		if (!listener)
			json_set_text(json_get(json_at(calls, json_count(calls) - 1), "params"),
				      "nvmfx_tls", wanted->tls);
		else if (strcmp(json_get_text(listener, "tls"), wanted->tls) != 0)
			json_set_text(save_add_call(calls, "nvmfx_set_listener_tls",
						    listener_params(wanted->nqn, &address)),
				      "tls", wanted->tls);
	}
	return 0;
}

/* Whether calls can make the one into the other. What an earlier stay has left cannot be. */
static bool can_be_completed(const struct move_command *move, json_object *present,
			     const struct wanted_subsystem *wanted)
{
	json_object *has = json_get(present, "definition");
	bool fits = !differ_in(has, wanted->definition, "params") &&
		    json_get_number(present, "min_cntlid") == wanted->min_cntlid &&
		    json_get_number(present, "max_cntlid") == wanted->max_cntlid;

	model_for_each(nsid, namespace, json_get(has, "namespaces")) {
		json_object *wants = json_get(json_get(wanted->definition, "namespaces"), nsid);

		fits &= !differ_in(namespace, wants, "params") &&
			!differ_in(namespace, wants, "num_blocks") &&
			!differ_in(json_get(present, "storage"),
				   json_get(move->destination.record, "storage"), nsid);
	}
	return fits;
}

/* Listeners come last, so that no host sees half of it. */
static int plan_subsystem(struct move_command *move, const struct wanted_subsystem *wanted,
			  json_object *has, json_object *calls, struct error *error)
{
	json_object *wants = wanted->definition;

	if (!has) {
		json_object *params = add_call_with(calls, "nvmf_create_subsystem", wanted->nqn,
						    json_get(wants, "params"));

		json_set_number(params, "min_cntlid", wanted->min_cntlid);
		json_set_number(params, "max_cntlid", wanted->max_cntlid);
	}
	if (plan_hosts(move, wanted->nqn, json_get(has, "hosts"), json_get(wants, "hosts"), calls,
		       error) < 0)
		return error->code;
	if (json_get_flag(has, "allow_any_host") != json_get_flag(wants, "allow_any_host"))
		json_set_flag(verb_add_call(calls, "nvmf_subsystem_allow_any_host", wanted->nqn),
			      "allow_any_host", json_get_flag(wants, "allow_any_host"));
	model_for_each(nsid, namespace, json_get(wants, "namespaces"))
		plan_namespace(wanted->nqn, json_get(json_get(move->plan, "namespaces"), nsid),
			       json_get(json_get(has, "namespaces"), nsid), namespace, calls);
	return plan_addresses(&move->destination, wanted, calls, error);
}

static int delete_if_present(struct move_command *move, const char *nqn, struct error *error)
{
	struct move_side *far = &move->destination;

	if (verb_fetch(&far->verb, error) < 0)
		return error->code;
	return move_find_export(far, nqn) ? move_change(move, far, "nvmf_delete_subsystem",
							move_params_for(nqn), error)
					  : 0;
}

/* The private subsystem borrows the other's devices, so it must go first. */
static int start_afresh(struct move_command *move, const char *nqn, struct error *error)
{
	return delete_if_present(move, move_names(move).private_nqn, error)
		       ?: delete_if_present(move, nqn, error);
}

static int complete(struct move_command *move, const struct wanted_subsystem *wanted,
		    struct error *error)
{
	struct move_side *far = &move->destination;
	json_object *report = NULL, *calls = json_object_new_array();
	int result = move_call(far, "nvmfx_get_subsystem_move", move_params_for(wanted->nqn),
			       &report, error);
	json_object *present = json_get(report, "subsystem");

	if (present && !can_be_completed(move, present, wanted)) {
		result = start_afresh(move, wanted->nqn, error);
		present = NULL;
	}
	result = result ?: verb_fetch(&far->verb, error);
	result = result
			 ?: plan_subsystem(move, wanted, json_get(present, "definition"), calls,
					   error);
	result = result ?: move_change_all(move, far, json_object_get(calls), error);
	json_object_put(calls);
	json_object_put(report);
	return result;
}

int move_prepare_subsystem(struct move_command *move, struct error *error)
{
	struct move_side *far = &move->destination;

	if (move_check_namespaces(move, error) < 0 || move_look_at_arrival(move, error) < 0)
		return error->code;
	/* One that is there before any storage is taken is from an earlier stay, and may hold it.
	 */
	if (far->subsystem && !json_get(far->record, "storage") &&
	    start_afresh(move, move->nqn, error) < 0)
		return error->code;
	model_for_each(nsid, entry, json_get(move->plan, "namespaces"))
		if (prepare_storage(move, nsid, entry, error) < 0)
			return error->code;
	if (move_look_at_arrival(move, error) < 0)
		return error->code;

	const struct move_side *source = &move->source;
	const struct wanted_subsystem wanted = {
		.nqn = move->nqn,
		.definition = move_definition(move),
		.listeners = json_get(move->plan, "listeners"),
		.tls = json_get_text(source->phase == SUBSYSTEM_GIVEN_UP ? source->record
									 : source->subsystem,
				     "tls"),
		.min_cntlid = json_get_number(source->record, "min_cntlid"),
		.max_cntlid = json_get_number(source->record, "max_cntlid"),
	};

	return complete(move, &wanted, error) ?: move_look_at_arrival(move, error);
}

/* The link. */

/* Its identifiers are its own, and the same at each run. */
static void define_private_namespace(const struct move_command *move, const char *nsid,
				     json_object *entry, json_object *object)
{
	static const uint8_t no_eui64[NVME_NIDT_EUI64_LEN];
	json_object *params = model_child(object, "params");
	uuid_t id, uuid;

	uuid_parse(move->id, id);
	uuid_generate_sha1(uuid, id, nsid, strlen(nsid));
	json_set_number(params, "nsid", json_get_number(json_get(entry, "params"), "nsid"));
	json_set(params, "uuid", rpc_new_uuid(uuid));
	json_set(params, "nguid", rpc_new_hex(uuid, sizeof(uuid)));
	json_set(params, "eui64", rpc_new_hex(no_eui64, sizeof(no_eui64)));
	json_set_flag(params, "no_auto_visible", false);
	json_set_flag(params, "nvmfx_read_only", false);
	json_set_number(object, "num_blocks", json_get_number(entry, "num_blocks"));
}

static json_object *define_private(const struct move_command *move)
{
	json_object *definition = json_object_new_object();
	json_object *params = model_child(definition, "params");
	json_object *namespaces = model_child(definition, "namespaces");
	char serial[sizeof("move-01234567")];

	snprintf(serial, sizeof(serial), "move-%.8s", move->id);
	json_set_text(params, "serial_number", serial);
	json_set_text(params, "model_number", "nvmfxd subsystem move");
	json_set_number(
		params, "max_namespaces",
		json_get_number(json_get(move_definition(move), "params"), "max_namespaces"));
	json_set_text(model_child(model_child(definition, "hosts"), move_names(move).host_nqn),
		      "psk", json_get_text(move->source.record, "link_key"));
	model_for_each(nsid, entry, json_get(move->plan, "namespaces"))
		define_private_namespace(move, nsid, entry, model_child(namespaces, nsid));
	return definition;
}

static int attach(struct move_command *move, struct error *error)
{
	const struct move_names names = move_names(move);
	const char *key = json_get_text(move->source.record, "link_key");
	struct target_address via;

	if (listener_parse(json_get_text(move->plan, "via"), &via, error) < 0 ||
	    add_key(move, &move->source, key, error) < 0)
		return error->code;
	via.host[strcspn(via.host, "%")] = '\0'; /* that device is the destination's */

	json_object *params = rpc_describe_address(&via);

	json_set_text(params, "name", names.link);
	json_set_text(params, "subnqn", names.private_nqn);
	json_set_text(params, "hostnqn", names.host_nqn);
	json_set_text(params, "psk", key);
	if (move_call(&move->source, "bdev_nvme_attach_controller", params, NULL, error) == 0)
		return 0;

	const struct error cause = *error;

	return error_set(error, cause.code,
			 "%.500s; it must reach the destination at %s, or at the address in --via",
			 cause.text, json_get_text(move->plan, "via"));
}

int move_prepare_link(struct move_command *move, struct error *error)
{
	const struct move_names names = move_names(move);
	struct wanted_subsystem private = {
		.nqn = names.private_nqn,
		.definition = define_private(move),
		.listeners = json_object_new_array(),
		.tls = listener_tls_names[LISTENER_TLS_REQUIRED],
		.min_cntlid = 1,
		.max_cntlid = TARGET_MAX_CNTLID,
	};

	json_append(private.listeners, json_object_get(json_get(move->plan, "via")));

	int result = complete(move, &private, error) ?: verb_fetch(&move->source.verb, error);

	json_object_put(private.definition);
	json_object_put(private.listeners);
	if (result < 0 ||
	    verb_find(json_get(move->source.verb.exports, "unexported"), "controller", names.link))
		return result;
	return attach(move, error);
}
