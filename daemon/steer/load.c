/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/steer/load.h"

#include "daemon/steer/flows.h"

#include <math.h>

/* Moving this many bytes costs a worker about as much as one command does. */
#define BYTES_PER_COMMAND 2048.0

static unsigned previous(const struct loads *loads)
{
	return (loads->newest + LOAD_READINGS - 1) % LOAD_READINGS;
}

static unsigned oldest(const struct loads *loads)
{
	return (loads->newest + 1) % LOAD_READINGS;
}

static double per_nanosecond(const struct loads *loads, uint64_t change, unsigned since)
{
	return (double)change /
	       (double)MAX(loads->read_at[loads->newest] - loads->read_at[since], 1);
}

void loads_init(struct loads *loads, uint64_t now)
{
	for (unsigned i = 0; i < LOAD_READINGS; i++)
		loads->read_at[i] = now;
}

uint64_t worker_commands(const struct worker *worker)
{
	return counter_read(&worker->counters.xdp_commands) +
	       counter_read(&worker->counters.socket_commands) +
	       counter_read(&worker->counters.rdma_commands);
}

static void read_worker(struct loads *loads, const struct worker *worker)
{
	struct worker_load *load = &loads->workers[worker->index];
	struct worker_reading *now = &load->readings[loads->newest];
	const struct worker_reading *last = &load->readings[previous(loads)];
	const struct worker_reading *first = &load->readings[oldest(loads)];

	now->busy_time = counter_read(&worker->loop.busy_time);
	now->commands = worker_commands(worker);
	if (now->commands != last->commands)
		loads->idle_ticks = 0;
	latency_read(&worker->latency, &now->latency);
	load->recent =
		MIN(per_nanosecond(loads, now->busy_time - last->busy_time, previous(loads)), 1);
	load->load =
		MIN(per_nanosecond(loads, now->busy_time - first->busy_time, oldest(loads)), 1);
	load->iops = per_nanosecond(loads, now->commands - first->commands, oldest(loads)) * SECOND;
}

double flow_effort(const struct flow *flow)
{
	uint64_t bytes = counter_read(&flow->bytes[0]) + counter_read(&flow->bytes[1]);

	return (double)counter_read(flow->commands) + (double)bytes / BYTES_PER_COMMAND;
}

static void read_flow(const struct loads *loads, struct flow *flow)
{
	struct flow_load *load = &flow->load;
	uint64_t commands = counter_read(flow->commands);
	uint64_t written_bytes = counter_read(&flow->bytes[1]);
	uint64_t bytes = counter_read(&flow->bytes[0]) + written_bytes;
	uint64_t new_commands = commands - load->commands[previous(loads)];

	load->commands[loads->newest] = commands;
	load->successes[loads->newest] = counter_read(&flow->queue->successes);
	load->success_time[loads->newest] = counter_read(&flow->queue->success_time);
	load->iops =
		per_nanosecond(loads, commands - load->commands[oldest(loads)], oldest(loads)) *
		SECOND;
	load->effort = (double)new_commands + (double)(bytes - load->bytes) / BYTES_PER_COMMAND;
	if (load->effort > 0)
		load->mix = (struct load_mix){
			.rate = per_nanosecond(loads, SECOND, previous(loads)) * load->effort,
			.size = load->effort / (double)MAX(new_commands, 1),
			.write_share = (double)(written_bytes - load->written_bytes) /
				       (double)MAX(bytes - load->bytes, 1),
		};
	load->bytes = bytes;
	load->written_bytes = written_bytes;
	load->share = 0;
}

void loads_start_anew(struct loads *loads, struct flows *flows)
{
	for (unsigned i = 0; i < LOAD_READINGS; i++) {
		for (unsigned w = 0; w < flows->worker_count; w++) {
			struct worker_reading *reading = &loads->workers[w].readings[i];

			reading->busy_time = counter_read(&flows->workers[w].loop.busy_time);
			reading->commands = worker_commands(&flows->workers[w]);
		}
	}
	list_for_each(struct flow, flow, &flows->all, in_flows) {
		struct flow_load *load = &flow->load;

		for (unsigned i = 0; i < LOAD_READINGS; i++) {
			load->commands[i] = counter_read(flow->commands);
			load->successes[i] = counter_read(&flow->queue->successes);
			load->success_time[i] = counter_read(&flow->queue->success_time);
		}
		load->written_bytes = counter_read(&flow->bytes[1]);
		load->bytes = counter_read(&flow->bytes[0]) + load->written_bytes;
	}
}

void loads_read(struct loads *loads, struct flows *flows, uint64_t now)
{
	double efforts[MAX_WORKERS] = {0};

	loads->busy = NULL;
	loads->newest = oldest(loads);
	loads->read_at[loads->newest] = now;
	loads->idle_ticks++;
	for (unsigned i = 0; i < flows->worker_count; i++)
		read_worker(loads, &flows->workers[i]);
	/* By now each flow's readings are all the same. */
	if (loads->idle_ticks > LOAD_READINGS)
		return;
	list_for_each(struct flow, flow, &flows->all, in_flows) {
		if (flow->worker == flows->control)
			continue;
		read_flow(loads, flow);
		if (flow->load.effort == 0)
			continue;
		efforts[flow->worker->index] += flow->load.effort;
		flow->load.next_busy = loads->busy;
		loads->busy = flow;
	}
	/* A worker's time is shared out among its flows by their effort. */
	for (struct flow *flow = loads->busy; flow; flow = flow->load.next_busy) {
		unsigned index = flow->worker->index;

		flow->load.share =
			loads->workers[index].recent * flow->load.effort / efforts[index];
	}
}

double loads_flow_latency(const struct loads *loads, const struct flow *flow)
{
	const struct flow_load *load = &flow->load;
	uint64_t count = load->successes[loads->newest] - load->successes[oldest(loads)];
	uint64_t time = load->success_time[loads->newest] - load->success_time[oldest(loads)];

	/* An idle daemon leaves the readings as they are, and a late completion may be among them.
	 */
	if (!count || loads->idle_ticks > LOAD_READINGS)
		return NAN;
	return (double)time / (double)count;
}

uint64_t loads_latency(const struct loads *loads, unsigned worker, double percent)
{
	const struct worker_reading *readings = loads->workers[worker].readings;

	return latency_percentile(&readings[oldest(loads)].latency,
				  &readings[loads->newest].latency, percent);
}
