/* The few fields of the Linux kernel that the programs read. libbpf finds their real offsets
 * in the running kernel's BTF, so neither building nor loading needs kernel headers. */
#pragma once

#include <linux/types.h>

#define RELOCATED __attribute__((preserve_access_index))

struct ns_common {
	unsigned int inum;
} RELOCATED;

struct pid_namespace {
	struct ns_common ns;
} RELOCATED;

struct upid {
	int nr;
	struct pid_namespace *ns;
} RELOCATED;

struct pid {
	unsigned int level;
	struct upid numbers[1];
} RELOCATED;

struct mm_struct {
	unsigned long start_stack;
} RELOCATED;

struct thread_struct {
	unsigned long fsbase;
} RELOCATED;

struct return_instance {
	unsigned long stack;
	unsigned long orig_ret_vaddr;
	struct return_instance *next;
} RELOCATED;

struct uprobe_task {
	struct return_instance *return_instances;
} RELOCATED;

typedef struct {
	unsigned long sig[1];
} RELOCATED sigset_t;

struct task_struct {
	unsigned int ptrace;
	struct mm_struct *mm;
	struct task_struct *group_leader;
	struct pid *thread_pid;
	__u64 self_exec_id;
	sigset_t blocked;
	struct uprobe_task *utask;
	struct thread_struct thread;
} RELOCATED;
