/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The messages of DH-HMAC-CHAP, to and from their bytes. No state, no allocation and no
 * cryptography: parsing checks the form of a message, and its caller checks the meaning.
 */
#pragma once

#include "nvmfx/util.h"

enum dhchap_hash {
	DHCHAP_NO_HASH,
	DHCHAP_SHA256,
	DHCHAP_SHA384,
	DHCHAP_SHA512,
	DHCHAP_HASH_COUNT
};

enum dhchap_group {
	DHCHAP_NULL_GROUP,
	DHCHAP_FFDHE2048,
	DHCHAP_FFDHE3072,
	DHCHAP_FFDHE4096,
	DHCHAP_FFDHE6144,
	DHCHAP_FFDHE8192,
	DHCHAP_GROUP_COUNT
};

#define DHCHAP_MAX_HASH_SIZE 64
#define DHCHAP_MAX_GROUP_SIZE 1024
#define DHCHAP_MAX_MESSAGE_SIZE (16 + 2 * DHCHAP_MAX_HASH_SIZE + DHCHAP_MAX_GROUP_SIZE)

/* SECP E9h, SPSP1 01h and SPSP0 01h: the upper three bytes of dword 10 in both commands. */
#define DHCHAP_SECURITY_PROTOCOL 0xe90101U

/* Sets, with a bit for each identifier. */
struct dhchap_algorithms {
	unsigned hashes, groups;
};

#define DHCHAP_ALL_HASHES ((1U << DHCHAP_HASH_COUNT) - (1U << DHCHAP_SHA256))
#define DHCHAP_ALL_GROUPS ((1U << DHCHAP_GROUP_COUNT) - 1)

/* The message's type in the high byte, and its identifier in the low one. */
enum dhchap_message_kind {
	DHCHAP_NEGOTIATE = 0x0000,
	DHCHAP_FAILURE2 = 0x00f0,
	DHCHAP_FAILURE1 = 0x00f1,
	DHCHAP_CHALLENGE = 0x0101,
	DHCHAP_REPLY = 0x0102,
	DHCHAP_SUCCESS1 = 0x0103,
	DHCHAP_SUCCESS2 = 0x0104,
	DHCHAP_NO_MESSAGE = 0xffff,
};

/* The explanation in a failure message. */
enum dhchap_failure {
	DHCHAP_NO_FAILURE,
	DHCHAP_FAILED,
	DHCHAP_PROTOCOL_UNUSABLE,
	DHCHAP_CONCATENATION_MISMATCH,
	DHCHAP_HASH_UNUSABLE,
	DHCHAP_GROUP_UNUSABLE,
	DHCHAP_INCORRECT_PAYLOAD,
	DHCHAP_INCORRECT_MESSAGE,
};

/* What a host sends. The pointers lead into the bytes that were parsed. */
struct dhchap_host_message {
	enum dhchap_message_kind kind;
	uint16_t transaction;

	/* Negotiate. Identifiers that we do not know are left out. */
	bool wants_secure_channel, offers_dhchap;
	struct dhchap_algorithms offered;

	/* Reply. */
	uint8_t hash_size;
	uint16_t public_size;
	uint32_t sequence;
	const uint8_t *response, *public_value;
	const uint8_t *challenge; /* NULL unless the host wants the controller's proof */

	enum dhchap_failure failure; /* only for building Failure2 */
};

/* Even on failure, `kind` and `transaction` are set if the bytes reach that far. */
enum dhchap_failure dhchap_parse(const void *bytes, size_t length,
				 struct dhchap_host_message *message);

/* Returns the message's length. Targets refuse any padding after it. */
size_t dhchap_build_from_host(const struct dhchap_host_message *message,
			      uint8_t bytes[DHCHAP_MAX_MESSAGE_SIZE]);

/* What a controller sends. */
struct dhchap_controller_message {
	enum dhchap_message_kind kind;
	uint16_t transaction;
	enum dhchap_failure failure;

	uint8_t hash_size;
	const uint8_t *value; /* the challenge; or in Success1 the response, if there is one */

	/* Challenge. */
	enum dhchap_hash hash;
	enum dhchap_group group;
	uint32_t sequence;
	uint16_t public_size;
	const uint8_t *public_value;
};

/* Fills all of `room`, with zeros after the message. Returns false if that is too small. */
bool dhchap_build(const struct dhchap_controller_message *message, void *bytes, size_t room);

/* The pointers lead into `bytes`. `hash` and `group` are as they came, and may be unknown. */
enum dhchap_failure dhchap_parse_from_controller(const void *bytes, size_t length,
						 struct dhchap_controller_message *message);
