/* Counts copies, and keeps the table of live allocations. */
#pragma once

#include "maps.h"

VERIFIED_ALONE int count_copy(struct context *context, struct head *head, __u32 direction, __u64 bytes)
{
	if (!context || !head)
		return 0;
	struct event event = {*head, {bytes}};

	add(context->counters.copy_calls, 1);
	if (bytes == UNKNOWN_SIZE)
		add(context->counters.unsized_copies, 1);
	else
		add(context->counters.copy_bytes[bounded(direction, DIRECTIONS - 1)], bytes);
	if (context->profiling)
		emit(context, &event, RECORD_COPY);
	return 0;
}

static __always_inline void count_live(struct context *context, __u64 bytes, __s64 sign)
{
	if (bytes == UNKNOWN_SIZE)
		add(context->counters.unsized_allocations, sign);
	else
		add(context->counters.live_bytes, sign * bytes);
}

VERIFIED_ALONE int allocated(struct context *context, struct head *head, __u64 handle, __u64 bytes)
{
	if (!context || !head)
		return 0;
	struct key key = {head->serial, handle};
	struct allocation allocation = {bytes, 1, head->call};
	struct allocation *stale = bpf_map_lookup_elem(&allocations, &key);
	struct event event = {*head, {bytes, handle}};

	if (stale) /* freed by a way that is not probed */
		count_live(context, stale->bytes, -1);
	if (bpf_map_update_elem(&allocations, &key, &allocation, BPF_ANY))
		add(context->counters.lost_allocations, 1);
	else
		count_live(context, bytes, 1);
	if (bytes != UNKNOWN_SIZE)
		add(context->counters.alloc_bytes, bytes);
	if (context->profiling)
		emit(context, &event, RECORD_ALLOC);
	return 0;
}

static __always_inline void retain(struct context *context, __u64 handle)
{
	struct key key = {context->serial, handle};
	struct allocation *allocation = bpf_map_lookup_elem(&allocations, &key);

	if (allocation)
		add(allocation->references, 1);
}

/* Drops a reference, and returns the bytes that this freed: 0 while references remain, and
 * UNKNOWN_SIZE for an allocation that was not seen being made. */
VERIFIED_ALONE __u64 release(struct context *context, __u64 handle)
{
	if (!context)
		return 0;
	struct key key = {context->serial, handle};
	struct allocation *allocation = bpf_map_lookup_elem(&allocations, &key);
	__u64 bytes = UNKNOWN_SIZE;

	if (allocation) {
		bytes = allocation->bytes;
		if (add(allocation->references, -1) != 1)
			return 0;
		count_live(context, bytes, -1);
		bpf_map_delete_elem(&allocations, &key);
	}
	add(context->counters.free_calls, 1);
	return bytes;
}

#define MAX_QUEUED_FREES 2048

VERIFIED_ALONE int release_one(struct context *context, struct event *event, __u64 place)
{
	if (!context || !event)
		return 0;
	event->values[1] = peek(place);
	event->values[0] = release(context, event->values[1]);
	if (event->values[0] && context->profiling)
		emit(context, event, RECORD_FREE);
	return 0;
}

VERIFIED_ALONE int release_array(struct context *context, struct event *event, __u64 array, __u64 count)
{
	if (context && count > MAX_QUEUED_FREES)
		add(context->counters.lost_allocations, count - MAX_QUEUED_FREES);
	for (__u64 i = 0; array && i < MAX_QUEUED_FREES && i < bounded(count, 0xffffffff); i++)
		release_one(context, event, array + i * 8);
	return 0;
}
