/* SPDX-License-Identifier: BSD-3-Clause */
/* Transport strings, in SPDK's syntax. */
#include "nvme/host/address.h"

#include "nvme/support/parse.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define BLANKS " \t\n"
#define NO_ADDRESS "traddr is missing; add traddr:ADDRESS"
#define NO_TRANSPORT NVMF_TRTYPE_MAX

static int set_text(char *field, size_t size, const char *key, const char *value,
		    struct error *error)
{
	size_t length = strlen(value);

	if (length >= size)
		return error_set(error, -EINVAL, "%s is longer than %zu bytes", key, size - 1);
	memcpy(field, value, length + 1);
	return 0;
}

static int set_port(struct nvmfx_address *address, const char *value, struct error *error)
{
	uint64_t port;

	if (parse_number(value, 1, UINT16_MAX, &port, error))
		return error_prefix(error, "trsvcid");
	snprintf(address->trsvcid, sizeof(address->trsvcid), "%u", (unsigned)port);
	return 0;
}

static int set_namespace(struct nvmfx_address *address, const char *value, struct error *error)
{
	uint64_t nsid;

	if (parse_number(value, 1, NVME_NSID_ALL - 1, &nsid, error))
		return error_prefix(error, "ns");
	address->nsid = nsid;
	return 0;
}

static int set_family(struct nvmfx_address *address, const char *value, struct error *error)
{
	if (strcasecmp(value, "IPv4") == 0)
		address->adrfam = NVMF_ADDR_FAMILY_IP4;
	else if (strcasecmp(value, "IPv6") == 0)
		address->adrfam = NVMF_ADDR_FAMILY_IP6;
	else
		return error_set(error, -EINVAL, "adrfam \"%s\" is unknown; use IPv4 or IPv6",
				 value);
	return 0;
}

static int set_transport(struct nvmfx_address *address, const char *value, struct error *error)
{
	if (strcasecmp(value, "TCP") == 0)
		address->trtype = NVMF_TRTYPE_TCP;
	else if (strcasecmp(value, "RDMA") == 0)
		address->trtype = NVMF_TRTYPE_RDMA;
	else if (strcasecmp(value, "PCIe") == 0)
		address->trtype = NVMF_TRTYPE_PCI;
	else
		return error_set(error, -EINVAL,
				 "trtype \"%s\" is not supported; use TCP, RDMA or PCIe", value);
	return 0;
}

int host_address_set(struct nvmfx_address *address, const char *key, const char *value,
		     struct error *error)
{
	if (strcasecmp(key, "trtype") == 0)
		return set_transport(address, value, error);
	if (strcasecmp(key, "adrfam") == 0)
		return set_family(address, value, error);
	if (strcasecmp(key, "traddr") == 0)
		return set_text(address->traddr, sizeof(address->traddr), key, value, error);
	if (strcasecmp(key, "trsvcid") == 0)
		return set_port(address, value, error);
	if (strcasecmp(key, "subnqn") == 0)
		return set_text(address->subnqn, sizeof(address->subnqn), key, value, error);
	if (strcasecmp(key, "hostnqn") == 0)
		return set_text(address->hostnqn, sizeof(address->hostnqn), key, value, error);
	if (strcasecmp(key, "ns") == 0)
		return set_namespace(address, value, error);
	return error_set(error, -EINVAL,
			 "unknown key \"%s\"; use trtype, adrfam, traddr, trsvcid, subnqn, hostnqn "
			 "or ns",
			 key);
}

int host_path_set(struct host_path *path, const char *key, const char *value, struct error *error)
{
	if (strcasecmp(key, "hostaddr") == 0)
		return set_text(path->source, sizeof(path->source), key, value, error);
	if (strcasecmp(key, "hostsvcid") != 0)
		return host_address_set(&path->address, key, value, error);
	if (strcmp(value, "0") != 0)
		return error_set(error, -EINVAL,
				 "hostsvcid: each queue needs a port of its own; leave it out");
	return 0;
}

static int parse_pairs(struct host_path *path, char *text, struct error *error)
{
	const struct nvmfx_address *address = &path->address;
	char *rest;

	for (char *key = strtok_r(text, BLANKS, &rest); key; key = strtok_r(NULL, BLANKS, &rest)) {
		char *separator = strpbrk(key, ":=");

		if (!separator || !separator[1])
			return error_set(error, -EINVAL, "\"%s\" has no value; write key:value",
					 key);
		*separator = '\0';
		if (host_path_set(path, key, separator + 1, error))
			return error->code;
	}
	if (address->trtype == NO_TRANSPORT)
		return error_set(error, -EINVAL, "trtype is missing; add trtype:TCP");
	if (!address->traddr[0] && address->trtype != NVMF_TRTYPE_PCI)
		return error_set(error, -EINVAL, NO_ADDRESS);
	return 0;
}

int host_path_parse(struct host_path *path, const char *text, struct error *error)
{
	char *copy = strdup(text);

	if (!copy)
		return error_set(error, -ENOMEM, "no memory for a transport string");
	*path = (struct host_path){
		.address = {.trtype = NO_TRANSPORT, .trsvcid = HOST_DEFAULT_PORT}};

	int failed = parse_pairs(path, copy, error);

	free(copy);
	return failed;
}

int nvmfx_address_parse(struct nvmfx_address *address, const char *text, struct error *error)
{
	struct host_path path = {0};

	if (host_path_parse(&path, text, error))
		return error->code;
	if (!path.address.traddr[0])
		return error_set(error, -EINVAL, NO_ADDRESS);
	if (path.source[0])
		return error_set(
			error, -EINVAL,
			"hostaddr: the library leaves that to the routing table; leave it out");
	*address = path.address;
	return 0;
}
