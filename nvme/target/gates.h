/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * What may stand between a command and its namespace. A feature closes its gate only while it is
 * in use there, so a plain namespace pays one load and one branch for all of them.
 */
#pragma once

#include "nvme/target/internal.h"
#include "nvme/target/ns_visibility.h"

enum namespace_gate {
	/* These may refuse a command. */
	GATE_ACCESS = 1 << 0,	   /* masking, ANA states, write protection */
	GATE_RESERVATION = 1 << 1, /* one is held */
	GATE_ABORTED = 1 << 4,	   /* there has been a Preempt and Abort */

	/* These may make it wait. */
	GATE_RANGE_LOCK = 1 << 2, /* fused commands */
	GATE_RATE_LIMIT = 1 << 3,
};

static inline unsigned namespace_gates(const struct target_namespace *namespace)
{
	/* Acquire: what a gate consults was published before the gate was closed. */
	return atomic_load_explicit(&namespace_state(namespace)->gates, memory_order_acquire);
}

/* On any thread. A command that has passed already is unaffected: see barrier.h. */
static inline void namespace_set_gate(struct namespace_state *state, enum namespace_gate gate,
				      bool closed)
{
	if (closed)
		atomic_fetch_or(&state->gates, gate);
	else
		atomic_fetch_and(&state->gates, ~(unsigned)gate);
}

/* For a command that has passed its first check. One that came before a limit is not subject. */
static inline void gates_note_prepared(struct target_request *request)
{
	unsigned gates = namespace_gates(request->namespace);

	request->aborts_seen = unlikely(gates & GATE_ABORTED) ? reservations_aborts(request) : 0;
	if (unlikely(gates & GATE_RATE_LIMIT))
		request->is_rate_limited = true;
}

/* Why a command may not use `request->namespace`, or success. */
static inline nvme_status_t gates_refusal(const struct target_request *request)
{
	unsigned gates = namespace_gates(request->namespace);

	if (likely(!gates))
		return NVME_SC_SUCCESS;

	/* First: a host must learn nothing else about a namespace that it cannot reach. */
	nvme_status_t refusal = gates & GATE_ACCESS ? check_io_access(request) : NVME_SC_SUCCESS;

	if (refusal)
		return refusal;
	if ((gates & GATE_RESERVATION) && reservations_conflict(request))
		return REFUSED(NVME_SC_RESERVATION_CONFLICT);
	if ((gates & GATE_ABORTED) && reservations_aborts(request) > request->aborts_seen)
		return REFUSED(NVME_SC_CMD_ABORTED_PREMEPT);
	return NVME_SC_SUCCESS;
}
