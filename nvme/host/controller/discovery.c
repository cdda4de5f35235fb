/* SPDX-License-Identifier: BSD-3-Clause */
/* Reading a discovery log. Referrals to other discovery controllers are not followed. */
#include "nvme/host/controller/controller.h"

#include <arpa/inet.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define MAX_RECORDS 16384
#define MAX_ATTEMPTS 10
#define LOG_CHUNK 4096U /* no controller's MDTS is smaller */

static int read_log(struct nvmfx_controller *controller, void *log, uint32_t size,
		    struct error *error)
{
	for (uint32_t offset = 0; offset < size; offset += LOG_CHUNK) {
		uint32_t length = MIN(size - offset, LOG_CHUNK);
		const struct nvme_sqe command = {
			.opcode = nvme_admin_get_log_page,
			.cdw10 = (length / 4 - 1) << 16 | NVME_LOG_LID_DISCOVER,
			.cdw12 = offset,
		};
		struct nvmfx_io io = {
			.command = &command, .buffer = (uint8_t *)log + offset, .length = length};

		if (host_controller_execute(controller, "Get Log Page (Discovery)", &io, error))
			return error->code;
	}
	return 0;
}

/* Fails with -EAGAIN if the log changed between its pieces. */
static struct nvmf_discovery_log *read_whole_log(struct nvmfx_controller *controller,
						 struct error *error)
{
	struct nvmf_discovery_log before, after;

	if (read_log(controller, &before, sizeof(before), error))
		return NULL;
	if (before.recfmt) {
		error_set(error, -ENOTSUP, "the discovery log has the unknown record format %u",
			  before.recfmt);
		return NULL;
	}
	if (before.numrec > MAX_RECORDS) {
		error_set(error, -E2BIG, "the discovery log claims %llu records; the limit is %u",
			  before.numrec, MAX_RECORDS);
		return NULL;
	}

	uint32_t size = sizeof(before) + before.numrec * sizeof(before.entries[0]);
	struct nvmf_discovery_log *log = calloc(1, size);

	if (!log) {
		error_set(error, -ENOMEM, "no memory for the discovery log");
		return NULL;
	}
	if (!read_log(controller, log, size, error) &&
	    !read_log(controller, &after, sizeof(after), error)) {
		if (after.genctr == before.genctr && log->numrec == before.numrec)
			return log;
		error_set(error, -EAGAIN, "the discovery log keeps changing; try again");
	}
	free(log);
	return NULL;
}

/* A field may be padded with spaces or zeros, or be full and have no terminating NUL. */
static void copy_field(char *text, size_t size, const char *field)
{
	size_t length = strnlen(field, size - 1);

	while (length && field[length - 1] == ' ')
		length--;
	memcpy(text, field, length);
	text[length] = '\0';
}

static bool is_link_local(const char *text)
{
	struct in6_addr address;

	return inet_pton(AF_INET6, text, &address) == 1 && IN6_IS_ADDR_LINKLOCAL(&address);
}

static struct nvmfx_address entry_address(const struct nvmf_disc_log_entry *entry,
					  const struct nvmfx_address *origin)
{
	const char *scope = strchr(origin->traddr, '%');
	struct nvmfx_address address = *origin;

	address.trtype = entry->trtype;
	copy_field(address.subnqn, sizeof(address.subnqn), entry->subnqn);
	copy_field(address.trsvcid, sizeof(address.trsvcid), entry->trsvcid);
	copy_field(address.traddr, sizeof(address.traddr), entry->traddr);
	/* A target that listens on every address is at the one that we reached it by. */
	if (strcmp(address.traddr, "0.0.0.0") == 0 || strcmp(address.traddr, "::") == 0)
		memcpy(address.traddr, origin->traddr, sizeof(address.traddr));
	else
		address.adrfam = entry->adrfam;
	/* A link-local address is on the link that the log came by. */
	if (scope && is_link_local(address.traddr))
		strncat(address.traddr, scope, sizeof(address.traddr) - 1 - strlen(address.traddr));
	return address;
}

static struct nvmf_discovery_log *fetch_log(const struct host_extras *extras,
					    const struct nvmfx_address *address,
					    const struct nvmfx_options *options,
					    struct error *error)
{
	struct nvmfx_options discovery_options = *options;
	struct nvmf_discovery_log *log;
	struct error ignored;
	unsigned attempts = 0;

	discovery_options.io_queues = 0;
	discovery_options.keep_alive_ms = 0;

	struct nvmfx_controller *controller =
		host_controller_open_from(extras, address, &discovery_options, error);

	if (!controller)
		return NULL;
	do
		log = read_whole_log(controller, error);
	while (!log && error->code == -EAGAIN && ++attempts < MAX_ATTEMPTS);
	/* A discovery controller holds no data, so how it ends does not matter. */
	nvmfx_controller_close(controller, &ignored);
	return log;
}

int host_discover_all_from(const struct host_extras *extras, const struct nvmfx_address *address,
			   const struct nvmfx_options *options,
			   struct nvmfx_discovery_entry **entries, size_t *count,
			   struct error *error)
{
	bool is_drive = address->trtype == NVMF_TRTYPE_PCI;
	struct nvmf_discovery_log *log =
		is_drive ? NULL : fetch_log(extras, address, options, error);

	if (!is_drive && !log)
		return error->code;
	*count = log ? log->numrec : 1;
	*entries = calloc(MAX(*count, 1), sizeof(**entries));
	for (size_t i = 0; *entries && i < *count; i++) {
		(*entries)[i].address = log ? entry_address(&log->entries[i], address) : *address;
		(*entries)[i].subtype = log ? log->entries[i].subtype : NVME_NQN_NVME;
	}
	free(log);
	return *entries ? 0 : error_set(error, -ENOMEM, "no memory for the list of subsystems");
}

int host_discover_from(const struct host_extras *extras, const struct nvmfx_address *address,
		       const struct nvmfx_options *options, struct nvmfx_address **subsystems,
		       size_t *count, struct error *error)
{
	struct nvmfx_discovery_entry *entries = NULL;
	size_t entry_count = 0;

	if (host_discover_all_from(extras, address, options, &entries, &entry_count, error))
		return error->code;
	*count = 0;
	*subsystems = calloc(MAX(entry_count, 1), sizeof(**subsystems));
	for (size_t i = 0; *subsystems && i < entry_count; i++) {
		if (entries[i].subtype == NVME_NQN_NVME &&
		    entries[i].address.trtype == address->trtype)
			(*subsystems)[(*count)++] = entries[i].address;
	}
	free(entries);
	return *subsystems ? 0 : error_set(error, -ENOMEM, "no memory for the list of subsystems");
}

int nvmfx_discover_with_keys(const struct nvmfx_address *address,
			     const struct nvmfx_options *options, const struct nvmfx_keys *keys,
			     struct nvmfx_discovery_entry **entries, size_t *count,
			     struct error *error)
{
	return host_discover_all_from(&(struct host_extras){.keys = keys}, address, options,
				      entries, count, error);
}

int nvmfx_discover_all(const struct nvmfx_address *address, const struct nvmfx_options *options,
		       struct nvmfx_discovery_entry **entries, size_t *count, struct error *error)
{
	return nvmfx_discover_with_keys(address, options, NULL, entries, count, error);
}

int nvmfx_discover(const struct nvmfx_address *address, const struct nvmfx_options *options,
		   struct nvmfx_address **subsystems, size_t *count, struct error *error)
{
	return host_discover_from(&(struct host_extras){0}, address, options, subsystems, count,
				  error);
}
