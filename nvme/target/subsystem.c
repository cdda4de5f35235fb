/* SPDX-License-Identifier: BSD-3-Clause */
/* Creates and destroys subsystems, and changes which hosts they allow. */
#include "nvme/target/core/subsystem.h"
#include "nvme/support/error.h"
#include "nvme/support/log.h"
#include "nvme/target/core/events.h"
#include "nvme/target/core/limits.h"
#include "nvme/target/core/listener.h"
#include "nvme/target/core/nqn_tree.h"
#include "nvme/target/core/target.h"
#include "nvme/target/core/text.h"
#include "nvme/target/host_keys.h"
#include "nvme/target/records/cntlids.h"
#include "nvme/target/records/first_address.h"
#include "nvme/target/records/subsystem_records.h"
#include "nvme/target/removal.h"
#include "nvme/target/target.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <uuid/uuid.h>

#define DEFAULT_MODEL_NUMBER "nvmfxd"

static int check_numbers(const struct target_subsystem_options *options, struct error *error)
{
	unsigned lowest = options->min_cntlid ?: 1;
	unsigned highest = options->max_cntlid ?: TARGET_MAX_CNTLID;

	if (options->max_namespaces > TARGET_MAX_NAMESPACES)
		return error_set(error, -EINVAL, "max_namespaces %u is too many; use at most %d",
				 options->max_namespaces, TARGET_MAX_NAMESPACES);
	if (lowest > highest || highest > TARGET_MAX_CNTLID)
		return error_set(error, -EINVAL,
				 "controller ids %u to %u are not a range within 1 to %d; "
				 "correct min_cntlid or max_cntlid",
				 lowest, highest, TARGET_MAX_CNTLID);
	return 0;
}

static int check_options(struct target *target, const struct target_subsystem_options *options,
			 struct error *error)
{
	const struct nvme_id_ctrl *identify = NULL;
	const char *serial = options->serial_number, *model = options->model_number;

	if (nqn_check("subsystem NQN", options->nqn, error))
		return error->code;

	const struct target_subsystem *existing = target_find_subsystem(target, options->nqn);

	if (existing && existing->is_leaving)
		return error_set(error, -EBUSY,
				 "subsystem %s is still being deleted; try again when that is done",
				 options->nqn);
	if (existing)
		return error_set(error, -EEXIST, "subsystem %s exists already; choose another NQN",
				 options->nqn);
	if (target->subsystem_count > TARGET_MAX_SUBSYSTEMS) /* discovery is not counted */
		return error_set(error, -ENOSPC,
				 "subsystem %s: the limit of %d subsystems is reached; "
				 "put more namespaces in fewer subsystems",
				 options->nqn, TARGET_MAX_SUBSYSTEMS);
	if ((serial && ascii_check("serial number", serial, sizeof(identify->sn), error)) ||
	    (model && ascii_check("model number", model, sizeof(identify->mn), error)) ||
	    check_numbers(options, error))
		return error_prefix(error, "subsystem %s", options->nqn);
	return 0;
}

/* A host that reconnects expects the same serial number, so it must last over a restart. */
static void derive_serial_number(struct target_subsystem *subsystem)
{
	uuid_t hash;

	uuid_generate_sha1(hash, subsystem->target->machine_id, subsystem->nqn,
			   strlen(subsystem->nqn));
	for (size_t i = 0; i < (sizeof(subsystem->serial_number) - 1) / 2; i++)
		snprintf(&subsystem->serial_number[2 * i], 3, "%02x", hash[i]);
}

static void apply_options(struct target_subsystem *subsystem,
			  const struct target_subsystem_options *options)
{
	snprintf(subsystem->nqn, sizeof(subsystem->nqn), "%s", options->nqn);
	if (options->serial_number)
		snprintf(subsystem->serial_number, sizeof(subsystem->serial_number), "%s",
			 options->serial_number);
	else
		derive_serial_number(subsystem);
	snprintf(subsystem->model_number, sizeof(subsystem->model_number), "%s",
		 options->model_number ?: DEFAULT_MODEL_NUMBER);
	subsystem->is_discovery = strcmp(options->nqn, NVME_DISC_SUBSYS_NAME) == 0;
	subsystem->is_private = strncmp(options->nqn, TARGET_PRIVATE_NQN_PREFIX,
					strlen(TARGET_PRIVATE_NQN_PREFIX)) == 0;
	subsystem->admits_first_address = options->admits_first_address;
	subsystem->allow_any_host = options->allow_any_host && !options->admits_first_address;
	subsystem->reports_ana = options->reports_ana || options->has_default_ana_group;
	subsystem->has_default_ana_group = options->has_default_ana_group;
	if (!subsystem->is_discovery)
		subsystem->max_namespaces =
			options->max_namespaces ?: TARGET_DEFAULT_MAX_NAMESPACES;
	if (subsystem->has_default_ana_group)
		subsystem->ana_group_count = TARGET_LINUX_ANA_GROUPS;
	else if (subsystem->reports_ana) /* the log counts groups in 16 bits */
		subsystem->ana_group_count = MIN(subsystem->max_namespaces, UINT16_MAX);
	subsystem->min_cntlid = options->min_cntlid ?: 1;
	subsystem->max_cntlid = options->max_cntlid ?: TARGET_MAX_CNTLID;
}

struct target_subsystem *target_add_subsystem(struct target *target,
					      const struct target_subsystem_options *options,
					      struct error *error)
{
	if (check_options(target, options, error))
		return NULL;

	struct target_subsystem *subsystem = calloc(1, sizeof(*subsystem));

	if (!subsystem)
		goto out_of_memory;
	subsystem->target = target;
	apply_options(subsystem, options);
	subsystem->first_free_nsid = 1;
	list_init(&subsystem->listeners);
	list_init(&subsystem->allowed_hosts);
	list_init(&subsystem->controllers);
	list_init(&subsystem->ended_controllers);
	list_init(&subsystem->leaving_namespaces);
	subsystem->references = 1;
	subsystem->namespaces =
		calloc(MAX(subsystem->max_namespaces, 1), sizeof(*subsystem->namespaces));
	if (!subsystem->namespaces || !subsystem_register(subsystem)) {
		free(subsystem->namespaces);
		free(subsystem);
		goto out_of_memory;
	}
	if (!subsystem->is_discovery) {
		subsystem->records = subsystem_records_get(target, subsystem->nqn);
		if (!subsystem->records) {
			subsystem_destroy(subsystem);
			goto out_of_memory;
		}
	}
	cntlids_resume(subsystem);
	return subsystem;

out_of_memory:
	error_set(error, -ENOMEM, "subsystem %s: out of memory", options->nqn);
	return NULL;
}

static void free_allowed_host(struct target_subsystem *subsystem, struct target_allowed_host *host)
{
	nqn_tree_remove(&subsystem->allowed_hosts_by_nqn, host->nqn);
	target_host_set_keys(host, NULL, NULL);
	target_host_set_tls_key(subsystem, host, NULL);
	free(host);
}

void subsystem_destroy(struct target_subsystem *subsystem)
{
	namespaces_destroy(subsystem);
	listeners_destroy(subsystem);
	list_for_each_safe(struct target_allowed_host, host, &subsystem->allowed_hosts,
			   in_subsystem)
		free_allowed_host(subsystem, host);
	subsystem_unregister(subsystem);
	subsystem_drop_reference(subsystem);
}

int target_subsystem_allow_host(struct target_subsystem *subsystem, const char *host_nqn,
				struct error *error)
{
	if (nqn_check("host NQN", host_nqn, error))
		return error->code;
	if (target_subsystem_find_host(subsystem, host_nqn))
		return 0;
	if (subsystem->allowed_host_count == TARGET_MAX_ALLOWED_HOSTS)
		return error_set(error, -ENOSPC,
				 "subsystem %s: the limit of %d allowed hosts is reached; "
				 "use another subsystem",
				 subsystem->nqn, TARGET_MAX_ALLOWED_HOSTS);

	struct target_allowed_host *host = calloc(1, sizeof(*host));

	if (host)
		snprintf(host->nqn, sizeof(host->nqn), "%s", host_nqn);
	if (!host || !nqn_tree_add(&subsystem->allowed_hosts_by_nqn, host->nqn)) {
		free(host);
		return error_set(error, -ENOMEM, "host %s: out of memory", host_nqn);
	}
	list_append(&subsystem->allowed_hosts, &host->in_subsystem);
	subsystem->allowed_host_count++;
	if (!subsystem->allow_any_host && subsystem->listener_count)
		discovery_note_change(subsystem, host_nqn);
	return 0;
}

int target_subsystem_remove_host(struct target_subsystem *subsystem, const char *host_nqn,
				 struct target_removal *removal, struct error *error)
{
	struct target_allowed_host *host = target_subsystem_find_host(subsystem, host_nqn);

	if (!host)
		return error_set(error, -ENOENT,
				 "subsystem %s does not list host %.250s; "
				 "nvmf_get_subsystems shows those that it does",
				 subsystem->nqn, host_nqn);
	if (host->host_key && subsystem->allow_any_host)
		log_warning("%s: host %s may now connect without a key, as any host may; to keep "
			    "it out, turn off allow_any_host",
			    subsystem->nqn, host_nqn);
	list_remove(&host->in_subsystem);
	subsystem->allowed_host_count--;
	free_allowed_host(subsystem, host);
	if (!subsystem->allow_any_host && subsystem->listener_count)
		discovery_note_change(subsystem, host_nqn);
	removal_cut_off(removal, subsystem, host_nqn, NULL);
	return 0;
}

void target_subsystem_allow_any_host(struct target_subsystem *subsystem, bool allow)
{
	if (subsystem->allow_any_host == allow && !subsystem->admits_first_address)
		return;
	if (subsystem->admits_first_address)
		first_address_forget(subsystem->records);
	subsystem->admits_first_address = false;
	*subsystem->first_address = '\0';
	/* Allowed for the moment, so that the hosts who lose access get the event too. */
	subsystem->allow_any_host = true;
	if (subsystem->listener_count)
		discovery_note_change(subsystem, NULL);
	subsystem->allow_any_host = allow;
}
