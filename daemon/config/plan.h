/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * What `nvmfxd start` was asked to export. plan_make() checks the flags alone, plan_complete()
 * checks them against the machine and earlier starts, and plan_make_config() turns them, or the
 * file, into steps and a model.
 */
#pragma once

#include "daemon/config/config.h"
#include "nvme/support/options.h"

#include <limits.h>

#define PLAN_DEFAULT_NAMESPACE "ram:256M"
#define PLAN_MAX_LISTENERS 256
/* Put after a drive's name, this stands for all of its namespaces, as none has the NSID 0. */
#define PLAN_EVERY_NAMESPACE "n0"

/* The flags as they were typed. */
struct plan_flags {
	struct option_list interfaces, listeners, namespaces, stores, allowed_hosts;
	struct option_list host_keys, controller_keys, tls_keys;
	const char *nqn, *config_path;
	bool allow_any_host;
	bool read_only;
	bool empty, no_default_export, reset;
};

struct planned_namespace {
	const char *spec;
	const struct bdev_kind *kind;
	const char *argument; /* what follows the kind's prefix in `spec` */
};

struct plan {
	const struct plan_flags *flags;
	const char *config_path; /* if set, only `listeners` and `allowed_hosts` are used of what
				    follows */
	struct config *config;
	bool exports_by_flags;
	const char *nqn;			 /* NULL until the default is known */
	const struct option_list *allowed_hosts; /* none: any host may connect */
	bool open_by_default;			 /* no flag said who may connect */
	bool admits_first_address;		 /* open by default, with data off loopback */
	bool namespace_by_default;
	bool read_only;
	struct planned_namespace namespaces[OPTION_LIST_MAX];
	unsigned namespace_count;
	struct target_address listeners[PLAN_MAX_LISTENERS];
	unsigned listener_count;
};

/* Checks the flags and fills in the defaults. It changes nothing on the machine. */
int plan_make(struct plan *plan, const struct plan_flags *flags, struct error *error);

/* What earlier starts have left. */
struct plan_history {
	json_object *stored, *applied; /* models, of what ran and of the last flags or file */
	json_object *addresses;	       /* see plan_interface_listeners() */
	json_object *interfaces; /* as keys, each --iface so far; plan_complete() adds to them */
	const char *key_folder;	 /* may be NULL */
};

/* Checks that files, interfaces and addresses exist, unless they have served before. */
int plan_complete(struct plan *plan, const struct plan_history *history, struct error *error);

/* Makes `plan->config` from the file or the flags, and dry-runs it. config_free() frees it. */
int plan_make_config(struct plan *plan, const struct plan_history *history,
		     const struct server_options *options, struct error *error);

/* Adds the steps that the flags stand for to `plan->config`. */
int plan_add_steps(const struct plan *plan, const struct plan_history *history,
		   struct error *error);

/* The absolute path of a file or block device in --ns. */
int plan_locate_file(const char *spec, char path[PATH_MAX], struct error *error);
