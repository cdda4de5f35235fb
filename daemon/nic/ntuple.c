/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The NIC's table is shared with the operator and with other programs, and a rule carries no
 * owner. So we believe nothing about it: a slot is listed as free just before it is filled, and
 * read back just before it is emptied. Ethtool has no compare-and-swap, so a rule that someone
 * writes between those two calls can still be lost.
 *
 * Each entry holds what is wanted and what the NIC may have; settle() brings the two together, and
 * can be repeated after any failure. A rule is changed by deleting and adding it, because not every
 * driver overwrites a slot. It is recorded before it is added, so a dead daemon's record loads as
 * entries that nobody wants.
 */
#include "daemon/nic/ntuple.h"

#include "daemon/nic/ntuple_rule.h"
#include "daemon/nic/record.h"
#include "nvme/support/log.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define RECORD_KIND "ntuple"
#define RETRY_BUDGET 16 /* a rule can cost a firmware command, and the control thread waits */
#define CLOSE_ATTEMPTS 20
#define CLOSE_PAUSE_US 25000

/* What the record holds. */
struct claim {
	struct ntuple_rule rule;
	uint32_t held; /* the NIC may have the rule */
};

struct entry {
	struct claim claim;
	unsigned wanted_queue;
	bool wanted, unsettled;
};

struct ntuple_table {
	struct nic nic;
	struct nic_record record;
	struct entry *entries; /* in the record's order */
	size_t count, unsettled_count, next_retry;
};

static bool is_busy(int result)
{
	return result == -EBUSY || result == -EAGAIN || result == -EINTR || result == -ETIMEDOUT;
}

static bool is_in_use(const struct entry *entry)
{
	return entry->wanted || entry->claim.held;
}

static struct entry *find_entry(const struct ntuple_table *table, const struct flow_key *key)
{
	for (struct entry *entry = table->entries; entry != table->entries + table->count; entry++)
		if (is_in_use(entry) && !memcmp(&entry->claim.rule.key, key, sizeof(*key)))
			return entry;
	return NULL;
}

static struct entry *append_entry(struct ntuple_table *table)
{
	struct entry *entries = reallocarray(table->entries, table->count + 1, sizeof(*entries));

	if (!entries)
		return NULL;
	table->entries = entries;
	entries[table->count] = (struct entry){0};
	return &entries[table->count++];
}

static struct entry *unused_entry(struct ntuple_table *table)
{
	for (size_t i = 0; i < table->count; i++)
		if (!is_in_use(&table->entries[i]))
			return &table->entries[i];
	return append_entry(table);
}

static int record_claim(const struct ntuple_table *table, struct entry *entry, bool held)
{
	entry->claim.held = held;
	return nic_record_write(&table->record, entry - table->entries, &entry->claim);
}

/* Removes the entry's rule, unless it is still the one that is wanted. */
static int withdraw(const struct ntuple_table *table, struct entry *entry)
{
	struct ntuple_rule *rule = &entry->claim.rule;
	int result = ntuple_rule_find(&table->nic, rule);

	/* Someone has chosen a queue for this very flow, and a second rule would fight theirs. */
	if (result == -EEXIST && entry->wanted)
		return result;
	if (result == 0 && entry->wanted && entry->wanted_queue == rule->queue)
		return 0;
	if (result == 0)
		result = ntuple_rule_delete(&table->nic, rule);
	if (result < 0 && result != -ENOENT && result != -EEXIST)
		return result;
	record_claim(table, entry, false);
	return 0;
}

static int install(const struct ntuple_table *table, struct entry *entry)
{
	struct ntuple_rule *rule = &entry->claim.rule;
	int result = ntuple_rule_pick_slot(&table->nic, rule);

	rule->queue = entry->wanted_queue;
	if (result == 0)
		result = record_claim(table, entry, true);
	if (result == 0)
		result = ntuple_rule_insert(&table->nic, rule);
	/* A command that timed out may have been carried out. */
	record_claim(table, entry, entry->claim.held && (result == 0 || result == -ETIMEDOUT));
	return result;
}

static int settle(struct ntuple_table *table, struct entry *entry)
{
	int result = entry->claim.held ? withdraw(table, entry) : 0;

	if (result == 0 && entry->wanted && !entry->claim.held)
		result = install(table, entry);
	if (result < 0 && !is_busy(result) && !entry->claim.held)
		entry->wanted = false;
	table->unsettled_count -= entry->unsettled;
	entry->unsettled = is_busy(result);
	table->unsettled_count += entry->unsettled;
	return result;
}

/* Returns how many rules the driver would not remove. */
static size_t withdraw_all(struct ntuple_table *table)
{
	size_t left = 0;

	for (size_t i = 0; i < table->count; i++) {
		table->entries[i].wanted = false;
		settle(table, &table->entries[i]);
		left += table->entries[i].claim.held;
	}
	return left;
}

static int load_record(struct ntuple_table *table)
{
	int result =
		nic_record_open(&table->record, &table->nic, RECORD_KIND, sizeof(struct claim));
	struct claim claim;

	while (result == 0 && nic_record_read(&table->record, table->count, &claim)) {
		struct entry *entry = append_entry(table);

		if (!entry)
			return -ENOMEM;
		entry->claim = claim;
		entry->claim.held = !!claim.held;
	}
	return result;
}

static void destroy(struct ntuple_table *table, bool keep_record)
{
	nic_record_close(&table->record, keep_record);
	nic_close(&table->nic);
	free(table->entries);
	free(table);
}

struct ntuple_table *ntuple_open_under(const char *root, const char *interface, bool even_if_off)
{
	struct ntuple_table *table = calloc(1, sizeof(*table));
	struct nic_feature filters;

	if (!table)
		return NULL;
	table->record.fd = -1;
	if (nic_open(&table->nic, root, interface) < 0 ||
	    nic_get_feature(&table->nic, NIC_FEATURE_NTUPLE, &filters) < 0 ||
	    (!filters.active && !even_if_off && !nic_record_exists(&table->nic, RECORD_KIND))) {
		destroy(table, true);
		return NULL;
	}

	int result = load_record(table);

	if (result < 0) {
		log_warning("%s: not using ntuple filters: %s: %s", interface, table->record.path,
			    result == -EWOULDBLOCK ? "another nvmfxd has them" : strerror(-result));
		destroy(table, true);
		return NULL;
	}

	size_t left = withdraw_all(table);

	if (filters.active || even_if_off)
		return table;
	destroy(table, left > 0);
	return NULL;
}

struct ntuple_table *ntuple_open(const char *interface, bool even_if_off)
{
	return ntuple_open_under(NIC_SYSTEM_ROOT, interface, even_if_off);
}

void ntuple_close(struct ntuple_table *table)
{
	if (!table)
		return;
	if (nic_follow_name(&table->nic) == -ENODEV) {
		destroy(table, false);
		return;
	}

	size_t left = withdraw_all(table);

	for (unsigned i = 0; table->unsettled_count && i < CLOSE_ATTEMPTS; i++) {
		usleep(CLOSE_PAUSE_US);
		left = withdraw_all(table);
	}
	if (left)
		log_warning("%s: the driver would not remove %zu ntuple rules; the next start will",
			    table->nic.name, left);
	destroy(table, left > 0);
}

int ntuple_steer(struct ntuple_table *table, const struct flow_key *key, unsigned queue)
{
	if (!table)
		return -EOPNOTSUPP;

	struct entry *entry = find_entry(table, key);

	if (!entry)
		entry = unused_entry(table);
	if (!entry)
		return -ENOMEM;
	entry->claim.rule.key = *key;
	entry->wanted = true;
	entry->wanted_queue = queue;
	return settle(table, entry);
}

void ntuple_forget(struct ntuple_table *table, const struct flow_key *key)
{
	struct entry *entry = table ? find_entry(table, key) : NULL;

	if (!entry)
		return;
	entry->wanted = false;
	settle(table, entry);
}

int ntuple_probe(struct ntuple_table *table, unsigned queue)
{
	/* Addresses that are reserved for documentation, and the discard port. */
	static const struct flow_key keys[] = {
		{{[10] = 0xff, 0xff, 192, 0, 2, 254}, {[10] = 0xff, 0xff, 192, 0, 2, 253}, 9, 9},
		{{0x20, 0x01, 0x0d, 0xb8, [15] = 2}, {0x20, 0x01, 0x0d, 0xb8, [15] = 1}, 9, 9},
	};
	int result = 0;

	for (size_t i = 0; result == 0 && i < ARRAY_SIZE(keys); i++) {
		result = ntuple_steer(table, &keys[i], queue);
		ntuple_forget(table, &keys[i]);
	}
	return result;
}

void ntuple_retry(struct ntuple_table *table)
{
	unsigned budget = RETRY_BUDGET;

	while (table && table->unsettled_count && budget) {
		struct entry *entry = &table->entries[table->next_retry++ % table->count];

		if (!entry->unsettled)
			continue;
		if (is_busy(settle(table, entry)))
			return;
		budget--;
	}
}
