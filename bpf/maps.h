/* The programs' state, and the ways to reach it. */
#pragma once

#include <asm/ptrace.h>
#include <linux/bpf.h>
#include <stdbool.h>

#include <bpf/bpf_core_read.h>
#include <bpf/bpf_helpers.h>

#include "abi.h"
#include "kernel.h"

#define PAGE 4096
#define STACK_WORDS 4096
#define CACHED_RULES 1024
#define CACHED_CODES 512
#define SCRATCH_TRIES 32
#define MAX_PID_DEPTH 32

/* How full the ring may be for each thing to be put in it. Events give way first, since they can
 * be summed. The timer's stack copies are next: it meets new addresses all the time. */
#define EVENT_BUDGET (8 << 20)
#define TIMER_COPY_BUDGET (12 << 20)
#define COPY_BUDGET (28 << 20)

#define add(counter, amount) __sync_fetch_and_add(&(counter), amount)

/* Keeps the compiler from dropping a bound that the verifier needs to see. */
#define bounded(value, mask)                                                                       \
	({                                                                                         \
		__u64 held = (value);                                                              \
		asm volatile("" : "+r"(held));                                                     \
		held & (mask);                                                                     \
	})

/* Functions marked so are verified once, not at each call. That makes long loops affordable on
 * kernels that have no bpf_loop. They must accept null pointers, and return a number. A chain
 * of them may be 8 deep and use 512 bytes of stack, where Linux 6.1 rounds each frame up to 32. */
#define VERIFIED_ALONE __attribute__((noinline))

/* With return thunks, calling such a function costs as much as unwinding a frame. */
#define STEPS_PER_CALL 16

struct settings {
	__u32 pid_namespace; /* the daemon's, or 0 for the initial one */
	__u32 scratch_slots;
};

struct cached_rule {
	__u64 address;
	__u64 generation;
	struct rule rule;
};

struct cached_code {
	__u64 address;
	__u64 generation;
	__u64 id;
};

/* Working memory for one hit. A uprobe's program can be preempted, and interrupted by the
 * timer's, so this is claimed from a pool instead of being per CPU. */
struct scratch {
	__u64 claimed;
	__u64 hash;
	__u64 generation, code_generation;
	__u64 address, sp, bp;
	__u64 window_start, window_end;
	__u64 frame, cframe;
	__u32 used;
	__u32 missed;
	struct python_layout python;
	__u8 object[256 + 8];
	struct event code;
	struct {
		struct head head;
		__u8 bytes[PAGE + 8];
	} window;
	struct {
		struct stack_head top;
		__u64 words[STACK_WORDS + MAX_LINUX_FRAMES];
	} stack;
	struct cached_rule rules[CACHED_RULES];
	struct cached_code codes[CACHED_CODES];
};

/* The call that a thread last made to queue work. */
struct origin {
	__u64 sp;
	__u64 return_address; /* 0 when a return probe will clear this instead */
	struct command command;
};

#define MAP(name, map_type, key_type, value_type, entries, flags)                                  \
	struct {                                                                                   \
		__uint(type, BPF_MAP_TYPE_##map_type);                                             \
		__uint(key_size, sizeof(key_type));                                                \
		__uint(value_size, sizeof(value_type));                                            \
		__uint(max_entries, entries);                                                      \
		__uint(map_flags, flags);                                                          \
	} name SEC(".maps")

MAP(settings, ARRAY, __u32, struct settings, 1, 0);
MAP(calls, ARRAY, __u32, struct call, MAX_CALLS, 0);
MAP(contexts, ARRAY, __u32, struct context, MAX_CONTEXTS, BPF_F_MMAPABLE);
MAP(scratches, ARRAY, __u32, struct scratch, 1 /* set from the number of CPUs */, 0);
MAP(slots, HASH, __u32 /* PID */, __u32, MAX_CONTEXTS, 0);

/* Each of these is keyed by a context's serial and the value named. */
MAP(kernels, HASH, struct key /* kernel */, struct kernel_totals, 65536, 0);
MAP(allocations, HASH, struct key /* handle */, struct allocation, 131072, 0);
MAP(running, HASH, struct key /* event */, struct command, 8192, 0);
MAP(device_pages, HASH, struct key /* address */, __u8, 32768, 0);
MAP(sums, HASH, struct sum_key, struct sum, 32768, 0);
MAP(pending, LRU_HASH, struct key /* stack pointer */, struct pending, 16384, 0);
MAP(handles, LRU_HASH, struct key /* handle */, __u64 /* kernel */, 65536, 0);
MAP(queued, LRU_HASH, struct key /* address in event */, struct command, 131072, 0);
MAP(origins, LRU_HASH, struct key /* thread */, struct origin, 16384, 0);
MAP(thread_states, LRU_HASH, struct key /* thread */, __u64, 16384, 0);
MAP(rules, LRU_HASH, struct key /* address */, struct rule, 131072, 0);

/* What user space has been sent. */
MAP(stacks, LRU_HASH, __u64 /* id */, __u8, 65536, 0);
MAP(codes, LRU_HASH, struct key /* generation, address */, __u64 /* id */, 32768, 0);

struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, 32 << 20);
} ring SEC(".maps");

static __always_inline __u64 mix(__u64 hash, __u64 value)
{
	hash = (hash ^ value) * 0x9e3779b97f4a7c15ULL;
	return hash ^ (hash >> 29);
}

/* The word at an address of the target, or 0 if it cannot be read. */
static __always_inline __u64 peek(__u64 address)
{
	__u64 word;

	bpf_probe_read_user(&word, sizeof(word), (void *)address);
	return word;
}

static __always_inline struct task_struct *current_task(void)
{
	return bpf_get_current_task_btf();
}

static __always_inline struct settings *get_settings(void)
{
	__u32 zero = 0;

	return bpf_map_lookup_elem(&settings, &zero);
}

VERIFIED_ALONE __u32 number_in_namespace(__u64 task, __u32 namespace)
{
	struct pid *pid = BPF_CORE_READ((struct task_struct *)task, thread_pid);
	__u32 depth = BPF_CORE_READ(pid, level);

	for (__u32 level = 0; level <= depth && level < MAX_PID_DEPTH; level++) {
		struct upid *id = (void *)pid + bpf_core_field_offset(pid->numbers) +
				  level * bpf_core_type_size(struct upid);

		if (BPF_CORE_READ(id, ns, ns.inum) == namespace)
			return BPF_CORE_READ(id, nr);
	}
	return 0;
}

/* As bpf_get_current_pid_tgid, but as the daemon's own /proc numbers them. */
static __always_inline __u64 current_ids(void)
{
	struct settings *set = get_settings();

	if (!set || !set->pid_namespace)
		return bpf_get_current_pid_tgid();
	struct task_struct *task = (void *)bpf_get_current_task();
	__u64 pid = number_in_namespace((__u64)BPF_CORE_READ(task, group_leader), set->pid_namespace);
	return pid << 32 | number_in_namespace((__u64)task, set->pid_namespace);
}

/* The context in a slot, if it is the running program. Probes outlive an exec. */
static __always_inline struct context *own_context(__u32 slot, __u32 pid)
{
	struct context *context = bpf_map_lookup_elem(&contexts, &slot);

	if (!context || !context->serial || context->pid != pid)
		return 0;
	__u64 exec_id = current_task()->self_exec_id + 1;
	if (!context->exec_id)
		context->exec_id = exec_id;
	return context->exec_id == exec_id ? context : 0;
}

VERIFIED_ALONE int claim_slot(void)
{
	struct settings *set = get_settings();
	__u32 first = bpf_get_smp_processor_id() * 2;

	for (__u32 i = 0; set && i < SCRATCH_TRIES; i++) {
		__u32 slot = (first + i) % set->scratch_slots;
		struct scratch *scratch = bpf_map_lookup_elem(&scratches, &slot);

		if (scratch && !__sync_val_compare_and_swap(&scratch->claimed, 0, 1))
			return slot;
	}
	return -1;
}

static __always_inline struct scratch *claim_scratch(void)
{
	__u32 slot = claim_slot();

	return bpf_map_lookup_elem(&scratches, &slot);
}

static __always_inline void release_scratch(struct scratch *scratch)
{
	asm volatile("" ::: "memory");
	scratch->claimed = 0;
}

/* Says whether the event was of a kind that can be summed, and there was room. */
VERIFIED_ALONE int add_to_sum(struct context *context, struct event *event)
{
	if (!context || !event)
		return false;
	__u32 type = event->head.type;
	struct sum_key key = {event->head.serial, event->head.subject, 0, type, event->head.call};
	__u64 amount = type == RECORD_LAUNCH ? 0 : event->values[0];

	if (type == RECORD_FREE || type > RECORD_RUN || amount == UNKNOWN_SIZE)
		return false;
	if (type == RECORD_LAUNCH || type == RECORD_RUN)
		key.kernel = type == RECORD_RUN ? event->values[1] : event->values[0];
	struct sum *sum = bpf_map_lookup_elem(&sums, &key);

	if (!sum) {
		bpf_map_update_elem(&sums, &key, &(struct sum){}, BPF_NOEXIST);
		if (!(sum = bpf_map_lookup_elem(&sums, &key)))
			return false;
	}
	add(sum->amount, amount);
	add(sum->count, 1);
	add(context->counters.summed, 1);
	return true;
}

/* Waking the reader would cost the target an interrupt, so the reader polls for these. */
static __always_inline void emit(struct context *context, struct event *event, __u16 type)
{
	event->head.type = type;
	if (bpf_ringbuf_query(&ring, BPF_RB_AVAIL_DATA) > EVENT_BUDGET && add_to_sum(context, event))
		return;
	if (bpf_ringbuf_output(&ring, event, sizeof(*event), BPF_RB_NO_WAKEUP))
		add(context->counters.lost_ring, 1);
}

/* Sends the first `size` bytes of the window, under the head that is already there. */
static __always_inline long send_window(struct scratch *scratch, __u16 type, __u64 subject,
					__u64 size, __u64 wakeup)
{
	size = bounded(size, 2 * PAGE - 1);
	if (size > PAGE)
		return -1;
	scratch->window.head.type = type;
	scratch->window.head.subject = subject;
	return bpf_ringbuf_output(&ring, &scratch->window, sizeof(struct head) + size, wakeup);
}

/* Sends the target's memory from `start` to `end` or the end of that page. */
VERIFIED_ALONE int send_page(struct scratch *scratch, __u64 start, __u64 end)
{
	__u64 size = PAGE - start % PAGE;

	if (end - start < size)
		size = end - start;
	size = bounded(size, 2 * PAGE - 1);
	if (!scratch || size > PAGE || bpf_probe_read_user(scratch->window.bytes, size, (void *)start))
		return 0;
	return send_window(scratch, RECORD_MEMORY, start, size, BPF_RB_NO_WAKEUP);
}

#define MAX_SENT_PAGES 64

/* Sends memory that may have changed, or be gone with its process, by the time user space looks.
 * Pages that are not resident are left out. Fails only when the ring is full. */
VERIFIED_ALONE int send_memory(struct scratch *scratch, __u64 start, __u64 end)
{
	for (int i = 0; i < MAX_SENT_PAGES && start < end; i++) {
		if (send_page(scratch, start, end))
			return -1;
		start = (start | (PAGE - 1)) + 1;
	}
	return 0;
}
