// long SHADER.spv: prints the seconds that one long dispatch takes.

#include <time.h>

#include "compute.h"

int main(int count, char **arguments) {
    start(false);
    VkCommandBuffer commands = begin(0, VK_COMMAND_BUFFER_LEVEL_PRIMARY);
    bind(commands, make_pipeline(arguments[count - 1]), make_buffer("in", 4 * 4096), make_buffer("out", 4 * 4096), 20000);
    vkCmdDispatch(commands, 16, 1, 1);
    struct timespec before, after;
    clock_gettime(CLOCK_MONOTONIC, &before);
    submit(0, commands);
    TRY(vkDeviceWaitIdle(device));
    clock_gettime(CLOCK_MONOTONIC, &after);
    printf("%f\n", after.tv_sec - before.tv_sec + (after.tv_nsec - before.tv_nsec) / 1e9);
}
