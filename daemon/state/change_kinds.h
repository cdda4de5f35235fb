/* SPDX-License-Identifier: BSD-3-Clause */
/* The methods that change something: what each may touch, and how. A new one needs a row. */
#pragma once

#include "daemon/rpc/call.h"

enum change_scope {
	SCOPE_NOTHING,
	SCOPE_SETTINGS,
	SCOPE_PIN,	  /* `match` */
	SCOPE_KEY,	  /* `name` */
	SCOPE_REFERRAL,	  /* `address` and `subnqn` */
	SCOPE_BDEV,	  /* `name`, or the result */
	SCOPE_CONTROLLER, /* `name` */
	SCOPE_SUBSYSTEM,  /* `nqn` */
	SCOPE_HOST,	  /* `nqn` and `host` */
	SCOPE_NAMESPACE,  /* `nqn`, and `nsid` or the result */
	SCOPE_VIEWER,	  /* `nqn`, `nsid` and `host` */
	SCOPE_EVERYTHING,
};

enum change_effect {
	SETS,	 /* at once; undone by comparing its scope before and after */
	CREATES, /* perhaps later; undone by the `inverse` */
	REVOKES, /* at once, though it may then wait for a device */
	DELETES, /* revokes, and frees identifiers for other storage */
	STAYS,	 /* it cannot be undone */
	SAVES,	 /* it saves the configuration, and succeeds even if nothing can be stored */
};

struct change_kind {
	const char *method;
	enum change_scope scope;
	enum change_effect effect;
	const char *inverse;
};

/* False for a method that changes nothing which lasts. */
bool change_kind_find(const char *method, struct change_kind *found);

/* Whether the method may give its bdev another size. */
bool change_kind_resizes(const struct change_kind *kind);

/* Removing a key that hosts have changes their subsystems too. */
enum change_scope change_kind_scope(const struct change_kind *kind, struct target *target,
				    json_object *params);

/* Some calls give or take access, as their parameters say. */
enum change_effect change_kind_effect(const struct change_kind *kind, struct target *target,
				      json_object *params);
