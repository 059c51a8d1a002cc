/* Reads the current thread's Python frames. */
#pragma once

#include "maps.h"

#define MAX_INTERPRETERS 8
#define MAX_PYTHON_THREADS 1024
#define MAX_TEXT_BYTES 4096
#define FIRST_SHIM_OWNER 3 /* frames owned by the interpreter or the C stack run no code */

/* These lie at the same place in every supported CPython. */
#define OBJECT_LENGTH 16
#define STRING_HASH 24
#define STRING_STATE 32

#define field(type, scratch, offset) (*(type *)&(scratch)->object[bounded(offset, 255)])

static __always_inline long read_object(struct scratch *scratch, __u64 address, __u64 size)
{
	return bpf_probe_read_user(scratch->object, bounded(size, 255), (void *)address);
}

/* Starts the walk at a thread state, if it belongs to this thread and is running code. */
VERIFIED_ALONE int enter_thread_state(struct scratch *scratch, __u64 state, __u64 self)
{
	if (!scratch || peek(state + scratch->python.thread_id) != self)
		return false;
	struct python_layout *layout = &scratch->python;

	scratch->cframe = layout->thread_cframe ? peek(state + layout->thread_cframe) : 0;
	scratch->frame = layout->thread_frame ? peek(state + layout->thread_frame)
					      : peek(scratch->cframe + layout->cframe_frame);
	return scratch->frame != 0;
}

VERIFIED_ALONE __u64 search_interpreter(struct scratch *scratch, __u64 interpreter, __u64 self)
{
	if (!scratch)
		return 0;
	__u64 state = peek(interpreter + scratch->python.interpreter_threads);

	for (int i = 0; i < MAX_PYTHON_THREADS && state; i++) {
		if (enter_thread_state(scratch, state, self))
			return state;
		state = peek(state + scratch->python.thread_next);
	}
	return 0;
}

/* The thread has usually released the GIL, so its state is found by its pthread_t, which on
 * x86-64 is the FS base. */
VERIFIED_ALONE int find_thread_state(struct scratch *scratch, __u64 interpreters)
{
	if (!scratch)
		return false;
	struct task_struct *task = current_task();
	__u64 self = BPF_CORE_READ(task, thread.fsbase);
	struct key key = {scratch->stack.top.head.serial, scratch->stack.top.head.tid};
	__u64 *known = bpf_map_lookup_elem(&thread_states, &key);

	if (known && enter_thread_state(scratch, *known, self))
		return true;
	__u64 interpreter = peek(interpreters);
	for (int i = 0; i < MAX_INTERPRETERS && interpreter; i++) {
		__u64 state = search_interpreter(scratch, interpreter, self);

		if (state) {
			bpf_map_update_elem(&thread_states, &key, &state, BPF_ANY);
			return true;
		}
		interpreter = peek(interpreter + scratch->python.interpreter_next);
	}
	return false;
}

/* Ties the last frame read to the native frame whose stack holds `address`. */
static __always_inline void anchor(struct scratch *scratch, __u64 address)
{
	__u64 *word = &scratch->stack.words[bounded(scratch->used - 1, STACK_WORDS - 1)];
	__u64 distance = address - scratch->sp;

	if (scratch->used && !(*word >> 32) && distance < 0xffffffff)
		*word |= (distance + 1) << 32;
}

/* A freed code object's address is soon reused, often with its strings at the same addresses
 * too, so its id also takes in something of their text. */
static __always_inline __u64 identify_code(struct scratch *scratch, __u64 code)
{
	struct python_layout *layout = &scratch->python;
	__u64 filename = field(__u64, scratch, layout->code_filename);

	if (filename != scratch->filename) {
		__u64 end = filename + layout->ascii_header + peek(filename + OBJECT_LENGTH);

		scratch->filename = filename;
		scratch->filename_tail = peek(end - sizeof(__u64));
	}
	__u64 id = mix(scratch->generation, code);
	id = mix(id, scratch->filename_tail);
	id = mix(id, peek(field(__u64, scratch, layout->code_name) + STRING_HASH));
	id = mix(id, field(__u64, scratch, layout->code_qualname));
	id = mix(id, field(__u64, scratch, layout->code_lines));
	return mix(id, field(__u32, scratch, layout->code_first_line));
}

/* Reads one frame, and says whether to go on. */
VERIFIED_ALONE int python_step(struct scratch *scratch)
{
	if (!scratch || !scratch->frame)
		return false;
	struct python_layout *layout = &scratch->python;
	__u64 frame = scratch->frame;

	if (read_object(scratch, frame, layout->frame_bytes))
		return false;
	__u64 previous = field(__u64, scratch, layout->frame_previous);
	__u64 code = field(__u64, scratch, layout->frame_code) & ~3ULL; /* 3.14 tags it */
	__u64 instruction = field(__u64, scratch, layout->frame_instruction);
	__u8 entry = field(__u8, scratch, layout->frame_entry);

	if (layout->anchoring == ANCHOR_SHIM && entry >= FIRST_SHIM_OWNER) {
		anchor(scratch, frame);
		scratch->frame = previous;
		return true;
	}
	if (read_object(scratch, code, layout->code_bytes))
		return false;
	if (layout->code_bytecode)
		instruction -= code + layout->code_bytecode;

	__u64 *words = &scratch->stack.words[bounded(scratch->used, STACK_WORDS - 1)];
	words[0] = identify_code(scratch, code);
	words[1] = code;
	words[2] = (__u32)instruction;
	scratch->hash = mix(mix(scratch->hash, words[0]), words[2]);
	scratch->used += 3;
	scratch->stack.top.python_frames++;
	scratch->frame = previous;

	if (layout->anchoring == ANCHOR_CFRAME || (layout->anchoring == ANCHOR_CFRAME_ENTRY && entry)) {
		anchor(scratch, scratch->cframe);
		scratch->cframe = peek(scratch->cframe + layout->cframe_previous);
	}
	return true;
}

VERIFIED_ALONE int walk_python(struct scratch *scratch, __u64 interpreters)
{
	if (!scratch || !find_thread_state(scratch, interpreters))
		return 0;
	scratch->filename = 0;
	for (int i = 0; i < MAX_PYTHON_FRAMES; i++)
		if (!python_step(scratch))
			break;
	if (scratch->frame)
		scratch->stack.top.flags |= STACK_PYTHON_CUT;
	return 0;
}

VERIFIED_ALONE int send_string(struct scratch *scratch, __u64 string)
{
	if (!scratch)
		return -1;
	__u64 state = peek(string + STRING_STATE);
	__u64 size = peek(string + OBJECT_LENGTH) * (state >> 2 & 7);
	__u64 header = state >> 6 & 1 ? scratch->python.ascii_header : scratch->python.compact_header;

	return send_memory(scratch, string, string + header + (size < MAX_TEXT_BYTES ? size : MAX_TEXT_BYTES));
}

/* Sends the names and line table of the code in a frame that was read, once. */
VERIFIED_ALONE int send_code(struct scratch *scratch, __u32 frame)
{
	if (!scratch)
		return -1;
	struct python_layout *layout = &scratch->python;
	__u64 *words = &scratch->stack.words[bounded(frame * 3, STACK_WORDS - 1)];
	__u64 id = words[0];

	if (bpf_map_lookup_elem(&sent, &id) || read_object(scratch, words[1], layout->code_bytes))
		return 0;
	__u64 name = field(__u64, scratch, layout->code_qualname);
	__u64 filename = field(__u64, scratch, layout->code_filename);
	__u64 lines = field(__u64, scratch, layout->code_lines);
	struct event event = {
		.head = scratch->stack.top.head,
		.values = {id, name, filename, lines, field(__u32, scratch, layout->code_first_line)},
	};

	event.head.type = RECORD_CODE;
	if (send_string(scratch, name) || send_string(scratch, filename) ||
	    send_memory(scratch, lines, lines + layout->bytes_header + peek(lines + OBJECT_LENGTH)) ||
	    bpf_ringbuf_output(&ring, &event, sizeof(event), BPF_RB_NO_WAKEUP))
		return -1;
	mark_sent(id);
	return 0;
}

VERIFIED_ALONE int send_codes(struct scratch *scratch)
{
	for (__u32 i = 0; scratch && i < MAX_PYTHON_FRAMES; i++) {
		if (i >= bounded(scratch->stack.top.python_frames, 0xffff))
			break;
		if (send_code(scratch, i))
			return -1;
	}
	return 0;
}
