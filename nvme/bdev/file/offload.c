/* SPDX-License-Identifier: BSD-3-Clause */
/* Creating a thread locks and allocates, so workers leave that to a dispatcher behind a pipe. */
#include "nvme/bdev/file/offload.h"

#include <errno.h>
#include <fcntl.h>
#include <semaphore.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#define STACK_SIZE (512 * KIB)

struct job {
	int (*call)(const struct bdev_io *io);
	struct bdev_io *io;
	struct offload_results *results;
};

/* On its sender's stack, so that the worker has nothing to free. */
struct reply {
	struct message message;
	struct job job;
	int result;
	sem_t taken;
};

static void take_reply(struct message *message)
{
	struct reply *reply = container_of(message, struct reply, message);
	const struct job job = reply->job;
	int result = reply->result;

	sem_post(&reply->taken);
	job.results->done(job.results, job.io, result);
}

static void send_reply(const struct job *job, int result)
{
	struct reply reply = {.job = *job, .result = result};

	sem_init(&reply.taken, 0, 0);
	mailbox_post(&job->results->mailbox, &reply.message, take_reply);
	while (sem_wait(&reply.taken) < 0)
		continue;
	sem_destroy(&reply.taken);
}

static void *run_job(void *argument)
{
	const struct job job = *(struct job *)argument;

	free(argument);
	send_reply(&job, job.call(job.io));
	return NULL;
}

static bool start_job(const struct job *job, const pthread_attr_t *attributes)
{
	struct job *copy = malloc(sizeof(*copy));
	pthread_t thread;

	if (!copy)
		return false;
	*copy = *job;
	if (pthread_create(&thread, attributes, run_job, copy) == 0)
		return true;
	free(copy);
	return false;
}

static void *dispatch(void *argument)
{
	const struct offload *offload = argument;
	pthread_attr_t attributes;
	struct job job;

	pthread_attr_init(&attributes);
	pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
	pthread_attr_setstacksize(&attributes, STACK_SIZE);
	while (read(offload->pipe[0], &job, sizeof(job)) == sizeof(job)) {
		if (!start_job(&job, &attributes))
			send_reply(&job, -ECANCELED);
	}
	pthread_attr_destroy(&attributes);
	return NULL;
}

int offload_start(struct offload *offload)
{
	pthread_attr_t attributes;
	sigset_t all_signals;

	if (pipe2(offload->pipe, O_CLOEXEC) < 0)
		return -errno;
	fcntl(offload->pipe[1], F_SETFL, O_NONBLOCK);
	sigfillset(&all_signals);
	pthread_attr_init(&attributes);
	pthread_attr_setsigmask_np(&attributes, &all_signals);

	int code = pthread_create(&offload->dispatcher, &attributes, dispatch, offload);

	pthread_attr_destroy(&attributes);
	if (code) {
		close(offload->pipe[0]);
		close(offload->pipe[1]);
		return -code;
	}
	pthread_setname_np(offload->dispatcher, "nvmfx-file");
	return 0;
}

void offload_stop(struct offload *offload)
{
	close(offload->pipe[1]);
	pthread_join(offload->dispatcher, NULL);
	close(offload->pipe[0]);
}

bool offload_submit(struct offload *offload, int (*call)(const struct bdev_io *io),
		    struct bdev_io *io, struct offload_results *results)
{
	const struct job job = {call, io, results};

	return write(offload->pipe[1], &job, sizeof(job)) == sizeof(job);
}
