/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/target/reservation/table.h"

#include "nvme/support/log.h"
#include "nvme/target/core/status.h"

#include <stdlib.h>
#include <string.h>
#include <uuid/uuid.h>

#define CONFLICT REFUSED(NVME_SC_RESERVATION_CONFLICT)

static bool is_host(const struct registrant *registrant, struct reservation_host host)
{
	if (memcmp(registrant->host_id, host.id, sizeof(uuid_t)) != 0)
		return false;
	/* Acquire: the NQN was written before the flag. */
	if (!atomic_load_explicit(&registrant->has_nqn, memory_order_acquire))
		return !host.nqn;
	return host.nqn && strcmp(registrant->nqn, host.nqn) == 0;
}

static bool admits_registrants(uint8_t type)
{
	return type != NVME_RESERVATION_RTYPE_WE && type != NVME_RESERVATION_RTYPE_EA;
}

static bool guards_reads(uint8_t type)
{
	return type == NVME_RESERVATION_RTYPE_EA || type == NVME_RESERVATION_RTYPE_EARO ||
	       type == NVME_RESERVATION_RTYPE_EAAR;
}

/* The index of the first registrant whose identifier is not below this one. */
static unsigned place_of(const struct reservation_table *table, const uuid_t host_id)
{
	unsigned low = 0, high = table->count;

	while (low < high) {
		unsigned middle = (low + high) / 2;

		if (memcmp(table->registrants[middle].host_id, host_id, sizeof(uuid_t)) < 0)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

static bool has_id_at(const struct reservation_table *table, unsigned place, const uuid_t host_id)
{
	return place < table->count &&
	       memcmp(table->registrants[place].host_id, host_id, sizeof(uuid_t)) == 0;
}

const struct registrant *reservation_table_find(const struct reservation_table *table,
						struct reservation_host host)
{
	for (unsigned i = place_of(table, host.id); has_id_at(table, i, host.id); i++) {
		if (is_host(&table->registrants[i], host))
			return &table->registrants[i];
	}
	return NULL;
}

static struct registrant *find_to_change(struct reservation_table *table,
					 struct reservation_host host)
{
	const struct registrant *found = reservation_table_find(table, host);

	return found ? &table->registrants[found - table->registrants] : NULL;
}

static void set_nqn(struct registrant *registrant, const char *nqn)
{
	memcpy(registrant->nqn, nqn, strnlen(nqn, NVMF_NQN_SIZE));
	atomic_store_explicit(&registrant->has_nqn, true, memory_order_release);
}

struct registrant *reservation_table_add(struct reservation_table *table,
					 struct reservation_host host, uint64_t key)
{
	unsigned place = place_of(table, host.id);

	if (table->count == RESERVATION_MAX_REGISTRANTS)
		return NULL;
	while (has_id_at(table, place, host.id))
		place++;

	struct registrant *added = &table->registrants[place];

	memmove(added + 1, added, (table->count++ - place) * sizeof(*added));
	*added = (struct registrant){.key = key};
	uuid_copy(added->host_id, host.id);
	if (host.nqn)
		set_nqn(added, host.nqn);
	return added;
}

bool reservation_table_bind(struct reservation_table *table, struct reservation_host host)
{
	struct registrant *nameless =
		find_to_change(table, (struct reservation_host){host.id, NULL});

	if (!nameless || reservation_table_find(table, host))
		return false;
	set_nqn(nameless, host.nqn);
	return true;
}

static size_t used_size(const struct reservation_table *table)
{
	return offsetof(struct reservation_table, registrants) +
	       table->count * sizeof(struct registrant);
}

void reservation_table_copy(struct reservation_table *copy, const struct reservation_table *table)
{
	memcpy(copy, table, used_size(table));
}

struct reservation_table *reservation_table_shrink(const struct reservation_table *table)
{
	void *copy = malloc(used_size(table));

	return copy ? memcpy(copy, table, used_size(table)) : NULL;
}

bool reservation_table_equals(const struct reservation_table *left,
			      const struct reservation_table *right)
{
	if (left->type != right->type || left->persists != right->persists ||
	    left->generation != right->generation || left->count != right->count)
		return false;
	for (unsigned i = 0; i < left->count; i++) {
		const struct registrant *one = &left->registrants[i],
					*other = &right->registrants[i];

		if (!is_host(one, registrant_host(other)) || one->key != other->key ||
		    one->is_holder != other->is_holder)
			return false;
	}
	return true;
}

bool reservation_table_is_holder(const struct reservation_table *table,
				 struct reservation_host host)
{
	const struct registrant *found = reservation_table_find(table, host);

	return found && (found->is_holder || reservation_type_is_held_by_all(table->type));
}

bool reservation_table_admits(const struct reservation_table *table, struct reservation_host host,
			      bool is_write)
{
	if (table->type == RESERVATION_NONE || (!is_write && !guards_reads(table->type)))
		return true;

	const struct registrant *found = reservation_table_find(table, host);

	return found && (found->is_holder || admits_registrants(table->type));
}

static const struct registrant *single_holder(const struct reservation_table *table)
{
	for (unsigned i = 0; i < table->count; i++) {
		if (table->registrants[i].is_holder)
			return &table->registrants[i];
	}
	return NULL;
}

static void end_reservation(struct reservation_table *table)
{
	table->type = RESERVATION_NONE;
	for (unsigned i = 0; i < table->count; i++)
		table->registrants[i].is_holder = false;
}

static nvme_status_t reserve(struct reservation_table *table,
			     const struct reservation_action *action)
{
	if (!reservation_type_is_valid(action->type))
		return REFUSED(NVME_SC_INVALID_FIELD);
	end_reservation(table);
	table->type = action->type;
	if (!reservation_type_is_held_by_all(action->type))
		find_to_change(table, action->sender)->is_holder = true;
	return NVME_SC_SUCCESS;
}

typedef bool selector_t(const struct registrant *each, const struct reservation_action *action);

static bool is_sender(const struct registrant *each, const struct reservation_action *action)
{
	return is_host(each, action->sender);
}

static bool is_other(const struct registrant *each, const struct reservation_action *action)
{
	return !is_sender(each, action);
}

static bool has_preempted_key(const struct registrant *each,
			      const struct reservation_action *action)
{
	return each->key == action->other_key;
}

static bool is_other_with_preempted_key(const struct registrant *each,
					const struct reservation_action *action)
{
	return is_other(each, action) && has_preempted_key(each, action);
}

/* Returns how many were removed. The reservation ends with its last holder. */
static unsigned unregister(struct reservation_table *table, selector_t *selects,
			   const struct reservation_action *action)
{
	unsigned count_before = table->count;

	table->count = 0;
	for (unsigned i = 0; i < count_before; i++) {
		if (!selects(&table->registrants[i], action))
			table->registrants[table->count++] = table->registrants[i];
	}
	if (reservation_type_is_held_by_all(table->type) ? table->count == 0
							 : !single_holder(table))
		end_reservation(table);
	return count_before - table->count;
}

static nvme_status_t add_sender(struct reservation_table *table,
				const struct reservation_action *action)
{
	if (reservation_table_add(table, action->sender, action->other_key))
		return NVME_SC_SUCCESS;
	log_warning("refusing to register host %s: the namespace has %d registrants, which is the "
		    "limit; preempt the keys of hosts that are gone",
		    action->sender.nqn, RESERVATION_MAX_REGISTRANTS);
	return REFUSED(NVME_SC_INTERNAL);
}

static nvme_status_t change_registration(struct reservation_table *table,
					 const struct reservation_action *action,
					 struct reservation_notices *notices)
{
	const struct registrant *sender = reservation_table_find(table, action->sender);
	bool is_proven = sender && (action->ignores_key || sender->key == action->key);
	uint8_t type_before = table->type;

	switch (action->action) {
	case NVME_RESERVATION_RREGA_REGISTER_KEY:
		if (!sender)
			return add_sender(table, action);
		return sender->key == action->other_key ? NVME_SC_SUCCESS : CONFLICT;
	case NVME_RESERVATION_RREGA_UNREGISTER_KEY:
		if (!is_proven)
			return CONFLICT;
		unregister(table, is_sender, action);
		if (table->type != type_before && admits_registrants(type_before))
			notices->remaining = NVME_RESV_NOTIFY_RNLPT_RESERVATION_RELEASED;
		return NVME_SC_SUCCESS;
	case NVME_RESERVATION_RREGA_REPLACE_KEY:
		if (!sender && action->ignores_key)
			return add_sender(table, action);
		if (!is_proven)
			return CONFLICT;
		table->registrants[sender - table->registrants].key = action->other_key;
		return NVME_SC_SUCCESS;
	default:
		return REFUSED(NVME_SC_INVALID_FIELD);
	}
}

static nvme_status_t apply_register(struct reservation_table *table,
				    const struct reservation_action *action,
				    struct reservation_notices *notices)
{
	if (action->persistence == NVME_RESERVATION_CPTPL_CLEAR ||
	    action->persistence == NVME_RESERVATION_CPTPL_PERSIST)
		table->persists = action->persistence == NVME_RESERVATION_CPTPL_PERSIST;
	else if (action->persistence != NVME_RESERVATION_CPTPL_NO_CHANGE)
		return REFUSED(NVME_SC_INVALID_FIELD);
	table->generation++;
	return change_registration(table, action, notices);
}

static nvme_status_t preempt(struct reservation_table *table,
			     const struct reservation_action *action,
			     struct reservation_notices *notices)
{
	const struct registrant *holder = single_holder(table);
	bool takes_from_all = reservation_type_is_held_by_all(table->type) && !action->other_key;

	table->generation++;
	notices->removed = NVME_RESV_NOTIFY_RNLPT_REGISTRATION_PREEMPTED;
	if (takes_from_all || (holder && has_preempted_key(holder, action))) {
		if (action->type != table->type)
			notices->remaining = NVME_RESV_NOTIFY_RNLPT_RESERVATION_RELEASED;
		unregister(table, takes_from_all ? is_other : is_other_with_preempted_key, action);
		return reserve(table, action);
	}
	if (holder && !action->other_key)
		return REFUSED(NVME_SC_INVALID_FIELD);
	return unregister(table, has_preempted_key, action) ? NVME_SC_SUCCESS : CONFLICT;
}

static nvme_status_t apply_acquire(struct reservation_table *table,
				   const struct reservation_action *action,
				   struct reservation_notices *notices)
{
	switch (action->action) {
	case NVME_RESERVATION_RACQA_ACQUIRE:
		if (table->type == RESERVATION_NONE)
			return reserve(table, action);
		if (!reservation_table_is_holder(table, action->sender))
			return CONFLICT;
		return table->type == action->type ? NVME_SC_SUCCESS : CONFLICT;
	case NVME_RESERVATION_RACQA_PREEMPT:
	case NVME_RESERVATION_RACQA_PREEMPT_AND_ABORT:
		return preempt(table, action, notices);
	default:
		return REFUSED(NVME_SC_INVALID_FIELD);
	}
}

static nvme_status_t apply_release(struct reservation_table *table,
				   const struct reservation_action *action,
				   struct reservation_notices *notices)
{
	switch (action->action) {
	case NVME_RESERVATION_RRELA_RELEASE:
		if (!reservation_table_is_holder(table, action->sender))
			return NVME_SC_SUCCESS;
		if (action->type != table->type)
			return REFUSED(NVME_SC_INVALID_FIELD);
		if (admits_registrants(table->type))
			notices->remaining = NVME_RESV_NOTIFY_RNLPT_RESERVATION_RELEASED;
		break;
	case NVME_RESERVATION_RRELA_CLEAR:
		table->generation++;
		table->count = 0;
		notices->removed = NVME_RESV_NOTIFY_RNLPT_RESERVATION_PREEMPTED;
		break;
	default:
		return REFUSED(NVME_SC_INVALID_FIELD);
	}
	end_reservation(table);
	return NVME_SC_SUCCESS;
}

nvme_status_t reservation_table_apply(struct reservation_table *table,
				      const struct reservation_action *action,
				      struct reservation_notices *notices)
{
	const struct registrant *sender = reservation_table_find(table, action->sender);

	*notices = (struct reservation_notices){0};
	if (action->opcode == nvme_cmd_resv_register)
		return apply_register(table, action, notices);
	if (action->ignores_key)
		return REFUSED(NVME_SC_INVALID_FIELD);
	if (!sender || sender->key != action->key)
		return CONFLICT;
	return action->opcode == nvme_cmd_resv_acquire ? apply_acquire(table, action, notices)
						       : apply_release(table, action, notices);
}
