/* SPDX-License-Identifier: BSD-3-Clause */
/* What `nvmfxd start` was asked to export: checked before anything starts, then applied by RPC. */
#pragma once

#include "daemon/config/config.h"
#include "nvme/pci/binding.h"
#include "nvme/support/options.h"

#define PLAN_DEFAULT_NQN "nqn.2026-12.io.nvmfxd:default"
#define PLAN_DEFAULT_NAMESPACE "ram:256M"
#define PLAN_BLOCK_SIZE 512 /* of RAM and null namespaces */
#define PLAN_MAX_LISTENERS 256

/* The flags as they were typed. */
struct plan_flags {
	struct option_list interfaces, listeners, namespaces, allowed_hosts;
	struct option_list host_keys, controller_keys;
	const char *nqn, *config_path;
	bool allow_any_host;
	bool read_only;
	bool empty;
};

struct planned_namespace {
	const char *spec;
	enum bdev_kind kind;
	uint64_t size;			    /* RAM and null */
	char pci_address[PCI_ADDRESS_SIZE]; /* a drive */
};

struct plan {
	const struct plan_flags *flags;
	const char *config_path; /* with one, only the listeners below count */
	struct config *config;
	bool empty;
	const char *nqn;
	const struct option_list *allowed_hosts; /* none: any host may connect */
	bool open_by_default;			 /* no flag said who may connect */
	bool namespace_by_default;
	bool read_only;
	struct planned_namespace namespaces[OPTION_LIST_MAX];
	unsigned namespace_count;
	struct target_address listeners[PLAN_MAX_LISTENERS];
	unsigned listener_count;
};

/* Checks the flags and fills in the defaults. It changes nothing on the machine. */
int plan_make(struct plan *plan, const struct plan_flags *flags, struct error *error);

/* Reads and checks the plan's file, if it has one. config_free() frees `plan->config`. */
int plan_read_config(struct plan *plan, const struct server_options *options, struct error *error);

/* Makes the calls that a client would. Ends early, with -EINTR, if a stop is requested. */
int plan_apply(const struct plan *plan, struct rpc_service *service, struct error *error);
