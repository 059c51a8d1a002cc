/* The entry points. Nothing here knows an API: the `calls` map says what each probed function
 * does and where its arguments are. */
#include <linux/bpf_perf_event.h>

#include "commands.h"
#include "kernels.h"
#include "memory.h"
#include "stack.h"

char LICENSE[] SEC("license") = "Dual MIT/GPL";

#define REGISTER_ARGUMENTS 6
#define SIGCHLD 17
#define RT_CONSISTENT 0

struct arguments {
	__u64 registers[8];
	__u64 sp;
};

VERIFIED_ALONE __u64 fetch_from_memory(struct arguments *arguments, __u32 packed)
{
	union operand operand = {.packed = packed};
	__u64 index = operand.argument - 1, value;

	if (!arguments)
		return 0;
	if (index < REGISTER_ARGUMENTS)
		value = arguments->registers[bounded(index, 7)];
	else
		value = peek(arguments->sp + 8 * (index - REGISTER_ARGUMENTS + 1));
	if (operand.indirect)
		value = value ? peek(value + operand.offset) : 0;
	return value;
}

static __always_inline __u64 fetch(struct arguments *arguments, __u32 packed)
{
	union operand operand = {.packed = packed};
	__u64 index = operand.argument - 1, value = arguments->registers[bounded(index, 7)];

	if (!operand.argument)
		return 0;
	if (index >= REGISTER_ARGUMENTS || (operand.indirect && value))
		value = fetch_from_memory(arguments, packed);
	return operand.width == 4 ? (__u32)value : value;
}

VERIFIED_ALONE __u64 fetch_size(struct arguments *arguments, struct call *call)
{
	__u64 size = 1;

	if (!arguments || !call || !call->size[0].argument)
		return UNKNOWN_SIZE;
	for (int i = 0; i < 3 && call->size[i].argument; i++)
		size *= fetch(arguments, call->size[i].packed);
	return size;
}

VERIFIED_ALONE int fetch_shape(struct event *event, struct call *call, struct arguments *arguments)
{
	if (!event || !call || !arguments)
		return 0;
	__u64 dimensions = call->count.argument ? fetch(arguments, call->count.packed) : 3;

	for (int i = 0; i < 3; i++) {
		bool given = call->grid[i].argument && i < dimensions;

		event->values[1 + i] = given ? fetch(arguments, call->grid[i].packed) : 1;
		event->values[4 + i] = given ? fetch(arguments, call->block[i].packed) : 1;
	}
	return 0;
}

VERIFIED_ALONE int count_launch(struct context *context, struct event *event)
{
	if (!context || !event)
		return 0;
	struct key key = {event->head.serial, event->values[0]};
	struct kernel_totals *totals = bpf_map_lookup_elem(&kernels, &key);

	add(context->counters.launches, 1);
	if (totals) {
		add(totals->launches, 1);
		__builtin_memcpy(totals->grid, &event->values[1], sizeof(totals->grid));
		__builtin_memcpy(totals->block, &event->values[4], sizeof(totals->block));
	} else {
		add(context->counters.lost_tables, 1);
	}
	if (context->profiling)
		emit(context, event, RECORD_LAUNCH);
	return 0;
}

static __always_inline void launch(struct context *context, struct event *event, struct call *call,
				   struct arguments *arguments, __u64 handle)
{
	__u64 *values = event->values;

	values[0] = identify_kernel(context, &event->head, handle, call->reach);
	fetch_shape(event, call, arguments);
	count_launch(context, event);
	if (context->timed)
		begin_origin(&event->head, call, arguments->sp, values[0], values[1] * values[2] * values[3]);
}

/* Counts a call that may block or allocate, and notes what its return probe will need. */
VERIFIED_ALONE int enter(struct context *context, struct head *head, struct call *call,
			 struct arguments *arguments)
{
	if (!context || !head || !call || !arguments)
		return 0;
	struct key key = {head->serial, arguments->sp};
	struct pending note = {
		.since = head->time,
		.stack = head->subject,
		.handle = fetch(arguments, call->handle.packed),
		.bytes = fetch_size(arguments, call),
		.tid = head->tid,
		.call = head->call,
		.flagged = call->kind == CALL_WAIT || fetch(arguments, call->flag.packed) & call->flag_mask,
	};

	if (call->kind == CALL_ALLOC)
		add(context->counters.alloc_calls, 1);
	else if (note.flagged)
		add(context->counters.sync_calls, 1);
	if (call->returns && bpf_map_update_elem(&pending, &key, &note, BPF_ANY))
		add(context->counters.lost_tables, 1);
	return 0;
}

/* A probe's cookie holds the context's serial, its slot and the call: 32, 16 and 16 bits. */
static __always_inline struct context *locate(struct pt_regs *regs, struct head *head,
					      struct call **call)
{
	__u64 cookie = bpf_get_attach_cookie(regs), ids = current_ids();
	struct context *context = own_context((__u16)(cookie >> 16), ids >> 32);
	__u32 index = (__u16)cookie;

	*call = bpf_map_lookup_elem(&calls, &index);
	*head = (struct head){.call = index, .serial = cookie >> 32, .tid = ids, .time = bpf_ktime_get_ns()};
	return context && context->serial == head->serial ? context : 0;
}

SEC("uprobe")
int on_call(struct pt_regs *regs)
{
	struct event event = {};
	struct head *head = &event.head;
	struct call *call;
	struct context *context = locate(regs, head, &call);

	if (!context || !call)
		return 0;
	struct arguments arguments = {
		{regs->rdi, regs->rsi, regs->rdx, regs->rcx, regs->r8, regs->r9},
		regs->rsp,
	};
	__u64 handle = fetch(&arguments, call->handle.packed);

	switch (call->kind) {
	case CALL_COMMAND_MADE:
		command_made(head, handle, arguments.sp);
		return 0;
	case CALL_COMMAND_STARTED:
		command_started(context, head, handle, call->reach);
		return 0;
	case CALL_COMMAND_ENDED:
		command_ended(context, head, handle);
		return 0;
	case CALL_OPEN:
		if (!(context->counters.launches | context->counters.alloc_calls | context->counters.copy_calls))
			context->counters.opened_first = true;
		return 0;
	case CALL_RETAIN:
		retain(context, handle);
		return 0;
	case CALL_NAME_KERNEL:
	case CALL_CLONE_KERNEL:
	case CALL_CREATE_KERNELS:
		enter(context, head, call, &arguments);
		return 0;
	case CALL_FREE:
		event.values[0] = release(context, handle);
		event.values[1] = handle;
		if (!event.values[0] || !context->profiling)
			return 0;
	}

	head->subject = take_stack(context, head, regs, AT_ENTRY);
	switch (call->kind) {
	case CALL_LAUNCH:
		launch(context, &event, call, &arguments, handle);
		return 0;
	case CALL_FREE:
		emit(context, &event, RECORD_FREE);
		return 0;
	case CALL_QUEUE_FREES:
		release_array(context, &event, handle, fetch_size(&arguments, call));
		begin_origin(head, call, arguments.sp, 0, 0);
		return 0;
	case CALL_COPY:
	case CALL_COMMAND:
		event.values[0] = fetch_size(&arguments, call);
		if (call->kind == CALL_COPY)
			count_copy(context, head, call->direction, event.values[0]);
		if (context->timed)
			begin_origin(head, call, arguments.sp, 0, event.values[0]);
	}
	enter(context, head, call, &arguments);
	return 0;
}

SEC("uprobe")
int on_return(struct pt_regs *regs)
{
	struct event event = {};
	struct head *head = &event.head;
	struct call *call;
	struct context *context = locate(regs, head, &call);

	if (!context || !call)
		return 0;
	struct key key = {head->serial, regs->rsp - 8};
	struct pending *found = bpf_map_lookup_elem(&pending, &key);
	__u64 result = regs->rax;

	if (!found)
		return 0;
	struct pending note = *found;
	bpf_map_delete_elem(&pending, &key);
	end_origin(head, key.value);

	switch (call->kind) {
	case CALL_NAME_KERNEL:
		if (result)
			name_kernel(context, head, result, note.handle);
		return 0;
	case CALL_CLONE_KERNEL:
		if (result)
			clone_kernel(context, result, note.handle);
		return 0;
	case CALL_CREATE_KERNELS:
		if (note.handle)
			forget_handles(context, note.handle, note.bytes);
		return 0;
	}
	if (call->kind == CALL_ALLOC ? !result : !note.flagged)
		return 0;

	/* The profile may have begun during the call. */
	head->subject = note.stack ?: take_stack(context, head, regs, AT_RETURN);
	if (call->kind == CALL_ALLOC) {
		allocated(context, head, result, note.bytes);
		if (note.flagged)
			count_copy(context, head, TO_DEVICE, note.bytes);
		return 0;
	}
	event.values[0] = head->time - note.since;
	head->time = note.since;
	add(context->counters.sync_wait_ns, event.values[0]);
	if (context->profiling)
		emit(context, &event, RECORD_WAIT);
	return 0;
}

/* Placed on the function that frees CPython's code objects, while a profile is taken. */
SEC("uprobe")
int on_code_freed(struct pt_regs *regs)
{
	struct head head;
	struct call *none;
	struct context *context = locate(regs, &head, &none);

	if (context) {
		struct key key = {context->generation, regs->rdi};

		bpf_map_delete_elem(&codes, &key);
		add(context->codes_freed, 1);
	}
	return 0;
}

VERIFIED_ALONE int hash_linux_frames(struct scratch *scratch, __u32 count)
{
	for (__u32 i = 0; scratch && i < MAX_LINUX_FRAMES && i < count; i++) {
		scratch->hash = mix(scratch->hash, scratch->stack.words[bounded(scratch->used, STACK_WORDS - 1)]);
		scratch->used++;
		scratch->stack.top.linux_frames++;
	}
	return 0;
}

SEC("perf_event")
int on_timer(struct bpf_perf_event_data *timer)
{
	__u64 ids = current_ids();
	__u32 pid = ids >> 32;
	__u32 *slot = bpf_map_lookup_elem(&slots, &pid);
	struct context *context = slot ? own_context(*slot, pid) : 0;

	if (!context || !context->profiling)
		return 0;
	struct pt_regs *regs = (void *)bpf_task_pt_regs(current_task());
	struct event event = {
		{.serial = context->serial, .tid = ids, .time = bpf_ktime_get_ns()},
		{timer->sample_period, regs->rip, context->counters.running},
	};
	struct key page = {context->serial, regs->rip & ~(__u64)(PAGE - 1)};

	if (bpf_map_lookup_elem(&device_pages, &page)) {
		emit(context, &event, RECORD_DEVICE_SAMPLE);
		return 0;
	}
	struct scratch *scratch = claim_scratch();
	if (scratch) {
		begin_stack(scratch, context, &event.head, regs);
		walk_stack(scratch, context->interpreters, AT_TIMER);
		__u64 *rest = &scratch->stack.words[bounded(scratch->used, STACK_WORDS - 1)];
		long size = bpf_get_stack(timer, rest, MAX_LINUX_FRAMES * 8, 0);

		hash_linux_frames(scratch, size > 0 ? (__u64)size / 8 : 0);
		event.head.subject = send_stack(scratch);
		release_scratch(scratch);
	}
	if (!event.head.subject)
		add(context->counters.lost_stacks, 1);
	emit(context, &event, RECORD_HOST_SAMPLE);
	return 0;
}

/* Placed on the dynamic loader's debugger hook in commands that a tool started, with the address
 * of the loader's state as its cookie. The signal stops the thread for its tracer, which swallows
 * it once the new library is probed. Should the tracer die first, a stray SIGCHLD is harmless. */
SEC("uprobe")
int on_library_load(struct pt_regs *regs)
{
	struct task_struct *task = current_task();
	bool blocked = task->blocked.sig[0] >> (SIGCHLD - 1) & 1;

	if (task->ptrace && !blocked && (__u32)peek(bpf_get_attach_cookie(regs)) == RT_CONSISTENT)
		bpf_send_signal_thread(SIGCHLD);
	return 0;
}
