/* SPDX-License-Identifier: BSD-3-Clause */
/* Decodes a method's named parameters into a structure, by a table that ends with {0}. */
#pragma once

#include "nvme/support/error.h"
#include "nvme/support/json.h"

struct rpc_param;

/* Returns -EINVAL for a bad value, or the JSON-RPC code that the call must fail with. */
typedef int rpc_decode_t(const struct rpc_param *param, json_object *value, void *field,
			 struct error *error);

struct rpc_param {
	const char *name;
	rpc_decode_t *decode; /* NULL: any value is accepted */
	size_t offset, size;
	uint64_t minimum;
	const struct rpc_param *members;
	const char *missing_feature;
	bool required, has_no_effect, is_fixed, is_not_stored;
	int64_t fixed_value;
};

/* A UUID, NGUID or EUI-64. Zero is a value like any other, so `given` tells if there was one. */
struct rpc_identifier {
	bool given;
	uint8_t bytes[16];
};

rpc_decode_t rpc_decode_text, rpc_decode_flag, rpc_decode_number, rpc_decode_uuid, rpc_decode_hex,
	rpc_decode_timeout, rpc_decode_object, rpc_decode_refused;

#define RPC_FIELD(decoder, type, field)                                                            \
	.decode = (decoder), .offset = offsetof(type, field), .size = sizeof(((type *)0)->field)

/* A const char *: printable UTF-8, which lasts as long as the JSON. */
#define RPC_TEXT(type, field) RPC_FIELD(rpc_decode_text, type, field)
#define RPC_FLAG(type, field) RPC_FIELD(rpc_decode_flag, type, field)
/* An unsigned integer of 16, 32 or 64 bits, and at most INT64_MAX. */
#define RPC_NUMBER(type, field) RPC_FIELD(rpc_decode_number, type, field)
#define RPC_UUID(type, field) RPC_FIELD(rpc_decode_uuid, type, field)
#define RPC_HEX(type, field, byte_count)                                                           \
	.decode = rpc_decode_hex, .offset = offsetof(type, field), .size = (byte_count)
/* These only check a value's type. The method reads it from the JSON itself. */
#define RPC_IS_TEXT .decode = rpc_decode_text, .is_not_stored = true
#define RPC_IS_FLAG .decode = rpc_decode_flag, .is_not_stored = true
#define RPC_IS_NUMBER(type) .decode = rpc_decode_number, .size = sizeof(type), .is_not_stored = true
#define RPC_IS_UUID .decode = rpc_decode_uuid, .is_not_stored = true
/* Seconds, or -1 for no limit. */
#define RPC_IS_TIMEOUT .decode = rpc_decode_timeout, .is_not_stored = true
/* A nested object, whose members fill the same structure. */
#define RPC_OBJECT(table) .decode = rpc_decode_object, .members = (table)
/* It has no effect here, and the log says so. */
#define RPC_IGNORED .has_no_effect = true
/* The same, but this number or flag is what nvmfxd does anyway, so it needs no saying. */
#define RPC_FIXED(value) RPC_IGNORED, .is_fixed = true, .fixed_value = (value)
/* Other code reads it, or it is no setting. */
#define RPC_UNCHECKED .decode = NULL
/* A whole entry, which makes a table accept names that it does not list. */
#define RPC_ANY_OTHER .name = "*"
/* To drop it would change data or security, so only false, 0, "" and [] are accepted. */
#define RPC_REFUSED(feature) .decode = rpc_decode_refused, .missing_feature = (feature)

extern const struct rpc_param rpc_no_params[];

/* `object` may be NULL. A null counts as left out. Unknown names are refused. */
int rpc_params_decode(const struct rpc_param *table, json_object *object, void *decoded,
		      struct error *error);

/* The text of a JSON string that has no NUL in it; otherwise NULL. */
const char *rpc_plain_string(json_object *value);
