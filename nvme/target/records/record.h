/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Writes and reads the records of core/store.h. A key starts with the record's kind, and its value
 * is a JSON object. Each kind has a file here, and a row in nvme/target/store.c.
 */
#pragma once

#include "nvme/support/error.h"
#include "nvme/support/json.h"

#include <uuid/uuid.h>

struct target;

/* Takes `value`. NULL deletes the record. */
void record_put(struct target *target, json_object *value, const char *key_format, ...)
	__attribute__((format(printf, 3, 4)));
void record_set_uuid(json_object *value, const char *member, const uuid_t uuid);

/* Each of these fails with -EBADMSG and names the member. */
int record_get_text(const json_object *value, const char *member, char *text, size_t size,
		    struct error *error);
int record_get_number(const json_object *value, const char *member, uint64_t minimum,
		      uint64_t maximum, uint64_t *number, struct error *error);
int record_get_uuid(const json_object *value, const char *member, uuid_t uuid, struct error *error);
