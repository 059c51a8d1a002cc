/* Gives each kernel handle an id, and user space what it needs to name that id. */
#pragma once

#include "maps.h"

#define MAX_HANDLE_WORDS 32
#define MAX_CREATED_KERNELS 2048

static __always_inline void list_kernel(struct context *context, __u64 handle, __u64 id)
{
	struct kernel_totals nothing = {};
	struct key key = {context->serial, id};

	bpf_map_update_elem(&kernels, &key, &nothing, BPF_NOEXIST);
	key.value = handle;
	bpf_map_update_elem(&handles, &key, &id, BPF_ANY);
}

static __always_inline void forget_handle(struct context *context, __u64 handle)
{
	struct key key = {context->serial, handle};

	bpf_map_delete_elem(&handles, &key);
}

static __always_inline long read_text(struct scratch *scratch, __u64 address)
{
	return bpf_probe_read_user_str(scratch->window.bytes, PAGE, (void *)address) - 1;
}

VERIFIED_ALONE __u64 hash_text(struct scratch *scratch, __u64 size)
{
	__u64 hash = size;

	if (!scratch)
		return 0;
	*(__u64 *)&scratch->window.bytes[bounded(size, PAGE - 1)] = 0;
	for (__u64 at = 0; at < PAGE && at < bounded(size, PAGE - 1); at += 8)
		hash = mix(hash, *(__u64 *)&scratch->window.bytes[at]);
	return hash | 1;
}

/* Kernels of one name share an id, however often the program creates them. */
VERIFIED_ALONE int name_kernel(struct context *context, struct head *head, __u64 handle, __u64 name)
{
	if (!context || !head)
		return 0;
	forget_handle(context, handle);
	struct scratch *scratch = claim_scratch();
	if (!scratch)
		return 0;
	long size = read_text(scratch, name);

	if (size > 0) {
		struct key key = {context->serial, hash_text(scratch, size)};

		scratch->window.head = *head;
		if (bpf_map_lookup_elem(&kernels, &key) ||
		    !send_window(scratch, RECORD_KERNEL_NAME, key.value, size, 0))
			list_kernel(context, handle, key.value);
		else
			add(context->counters.lost_ring, 1);
	}
	release_scratch(scratch);
	return 0;
}

VERIFIED_ALONE int clone_kernel(struct context *context, __u64 clone, __u64 original)
{
	if (!context)
		return 0;
	struct key key = {context->serial, original};
	__u64 *id = bpf_map_lookup_elem(&handles, &key);

	if (id)
		list_kernel(context, clone, *id);
	else
		forget_handle(context, clone);
	return 0;
}

/* New handles may lie where released kernels did, and must not inherit their names. */
VERIFIED_ALONE int forget_handles(struct context *context, __u64 array, __u64 count)
{
	for (__u64 i = 0; context && i < MAX_CREATED_KERNELS && i < bounded(count, 0xffffffff); i++)
		forget_handle(context, peek(array + i * 8));
	return 0;
}

VERIFIED_ALONE int send_guess(struct scratch *scratch, __u64 id, __u64 address)
{
	long size = scratch ? read_text(scratch, address) : 0;

	return scratch && size > 0 ? send_window(scratch, RECORD_KERNEL_GUESS, id, size, 0) : 0;
}

/* The id of a launched kernel. For one whose creation was not seen, this sends each text that
 * the handle's first `reach` words point at, and user space picks the name among them. */
VERIFIED_ALONE __u64 identify_kernel(struct context *context, struct head *head, __u64 handle,
				     __u32 reach)
{
	if (!context || !head)
		return 0;
	struct key key = {context->serial, handle};
	__u64 *known = bpf_map_lookup_elem(&handles, &key);

	if (known)
		return *known;
	struct scratch *scratch = claim_scratch();
	if (!scratch)
		return 0;
	__u64 id = mix(handle, head->time) | 1;
	int failed = 0;

	scratch->window.head = *head;
	for (__u32 i = 0; i < MAX_HANDLE_WORDS && i < reach && !failed; i++)
		failed = send_guess(scratch, id, peek(handle + i * 8));
	release_scratch(scratch);
	if (failed)
		return 0;
	list_kernel(context, handle, id);
	return id;
}
