// The few built-in functions of OpenCL 1.2 that seeded.cl needs, with no device library. Oclgrind has its own.
#ifdef __AMDGCN__
#include "work_item.h"
#define get_local_id(axis) local_id(x)
#define get_group_id(axis) group_id(x)
#define barrier(flags) sync_group()
#define mem_fence(flags) __builtin_amdgcn_fence(__ATOMIC_SEQ_CST, "agent")
#define atomic_add(place, value) __atomic_fetch_add(place, value, __ATOMIC_RELAXED)
#define atomic_xchg(place, value) __atomic_exchange_n(place, value, __ATOMIC_RELAXED)
#define atomic_cmpxchg(place, old, value) __sync_val_compare_and_swap(place, old, value)
#endif
