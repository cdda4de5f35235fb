/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/progress/list.h"

#include "daemon/progress/transfers.h"

json_object *progress_add(json_object *list, const struct long_work *work)
{
	json_object *object = json_append(list, json_object_new_object());

	json_set_text(object, "kind", work->kind);
	json_set_text(object, "name", work->name);
	json_set_text(object, "state", work->state);
	json_set_number(object, "done", work->done);
	json_set_number(object, "total", work->total);
	return object;
}

json_object *progress_list(struct rpc_service *service)
{
	json_object *list = json_object_new_array();

	progress_add_transfers(service, list);
	return list;
}
