/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/steer/placement.h"

#include "daemon/steer/balance.h"

/* A host connects all its queues before it loads any, so the count matters as well as the load. */
#define QUEUE_SURPLUS 2

#define LOAD_NOISE 0.1

const char *const placement_policy_names[] = {
	[POLICY_LOCALITY] = "locality",
	[POLICY_LEAST_LOADED] = "least-loaded",
	[POLICY_ROUND_ROBIN] = "round-robin",
	[POLICY_DYNAMIC] = "dynamic",
	NULL,
};

/* Of the workers whose load is at most `limit`, the one with the fewest queues, if there is one. */
static unsigned emptiest(const struct placement_facts *facts, double limit, bool near_only)
{
	unsigned best = NO_HOME_WORKER;

	for (unsigned i = 0; i < facts->worker_count; i++)
		if ((!near_only || facts->is_near[i]) && facts->loads[i] <= limit &&
		    (best == NO_HOME_WORKER || facts->queues[i] < facts->queues[best]))
			best = i;
	return best;
}

static unsigned least_loaded(const struct placement_facts *facts)
{
	double lowest = 1;

	for (unsigned i = 0; i < facts->worker_count; i++)
		lowest = MIN(lowest, facts->loads[i]);
	return emptiest(facts, lowest + LOAD_NOISE, false);
}

static unsigned by_locality(const struct placement_facts *facts)
{
	unsigned home = facts->home, near = emptiest(facts, BALANCE_HOT, true);

	if (home == NO_HOME_WORKER || near == NO_HOME_WORKER)
		return least_loaded(facts);
	if (facts->loads[home] <= BALANCE_HOT &&
	    facts->queues[home] < facts->queues[near] + QUEUE_SURPLUS)
		return home;
	return near;
}

/* Prefers a worker that already has queues and little load, so that the others can sleep. */
static unsigned by_gathering(const struct placement_facts *facts)
{
	for (unsigned i = 0; i < facts->worker_count; i++)
		if (facts->queues[i] && facts->loads[i] < BALANCE_COOL)
			return i;
	return by_locality(facts);
}

unsigned placement_choose(enum placement_policy policy, const struct placement_facts *facts)
{
	if (policy == POLICY_LOCALITY)
		return by_locality(facts);
	if (policy == POLICY_ROUND_ROBIN)
		return facts->round_robin_count % facts->worker_count;
	return policy == POLICY_DYNAMIC ? by_gathering(facts) : least_loaded(facts);
}
