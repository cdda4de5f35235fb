/* SPDX-License-Identifier: BSD-3-Clause */
/* An intrusive circular list. A head and an unlinked node both point at themselves. */
#pragma once

#include "nvmfx/util.h"

struct list {
	struct list *next, *previous;
};

static inline void list_init(struct list *list)
{
	list->next = list->previous = list;
}

static inline bool list_is_empty(const struct list *head)
{
	return head->next == head;
}

static inline bool list_is_linked(const struct list *node)
{
	return node->next != node;
}

static inline void list_append(struct list *head, struct list *node)
{
	node->next = head;
	node->previous = head->previous;
	head->previous->next = node;
	head->previous = node;
}

static inline void list_prepend(struct list *head, struct list *node)
{
	list_append(head->next, node);
}

/* Harmless on a node that is initialised and not linked. */
static inline void list_remove(struct list *node)
{
	node->previous->next = node->next;
	node->next->previous = node->previous;
	list_init(node);
}

/* The list must not be empty. */
static inline struct list *list_take_first(struct list *head)
{
	struct list *node = head->next;

	head->next = node->next;
	head->next->previous = head;
	list_init(node);
	return node;
}

/* Moves every node of `from` to the end of `to`. */
static inline void list_move_all(struct list *to, struct list *from)
{
	if (list_is_empty(from))
		return;
	from->next->previous = to->previous;
	to->previous->next = from->next;
	from->previous->next = to;
	to->previous = from->previous;
	list_init(from);
}

#define list_first(head, type, member) container_of((head)->next, type, member)

/* The item at `node`, or NULL where `node` is the head. */
static inline void *list_item_at(const struct list *head, struct list *node, size_t offset)
{
	return node == head ? NULL : (char *)node - offset;
}

/* NOLINTBEGIN(bugprone-macro-parentheses): `type` and `item` form a declaration. */

/* Declares `type *item` and visits each item. The body must not unlink it. */
#define list_for_each(type, item, head, member)                                                    \
	for (type *item = list_item_at(head, (head)->next, offsetof(type, member)); item;          \
	     item = list_item_at(head, item->member.next, offsetof(type, member)))

/* The same, but the body may unlink or free `item`, and no other. */
#define list_for_each_safe(type, item, head, member)                                               \
	for (type *item = list_item_at(head, (head)->next, offsetof(type, member)), *item##_next;  \
	     item &&                                                                               \
	     (item##_next = list_item_at(head, item->member.next, offsetof(type, member)), 1);     \
	     item = item##_next)

/* NOLINTEND(bugprone-macro-parentheses) */
