/* Follows a command from the call that queued it to its start and end on the device. */
#pragma once

#include "maps.h"

#define MAX_EVENT_WORDS 8

/* Remembers what the thread is queueing, for the commands that the driver makes meanwhile. */
VERIFIED_ALONE int begin_origin(struct head *head, struct call *call, __u64 sp, __u64 kernel, __u64 work)
{
	if (!head || !call)
		return 0;
	struct key key = {head->serial, head->tid};
	struct origin origin = {
		.sp = sp,
		.return_address = call->returns ? 0 : peek(sp),
		.command = {.stack = head->subject, .kernel = kernel, .work = work, .call = head->call},
	};
	struct origin *old = bpf_map_lookup_elem(&origins, &key);

	if (old)
		*old = origin;
	else
		bpf_map_update_elem(&origins, &key, &origin, BPF_ANY);
	return 0;
}

static __always_inline void end_origin(struct head *head, __u64 sp)
{
	struct key key = {head->serial, head->tid};
	struct origin *origin = bpf_map_lookup_elem(&origins, &key);

	if (origin && origin->sp == sp)
		origin->sp = 0;
}

/* A return probe would double the cost of a launch. The call is taken to be under way while
 * the thread is deeper in its stack and the return address is still in place. */
VERIFIED_ALONE int command_made(struct head *head, __u64 address, __u64 sp)
{
	if (!head)
		return 0;
	struct key key = {head->serial, head->tid};
	struct origin *origin = bpf_map_lookup_elem(&origins, &key);

	key.value = address;
	if (!origin || sp >= origin->sp ||
	    (origin->return_address && peek(origin->sp) != origin->return_address)) {
		bpf_map_delete_elem(&queued, &key);
		return 0;
	}
	origin->command.queued = head->time;
	bpf_map_update_elem(&queued, &key, &origin->command, BPF_ANY);
	return 0;
}

/* The address given to command_made lies somewhere in the event's first words. Any other entry
 * in that range is left from an object that was freed, so it is older. */
VERIFIED_ALONE int command_started(struct context *context, struct head *head, __u64 event,
				   __u32 reach)
{
	if (!context || !head)
		return 0;
	struct command command = {};
	struct key key = {head->serial};

	for (__u32 i = 0; i < MAX_EVENT_WORDS && i < reach; i++) {
		key.value = event + i * 8;
		struct command *made = bpf_map_lookup_elem(&queued, &key);

		if (!made)
			continue;
		if (made->queued > command.queued)
			command = *made;
		bpf_map_delete_elem(&queued, &key);
	}
	command.started = head->time;
	key.value = event;
	if (bpf_map_lookup_elem(&running, &key))
		return 0;
	if (!command.queued)
		add(context->counters.strangers, 1);
	if (bpf_map_update_elem(&running, &key, &command, BPF_NOEXIST))
		add(context->counters.lost_tables, 1);
	else if (add(context->counters.running, 1) == 0)
		context->counters.busy_since = head->time;
	return 0;
}

VERIFIED_ALONE int command_ended(struct context *context, struct head *head, __u64 event)
{
	if (!context || !head)
		return 0;
	struct key key = {head->serial, event};
	struct command *found = bpf_map_lookup_elem(&running, &key);

	if (!found)
		return 0;
	struct command command = *found;
	if (bpf_map_delete_elem(&running, &key))
		return 0;
	__u64 duration = head->time - command.started;
	__u64 busy_since = context->counters.busy_since;

	add(context->counters.device_ns, duration);
	if (add(context->counters.running, -1) == 1 && head->time > busy_since)
		add(context->counters.busy_ns, head->time - busy_since);
	key.value = command.kernel;
	struct kernel_totals *totals = bpf_map_lookup_elem(&kernels, &key);
	if (totals)
		add(totals->device_ns, duration);

	if (context->profiling) {
		struct event run = {*head, {duration, command.kernel, command.work, command.queued}};

		run.head.time = command.started;
		run.head.subject = command.stack;
		run.head.call = command.call;
		emit(context, &run, RECORD_RUN);
	}
	return 0;
}
