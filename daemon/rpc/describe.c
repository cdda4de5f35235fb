/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/rpc/describe.h"

#include "nvme/auth/crypto.h"
#include "nvme/target/host_keys.h"

#include <stdio.h>
#include <uuid/uuid.h>

json_object *rpc_new_uuid(const uint8_t uuid[16])
{
	char text[UUID_STR_LEN];

	uuid_unparse_lower(uuid, text);
	return json_object_new_string(text);
}

json_object *rpc_new_hex(const uint8_t *bytes, size_t count)
{
	char text[2 * NVME_NIDT_NGUID_LEN + 1] = "";

	for (size_t i = 0; i < count; i++)
		snprintf(text + 2 * i, sizeof("FF"), "%02X", bytes[i]);
	return json_object_new_string(text);
}

const char *rpc_family_name(const struct target_address *address)
{
	return address->family == NVMF_ADDR_FAMILY_IP6 ? "IPv6" : "IPv4";
}

json_object *rpc_describe_address(const struct target_address *address)
{
	json_object *object = json_object_new_object();
	char port[sizeof("65535")];

	snprintf(port, sizeof(port), "%u", address->port);
	json_set_text(object, "trtype", address->transport == NVMF_TRTYPE_RDMA ? "RDMA" : "TCP");
	json_set_text(object, "adrfam", rpc_family_name(address));
	json_set_text(object, "traddr", address->host);
	json_set_text(object, "trsvcid", port);
	return object;
}

void rpc_describe_namespace_access(const struct target_namespace *namespace, json_object *object)
{
	if (namespace->ana_group)
		json_set_number(object, "anagrpid", namespace->ana_group);
	if (namespace->is_masked)
		json_set_flag(object, "no_auto_visible", true);
	if (namespace->is_read_only)
		json_set_flag(object, "nvmfx_read_only", true);
	if (namespace->is_shared)
		json_set_flag(object, "nvmfx_shared", true);
	if (namespace->size_limit)
		json_set_number(object, "nvmfx_num_blocks", namespace->size_limit);
	if (namespace->instance_mask)
		json_set(object, "nvmfx_instance",
			 rpc_new_hex((const uint8_t *)&namespace->instance_mask,
				     sizeof(namespace->instance_mask)));
}

void rpc_describe_host_keys(json_object *object, const struct target_allowed_host *host)
{
	if (host->host_key)
		json_set_text(object, "dhchap_key", host->host_key->name);
	if (host->controller_key)
		json_set_text(object, "dhchap_ctrlr_key", host->controller_key->name);
	if (host->tls_key)
		json_set_text(object, "psk", host->tls_key->name);
	if (host->hashes)
		json_set_text(object, "nvmfx_dhchap_digest",
			      dhchap_hash_names[__builtin_ctz(host->hashes)]);
	if (host->groups)
		json_set_text(object, "nvmfx_dhchap_dhgroup",
			      dhchap_group_names[__builtin_ctz(host->groups)]);
}

json_object *rpc_describe_set(unsigned set, const char *const *names, unsigned count)
{
	json_object *list = json_object_new_array();

	for (unsigned id = 0; id < count; id++)
		if (names[id] && set & 1U << id)
			json_append(list, json_object_new_string(names[id]));
	return list;
}

json_object *rpc_describe_dhchap_algorithms(struct target *target)
{
	const struct dhchap_algorithms *allowed = target_dhchap_algorithms(target);

	if (allowed->hashes == DHCHAP_ALL_HASHES && allowed->groups == DHCHAP_ALL_GROUPS)
		return NULL;

	json_object *params = json_object_new_object();

	json_set(params, "dhchap_digests",
		 rpc_describe_set(allowed->hashes, dhchap_hash_names, DHCHAP_HASH_COUNT));
	json_set(params, "dhchap_dhgroups",
		 rpc_describe_set(allowed->groups, dhchap_group_names, DHCHAP_GROUP_COUNT));
	return params;
}
