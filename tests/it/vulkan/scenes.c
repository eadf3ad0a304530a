// scenes SCENE...: plays each on both queues, and prints "ok" if every result is right. The shaders are in the
// working directory.

#include <poll.h>
#include <unistd.h>

#include "compute.h"

#define EXPECT(condition) ((condition) || (printf("line %d: not %s\n", __LINE__, #condition), exit(1), 0))
#define EACH(i, count) for (uint32_t i = 0; i < (count); i++)

enum { ITEMS = 256, GROUPS = ITEMS / 128 };

static int queue;
static Buffer in, out;
static VkCommandBuffer commands;

static void dispatch(const char *shader, uint32_t argument, uint32_t groups) {
    bind(commands, make_pipeline(shader), in, out, argument);
    vkCmdDispatch(commands, groups, 1, 1);
}

static void next_commands(void) { commands = begin(queue, VK_COMMAND_BUFFER_LEVEL_PRIMARY); }

static void finish(void) {
    submit(queue, commands);
    TRY(vkQueueWaitIdle(queues[queue]));
    next_commands();
}

static void expect_added(uint32_t amount) { EACH(i, ITEMS) EXPECT(out.words[i] == 7 * i + amount); }

static void sums(void) {
    vkCmdFillBuffer(commands, make_buffer("spare", 8192).handle, 0, 8192, 1);
    dispatch("add.spv", 5, GROUPS);
    finish();
    expect_added(5);
}

static void grids(void) {
    VkPipeline pipeline = make_pipeline("add.spv");
    Buffer grid = make_buffer("grid", 32);
    vkCmdUpdateBuffer(commands, grid.handle, 0, 32, (uint32_t[]){0, 1, 1, 9, 9, 1, 1, 1});
    barrier(commands);
    bind(commands, pipeline, in, out, 1);
    vkCmdDispatchIndirect(commands, grid.handle, 20);
    bind(commands, pipeline, in, out, 2);
    vkCmdDispatchIndirect(commands, grid.handle, 0);
    finish();
    EACH(i, ITEMS) EXPECT(out.words[i] == (i < 128 ? 7 * i + 1 : 0));
    bind(commands, pipeline, in, out, 3);
    vkCmdDispatchBase(commands, 1, 0, 0, 1, 1, 1);
    finish();
    EACH(i, ITEMS) EXPECT(out.words[i] == 7 * i + (i < 128 ? 1 : 3));
}

static void secondary(void) {
    VkCommandBuffer primary = commands;
    commands = begin(queue, VK_COMMAND_BUFFER_LEVEL_SECONDARY);
    // So many commands that RADV chains several buffers.
    VkPipeline pipeline = make_pipeline("add.spv");
    EACH(i, 3000) bind(commands, pipeline, in, out, i), vkCmdDispatch(commands, 0, 1, 1);
    vkCmdDispatch(commands, GROUPS, 1, 1);
    TRY(vkEndCommandBuffer(commands));
    vkCmdExecuteCommands(primary, 1, &commands);
    commands = primary;
    finish();
    expect_added(2999);
}

// RADV gives small and odd transfers to the command processor, and others to shaders.
static void transfers(void) {
    const uint32_t sizes[] = {4, 60, 2052, 70004};
    EACH(which, 4) {
        uint32_t bytes = sizes[which];
        Buffer from = make_buffer("from", bytes + 8), to = make_buffer("to", bytes + 8);
        vkCmdFillBuffer(commands, from.handle, 4, bytes, 0x04030201);
        barrier(commands);
        vkCmdCopyBuffer(commands, from.handle, to.handle, 1, &(VkBufferCopy){4, which % 2 * 3, bytes});
        finish();
        uint8_t *copy = (uint8_t *)to.words;
        EACH(i, bytes + 8) EXPECT(copy[i] == (i - which % 2 * 3 < bytes ? (i - which % 2 * 3) % 4 + 1 : 0));
        EXPECT(from.words[0] == 0 && from.words[bytes / 4 + 1] == 0);
    }
}

static void mix(void) {
    const uint32_t primes[] = {2, 3, 5, 7, 11, 13, 17, 19};
    dispatch("mix.spv", 0, GROUPS);
    finish();
    EACH(i, ITEMS) EXPECT(out.words[i] == 7 * (i ^ 127) + primes[7 * (i ^ 127) % 8] + GROUPS);
}

static void bytes(void) {
    const uint8_t *all = (const uint8_t *)in.words + 256;
    dispatch("bytes.spv", 0, GROUPS);
    finish();
    EACH(i, ITEMS) EXPECT(out.words[i] == all[3 * i] + all[3 * i + 1] + all[3 * i + 2]);
}

static void expect_sorted(void) {
    EACH(i, ITEMS) {
        uint32_t smaller = 0, equal = 0;
        EACH(count, 8) {
            smaller += in.words[(i + count * 37) % 256] < out.words[i];
            equal += in.words[(i + count * 37) % 256] == out.words[i];
        }
        EXPECT(smaller == i % 8 && equal == 1);
    }
}

static VkEvent make_event(void) {
    VkEvent event;
    TRY(vkCreateEvent(device, INFO(EventCreateInfo, EVENT_CREATE_INFO), NULL, &event));
    return event;
}

static void await_host(VkEvent event) {
    vkCmdWaitEvents(commands, 1, &event, VK_PIPELINE_STAGE_HOST_BIT, VK_PIPELINE_STAGE_ALL_COMMANDS_BIT, 0, NULL, 0, NULL, 0, NULL);
}

// The second submission makes RADV free the scratch that the first has yet to use.
static void scratch(void) {
    VkEvent go = make_event();
    await_host(go);
    dispatch("sort.spv", 0, GROUPS);
    submit(queue, commands);
    Buffer first = out;
    out = make_buffer("second", 4 * ITEMS);
    next_commands();
    dispatch("long_sort.spv", 0, GROUPS);
    submit(queue, commands);
    TRY(vkSetEvent(device, go));
    TRY(vkDeviceWaitIdle(device));
    expect_sorted();
    out = first;
    expect_sorted();
}

static void texels(void) {
    VkBufferView view;
    TRY(vkCreateBufferView(device, INFO(BufferViewCreateInfo, BUFFER_VIEW_CREATE_INFO, .buffer = in.handle,
                                        .format = VK_FORMAT_R8G8B8A8_UNORM, .range = VK_WHOLE_SIZE), NULL, &view));
    VkWriteDescriptorSet *write = INFO(WriteDescriptorSet, WRITE_DESCRIPTOR_SET, .dstBinding = 2, .descriptorCount = 1,
                                       .descriptorType = VK_DESCRIPTOR_TYPE_STORAGE_TEXEL_BUFFER, .pTexelBufferView = &view);
    EXTENSION(vkCmdPushDescriptorSetKHR)(commands, VK_PIPELINE_BIND_POINT_COMPUTE, layout, 0, 1, write);
    dispatch("texels.spv", 0, GROUPS);
    finish();
    EACH(i, ITEMS) EXPECT(in.words[i] == __builtin_bswap32(7 * i));
}

static VkQueryPool make_queries(VkQueryType type) {
    VkQueryPool pool;
    TRY(vkCreateQueryPool(device, INFO(QueryPoolCreateInfo, QUERY_POOL_CREATE_INFO, .queryType = type, .queryCount = 2,
                                       .pipelineStatistics = VK_QUERY_PIPELINE_STATISTIC_COMPUTE_SHADER_INVOCATIONS_BIT),
                          NULL, &pool));
    vkResetQueryPool(device, pool, 0, 2);
    vkCmdResetQueryPool(commands, pool, 0, 2);
    return pool;
}

static void queries(void) {
    VkQueryPool times = make_queries(VK_QUERY_TYPE_TIMESTAMP), counts = make_queries(VK_QUERY_TYPE_PIPELINE_STATISTICS);
    VkQueryResultFlags flags = VK_QUERY_RESULT_64_BIT | VK_QUERY_RESULT_WAIT_BIT;
    Buffer copied = make_buffer("copied", 24);
    vkCmdWriteTimestamp(commands, VK_PIPELINE_STAGE_TOP_OF_PIPE_BIT, times, 0);
    vkCmdBeginQuery(commands, counts, 0, 0);
    dispatch("add.spv", 0, GROUPS);
    vkCmdEndQuery(commands, counts, 0);
    vkCmdWriteTimestamp(commands, VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, times, 1);
    vkCmdCopyQueryPoolResults(commands, times, 0, 2, copied.handle, 0, 8, flags);
    vkCmdCopyQueryPoolResults(commands, counts, 0, 1, copied.handle, 16, 8, flags);
    submit(queue, commands);
    uint64_t results[3];
    TRY(vkGetQueryPoolResults(device, times, 0, 2, 16, results, 8, flags));
    TRY(vkGetQueryPoolResults(device, counts, 0, 1, 8, results + 2, 8, flags));
    TRY(vkDeviceWaitIdle(device));
    EXPECT(0 < results[0] && results[0] < results[1]);
    // RADV 22.3 reads a compute ring's count from where a graphics ring would put it.
    VkPhysicalDeviceProperties properties;
    vkGetPhysicalDeviceProperties(gpu, &properties);
    EXPECT(results[2] == ITEMS || (queue == 1 && VK_VERSION_MAJOR(properties.driverVersion) < 23));
    EXPECT(!memcmp(results, copied.words, sizeof results));
}

static void events(void) {
    VkEvent before = make_event(), go = make_event(), after = make_event();
    vkCmdSetEvent(commands, before, VK_PIPELINE_STAGE_ALL_COMMANDS_BIT);
    await_host(go);
    dispatch("add.spv", 3, GROUPS);
    vkCmdSetEvent(commands, after, VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT);
    submit(queue, commands);
    while (vkGetEventStatus(device, before) == VK_EVENT_RESET) usleep(1000);
    usleep(20000);
    EXPECT(vkGetEventStatus(device, after) == VK_EVENT_RESET && out.words[0] == 0);
    TRY(vkSetEvent(device, go));
    TRY(vkDeviceWaitIdle(device));
    EXPECT(vkGetEventStatus(device, after) == VK_EVENT_SET);
    expect_added(3);
}

static void conditions(void) {
    EACH(i, 4) {
        // The first two words of the input are 0 and 7.
        VkConditionalRenderingBeginInfoEXT *condition = INFO(ConditionalRenderingBeginInfoEXT,
            CONDITIONAL_RENDERING_BEGIN_INFO_EXT, .buffer = in.handle, .offset = i % 2 * 4, .flags = i / 2);
        out.words[0] = 0;
        EXTENSION(vkCmdBeginConditionalRenderingEXT)(commands, condition);
        dispatch("add.spv", 1, 1);
        EXTENSION(vkCmdEndConditionalRenderingEXT)(commands);
        finish();
        EXPECT(out.words[0] == (i % 2 != i / 2));
    }
}

// Submits the commands, if any, between two points of a timeline.
static void between(int on, VkCommandBuffer work, VkSemaphore timeline, uint64_t from, uint64_t to, VkFence fence) {
    if (work) barrier(work), TRY(vkEndCommandBuffer(work));
    void *points = INFO(TimelineSemaphoreSubmitInfo, TIMELINE_SEMAPHORE_SUBMIT_INFO, .waitSemaphoreValueCount = 1,
                        .pWaitSemaphoreValues = &from, .signalSemaphoreValueCount = 1, .pSignalSemaphoreValues = &to);
    TRY(vkQueueSubmit(queues[on], 1, INFO(SubmitInfo, SUBMIT_INFO, .pNext = points, .waitSemaphoreCount = 1,
                                          .pWaitSemaphores = &timeline, .commandBufferCount = work != NULL,
                                          .pWaitDstStageMask = &(VkPipelineStageFlags){VK_PIPELINE_STAGE_ALL_COMMANDS_BIT},
                                          .pCommandBuffers = &work, .signalSemaphoreCount = 1,
                                          .pSignalSemaphores = &timeline), fence));
}

static void semaphores(void) {
    VkSemaphore timeline;
    VkFence fence;
    void *type = INFO(SemaphoreTypeCreateInfo, SEMAPHORE_TYPE_CREATE_INFO, .semaphoreType = VK_SEMAPHORE_TYPE_TIMELINE);
    TRY(vkCreateSemaphore(device, INFO(SemaphoreCreateInfo, SEMAPHORE_CREATE_INFO, .pNext = type), NULL, &timeline));
    TRY(vkCreateFence(device, INFO(FenceCreateInfo, FENCE_CREATE_INFO), NULL, &fence));
    VkCommandBuffer later = begin(!queue, VK_COMMAND_BUFFER_LEVEL_PRIMARY);
    dispatch("add.spv", 10, GROUPS);
    bind(later, make_pipeline("add.spv"), out, out, 100);
    vkCmdDispatch(later, GROUPS, 1, 1);
    between(queue, commands, timeline, 1, 2, NULL);
    between(!queue, later, timeline, 2, 5, NULL);
    between(queue, NULL, timeline, 4, 6, fence);

    uint64_t value = 6;
    VkSemaphoreWaitInfo *wait = INFO(SemaphoreWaitInfo, SEMAPHORE_WAIT_INFO, .semaphoreCount = 1, .pSemaphores = &timeline,
                                     .pValues = &value);
    EXPECT(vkWaitSemaphores(device, wait, 20000000) == VK_TIMEOUT && vkGetFenceStatus(device, fence) == VK_NOT_READY);
    EXPECT(out.words[0] == 0);
    TRY(vkSignalSemaphore(device, INFO(SemaphoreSignalInfo, SEMAPHORE_SIGNAL_INFO, .semaphore = timeline, .value = 1)));
    TRY(vkWaitSemaphores(device, wait, UINT64_MAX));
    expect_added(110);
    TRY(vkWaitForFences(device, 1, &fence, true, UINT64_MAX));
    TRY(vkGetSemaphoreCounterValue(device, timeline, &value));
    TRY(vkResetFences(device, 1, &fence));
    EXPECT(value == 6 && vkGetFenceStatus(device, fence) == VK_NOT_READY);
}

static void sync_file(void) {
    VkExternalFenceHandleTypeFlags kind = VK_EXTERNAL_FENCE_HANDLE_TYPE_SYNC_FD_BIT;
    void *export = INFO(ExportFenceCreateInfo, EXPORT_FENCE_CREATE_INFO, .handleTypes = kind);
    VkFence fence;
    TRY(vkCreateFence(device, INFO(FenceCreateInfo, FENCE_CREATE_INFO, .pNext = export), NULL, &fence));
    VkEvent go = make_event();
    await_host(go);
    dispatch("add.spv", 4, GROUPS);
    submit(queue, commands);
    TRY(vkQueueSubmit(queues[queue], 0, NULL, fence));
    struct pollfd file = {.events = POLLIN};
    TRY(EXTENSION(vkGetFenceFdKHR)(device, INFO(FenceGetFdInfoKHR, FENCE_GET_FD_INFO_KHR, .fence = fence, .handleType = kind),
                                   &file.fd));
    EXPECT(poll(&file, 1, 20) == 0);
    TRY(vkSetEvent(device, go));
    EXPECT(poll(&file, 1, -1) == 1 && file.revents & POLLIN);
    expect_added(4);
}

static void host_memory(void) {
    VkExternalMemoryHandleTypeFlags kind = VK_EXTERNAL_MEMORY_HANDLE_TYPE_HOST_ALLOCATION_BIT_EXT;
    out.words = memset(aligned_alloc(4096, 4096), 0, 4096);
    VkMemoryHostPointerPropertiesEXT *types = INFO(MemoryHostPointerPropertiesEXT, MEMORY_HOST_POINTER_PROPERTIES_EXT);
    TRY(EXTENSION(vkGetMemoryHostPointerPropertiesEXT)(device, kind, out.words, types));
    void *import = INFO(ImportMemoryHostPointerInfoEXT, IMPORT_MEMORY_HOST_POINTER_INFO_EXT, .handleType = kind,
                        .pHostPointer = out.words);
    VkDeviceMemory memory;
    TRY(vkAllocateMemory(device, INFO(MemoryAllocateInfo, MEMORY_ALLOCATE_INFO, .pNext = import, .allocationSize = 4096,
                                      .memoryTypeIndex = __builtin_ctz(types->memoryTypeBits)), NULL, &memory));
    TRY(vkCreateBuffer(device, INFO(BufferCreateInfo, BUFFER_CREATE_INFO, .size = out.bytes,
                                    .usage = VK_BUFFER_USAGE_STORAGE_BUFFER_BIT), NULL, &out.handle));
    TRY(vkBindBufferMemory(device, out.handle, memory, 0));
    sums();
}

static void draw(void) {
    VkRenderPass pass;
    VkFramebuffer frame;
    VkPipeline pipeline;
    TRY(vkCreateRenderPass(device, INFO(RenderPassCreateInfo, RENDER_PASS_CREATE_INFO, .subpassCount = 1,
                                        .pSubpasses = &(VkSubpassDescription){0}), NULL, &pass));
    TRY(vkCreateFramebuffer(device, INFO(FramebufferCreateInfo, FRAMEBUFFER_CREATE_INFO, .renderPass = pass, .width = 1,
                                         .height = 1, .layers = 1), NULL, &frame));
    VkPipelineShaderStageCreateInfo stage = load_shader("point.spv", VK_SHADER_STAGE_VERTEX_BIT);
    TRY(vkCreateGraphicsPipelines(device, NULL, 1, INFO(GraphicsPipelineCreateInfo, GRAPHICS_PIPELINE_CREATE_INFO,
        .stageCount = 1, .pStages = &stage, .layout = layout, .renderPass = pass,
        .pVertexInputState = INFO(PipelineVertexInputStateCreateInfo, PIPELINE_VERTEX_INPUT_STATE_CREATE_INFO),
        .pInputAssemblyState = INFO(PipelineInputAssemblyStateCreateInfo, PIPELINE_INPUT_ASSEMBLY_STATE_CREATE_INFO,
                                    .topology = VK_PRIMITIVE_TOPOLOGY_TRIANGLE_LIST),
        .pRasterizationState = INFO(PipelineRasterizationStateCreateInfo, PIPELINE_RASTERIZATION_STATE_CREATE_INFO,
                                    .rasterizerDiscardEnable = true, .lineWidth = 1)), NULL, &pipeline));
    vkCmdBeginRenderPass(commands, INFO(RenderPassBeginInfo, RENDER_PASS_BEGIN_INFO, .renderPass = pass, .framebuffer = frame,
                                        .renderArea.extent = {1, 1}), VK_SUBPASS_CONTENTS_INLINE);
    vkCmdBindPipeline(commands, VK_PIPELINE_BIND_POINT_GRAPHICS, pipeline);
    vkCmdDraw(commands, 3, 1, 0, 0);
    vkCmdEndRenderPass(commands);
    finish();
}

static void image(void) {
    VkImage image;
    TRY(vkCreateImage(device, INFO(ImageCreateInfo, IMAGE_CREATE_INFO, .imageType = VK_IMAGE_TYPE_2D, .extent = {16, 16, 1},
                                   .format = VK_FORMAT_R32_UINT, .mipLevels = 1, .arrayLayers = 1, .samples = 1,
                                   .usage = VK_IMAGE_USAGE_TRANSFER_SRC_BIT), NULL, &image));
    TRY(vkBindImageMemory(device, image, allocate(1 << 20), 0));
    VkBufferImageCopy all = {.imageSubresource = {VK_IMAGE_ASPECT_COLOR_BIT, 0, 0, 1}, .imageExtent = {16, 16, 1}};
    vkCmdCopyImageToBuffer(commands, image, VK_IMAGE_LAYOUT_GENERAL, out.handle, 1, &all);
    finish();
}

static void wild(void) { dispatch("chase.spv", 1 << 28, GROUPS), finish(); }

static void endless(void) { dispatch("sort.spv", 1, GROUPS), finish(); }

static void stray(void) { dispatch("chase.spv", ITEMS + 2, GROUPS), finish(); }

static void overrun(void) { dispatch("add.spv", 0, GROUPS + 1), finish(); }

static void destroyed(void) {
    Buffer gone = make_buffer("gone", 4 * ITEMS);
    in.address = gone.address;
    vkDestroyBuffer(device, gone.handle, NULL);
    dispatch("chase.spv", 0, GROUPS);
    finish();
}

// RADV by itself would poll for ever.
static void lost_query(void) {
    VkQueryPool times = make_queries(VK_QUERY_TYPE_TIMESTAMP);
    dispatch("chase.spv", 1 << 28, GROUPS);
    vkCmdWriteTimestamp(commands, VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, times, 0);
    submit(queue, commands);
    TRY(vkGetQueryPoolResults(device, times, 0, 1, 4, out.words, 4, VK_QUERY_RESULT_WAIT_BIT));
}

// A pipeline is given the code addresses of one that has been destroyed.
static void names(void) {
    EACH(i, 2) {
        VkPipeline pipeline = make_pipeline(i ? "chase.spv" : "add.spv");
        set_name(VK_OBJECT_TYPE_PIPELINE, pipeline, i ? "second pass" : "first pass");
        bind(commands, pipeline, in, out, 0);
        vkCmdDispatch(commands, 1, 1, 1);
        finish();
        vkDestroyPipeline(device, pipeline, NULL);
    }
}

#define SCENE(name) {#name, name}
static const struct { const char *name; void (*play)(void); } SCENES[] = {
    SCENE(sums), SCENE(grids), SCENE(secondary), SCENE(transfers), SCENE(mix), SCENE(scratch), SCENE(texels),
    SCENE(queries), SCENE(events), SCENE(conditions), SCENE(semaphores), SCENE(sync_file), SCENE(host_memory),
    SCENE(draw), SCENE(image), SCENE(wild), SCENE(endless), SCENE(stray), SCENE(overrun), SCENE(destroyed),
    SCENE(lost_query), SCENE(names), SCENE(bytes),
};

int main(int count, char **arguments) {
    setvbuf(stdout, NULL, _IOLBF, 0);
    start(getenv("ROBUST"));
    for (int argument = 1; argument < count; argument++) {
        size_t scene = 0;
        while (strcmp(SCENES[scene].name, arguments[argument])) EXPECT(++scene < sizeof SCENES / sizeof *SCENES);
        for (queue = 0; queue < 2; queue++) {
            in = make_buffer("in", 4 * ITEMS), out = make_buffer("out", 4 * ITEMS);
            EACH(i, ITEMS) in.words[i] = 7 * i;
            next_commands();
            SCENES[scene].play(); // PLAY
        }
    }
    puts("ok");
}
