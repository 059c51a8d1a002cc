/* Takes the current thread's stack, with the unwinding rules that user space has learnt. */
#pragma once

#include "maps.h"
#include "python.h"

#define DWARF_BP 6
#define DWARF_SP 7
#define DWARF_IP 16

enum vantage { AT_ENTRY, AT_RETURN, AT_TIMER };

/* One read of a page costs about as much as two reads of a word. */
static __always_inline __u64 stack_word(struct scratch *scratch, __u64 address)
{
	__u64 page = address & ~(__u64)(PAGE - 1);

	if (page != scratch->window_start) {
		bpf_probe_read_user(scratch->window.bytes, PAGE, (void *)page);
		scratch->window_start = page;
	}
	return *(__u64 *)&scratch->window.bytes[bounded(address, PAGE - 1)];
}

static __always_inline __u64 return_address(struct scratch *scratch, __u64 slot)
{
	struct stack_head *top = &scratch->stack.top;

	for (int i = 0; i < MAX_HIJACKS && top->hijacked_slots[i]; i++)
		if (top->hijacked_slots[i] == slot)
			return top->hijacked_addresses[i];
	return stack_word(scratch, slot);
}

/* Unwinds one frame, and says whether to go on. */
static __always_inline bool native_step(struct scratch *scratch)
{
	struct stack_head *top = &scratch->stack.top;
	__u64 address = scratch->address;
	struct cached_rule *cached = &scratch->rules[bounded(address ^ address >> 10, CACHED_RULES - 1)];
	__u64 *words = &scratch->stack.words[bounded(scratch->used, STACK_WORDS - 1)];

	words[0] = address;
	words[1] = 0;
	scratch->used += 2;
	scratch->hash = mix(scratch->hash, address);
	top->native_frames++;

	if (cached->address != address || cached->generation != scratch->generation) {
		struct key key = {top->head.serial, address};
		struct rule *rule = bpf_map_lookup_elem(&rules, &key);

		if (!rule) {
			scratch->missed = true;
			return false;
		}
		*cached = (struct cached_rule){address, scratch->generation, *rule};
	}
	if (cached->rule.kind == RULE_ROOT)
		top->flags |= STACK_WHOLE;
	if (cached->rule.kind > RULE_BP)
		return false;

	__u64 cfa = (cached->rule.kind == RULE_SP ? scratch->sp : scratch->bp) + cached->rule.cfa_offset;
	if (cfa <= scratch->sp)
		return false;
	if (cached->rule.bp_offset)
		scratch->bp = stack_word(scratch, cfa + cached->rule.bp_offset);
	__u64 caller = return_address(scratch, cfa - 8);

	words[1] = cfa;
	scratch->sp = cfa;
	scratch->address = caller - 1; /* inside the call, which may be its function's last */
	return caller != 0;
}

VERIFIED_ALONE int native_steps(struct scratch *scratch)
{
	for (int i = 0; i < STEPS_PER_CALL; i++)
		if (!scratch || !native_step(scratch))
			return false;
	return true;
}

VERIFIED_ALONE int note_hijacks(struct scratch *scratch)
{
	if (!scratch)
		return 0;
	struct return_instance *probe = current_task()->utask->return_instances; /* 0 if no utask */

	for (int i = 0; i < MAX_HIJACKS; i++) {
		scratch->stack.top.hijacked_slots[i] = probe ? probe->stack : 0;
		if (probe) {
			scratch->stack.top.hijacked_addresses[i] = probe->orig_ret_vaddr;
			probe = probe->next;
		}
	}
	return 0;
}

/* Where the stack ends: at the arguments for the main thread, and at the thread's own
 * descriptor for others. On any other stack, send_memory's limit applies. */
static __always_inline __u64 stack_end(__u64 sp)
{
	struct task_struct *task = current_task();
	__u64 descriptor = task->thread.fsbase;

	return descriptor > sp ? descriptor : task->mm->start_stack + 8;
}

/* Readies a walk from `regs`, which must be the thread's registers in user mode. */
static __always_inline void begin_stack(struct scratch *scratch, struct context *context,
					struct head *head, struct pt_regs *regs)
{
	struct stack_head *top = &scratch->stack.top;
	volatile struct pt_regs *from = regs; /* the verifier wants one plain load for each */
	__u64 *to = top->registers;

	to[0] = from->rax, to[1] = from->rdx, to[2] = from->rcx, to[3] = from->rbx;
	to[4] = from->rsi, to[5] = from->rdi, to[6] = from->rbp, to[7] = from->rsp;
	to[8] = from->r8, to[9] = from->r9, to[10] = from->r10, to[11] = from->r11;
	to[12] = from->r12, to[13] = from->r13, to[14] = from->r14, to[15] = from->r15;
	to[DWARF_IP] = from->rip;

	top->head = *head;
	top->head.type = RECORD_STACK;
	scratch->window.head = *head;
	top->python_frames = top->native_frames = top->linux_frames = top->flags = 0;
	scratch->generation = context->generation;
	scratch->code_generation = mix(scratch->generation, context->codes_freed);
	scratch->python = context->python;
	scratch->hash = mix(scratch->generation, head->call);
	scratch->used = scratch->missed = 0;
}

VERIFIED_ALONE int walk_native(struct scratch *scratch, int vantage)
{
	if (!scratch)
		return 0;
	__u64 *registers = scratch->stack.top.registers;

	note_hijacks(scratch);
	scratch->window_start = 1; /* no page */
	if (vantage == AT_ENTRY)
		registers[DWARF_IP] = return_address(scratch, scratch->sp - 8);
	if (vantage == AT_TIMER)
		scratch->stack.top.flags |= STACK_INTERRUPTED;
	scratch->address = registers[DWARF_IP] - (vantage != AT_TIMER);
	for (int i = 0; i < MAX_NATIVE_FRAMES / STEPS_PER_CALL; i++)
		if (!native_steps(scratch))
			break;
	return 0;
}

static __always_inline void walk_stack(struct scratch *scratch, __u64 interpreters, enum vantage vantage)
{
	__u64 *registers = scratch->stack.top.registers;

	/* The probed function is named by its call, so the walk starts in its caller. */
	scratch->sp = registers[DWARF_SP] += vantage == AT_ENTRY ? 8 : 0;
	scratch->bp = registers[DWARF_BP];
	if (interpreters)
		walk_python(scratch, interpreters);
	walk_native(scratch, vantage);
}

/* Returns the id of the stack that was walked, having sent it if it is new, or 0. */
VERIFIED_ALONE __u64 send_stack(struct scratch *scratch)
{
	if (!scratch)
		return 0;
	struct stack_head *top = &scratch->stack.top;
	__u64 budget = top->head.call ? COPY_BUDGET : TIMER_COPY_BUDGET;
	bool copy = scratch->missed && bpf_ringbuf_query(&ring, BPF_RB_AVAIL_DATA) < budget;
	/* Stacks that agree up to a missing rule may differ beyond it. */
	__u64 id = (copy ? mix(mix(scratch->hash, top->head.time), top->head.tid) : scratch->hash) | 1;
	__u64 sp = top->registers[DWARF_SP];

	if (!copy && bpf_map_lookup_elem(&stacks, &id))
		return id;
	/* An interrupted function may have saved registers in the red zone. */
	if (copy && !send_memory(scratch, sp - 128, stack_end(sp)))
		top->flags |= STACK_COPIED;
	top->head.subject = id;
	if (bpf_ringbuf_output(&ring, &scratch->stack,
			       sizeof(*top) + bounded(scratch->used, STACK_WORDS - 1) * 8,
			       copy ? BPF_RB_FORCE_WAKEUP : BPF_RB_NO_WAKEUP))
		return 0;
	if (!copy) /* only now, so that no event can overtake its stack */
		bpf_map_update_elem(&stacks, &id, &(__u8){1}, BPF_ANY);
	return id;
}

/* The id of the stack at a probe, or 0 when nobody is profiling or it was lost. */
static __always_inline __u64 take_stack(struct context *context, struct head *head,
					struct pt_regs *regs, enum vantage vantage)
{
	if (!context->profiling)
		return 0;
	struct scratch *scratch = claim_scratch();
	__u64 id = 0;

	if (scratch) {
		begin_stack(scratch, context, head, regs);
		walk_stack(scratch, context->interpreters, vantage);
		id = send_stack(scratch);
		release_scratch(scratch);
	}
	if (!id)
		add(context->counters.lost_stacks, 1);
	return id;
}
