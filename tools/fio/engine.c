/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * An external fio engine on the initiator: its entry point, and a job's start and end.
 *
 * fio asks for the files' sizes before it forks a job, so `setup` connects only for as long as that
 * takes. Each job then makes connections of its own, whether it is a thread or a process.
 */
#include "nvme/signature.h"
#include "tools/fio/job.h"
#include "tools/fio/names.h"
#include "tools/fio/options.h"

static int fail(struct thread_data *td, const struct error *error)
{
	log_err(ENGINE_NAME ": %s\n", error->text);
	td_verror(td, -error->code, ENGINE_NAME);
	return 1;
}

static int start_session(struct thread_data *td, struct engine_session *session,
			 struct error *error)
{
	if (engine_options_check(td, error) || session_start(session, td->o.iodepth, error))
		return error->code;

	int failed = names_prepare(td, session, error);

	if (failed)
		session_stop(session);
	return failed;
}

static int open_disk(const struct thread_data *td, struct engine_session *session,
		     struct fio_file *file, struct engine_disk *disk, struct error *error)
{
	struct disk_name name;
	int failed = name_resolve(td, file->file_name, &name, error);

	if (failed)
		return failed;
	if (session_open_disk(session, &name, disk, error))
		return error_prefix(error, "%s", file->file_name);
	file->filetype = FIO_TYPE_BLOCK;
	file->real_file_size = disk->ns.block_count * disk->ns.block_size;
	fio_file_set_size_known(file);
	return 0;
}

/* A replayed I/O log can write, whatever `rw` says. */
static bool may_write(const struct thread_data *td)
{
	if (read_only)
		return false;
	return td->o.read_iolog_file || (td_write(td) && !td->o.verify_only) || td_trim(td) ||
	       td->o.trim_percentage;
}

static int check_signatures(const struct thread_data *td, const struct fio_file *file,
			    const struct engine_disk *disk, struct error *error)
{
	const struct engine_options *options = td->eo;
	const struct signature_disk source = {.ns = &disk->ns, .queue = disk->connection->queue};

	if (options->force || !may_write(td) || !signature_check_absent(&source, error))
		return 0;

	const struct error cause = *error;

	return error_set(error, cause.code, "%s: %s; to overwrite it, add force=1", file->file_name,
			 cause.text);
}

static int read_sizes(struct thread_data *td)
{
	struct engine_session session;
	struct engine_disk disk = {0};
	struct error error;
	int failed = 0;

	if (td->io_ops_data) /* with create_serialize=0, the job has started and knows them */
		return 0;
	if (start_session(td, &session, &error))
		return fail(td, &error);
	for (unsigned i = 0; i < td->files_index && !failed; i++) {
		failed = open_disk(td, &session, td->files[i], &disk, &error)
				 ?: check_signatures(td, td->files[i], &disk, &error);
		/* A child could neither use rdma-core's open devices nor share a drive. */
		if (disk.connection && disk.connection->name.path.address.trtype != NVMF_TRTYPE_TCP)
			td->o.use_thread = 1;
	}
	session_stop(&session);
	return failed ? fail(td, &error) : 0;
}

static int set_up_job(struct thread_data *td, struct engine_job *job, struct error *error)
{
	job->next_to_poll = &job->session.connections;
	job->disks = calloc(td->files_index, sizeof(*job->disks));
	job->pollfds = calloc(td->files_index, sizeof(*job->pollfds));
	job->requests = calloc(td->o.iodepth, sizeof(*job->requests));
	job->events = calloc(td->o.iodepth, sizeof(struct io_u *));
	if (!job->disks || !job->pollfds || !job->requests || !job->events)
		return error_set(error, -ENOMEM, "no memory for the job; lower iodepth");
	job->trim_ranges = nvmfx_buffer_allocate(td->o.iodepth * sizeof(*job->trim_ranges), error);
	if (!job->trim_ranges)
		return error->code;
	for (unsigned i = 0; i < td->files_index; i++) {
		if (open_disk(td, &job->session, td->files[i], &job->disks[i], error))
			return error->code;
		/* With create_serialize, read_sizes() has checked, before any job could write. */
		if (!td->o.create_serialize &&
		    check_signatures(td, td->files[i], &job->disks[i], error))
			return error->code;
		FILE_SET_ENG_DATA(td->files[i], &job->disks[i]);
	}
	return 0;
}

/* fio calls end_job even if this fails. */
static int start_job(struct thread_data *td)
{
	struct engine_job *job = calloc(1, sizeof(*job));
	struct error error;

	if (!job) {
		error_set(&error, -ENOMEM, "no memory for the job");
		return fail(td, &error);
	}
	if (start_session(td, &job->session, &error)) {
		free(job);
		return fail(td, &error);
	}
	td->io_ops_data = job;
	return set_up_job(td, job, &error) ? fail(td, &error) : 0;
}

static void end_job(struct thread_data *td)
{
	struct engine_job *job = td->io_ops_data;

	if (!job)
		return;
	session_stop(&job->session);
	if (job->trim_ranges)
		nvmfx_buffer_free(job->trim_ranges);
	free(job->events);
	free(job->requests);
	free(job->pollfds);
	free(job->disks);
	free(job);
}

static int open_file(struct thread_data *td, struct fio_file *file)
{
	struct error error;

	if (FILE_ENG_DATA(file))
		return 0;
	error_set(&error, -ENOENT, "%s was added after the job began; name it in filename",
		  file->file_name);
	return fail(td, &error);
}

static int attach_request(struct thread_data *td, struct io_u *io_u)
{
	struct engine_job *job = td->io_ops_data;
	struct request *request = &job->requests[io_u->index];

	request->io_u = io_u;
	io_u->engine_data = request; /* overwrites io_u->index, in the same union */
	return 0;
}

static int allocate_buffers(struct thread_data *td, size_t size)
{
	struct error error;

	/* A job that only trims asks for nothing. */
	td->orig_buffer = nvmfx_buffer_allocate(MAX(size, 1), &error);
	return td->orig_buffer ? 0 : fail(td, &error);
}

static void free_buffers(struct thread_data *td)
{
	if (td->orig_buffer)
		nvmfx_buffer_free(td->orig_buffer);
}

/* The one symbol that fio looks up. */
struct ioengine_ops ioengine = {
	.name = ENGINE_NAME,
	.version = FIO_IOOPS_VERSION,
	.flags = FIO_DISKLESSIO | FIO_NODISKUTIL | FIO_NOEXTEND | FIO_MEMALIGN | FIO_NO_OFFLOAD,
	.setup = read_sizes,
	.init = start_job,
	.cleanup = end_job,
	.open_file = open_file,
	.io_u_init = attach_request,
	.iomem_alloc = allocate_buffers,
	.iomem_free = free_buffers,
	.queue = job_queue,
	.commit = job_commit,
	.getevents = job_get_events,
	.event = job_event,
	.errdetails = job_error_details,
	.options = engine_option_table,
	.option_struct_size = sizeof(struct engine_options),
};

/* With the engine in LD_PRELOAD, where SPDK's plugins go, a job can keep its `ioengine`. */
static void __attribute__((constructor)) register_names(void)
{
	static const char *const names[] = {ENGINE_NAME, "spdk", "spdk_bdev"};
	static struct ioengine_ops aliases[ARRAY_SIZE(names)];

	for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
		aliases[i] = ioengine;
		aliases[i].name = names[i];
		register_ioengine(&aliases[i]);
	}
}
