// Lets one source be an OpenCL kernel, a HIP kernel, and a host program that gives the right answers.
//
// A test defines `body(t)` and reports values with the `put` macros. Every work-item must report the same
// number of them. host.c runs the body in a thread for each work-item.
typedef unsigned char u8;
typedef signed char i8;
typedef unsigned short u16;
typedef short i16;
typedef unsigned u32;
typedef int i32;
typedef unsigned long u64;
typedef long i64;
#ifdef __OPENCL_C_VERSION__
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
typedef half f16;
#else
typedef _Float16 f16;
#endif
typedef float f32;
typedef double f64;
#define VECTOR(type, count) typedef type type##x##count __attribute__((ext_vector_type(count)))

#define GROUPS 2
#define BLOCK 128
#define ITEMS (GROUPS * BLOCK)

// Edge cases and random values, and then floats between -8 and 8.
typedef struct {
  u64 u[4];
  f64 d[4];
  f32 f[4];
  f16 h[4];
  f32 small[2];
} Input;

#if defined(__HIP__)
#include "work_item.h"
#define GLOBAL
#define LOCAL
#define FUNCTION static __device__
#define SHARED __shared__
#define CONSTANT static __attribute__((constant)) const
#define VARIABLE __device__
#elif defined(__AMDGCN__)
#include "work_item.h"
#define GLOBAL __global
#define LOCAL __local
#define FUNCTION static
#define SHARED __local
#define CONSTANT __constant
#define VARIABLE __global
#else
#define HOST
#define GLOBAL
#define LOCAL
#define FUNCTION static
#define SHARED static
#define CONSTANT static const
#define VARIABLE
void sync_group(void);
#endif
#define CALLED FUNCTION __attribute__((noinline))

#define LDS_BYTES 8192

typedef struct {
  GLOBAL u64 *out;
  GLOBAL const Input *inputs;
  // Zeros at first: 64 KiB for all, and LDS_BYTES of junk for the workgroup.
  GLOBAL u8 *memory;
  LOCAL u8 *lds;
  u32 group, item, id;
} Test;

// The work-item's own input, and one that is the same for its whole workgroup.
#define own (t->inputs[t->id])
#define common(n) (t->inputs[(t->group * 97 + (n)) % ITEMS])

#ifdef HOST
void report(Test *t, int line, u64 value, u64 tolerance);
// An operation that the host lacks, and what it must give.
#define either(gpu, host) (host)
extern u32 wave_size;
#else
#define report(t, line, value, tolerance) (*t->out = (value), t->out += ITEMS)
#define either(gpu, host) (gpu)
#define wave_size LANES
#endif

#define BITS(to, from) \
  FUNCTION to from##_as_##to(from value) { union { from in; to out; } both = {value}; return both.out; }
BITS(u16, f16) BITS(u32, f32) BITS(u64, f64) BITS(f16, u16) BITS(f32, u32) BITS(f64, u64)

// All NaNs count as one. Otherwise neighbouring floats are neighbouring numbers, so tolerances are in ULP.
FUNCTION u64 ranked(u64 bits, u64 sign, u64 infinity) {
  u64 size = bits & ~sign;
  return size > infinity ? 1ul << 63 : bits & sign ? ~size : size;
}
#define put(...) report(t, __LINE__, (u64)(__VA_ARGS__), 0)
#define near_h(ulp, ...) report(t, __LINE__, ranked(f16_as_u16(__VA_ARGS__), 0x8000, 0x7c00), ulp)
#define near_f(ulp, ...) report(t, __LINE__, ranked(f32_as_u32(__VA_ARGS__), 1u << 31, 0x7f800000), ulp)
#define near_d(ulp, ...) report(t, __LINE__, ranked(f64_as_u64(__VA_ARGS__), 1ul << 63, 0x7fful << 52), ulp)
#define put_h(...) near_h(0, __VA_ARGS__)
#define put_f(...) near_f(0, __VA_ARGS__)
#define put_d(...) near_d(0, __VA_ARGS__)

#ifdef HOST
#define BODY void body(Test *t)
#else
#define BODY FUNCTION __attribute__((always_inline)) void body(Test *t)
BODY;

#ifdef __HIP__
extern "C" __global__
#else
__kernel
#endif
void test(GLOBAL u64 *out, GLOBAL const Input *__restrict inputs, GLOBAL u8 *memory) {
  SHARED u8 lds[LDS_BYTES] __attribute__((aligned(16)));
  u32 id = group_id(x) * BLOCK + local_id(x);
  Test t = {out + id, inputs, memory, lds, group_id(x), local_id(x), id};
  body(&t);
}
#endif
