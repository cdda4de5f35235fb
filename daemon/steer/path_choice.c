/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/steer/path_choice.h"

#include "nvme/support/clock.h"
#include "nvmfx/util.h"

#define LARGE_COMMAND 12 /* in work: about 22 KiB */

/* Below these, a window holds too few commands, or the worker's other flows drown the result. */
#define MIN_RATE 20000
#define MIN_SHARE 0.2

/* What wins a round. */
#define FASTER 1.05
#define AS_FAST 0.98
#define CHEAPER 0.85

/* The challenger's score. It must win over two rounds in three to get anywhere. */
#define WIN 1
#define LOSS (-2)
#define SCORE_TO_CHANGE 6
#define SCORE_TO_STAY (-3)
#define MAX_ROUNDS 16

/* Comparisons get rarer whatever their outcome, so no load can make a flow flap. */
#define FIRST_INTERVAL (2 * SECOND)
#define LAST_INTERVAL (512 * SECOND)
#define INTERVAL_GROWTH 4
#define CHANGED_LOAD_DIVISOR 16 /* of the interval */

#define STEADY_TICKS 2 /* the first tick of a load has seen only part of it */
#define LONGEST_TICK SECOND
#define CHANGED_FACTOR 3
#define CHANGED_WRITE_SHARE 0.5

unsigned load_mix_kind(const struct load_mix *mix)
{
	return (mix->size >= LARGE_COMMAND) * 2 + (mix->write_share > 0.5);
}

unsigned load_groups_pick(const struct load_group groups[LOAD_KINDS], double worker_rate)
{
	unsigned best = LOAD_KINDS;

	for (unsigned kind = 0; kind < LOAD_KINDS; kind++) {
		const struct load_group *group = &groups[kind];

		if (group->rate >= MAX(MIN_RATE, MIN_SHARE * worker_rate) &&
		    2 * group->due_rate > group->rate &&
		    (best == LOAD_KINDS || group->rate > groups[best].rate))
			best = kind;
	}
	return best;
}

static enum flow_path other_path(enum flow_path path)
{
	return path == FLOW_PATH_XDP ? FLOW_PATH_SOCKET : FLOW_PATH_XDP;
}

/* The order is A B, B A, A B and so on, which halves the moves and cancels a steady drift. */
enum flow_path path_comparison_next(const struct path_comparison *comparison)
{
	return (comparison->window_count + 1) / 2 % 2 ? other_path(comparison->incumbent)
						      : comparison->incumbent;
}

static double speed_of(const struct path_window *window)
{
	return window->work / MAX(window->duration, 1);
}

static double cost_of(const struct path_window *window)
{
	return MAX(window->busy_time, 1) / MAX(window->work, 1);
}

static bool beats(const struct path_window *one, const struct path_window *other)
{
	return speed_of(one) > FASTER * speed_of(other) ||
	       (one->work > 0 && speed_of(one) >= AS_FAST * speed_of(other) &&
		cost_of(one) < CHEAPER * cost_of(other));
}

enum path_verdict path_comparison_add(struct path_comparison *comparison,
				      const struct path_window *window)
{
	enum flow_path path = path_comparison_next(comparison), incumbent = comparison->incumbent;
	enum flow_path challenger = other_path(incumbent);
	const struct path_window *latest = comparison->latest;
	struct path_window *totals = comparison->totals;

	comparison->latest[path] = *window;
	totals[path].duration += window->duration;
	totals[path].busy_time += window->busy_time;
	totals[path].work += window->work;
	if (++comparison->window_count % 2)
		return PATH_UNDECIDED;
	comparison->score += beats(&latest[challenger], &latest[incumbent]) ? WIN : LOSS;
	if (comparison->score >= SCORE_TO_CHANGE)
		return beats(&totals[challenger], &totals[incumbent]) ? PATH_CHANGES : PATH_STAYS;
	return comparison->score <= SCORE_TO_STAY || comparison->window_count == 2 * MAX_ROUNDS
		       ? PATH_STAYS
		       : PATH_UNDECIDED;
}

static bool are_far_apart(double one, double other)
{
	return MAX(one, other) > CHANGED_FACTOR * MIN(one, other);
}

static bool is_another_load(const struct load_mix *one, const struct load_mix *other)
{
	return are_far_apart(one->rate, other->rate) || are_far_apart(one->size, other->size) ||
	       __builtin_fabs(one->write_share - other->write_share) > CHANGED_WRITE_SHARE;
}

bool path_choice_note_load(struct path_choice *choice, const struct load_mix *mix, uint64_t now)
{
	uint64_t wait = choice->interval;

	if (now - choice->noted_at > LONGEST_TICK)
		choice->busy_ticks = choice->changed_ticks = 0;
	choice->noted_at = now;
	if (choice->is_on_trial)
		return false;
	choice->mix = *mix;
	choice->busy_ticks++;
	choice->changed_ticks =
		is_another_load(mix, &choice->compared_mix) ? choice->changed_ticks + 1 : 0;
	if (choice->changed_ticks >= STEADY_TICKS)
		wait = MIN(wait, MAX(wait / CHANGED_LOAD_DIVISOR, FIRST_INTERVAL));
	return choice->busy_ticks >= STEADY_TICKS && now - choice->compared_at >= wait;
}

void path_choice_conclude(struct path_choice *choice, const struct path_comparison *comparison,
			  enum path_verdict verdict, uint64_t now)
{
	const struct path_window *socket = &comparison->totals[FLOW_PATH_SOCKET];
	const struct path_window *xdp = &comparison->totals[FLOW_PATH_XDP];
	uint64_t least =
		verdict == PATH_CHANGES ? INTERVAL_GROWTH * FIRST_INTERVAL : FIRST_INTERVAL;

	choice->is_on_trial = false;
	choice->compared_at = now;
	choice->compared_mix = choice->mix;
	choice->changed_ticks = 0;
	choice->interval = MIN(MAX(INTERVAL_GROWTH * choice->interval, least), LAST_INTERVAL);
	if (verdict == PATH_UNDECIDED)
		return;
	choice->prefers_socket =
		(comparison->incumbent == FLOW_PATH_SOCKET) == (verdict == PATH_STAYS);
	if (socket->work > 0 && xdp->work > 0) {
		choice->speed = speed_of(socket) / speed_of(xdp);
		choice->cost = cost_of(socket) / cost_of(xdp);
	}
}
