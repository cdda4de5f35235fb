/* SPDX-License-Identifier: BSD-3-Clause */
/* For the code that makes a configuration's steps: the readers of files, and the flags. */
#pragma once

#include "daemon/config/backing.h"
#include "daemon/config/config.h"

int spdk_read(struct config *config, struct error *error);
int nvmetcli_read(struct config *config, struct error *error);

/* Takes `params`. Fails if a file may not make that call, or not with those parameters. */
int config_add_step(struct config *config, json_object *origin, const char *method,
		    json_object *params, struct error *error);
void config_remove_step(struct config_step *step);

/* Sets, for each subsystem, whether any host may connect once all of the steps have run. */
void config_collect_open(const struct config *config, json_object *is_open);

/* Makes the origin of a step that comes from a flag. */
json_object *config_flag(struct config *config, const char *format, ...) PRINTF_LIKE(2);

/* As backing_examine(), but a file that is missing and has served before gets one block. */
int config_examine(const struct config *config, const char *path, struct backing *backing,
		   struct error *error);

/* Each of these prefixes its text with the file and the line of `origin`, an object or array. */
int config_blame(const struct config *config, json_object *origin, struct error *error);
int config_fail(const struct config *config, json_object *origin, struct error *error,
		const char *format, ...) PRINTF_LIKE(4);
void config_note(struct config *config, json_object *origin, const char *format, ...)
	PRINTF_LIKE(3);

/* Fills `decoded` from an object of the file, taking values as people spell them. */
int config_decode(const struct config *config, json_object *object, const struct rpc_param *table,
		  void *decoded, struct error *error);

/* A json_object *: an array, whose elements are objects or else text. */
rpc_decode_t config_decode_objects, config_decode_names;
#define CONFIG_OBJECTS(type, field) .decode = config_decode_objects, .offset = offsetof(type, field)
#define CONFIG_NAMES(type, field) .decode = config_decode_names, .offset = offsetof(type, field)
