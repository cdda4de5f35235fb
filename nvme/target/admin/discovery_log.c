/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The discovery log. It is made afresh for each read, for that host and the address it came to.
 * A host that reads it in parts compares the generation counter before and after.
 */
#include "nvme/target/admin/discovery_log.h"

#include "nvme/target/core/controller.h"
#include "nvme/target/core/discovery_filter.h"
#include "nvme/target/core/listener.h"
#include "nvme/target/core/log_window.h"
#include "nvme/target/core/secure_channel.h"
#include "nvme/target/core/subsystem.h"
#include "nvme/target/core/target.h"

#include <stdio.h>
#include <string.h>

#define MIN_ADMIN_QUEUE_ENTRIES 32 /* what any target offers */

struct discovery_writer {
	const struct target_queue *queue;
	struct log_window *window;
	uint64_t entry_count;
};

static void describe_address(struct nvmf_disc_log_entry *entry,
			     const struct target_address *address, const char *host)
{
	entry->trtype = address->transport;
	entry->adrfam = address->family;
	if (address->transport == NVMF_TRTYPE_RDMA) {
		entry->tsas.rdma.qptype = NVMF_RDMA_QPTYPE_CONNECTED;
		entry->tsas.rdma.prtype = NVMF_RDMA_PRTYPE_NOT_SPECIFIED;
		entry->tsas.rdma.cms = NVMF_RDMA_CMS_RDMA_CM;
	}
	/*
	 * Zeros pad both fields, as in Linux's target: FreeBSD does not trim spaces. A link-local
	 * address's %interface names ours, which means nothing to the host.
	 */
	snprintf(entry->traddr, sizeof(entry->traddr), "%.*s", (int)strcspn(host, "%"), host);
	snprintf(entry->trsvcid, sizeof(entry->trsvcid), "%u", address->port);
}

static uint64_t position_of(uint64_t index)
{
	return sizeof(struct nvmf_discovery_log) + index * sizeof(struct nvmf_disc_log_entry);
}

/* Counts one more entry, and returns whether the host has asked for any of it. */
static bool begin_entry(struct discovery_writer *writer)
{
	struct log_window *window = writer->window;
	uint64_t position = position_of(writer->entry_count++);

	window->page_size = position_of(writer->entry_count);
	return window->offset < window->page_size && window->offset + window->length > position;
}

static void put_entry(struct discovery_writer *writer, struct nvmf_disc_log_entry *entry)
{
	entry->cntlid = TARGET_DYNAMIC_CNTLID;
	log_window_put(writer->window, position_of(writer->entry_count - 1), entry, sizeof(*entry));
}

static void add_referral(struct discovery_writer *writer, const struct target_referral *referral)
{
	if (!discovery_shows_referral(writer->queue, referral) || !begin_entry(writer))
		return;

	struct nvmf_disc_log_entry entry = {
		.subtype = strcmp(referral->nqn, NVME_DISC_SUBSYS_NAME) == 0 ? NVME_NQN_DISC
									     : NVME_NQN_NVME,
		.treq = referral->secure_channel ? NVMF_TREQ_REQUIRED : NVMF_TREQ_NOT_REQUIRED,
		.asqsz = MIN_ADMIN_QUEUE_ENTRIES,
	};

	memcpy(entry.subnqn, referral->nqn, sizeof(referral->nqn));
	describe_address(&entry, &referral->address, referral->address.host);
	if (referral->secure_channel && referral->address.transport == NVMF_TRTYPE_TCP)
		entry.tsas.tcp.sectype = NVMF_TCP_SECTYPE_TLS13;
	put_entry(writer, &entry);
}

/* A host that has no key hears of TLS only where it cannot do without. */
static void describe_security(struct nvmf_disc_log_entry *entry, const struct target_queue *queue,
			      const struct target_subsystem *subsystem,
			      const struct target_listener *listener)
{
	enum nvmf_treq treq = secure_channel_requirement(
		subsystem, listener ?: subsystem_listener_for(subsystem, queue), queue->host->nqn);

	if (!listener && port_requires_tls(queue))
		treq = NVMF_TREQ_REQUIRED;
	entry->treq |= treq;
	if (treq != NVMF_TREQ_NOT_SPECIFIED)
		entry->tsas.tcp.sectype = NVMF_TCP_SECTYPE_TLS13;
}

/* Without a `listener`, this is the discovery service at the address that the host reached. */
static void add_entry(struct discovery_writer *writer, const struct target_subsystem *subsystem,
		      const struct target_listener *listener, uint16_t port_id)
{
	const struct target_address *reached = &writer->queue->local_address;
	const struct target_address *address = listener ? &listener->address : reached;

	if (!discovery_shows_listener(writer->queue, address))
		return;
	if (!begin_entry(writer))
		return;

	struct nvmf_disc_log_entry entry = {
		.subtype = subsystem->is_discovery ? NVME_NQN_CURR : NVME_NQN_NVME,
		.treq = NVMF_TREQ_NOT_SPECIFIED | NVMF_TREQ_DISABLE_SQFLOW,
		.portid = port_id,
		.asqsz = MIN(writer->queue->limits->max_admin_queue_depth, UINT16_MAX),
	};

	if (address->transport != reached->transport)
		entry.asqsz = MIN_ADMIN_QUEUE_ENTRIES;
	if (subsystem->is_discovery)
		entry.eflags = NVMF_DISC_EFLAGS_DUPRETINFO | NVMF_DISC_EFLAGS_EPCSD;
	memcpy(entry.subnqn, subsystem->nqn, sizeof(subsystem->nqn));
	describe_address(&entry, address,
			 address_is_wildcard(address) ? reached->host : address->host);
	if (address->transport == NVMF_TRTYPE_TCP)
		describe_security(&entry, writer->queue, subsystem, listener);
	put_entry(writer, &entry);
}

static void add_subsystem(struct discovery_writer *writer, const struct target_subsystem *subsystem)
{
	const struct target_queue *queue = writer->queue;

	if (subsystem->is_discovery)
		add_entry(writer, subsystem, NULL,
			  port_find_id(queue->target, &queue->listen_address));
	list_for_each(struct target_listener, listener, &subsystem->listeners, in_subsystem) {
		if (!subsystem->is_discovery || !address_serves(&listener->address, queue))
			add_entry(writer, subsystem, listener, listener->port_id);
	}
}

/*
 * Adds the entries from the cursor on, and moves that to the end of the window. It stops there
 * unless it must count them all.
 */
static void add_entries(struct discovery_writer *writer, struct discovery_cursor *cursor,
			bool must_count)
{
	const struct target_queue *queue = writer->queue;
	const uint64_t end = writer->window->offset + writer->window->length;

	writer->entry_count = cursor->first_entry;
	for (const struct list *node = &cursor->subsystem->in_target;
	     node != &queue->target->subsystems; node = node->next) {
		const struct target_subsystem *subsystem =
			container_of(node, struct target_subsystem, in_target);
		uint64_t first = writer->entry_count;

		if (!must_count && position_of(first) >= end)
			return;
		if (!subsystem->is_private &&
		    subsystem_allows_host(subsystem, queue->host->nqn, queue))
			add_subsystem(writer, subsystem);
		/* Only a subsystem that has entries is sure to last as long as the generation. */
		if (writer->entry_count > first && position_of(first) <= end) {
			cursor->subsystem = subsystem;
			cursor->first_entry = first;
		}
	}
	list_for_each(struct target_referral, referral, &queue->target->referrals, in_target)
		add_referral(writer, referral);
}

nvme_status_t discovery_log_write(struct target_request *request, struct log_window *window)
{
	const struct target_queue *queue = request->queue;
	const struct target *target = queue->target;
	struct discovery_cursor *cursor = &queue->controller->discovery_cursor;
	struct discovery_writer writer = {.queue = queue, .window = window};

	if (cursor->subsystem && cursor->generation == target->discovery_generation &&
	    window->offset >= position_of(cursor->first_entry)) {
		add_entries(&writer, cursor, false);
		window->page_size = position_of(cursor->entry_count);
		return NVME_SC_SUCCESS;
	}
	*cursor = (struct discovery_cursor){
		.subsystem = target->discovery, /* the first */
		.generation = target->discovery_generation,
	};
	add_entries(&writer, cursor, true);
	cursor->entry_count = writer.entry_count;

	struct nvmf_discovery_log header = {
		.genctr = queue->target->discovery_generation,
		.numrec = writer.entry_count,
	};

	log_window_put(window, 0, &header, sizeof(header));
	return NVME_SC_SUCCESS;
}
