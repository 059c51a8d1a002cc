/* Reads the current thread's Python frames. */
#pragma once

#include "maps.h"

#define MAX_INTERPRETERS 8
#define MAX_PYTHON_THREADS 1024
#define MAX_TEXT_BYTES 4096
#define FRAMES_AHEAD_BYTES 3072
#define FIRST_SHIM_OWNER 3 /* frames owned by the interpreter or the C stack run no code */

/* These lie at the same place in every supported CPython. */
#define OBJECT_LENGTH 16
#define STRING_STATE 32

#define field(type, scratch, offset) (*(type *)&(scratch)->object[bounded(offset, 255)])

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
	__u64 self = current_task()->thread.fsbase;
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

static __always_inline int send_string(struct scratch *scratch, __u64 string)
{
	__u64 state = peek(string + STRING_STATE);
	__u64 size = peek(string + OBJECT_LENGTH) * (state >> 2 & 7);
	__u64 header = state >> 6 & 1 ? scratch->python.ascii_header : scratch->python.compact_header;

	return send_memory(scratch, string, string + header + (size < MAX_TEXT_BYTES ? size : MAX_TEXT_BYTES));
}

/* The id of a code object, whose names and line table are sent when it is first met. Reading the
 * object costs more than all the rest of a frame, so it is known by its address alone, and
 * on_code_freed sees to it that the next one at that address is met afresh. */
VERIFIED_ALONE __u64 identify_code(struct scratch *scratch, __u64 code)
{
	if (!scratch)
		return 0;
	struct python_layout *layout = &scratch->python;
	struct key key = {scratch->generation, code};
	__u64 *known = bpf_map_lookup_elem(&codes, &key);

	if (known)
		return *known;
	if (bpf_probe_read_user(scratch->object, bounded(layout->code_bytes, 255), (void *)code))
		return 0;
	__u64 id = mix(mix(scratch->code_generation, code), scratch->stack.top.head.time) | 1;
	__u64 name = field(__u64, scratch, layout->code_qualname);
	__u64 filename = field(__u64, scratch, layout->code_filename);
	__u64 lines = field(__u64, scratch, layout->code_lines);
	struct event *event = &scratch->code;

	event->head = scratch->stack.top.head;
	event->head.type = RECORD_CODE;
	event->values[0] = id, event->values[1] = name, event->values[2] = filename, event->values[3] = lines;
	event->values[4] = field(__u32, scratch, layout->code_first_line);
	if (send_string(scratch, name) || send_string(scratch, filename) ||
	    send_memory(scratch, lines, lines + layout->bytes_header + peek(lines + OBJECT_LENGTH)) ||
	    bpf_ringbuf_output(&ring, event, sizeof(*event), BPF_RB_NO_WAKEUP))
		return 0;
	bpf_map_update_elem(&codes, &key, &id, BPF_ANY);
	return id;
}

VERIFIED_ALONE int identify_frames(struct scratch *scratch, __u32 first)
{
	for (__u32 i = 0; i < STEPS_PER_CALL; i++) {
		if (!scratch || first + i >= scratch->stack.top.python_frames)
			return false;
		__u64 *words = &scratch->stack.words[bounded(2 * (first + i), STACK_WORDS - 1)];
		__u64 code = words[0];
		struct cached_code *cached = &scratch->codes[bounded(mix(0, code), CACHED_CODES - 1)];

		if (cached->address != code || cached->generation != scratch->code_generation || !cached->id)
			*cached = (struct cached_code){code, scratch->code_generation, identify_code(scratch, code)};
		words[0] = cached->id;
		scratch->hash = mix(scratch->hash, words[0] + (__u32)words[1]);
	}
	return true;
}

/* Brings a frame into the window. From 3.11 on its callers' frames lie just below it. */
VERIFIED_ALONE int read_frame(struct scratch *scratch, __u64 frame)
{
	if (!scratch)
		return -1;
	__u64 below = scratch->python.code_bytecode ? frame % PAGE : 0;

	if (below > FRAMES_AHEAD_BYTES)
		below = FRAMES_AHEAD_BYTES;
	__u64 size = bounded(below + scratch->python.frame_bytes, PAGE - 1);

	scratch->window_start = frame - below;
	scratch->window_end = scratch->window_start + size;
	return bpf_probe_read_user(scratch->window.bytes, size, (void *)scratch->window_start);
}

#define in_frame(type, offset) (*(type *)&scratch->window.bytes[bounded(at + (offset), PAGE - 1)])

/* Reads one frame, and says whether to go on. */
static __always_inline bool python_step(struct scratch *scratch)
{
	struct python_layout *layout = &scratch->python;
	__u64 frame = scratch->frame;

	if (!frame)
		return false;
	if ((frame < scratch->window_start || frame + layout->frame_bytes > scratch->window_end) &&
	    read_frame(scratch, frame))
		return false;
	__u64 at = frame - scratch->window_start;
	__u64 code = in_frame(__u64, layout->frame_code) & ~3ULL; /* 3.14 tags it */
	__u64 instruction = in_frame(__u64, layout->frame_instruction);
	__u8 entry = in_frame(__u8, layout->frame_entry);

	scratch->frame = in_frame(__u64, layout->frame_previous);
	if (layout->anchoring == ANCHOR_SHIM && entry >= FIRST_SHIM_OWNER) {
		anchor(scratch, frame);
		return true;
	}
	if (layout->code_bytecode)
		instruction -= code + layout->code_bytecode;

	__u64 *words = &scratch->stack.words[bounded(scratch->used, STACK_WORDS - 1)];
	words[0] = code; /* until identify_frames puts its id here */
	words[1] = (__u32)instruction;
	scratch->used += 2;
	scratch->stack.top.python_frames++;

	if (layout->anchoring == ANCHOR_CFRAME || (layout->anchoring == ANCHOR_CFRAME_ENTRY && entry)) {
		anchor(scratch, scratch->cframe);
		if (scratch->frame)
			scratch->cframe = peek(scratch->cframe + layout->cframe_previous);
	}
	return true;
}

VERIFIED_ALONE int python_steps(struct scratch *scratch)
{
	for (int i = 0; i < STEPS_PER_CALL; i++)
		if (!scratch || !python_step(scratch))
			return false;
	return true;
}

VERIFIED_ALONE int walk_python(struct scratch *scratch, __u64 interpreters)
{
	if (!scratch || !find_thread_state(scratch, interpreters))
		return 0;
	scratch->window_start = scratch->window_end = 0;
	for (int i = 0; i < MAX_PYTHON_FRAMES / STEPS_PER_CALL; i++)
		if (!python_steps(scratch))
			break;
	if (scratch->frame)
		scratch->stack.top.flags |= STACK_PYTHON_CUT;
	for (__u32 first = 0; first < MAX_PYTHON_FRAMES; first += STEPS_PER_CALL)
		if (!identify_frames(scratch, first))
			break;
	return 0;
}
