/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The NIC's table is shared with the operator and with other programs, and a rule has no owner. So
 * nothing about it is cached: a slot is listed as free just before it is filled, and read back just
 * before it is emptied. Ethtool has no compare-and-swap, so a rule that someone writes between
 * those two calls can still be lost.
 *
 * Each entry holds what is wanted and what the NIC may have. sync_entry() makes the two agree, and
 * can be repeated after any failure. A rule is changed by deleting and adding it, because not every
 * driver overwrites a slot. It is recorded before it is added, so a dead daemon's record loads as
 * entries that are no longer wanted.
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
struct recorded_rule {
	struct ntuple_rule rule;
	uint32_t is_installed; /* the NIC may have the rule */
};

struct entry {
	struct recorded_rule recorded;
	unsigned wanted_queue;
	bool wanted, needs_retry;
};

struct ntuple_table {
	struct nic nic;
	struct nic_record record;
	struct entry *entries; /* in the record's order */
	size_t count, retry_count, next_retry;
};

static bool is_busy(int result)
{
	return result == -EBUSY || result == -EAGAIN || result == -EINTR || result == -ETIMEDOUT;
}

static bool is_in_use(const struct entry *entry)
{
	return entry->wanted || entry->recorded.is_installed;
}

static struct entry *find_entry(const struct ntuple_table *table, const struct flow_key *key)
{
	for (struct entry *entry = table->entries; entry != table->entries + table->count; entry++)
		if (is_in_use(entry) && !memcmp(&entry->recorded.rule.key, key, sizeof(*key)))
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

static int write_record(const struct ntuple_table *table, struct entry *entry, bool is_installed)
{
	entry->recorded.is_installed = is_installed;
	return nic_record_write(&table->record, entry - table->entries, &entry->recorded);
}

/* Removes the entry's rule, unless it is still the one that is wanted. */
static int uninstall(const struct ntuple_table *table, struct entry *entry)
{
	struct ntuple_rule *rule = &entry->recorded.rule;
	int result = ntuple_rule_find(&table->nic, rule);

	/* Someone has pointed this flow at another queue, and a second rule would conflict. */
	if (result == -EEXIST && entry->wanted)
		return result;
	if (result == 0 && entry->wanted && entry->wanted_queue == rule->queue)
		return 0;
	if (result == 0)
		result = ntuple_rule_delete(&table->nic, rule);
	if (result < 0 && result != -ENOENT && result != -EEXIST)
		return result;
	write_record(table, entry, false);
	return 0;
}

static int install(const struct ntuple_table *table, struct entry *entry)
{
	struct ntuple_rule *rule = &entry->recorded.rule;
	int result = ntuple_rule_pick_slot(&table->nic, rule);

	rule->queue = entry->wanted_queue;
	if (result == 0)
		result = write_record(table, entry, true);
	if (result == 0)
		result = ntuple_rule_insert(&table->nic, rule);
	/* A command that timed out may have been carried out. */
	write_record(table, entry,
		     entry->recorded.is_installed && (result == 0 || result == -ETIMEDOUT));
	return result;
}

static int sync_entry(struct ntuple_table *table, struct entry *entry)
{
	int result = entry->recorded.is_installed ? uninstall(table, entry) : 0;

	if (result == 0 && entry->wanted && !entry->recorded.is_installed)
		result = install(table, entry);
	if (result < 0 && !is_busy(result) && !entry->recorded.is_installed)
		entry->wanted = false;
	table->retry_count -= entry->needs_retry;
	entry->needs_retry = is_busy(result);
	table->retry_count += entry->needs_retry;
	return result;
}

/* Returns how many rules the driver would not remove. */
static size_t uninstall_all(struct ntuple_table *table)
{
	size_t left = 0;

	for (size_t i = 0; i < table->count; i++) {
		table->entries[i].wanted = false;
		sync_entry(table, &table->entries[i]);
		left += table->entries[i].recorded.is_installed;
	}
	return left;
}

static int load_record(struct ntuple_table *table)
{
	int result = nic_record_open(&table->record, &table->nic, RECORD_KIND,
				     sizeof(struct recorded_rule));
	struct recorded_rule recorded;

	while (result == 0 && nic_record_read(&table->record, table->count, &recorded)) {
		struct entry *entry = append_entry(table);

		if (!entry)
			return -ENOMEM;
		entry->recorded = recorded;
		entry->recorded.is_installed = !!recorded.is_installed;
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

	size_t left = uninstall_all(table);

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

	size_t left = uninstall_all(table);

	for (unsigned i = 0; table->retry_count && i < CLOSE_ATTEMPTS; i++) {
		usleep(CLOSE_PAUSE_US);
		left = uninstall_all(table);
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
	entry->recorded.rule.key = *key;
	entry->wanted = true;
	entry->wanted_queue = queue;
	return sync_entry(table, entry);
}

void ntuple_forget(struct ntuple_table *table, const struct flow_key *key)
{
	struct entry *entry = table ? find_entry(table, key) : NULL;

	if (!entry)
		return;
	entry->wanted = false;
	sync_entry(table, entry);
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

	while (table && table->retry_count && budget) {
		struct entry *entry = &table->entries[table->next_retry++ % table->count];

		if (!entry->needs_retry)
			continue;
		if (is_busy(sync_entry(table, entry)))
			return;
		budget--;
	}
}
