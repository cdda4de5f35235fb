/* SPDX-License-Identifier: BSD-3-Clause */
/* Only the dispatcher replies, after joining the call's thread, so no thread outlives a stop. */
#include "nvme/bdev/file/offload.h"

#include <errno.h>
#include <poll.h>

#define STACK_SIZE (512 * KIB)
#define STOP_PAUSE_MS 1

static void reply(struct offload_job *job)
{
	struct offload *offload = job->offload;

	mailbox_post(job->reply_to, &job->message, job->done);
	offload->running--;
}

static void join_and_reply(struct message *message)
{
	struct offload_job *job = container_of(message, struct offload_job, message);

	pthread_join(job->thread, NULL);
	reply(job);
}

static void *run_job(void *argument)
{
	struct offload_job *job = argument;

	job->result = job->call(job);
	mailbox_post(&job->offload->dispatcher.mailbox, &job->message, join_and_reply);
	return NULL;
}

static void start_job(struct message *message)
{
	struct offload_job *job = container_of(message, struct offload_job, message);
	pthread_attr_t attributes;

	pthread_attr_init(&attributes);
	pthread_attr_setstacksize(&attributes, STACK_SIZE);
	if (pthread_create(&job->thread, &attributes, run_job, job) != 0) {
		job->result = -ECANCELED;
		reply(job);
	}
	pthread_attr_destroy(&attributes);
}

int offload_start(struct offload *offload)
{
	return mailbox_thread_start(&offload->dispatcher, "nvmfx-file");
}

void offload_stop(struct offload *offload)
{
	while (offload->running)
		poll(NULL, 0, STOP_PAUSE_MS);
	mailbox_thread_stop(&offload->dispatcher);
}

void offload_submit(struct offload *offload, struct offload_job *job)
{
	job->offload = offload;
	offload->running++;
	mailbox_post(&offload->dispatcher.mailbox, &job->message, start_job);
}
