// Functions that take and return every kind of value.
#include "work_item.h"

#define FUNCTION __device__ __attribute__((noinline))

struct Floats { float x, y; };
struct Mixed { short small; double wide; };
struct Five { int a, b, c, d, e; };
typedef float Quad __attribute__((ext_vector_type(4)));

struct Fragment {
  int *cells;
  FUNCTION int &operator[](int index) { return cells[index]; }
};

FUNCTION Floats floats(int t) { return {t + 0.25f, t + 10.25f}; }
FUNCTION Mixed mixed(int t) { return {short(-t), t + 0.5}; }
FUNCTION Five five(int t) { return {t, t + 1, t + 2, t + 3, t + 4}; }
FUNCTION Quad quad(int t) { return (Quad){1, 2, 3, 4} * (float)t; }
FUNCTION double total(char a, float b, Mixed c, Five d, long &e) { return a + b + c.small + c.wide + d.e + e; }
FUNCTION int own_lane() { return local_id(x); }
FUNCTION void bump(int *place) { *place += 100; }
FUNCTION void wait_for_all() { sync_group(); }

FUNCTION int clip(int x) {
  int y = x + 1000;
  if (x > 20)
    y += floats(x).x; // @inside
  return y;
}

extern "C" __global__ void passing(int *out, int n) {
  int t = local_id(x);
  int cells[2] = {t, 2 * t};
  Fragment fragment = {cells};
  Floats f = floats(t);
  Mixed m = mixed(t);
  Five v = five(t);
  Quad q = quad(t);
  long wide = 7;
  int a = 0; // @ready
  if (t >= 16)
    a = clip(t);
  else
    a = own_lane() + total(1, f.x, m, v, wide); // @else
  out[t] = a; // @join
  bump(&fragment[1]);
  wait_for_all();
}
