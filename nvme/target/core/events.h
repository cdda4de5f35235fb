/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Asynchronous events, on the control thread. An event waits for an Asynchronous Event Request.
 * Once reported, its kind is masked until the host reads its log page without asking to retain the
 * event. That page covers all that the host has missed.
 */
#pragma once

#include "nvmfx/list.h"
#include "nvmfx/nvme_wire.h"

struct target_controller;
struct target_request;
struct target_subsystem;

#define CONTROLLER_MAX_EVENT_REQUESTS 4
#define RESERVATION_LOG_ENTRIES 64

enum controller_event {
	EVENT_TEMPERATURE,
	EVENT_RESERVATION,
	EVENT_NAMESPACE_CHANGED,
	EVENT_ANA_CHANGED,
	EVENT_DISCOVERY_CHANGED,
	EVENT_CROSS_RESET_COMPLETED,
	EVENT_COUNT
};

/* The reservation notifications that the host has not read, oldest first. */
struct reservation_log {
	uint64_t last_number;
	unsigned count;
	struct reservation_notification {
		uint64_t number;
		uint32_t nsid;
		uint8_t type;
	} entries[RESERVATION_LOG_ENTRIES];
};

struct controller_events {
	struct list requests;
	unsigned request_count;
	bool pending[EVENT_COUNT]; /* happened, and waits for a request */
	bool masked[EVENT_COUNT];  /* reported, and its log page has not been read since */
	uint32_t changed_nsids[NVME_ID_NS_LIST_MAX]; /* ascending */
	unsigned changed_count;			     /* past the array's size if it overflowed */
	struct reservation_log reservation_log;
};

/* The bits of the Asynchronous Event Configuration feature that the controller offers. */
uint32_t events_supported(const struct target_controller *controller);

/* Runs an Asynchronous Event Request. */
nvme_status_t events_request(struct target_request *request);

void events_reset(struct target_controller *controller);
void events_raise(struct target_controller *controller, enum controller_event event);
void events_note_log_read(struct target_controller *controller, uint8_t log_id);

/* Adds to the Changed Namespace List, and raises no event. */
void events_add_changed_nsid(struct target_controller *controller, uint32_t nsid);

/* These two also raise the event: on every controller that sees the namespace, or on one. */
void events_note_namespace_changed(struct target_subsystem *subsystem, uint32_t nsid);
void events_note_namespace_changed_for(struct target_controller *controller, uint32_t nsid);

/* The discovery log has changed for `host_nqn`, or with NULL for all who may use the subsystem. */
void discovery_note_change(const struct target_subsystem *subsystem, const char *host_nqn);
