/* SPDX-License-Identifier: BSD-3-Clause */
/* Each phase has threads of its own. The main thread meanwhile keeps the controllers alive. */
#include "tools/nvmfxperf/run.h"

#include "nvme/support/clock.h"
#include "tools/nvmfxperf/progress.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

/* A thread that spun for longer would starve a target that shares its core. */
#define SPIN_TIME (100 * MICROSECOND)
#define SLEEP_MS 10
#define ADMIN_POLL_INTERVAL (20 * MILLISECOND)

struct worker {
	struct session *session;
	size_t index;
	enum phase phase;
	pthread_t thread;
	struct pollfd *pollfds;	 /* the thread frees them */
	uint64_t started, ended; /* without the warm-up */
	struct cpu_time cpu;	 /* used from `started` to `ended` */
};

static atomic_bool is_interrupted, has_failed;

static void interrupt(int signal_number)
{
	(void)signal_number;
	is_interrupted = true;
}

static struct job *job_at(const struct worker *worker, size_t position)
{
	size_t index = worker->index + position * worker->session->thread_count;

	return index < worker->session->job_count ? &worker->session->jobs[index] : NULL;
}

static void sleep_until_ready(const struct worker *worker)
{
	const struct job *job;
	size_t count = 0;

	for (size_t i = 0; (job = job_at(worker, i)); i++) {
		if (job->in_flight && job->ring)
			worker->pollfds[count++] = ring_pollfd(job->ring);
		for (uint32_t queue = 0; job->in_flight && queue < job->queue_count; queue++)
			worker->pollfds[count++] = nvmfx_queue_pollfd(job->queues[queue]);
	}
	poll(worker->pollfds, count, SLEEP_MS);
}

/* Returns whether any I/O is still in flight. */
static bool poll_jobs(const struct worker *worker, bool *progressed)
{
	bool must_stop = has_failed || (is_interrupted && worker->phase != PHASE_READ_BACK);
	bool is_busy = false;
	struct job *job;

	for (size_t i = 0; (job = job_at(worker, i)); i++) {
		if (unlikely(must_stop))
			job->deadline = 0;
		*progressed |= job_poll(job);
		is_busy |= job->in_flight > 0;
		if (unlikely(job->has_failed))
			has_failed = true;
	}
	return is_busy;
}

static struct cpu_time thread_cpu_since(struct cpu_time before)
{
	struct rusage usage;

	getrusage(RUSAGE_THREAD, &usage);
	return (struct cpu_time){
		usage.ru_utime.tv_sec * SECOND + usage.ru_utime.tv_usec * MICROSECOND - before.user,
		usage.ru_stime.tv_sec * SECOND + usage.ru_stime.tv_usec * MICROSECOND -
			before.system,
	};
}

static void begin_jobs(struct worker *worker)
{
	const struct options *options = worker->session->options;
	uint64_t counted_from = NEVER, deadline = NEVER;
	struct job *job;

	worker->started = clock_now();
	if (worker->phase == PHASE_MEASURE) {
		worker->started += options->warmup;
		counted_from = worker->started;
		deadline = worker->started + options->duration;
	}
	for (size_t i = 0; (job = job_at(worker, i)); i++)
		job_begin(job, worker->phase, counted_from, deadline);
}

static void *work(void *argument)
{
	struct worker *worker = argument;
	struct cpu_time warmup_cpu = {0};
	uint64_t sleep_from = NEVER;
	bool is_warm = !worker->session->options->warmup;

	begin_jobs(worker);
	for (bool progressed = false; poll_jobs(worker, &progressed); progressed = false) {
		if (unlikely(!is_warm) && clock_now() >= worker->started) {
			warmup_cpu = thread_cpu_since(warmup_cpu);
			is_warm = true;
		}
		if (progressed)
			sleep_from = NEVER;
		else if (sleep_from == NEVER)
			sleep_from = clock_now() + SPIN_TIME;
		else if (clock_now() >= sleep_from)
			sleep_until_ready(worker);
	}
	if (is_warm)
		worker->cpu = thread_cpu_since(warmup_cpu);
	worker->ended = clock_now();
	free(worker->pollfds);
	return NULL;
}

/* Returns 0 or a positive errno. */
static int pin_to_core(pthread_attr_t *attributes, unsigned core)
{
	cpu_set_t chosen;

	CPU_ZERO(&chosen);
	CPU_SET(core, &chosen);
	return pthread_attr_setaffinity_np(attributes, sizeof(chosen), &chosen);
}

static int start_worker(struct worker *worker, struct error *error)
{
	const struct session *session = worker->session;
	size_t jobs = howmany(session->job_count, session->thread_count);
	pthread_attr_t attributes;

	worker->pollfds = calloc(jobs * session->options->queues_per_job, sizeof(struct pollfd));

	int cause = worker->pollfds ? pthread_attr_init(&attributes) : ENOMEM;

	if (!cause) {
		if (session->options->core_count)
			cause = pin_to_core(&attributes, session->options->cores[worker->index]);
		if (!cause)
			cause = pthread_create(&worker->thread, &attributes, work, worker);
		pthread_attr_destroy(&attributes);
	}
	if (!cause)
		return 0;
	free(worker->pollfds);
	return error_set(error, -cause, "cannot start a thread: %s", strerror(cause));
}

static bool try_join(const struct worker *worker)
{
	struct timespec until;

	clock_gettime(CLOCK_REALTIME, &until);
	until.tv_nsec += ADMIN_POLL_INTERVAL;
	until.tv_sec += until.tv_nsec / (long)SECOND;
	until.tv_nsec %= SECOND;
	return pthread_timedjoin_np(worker->thread, NULL, &until) == 0;
}

/* A job keeps its own failure. `error` is for a thread that cannot start or a lost controller. */
static void run_phase(struct session *session, enum phase phase, struct result *result,
		      struct error *error)
{
	struct worker workers[CPU_SETSIZE];
	uint64_t started = NEVER, ended = 0;
	struct progress progress;
	size_t count = 0;

	progress_begin(&progress, session, phase);
	while (count < session->thread_count && !has_failed) {
		workers[count] =
			(struct worker){.session = session, .index = count, .phase = phase};
		if (start_worker(&workers[count], error))
			has_failed = true;
		else
			count++;
	}
	for (size_t i = 0; i < count; i++) {
		const struct worker *worker = &workers[i];

		while (!try_join(worker)) {
			if (!error->code && session_poll(session, error))
				has_failed = true;
			progress_update(&progress);
		}
		started = MIN(started, worker->started);
		ended = MAX(ended, worker->ended);
	}
	progress_end(&progress);
	if (phase != PHASE_MEASURE)
		return;
	result->elapsed = ended > started ? ended - started : 0;
	for (size_t i = 0; i < count; i++)
		result->cores[i].cpu = workers[i].cpu;
}

void run_session(struct session *session, struct result *result)
{
	const struct options *options = session->options;
	const struct sigaction action = {.sa_handler = interrupt, .sa_flags = SA_RESETHAND};
	struct sigaction hangup;
	struct error error = {0};

	sigaction(SIGINT, &action, NULL);
	sigaction(SIGTERM, &action, NULL);
	sigaction(SIGHUP, NULL, &hangup);
	if (hangup.sa_handler != SIG_IGN) /* as under nohup */
		sigaction(SIGHUP, &action, NULL);
	run_phase(session, PHASE_MEASURE, result, &error);
	if (options->verify && !options->read_percent && !options->is_random && !is_interrupted)
		run_phase(session, PHASE_FILL, result, &error);
	if (options->verify && load_writes(options))
		run_phase(session, PHASE_READ_BACK, result, &error);
	for (size_t i = 0; i < session->job_count; i++)
		result_add_job(result, &session->jobs[i]);
	if (error.code)
		result_add_error(result, &error);
}
