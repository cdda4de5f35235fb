/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/steer/pins.h"

#include "nvme/support/parse.h"

#include <errno.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define IPV4_BITS 32

static uint8_t prefix_mask(unsigned prefix_bits, unsigned byte)
{
	return prefix_bits <= byte * 8 ? 0 : 0xff00 >> MIN(prefix_bits - byte * 8, 8);
}

static void set_prefix(struct pin *pin, const struct flow_key *key, unsigned bits)
{
	pin->kind = PIN_ADDRESS;
	pin->prefix_bits = bits;
	for (unsigned i = 0; i < sizeof(pin->address); i++)
		pin->address[i] = key->peer_address[i] & prefix_mask(bits, i);
}

static int parse_address(struct pin *pin, const char *text, struct error *error)
{
	const char *slash = strchrnul(text, '/');
	struct target_address address;
	struct endpoints endpoints = {0};
	struct flow_key key;
	char host[PIN_MATCH_SIZE];

	snprintf(host, sizeof(host), "%.*s", (int)MIN(slash - text, (long)sizeof(host) - 1), text);
	if (address_parse(&address, host, 0, error) < 0 ||
	    address_to_socket(&address, &endpoints.peer, error) < 0)
		return error->code;

	uint64_t width = address.family == NVMF_ADDR_FAMILY_IP4 ? IPV4_BITS : PIN_ADDRESS_BITS,
		 bits = width;

	if (*slash && parse_number(slash + 1, 0, width, &bits, error) < 0)
		return error_prefix(error, "the prefix length");
	flow_key_from_endpoints(&key, &endpoints);
	set_prefix(pin, &key, PIN_ADDRESS_BITS - width + bits);
	socket_address_from_key(&endpoints.peer, pin->address, 0);
	address_from_socket(&address, &endpoints.peer);
	snprintf(pin->match, sizeof(pin->match), "address=%s/%u", address.host, (unsigned)bits);
	return 0;
}

static int parse_nqn(struct pin *pin, enum pin_kind kind, const char *label, const char *nqn,
		     struct error *error)
{
	if (nqn_check("NQN", nqn, error) < 0)
		return error->code;
	pin->kind = kind;
	pin->nqn_offset = strlen(label);
	snprintf(pin->match, sizeof(pin->match), "%s%s", label, nqn);
	return 0;
}

static const char *after(const char *text, const char *start)
{
	return strncmp(text, start, strlen(start)) == 0 ? text + strlen(start) : NULL;
}

static int parse_match(struct pin *pin, const char *match, struct error *error)
{
	const char *rest;

	if ((rest = after(match, "host=")))
		return parse_nqn(pin, PIN_HOST, "host=", rest, error);
	if ((rest = after(match, "subsystem=")))
		return parse_nqn(pin, PIN_SUBSYSTEM, "subsystem=", rest, error);
	if ((rest = after(match, "address=")))
		return parse_address(pin, rest, error);
	if (after(match, "nqn."))
		return parse_nqn(pin, PIN_EITHER_NQN, "", match, error);
	if (parse_address(pin, match, error) == 0)
		return 0;
	return error_prefix(error, "a match is host=NQN, subsystem=NQN or address=ADDR[/PREFIX]");
}

static int compare_rules(const void *left, const void *right)
{
	const struct pin *one = left, *other = right;

	if (one->kind != other->kind)
		return (int)one->kind - (int)other->kind;
	if (one->kind != PIN_ADDRESS)
		return strcmp(one->match + one->nqn_offset, other->match + other->nqn_offset);
	if (one->prefix_bits != other->prefix_bits)
		return (int)one->prefix_bits - (int)other->prefix_bits;
	return memcmp(one->address, other->address, sizeof(one->address));
}

static struct pin *find_equal(const struct pins *pins, const struct pin *wanted)
{
	struct pin **found = tfind(wanted, &pins->by_rule, compare_rules);

	return found ? *found : NULL;
}

static struct pin *add(struct pins *pins, const struct pin *wanted)
{
	struct pin *pin = pins->count < MAX_PINS ? malloc(sizeof(*pin)) : NULL;

	if (!pin)
		return NULL;
	*pin = *wanted;
	if (!tsearch(pin, &pins->by_rule, compare_rules)) {
		free(pin);
		return NULL;
	}
	pin->serial = ++pins->last_serial;
	list_append(&pins->all, &pin->in_pins);
	pins->count++;
	pins->counts_by_prefix[pin->prefix_bits] += pin->kind == PIN_ADDRESS;
	return pin;
}

const struct pin *pins_set(struct pins *pins, const char *match, unsigned worker,
			   enum path_wish path, struct error *error)
{
	struct pin wanted = {0};

	if (parse_match(&wanted, match, error) < 0)
		return NULL;

	struct pin *pin = find_equal(pins, &wanted) ?: add(pins, &wanted);

	if (!pin) {
		error_set(error, -ENOSPC, "no room for another pin (the limit is %u); unpin some",
			  MAX_PINS);
		return NULL;
	}
	pin->worker = worker;
	pin->path = path;
	return pin;
}

struct pin *pins_take(struct pins *pins, const char *match, struct error *error)
{
	struct pin wanted = {0};

	if (parse_match(&wanted, match, error) < 0)
		return NULL;

	struct pin *pin = find_equal(pins, &wanted);

	if (!pin) {
		error_set(error, -ENOENT, "there is no pin for %s; `steerctl pin` lists them",
			  wanted.match);
		return NULL;
	}
	tdelete(pin, &pins->by_rule, compare_rules);
	list_remove(&pin->in_pins);
	pins->count--;
	pins->counts_by_prefix[pin->prefix_bits] -= pin->kind == PIN_ADDRESS;
	return pin;
}

int pins_remove(struct pins *pins, const char *match, struct error *error)
{
	struct pin *pin = pins_take(pins, match, error);

	if (!pin)
		return error->code;
	free(pin);
	return 0;
}

bool pin_canonical_match(const char *match, char canonical[PIN_MATCH_SIZE])
{
	struct pin pin = {0};
	struct error ignored;

	if (parse_match(&pin, match, &ignored) < 0)
		return false;
	memcpy(canonical, pin.match, sizeof(pin.match));
	return true;
}

const struct pin *pins_get(const struct pins *pins, const char *match)
{
	struct pin wanted = {0};
	struct error ignored;

	return parse_match(&wanted, match, &ignored) < 0 ? NULL : find_equal(pins, &wanted);
}

bool pin_matches(const struct pin *pin, const struct flow_key *key, const char *host_nqn,
		 const char *subsystem_nqn)
{
	const char *nqn = pin->match + pin->nqn_offset;

	if (pin->kind != PIN_ADDRESS)
		return (pin->kind != PIN_SUBSYSTEM && strcmp(nqn, host_nqn) == 0) ||
		       (pin->kind != PIN_HOST && strcmp(nqn, subsystem_nqn) == 0);
	for (unsigned i = 0; i < sizeof(pin->address); i++)
		if ((key->peer_address[i] & prefix_mask(pin->prefix_bits, i)) != pin->address[i])
			return false;
	return true;
}

static struct pin *find_deciding(const struct pins *pins, enum pin_aspect aspect,
				 const struct pin *wanted)
{
	struct pin *pin = find_equal(pins, wanted);

	if (pin && aspect == PIN_FOR_WORKER)
		return pin->worker != PIN_ANY_WORKER ? pin : NULL;
	return pin && pin->path != PATH_WISH_AUTO ? pin : NULL;
}

static struct pin *find_by_nqn(const struct pins *pins, enum pin_aspect aspect, enum pin_kind kind,
			       const char *nqn)
{
	struct pin wanted = {.kind = kind};

	snprintf(wanted.match, sizeof(wanted.match), "%s", nqn);
	return find_deciding(pins, aspect, &wanted);
}

static struct pin *find_by_address(const struct pins *pins, enum pin_aspect aspect,
				   const struct flow_key *key)
{
	struct pin wanted = {0}, *pin = NULL;

	for (unsigned bits = PIN_ADDRESS_BITS + 1; !pin && bits--;) {
		if (!pins->counts_by_prefix[bits])
			continue;
		set_prefix(&wanted, key, bits);
		pin = find_deciding(pins, aspect, &wanted);
	}
	return pin;
}

static struct pin *older(struct pin *one, struct pin *other)
{
	return !one || (other && other->serial < one->serial) ? other : one;
}

struct pin *pins_find(const struct pins *pins, enum pin_aspect aspect, const struct flow_key *key,
		      const char *host_nqn, const char *subsystem_nqn)
{
	struct pin *pin = find_by_nqn(pins, aspect, PIN_HOST, host_nqn);

	if (!pin)
		pin = older(find_by_nqn(pins, aspect, PIN_EITHER_NQN, host_nqn),
			    find_by_nqn(pins, aspect, PIN_EITHER_NQN, subsystem_nqn));
	if (!pin)
		pin = find_by_nqn(pins, aspect, PIN_SUBSYSTEM, subsystem_nqn);
	return pin ?: find_by_address(pins, aspect, key);
}

void pins_init(struct pins *pins)
{
	*pins = (struct pins){0};
	list_init(&pins->all);
}

void pins_destroy(struct pins *pins)
{
	tdestroy(pins->by_rule, free);
}
