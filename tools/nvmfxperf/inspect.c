/* SPDX-License-Identifier: BSD-3-Clause */
/* Each command gathers a JSON document, from which its tables are drawn too. */
#include "tools/nvmfxperf/inspect.h"

#include "nvme/support/output.h"
#include "nvme/support/table.h"
#include "tools/nvmfxperf/session.h"

#include <errno.h>
#include <nvme/util.h>
#include <stdlib.h>
#include <string.h>
#include <uuid/uuid.h>

#define VERSION_WITH_DESCRIPTORS 0x10300
#define MAX_BLOCK_SHIFT 31

static const char *transport_name(enum nvmf_trtype type)
{
	switch (type) {
	case NVMF_TRTYPE_PCI:
		return "PCIe";
	case NVMF_TRTYPE_TCP:
		return "TCP";
	case NVMF_TRTYPE_RDMA:
		return "RDMA";
	case NVMF_TRTYPE_FC:
		return "FC";
	case NVMF_TRTYPE_LOOP:
		return "loop";
	default:
		return "unknown";
	}
}

static json_object *describe_address(const struct nvmfx_address *address)
{
	static const char *const families[] = {
		[NVMF_ADDR_FAMILY_IP4] = "IPv4",
		[NVMF_ADDR_FAMILY_IP6] = "IPv6",
		[NVMF_ADDR_FAMILY_IB] = "IB",
		[NVMF_ADDR_FAMILY_FC] = "FC",
	};
	json_object *object = json_object_new_object();

	json_set_text(object, "trtype", transport_name(address->trtype));
	if (address->adrfam && address->adrfam < ARRAY_SIZE(families))
		json_set_text(object, "adrfam", families[address->adrfam]);
	output_set_escaped(object, "traddr", address->traddr);
	if (address->trtype != NVMF_TRTYPE_PCI)
		output_set_escaped(object, "trsvcid", address->trsvcid);
	output_set_escaped(object, "subnqn", address->subnqn);
	return object;
}

static void print_log(json_object *document)
{
	static const struct column columns[] = {
		{"TRTYPE", COLUMN_TEXT, .key = "trtype"},
		{"ADRFAM", COLUMN_TEXT, .key = "adrfam"},
		{"TRADDR", COLUMN_TEXT, .key = "traddr"},
		{"TRSVCID", COLUMN_TEXT, .key = "trsvcid"},
		{"SUBNQN", COLUMN_TEXT, .key = "subnqn"},
		{0},
	};

	if (json_count(json_get(document, "subsystems")))
		table_write(stdout, "", columns, json_get(document, "subsystems"));
	else
		puts("no subsystems");
	if (!json_count(json_get(document, "referrals")))
		return;
	puts("\nReferrals to other discovery services:");
	table_write(stdout, "", columns, json_get(document, "referrals"));
}

static int add_entries(json_object *document, const struct host_path *path,
		       const struct options *options, struct error *error)
{
	const struct host_extras extras = path_extras(options, path);
	struct nvmfx_address origin = path->address;
	struct nvmfx_discovery_entry *found = NULL;
	struct perf_target service;
	size_t count = 0;

	origin.subnqn[0] = '\0';
	target_set(&service, &origin);
	if (host_discover_all_from(&extras, &origin, &options->host, &found, &count, error))
		return error_prefix(error, "%s", service.name);
	for (size_t i = 0; i < count; i++) {
		bool is_referral = found[i].subtype == NVME_NQN_DISC;

		if (is_referral || found[i].subtype == NVME_NQN_NVME)
			json_append(json_get(document, is_referral ? "referrals" : "subsystems"),
				    describe_address(&found[i].address));
	}
	free(found);
	return 0;
}

int inspect_discover(const struct options *options, struct error *error)
{
	json_object *document = json_object_new_object();
	int failed = 0;

	json_set(document, "subsystems", json_object_new_array());
	json_set(document, "referrals", json_object_new_array());
	for (unsigned i = 0; i < options->path_count && !failed; i++)
		failed = add_entries(document, &options->paths[i], options, error);
	if (!failed && options->json)
		output_print_json(document);
	else if (!failed)
		print_log(document);
	json_object_put(document);
	return failed;
}

/* An Identify string may be padded with spaces or zeros, or lack a terminator. */
static void set_field(json_object *object, const char *key, const char *field, size_t size)
{
	char text[NVME_NQN_LENGTH + 1];
	size_t length = strnlen(field, size);

	while (length && field[length - 1] == ' ')
		length--;
	snprintf(text, sizeof(text), "%.*s", (int)length, field);
	output_set_escaped(object, key, text);
}

static int add_uuid(json_object *object, struct nvmfx_controller *controller, uint32_t nsid,
		    struct error *error)
{
	const size_t header = sizeof(struct nvme_ns_id_desc);
	uint8_t list[NVME_IDENTIFY_DATA_SIZE];
	char text[UUID_STR_LEN];

	if (nvmfx_controller_identify(controller, NVME_IDENTIFY_CNS_NS_DESC_LIST, nsid, list,
				      error))
		return error->code;
	for (size_t at = 0; at + header + sizeof(uuid_t) <= sizeof(list);) {
		struct nvme_ns_id_desc descriptor;

		/* A descriptor may begin at an odd offset. */
		memcpy(&descriptor, &list[at], header);
		if (!descriptor.nidl)
			break;
		if (descriptor.nidt == NVME_NIDT_UUID && descriptor.nidl == sizeof(uuid_t)) {
			uuid_unparse_lower(&list[at + header], text);
			json_set_text(object, "uuid", text);
		}
		at += header + descriptor.nidl;
	}
	return 0;
}

/* Unlike nvmfx_namespace_identify(), this accepts formats that the initiator cannot transfer. */
static int add_namespace(json_object *namespaces, struct nvmfx_controller *controller,
			 uint32_t version, uint32_t nsid, struct error *error)
{
	struct nvme_id_ns identity;
	uint8_t format_index;

	if (nvmfx_controller_identify(controller, NVME_IDENTIFY_CNS_NS, nsid, &identity, error))
		return error_prefix(error, "namespace %u", nsid);
	if (!identity.nsze)
		return error_set(error, -ENOENT, "namespace %u is not active", nsid);
	nvme_id_ns_flbas_to_lbaf_inuse(identity.flbas, &format_index);

	const struct nvme_lbaf *format = &identity.lbaf[format_index];

	if (format->ds > MAX_BLOCK_SHIFT || identity.nsze > UINT64_MAX >> format->ds)
		return error_set(error, -EPROTO, "namespace %u reports an impossible size", nsid);

	json_object *object = json_append(namespaces, json_object_new_object());

	json_set_number(object, "nsid", nsid);
	json_set_number(object, "bytes", identity.nsze << format->ds);
	json_set_number(object, "blocks", identity.nsze);
	json_set_number(object, "block_size", 1U << format->ds);
	json_set_number(object, "metadata_size", format->ms);
	json_set_text(object, "uuid", NULL);
	if (version >= VERSION_WITH_DESCRIPTORS && add_uuid(object, controller, nsid, error))
		return error_prefix(error, "namespace %u", nsid);
	return 0;
}

static void set_identity(json_object *object, const struct nvme_id_ctrl *identity)
{
	char version[sizeof("65535.255.255")];

	snprintf(version, sizeof(version), "%u.%u.%u", NVME_MAJOR(identity->ver),
		 NVME_MINOR(identity->ver), NVME_TERTIARY(identity->ver));
	if (identity->subnqn[0])
		set_field(object, "subnqn", identity->subnqn, sizeof(identity->subnqn));
	set_field(object, "model", identity->mn, sizeof(identity->mn));
	set_field(object, "serial", identity->sn, sizeof(identity->sn));
	set_field(object, "firmware", identity->fr, sizeof(identity->fr));
	json_set_text(object, "version", version);
	json_set_number(object, "controller_id", identity->cntlid);
	json_set_number(object, "mdts", identity->mdts);
	json_set_flag(object, "write_cache", identity->vwc & NVME_CTRL_VWC_PRESENT);
}

static int add_controller(json_object *controllers, const struct perf_target *target,
			  struct error *error)
{
	json_object *object = json_append(controllers, describe_address(&target->address));
	struct nvmfx_controller *controller = target->controller;
	uint32_t nsid = target->address.nsid;
	struct nvme_id_ctrl identity;

	if (nvmfx_controller_identify(controller, NVME_IDENTIFY_CNS_CTRL, 0, &identity, error))
		return error->code;
	set_identity(object, &identity);

	json_object *namespaces = json_set(object, "namespaces", json_object_new_array());

	if (nsid)
		return add_namespace(namespaces, controller, identity.ver, nsid, error);
	while (!nvmfx_namespace_next(controller, &nsid, error)) {
		if (!nsid)
			return 0;
		if (add_namespace(namespaces, controller, identity.ver, nsid, error))
			break;
	}
	return error->code;
}

static const struct column namespace_columns[] = {
	{"NSID", COLUMN_NUMBER, .key = "nsid"},
	{"SIZE", COLUMN_SIZE, .key = "bytes"},
	{"BLOCKS", COLUMN_NUMBER, .key = "blocks"},
	{"BLOCK SIZE", COLUMN_NUMBER, .key = "block_size"},
	{"METADATA", COLUMN_NUMBER, .key = "metadata_size"},
	{"UUID", COLUMN_TEXT, .key = "uuid"},
	{0},
};

static void print_controllers(const json_object *controllers)
{
	for (size_t i = 0; i < json_count(controllers); i++) {
		json_object *controller = json_at(controllers, i);

		if (i)
			putchar('\n');
		json_object_object_foreach(controller, key, value) {
			if (json_object_is_type(value, json_type_array))
				table_write(stdout, "  ", namespace_columns, value);
			else
				printf("%-14s %s\n", key, json_object_get_string(value));
		}
	}
}

int inspect_identify(const struct options *options, struct error *error)
{
	json_object *document = json_object_new_object();
	json_object *controllers = json_set(document, "controllers", json_object_new_array());
	struct nvmfx_options host = options->host;
	struct session session;
	struct error ignored;
	int failed = session_find_targets(&session, options, error);

	host.io_queues = 1;
	host.keep_alive_ms = 0;
	for (size_t i = 0; i < session.target_count && !failed; i++) {
		struct perf_target *target = &session.targets[i];

		target->controller =
			host_controller_open_from(&target->extras, &target->address, &host, error);
		if (!target->controller || add_controller(controllers, target, error))
			failed = error_prefix(error, "%s", target->name);
	}
	/* Nothing was written, so how the controllers end does not matter. */
	session_close(&session, &ignored);
	if (!failed && options->json)
		output_print_json(document);
	else if (!failed)
		print_controllers(controllers);
	json_object_put(document);
	return failed;
}
