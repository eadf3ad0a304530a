#version 450
// Arithmetic, loads and a store in each of many rounds.
layout(local_size_x = 256) in;
layout(binding = 0) readonly buffer Input { float inputs[]; };
layout(binding = 1) buffer Output { float outputs[]; };
layout(push_constant) uniform Arguments { layout(offset = 8) uint rounds; };

void main() {
    uint item = gl_GlobalInvocationID.x;
    for (uint round = 0; round < rounds; round++)
        outputs[item] = outputs[item] * 0.5 + inputs[(item + round) % 4096] * float(round ^ item);
}
