/* SPDX-License-Identifier: BSD-3-Clause */
/* Keys in the configuration: from flags, from nvmetcli's files, and into saved files. */
#pragma once

#include "daemon/config/plan.h"

/* Checks --dhchap-key and --dhchap-ctrl-key against --allow-host, and reads their files once. */
int plan_check_keys(const struct plan_flags *flags, struct error *error);

/*
 * Adds steps for the keys of the host at `index`, and names them in add_host's `params`. `named` is
 * an object, empty for the first host, in which it notes the keys that have a step.
 */
int plan_add_host_keys(const struct plan *plan, const struct plan_history *history, unsigned index,
		       json_object *named, json_object *params, struct error *error);

/*
 * Moves the keys of an entry of nvmetcli's "hosts" to `config->keys`, and wipes them there. With a
 * `key_folder`, each also gets a private file in that.
 */
int nvmetcli_read_host(struct config *config, json_object *object, struct error *error);

/* Names those keys in the `params` of nvmf_subsystem_add_host. Fails if they may be lost. */
int nvmetcli_name_host_keys(const struct config *config, json_object *params, struct error *error);

/* Gives a server those keys. */
int config_add_inline_keys(const struct config *config, struct server *server, struct error *error);

/* A section of a saved file. Fails if a host has a key that has no file to name. */
int save_describe_keys(struct rpc_service *service, json_object *calls, struct error *error);

/* The calls for the keys that have a file, whatever the others are. */
void save_describe_key_files(struct rpc_service *service, json_object *calls);
