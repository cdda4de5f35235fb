/* SPDX-License-Identifier: BSD-3-Clause */
/* A tsearch() tree of objects by NQN. Its keys are the objects' `nqn` arrays, and NULL is empty. */
#pragma once

#include "nvmfx/util.h"

#include <search.h>
#include <string.h>

static inline int compare_nqns(const void *left, const void *right)
{
	return strcmp(left, right);
}

/* The NQN must not be in it yet. Returns false if there is no memory. */
static inline bool nqn_tree_add(void **tree, const char *nqn)
{
	return tsearch(nqn, tree, compare_nqns);
}

static inline void nqn_tree_remove(void **tree, const char *nqn)
{
	tdelete(nqn, tree, compare_nqns);
}

static inline void *nqn_tree_find_at(void *const *tree, const char *nqn, size_t offset)
{
	char **found = tfind(nqn, tree, compare_nqns);

	return found ? *found - offset : NULL;
}

/* The object, or NULL. */
#define nqn_tree_find(tree, wanted, type)                                                          \
	((type *)nqn_tree_find_at(tree, wanted, offsetof(type, nqn)))
