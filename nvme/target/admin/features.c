/* SPDX-License-Identifier: BSD-3-Clause */
/* No feature can be saved, so the saved value of each is its default. */
#include "nvme/target/admin/features.h"

#include "nvme/target/admin/ns_visibility.h"
#include "nvme/target/core/controller.h"
#include "nvme/target/core/controller_namespaces.h"
#include "nvme/target/core/events.h"
#include "nvme/target/core/limits.h"
#include "nvme/target/core/namespace_state.h"
#include "nvme/target/core/status.h"
#include "nvme/target/core/subsystem.h"
#include "nvme/target/reservation/features.h"
#include "nvme/target/reservation/reservations.h"

#include <string.h>
#include <uuid/uuid.h>

#define FEATURE_SAVE (1U << 31)
#define ARBITRATION_WRITABLE 0xffffff07
#define COMMAND_SET_COMBINATION 0x1ff /* libnvme's mask is a bit short */
#define SENSOR_COMPOSITE 0
#define SENSOR_ALL 0xf
#define HIGHEST_WORKLOAD_HINT 2

enum feature_capability {
	FEATURE_PER_NAMESPACE = 1 << 1,
	FEATURE_CHANGEABLE = 1 << 2,
};

struct feature {
	uint8_t id;
	uint8_t capabilities;
	bool in_discovery;
	/* `values` are the current ones or the defaults. The answer goes in the completion. */
	nvme_status_t (*get)(struct target_request *request,
			     const struct controller_features *values);
	nvme_status_t (*set)(struct target_request *request, struct controller_features *values);
};

static uint8_t selection_of(const struct nvme_sqe *sqe)
{
	return sqe->cdw10 >> 8 & 7;
}

static uint32_t round_keep_alive(const struct target_controller *controller, uint32_t milliseconds)
{
	if (milliseconds)
		milliseconds = MAX(milliseconds, controller->limits->min_keep_alive_ms);
	return MIN(roundup((uint64_t)milliseconds, KEEP_ALIVE_GRANULARITY_MS), UINT32_MAX);
}

static struct controller_features defaults_of(const struct target_controller *controller)
{
	return (struct controller_features){
		.arbitration = NVME_FEAT_ARBITRATION_BURST_MASK, /* no limit */
		.over_temperature = TEMPERATURE_WARNING,
		.event_configuration = events_supported(controller) & ~NVME_FEAT_AE_SMART_MASK,
		.keep_alive_ms = round_keep_alive(controller, controller->connect_keep_alive_ms),
		.write_cache_enabled = true,
	};
}

static void publish_to_workers(struct target_controller *controller)
{
	atomic_store(&controller->write_through, !controller->features.write_cache_enabled);
}

void features_reset(struct target_controller *controller)
{
	controller->features = defaults_of(controller);
	publish_to_workers(controller);
}

static nvme_status_t answer(struct target_request *request, uint32_t value)
{
	request->cqe.result = value;
	return NVME_SC_SUCCESS;
}

static nvme_status_t get_arbitration(struct target_request *request,
				     const struct controller_features *values)
{
	return answer(request, values->arbitration);
}

static nvme_status_t set_arbitration(struct target_request *request,
				     struct controller_features *values)
{
	values->arbitration = request->sqe.cdw11 & ARBITRATION_WRITABLE;
	return NVME_SC_SUCCESS;
}

static nvme_status_t get_power(struct target_request *request,
			       const struct controller_features *values)
{
	return answer(request, values->power_management);
}

static nvme_status_t set_power(struct target_request *request, struct controller_features *values)
{
	uint8_t value = request->sqe.cdw11;

	if (NVME_GET(value, FEAT_PWRMGMT_PS) != 0 ||
	    NVME_GET(value, FEAT_PWRMGMT_WH) > HIGHEST_WORKLOAD_HINT)
		return REFUSED(NVME_SC_INVALID_FIELD);
	values->power_management = value;
	return NVME_SC_SUCCESS;
}

static bool temperature_is_critical(const struct controller_features *features)
{
	return features->over_temperature <= TEMPERATURE_NOMINAL ||
	       features->under_temperature >= TEMPERATURE_NOMINAL;
}

static nvme_status_t get_temperature(struct target_request *request,
				     const struct controller_features *values)
{
	uint32_t kind = NVME_GET(request->sqe.cdw11, FEAT_TT_THSEL);

	if (NVME_GET(request->sqe.cdw11, FEAT_TT_TMPSEL) != SENSOR_COMPOSITE ||
	    kind > NVME_FEATURE_TEMPTHRESH_THSEL_UNDER)
		return REFUSED(NVME_SC_INVALID_FIELD);
	return answer(request, NVME_SET(kind, FEAT_TT_THSEL) | (kind ? values->under_temperature
								     : values->over_temperature));
}

static nvme_status_t set_temperature(struct target_request *request,
				     struct controller_features *values)
{
	uint32_t value = request->sqe.cdw11;
	uint32_t sensor = NVME_GET(value, FEAT_TT_TMPSEL), kind = NVME_GET(value, FEAT_TT_THSEL);
	bool was_critical = temperature_is_critical(values);

	if ((sensor != SENSOR_COMPOSITE && sensor != SENSOR_ALL) ||
	    kind > NVME_FEATURE_TEMPTHRESH_THSEL_UNDER)
		return REFUSED(NVME_SC_INVALID_FIELD);
	if (kind == NVME_FEATURE_TEMPTHRESH_THSEL_UNDER)
		values->under_temperature = NVME_GET(value, FEAT_TT_TMPTH);
	else
		values->over_temperature = NVME_GET(value, FEAT_TT_TMPTH);
	if (!was_critical && temperature_is_critical(values))
		events_raise(request->queue->controller, EVENT_TEMPERATURE);
	return NVME_SC_SUCCESS;
}

static nvme_status_t get_error_recovery(struct target_request *request,
					const struct controller_features *values)
{
	const struct target_namespace *namespace =
		queue_find_namespace(request->queue, request->sqe.nsid);
	bool wants_current = values == &request->queue->controller->features;

	if (!namespace)
		return refuse_nsid(request);
	return answer(request, wants_current ? namespace_state(namespace)->error_recovery_time : 0);
}

static nvme_status_t set_error_recovery(struct target_request *request,
					struct controller_features *values)
{
	const struct target_controller *controller = request->queue->controller;
	uint32_t nsid = request->sqe.nsid, value = request->sqe.cdw11;

	(void)values;
	if (NVME_GET(value, FEAT_ERROR_RECOVERY_DULBE))
		return REFUSED(NVME_SC_INVALID_FIELD);
	for (const struct target_namespace *each = controller_next_namespace(controller, 0); each;
	     each = controller_next_namespace(controller, each->nsid)) {
		if (nsid == NVME_NSID_ALL || nsid == each->nsid)
			namespace_state(each)->error_recovery_time =
				NVME_GET(value, FEAT_ERROR_RECOVERY_TLER);
	}
	return NVME_SC_SUCCESS;
}

static nvme_status_t get_write_cache(struct target_request *request,
				     const struct controller_features *values)
{
	return answer(request, values->write_cache_enabled);
}

static nvme_status_t set_write_cache(struct target_request *request,
				     struct controller_features *values)
{
	values->write_cache_enabled = NVME_GET(request->sqe.cdw11, FEAT_VWC_WCE);
	publish_to_workers(request->queue->controller);
	return NVME_SC_SUCCESS;
}

static nvme_status_t get_queue_count(struct target_request *request,
				     const struct controller_features *values)
{
	uint32_t last = request->queue->limits->max_io_queues - 1;

	(void)values;
	return answer(request, NVME_SET(last, FEAT_NRQS_NSQR) | NVME_SET(last, FEAT_NRQS_NCQR));
}

/* A queue costs nothing until it connects, so every host is granted all there are. */
static nvme_status_t set_queue_count(struct target_request *request,
				     struct controller_features *values)
{
	if (NVME_GET(request->sqe.cdw11, FEAT_NRQS_NSQR) == UINT16_MAX ||
	    NVME_GET(request->sqe.cdw11, FEAT_NRQS_NCQR) == UINT16_MAX)
		return REFUSED(NVME_SC_INVALID_FIELD);
	if (controller_has_io_queue(request->queue->controller, 0))
		return REFUSED(NVME_SC_CMD_SEQ_ERROR);
	return get_queue_count(request, values);
}

static nvme_status_t get_write_atomicity(struct target_request *request,
					 const struct controller_features *values)
{
	return answer(request, values->write_atomicity);
}

static nvme_status_t set_write_atomicity(struct target_request *request,
					 struct controller_features *values)
{
	values->write_atomicity = NVME_GET(request->sqe.cdw11, FEAT_WA_DN);
	return NVME_SC_SUCCESS;
}

static nvme_status_t get_events(struct target_request *request,
				const struct controller_features *values)
{
	return answer(request, values->event_configuration);
}

/* Hosts enable events that were never offered. Refusing would cost them the others too. */
static nvme_status_t set_events(struct target_request *request, struct controller_features *values)
{
	struct target_controller *controller = request->queue->controller;
	uint32_t newly_enabled = request->sqe.cdw11 & ~values->event_configuration;

	values->event_configuration = request->sqe.cdw11 & events_supported(controller);
	if ((newly_enabled & NVME_SMART_CRIT_TEMPERATURE) && temperature_is_critical(values))
		events_raise(controller, EVENT_TEMPERATURE);
	if (newly_enabled & NVME_CTRL_OAES_ANA) /* it may have changed since the host read it */
		ana_raise_missed_event(controller);
	return NVME_SC_SUCCESS;
}

static nvme_status_t get_keep_alive(struct target_request *request,
				    const struct controller_features *values)
{
	return answer(request, values->keep_alive_ms);
}

static nvme_status_t set_keep_alive(struct target_request *request,
				    struct controller_features *values)
{
	values->keep_alive_ms = round_keep_alive(request->queue->controller, request->sqe.cdw11);
	request->queue->controller->keep_alive_restarted = true;
	return NVME_SC_SUCCESS;
}

/* Identify lists one combination of command sets, whose index is 0. */
static nvme_status_t get_command_sets(struct target_request *request,
				      const struct controller_features *values)
{
	(void)values;
	return answer(request, 0);
}

static nvme_status_t set_command_sets(struct target_request *request,
				      struct controller_features *values)
{
	bool is_in_use = NVME_CC_CSS(request->queue->controller->configuration) == NVME_CC_CSS_CSI;

	(void)values;
	if (is_in_use && (request->sqe.cdw11 & COMMAND_SET_COMBINATION))
		return REFUSED_SPECIFIC(NVME_SC_IOCS_COMBINATION_REJECTED);
	return NVME_SC_SUCCESS;
}

/* Only the 128-bit host identifier comes as data. */
uint64_t features_set_length(const struct nvme_sqe *sqe)
{
	bool has_data = (uint8_t)sqe->cdw10 == NVME_FEAT_FID_HOST_ID &&
			NVME_GET(sqe->cdw11, FEAT_HOSTID_EXHID);

	return has_data ? sizeof(((struct target_controller *)NULL)->host_id) : 0;
}

uint64_t features_get_length(const struct nvme_sqe *sqe)
{
	return selection_of(sqe) == NVME_GET_FEATURES_SEL_SUPPORTED ? 0 : features_set_length(sqe);
}

static nvme_status_t get_host_id(struct target_request *request,
				 const struct controller_features *values)
{
	(void)values;
	if (!request->length)
		return REFUSED(NVME_SC_INVALID_FIELD);
	memcpy(request->data, request->queue->controller->host_id, request->length);
	return NVME_SC_SUCCESS;
}

/*
 * A host may set its identifier only if its Connect left it zero, and only before it has an I/O
 * queue, since workers read it.
 */
static nvme_status_t set_host_id(struct target_request *request, struct controller_features *values)
{
	struct target_controller *controller = request->queue->controller;

	(void)values;
	if (!uuid_is_null(controller->host_id) || !list_is_empty(&controller->io_queues))
		return REFUSED(NVME_SC_CMD_SEQ_ERROR);
	if (!request->length || uuid_is_null(request->data))
		return REFUSED(NVME_SC_INVALID_FIELD);
	uuid_copy(controller->host_id, request->data);
	reservations_bind(controller);
	return NVME_SC_SUCCESS;
}

static const struct feature features[] = {
	{NVME_FEAT_FID_ARBITRATION, FEATURE_CHANGEABLE, false, get_arbitration, set_arbitration},
	{NVME_FEAT_FID_POWER_MGMT, FEATURE_CHANGEABLE, false, get_power, set_power},
	{NVME_FEAT_FID_TEMP_THRESH, FEATURE_CHANGEABLE, false, get_temperature, set_temperature},
	{NVME_FEAT_FID_ERR_RECOVERY, FEATURE_CHANGEABLE | FEATURE_PER_NAMESPACE, false,
	 get_error_recovery, set_error_recovery},
	{NVME_FEAT_FID_VOLATILE_WC, FEATURE_CHANGEABLE, false, get_write_cache, set_write_cache},
	{NVME_FEAT_FID_NUM_QUEUES, FEATURE_CHANGEABLE, false, get_queue_count, set_queue_count},
	{NVME_FEAT_FID_WRITE_ATOMIC, FEATURE_CHANGEABLE, false, get_write_atomicity,
	 set_write_atomicity},
	{NVME_FEAT_FID_ASYNC_EVENT, FEATURE_CHANGEABLE, true, get_events, set_events},
	{NVME_FEAT_FID_KATO, FEATURE_CHANGEABLE, true, get_keep_alive, set_keep_alive},
	{NVME_FEAT_FID_IOCS_PROFILE, FEATURE_CHANGEABLE, false, get_command_sets, set_command_sets},
	{NVME_FEAT_FID_HOST_ID, FEATURE_CHANGEABLE, false, get_host_id, set_host_id},
	{NVME_FEAT_FID_RESV_MASK, FEATURE_CHANGEABLE | FEATURE_PER_NAMESPACE, false,
	 reservation_mask_get, reservation_mask_set},
	{NVME_FEAT_FID_RESV_PERSIST, FEATURE_CHANGEABLE | FEATURE_PER_NAMESPACE, false,
	 reservation_persistence_get, reservation_persistence_set},
};

static const struct feature *find_feature(const struct target_request *request)
{
	bool is_discovery = request->queue->controller->subsystem->is_discovery;

	for (size_t i = 0; i < ARRAY_SIZE(features); i++) {
		if (features[i].id == (uint8_t)request->sqe.cdw10 &&
		    (features[i].in_discovery || !is_discovery))
			return &features[i];
	}
	return NULL;
}

static nvme_status_t namespace_refusal(const struct feature *feature,
				       const struct target_request *request)
{
	return feature->capabilities & FEATURE_PER_NAMESPACE ? check_admin_access(request)
							     : NVME_SC_SUCCESS;
}

nvme_status_t features_get(struct target_request *request)
{
	const struct target_controller *controller = request->queue->controller;
	const struct feature *feature = find_feature(request);
	struct controller_features defaults = defaults_of(controller);

	if (!feature)
		return REFUSED(NVME_SC_INVALID_FIELD);
	switch (selection_of(&request->sqe)) {
	case NVME_GET_FEATURES_SEL_CURRENT:
		return namespace_refusal(feature, request)
			       ?: feature->get(request, &controller->features);
	case NVME_GET_FEATURES_SEL_DEFAULT:
	case NVME_GET_FEATURES_SEL_SAVED:
		return namespace_refusal(feature, request) ?: feature->get(request, &defaults);
	case NVME_GET_FEATURES_SEL_SUPPORTED:
		return answer(request, feature->capabilities);
	default:
		return REFUSED(NVME_SC_INVALID_FIELD);
	}
}

nvme_status_t features_set(struct target_request *request)
{
	const struct feature *feature = find_feature(request);
	uint32_t nsid = request->sqe.nsid;

	if (!feature)
		return REFUSED(NVME_SC_INVALID_FIELD);
	if (request->sqe.cdw10 & FEATURE_SAVE)
		return REFUSED_SPECIFIC(NVME_SC_FEATURE_NOT_SAVEABLE);
	if (!(feature->capabilities & FEATURE_PER_NAMESPACE) && nsid != NVME_NSID_NONE &&
	    nsid != NVME_NSID_ALL)
		return REFUSED_SPECIFIC(NVME_SC_FEATURE_NOT_PER_NS);
	return namespace_refusal(feature, request)
		       ?: feature->set(request, &request->queue->controller->features);
}
