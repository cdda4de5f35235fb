/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The discovery log. It is made afresh for each read, for that host and the address it came to.
 * A host that reads it in parts compares the generation counter before and after.
 */
#include "nvme/target/controller.h"

#include <stdio.h>
#include <string.h>

struct discovery_writer {
	const struct target_queue *queue;
	struct log_window *window;
	uint64_t entry_count;
};

static bool is_wildcard(const struct target_address *address)
{
	return strcmp(address->host, "0.0.0.0") == 0 || strcmp(address->host, "::") == 0;
}

static void describe_address(struct nvmf_disc_log_entry *entry,
			     const struct target_address *address, const char *host)
{
	char text[sizeof(address->host)];

	entry->trtype = address->transport;
	entry->adrfam = address->family;
	/* A link-local address's %interface names ours, which means nothing to the host. */
	snprintf(text, sizeof(text), "%.*s", (int)strcspn(host, "%"), host);
	ascii_pad(entry->traddr, sizeof(entry->traddr), text);
	snprintf(text, sizeof(text), "%u", address->port);
	ascii_pad(entry->trsvcid, sizeof(entry->trsvcid), text);
}

static void add_entry(struct discovery_writer *writer, const struct target_subsystem *subsystem,
		      const struct target_address *address, uint16_t port_id)
{
	const struct target_address *reached = &writer->queue->local_address;
	struct log_window *window = writer->window;

	/* We know of no address in another family that this host can reach. */
	if (is_wildcard(address) && address->family != reached->family)
		return;

	uint64_t position = sizeof(struct nvmf_discovery_log) +
			    writer->entry_count++ * sizeof(struct nvmf_disc_log_entry);

	window->page_size = position + sizeof(struct nvmf_disc_log_entry);
	if (window->offset >= window->page_size || window->offset + window->length <= position)
		return;

	struct nvmf_disc_log_entry entry = {
		.subtype = subsystem->is_discovery ? NVME_NQN_CURR : NVME_NQN_NVME,
		.treq = NVMF_TREQ_NOT_SPECIFIED | NVMF_TREQ_DISABLE_SQFLOW,
		.portid = port_id,
		.cntlid = TARGET_DYNAMIC_CNTLID,
		.asqsz = MIN(writer->queue->limits->max_admin_queue_depth, UINT16_MAX),
	};

	if (subsystem->is_discovery)
		entry.eflags = NVMF_DISC_EFLAGS_DUPRETINFO | NVMF_DISC_EFLAGS_EPCSD;
	memcpy(entry.subnqn, subsystem->nqn, sizeof(subsystem->nqn));
	describe_address(&entry, address, is_wildcard(address) ? reached->host : address->host);
	log_window_put(window, position, &entry, sizeof(entry));
}

static void add_subsystem(struct discovery_writer *writer, const struct target_subsystem *subsystem)
{
	const struct target_queue *queue = writer->queue;

	if (subsystem->is_discovery)
		add_entry(writer, subsystem, &queue->local_address,
			  port_find_id(queue->target, &queue->listen_address));
	list_for_each(struct target_listener, listener, &subsystem->listeners, in_subsystem) {
		bool is_listed = subsystem->is_discovery &&
				 (address_equals(&listener->address, &queue->listen_address) ||
				  address_equals(&listener->address, &queue->local_address));

		if (!is_listed)
			add_entry(writer, subsystem, &listener->address, listener->port_id);
	}
}

nvme_status_t discovery_log_write(struct target_request *request, struct log_window *window)
{
	const struct target_queue *queue = request->queue;
	struct discovery_writer writer = {.queue = queue, .window = window};

	list_for_each(struct target_subsystem, subsystem, &queue->target->subsystems, in_target) {
		if (subsystem_allows_host(subsystem, queue->host->nqn))
			add_subsystem(&writer, subsystem);
	}

	struct nvmf_discovery_log header = {
		.genctr = queue->target->discovery_generation,
		.numrec = writer.entry_count,
	};

	log_window_put(window, 0, &header, sizeof(header));
	return NVME_SC_SUCCESS;
}

void discovery_note_change(const struct target_subsystem *subsystem, const char *host_nqn)
{
	struct target *target = subsystem->target;

	target->discovery_generation++;
	list_for_each_safe(struct target_controller, controller, &target->discovery->controllers,
			   in_subsystem) {
		const char *nqn = controller->host->nqn;

		if (host_nqn ? strcmp(nqn, host_nqn) == 0 : subsystem_allows_host(subsystem, nqn))
			events_raise(controller, EVENT_DISCOVERY_CHANGED);
	}
}
