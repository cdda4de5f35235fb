/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/steer/pins.h"

#include "nvme/support/parse.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define ADDRESS_BITS 128
#define IPV4_BITS 32

static uint8_t prefix_mask(unsigned prefix_bits, unsigned byte)
{
	return prefix_bits <= byte * 8 ? 0 : 0xff00 >> MIN(prefix_bits - byte * 8, 8);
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

	uint64_t width = address.family == NVMF_ADDR_FAMILY_IP4 ? IPV4_BITS : ADDRESS_BITS,
		 bits = width;

	if (*slash && parse_number(slash + 1, 0, width, &bits, error) < 0)
		return error_prefix(error, "the prefix length");
	flow_key_from_endpoints(&key, &endpoints);
	pin->kind = PIN_ADDRESS;
	pin->prefix_bits = ADDRESS_BITS - width + bits;
	for (unsigned i = 0; i < sizeof(pin->address); i++)
		pin->address[i] = key.peer_address[i] & prefix_mask(pin->prefix_bits, i);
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

static struct pin *find_equal(const struct pins *pins, const struct pin *wanted)
{
	list_for_each(struct pin, pin, &pins->all, in_pins)
		if (strcmp(pin->match, wanted->match) == 0)
			return pin;
	return NULL;
}

const struct pin *pins_set(struct pins *pins, const char *match, unsigned worker,
			   struct error *error)
{
	struct pin wanted = {0};

	if (parse_match(&wanted, match, error) < 0)
		return NULL;

	struct pin *pin = find_equal(pins, &wanted);

	if (!pin) {
		if (pins->count == MAX_PINS || !(pin = malloc(sizeof(*pin)))) {
			error_set(error, -ENOSPC,
				  "no room for another pin (the limit is %u); unpin some",
				  MAX_PINS);
			return NULL;
		}
		*pin = wanted;
		list_append(&pins->all, &pin->in_pins);
		pins->count++;
	}
	pin->worker = worker;
	return pin;
}

int pins_remove(struct pins *pins, const char *match, struct error *error)
{
	struct pin wanted = {0};

	if (parse_match(&wanted, match, error) < 0)
		return error->code;

	struct pin *pin = find_equal(pins, &wanted);

	if (!pin)
		return error_set(error, -ENOENT,
				 "there is no pin for %s; `steerctl pin` lists them", wanted.match);
	list_remove(&pin->in_pins);
	pins->count--;
	free(pin);
	return 0;
}

static bool matches(const struct pin *pin, const struct flow_key *key, const char *host_nqn,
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

const struct pin *pins_find(const struct pins *pins, const struct flow_key *key,
			    const char *host_nqn, const char *subsystem_nqn)
{
	const struct pin *best = NULL;

	list_for_each(struct pin, pin, &pins->all, in_pins) {
		bool outranks = !best || pin->kind > best->kind ||
				(pin->kind == best->kind && pin->prefix_bits > best->prefix_bits);

		if (outranks && matches(pin, key, host_nqn, subsystem_nqn))
			best = pin;
	}
	return best;
}

void pins_init(struct pins *pins)
{
	list_init(&pins->all);
	pins->count = 0;
}

void pins_destroy(struct pins *pins)
{
	list_for_each_safe(struct pin, pin, &pins->all, in_pins)
		free(pin);
}
