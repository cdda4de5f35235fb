/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/drive/describe.h"

#include "daemon/rpc/bdev.h"
#include "daemon/rpc/describe.h"
#include "nvme/pci/topology.h"

#include <glob.h>
#include <nvme/ioctl.h>
#include <string.h>

#define ZERO_CELSIUS 273
#define PROGRESS_WHOLE 65536
#define SLOT_MASK 7
#define NEXT_SLOT_SHIFT 4
#define MTFA_UNIT_MS 100

const char *const drive_sanitize_actions[] = {"block-erase", "overwrite", "crypto-erase", NULL};

static void add_names(json_object *object, const struct drive_summary *summary)
{
	json_set_text(object, "model_number", summary->model);
	json_set_text(object, "serial_number", summary->serial);
	json_set_text(object, "firmware_revision", summary->firmware);
}

static const char *state_of(const struct drive_summary *summary, const char *activity,
			    const char *otherwise)
{
	if (summary->has_failed)
		return "failed";
	return summary->is_sanitizing ? "being sanitized" : activity ?: otherwise;
}

/* `asker` is the job that wants this, whose own activity is over; or NULL. */
static json_object *describe_briefly(struct server *server, const char *address,
				     const struct drive_job *asker)
{
	const struct drive_job *job = asker ?: drive_job_at(address);
	struct drive *drive = job && job->can_lend_drive ? job->drive : NULL;
	json_object *object = json_object_new_object(), *bdevs = json_object_new_array();
	const char *state = "not attached";
	struct drive_summary summary = {0};
	unsigned exported = 0;

	json_set_text(object, "traddr", address);
	json_set_text(object, "name", NULL);
	list_for_each(struct bdev, bdev, bdev_set_devices(server_bdevs(server)), in_set) {
		if (!drive_has_bdev(address, bdev))
			continue;
		drive = drive ?: drive_of_bdev(bdev);
		json_set(object, "name",
			 json_object_new_string_len(bdev->name,
						    (int)rpc_controller_name_length(bdev)));
		json_append(bdevs, json_object_new_string(bdev->name));
		exported += bdev->claim != NULL;
	}
	if (json_count(bdevs))
		state = !drive ? "pending" : exported ? "exported" : "attached";
	if (drive) {
		drive_get_summary(drive, &summary);
		add_names(object, &summary);
	}
	json_set_text(object, "state",
		      state_of(&summary, job && !asker ? job->activity : NULL, state));
	if (summary.is_sanitizing)
		json_set_number(object, "sanitized_percent",
				summary.sanitize_progress * 100U / PROGRESS_WHOLE);
	json_set(object, "bdevs", bdevs);
	return object;
}

static void add_once(json_object *list, struct server *server, const char *text)
{
	char address[PCI_ADDRESS_SIZE];
	struct error ignored;

	if (pci_address_normalize(text, address, &ignored) < 0)
		return;
	for (size_t i = 0; i < json_count(list); i++)
		if (strcmp(json_get_text(json_at(list, i), "traddr"), address) == 0)
			return;
	json_append(list, describe_briefly(server, address, NULL));
}

json_object *drive_describe_all(struct server *server)
{
	json_object *list = json_object_new_array();
	glob_t bound = {0};

	list_for_each(struct bdev, bdev, bdev_set_devices(server_bdevs(server)), in_set)
		if (bdev_belongs_to(bdev, &bdev_pci_kind))
			add_once(list, server, bdev->source);
	glob("/sys/bus/pci/drivers/" VFIO_DRIVER "/*:*", 0, NULL, &bound);
	for (size_t i = 0; i < bound.gl_pathc; i++) {
		char address[PCI_ADDRESS_SIZE];
		struct error ignored;

		if (pci_find_drive(strrchr(bound.gl_pathv[i], '/') + 1, address, &ignored) == 0)
			add_once(list, server, address);
	}
	globfree(&bound);
	return list;
}

json_object *drive_describe_firmware(const struct drive_survey *survey)
{
	const struct nvme_id_ctrl *controller = &survey->controller;
	const struct nvme_firmware_slot *log = &survey->firmware;
	json_object *object = json_object_new_object(), *slots = json_object_new_array();

	json_set_flag(object, "can_update", controller->oacs & NVME_CTRL_OACS_FW);
	json_set_flag(object, "can_activate_immediately",
		      controller->frmw & NVME_CTRL_FRMW_FW_ACT_NO_RESET);
	json_set_number(object, "max_activation_ms", (uint64_t)controller->mtfa * MTFA_UNIT_MS);
	for (unsigned number = 1; number <= drive_firmware_slot_count(controller); number++) {
		json_object *slot = json_append(slots, json_object_new_object());
		char revision[sizeof(log->frs[0]) + 1];

		drive_copy_text(revision, log->frs[number - 1], sizeof(log->frs[0]));
		json_set_number(slot, "slot", number);
		json_set_text(slot, "revision", revision);
		json_set_flag(slot, "active", (log->afi & SLOT_MASK) == number);
		json_set_flag(slot, "next", (log->afi >> NEXT_SLOT_SHIFT & SLOT_MASK) == number);
		json_set_flag(slot, "read_only",
			      number == 1 && (controller->frmw & NVME_CTRL_FRMW_1ST_RO));
	}
	json_set(object, "slots", slots);
	return object;
}

static json_object *describe_format(const struct nvme_id_ctrl *controller)
{
	json_object *object = json_object_new_object();

	json_set_flag(object, "can_format", controller->oacs & NVME_CTRL_OACS_FORMAT);
	json_set_flag(object, "can_crypto_erase", controller->fna & NVME_CTRL_FNA_CRYPTO_ERASE);
	json_set_flag(object, "formats_all_namespaces",
		      controller->fna & NVME_CTRL_FNA_FMT_ALL_NAMESPACES);
	json_set_flag(object, "erases_all_namespaces",
		      controller->fna & NVME_CTRL_FNA_SEC_ALL_NAMESPACES);
	return object;
}

static json_object *describe_sanitize(const struct drive_survey *survey)
{
	static const char *const outcomes[NVME_SANITIZE_SSTAT_STATUS_MASK + 1] = {
		"none", "succeeded", "in progress", "failed", "succeeded"};
	json_object *object = json_object_new_object();
	json_object *actions = json_set(object, "actions", json_object_new_array());

	for (unsigned i = 0; drive_sanitize_actions[i]; i++) {
		struct nvme_sqe command;
		struct error ignored;

		if (drive_make_sanitize(survey, NVME_SANITIZE_SANACT_START_BLOCK_ERASE + i,
					&command, &ignored) == 0)
			json_append(actions, json_object_new_string(drive_sanitize_actions[i]));
	}
	json_set_text(object, "last",
		      outcomes[survey->sanitize.sstat & NVME_SANITIZE_SSTAT_STATUS_MASK]);
	return object;
}

static uint64_t block_size_of(const struct nvme_lbaf *format)
{
	return format->ds < 32 ? (uint64_t)1 << format->ds : 0;
}

static void add_bdev(json_object *object, const struct drive_job *job, uint32_t nsid)
{
	struct server *server = job->call->service->server;

	list_for_each(struct bdev, bdev, bdev_set_devices(server_bdevs(server)), in_set) {
		if (!drive_has_bdev(job->address, bdev) || bdev->drive_nsid != nsid)
			continue;
		json_set_text(object, "bdev", bdev->name);
		json_set(object, "uuid", rpc_new_uuid(bdev->uuid));
		json_set_flag(object, "exported", bdev->claim);
	}
}

static json_object *describe_namespace(const struct drive_job *job,
				       const struct drive_survey_namespace *namespace)
{
	const struct nvme_id_ns *data = &namespace->data;
	const struct nvme_lbaf *in_use = &data->lbaf[namespace->format];
	json_object *object = json_object_new_object(), *formats = json_object_new_array();

	json_set_number(object, "nsid", namespace->nsid);
	json_set_number(object, "num_blocks", data->nsze);
	json_set_number(object, "block_size", block_size_of(in_use));
	json_set_number(object, "metadata_size", in_use->ms);
	json_set_flag(object, "exported", false);
	add_bdev(object, job, namespace->nsid);
	if (namespace->obstacle)
		json_set_text(object, "unusable", namespace->obstacle);
	for (unsigned i = 0; i <= data->nlbaf && i < ARRAY_SIZE(data->lbaf); i++) {
		if (!data->lbaf[i].ds)
			continue;

		json_object *format = json_append(formats, json_object_new_object());

		json_set_number(format, "index", i);
		json_set_number(format, "block_size", block_size_of(&data->lbaf[i]));
		json_set_number(format, "metadata_size", data->lbaf[i].ms);
	}
	json_set(object, "formats", formats);
	return object;
}

json_object *drive_describe(const struct drive_job *job)
{
	const struct drive_survey *survey = job->survey;
	json_object *object = describe_briefly(job->call->service->server, job->address, job);
	json_object *namespaces = json_set(object, "namespaces", json_object_new_array());

	for (unsigned i = 0; i < survey->count; i++)
		json_append(namespaces, describe_namespace(job, &survey->namespaces[i]));
	json_set_flag(object, "may_have_other_controllers",
		      survey->controller.cmic & NVME_CTRL_CMIC_MULTI_CTRL);
	json_set(object, "firmware", drive_describe_firmware(survey));
	json_set(object, "format", describe_format(&survey->controller));
	json_set(object, "sanitize", describe_sanitize(survey));
	return object;
}

static json_object *new_celsius(uint16_t kelvins)
{
	return json_object_new_int(kelvins - ZERO_CELSIUS);
}

json_object *drive_describe_health(const struct drive_job *job, const struct nvme_smart_log *log)
{
	const struct {
		const char *name;
		uint64_t value;
	} numbers[] = {
		{"available_spare_percentage", log->avail_spare},
		{"available_spare_threshold_percentage", log->spare_thresh},
		{"percentage_used", log->percent_used},
		{"data_units_read", smart_count(log->data_units_read)},
		{"data_units_written", smart_count(log->data_units_written)},
		{"host_read_commands", smart_count(log->host_reads)},
		{"host_write_commands", smart_count(log->host_writes)},
		{"controller_busy_time", smart_count(log->ctrl_busy_time)},
		{"power_cycles", smart_count(log->power_cycles)},
		{"power_on_hours", smart_count(log->power_on_hours)},
		{"unsafe_shutdowns", smart_count(log->unsafe_shutdowns)},
		{"media_errors", smart_count(log->media_errors)},
		{"num_err_log_entries", smart_count(log->num_err_log_entries)},
		{"warning_temperature_time_minutes", log->warning_temp_time},
		{"critical_composite_temperature_time_minutes", log->critical_comp_time},
	};
	json_object *object = json_object_new_object(), *sensors = json_object_new_array();
	struct drive_summary summary;

	drive_get_summary(job->drive, &summary);
	add_names(object, &summary);
	json_set_text(object, "traddr", job->address);
	json_set_number(object, "critical_warning", log->critical_warning);
	json_set(object, "temperature_celsius", new_celsius(smart_temperature(log)));
	for (size_t i = 0; i < ARRAY_SIZE(numbers); i++)
		json_set_number(object, numbers[i].name, numbers[i].value);
	/* SPDK repeats the key for each sensor, and a client that parses it is left with the last.
	 */
	for (size_t i = 0; i < ARRAY_SIZE(log->temp_sensor); i++) {
		if (!log->temp_sensor[i])
			continue;
		json_set(object, "temperature_sensor_celsius", new_celsius(log->temp_sensor[i]));
		json_append(sensors, new_celsius(log->temp_sensor[i]));
	}
	json_set(object, "nvmfx_temperature_sensors_celsius", sensors);
	return object;
}
