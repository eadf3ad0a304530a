#version 450
#extension GL_GOOGLE_include_directive : require
#include "bindings.glsl"
// A private array that needs scratch. With an argument, item 130 never leaves the inner loop.

void main() {
    uint item = gl_GlobalInvocationID.x, stride = argument != 0 && item == 130 ? 0 : 1;
    uint sorted[LENGTH];
    for (uint count = 0; count < inputs[1] / 7 * 8; count++) {
        uint value = inputs[(item + count * 37) % 256], slot = count;
        while (slot > 0 && sorted[slot - 1] > value) { // INNER
            sorted[slot] = sorted[slot - 1];
            slot -= stride;
        }
        sorted[slot] = value;
    }
    outputs[item] = sorted[item % 8];
}
