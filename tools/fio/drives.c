/* SPDX-License-Identifier: BSD-3-Clause */
#include "tools/fio/drives.h"

#include "nvme/pci/binding.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

struct shared_drive {
	struct list link;
	char address[PCI_ADDRESS_SIZE];
	struct nvmfx_controller *controller;
	unsigned users;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct list drives = {&drives, &drives};

static struct shared_drive *find_or_open(const struct nvmfx_address *address,
					 struct nvmfx_options options, struct error *error)
{
	struct shared_drive wanted = {0};

	if (pci_address_normalize(address->traddr, wanted.address, error))
		return NULL;
	list_for_each(struct shared_drive, drive, &drives, link) {
		if (strcmp(drive->address, wanted.address) == 0)
			return drive;
	}

	struct shared_drive *drive = malloc(sizeof(*drive));

	if (!drive) {
		error_set(error, -ENOMEM, "no memory for a drive");
		return NULL;
	}
	*drive = wanted;
	options.io_queues = UINT16_MAX; /* one for each job that may come */
	drive->controller = nvmfx_controller_open(address, &options, error);
	if (!drive->controller) {
		free(drive);
		return NULL;
	}
	list_append(&drives, &drive->link);
	return drive;
}

struct nvmfx_controller *drive_acquire(const struct nvmfx_address *address,
				       const struct nvmfx_options *options, struct error *error)
{
	pthread_mutex_lock(&lock);

	struct shared_drive *drive = find_or_open(address, *options, error);

	if (drive)
		drive->users++;
	pthread_mutex_unlock(&lock);
	return drive ? drive->controller : NULL;
}

void drive_release(struct nvmfx_controller *controller)
{
	struct error ignored; /* fio has been told of every failed I/O by now */

	pthread_mutex_lock(&lock);
	list_for_each_safe(struct shared_drive, drive, &drives, link) {
		if (drive->controller != controller || --drive->users)
			continue;
		nvmfx_controller_close(controller, &ignored);
		list_remove(&drive->link);
		free(drive);
	}
	pthread_mutex_unlock(&lock);
}
