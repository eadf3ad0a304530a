// Every width of load and store, and atomics, in global memory, in LDS and through generic pointers.
#include "harness.h"

VECTOR(u16, 2);
VECTOR(u32, 2);
VECTOR(u32, 3);
VECTOR(u32, 4);
VARIABLE u32 initialised[4] = {3, 1, 4, 1};

// Each work-item fills 32 bytes, and reads those of another.
#define WIDTHS(SPACE, base) { \
  SPACE u8 *mine = base + 32 * t->item, *theirs = base + 32 * ((t->item * 5 + 3) % BLOCK); \
  u32 a = own.u[0], b = own.u[1]; \
  *(SPACE u32x4 *)mine = (u32x4){a, b, a * b, a ^ b}; \
  ((SPACE u64 *)mine)[2] = own.u[2]; \
  ((SPACE u32 *)mine)[6] = ~a; ((SPACE u16 *)mine)[14] = a >> 16; mine[30] = b >> 16; mine[31] = b; \
  sync_group(); \
  put(theirs[a % 32]); put(((SPACE i8 *)theirs)[b % 32]); \
  put(((SPACE u16 *)theirs)[a % 16]); put(((SPACE i16 *)theirs)[b % 16]); \
  put(((SPACE u32 *)theirs)[1] + ((SPACE u32 *)theirs)[6]); put(((SPACE u64 *)theirs)[0] ^ ((SPACE u64 *)theirs)[3]); \
  put(((SPACE u32 *)base)[t->item] - ((SPACE u32 *)base)[t->item + 640]); put(((SPACE u32 *)base)[t->item / 16 * 3]); \
  u32x3 three = *(SPACE u32x3 *)(theirs + 16); u32x4 four = *(SPACE u32x4 *)theirs; \
  put(three.x + three.y * three.z); put(four.x ^ four.y + four.z * four.w); \
  u16x2 halves = {((SPACE u16 *)theirs)[b % 16], (u16)((SPACE i8 *)theirs)[a % 32]}; \
  put(__builtin_bit_cast(u32, (u16x2)(halves + (u16x2)1))); \
  u64 unaligned; __builtin_memcpy(&unaligned, theirs + a % 24, 8); put(unaligned); \
  sync_group(); \
}

#define RELAXED __ATOMIC_RELAXED
// First on a place of the work-item's own, to see what each returns; then on one that the workgroup shares.
#define ATOMICS(T, SPACE, base) { \
  SPACE T *mine = (SPACE T *)(base) + 16 + t->item, *all = (SPACE T *)(base); \
  T a = own.u[0], b = own.u[1], c = own.u[2], expected = t->item % 2 ? b : c; \
  __atomic_store_n(mine, a, RELAXED); \
  if (t->item < 16) all[t->item] = 0; \
  put(__atomic_fetch_add(mine, b, RELAXED)); put(__atomic_fetch_sub(mine, c, RELAXED)); \
  put(__atomic_fetch_min(mine, a, RELAXED)); put(__atomic_fetch_max(mine, c, RELAXED)); \
  put(__atomic_fetch_or(mine, b, RELAXED)); put(__atomic_fetch_and(mine, a, RELAXED)); \
  put(__atomic_fetch_xor(mine, c, RELAXED)); put(__atomic_fetch_nand(mine, a, RELAXED)); \
  put(__atomic_exchange_n(mine, b, __ATOMIC_SEQ_CST)); \
  put(__atomic_compare_exchange_n(mine, &expected, a, 0, RELAXED, RELAXED)); put(__atomic_load_n(mine, RELAXED)); \
  sync_group(); \
  __atomic_fetch_add(all + 8 + a % 4, b, RELAXED); __atomic_fetch_add(all, a, RELAXED); \
  __atomic_fetch_max(all + 1, a, RELAXED); __atomic_fetch_xor(all + 2, b, RELAXED); \
  T ticket = __atomic_fetch_add(all + 3, 1, RELAXED); __atomic_fetch_add(all + 4, ticket * ticket, RELAXED); \
  sync_group(); \
  put(all[t->item % 16]); \
  sync_group(); \
}

// Whole numbers, so that the order of the additions does not matter.
#define FLOAT_ATOMICS(T, SPACE, base) { \
  SPACE T *all = (SPACE T *)(base); \
  if (t->item < 4) all[t->item] = 0.5; \
  sync_group(); \
  __atomic_fetch_add(all + t->item % 2, (T)(i8)own.u[0], RELAXED); \
  __atomic_fetch_max(all + 2, (T)own.small[0], RELAXED); __atomic_fetch_min(all + 3, (T)own.small[0], RELAXED); \
  sync_group(); \
  put_d(all[t->item % 4]); \
  sync_group(); \
}

#define EVERYTHING(SPACE, base) \
  WIDTHS(SPACE, base) ATOMICS(u32, SPACE, base) ATOMICS(i32, SPACE, base) ATOMICS(u64, SPACE, base) \
  ATOMICS(i64, SPACE, base) FLOAT_ATOMICS(f32, SPACE, base) FLOAT_ATOMICS(f64, SPACE, base)

CALLED void through_generic(Test *t, u8 *base) { EVERYTHING(, base) }

CALLED u64 exchange(u64 *place, u64 value) {
  u64 old = *place;
  *place = value;
  return old;
}

BODY {
  // Off by a little, so that some accesses cross from one page to the next.
  GLOBAL u8 *ours = t->memory + 16384 * t->group + 48;
  EVERYTHING(GLOBAL, ours)
  EVERYTHING(LOCAL, t->lds)
  through_generic(t, t->group ? (u8 *)ours : (u8 *)t->lds);

  // One instruction whose lanes reach all three segments.
  u64 stacked = 0, *places[] = {&stacked, (u64 *)ours + t->item, (u64 *)t->lds + t->item};
  *places[t->item % 3] = own.u[0];
  put(exchange(places[t->item % 3], own.u[1]));
  put(*places[t->item % 3] + stacked);
  put(initialised[t->item % 4]);

  LOCAL u32 *counter = (LOCAL u32 *)t->lds + 1024 + t->item;
  u32 old = *counter = own.u[0] % 4, limit = own.u[1] % 4;
  put(either((__builtin_amdgcn_atomic_inc32(counter, limit, RELAXED, "workgroup"), *counter), old >= limit ? 0 : old + 1));
  *counter = old;
  put(either((__builtin_amdgcn_atomic_dec32(counter, limit, RELAXED, "workgroup"), *counter),
             old == 0 || old > limit ? limit : old - 1));
}
