/* SPDX-License-Identifier: BSD-3-Clause */
/* When a flow's paths are compared, and which wins. */
#include "daemon/steer/path_choice.h"
#include "nvme/support/clock.h"
#include "nvmfx/util.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#define TICK (250 * MILLISECOND)
#define HOUR (3600 * SECOND)

/* What a socket does, in times XDP, and by what factor each window may be off either way. */
struct machine {
	double speed, cost, noise;
	uint64_t seed;
};

static const struct load_mix small_reads = {1e6, 3, 0}, large_reads = {1e6, 65, 0},
			     large_writes = {1e6, 65, 1};

static double noise(struct machine *machine)
{
	machine->seed = machine->seed * 6364136223846793005ULL + 1442695040888963407ULL;

	double factor = 1 + machine->noise * (double)(machine->seed >> 40) / (1 << 24);

	return machine->seed >> 39 & 1 ? factor : 1 / factor;
}

static enum path_verdict compare(struct machine *machine, struct path_comparison *comparison)
{
	enum path_verdict verdict = PATH_UNDECIDED;

	while (verdict == PATH_UNDECIDED) {
		bool is_socket = path_comparison_next(comparison) == FLOW_PATH_SOCKET;
		double speed = is_socket ? machine->speed : 1, cost = is_socket ? machine->cost : 1;
		const struct path_window window = {3e7, 1e7 * speed * cost,
						   1e4 * speed * noise(machine)};

		assert_in_range(comparison->window_count, 0, 31);
		verdict = path_comparison_add(comparison, &window);
	}
	return verdict;
}

static bool changes(enum flow_path from, double speed, double cost)
{
	return compare(&(struct machine){.speed = speed, .cost = cost},
		       &(struct path_comparison){.incumbent = from}) == PATH_CHANGES;
}

static void the_faster_path_wins_even_if_it_costs_the_worker_more(void **state)
{
	(void)state;
	assert_true(changes(FLOW_PATH_XDP, 1.06, 3));
	assert_false(changes(FLOW_PATH_SOCKET, 1.06, 3));
	assert_true(changes(FLOW_PATH_SOCKET, 0.94, 0.3));
	assert_false(changes(FLOW_PATH_XDP, 0.94, 0.3));
}

static void at_one_speed_the_cheaper_path_wins(void **state)
{
	(void)state;
	assert_true(changes(FLOW_PATH_XDP, 1, 0.8));
	assert_true(changes(FLOW_PATH_SOCKET, 1, 1.25));
	assert_false(changes(FLOW_PATH_XDP, 1.04, 0.9));
	assert_false(changes(FLOW_PATH_SOCKET, 0.96, 1.1));
}

static void no_steady_load_makes_each_path_beat_the_other(void **state)
{
	(void)state;
	for (unsigned speed = 80; speed <= 125; speed++)
		for (unsigned cost = 50; cost <= 200; cost += 5)
			assert_false(changes(FLOW_PATH_XDP, speed / 100.0, cost / 100.0) &&
				     changes(FLOW_PATH_SOCKET, speed / 100.0, cost / 100.0));
}

static void a_worse_path_gets_two_windows(void **state)
{
	struct path_comparison comparison = {.incumbent = FLOW_PATH_XDP};

	(void)state;
	assert_int_equal(compare(&(struct machine){.speed = 0.5, .cost = 2}, &comparison),
			 PATH_STAYS);
	assert_int_equal(comparison.window_count, 4);
}

static void a_load_that_grows_or_ends_moves_nothing(void **state)
{
	static const double growths[] = {1.3, 0.7, 0};

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(growths); i++) {
		struct path_comparison comparison = {.incumbent = FLOW_PATH_XDP};
		struct path_window window = {3e7, 1e7, 1e6};
		enum path_verdict verdict;

		while ((verdict = path_comparison_add(&comparison, &window)) == PATH_UNDECIDED)
			window.work *= growths[i];
		assert_int_equal(verdict, PATH_STAYS);
	}
}

static unsigned changes_in_a_thousand(double speed)
{
	struct machine machine = {speed, 1 / speed, .noise = 0.25};
	unsigned count = 0;

	for (unsigned i = 0; i < 1000; i++)
		count += compare(&machine, &(struct path_comparison){.incumbent = FLOW_PATH_XDP}) ==
			 PATH_CHANGES;
	return count;
}

static void noise_neither_makes_a_winner_nor_hides_one(void **state)
{
	(void)state;
	assert_in_range(changes_in_a_thousand(1), 0, 15);
	assert_in_range(changes_in_a_thousand(1.4), 950, 1000);
}

struct history {
	struct path_choice choice;
	uint64_t now;
	unsigned comparisons, changes;
};

static void run(struct history *history, struct machine *machine, const struct load_mix *mix,
		uint64_t duration)
{
	struct path_choice *choice = &history->choice;

	for (uint64_t ticks = duration / TICK; ticks; ticks--) {
		if (!path_choice_note_load(choice, mix, history->now += TICK))
			continue;

		struct path_comparison comparison = {
			.incumbent = choice->prefers_socket ? FLOW_PATH_SOCKET : FLOW_PATH_XDP};
		enum path_verdict verdict = compare(machine, &comparison);

		path_choice_conclude(choice, &comparison, verdict, history->now);
		history->comparisons++;
		history->changes += verdict == PATH_CHANGES;
	}
}

static void a_flow_follows_its_load_and_is_then_left_alone(void **state)
{
	struct machine good_socket = {.speed = 2, .cost = 0.5},
		       bad_socket = {.speed = 0.5, .cost = 2};
	struct history history = {.now = HOUR};

	(void)state;
	run(&history, &good_socket, &large_writes, TICK);
	assert_int_equal(history.comparisons, 0);
	run(&history, &good_socket, &large_writes, TICK);
	assert_true(history.choice.prefers_socket);
	assert_float_equal(history.choice.speed, 2, 0.001);
	assert_float_equal(history.choice.cost, 0.5, 0.001);
	run(&history, &good_socket, &large_writes, HOUR);
	assert_int_equal(history.comparisons, 10);

	/* One odd tick is no new load. */
	run(&history, &bad_socket, &large_reads, TICK);
	run(&history, &good_socket, &large_writes, TICK);
	assert_int_equal(history.comparisons, 10);
	run(&history, &bad_socket, &large_reads, 2 * TICK);
	assert_false(history.choice.prefers_socket);
	assert_int_equal(history.changes, 2);
}

static void a_load_that_keeps_changing_cannot_make_it_flap(void **state)
{
	struct machine good_socket = {.speed = 2, .cost = 0.5},
		       bad_socket = {.speed = 0.5, .cost = 2};
	struct history history = {.now = HOUR};

	(void)state;
	for (unsigned i = 0; i < 1800; i++) {
		run(&history, &good_socket, &large_writes, SECOND);
		run(&history, &bad_socket, &small_reads, SECOND);
	}
	assert_in_range(history.comparisons, 1, 4 + 3600 / 32);
}

static void a_comparison_that_is_given_up_changes_nothing_and_waits(void **state)
{
	struct path_choice choice = {.prefers_socket = true, .is_on_trial = true};

	(void)state;
	path_choice_conclude(&choice, &(struct path_comparison){.incumbent = FLOW_PATH_XDP},
			     PATH_UNDECIDED, HOUR);
	assert_true(choice.prefers_socket && !choice.is_on_trial);
	for (unsigned tick = 1; tick <= 8; tick++)
		assert_int_equal(path_choice_note_load(&choice, &small_reads, HOUR + tick * TICK),
				 tick == 8);
}

static void only_a_group_that_matters_and_is_mostly_due_is_picked(void **state)
{
	struct load_group groups[LOAD_KINDS] = {0};
	unsigned reads = load_mix_kind(&small_reads), writes = load_mix_kind(&large_writes);

	(void)state;
	assert_int_not_equal(load_mix_kind(&large_reads), reads);
	assert_int_not_equal(load_mix_kind(&large_reads), writes);
	groups[reads] = (struct load_group){.rate = 1e4, .due_rate = 1e4};
	assert_int_equal(load_groups_pick(groups, 1e4), LOAD_KINDS);
	groups[reads] = (struct load_group){.rate = 1e5, .due_rate = 1e5};
	assert_int_equal(load_groups_pick(groups, 1e6), LOAD_KINDS);
	groups[writes] = (struct load_group){.rate = 2e5, .due_rate = 1e5};
	assert_int_equal(load_groups_pick(groups, 3e5), reads);
	groups[writes].due_rate = 1.5e5;
	assert_int_equal(load_groups_pick(groups, 3e5), writes);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(the_faster_path_wins_even_if_it_costs_the_worker_more),
		cmocka_unit_test(at_one_speed_the_cheaper_path_wins),
		cmocka_unit_test(no_steady_load_makes_each_path_beat_the_other),
		cmocka_unit_test(a_worse_path_gets_two_windows),
		cmocka_unit_test(a_load_that_grows_or_ends_moves_nothing),
		cmocka_unit_test(noise_neither_makes_a_winner_nor_hides_one),
		cmocka_unit_test(a_flow_follows_its_load_and_is_then_left_alone),
		cmocka_unit_test(a_load_that_keeps_changing_cannot_make_it_flap),
		cmocka_unit_test(a_comparison_that_is_given_up_changes_nothing_and_waits),
		cmocka_unit_test(only_a_group_that_matters_and_is_mostly_due_is_picked),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
