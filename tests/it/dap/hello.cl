kernel void hello(void) { printf("hello %d\n", 42); }
