/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * What the parts of a mirror share.
 *
 * Any worker does hosts' I/O (io.c), and may drop a member (members.c). One worker is the home
 * (home.c), and alone has the record. Three things go on there side by side:
 *
 *   a commit  stores the record (commit.c)
 *   the copy  or a scrub (copy.c, scrub.c)
 *   a task    a flush round (round.c), a member's return (join.c) or a call (calls.c)
 *
 * A task may wait for the other two, and they never wait for it.
 */
#pragma once

#include "nvme/bdev/core/child.h"
#include "nvme/bdev/core/pace.h"
#include "nvme/bdev/core/watchdog.h"
#include "nvme/bdev/mirror/range_lock.h"
#include "nvme/bdev/mirror/record_file.h"

#define CHUNK_COUNT MIRROR_MAX_MEMBERS /* a scrub needs a buffer for each member */
#define CHUNK_SIZE (256 * KIB)

/*
 * Masks of slots, which change together. A member rises through them in this order. Dropping takes
 * it out of all but `recorded`, which it leaves when the record says that it is stale.
 */
union mirror_roles {
	struct {
		uint8_t writers;  /* get writes */
		uint8_t flushers; /* get hosts' Flushes too */
		uint8_t recorded; /* some stored record may call them current */
		uint8_t current;  /* have all that was acknowledged. There is always one. */
		uint8_t readers;  /* are equal in every block */
	};
	uint64_t word;
};

/* Those for which a write may not be acknowledged yet. */
static inline unsigned roles_unrecorded_drops(union mirror_roles roles)
{
	return roles.recorded & ~roles.writers;
}

static inline unsigned first_slot(unsigned mask)
{
	return __builtin_ctz(mask);
}

/* A bdev that is a member, or is being added. */
struct mirror_device {
	struct mirror *mirror;
	struct bdev *bdev;
	struct bdev_watchdog *watchdog; /* NULL for a move's first, which is waited for */
	atomic_uint slot;		/* MIRROR_ANY_SLOT until it has one */
	bool can_reset;
	_Atomic uint64_t resets; /* as bdev_count_resets() said when it had all its writes */
	unsigned next_copy;	 /* of the record */
};

struct mirror_member {
	struct mirror_device *device; /* NULL if it is missing. It changes only without a role. */
	_Atomic(const char *) why_dropped;
	_Atomic uint64_t drops, read_errors;

	/* The home's. */
	struct regions copied;	 /* of those that it missed */
	struct regions flushing; /* those that were copied before this round */
	uint64_t joined_at, retry_at, retry_delay;
};

enum buffer_owner {
	BUFFER_OF_CALLER, /* of a host's I/O, or the record's */
	BUFFER_OF_COPY,	  /* see bdev_watchdog_submit_own() */
	BUFFER_OF_READER, /* it may change once the I/O has ended */
};

struct fan_leg {
	struct bdev_io io;
	struct mirror_fan *fan;
};

/* One I/O to several members at once. A member that fails a change or a flush is dropped. */
struct mirror_fan {
	struct mirror *mirror;
	struct bdev_thread *thread;
	void (*done)(struct mirror_fan *fan);
	nvme_status_t (*recheck)(const struct bdev_io *leg_io);

	uint8_t targets, pending, failed;
	bool has_lost_buffer;
	nvme_status_t status; /* of a failed read, or of a member that could not be dropped */
	struct fan_leg legs[MIRROR_MAX_MEMBERS];
};

struct fan_request {
	enum bdev_operation operation;
	enum buffer_owner owner;
	bool force_unit_access, may_deallocate;
	uint64_t first_block, block_count; /* on the members */
	void *buffer;
	uint8_t shifted; /* the members on which it lies `block_count` blocks further */
};

/*
 * Whatever uses members is counted on its worker, in one of two epochs. A drain begins a new epoch
 * on each worker, and ends when the old ones are empty.
 */
struct mirror_worker {
	_Alignas(CACHE_LINE) struct mirror *mirror;
	struct bdev_thread *thread;
	uint32_t active[2];
	uint32_t reads[MIRROR_MAX_MEMBERS]; /* in flight */
	uint8_t epoch;
	bool is_draining;
	counter_t host_ios;
	struct bdev_channel channel; /* runs while I/O waits for a lock or the record */
	struct message drain;
};

enum call_type {
	CALL_ADD,
	CALL_REMOVE,
	CALL_FORGET,
	CALL_SYNC,
	CALL_SCRUB,
	CALL_STOP,
};

typedef void task_step(struct mirror *mirror);

struct mirror_task {
	task_step *next;  /* NULL if there is no task. It runs once nothing is awaited. */
	unsigned awaited; /* I/Os, and workers that drain */
	uint64_t awaited_commit;
	struct mirror_call *call; /* NULL for the mirror's own work */
	struct list calls;	  /* that wait for their turn */

	/* For a join or a removal. */
	struct mirror_device *device;
	unsigned slot;
	uint8_t id[16];
	bool has_changed_record;
	struct bdev_io io;
	void *buffer;
};

struct mirror_round {
	struct mirror_fan fan;
	task_step *then;
	bool is_wanted;
	uint64_t checked_at, host_ios_at_tick;
	unsigned candidates;		/* for becoming current */
	struct regions unflushed;	/* written, but taken out of `touched` */
	struct regions closing;		/* whose intent ends with this round */
	uint32_t written_at[MAX_ZONES]; /* in seconds */
};

enum commit_step {
	COMMIT_IDLE,
	COMMIT_TO_STORE,
	COMMIT_TO_MEMBERS,
};

struct mirror_commit {
	enum commit_step step;
	bool is_wanted, is_busy, have_members_changed;
	uint64_t started, ended; /* counts */
	uint64_t retry_at;
	struct mirror_record *image; /* what is being written, in the DMA region */
	struct regions granting;     /* intent that it makes durable */
	unsigned written;	     /* the members that have it */
	uint8_t epoch;
	struct mirror_fan fan;

	/* The store: the file, or the device in its place. */
	struct record_file *file;
	struct bdev *device;
	struct bdev_io device_io;
	unsigned next_copy, copies_left;
	uint64_t stored_generation;
	bool retracts; /* what the store says of some member */
	nvme_status_t store_status;
};

enum chunk_state {
	CHUNK_FREE,
	CHUNK_LOCKING,
	CHUNK_READING,
	CHUNK_WRITING,
	CHUNK_DONE,
};

struct mirror_chunk {
	struct mirror_fan fan;
	enum chunk_state state;
	bool is_busy; /* with I/O */
	bool is_hole, is_good;
	uint8_t epoch;
	uint8_t targets, destinations,
		unreadable; /* who misses it, gets it, and failed to read it */
	struct range_lock lock;
	uint64_t first_block, block_count, written_blocks;
	uint64_t started_at, host_ios;
	uint8_t *buffer;
};

struct known_hole {
	uint64_t first_block, end_block;
	struct regions written; /* since its survey began, apart from those in `touched` */
};

struct mirror_survey {
	struct mirror_fan fan;
	bool is_wanted, is_busy;
	uint8_t epoch;
	uint64_t distance;   /* in bytes, to the next one if this finds nothing */
	uint64_t next_block; /* there is none before the cursor is there */
	struct known_hole holes[MIRROR_MAX_MEMBERS];
};

/* Chunks are used in turn, and retired in the same order. A scrub takes all of them for a step. */
struct mirror_copy {
	struct mirror_chunk chunks[CHUNK_COUNT];
	unsigned oldest, count;
	bool is_due, must_restart, is_scrubbing, is_yielding;
	uint64_t cursor;	 /* in blocks */
	uint32_t first_unspoilt; /* no region before this one can be completed in this pass */
	uint64_t retry_at;
	uint64_t bytes_copied, unreadable_bytes, unreadable_in_pass, total;
	struct pace pace;
	uint64_t paced_rate;
	struct mirror_survey survey;
};

struct mirror_home {
	struct bdev_thread *thread;
	struct bdev_channel channel;
	bool has_work, is_stopping, has_stopped;
	uint64_t now, next_tick, wake_at, armed_for;
	int timer_fd;
	unsigned writers; /* as far as their drops have been taken in */
	struct message start, kick, farewell;
};

struct mirror {
	struct bdev bdev;
	struct bdev_stack stack;
	uint64_t data_offset; /* in blocks */
	uint64_t timeout;
	uint8_t block_shift, region_shift;
	bool has_superblock, is_move;
	bool deallocates; /* by writing zeros, since the members must stay equal */
	struct mirror_worker *workers;

	/* What workers read for each I/O, and is seldom changed. */
	_Alignas(CACHE_LINE) _Atomic uint64_t roles;
	_Atomic(enum bdev_reach) reach;
	_Atomic uint64_t resets;
	_Atomic nvme_status_t owed_status; /* of a round's failed flush, for the next Flush */
	atomic_uint failed_commits;
	atomic_bool has_record_failed;
	struct mirror_member members[MIRROR_MAX_MEMBERS];

	struct shared_regions may_write; /* their intent is durable */
	struct shared_regions wanted;	 /* writes wait for that */
	struct shared_regions touched;	 /* written since the last round began */
	struct shared_regions unsynced;	 /* where current members may differ */
	struct range_locks locks;

	/* For the home, from any thread. */
	atomic_bool is_kicked, may_copy, expects_stop;
	_Atomic uint64_t max_rate, repaired_reads;
	atomic_uint pause_wanted, pause_reached; /* the number of a pause, or 0 */

	/* The home's. */
	_Alignas(CACHE_LINE) struct mirror_home home;
	struct mirror_record record;
	struct mirror_task task;
	struct mirror_round round;
	struct mirror_commit commit;
	struct mirror_copy copy;

	pthread_mutex_t info_lock;
	struct mirror_info info; /* the home's part of it */

	/* The control thread's. */
	struct mirror_device *attached[MIRROR_MAX_MEMBERS];
	bool is_started, is_stopped;
	unsigned call_count, pause_count;
	char source[BDEV_LOCATION_SIZE];
};

static inline union mirror_roles mirror_roles(const struct mirror *mirror)
{
	return (union mirror_roles){.word = mirror->roles};
}

/* Like compare and exchange: on failure, `old` becomes what they are now. */
static inline bool mirror_change_roles(struct mirror *mirror, union mirror_roles *old,
				       union mirror_roles roles)
{
	return atomic_compare_exchange_strong(&mirror->roles, &old->word, roles.word);
}

static inline struct region_range regions_of_blocks(const struct mirror *mirror, uint64_t first,
						    uint64_t count)
{
	return (struct region_range){first >> mirror->region_shift,
				     ((first + count - 1) >> mirror->region_shift) + 1};
}

static inline struct range_lock lock_of_blocks(const struct mirror *mirror, uint64_t first,
					       uint64_t count)
{
	return range_lock_for(first << mirror->block_shift, count << mirror->block_shift);
}

static inline struct mirror_worker *home_worker(const struct mirror *mirror)
{
	return &mirror->workers[mirror->home.thread->index];
}

void mirror_end_drain(struct mirror_worker *worker);

static inline uint8_t epoch_enter(struct mirror_worker *worker)
{
	worker->active[worker->epoch]++;
	return worker->epoch;
}

static inline void epoch_leave(struct mirror_worker *worker, uint8_t epoch)
{
	if (--worker->active[epoch] == 0 && unlikely(worker->is_draining) && epoch != worker->epoch)
		mirror_end_drain(worker);
}

/* members.c. On any worker, in an epoch, unless they are about making a device. */

/* `is_awaited`: however long it hangs. */
struct mirror_device *device_create(struct mirror *mirror, struct bdev *bdev, bool is_awaited,
				    struct error *error);
void device_destroy(struct mirror_device *device); /* takes NULL */

/* Refuses a bdev that cannot hold the mirror's blocks. */
int device_check(const struct mirror *mirror, const struct bdev *bdev, bool may_be_read_only,
		 struct error *error);

static inline bool device_was_reset(const struct mirror_device *device)
{
	return device->can_reset && bdev_count_resets(device->bdev) != device->resets;
}

/* Returns false, and leaves it, if it is the last current one. Without `why` it has no fault. */
bool member_drop(struct mirror *mirror, unsigned slot, const char *why);

/* For one that hangs or is out of reach: drops it if another can serve. */
void member_give_up(struct mirror *mirror, unsigned slot, const char *why);

/* For one that has lost its cache. Returns whether it was dropped. */
bool member_note_reset(struct mirror *mirror, unsigned slot);

void mirror_update_reach(struct mirror *mirror);

/* `done` may run before this returns. */
void fan_submit(struct mirror_fan *fan, unsigned targets, const struct fan_request *request);

/* Those of the members that have a cache to flush. */
unsigned members_with_cache(const struct mirror *mirror, unsigned members);

/* io.c */

extern const size_t mirror_op_size;

void mirror_worker_init(struct mirror *mirror, struct bdev_thread *thread);

/* home.c */

int home_setup(struct mirror *mirror, struct error *error);
void home_teardown(struct mirror *mirror);

/* On any thread: has the home look for work. */
void mirror_kick(struct mirror *mirror);

/* The rest runs at the home, or before the mirror is started. */

/* Takes in the drops that workers have made. */
void home_note_drops(struct mirror *mirror);

/* After a change of who is current, or of what they miss. */
void home_choose_readers(struct mirror *mirror);

/* Adds what has been written lately to what these members miss. */
void home_note_missed_writes(struct mirror *mirror, unsigned members);

/* Sets when a member that has failed is tried again. */
void home_postpone_return(struct mirror *mirror, unsigned slot);

void home_wake_at(struct mirror *mirror, uint64_t time);
void home_publish(struct mirror *mirror);
uint64_t home_count_host_ios(const struct mirror *mirror);

/* Each of these names the task's next step. After a commit, see `has_record_failed`. */
void task_drain(struct mirror *mirror, task_step *next);
void task_commit(struct mirror *mirror, task_step *next);

/* Ends the home's work, and then the task's call. */
void home_stop(struct mirror *mirror);

/* commit.c */

unsigned commit_advance(struct mirror *mirror, bool may_start);

/* round.c */

void round_tick(struct mirror *mirror);
void round_note_intent(struct mirror *mirror, uint32_t zone);

/* A task, or the start of one. `then` may be NULL, and finds a failure in the fan's `status`. */
void round_start(struct mirror *mirror, task_step *then);

/* join.c. These are tasks. */

/* Starts one if a member may return. */
void join_any(struct mirror *mirror);
void join_by_call(struct mirror *mirror);
void remove_by_call(struct mirror *mirror);

/* calls.c */

void call_start(struct mirror *mirror);

/* Ends the task. The call's `result` and `error` have been set if it failed. */
void call_end(struct mirror *mirror);
void call_fail_for_record(struct mirror *mirror);

/* Makes the stack's bases what `attached` has. */
void mirror_list_bases(struct mirror *mirror);

/* copy.c and scrub.c */

/* Begins a new pass, since who is to get what has changed. */
void copy_restart(struct mirror *mirror);
unsigned copy_advance(struct mirror *mirror, bool may_start);
void copy_free_buffers(struct mirror *mirror);

static inline bool copy_is_idle(const struct mirror *mirror)
{
	return !mirror->copy.count && !mirror->copy.is_scrubbing && !mirror->copy.survey.is_busy;
}

/* Whether the pace allows a step, and the chunk has a buffer. Otherwise the home is woken later. */
bool chunk_may_start(struct mirror *mirror, struct mirror_chunk *chunk);
void chunk_begin_step(struct mirror *mirror, struct mirror_chunk *chunk, uint64_t bytes);
void chunk_unlock(struct mirror *mirror, struct mirror_chunk *chunk);
void chunk_end_step(struct mirror *mirror, struct mirror_chunk *chunk);

/* For `block_count` of the chunk's blocks, from the `skipped`th on. */
void chunk_submit(struct mirror_chunk *chunk, unsigned targets, enum bdev_operation operation,
		  uint64_t skipped, uint64_t block_count);
void chunk_init(struct mirror *mirror, struct mirror_chunk *chunk);

bool scrub_start_step(struct mirror *mirror);
unsigned scrub_advance(struct mirror *mirror);

/* holes.c */

/* How many of the blocks, from the first on, every one of these members is known to have as zeros.
 */
uint64_t holes_count(const struct mirror *mirror, unsigned members, uint64_t first, uint64_t count);

/* Returns false if none is due. Otherwise no step may start until it has ended. */
bool holes_start_survey(struct mirror *mirror, unsigned members, uint64_t first);

/* When regions have gone from `touched` to the round's `unflushed`. */
void holes_note_writes(struct mirror *mirror);

/* Before blocks that the copy may have filled are asked about again. */
void holes_forget(struct mirror *mirror);

/* open.c */

/* A mirror with that record and no devices. */
struct mirror *mirror_alloc(struct bdev_set *set, const struct mirror_options *options,
			    const struct mirror_record *record, struct error *error);
int mirror_attach(struct mirror *mirror, unsigned slot, struct bdev *bdev, struct error *error);

/* Makes the stack and the bdev, once the devices are attached. */
int mirror_finish(struct mirror *mirror, const struct mirror_options *options, struct error *error);

/* Sets the roles. Other members that are attached join by themselves. */
void mirror_begin_with(struct mirror *mirror, unsigned current);

/* Replaces the file with one that has this record, or none, and opens it. */
int mirror_open_file(struct mirror *mirror, const char *path, const struct mirror_record *record,
		     struct error *error);
void mirror_free(struct mirror *mirror); /* takes NULL */
