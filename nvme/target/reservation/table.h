/* SPDX-License-Identifier: BSD-3-Clause */
/* Who is registered with a namespace, who holds it, and the rules by which that changes. */
#pragma once

#include "nvme/bdev/core/bdev.h"

#include <stdatomic.h>
#include <uuid/uuid.h>

#define RESERVATION_MAX_REGISTRANTS 256
#define RESERVATION_NONE 0 /* as a type */

/* Machines that were cloned from one image share an identifier, so the NQN counts too. */
struct reservation_host {
	const uint8_t *id;
	const char *nqn; /* NULL finds a registrant that has none yet */
};

struct registrant {
	uuid_t host_id;
	uint64_t key;
	bool is_holder; /* of a type that has a single one */

	/* One from a file without NQNs is no host until reservation_table_bind(). */
	atomic_bool has_nqn;
	char nqn[NVMF_NQN_SIZE + 1];
};

/* All zeros at first. */
struct reservation_table {
	uint8_t type;
	bool persists;
	uint32_t generation;
	unsigned count;
	struct registrant registrants[RESERVATION_MAX_REGISTRANTS]; /* by ascending host_id */
};

/* A Register, Acquire or Release command, decoded. */
struct reservation_action {
	uint8_t opcode, action, type;
	bool ignores_key;
	uint8_t persistence; /* an enum nvme_resv_cptpl */
	struct reservation_host sender;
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
						struct reservation_host host);

/* For a host that is not registered. Returns NULL if the table is full. */
struct registrant *reservation_table_add(struct reservation_table *table,
					 struct reservation_host host, uint64_t key);

/*
 * Gives the host's NQN to the registrant that has its identifier and no NQN. Returns whether there
 * was one. This is the only change to a table that workers may be reading.
 */
bool reservation_table_bind(struct reservation_table *table, struct reservation_host host);

static inline struct reservation_host registrant_host(const struct registrant *registrant)
{
	return (struct reservation_host){registrant->host_id,
					 registrant->has_nqn ? registrant->nqn : NULL};
}

/* The second makes a copy that has no room for more registrants, or NULL if there is no memory. */
void reservation_table_copy(struct reservation_table *copy, const struct reservation_table *table);
struct reservation_table *reservation_table_shrink(const struct reservation_table *table);

bool reservation_table_equals(const struct reservation_table *left,
			      const struct reservation_table *right);
bool reservation_table_is_holder(const struct reservation_table *table,
				 struct reservation_host host);
bool reservation_table_admits(const struct reservation_table *table, struct reservation_host host,
			      bool is_write);

/* After a failure the table is of no use, so apply to a copy. */
nvme_status_t reservation_table_apply(struct reservation_table *table,
				      const struct reservation_action *action,
				      struct reservation_notices *notices);
