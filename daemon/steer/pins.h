/* SPDX-License-Identifier: BSD-3-Clause */
/* Rules that tie flows to a core or a path, by host NQN, subsystem NQN or the host's address. */
#pragma once

#include "daemon/net/address.h"
#include "daemon/net/xdp/modes.h"

#include <limits.h>

#define MAX_PINS 4096
#define PIN_ANY_WORKER UINT_MAX
#define PIN_ADDRESS_BITS 128
#define PIN_MATCH_SIZE (sizeof("subsystem=") + TARGET_NQN_SIZE)

/* In rising order of precedence. */
enum pin_kind {
	PIN_ADDRESS,
	PIN_SUBSYSTEM,
	PIN_EITHER_NQN,
	PIN_HOST
};

/* Each is decided by the strongest rule that says something about it. */
enum pin_aspect {
	PIN_FOR_WORKER,
	PIN_FOR_PATH
};

struct pin {
	struct list in_pins;
	char match[PIN_MATCH_SIZE]; /* canonical: equal rules have equal text */
	enum pin_kind kind;
	unsigned nqn_offset; /* within `match` */
	uint8_t address[16]; /* as in a flow key */
	unsigned prefix_bits;
	unsigned worker; /* may be PIN_ANY_WORKER */
	enum path_wish path;
	uint64_t serial;     /* of two rules with the same precedence, the older decides */
	unsigned flow_count; /* see steering_count_pinned_flows() */
};

struct pins {
	struct list all;
	void *by_rule; /* a tsearch() tree */
	unsigned count;
	uint16_t counts_by_prefix[PIN_ADDRESS_BITS + 1]; /* of the rules for addresses */
	uint64_t last_serial;
};

void pins_init(struct pins *pins);
void pins_destroy(struct pins *pins);

/*
 * `match` is host=NQN, subsystem=NQN, address=ADDR[/PREFIX], or a bare NQN or address. Adds the
 * rule, or replaces it. Returns NULL on failure.
 */
const struct pin *pins_set(struct pins *pins, const char *match, unsigned worker,
			   enum path_wish path, struct error *error);
int pins_remove(struct pins *pins, const char *match, struct error *error);

/* Removes the rule, and leaves it to the caller to free. Returns NULL on failure. */
struct pin *pins_take(struct pins *pins, const char *match, struct error *error);

/* Gives `match` as its rule would have it. Returns false if it is malformed. */
bool pin_canonical_match(const char *match, char canonical[PIN_MATCH_SIZE]);

/* The rule with this match, or NULL. */
const struct pin *pins_get(const struct pins *pins, const char *match);

bool pin_matches(const struct pin *pin, const struct flow_key *key, const char *host_nqn,
		 const char *subsystem_nqn);

/* The rule that decides this for such a flow, or NULL. */
struct pin *pins_find(const struct pins *pins, enum pin_aspect aspect, const struct flow_key *key,
		      const char *host_nqn, const char *subsystem_nqn);
