/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/worker/buffer_account.h"

#include "nvme/support/cache_lines.h"

#include <stdlib.h>

void buffer_waiters_init(struct buffer_waiters *waiters)
{
	list_init(&waiters->newcomers);
	list_init(&waiters->backlog);
	list_init(&waiters->in_worker);
}

void buffer_accounts_init(struct buffer_accounts *accounts)
{
	for (size_t i = 0; i < ARRAY_SIZE(accounts->buckets); i++)
		buffer_waiters_init(&accounts->buckets[i].waiters);
}

void buffer_accounts_destroy(struct buffer_accounts *accounts)
{
	for (size_t i = 0; i < ARRAY_SIZE(accounts->buckets); i++) {
		struct buffer_account *account;

		while ((account = accounts->buckets[i].next)) {
			accounts->buckets[i].next = account->next;
			free(account);
		}
	}
}

struct buffer_account *buffer_account_find_in_bucket(struct buffer_account *first, uintptr_t key,
						     uintptr_t second_key)
{
	struct buffer_account *account = first, *unused = NULL;

	do {
		if (account->key == key && account->second_key == second_key)
			return account;
		if (!unused && !account->total && !buffer_waiters_exist(&account->waiters))
			unused = account;
	} while ((account = account->next));
	if (!unused) {
		unused = cache_lines_alloc_zeroed(sizeof(*unused));
		if (!unused)
			return first; /* two that share an account still make progress */
		buffer_waiters_init(&unused->waiters);
		unused->next = first->next;
		first->next = unused;
	}
	unused->key = key;
	unused->second_key = second_key;
	unused->started = 0;
	return unused;
}
