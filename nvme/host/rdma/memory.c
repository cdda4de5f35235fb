/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/host/rdma/memory.h"

#include "nvme/host/buffer.h"
#include "nvme/support/rdma_devices.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>

struct host_rdma_domain {
	struct list link;
	const struct nvmfx_controller *controller;
	struct ibv_pd *protection;
	struct list registrations;
	unsigned users;
};

struct registration {
	struct list link;
	struct ibv_mr *region;
	struct host_rdma_key key;
};

atomic_uint host_rdma_revocations;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* for the domains; before buffer.c's */
static struct list domains = {&domains, &domains};

static struct host_rdma_domain *find_or_create_domain(const struct nvmfx_controller *controller,
						      struct ibv_context *device)
{
	list_for_each(struct host_rdma_domain, domain, &domains, link) {
		if (domain->controller == controller && domain->protection->context == device)
			return domain;
	}

	struct host_rdma_domain *created = calloc(1, sizeof(*created));

	if (!created || !(created->protection = ibv_alloc_pd(device))) {
		free(created);
		return NULL;
	}
	created->controller = controller;
	list_init(&created->registrations);
	list_append(&domains, &created->link);
	return created;
}

static void deregister(struct registration *registration)
{
	ibv_dereg_mr(registration->region);
	list_remove(&registration->link);
	free(registration);
}

/* Withdraws a buffer that is about to be freed from every target. */
static void revoke_buffer(const void *buffer)
{
	pthread_mutex_lock(&lock);
	list_for_each(struct host_rdma_domain, domain, &domains, link) {
		list_for_each_safe(struct registration, known, &domain->registrations, link) {
			if (known->key.start != (uintptr_t)buffer)
				continue;
			deregister(known);
			host_rdma_revocations++;
		}
	}
	pthread_mutex_unlock(&lock);
}

int host_rdma_memory_open(struct host_rdma_memory *memory,
			  const struct nvmfx_controller *controller, struct ibv_context *device,
			  struct error *error)
{
	host_buffer_on_free(revoke_buffer);
	pthread_mutex_lock(&lock);
	*memory = (struct host_rdma_memory){
		.domain = find_or_create_domain(controller, device),
		.revocations = host_rdma_revocations,
	};
	if (memory->domain) {
		memory->domain->users++;
		memory->protection = memory->domain->protection;
	} else {
		error_set(error, -ENOMEM,
			  "%s gives no protection domain: %m; use fewer controllers",
			  device->device->name);
	}
	pthread_mutex_unlock(&lock);
	return memory->domain ? 0 : error->code;
}

void host_rdma_memory_close(struct host_rdma_memory *memory)
{
	struct host_rdma_domain *domain = memory->domain;

	free(memory->keys);
	pthread_mutex_lock(&lock);
	if (domain && --domain->users == 0) {
		list_for_each_safe(struct registration, registration, &domain->registrations, link)
			deregister(registration);
		ibv_dealloc_pd(domain->protection);
		list_remove(&domain->link);
		free(domain);
	}
	pthread_mutex_unlock(&lock);
}

struct ibv_mr *host_rdma_register(const struct host_rdma_memory *memory, void *start, size_t size,
				  unsigned access, struct error *error)
{
	struct ibv_mr *region = rdma_register_relaxed(memory->protection, start, size, access);

	if (!region)
		error_set(error, -EFAULT, "cannot register %zu KiB with %s: %m; raise `ulimit -l`",
			  howmany(size, KIB), memory->protection->context->device->name);
	return region;
}

static const struct registration *find_registration(const struct host_rdma_domain *domain,
						    const void *data, size_t length,
						    enum nvme_direction direction)
{
	list_for_each(struct registration, registration, &domain->registrations, link) {
		if (host_rdma_key_covers(&registration->key, data, length, direction))
			return registration;
	}
	return NULL;
}

static const struct registration *add_registration(const struct host_rdma_memory *memory,
						   void *start, size_t size,
						   enum nvme_direction direction,
						   struct error *error)
{
	unsigned access =
		IBV_ACCESS_LOCAL_WRITE; /* pins the pages themselves, not a shared zero page */

	if (direction & NVME_DIRECTION_TO_CONTROLLER)
		access |= IBV_ACCESS_REMOTE_READ;
	if (direction & NVME_DIRECTION_TO_HOST)
		access |= IBV_ACCESS_REMOTE_WRITE;

	struct ibv_mr *region = host_rdma_register(memory, start, size, access, error);

	if (!region)
		return NULL;

	struct registration *registration = malloc(sizeof(*registration));

	if (!registration) {
		ibv_dereg_mr(region);
		error_set(error, -ENOMEM, "no memory for a key");
		return NULL;
	}
	*registration = (struct registration){
		.region = region,
		.key = {(uintptr_t)start, size, direction, region->lkey, region->rkey},
	};
	list_append(&memory->domain->registrations, &registration->link);
	return registration;
}

static const struct host_rdma_key *remember(struct host_rdma_memory *memory,
					    const struct registration *registration,
					    struct error *error)
{
	if (!registration)
		return NULL;

	struct host_rdma_key *keys =
		reallocarray(memory->keys, memory->key_count + 1, sizeof(*keys));

	if (!keys) {
		error_set(error, -ENOMEM, "no memory for a key");
		return NULL;
	}
	memory->keys = keys;
	keys[memory->key_count] = registration->key;
	return &keys[memory->key_count++];
}

const struct host_rdma_key *host_rdma_expose(struct host_rdma_memory *memory, void *start,
					     size_t size, enum nvme_direction direction,
					     struct error *error)
{
	pthread_mutex_lock(&lock);

	const struct registration *registration =
		find_registration(memory->domain, start, size, direction)
			?: add_registration(memory, start, size, direction, error);
	const struct host_rdma_key *key = remember(memory, registration, error);

	pthread_mutex_unlock(&lock);
	return key;
}

const struct host_rdma_key *host_rdma_learn_key(struct host_rdma_memory *memory, void *data,
						size_t length, enum nvme_direction direction,
						struct error *error)
{
	pthread_mutex_lock(&lock);

	const struct registration *registration =
		find_registration(memory->domain, data, length, direction);
	struct iovec buffer;

	if (!registration && host_buffer_find(data, length, &buffer))
		registration =
			add_registration(memory, buffer.iov_base, buffer.iov_len, direction, error);
	else if (!registration)
		error_set(error, -EFAULT,
			  "the target cannot reach a buffer; take it from nvmfx_buffer_allocate()");

	const struct host_rdma_key *key = remember(memory, registration, error);

	pthread_mutex_unlock(&lock);
	return key;
}
