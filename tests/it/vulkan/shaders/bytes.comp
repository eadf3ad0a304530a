#version 450
#extension GL_GOOGLE_include_directive : require
#extension GL_EXT_shader_8bit_storage : require
#include "bindings.glsl"
// Reads up to the buffer's last byte. A current RADV joins the three loads into one that goes past it.

layout(binding = 0) readonly buffer Bytes { uint8_t bytes[]; };

void main() {
    uint item = gl_GlobalInvocationID.x, first = 256 + 3 * item;
    outputs[item] = uint(bytes[first]) + uint(bytes[first + 1]) + uint(bytes[first + 2]);
}
