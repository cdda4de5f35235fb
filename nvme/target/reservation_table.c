/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/target/reservation_table.h"

#include "nvme/support/log.h"
#include "nvme/target/internal.h"

#define CONFLICT REFUSED(NVME_SC_RESERVATION_CONFLICT)

static bool is_same_host(const uuid_t left, const uuid_t right)
{
	return memcmp(left, right, sizeof(uuid_t)) == 0;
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

static int compare_with_registrant(const void *host_id, const void *registrant)
{
	return memcmp(host_id, ((const struct registrant *)registrant)->host_id, sizeof(uuid_t));
}

const struct registrant *reservation_table_find(const struct reservation_table *table,
						const uuid_t host_id)
{
	return bsearch(host_id, table->registrants, table->count, sizeof(struct registrant),
		       compare_with_registrant);
}

bool reservation_table_add(struct reservation_table *table, const uuid_t host_id, uint64_t key)
{
	if (table->count == RESERVATION_MAX_REGISTRANTS)
		return false;

	struct registrant *place = &table->registrants[table->count++];

	for (; place > table->registrants && compare_with_registrant(host_id, place - 1) < 0;
	     place--)
		*place = place[-1];
	uuid_copy(place->host_id, host_id);
	place->key = key;
	return true;
}

bool reservation_table_equals(const struct reservation_table *left,
			      const struct reservation_table *right)
{
	return left->type == right->type && left->persists == right->persists &&
	       left->generation == right->generation && left->count == right->count &&
	       is_same_host(left->holder, right->holder) &&
	       memcmp(left->registrants, right->registrants,
		      left->count * sizeof(struct registrant)) == 0;
}

bool reservation_table_is_holder(const struct reservation_table *table, const uuid_t host_id)
{
	if (reservation_type_is_held_by_all(table->type))
		return reservation_table_find(table, host_id);
	return table->type != RESERVATION_NONE && is_same_host(table->holder, host_id);
}

bool reservation_table_admits(const struct reservation_table *table, const uuid_t host_id,
			      bool is_write)
{
	if (table->type == RESERVATION_NONE || (!is_write && !guards_reads(table->type)))
		return true;
	if (admits_registrants(table->type))
		return reservation_table_find(table, host_id);
	return is_same_host(table->holder, host_id);
}

static void end_reservation(struct reservation_table *table)
{
	table->type = RESERVATION_NONE;
	uuid_clear(table->holder);
}

static nvme_status_t reserve(struct reservation_table *table,
			     const struct reservation_action *action)
{
	if (!reservation_type_is_valid(action->type))
		return REFUSED(NVME_SC_INVALID_FIELD);
	end_reservation(table);
	table->type = action->type;
	if (!reservation_type_is_held_by_all(action->type))
		uuid_copy(table->holder, action->host_id);
	return NVME_SC_SUCCESS;
}

typedef bool selector_t(const struct registrant *each, const struct reservation_action *action);

static bool is_sender(const struct registrant *each, const struct reservation_action *action)
{
	return is_same_host(each->host_id, action->host_id);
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

/* Returns how many went. The reservation goes with its last holder. */
static unsigned unregister(struct reservation_table *table, selector_t *selects,
			   const struct reservation_action *action)
{
	unsigned count_before = table->count;

	table->count = 0;
	for (unsigned i = 0; i < count_before; i++) {
		if (!selects(&table->registrants[i], action))
			table->registrants[table->count++] = table->registrants[i];
	}
	if (reservation_type_is_held_by_all(table->type)
		    ? table->count == 0
		    : !reservation_table_find(table, table->holder))
		end_reservation(table);
	return count_before - table->count;
}

static nvme_status_t add_sender(struct reservation_table *table,
				const struct reservation_action *action)
{
	char host[UUID_STR_LEN];

	if (reservation_table_add(table, action->host_id, action->other_key))
		return NVME_SC_SUCCESS;
	uuid_unparse_lower(action->host_id, host);
	log_warning("refusing to register host %s: the namespace has %d registrants, which is the "
		    "limit; preempt the keys of hosts that are gone",
		    host, RESERVATION_MAX_REGISTRANTS);
	return REFUSED(NVME_SC_INTERNAL);
}

static nvme_status_t change_registration(struct reservation_table *table,
					 const struct reservation_action *action,
					 struct reservation_notices *notices)
{
	const struct registrant *sender = reservation_table_find(table, action->host_id);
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
	const struct registrant *holder = reservation_table_find(table, table->holder);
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
		if (!reservation_table_is_holder(table, action->host_id))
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
		if (!reservation_table_is_holder(table, action->host_id))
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
	const struct registrant *sender = reservation_table_find(table, action->host_id);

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
