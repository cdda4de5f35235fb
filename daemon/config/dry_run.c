/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Makes a file's calls to a server without workers, whose listeners open no socket. Stand-ins of
 * the same geometry replace the real devices, which are looked at but never opened.
 */
#include "daemon/config/backing.h"
#include "daemon/config/model.h"
#include "daemon/config/reader.h"
#include "daemon/config/save.h"
#include "daemon/net/address.h"
#include "daemon/rpc/bdev.h"
#include "daemon/rpc/bdev_keys.h"
#include "nvme/bdev/core/layout.h"
#include "nvme/bdev/kinds.h"
#include "nvme/bdev/placeholder/placeholder.h"
#include "nvme/bdev/volume/volume.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>
#include <uuid/uuid.h>

#define DRIVE_PRODUCT_NAME "NVMe drive (not opened)"
#define VOLUME_PRODUCT_NAME "Volume (not opened)"
#define AMPLE_SIZE (1ULL << 48) /* for a base whose size is not known */

struct dry_run {
	struct config *config;
	const struct server_options *options; /* of the real daemon */
	struct rpc_service service;
	json_object *stores;	 /* the bdev's name, by its file's identity or drive's address */
	json_object *drives;	 /* as keys, their names */
	json_object *unmeasured; /* as keys, the bases that were given AMPLE_SIZE */
	json_object *addresses;
	bool is_for_check;
	json_object *written; /* a model of the devices and transports, as the steps have them */
	json_object *named;   /* by bdev, whether a step gives its "nsid" and its "anagrpid" */
};

static int stand_in(struct dry_run *dry_run, const struct bdev_kind *kind, const char *product_name,
		    const struct bdev_options *options, struct error *error)
{
	struct bdev_set *set = server_bdevs(dry_run->service.server);
	struct bdev *bdev = bdev_open_stand_in(kind, product_name, options, error);

	if (bdev && bdev_set_add(set, bdev, error) == 0)
		return 0;
	bdev_close(bdev);
	return error->code;
}

static int claim_store(struct dry_run *dry_run, const char *identity, const char *source,
		       const char *name, struct error *error)
{
	if (json_get(dry_run->stores, identity))
		return error_set(error, -EBUSY, "%s is used twice, first for bdev %s; keep one",
				 source, json_get_text(dry_run->stores, identity));
	json_set_text(dry_run->stores, identity, name);
	return 0;
}

static int measure_file(struct dry_run *dry_run, const char *path, struct bdev_options *options,
			struct error *error)
{
	struct backing backing;

	/* Nothing in the flags depends on the geometry, and the real start will open the file. */
	if (!dry_run->config->path) {
		options->block_size = 512;
		options->block_count = 1;
		return 0;
	}
	if (config_examine(dry_run->config, path, &backing, error) < 0 ||
	    claim_store(dry_run, *backing.identity ? backing.identity : path, path, options->name,
			error) < 0)
		return error->code;
	options->block_size = options->block_size ?: backing.block_size;
	options->block_count = *backing.identity ? backing.size / options->block_size : 1;
	if (!options->block_count)
		return error_set(error, -EINVAL,
				 "%s: is smaller than one block; give it a size, as with `truncate "
				 "-s 1G`",
				 path);
	return 0;
}

static int note_drive(struct dry_run *dry_run, const struct bdev_kind *kind,
		      const struct bdev_options *options, struct error *error)
{
	if (json_object_object_get_ex(dry_run->drives, options->name, NULL))
		return error_set(error, -EEXIST, "two drives are named %s; rename one",
				 options->name);
	json_set(dry_run->drives, options->name, NULL);
	if (kind->controller->may_attach_twice)
		return 0;
	return claim_store(dry_run, options->source, options->source, options->name, error);
}

static int run_device(struct dry_run *dry_run, const struct config_step *step, struct error *error)
{
	const struct bdev_kind *kind = bdev_kind_created_by(step->method, step->params);
	struct bdev_options options;
	char name[BDEV_NAME_SIZE];

	if (!json_get(step->params, "name"))
		json_set_text(step->params, "name",
			      rpc_make_up_bdev_name(&dry_run->service, kind->name_stem, name));
	if (bdev_options_check(&options, kind, step->params, error) < 0 ||
	    rpc_find_key_files(&dry_run->service, kind, &options, error) < 0)
		return error->code;
	if (kind->controller)
		return note_drive(dry_run, kind, &options, error);
	if (kind->source_is_path)
		return measure_file(dry_run, options.source, &options, error)
			       ?: stand_in(dry_run, kind, options.source, &options, error);
	/* A geometry that is no parameter of the kind is known only once the device is open. */
	if (!json_get(step->params, "block_size"))
		options.block_size = BDEV_MIN_BLOCK_SIZE;
	if (!json_get(step->params, "num_blocks"))
		options.block_count = 1;
	return stand_in(dry_run, kind, kind->product_name, &options, error);
}

/* Only a drive knows its namespaces, so any NAMEnNUMBER is believed. */
static bool may_be_on_drive(const struct dry_run *dry_run, const char *name)
{
	const char *mark = strrchr(name, 'n');
	char drive[BDEV_NAME_SIZE];

	if (!mark || !mark[1] || mark[1 + strspn(mark + 1, "0123456789")])
		return false;
	snprintf(drive, sizeof(drive), "%.*s", (int)(mark - name), name);
	return json_object_object_get_ex(dry_run->drives, drive, NULL);
}

/* Only a store knows its volumes, and any file or drive may hold one. */
static bool may_be_volume(const struct dry_run *dry_run, const char *name)
{
	return rpc_may_name_volume(name) &&
	       (!dry_run->config->path || json_object_object_length(dry_run->stores) > 0 ||
		json_object_object_length(dry_run->drives) > 0);
}

static int provide_volume(struct dry_run *dry_run, struct bdev_options options, struct error *error)
{
	struct error note;

	error_set(&note, 0,
		  "volume %.200s is taken on trust, since a check opens no device; `nvmfxd volume "
		  "store check` lists a store's volumes",
		  options.name);
	if (dry_run->is_for_check)
		json_append(dry_run->config->notes, json_object_new_string(note.text));
	uuid_parse(options.name, options.uuid);
	return stand_in(dry_run, &bdev_volume_kind, VOLUME_PRODUCT_NAME, &options, error);
}

static int provide_device(struct dry_run *dry_run, const char *name, const char *key,
			  struct error *error)
{
	const struct bdev_options options = {
		.name = name,
		.block_count = 1,
		.block_size = 512,
	};

	if (rpc_find_bdev(&dry_run->service, options.name, error))
		return 0;
	if (may_be_volume(dry_run, options.name))
		return provide_volume(dry_run, options, error);
	if (may_be_on_drive(dry_run, options.name))
		return stand_in(dry_run, &(struct bdev_kind){0}, DRIVE_PRODUCT_NAME, &options,
				error);
	return error_set(error, -ENODEV,
			 "%s: the file makes no bdev \"%.200s\"; correct the name (nvmfxd "
			 "does not support SPDK's GPT partitions)",
			 key, options.name);
}

/* This server has no workers, so every pin to a core is idle there. */
static void prepare_pin(struct dry_run *dry_run, const struct config_step *step)
{
	unsigned core = json_get_number(step->params, "core");

	if (!json_get(step->params, "core"))
		return;
	json_set_flag(step->params, "optional", true);
	for (unsigned i = 0; i < dry_run->options->core_count; i++)
		if (dry_run->options->cores[i] == core)
			return;
	config_note(dry_run->config, step->origin,
		    "the pin of %s has no effect, as no worker runs on core %u; see --cores",
		    json_get_text(step->params, "match"), core);
}

/*
 * A missing address gets only a note, as a file may be checked before the network is up. Binding
 * port 0 tests the address without taking the listener's port.
 */
static void note_foreign_address(struct dry_run *dry_run, const struct config_step *step)
{
	const char *host = json_get_text(json_get(step->params, "listen_address"), "traddr");
	struct target_address address;
	union socket_address local;
	struct error ignored;

	if (!json_object_is_type(step->origin, json_type_object) ||
	    json_object_object_get_ex(dry_run->addresses, host, NULL) ||
	    address_parse(&address, host, 0, &ignored) < 0)
		return;
	json_set(dry_run->addresses, host, NULL);

	int fd = address_open_socket(&address, &local, &ignored);

	if (fd == -ENODEV || (fd >= 0 && bind(fd, &local.any, socket_address_size(&local)) < 0 &&
			      errno == EADDRNOTAVAIL))
		config_note(dry_run->config, step->origin,
			    "%s is not an address of this machine now, so a start would fail, or "
			    "wait for it if it has served before",
			    host);
	if (fd >= 0)
		close(fd);
}

static void note_as_written(struct dry_run *dry_run, const struct config_step *step)
{
	json_object *params = model_copy(step->params);

	model_add_call(dry_run->written, step->method, params);
	json_object_put(params);
}

static void note_explicit_choices(struct dry_run *dry_run, const struct config_step *step)
{
	json_object *members = json_get(step->params, "namespace");
	const struct target_subsystem *subsystem = target_find_subsystem(
		server_target(dry_run->service.server), json_get_text(step->params, "nqn"));
	struct error ignored;

	if (members) {
		const struct bdev *bdev = rpc_find_bdev(
			&dry_run->service, json_get_text(members, "bdev_name"), &ignored);
		json_object *named = model_child(dry_run->named, bdev->name);

		json_set_flag(named, "nsid", json_get_number(members, "nsid"));
		json_set_flag(named, "anagrpid", json_get_number(members, "anagrpid"));
	} else if (strcmp(step->method, "nvmf_subsystem_set_ns_ana_group") == 0) {
		const struct target_namespace *namespace = target_subsystem_next_namespace(
			subsystem, json_get_number(step->params, "nsid") - 1);

		json_set_flag(model_child(dry_run->named, namespace->bdev->name), "anagrpid", true);
	}
}

static int run_step(struct dry_run *dry_run, enum config_stage stage, struct config_step *step,
		    struct error *error)
{
	if (stage == STAGE_DEVICES)
		return run_device(dry_run, step, error);
	if (strcmp(step->method, "nvmfx_pin") == 0)
		prepare_pin(dry_run, step);
	if (strcmp(step->method, "nvmf_subsystem_add_ns") == 0 &&
	    provide_device(dry_run, json_get_text(json_get(step->params, "namespace"), "bdev_name"),
			   "bdev_name", error) < 0)
		return error->code;
	if (strcmp(step->method, "bdev_set_qos_limit") == 0 &&
	    provide_device(dry_run, json_get_text(step->params, "name"), "name", error) < 0)
		return error->code;
	return rpc_call_and_wait(&dry_run->service, step->method, json_object_get(step->params),
				 NULL, error);
}

/* A stand-in of one block is for a device that was not measured. It gets a size that will do. */
static int provide_bases(struct dry_run *dry_run, const struct config_step *step,
			 struct error *error)
{
	const char *key = bdev_kind_created_by(step->method, step->params)->source_param;
	json_object *names = json_get(step->params, key);
	uint32_t block_size = BDEV_MIN_BLOCK_SIZE;
	struct bdev *bases[BDEV_MAX_BASES];
	size_t count = bdev_base_name_count(names);

	for (size_t i = 0; i < count; i++) {
		if (provide_device(dry_run, bdev_base_name_at(names, i), key, error) < 0)
			return error->code;
		bases[i] = rpc_find_bdev(&dry_run->service, bdev_base_name_at(names, i), error);
		if (bases[i]->block_count > 1)
			block_size = bases[i]->block_size;
	}
	for (size_t i = 0; i < count; i++) {
		if (bases[i]->block_count > 1)
			continue;
		bases[i]->block_size = bases[i]->physical_block_size = block_size;
		bases[i]->block_count = AMPLE_SIZE / block_size;
		json_set_flag(dry_run->unmeasured, bases[i]->name, true);
	}
	return 0;
}

/* NOLINTNEXTLINE(misc-no-recursion): no deeper than BDEV_MAX_LEVEL. */
static bool is_measured(const struct dry_run *dry_run, const struct bdev *bdev)
{
	for (unsigned i = 0; bdev->stack && i < bdev->stack->base_count; i++)
		if (!is_measured(dry_run, bdev->stack->bases[i]))
			return false;
	return strcmp(bdev->kind->product_name, DRIVE_PRODUCT_NAME) != 0 &&
	       strcmp(bdev->kind->product_name, VOLUME_PRODUCT_NAME) != 0 &&
	       !json_get(dry_run->unmeasured, bdev->name);
}

/* One whose bases are there, or else one whose bases only the real start can find, or else any. */
static struct config_step *next_stack(struct dry_run *dry_run, struct list *steps)
{
	struct error ignored;

	list_for_each(struct config_step, step, steps, in_stage)
		if (!model_lacks_base(&dry_run->service, step->method, step->params))
			return step;
	list_for_each(struct config_step, step, steps, in_stage)
		if (provide_bases(dry_run, step, &ignored) == 0)
			return step;
	return list_first(steps, struct config_step, in_stage);
}

/* Opening these does no I/O, so the real kinds lie on the stand-ins. A file has them in any order.
 */
static int run_stacks(struct dry_run *dry_run, struct error *error)
{
	struct list *steps = &dry_run->config->stages[STAGE_STACKS], done;
	int result = 0;

	list_init(&done);
	while (result == 0 && !list_is_empty(steps)) {
		struct config_step *step = next_stack(dry_run, steps);

		list_remove(&step->in_stage);
		list_append(&done, &step->in_stage);
		if (provide_bases(dry_run, step, error) < 0 ||
		    run_step(dry_run, STAGE_STACKS, step, error) < 0)
			result = config_blame(dry_run->config, step->origin, error);
		else
			note_as_written(dry_run, step);
	}
	list_move_all(steps, &done);
	return result;
}

static int describe_exports(struct dry_run *dry_run, json_object **exports, struct error *error)
{
	struct rpc_service *service = &dry_run->service;
	json_object *subsystems;

	if (rpc_call_and_wait(service, "nvmf_get_subsystems", NULL, &subsystems, error) < 0)
		return error->code;
	list_for_each(struct config_step, step, &dry_run->config->stages[STAGE_LISTENERS], in_stage)
		note_foreign_address(dry_run, step);
	/* Identifiers are not shown, as those that the file does not give were made up here. */
	for (size_t i = 0; i < json_count(subsystems); i++) {
		json_object *namespaces = json_get(json_at(subsystems, i), "namespaces");

		for (size_t n = 0; n < json_count(namespaces); n++) {
			json_object_object_del(json_at(namespaces, n), "uuid");
			json_object_object_del(json_at(namespaces, n), "nguid");
		}
	}
	*exports = json_object_new_object();
	json_set(*exports, "subsystems", subsystems);

	json_object *bdevs = json_set(*exports, "bdevs", json_object_new_array());

	list_for_each(struct bdev, bdev, bdev_set_devices(server_bdevs(service->server)), in_set) {
		json_object *object = json_append(bdevs, json_object_new_object());

		json_set_text(object, "name", bdev->name);
		json_set_text(object, "product_name", bdev->kind->product_name);
		if (!is_measured(dry_run, bdev))
			continue;
		json_set_number(object, "block_size", bdev->block_size);
		json_set_number(object, "num_blocks", bdev->block_count);
	}
	return 0;
}

/* Drops the NSIDs and ANA groups that the dry run chose. The real server chooses by its records. */
static void drop_automatic_choices(const struct dry_run *dry_run, json_object *model)
{
	model_for_each(nqn, subsystem, model_section(model, MODEL_SUBSYSTEMS))
		model_for_each(name, namespace, json_get(subsystem, "namespaces"))
			model_for_each(member, is_named, json_get(dry_run->named, name))
				if (!json_object_get_boolean(is_named))
					json_object_object_del(namespace, member);
}

static json_object *describe_model(struct dry_run *dry_run)
{
	struct server *server = dry_run->service.server;
	json_object *model = json_object_new_object(), *limits = json_object_new_array();

	model_add_settings(model, &dry_run->service);
	model_for_each(name, section, dry_run->written)
		json_set(model, name, json_object_get(section));
	list_for_each(struct bdev, bdev, bdev_set_devices(server_bdevs(server)), in_set)
		save_describe_rate_limits(bdev, limits);
	model_add_calls(model, limits);
	json_object_put(limits);
	list_for_each(struct target_subsystem, subsystem, target_subsystems(server_target(server)),
		      in_target)
		model_add_subsystem(model, subsystem);
	drop_automatic_choices(dry_run, model);
	return model;
}

static int run_all(struct dry_run *dry_run, json_object **exports, struct error *error)
{
	struct config *config = dry_run->config;

	if (config_add_inline_keys(config, dry_run->service.server, error) < 0)
		return error->code;
	for (int stage = STAGE_SETTINGS; stage < STAGE_COUNT; stage++) {
		if (stage == STAGE_STACKS) {
			if (run_stacks(dry_run, error) < 0)
				return error->code;
			continue;
		}
		list_for_each(struct config_step, step, &config->stages[stage], in_stage) {
			if (run_step(dry_run, stage, step, error) < 0)
				return config_blame(config, step->origin, error);
			if (stage == STAGE_DEVICES ||
			    strcmp(step->method, "nvmf_create_transport") == 0)
				note_as_written(dry_run, step);
			else
				note_explicit_choices(dry_run, step);
		}
	}
	config->model = describe_model(dry_run);
	return exports ? describe_exports(dry_run, exports, error) : 0;
}

int config_dry_run(struct config *config, const struct server_options *options,
		   json_object **exports, struct error *error)
{
	static const struct server_options stage_only = {.is_dry_run = true};
	struct server *server = server_create(&stage_only, error);

	if (!server)
		return error->code;

	struct dry_run dry_run = {
		.config = config,
		.options = options,
		.is_for_check = exports,
		.service = {.server = server, .options = &stage_only},
		.stores = json_object_new_object(),
		.drives = json_object_new_object(),
		.unmeasured = json_object_new_object(),
		.addresses = json_object_new_object(),
		.written = json_object_new_object(),
		.named = json_object_new_object(),
	};
	int result = run_all(&dry_run, exports, error);

	json_object_put(dry_run.written);
	json_object_put(dry_run.named);
	json_object_put(dry_run.stores);
	json_object_put(dry_run.drives);
	json_object_put(dry_run.unmeasured);
	json_object_put(dry_run.addresses);
	server_destroy(server);
	return result;
}
