#version 450
// The slope between each height and the next.
layout(local_size_x = 64) in;
layout(binding = 0) readonly buffer Heights { int heights[]; };
layout(binding = 1) writeonly buffer Slopes { int slopes[]; };
layout(push_constant) uniform Arguments { layout(offset = 8) uint count; };

void main() {
    uint i = gl_GlobalInvocationID.x;
    if (i < count) {
        int rise = heights[i + 1] - heights[i];
        slopes[i] = rise;
    }
}
