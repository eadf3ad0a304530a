global volatile int scale;
global int *global result;

__attribute__((constructor(200))) void second(void) { scale *= 3; }
__attribute__((constructor(101))) void first(void) { scale = 7; }
__attribute__((destructor)) void last(void) { result[1] = result[0] + 1; }

kernel void scaled(global int *out) {
  out[0] = 2 * scale;
  result = out;
}
