/* SPDX-License-Identifier: BSD-3-Clause */
/* Controllers and their admin commands. All on the control thread, except where a field says so. */
#pragma once

#include "nvme/target/known_hosts.h"
#include "nvme/target/ns_visibility.h"
#include "nvme/target/stale_controller.h"

#include <pthread.h>

#define CONTROLLER_MAX_EVENT_REQUESTS 4
#define CONTROLLER_MAX_ABORTS 4
#define CONTROLLER_ERROR_LOG_ENTRIES 32

/* In kelvins. Only drives have a sensor, but the specification wants these of everyone. */
#define TEMPERATURE_NOMINAL 293
#define TEMPERATURE_WARNING 343
#define TEMPERATURE_CRITICAL 358

enum controller_event {
	EVENT_TEMPERATURE,
	EVENT_RESERVATION,
	EVENT_NAMESPACE_CHANGED,
	EVENT_ANA_CHANGED,
	EVENT_DISCOVERY_CHANGED,
	EVENT_COUNT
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

struct controller_features {
	uint32_t arbitration;
	uint32_t power_management;
	uint32_t over_temperature, under_temperature;
	uint32_t write_atomicity;
	uint32_t event_configuration;
	uint32_t keep_alive_ms;
	bool write_cache_enabled;
};

/* Workers add to it too. Only a command that fails takes the lock. */
struct error_log {
	pthread_mutex_t lock;
	uint64_t count;
	struct nvme_error_log_page entries[CONTROLLER_ERROR_LOG_ENTRIES];
};

/* Travels to a worker and back once for each namespace. */
struct shutdown_flush {
	struct message message;
	struct bdev_io io;
	const struct target_namespace *namespace;
	uint32_t last_nsid;
	bool in_progress, failed;
};

/* An Abort that goes from worker to worker in search of its command. */
struct controller_abort {
	struct worker_visit visit;
	struct target_controller *controller; /* NULL while this is free */
	struct target_request *request;	      /* NULL once answered */
	uint64_t deadline;
	uint16_t qid, cid;
	bool aborted;
	atomic_bool given_up;
};

struct target_controller {
	/* Every write reads this, so it has a quiet line. */
	_Alignas(CACHE_LINE) atomic_bool write_through;
	struct ns_visibility visibility; /* read as often, and written as seldom */

	_Alignas(CACHE_LINE) struct target_subsystem *subsystem;
	struct target_host *host;
	const struct target_limits *limits;
	struct list in_subsystem; /* among its controllers, or its ended ones */
	struct list in_target;	  /* until it ends */
	uint16_t cntlid;
	uint8_t host_id[16];
	struct target_queue *admin_queue; /* NULL once released */
	struct list io_queues;		  /* until released, so the ending ones too */

	uint32_t configuration; /* CC */
	unsigned shutdown_status;
	bool ready, fatal, resetting, was_enabled, ended;
	struct shutdown_flush flush;
	struct stale_check stale;

	struct known_host *known_host; /* from its enabling until its shutdown or end */
	struct seen_set seen;
	bool has_old_disks;	   /* its host came back with some */
	bool waits_for_other_path; /* see stale_nsids.c */
	bool has_missed_identify;  /* see identify_wait.c */

	uint32_t connect_keep_alive_ms;
	bool heard_from_host, keep_alive_restarted; /* since the last tick */
	uint64_t last_heard_at, interval_began_at, io_completions_seen;

	struct controller_abort aborts[CONTROLLER_MAX_ABORTS];
	struct controller_features features;
	struct controller_events events;
	struct error_log error_log;
};

/* NS_HIDDEN or an ANA state. On any thread, for an NSID from 1 to max_namespaces. */
static inline uint8_t controller_ns_state(const struct target_controller *controller, uint32_t nsid)
{
	/* Acquire: a pending namespace gets its device before it becomes usable. */
	return atomic_load_explicit(&controller->visibility.states[nsid - 1], memory_order_acquire);
}

/* Whether it takes admin commands and I/O queues. */
static inline bool controller_is_operational(const struct target_controller *controller)
{
	return controller->ready && !controller->fatal && !controller->resetting &&
	       !controller->ended && controller->shutdown_status == NVME_CSTS_SHST_NORMAL;
}

/* controller.c. Creation returns NULL when there is no free id or no memory. */
struct target_controller *controller_create(struct target_subsystem *subsystem,
					    struct target_queue *admin_queue,
					    const struct nvmf_connect_data *data,
					    uint32_t keep_alive_ms);
struct target_controller *controller_find(const struct target_subsystem *subsystem,
					  uint16_t cntlid);
bool controller_has_io_queue(const struct target_controller *controller, uint16_t qid);
void controller_end_io_queue(struct target_queue *queue);
void controller_end_io_queues(struct target_controller *controller);
void controller_end(struct target_controller *controller);
void controller_disconnect(struct target_controller *controller); /* ends it, from our side */
void controller_release_queue(struct target_controller *controller, struct target_queue *queue);
void controller_tick(struct target_controller *controller, uint64_t now);

/* properties.c. Advancing takes a reset, shutdown or enabling as far as it can go now. */
nvme_status_t property_get(struct target_request *request);
nvme_status_t property_set(struct target_request *request);
void controller_advance(struct target_controller *controller);

/* connect.c */
nvme_status_t connect_execute(struct target_request *request);

/* admin.c. Handlers return a status, or this if they have kept the request. */
#define STATUS_PENDING ((nvme_status_t)0xffff)
nvme_status_t admin_prepare(struct target_request *request);
void admin_execute(struct target_request *request);
uint32_t admin_command_effects(const struct target_controller *controller, uint8_t opcode);

/* abort.c */
nvme_status_t abort_execute(struct target_request *request);
void aborts_tick(struct target_controller *controller, uint64_t now);

/* identify.c */
nvme_status_t identify_execute(struct target_request *request);

/* features.c */
void features_reset(struct target_controller *controller);
uint64_t features_get_length(const struct nvme_sqe *sqe);
uint64_t features_set_length(const struct nvme_sqe *sqe);
nvme_status_t features_get(struct target_request *request);
nvme_status_t features_set(struct target_request *request);
bool features_temperature_is_critical(const struct controller_features *features);

/* events.c */
uint32_t events_supported(const struct target_controller *controller);
nvme_status_t events_request(struct target_request *request);
void events_reset(struct target_controller *controller);
void events_raise(struct target_controller *controller, enum controller_event event);
void events_note_log_read(struct target_controller *controller, uint8_t log_id);
void events_add_changed_nsid(struct target_controller *controller, uint32_t nsid); /* no event */
void events_note_namespace_changed(struct target_subsystem *subsystem, uint32_t nsid);
void events_note_namespace_changed_for(struct target_controller *controller, uint32_t nsid);

/* log_pages.c. A page is written piece by piece, and the window keeps what the host asked for. */
struct log_window {
	uint8_t *data;
	uint64_t offset, length;
	uint64_t page_size; /* the end of the furthest piece */
};

void log_window_put(struct log_window *window, uint64_t position, const void *bytes, size_t size);
uint64_t log_page_length(const struct nvme_sqe *sqe);
nvme_status_t log_page_get(struct target_request *request);

/* ana.c. Linux ignores ANA unless the largest log fits in one transfer. */
bool ana_is_usable(const struct target_subsystem *subsystem, const struct target_limits *limits);
void ana_describe_controller(const struct target_controller *controller, struct nvme_id_ctrl *id);
nvme_status_t ana_log_write(struct target_request *request, struct log_window *window);

/* smart.c */
nvme_status_t smart_log_write(struct target_request *request, struct log_window *window);

/* error_log.c. Recording is for the thread of the request's queue. */
void error_log_record(const struct target_request *request, nvme_status_t status);
uint64_t error_log_count(struct target_controller *controller);
nvme_status_t error_log_write(struct target_request *request, struct log_window *window);

/* discovery.c. A change concerns `host_nqn`, or with NULL every host that may use the subsystem. */
nvme_status_t discovery_log_write(struct target_request *request, struct log_window *window);
void discovery_note_change(const struct target_subsystem *subsystem, const char *host_nqn);
