/* SPDX-License-Identifier: BSD-3-Clause */
/* What a host or a device has of one worker's pool, and who waits for it. See buffers.h. */
#pragma once

#include "nvmfx/list.h"

#define BUFFER_ACCOUNT_BUCKET_BITS 7

/* Newcomers and the others take turns, so that a host with little to do passes a long backlog. */
struct buffer_waiters {
	struct list newcomers, backlog;
	bool newcomer_went_last;
	bool met_fragmentation; /* since the last turn here began */
	struct list in_worker;	/* linked while it may have waiters */
};

struct buffer_account {
	uintptr_t key, second_key;
	size_t held;  /* bytes that come back only once this host or device has done its part */
	size_t total; /* those, and the bytes that the other party holds for it */
	uint64_t pass;
	size_t started; /* by a host, in that pass */
	struct buffer_waiters waiters;
	struct buffer_account *next;
};

/*
 * An account that is not in use goes to the next key that needs one in its bucket. So a table grows
 * only with the number in use at once, and nobody has to close an account.
 */
struct buffer_accounts {
	struct buffer_account buckets[1 << BUFFER_ACCOUNT_BUCKET_BITS];
};

void buffer_waiters_init(struct buffer_waiters *waiters);
void buffer_accounts_init(struct buffer_accounts *accounts);
void buffer_accounts_destroy(struct buffer_accounts *accounts);
struct buffer_account *buffer_account_find_in_bucket(struct buffer_account *first, uintptr_t key,
						     uintptr_t second_key);

static inline struct buffer_account *buffer_account_bucket(struct buffer_accounts *accounts,
							   uintptr_t key)
{
	const uint64_t golden_ratio = 0x9e3779b97f4a7c15;

	return &accounts->buckets[key * golden_ratio >> (64 - BUFFER_ACCOUNT_BUCKET_BITS)];
}

/* Valid until the next search of the same table, and for as long as it is in use. */
static inline struct buffer_account *buffer_account_find(struct buffer_accounts *accounts,
							 uintptr_t key)
{
	struct buffer_account *first = buffer_account_bucket(accounts, key);

	return likely(first->key == key) ? first : buffer_account_find_in_bucket(first, key, 0);
}

/* The same in a table whose accounts each belong to two parties. */
static inline struct buffer_account *buffer_account_find_pair(struct buffer_accounts *accounts,
							      uintptr_t key, uintptr_t second_key)
{
	struct buffer_account *first = buffer_account_bucket(accounts, key + second_key);

	return likely(first->key == key && first->second_key == second_key)
		       ? first
		       : buffer_account_find_in_bucket(first, key, second_key);
}

static inline bool buffer_waiters_exist(const struct buffer_waiters *waiters)
{
	return !list_is_empty(&waiters->newcomers) || !list_is_empty(&waiters->backlog);
}

/* The list whose first waiter is next. There must be one. */
static inline struct list *buffer_waiters_next(struct buffer_waiters *waiters)
{
	bool is_backlogs_turn = waiters->newcomer_went_last && !list_is_empty(&waiters->backlog);

	return is_backlogs_turn || list_is_empty(&waiters->newcomers) ? &waiters->backlog
								      : &waiters->newcomers;
}
