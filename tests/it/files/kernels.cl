#include "work_item.h"

kernel void fill(global char *out) { out[0] = 'o', out[1] = 'k', out[2] = '!', out[3] = '\n'; }

kernel void two(global char *first, global char *second) { first[0] = '1', second[0] = '2'; }

kernel void stray(global int *out) { out[1 << 20] = 1; }
