/* What the BPF programs and user space share. gpufs/capture/abi.py mirrors this file, and a
 * test compares the two field by field. */
#pragma once

#include <linux/types.h>

#define MAX_CONTEXTS 4096
#define MAX_CALLS 1024
#define MAX_NATIVE_FRAMES 512
#define MAX_PYTHON_FRAMES 512
#define MAX_LINUX_FRAMES 64
#define MAX_HIJACKS 4
#define REGISTERS 17 /* in DWARF's order, the instruction pointer last */

enum call_kind {
	CALL_LAUNCH = 1,
	CALL_COPY,
	CALL_COMMAND,
	CALL_WAIT,
	CALL_ALLOC,
	CALL_RETAIN,
	CALL_FREE,
	CALL_NAME_KERNEL,
	CALL_CLONE_KERNEL,
	CALL_CREATE_KERNELS,
	CALL_COMMAND_MADE,
	CALL_COMMAND_STARTED,
	CALL_COMMAND_ENDED,
	CALL_OPEN,
	CALL_QUEUE_FREES,
};

enum direction { TO_DEVICE, TO_HOST, ON_DEVICE, UNKNOWN_DIRECTION, DIRECTIONS };

/* Where a value is: in an argument, or at an offset from the pointer in one. */
union operand {
	struct {
		__u8 argument; /* counted from 1; 0 means that the call has no such value */
		__u8 width;
		__u8 indirect;
		__u8 offset;
	};
	__u32 packed;
};

struct call {
	__u8 kind;
	__u8 direction;
	__u8 returns; /* it has a return probe */
	__u8 reach;   /* how many of a handle's first words may be searched */
	union operand handle;
	union operand size[3]; /* multiplied together */
	union operand count;
	union operand grid[3];
	union operand block[3];
	union operand flag;
	__u32 flag_mask;
};

/* How a Python frame is tied to the native frame of the interpreter that runs it. */
enum anchoring { ANCHOR_NONE, ANCHOR_CFRAME, ANCHOR_CFRAME_ENTRY, ANCHOR_SHIM };

struct python_layout {
	__u16 anchoring;
	__u16 interpreter_next, interpreter_threads;
	__u16 thread_next, thread_id, thread_frame, thread_cframe;
	__u16 cframe_frame, cframe_previous;
	__u16 frame_previous, frame_code, frame_instruction, frame_entry, frame_bytes;
	__u16 code_name, code_qualname, code_filename, code_lines, code_first_line;
	__u16 code_bytecode, code_bytes;
	__u16 ascii_header, compact_header, bytes_header;
};

struct counters {
	__u64 opened_first; /* it was seen to open a device before it was seen to use one */
	__u64 launches;
	__u64 device_ns;
	__u64 busy_ns;
	__u64 busy_since;
	__u64 running;
	__u64 strangers; /* commands that started with no record of the call that queued them */
	__u64 summed;
	__u64 sync_calls;
	__u64 sync_wait_ns;
	__u64 alloc_calls;
	__u64 alloc_bytes;
	__u64 free_calls;
	__u64 live_bytes;
	__u64 unsized_allocations; /* live ones whose size the call does not give */
	__u64 copy_calls;
	__u64 unsized_copies;
	__u64 copy_bytes[DIRECTIONS];
	__u64 lost_ring;        /* the ring buffer was full */
	__u64 lost_stacks;      /* the event was kept without its stack */
	__u64 lost_allocations; /* the table of allocations was full */
	__u64 lost_tables;      /* another table was full */
};

struct context {
	__u32 serial; /* never reused, unlike the slot and the PID; 0 in a free slot */
	__u32 pid;
	__u32 profiling;
	__u32 timed;        /* its driver tells when commands start and end */
	__u64 generation;   /* changes whenever remembered stacks and rules may be stale */
	__u64 exec_id;      /* the kernel's count of execs when first seen, plus one */
	__u64 codes_freed;  /* Python code objects; each may make a remembered address stale */
	__u64 interpreters; /* where CPython keeps its list of them, or 0 */
	struct python_layout python;
	struct counters counters;
};

struct key {
	__u64 serial;
	__u64 value;
};

enum rule_kind { RULE_SP = 1, RULE_BP, RULE_ROOT, RULE_DEAD_END };

struct rule {
	__s32 cfa_offset;
	__s16 bp_offset; /* from the CFA; 0 when the frame leaves RBP alone */
	__u16 kind;
};

struct kernel_totals {
	__u64 launches;
	__u64 device_ns;
	__u64 grid[3];
	__u64 block[3];
};

struct allocation {
	__u64 bytes;
	__u64 references;
	__u64 call;
};

/* Work handed to a device, from the call that queued it until it ends. */
struct command {
	__u64 queued;
	__u64 started;
	__u64 stack;
	__u64 kernel;
	__u64 work;
	__u64 call; /* 0 when no probed call made it */
};

/* A call that has not returned yet. */
struct pending {
	__u64 since;
	__u64 stack;
	__u64 handle;
	__u64 bytes;
	__u32 tid;
	__u16 call;
	__u16 flagged;
};

enum record_type {
	RECORD_LAUNCH = 1,     /* kernel, grid[3], block[3] */
	RECORD_COPY,           /* bytes */
	RECORD_ALLOC,          /* bytes, handle */
	RECORD_FREE,           /* bytes, handle */
	RECORD_WAIT,           /* duration */
	RECORD_RUN,            /* duration, kernel, work, queued */
	RECORD_HOST_SAMPLE,    /* period, address, commands running */
	RECORD_DEVICE_SAMPLE,  /* the same */
	RECORD_CODE,           /* id, qualname, filename, lines, first line */
	RECORD_MEMORY,         /* `subject` is the address, and the bytes follow */
	RECORD_KERNEL_NAME,    /* `subject` is the kernel, and the text follows */
	RECORD_KERNEL_GUESS,   /* the same, for text that a handle points at */
	RECORD_STACK,
};

#define UNKNOWN_SIZE (~0ULL)

struct head {
	__u16 type;
	__u16 call;
	__u32 serial;
	__u32 tid;
	__u32 spare;
	__u64 time;
	__u64 subject; /* a stack's id, unless the type says otherwise */
};

struct event {
	struct head head;
	__u64 values[7];
};

/* Events that came faster than user space could read them. */
struct sum_key {
	__u64 serial;
	__u64 stack;
	__u64 kernel;
	__u32 type;
	__u32 call;
};

struct sum {
	__u64 count;
	__u64 amount; /* bytes or nanoseconds */
};

enum stack_flags {
	STACK_WHOLE = 1,       /* BPF reached the thread's first frame */
	STACK_COPIED = 2,      /* a rule was missing, and the stack's memory went before */
	STACK_PYTHON_CUT = 4,  /* there are more Python frames than were read */
	STACK_INTERRUPTED = 8, /* the first address is no return address */
};

/* Followed by words: two for each Python frame (code id, and the instruction with the
 * anchor's distance from the stack pointer above it), two for each native frame
 * (address, CFA) and one for each Linux frame. All are leaf first. */
struct stack_head {
	struct head head;
	__u16 python_frames;
	__u16 native_frames;
	__u16 linux_frames;
	__u16 flags;
	__u64 registers[REGISTERS];
	__u64 hijacked_slots[MAX_HIJACKS]; /* return addresses that return probes replaced */
	__u64 hijacked_addresses[MAX_HIJACKS];
};
