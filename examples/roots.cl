kernel void roots(global float *out) {
  size_t i = get_global_id(0);
  out[i] = sqrt((float)i);
}
