/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/auth/message.h"

#include <assert.h>
#include <string.h>

#define PROTOCOL_DHCHAP 1
#define REASON_AUTHENTICATION_FAILURE 1
#define MAX_LISTED_IDS 30

struct header {
	uint8_t type, id;
	uint16_t reserved;
	uint16_t transaction;
};

struct negotiate {
	struct header header;
	uint8_t secure_channel;
	uint8_t descriptor_count;
};

struct descriptor {
	uint8_t protocol, reserved;
	uint8_t hash_count, group_count;
	uint8_t hashes[MAX_LISTED_IDS], groups[MAX_LISTED_IDS];
};

struct failure {
	struct header header;
	uint8_t reason, explanation;
};

/* The fixed part of Challenge, Reply, Success1 and Success2. Each uses only some fields. */
struct step {
	struct header header;
	uint8_t hash_size, reserved;
	union {
		uint8_t hash;	   /* Challenge */
		uint8_t has_value; /* Reply: a challenge. Success1: a response */
	};
	uint8_t group;
	uint16_t public_size;
	uint32_t sequence;
};

static_assert(sizeof(struct negotiate) == 8 && sizeof(struct failure) == 8, "common messages");
static_assert(sizeof(struct descriptor) == 64, "protocol descriptor");
static_assert(sizeof(struct step) == 16, "DH-HMAC-CHAP messages");

struct reader {
	const uint8_t *next;
	size_t left;
};

/* Every byte from the peer comes through here. NULL if the message is too short. */
static const uint8_t *take(struct reader *reader, size_t size)
{
	if (size > reader->left)
		return NULL;
	reader->left -= size;
	reader->next += size;
	return reader->next - size;
}

static bool take_copy(struct reader *reader, void *copy, size_t size)
{
	const uint8_t *bytes = take(reader, size);

	if (bytes)
		memcpy(copy, bytes, size);
	return bytes;
}

static unsigned set_of(const uint8_t *ids, unsigned count, unsigned known)
{
	unsigned set = 0;

	for (unsigned i = 0; i < count; i++)
		if (ids[i] < 8 * sizeof(set))
			set |= 1U << ids[i];
	return set & known;
}

static bool parse_negotiate(struct reader *reader, struct dhchap_host_message *message)
{
	struct negotiate fixed;
	struct descriptor offer;

	if (!take_copy(reader, &fixed, sizeof(fixed)))
		return false;
	message->wants_secure_channel = fixed.secure_channel;
	for (unsigned i = 0; i < fixed.descriptor_count; i++) {
		if (!take_copy(reader, &offer, sizeof(offer)))
			return false;
		if (offer.protocol != PROTOCOL_DHCHAP || message->offers_dhchap)
			continue;
		if (offer.hash_count > MAX_LISTED_IDS || offer.group_count > MAX_LISTED_IDS)
			return false;
		message->offers_dhchap = true;
		message->offered.hashes = set_of(offer.hashes, offer.hash_count, DHCHAP_ALL_HASHES);
		message->offered.groups =
			set_of(offer.groups, offer.group_count, DHCHAP_ALL_GROUPS);
	}
	return true;
}

static bool parse_reply(struct reader *reader, struct dhchap_host_message *message)
{
	struct step fixed;

	if (!take_copy(reader, &fixed, sizeof(fixed)) || fixed.has_value > 1)
		return false;
	message->hash_size = fixed.hash_size;
	message->public_size = fixed.public_size;
	message->sequence = fixed.sequence;
	message->response = take(reader, fixed.hash_size);

	const uint8_t *challenge = take(reader, fixed.hash_size); /* present even if not valid */

	message->challenge = fixed.has_value ? challenge : NULL;
	message->public_value = take(reader, fixed.public_size);
	return message->response && challenge && message->public_value;
}

enum dhchap_failure dhchap_parse(const void *bytes, size_t length,
				 struct dhchap_host_message *message)
{
	struct reader reader = {bytes, length}, start = reader;
	struct header header;
	bool is_whole;

	*message = (struct dhchap_host_message){.kind = DHCHAP_NO_MESSAGE};
	if (!take_copy(&start, &header, sizeof(header)))
		return DHCHAP_INCORRECT_PAYLOAD;
	message->kind = header.type << 8 | header.id;
	message->transaction = header.transaction;
	switch (message->kind) {
	case DHCHAP_NEGOTIATE:
		is_whole = parse_negotiate(&reader, message);
		break;
	case DHCHAP_REPLY:
		is_whole = parse_reply(&reader, message);
		break;
	case DHCHAP_SUCCESS2:
		is_whole = take(&reader, sizeof(struct step));
		break;
	case DHCHAP_FAILURE2:
		is_whole = take(&reader, sizeof(struct failure));
		break;
	default:
		return DHCHAP_INCORRECT_MESSAGE;
	}
	return is_whole ? DHCHAP_NO_FAILURE : DHCHAP_INCORRECT_PAYLOAD;
}

enum dhchap_failure dhchap_parse_from_controller(const void *bytes, size_t length,
						 struct dhchap_controller_message *message)
{
	struct reader reader = {bytes, length}, start = reader;
	struct failure failure;
	struct step fixed;

	*message = (struct dhchap_controller_message){.kind = DHCHAP_NO_MESSAGE};
	if (!take_copy(&start, &failure, sizeof(failure)))
		return DHCHAP_INCORRECT_PAYLOAD;
	message->kind = failure.header.type << 8 | failure.header.id;
	message->transaction = failure.header.transaction;
	if (message->kind == DHCHAP_FAILURE1) {
		message->failure = failure.explanation;
		return DHCHAP_NO_FAILURE;
	}
	if (message->kind != DHCHAP_CHALLENGE && message->kind != DHCHAP_SUCCESS1)
		return DHCHAP_INCORRECT_MESSAGE;
	if (!take_copy(&reader, &fixed, sizeof(fixed)))
		return DHCHAP_INCORRECT_PAYLOAD;
	message->hash_size = fixed.hash_size;
	if (message->kind == DHCHAP_SUCCESS1 && !fixed.has_value)
		return DHCHAP_NO_FAILURE;
	message->value = take(&reader, fixed.hash_size);
	if (message->kind == DHCHAP_SUCCESS1)
		return message->value ? DHCHAP_NO_FAILURE : DHCHAP_INCORRECT_PAYLOAD;
	message->hash = fixed.hash;
	message->group = fixed.group;
	message->sequence = fixed.sequence;
	message->public_size = fixed.public_size;
	message->public_value = take(&reader, fixed.public_size);
	return message->value && message->public_value ? DHCHAP_NO_FAILURE
						       : DHCHAP_INCORRECT_PAYLOAD;
}

static struct header header_of(enum dhchap_message_kind kind, uint16_t transaction)
{
	return (struct header){
		.type = kind >> 8, .id = kind & UINT8_MAX, .transaction = transaction};
}

/* Strongest first, for a controller that takes the first that it knows. */
static uint8_t list_of(unsigned set, uint8_t *ids)
{
	uint8_t count = 0;

	for (unsigned id = MAX_LISTED_IDS; id--;)
		if (set >> id & 1)
			ids[count++] = id;
	return count;
}

/* NULL `bytes` are zeros. */
static uint8_t *put(uint8_t *end, const void *bytes, size_t size)
{
	return (uint8_t *)(bytes ? memcpy(end, bytes, size) : memset(end, 0, size)) + size;
}

static uint8_t *put_negotiate(uint8_t *end, const struct dhchap_host_message *message,
			      struct header header)
{
	const struct negotiate fixed = {.header = header, .descriptor_count = 1};
	struct descriptor offer = {.protocol = PROTOCOL_DHCHAP};

	offer.hash_count = list_of(message->offered.hashes, offer.hashes);
	offer.group_count = list_of(message->offered.groups, offer.groups);
	return put(put(end, &fixed, sizeof(fixed)), &offer, sizeof(offer));
}

static uint8_t *put_reply(uint8_t *end, const struct dhchap_host_message *message,
			  struct header header)
{
	const struct step fixed = {
		.header = header,
		.hash_size = message->hash_size,
		.has_value = message->challenge != NULL,
		.public_size = message->public_size,
		.sequence = message->sequence,
	};

	end = put(end, &fixed, sizeof(fixed));
	end = put(end, message->response, message->hash_size);
	end = put(end, message->challenge, message->hash_size);
	return put(end, message->public_value, message->public_size);
}

size_t dhchap_build_from_host(const struct dhchap_host_message *message,
			      uint8_t bytes[DHCHAP_MAX_MESSAGE_SIZE])
{
	const struct header header = header_of(message->kind, message->transaction);
	const struct failure failure = {header, REASON_AUTHENTICATION_FAILURE, message->failure};
	const struct step success = {.header = header};

	switch (message->kind) {
	case DHCHAP_NEGOTIATE:
		return put_negotiate(bytes, message, header) - bytes;
	case DHCHAP_REPLY:
		return put_reply(bytes, message, header) - bytes;
	case DHCHAP_SUCCESS2:
		return put(bytes, &success, sizeof(success)) - bytes;
	default:
		return put(bytes, &failure, sizeof(failure)) - bytes;
	}
}

static bool build_step(const struct dhchap_controller_message *message, struct header header,
		       uint8_t *bytes, size_t room)
{
	struct step fixed = {.header = header, .hash_size = message->hash_size};
	size_t value_size = message->value ? message->hash_size : 0;

	if (message->kind == DHCHAP_CHALLENGE) {
		fixed.hash = message->hash;
		fixed.group = message->group;
		fixed.public_size = message->public_size;
		fixed.sequence = message->sequence;
	} else {
		fixed.has_value = message->value != NULL;
	}
	if (sizeof(fixed) + value_size + fixed.public_size > room)
		return false;
	memcpy(bytes, &fixed, sizeof(fixed));
	if (value_size)
		memcpy(bytes + sizeof(fixed), message->value, value_size);
	if (fixed.public_size)
		memcpy(bytes + sizeof(fixed) + value_size, message->public_value,
		       fixed.public_size);
	return true;
}

bool dhchap_build(const struct dhchap_controller_message *message, void *bytes, size_t room)
{
	const struct header header = header_of(message->kind, message->transaction);
	const struct failure failure = {header, REASON_AUTHENTICATION_FAILURE, message->failure};

	if (room < sizeof(failure))
		return false;
	memset(bytes, 0, room);
	if (message->kind != DHCHAP_FAILURE1)
		return build_step(message, header, bytes, room);
	memcpy(bytes, &failure, sizeof(failure));
	return true;
}
