/* SPDX-License-Identifier: BSD-3-Clause */
/* Who is registered with a namespace, who holds it, and the rules by which that changes. */
#pragma once

#include "nvme/bdev/bdev.h"

#include <uuid/uuid.h>

#define RESERVATION_MAX_REGISTRANTS 256
#define RESERVATION_NONE 0 /* as a type */

struct registrant {
	uuid_t host_id;
	uint64_t key;
};

/* All zeros at first. */
struct reservation_table {
	uint8_t type;
	bool persists;
	uint32_t generation;
	uuid_t holder; /* zero unless the type has a single one */
	unsigned count;
	struct registrant registrants[RESERVATION_MAX_REGISTRANTS]; /* by ascending host_id */
};

/* A Register, Acquire or Release command, decoded. */
struct reservation_action {
	uint8_t opcode, action, type;
	bool ignores_key;
	uint8_t persistence; /* an enum nvme_resv_cptpl */
	const uint8_t *host_id;
	uint64_t key;
	uint64_t other_key; /* the new one, or the one to preempt */
};

/* What the other hosts that were registered are told, by whether they still are. */
struct reservation_notices {
	enum nvme_resv_notify_rnlpt removed, remaining;
};

static inline bool reservation_type_is_valid(uint64_t type)
{
	return type >= NVME_RESERVATION_RTYPE_WE && type <= NVME_RESERVATION_RTYPE_EAAR;
}

static inline bool reservation_type_is_held_by_all(uint8_t type)
{
	return type == NVME_RESERVATION_RTYPE_WEAR || type == NVME_RESERVATION_RTYPE_EAAR;
}

/* NULL if the host is not registered. */
const struct registrant *reservation_table_find(const struct reservation_table *table,
						const uuid_t host_id);

/* For a host that is not registered. Returns false if the table is full. */
bool reservation_table_add(struct reservation_table *table, const uuid_t host_id, uint64_t key);

bool reservation_table_equals(const struct reservation_table *left,
			      const struct reservation_table *right);
bool reservation_table_is_holder(const struct reservation_table *table, const uuid_t host_id);
bool reservation_table_admits(const struct reservation_table *table, const uuid_t host_id,
			      bool is_write);

/* After a failure the table is of no use, so apply to a copy. */
nvme_status_t reservation_table_apply(struct reservation_table *table,
				      const struct reservation_action *action,
				      struct reservation_notices *notices);
