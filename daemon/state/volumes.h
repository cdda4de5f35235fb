/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Volumes as the daemon's bdevs. No call in a model makes them: they come when their store's device
 * is examined. While a store on record cannot be opened, placeholders stand in for its volumes.
 */
#pragma once

#include "daemon/state/volume_records.h"
#include "daemon/volume_stores.h"

/* The parameter of bdev_examine that makes it do only what the daemon would do unasked. */
#define EXAMINE_AUTOMATIC "nvmfx_automatic"

enum examination {
	EXAMINE_NOT,
	EXAMINE_FOR_RECORDED, /* only the store that is on record may be opened */
	EXAMINE_FOR_OWN,      /* or one that was made on just this device */
	EXAMINE_FOR_ANY,
};

/* Whether someone whom the records do not know may write to it: a tenant, or another machine. */
bool volumes_is_foreign(const struct bdev *bdev);

/* What may be opened on a device that is unclaimed. */
enum examination volumes_choose_examination(struct rpc_service *service, const struct bdev *bdev);

/* Appends what examines a new device, placeholder or volume to the array `calls`, if anything. */
void volumes_plan_examining(struct rpc_service *service, const struct bdev *bdev,
			    json_object *calls);

/* Adds to or removes from the names that bdev_examine has given, and stores that. */
void volumes_set_named(struct rpc_service *service, const char *name, bool is_named);

/*
 * Claims an open store's device, records the store as trusted, and adds its volumes, in the places
 * of any placeholders. All or nothing.
 */
int volumes_add_store(struct rpc_service *service, struct volume_store *store, struct error *error);

/* For a volume that is new. */
int volumes_add(struct rpc_service *service, struct volume *volume, struct error *error);

/* Carries a new name, size or write protection to the bdev, its hosts and its record. */
void volumes_update(struct rpc_service *service, struct bdev *volume);

/* For a store that has a new name. */
void volumes_update_store(struct rpc_service *service, struct volume_store *store);

/* Takes an unclaimed volume or placeholder out of the set and the records. */
void volumes_remove(struct rpc_service *service, struct bdev *volume);

/* For a device whose store is not open. Returns how many of its volumes are on record. */
unsigned volumes_add_placeholders(struct rpc_service *service, const struct bdev *device);

/* Whether the device has a store, open or not, and nothing else has claimed it. */
bool volumes_has_store(const struct rpc_service *service, const struct bdev *device);

/* Fails with -EBUSY while a volume is being exported from the store, or imported into it. */
int volumes_check_no_transfer(const struct rpc_service *service, struct volume_store *store,
			      struct error *error);

/* Fails with -EBUSY if one of the store's volumes is in use, or a call is changing it. */
int volumes_check_can_close(struct rpc_service *service, const struct bdev *device,
			    struct error *error);

/*
 * Once that has passed: takes the volumes out of the set, and releases the device. Returns the
 * store, for the caller to close, or NULL if none was open.
 */
struct volume_store *volumes_withdraw(struct rpc_service *service, struct bdev *device);

/* Fails for a device that has a store which is not open. An open one has claimed it. */
int volumes_check_export(const struct rpc_service *service, const struct bdev *bdev,
			 struct error *error);

/* For a device that has become a namespace, or has come back as one. */
void volumes_note_export(struct rpc_service *service, const struct bdev *bdev);

/* Why a volume's placeholder is pending, or the store on record for a device is not open. */
struct error volumes_explain_pending(const struct rpc_service *service,
				     const struct bdev *placeholder);
struct error volumes_explain_closed(const struct bdev *device, const struct store_record *record);

/* Every few seconds: warns of stores that fill, and with `may_retry` opens those waited for. */
void volumes_review(struct rpc_service *service, bool may_retry);
