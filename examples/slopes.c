// Prints the steepest slope of a road that climbs by 3 at each step.

#include "compute.h"

int main(void) {
    enum { COUNT = 100 };
    start(false);
    Buffer heights = make_buffer("heights", 4 * COUNT), slopes = make_buffer("slopes", 4 * COUNT);
    for (int i = 0; i < COUNT; i++) heights.words[i] = 3 * i;

    VkCommandBuffer commands = begin(0, VK_COMMAND_BUFFER_LEVEL_PRIMARY);
    bind(commands, make_pipeline("slopes.spv"), heights, slopes, COUNT);
    vkCmdDispatch(commands, (COUNT + 63) / 64, 1, 1);
    submit(0, commands);
    TRY(vkDeviceWaitIdle(device));

    int steepest = 0;
    for (int i = 0; i < COUNT; i++)
        if (abs((int)slopes.words[i]) > steepest) steepest = abs((int)slopes.words[i]);
    printf("steepest: %d\n", steepest);
}
