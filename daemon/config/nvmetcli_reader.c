/* SPDX-License-Identifier: BSD-3-Clause */
/* nvmetcli's file as a whole, and its subsystems and namespaces. */
#include "daemon/config/backing.h"
#include "daemon/config/nvmetcli.h"
#include "nvme/support/rpc_ignored.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#define LINUX_MODEL "Linux"
#define ZERO_NGUID "00000000000000000000000000000000"

struct reader {
	struct config *config;
	json_object *ana_groups;
	unsigned device_count;
};

struct saved_namespace {
	uint32_t nsid, ana_group, block_size;
	bool enabled;
	const char *path;
	bool has_reservations; /* they are always on here */
	const char *ptpl_file;
	struct rpc_identifier uuid, nguid, eui64;
};

static const struct rpc_param device_members[] = {
	{"path", RPC_TEXT(struct saved_namespace, path)},
	{"uuid", RPC_UUID(struct saved_namespace, uuid)},
	{"nguid", RPC_HEX(struct saved_namespace, nguid, 16)},
	{"eui64", RPC_HEX(struct saved_namespace, eui64, 8)},
	/* Our addition, for a file that has moved to a file system with another block size. */
	{"block_size", RPC_NUMBER(struct saved_namespace, block_size)},
	{0},
};

static const struct rpc_param ana_members[] = {
	{"grpid", RPC_NUMBER(struct saved_namespace, ana_group)},
	{0},
};

static const struct rpc_param reservation_members[] = {
	{"enable", RPC_FLAG(struct saved_namespace, has_reservations)},
	{"ptpl_file", RPC_TEXT(struct saved_namespace, ptpl_file)}, /* our addition */
	{0},
};

static const struct rpc_param namespace_members[] = {
	{"nsid", RPC_NUMBER(struct saved_namespace, nsid), .minimum = 1, .required = true},
	{"enable", RPC_FLAG(struct saved_namespace, enabled)},
	{"device", RPC_OBJECT(device_members)},
	{"ana", RPC_OBJECT(ana_members)},
	{"ana_grpid", RPC_NUMBER(struct saved_namespace, ana_group)},
	{"resv", RPC_OBJECT(reservation_members)},
	{"resv_enable", RPC_FLAG(struct saved_namespace, has_reservations)},
	{"buffered_io", RPC_IGNORED},
	{0},
};

static int add_device(struct reader *reader, json_object *origin,
		      const struct saved_namespace *namespace, const char *name,
		      struct error *error)
{
	struct backing backing;
	char path[PATH_MAX];

	if (!namespace->path || !*namespace->path)
		return config_fail(reader->config, origin, error,
				   "device: path: an enabled namespace needs one");
	if (backing_locate(namespace->path, reader->config->path, path, error) < 0 ||
	    config_examine(reader->config, path, &backing, error) < 0)
		return config_blame(reader->config, origin, error);

	json_object *params = json_object_new_object();

	json_set_text(params, "name", name);
	json_set_text(params, "filename", path);
	json_set_number(params, "block_size", namespace->block_size ?: backing.linux_block_size);
	return config_add_step(reader->config, origin, "bdev_aio_create", params, error);
}

static int add_namespace(struct reader *reader, json_object *origin, const char *nqn,
			 const struct saved_namespace *namespace, struct error *error)
{
	json_object *device = json_get(origin, "device");
	char name[BDEV_NAME_SIZE];

	snprintf(name, sizeof(name), "File%u", reader->device_count++);
	if (add_device(reader, origin, namespace, name, error) < 0)
		return error->code;

	json_object *params = json_object_new_object();
	json_object *members = json_set(params, "namespace", json_object_new_object());

	json_set_text(params, "nqn", nqn);
	json_set_text(members, "bdev_name", name);
	json_set_number(members, "nsid", namespace->nsid);
	json_set_number(members, "anagrpid", namespace->ana_group);
	json_set_text(members, "nguid",
		      namespace->nguid.given ? json_get_text(device, "nguid") : ZERO_NGUID);
	if (namespace->eui64.given)
		json_set_text(members, "eui64", json_get_text(device, "eui64"));
	if (namespace->ptpl_file)
		json_set_text(members, "ptpl_file", namespace->ptpl_file);
	if (namespace->uuid.given)
		json_set_text(members, "uuid", json_get_text(device, "uuid"));
	return config_add_step(reader->config, origin, "nvmf_subsystem_add_ns", params, error);
}

/* Returns the NSID, 0 for a namespace that is disabled, or a negative code. */
static int read_namespace(struct reader *reader, json_object *object, const char *nqn,
			  struct error *error)
{
	struct saved_namespace namespace = {.has_reservations = true};
	char group[16];

	if (config_decode(reader->config, object, namespace_members, &namespace, error) < 0)
		return error->code;
	if (!namespace.enabled) {
		config_note(reader->config, object,
			    "namespace %u of %s is left out, as it lacks \"enable\": 1",
			    namespace.nsid, nqn);
		return 0;
	}
	if (namespace.nsid > TARGET_MAX_NAMESPACES)
		return config_fail(reader->config, object, error,
				   "nsid: %u is above the limit of %d; choose a lower one",
				   namespace.nsid, TARGET_MAX_NAMESPACES);
	if (!namespace.has_reservations)
		json_set(reader->config->ignored, "turning resv off", NULL);
	snprintf(group, sizeof(group), "%u", namespace.ana_group ?: NVMETCLI_DEFAULT_ANA_GROUP);
	json_set(json_get(reader->ana_groups, nqn), group, NULL);
	if (add_namespace(reader, object, nqn, &namespace, error) < 0)
		return error->code;
	return (int)namespace.nsid;
}

struct subsystem {
	struct target_subsystem_options options;
	json_object *allowed_hosts, *namespaces;
};

static const struct rpc_param attribute_members[] = {
	{"allow_any_host", RPC_FLAG(struct subsystem, options.allow_any_host)},
	{"serial", RPC_TEXT(struct subsystem, options.serial_number)},
	{"model", RPC_TEXT(struct subsystem, options.model_number)},
	{"cntlid_min", RPC_NUMBER(struct subsystem, options.min_cntlid), .minimum = 1},
	{"cntlid_max", RPC_NUMBER(struct subsystem, options.max_cntlid), .minimum = 1},
	{"pi_enable", RPC_REFUSED(NVMETCLI_PROTECTION)},
	{"firmware", RPC_IGNORED},
	{"ieee_oui", RPC_IGNORED},
	{"qid_max", RPC_IGNORED},
	{"subsys_vendor_id", RPC_IGNORED},
	{"vendor_id", RPC_IGNORED},
	{"version", RPC_IGNORED},
	{0},
};

static const struct rpc_param subsystem_members[] = {
	{"nqn", RPC_TEXT(struct subsystem, options.nqn), .required = true},
	{"attr", RPC_OBJECT(attribute_members)},
	{"allowed_hosts", CONFIG_NAMES(struct subsystem, allowed_hosts)},
	{"namespaces", CONFIG_OBJECTS(struct subsystem, namespaces)},
	{"passthru", RPC_UNCHECKED}, /* see check_passthru() */
	{0},
};

/* nvmetcli saves a `passthru` array for every subsystem, even where it is not enabled. */
static int check_passthru(const struct config *config, json_object *subsystem, struct error *error)
{
	static const struct rpc_param members[] = {
		{"enable", RPC_REFUSED("passthru, which passes commands through to a drive")},
		{RPC_ANY_OTHER},
		{0},
	};
	json_object *passthru = json_get(subsystem, "passthru");
	bool is_array = json_object_is_type(passthru, json_type_array);

	for (size_t i = 0; i < (is_array ? json_count(passthru) : passthru != NULL); i++) {
		json_object *object = is_array ? json_at(passthru, i) : passthru;

		if (!json_object_is_type(object, json_type_object))
			return config_fail(config, subsystem, error,
					   "passthru: must be of the form [{...}]");
		if (config_decode(config, object, members, NULL, error) < 0)
			return error->code;
	}
	return 0;
}

static int add_hosts(struct config *config, const struct subsystem *subsystem, struct error *error)
{
	json_object *hosts = subsystem->allowed_hosts;

	if (subsystem->options.allow_any_host && json_count(hosts))
		return config_fail(
			config, hosts, error,
			"allow_any_host is set too, which Linux refuses, and which would "
			"let in hosts that are not named here; keep one of the two");
	for (size_t i = 0; i < json_count(hosts); i++) {
		json_object *params = json_object_new_object();

		json_set_text(params, "nqn", subsystem->options.nqn);
		json_set(params, "host", json_object_get(json_at(hosts, i)));
		if (nvmetcli_name_host_keys(config, params, error) < 0) {
			json_object_put(params);
			return config_blame(config, hosts, error);
		}
		if (config_add_step(config, hosts, "nvmf_subsystem_add_host", params, error) < 0)
			return error->code;
	}
	return 0;
}

static json_object *subsystem_params(const struct target_subsystem_options *options)
{
	json_object *params = json_object_new_object();

	json_set_text(params, "nqn", options->nqn);
	json_set_flag(params, "allow_any_host", options->allow_any_host);
	json_set_text(params, "serial_number", options->serial_number);
	json_set_text(params, "model_number", options->model_number);
	json_set_number(params, "max_namespaces", options->max_namespaces);
	json_set_number(params, "min_cntlid", options->min_cntlid);
	json_set_number(params, "max_cntlid", options->max_cntlid);
	json_set_flag(params, "nvmfx_optimized_ana", true); /* connected hosts expect ANA */
	return params;
}

static int read_subsystem(struct reader *reader, json_object *object, struct error *error)
{
	struct subsystem subsystem = {.options = {.model_number = LINUX_MODEL,
						  .max_namespaces = TARGET_DEFAULT_MAX_NAMESPACES,
						  .min_cntlid = 1,
						  .max_cntlid = TARGET_MAX_CNTLID}};
	struct target_subsystem_options *options = &subsystem.options;

	if (config_decode(reader->config, object, subsystem_members, &subsystem, error) < 0 ||
	    check_passthru(reader->config, object, error) < 0 ||
	    add_hosts(reader->config, &subsystem, error) < 0)
		return error->code;
	json_set(reader->ana_groups, options->nqn, json_object_new_object());
	for (size_t i = 0; i < json_count(subsystem.namespaces); i++) {
		int nsid = read_namespace(reader, json_at(subsystem.namespaces, i), options->nqn,
					  error);

		if (nsid < 0)
			return nsid;
		options->max_namespaces = MAX(options->max_namespaces, (uint32_t)nsid);
	}
	return config_add_step(reader->config, object, "nvmf_create_subsystem",
			       subsystem_params(options), error);
}

struct top {
	json_object *hosts, *ports, *subsystems;
	const char *discovery_nqn;
};

static int read_all(struct reader *reader, struct error *error)
{
	static const struct rpc_param discovery_members[] = {
		{"nqn", RPC_TEXT(struct top, discovery_nqn)},
		{0},
	};
	static const struct rpc_param members[] = {
		{"discovery", RPC_OBJECT(discovery_members)},
		{"hosts", CONFIG_OBJECTS(struct top, hosts)},
		{"ports", CONFIG_OBJECTS(struct top, ports)},
		{"subsystems", CONFIG_OBJECTS(struct top, subsystems)},
		{0},
	};
	struct config *config = reader->config;
	struct top top = {0};

	if (config_decode(config, config->root, members, &top, error) < 0)
		return error->code;
	/* Linux answers to the well-known NQN too, which is what hosts use unless told otherwise.
	 */
	if (top.discovery_nqn && strcmp(top.discovery_nqn, NVME_DISC_SUBSYS_NAME) != 0)
		config_note(config, json_get(config->root, "discovery"),
			    "the discovery NQN %.250s has no effect; a host that names it must "
			    "use " NVME_DISC_SUBSYS_NAME,
			    top.discovery_nqn);
	for (size_t i = 0; i < json_count(top.hosts); i++)
		if (nvmetcli_read_host(config, json_at(top.hosts, i), error) < 0)
			return error->code;
	for (size_t i = 0; i < json_count(top.subsystems); i++)
		if (read_subsystem(reader, json_at(top.subsystems, i), error) < 0)
			return error->code;
	return nvmetcli_read_ports(config, top.ports, reader->ana_groups, error);
}

int nvmetcli_read(struct config *config, struct error *error)
{
	struct reader reader = {.config = config, .ana_groups = json_object_new_object()};

	config->format = "nvmetcli";

	int result = read_all(&reader, error);
	char ignored[512];

	rpc_join_names(config->ignored, ignored, sizeof(ignored));
	if (ignored[0])
		config_note(config, config->root, "no effect in nvmfxd: %s", ignored);
	json_object_put(reader.ana_groups);
	return result;
}
