// The least Vulkan that runs a compute shader. Each shader gets two storage buffers and 16 bytes of push constants.

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <vulkan/vulkan.h>

#define INFO(type, kind, ...) (&(Vk##type){.sType = VK_STRUCTURE_TYPE_##kind, __VA_ARGS__})
#define EXTENSION(name) ((PFN_##name)vkGetDeviceProcAddr(device, #name))
#define TRY(call) try(call, #call)

typedef struct {
    VkBuffer handle;
    VkDeviceSize bytes;
    VkDeviceAddress address;
    uint32_t *words;
} Buffer;

static VkPhysicalDevice gpu;
static VkDevice device;
// One of the first family, which can draw, and one of the second if there is any.
static VkQueue queues[2];
static uint32_t families[2];
static VkPipelineLayout layout;

static void try(VkResult result, const char *call) {
    if (result == VK_SUCCESS) return;
    printf("%.*s: %s %d\n", (int)strcspn(call, "("), call, result == VK_ERROR_DEVICE_LOST ? "device lost," : "error", result);
    exit(1);
}

// Opens the first GPU with all features up to Vulkan 1.2 but perhaps robustness.
static void start(bool robust) {
    VkInstance instance;
    const char *debug_utils = VK_EXT_DEBUG_UTILS_EXTENSION_NAME;
    VkApplicationInfo *application = INFO(ApplicationInfo, APPLICATION_INFO, .apiVersion = VK_API_VERSION_1_2);
    TRY(vkCreateInstance(INFO(InstanceCreateInfo, INSTANCE_CREATE_INFO, .pApplicationInfo = application,
                              .enabledExtensionCount = 1, .ppEnabledExtensionNames = &debug_utils), NULL, &instance));
    uint32_t count = 1;
    vkEnumeratePhysicalDevices(instance, &count, &gpu);
    if (!gpu) TRY(VK_ERROR_INITIALIZATION_FAILED);

    const char *extensions[] = {"VK_KHR_push_descriptor", "VK_EXT_conditional_rendering", "VK_EXT_external_memory_host",
                                "VK_KHR_external_fence_fd"};
    void *newer = INFO(PhysicalDeviceVulkan12Features, PHYSICAL_DEVICE_VULKAN_1_2_FEATURES);
    VkPhysicalDeviceFeatures2 *features = INFO(PhysicalDeviceFeatures2, PHYSICAL_DEVICE_FEATURES_2, .pNext = newer);
    vkGetPhysicalDeviceFeatures2(gpu, features);
    features->features.robustBufferAccess = robust;

    vkGetPhysicalDeviceQueueFamilyProperties(gpu, &count, NULL);
    families[1] = count > 1;
    VkDeviceQueueCreateInfo wanted[2];
    float priority = 1;
    for (int i = 0; i < 2; i++)
        wanted[i] = *INFO(DeviceQueueCreateInfo, DEVICE_QUEUE_CREATE_INFO, .queueFamilyIndex = i, .queueCount = 1,
                          .pQueuePriorities = &priority);
    TRY(vkCreateDevice(gpu, INFO(DeviceCreateInfo, DEVICE_CREATE_INFO, .pNext = features, .pQueueCreateInfos = wanted,
                                 .queueCreateInfoCount = families[1] + 1, .enabledExtensionCount = 4,
                                 .ppEnabledExtensionNames = extensions), NULL, &device));
    for (int i = 0; i < 2; i++) vkGetDeviceQueue(device, families[i], 0, &queues[i]);

    VkShaderStageFlags stage = VK_SHADER_STAGE_COMPUTE_BIT;
    VkDescriptorSetLayoutBinding bindings[] = {
        {0, VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, 1, stage},
        {1, VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, 1, stage},
        {2, VK_DESCRIPTOR_TYPE_STORAGE_TEXEL_BUFFER, 1, stage},
    };
    VkDescriptorSetLayout set;
    TRY(vkCreateDescriptorSetLayout(device, INFO(DescriptorSetLayoutCreateInfo, DESCRIPTOR_SET_LAYOUT_CREATE_INFO,
                                                 .flags = VK_DESCRIPTOR_SET_LAYOUT_CREATE_PUSH_DESCRIPTOR_BIT_KHR,
                                                 .bindingCount = 3, .pBindings = bindings), NULL, &set));
    TRY(vkCreatePipelineLayout(device, INFO(PipelineLayoutCreateInfo, PIPELINE_LAYOUT_CREATE_INFO, .setLayoutCount = 1,
                                            .pSetLayouts = &set, .pushConstantRangeCount = 1,
                                            .pPushConstantRanges = &(VkPushConstantRange){stage, 0, 16}), NULL, &layout));
}

// Memory that the host can map, and that needs no flush.
static VkDeviceMemory allocate(VkDeviceSize bytes) {
    VkPhysicalDeviceMemoryProperties properties;
    vkGetPhysicalDeviceMemoryProperties(gpu, &properties);
    uint32_t type = 0;
    while (!(properties.memoryTypes[type].propertyFlags & VK_MEMORY_PROPERTY_HOST_COHERENT_BIT)) type++;
    void *flags = INFO(MemoryAllocateFlagsInfo, MEMORY_ALLOCATE_FLAGS_INFO, .flags = VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT);
    VkDeviceMemory memory;
    TRY(vkAllocateMemory(device, INFO(MemoryAllocateInfo, MEMORY_ALLOCATE_INFO, .pNext = flags, .allocationSize = bytes,
                                      .memoryTypeIndex = type), NULL, &memory));
    return memory;
}

static void set_name(VkObjectType type, void *handle, const char *name) {
    EXTENSION(vkSetDebugUtilsObjectNameEXT)(device, INFO(DebugUtilsObjectNameInfoEXT, DEBUG_UTILS_OBJECT_NAME_INFO_EXT,
                                                         .objectType = type, .objectHandle = (uint64_t)handle,
                                                         .pObjectName = name));
}

// Buffers lie one after the other in one block of memory, as an allocator would put them.
static Buffer make_buffer(const char *name, VkDeviceSize bytes) {
    enum { BLOCK = 64 << 20 };
    static VkDeviceMemory memory;
    static char *mapped;
    static VkDeviceSize used;
    if (!memory) TRY(vkMapMemory(device, memory = allocate(BLOCK), 0, BLOCK, 0, (void **)&mapped));
    Buffer buffer = {.bytes = bytes, .words = memset(mapped + used, 0, bytes)};
    VkBufferUsageFlags usage = VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_STORAGE_TEXEL_BUFFER_BIT |
                               VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT |
                               VK_BUFFER_USAGE_INDIRECT_BUFFER_BIT | VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT |
                               VK_BUFFER_USAGE_CONDITIONAL_RENDERING_BIT_EXT;
    TRY(vkCreateBuffer(device, INFO(BufferCreateInfo, BUFFER_CREATE_INFO, .size = bytes, .usage = usage), NULL, &buffer.handle));
    TRY(vkBindBufferMemory(device, buffer.handle, memory, used));
    set_name(VK_OBJECT_TYPE_BUFFER, buffer.handle, name);
    buffer.address = vkGetBufferDeviceAddress(device, INFO(BufferDeviceAddressInfo, BUFFER_DEVICE_ADDRESS_INFO,
                                                           .buffer = buffer.handle));
    used += (bytes + 511) / 256 * 256;
    return buffer;
}

static VkPipelineShaderStageCreateInfo load_shader(const char *path, VkShaderStageFlagBits stage) {
    static uint32_t code[1 << 18];
    FILE *file = fopen(path, "rb");
    if (!file) perror(path), exit(2);
    size_t bytes = fread(code, 1, sizeof code, file);
    fclose(file);
    VkShaderModule module;
    TRY(vkCreateShaderModule(device, INFO(ShaderModuleCreateInfo, SHADER_MODULE_CREATE_INFO, .codeSize = bytes, .pCode = code),
                             NULL, &module));
    return *INFO(PipelineShaderStageCreateInfo, PIPELINE_SHADER_STAGE_CREATE_INFO, .stage = stage, .module = module,
                 .pName = "main");
}

static VkPipeline make_pipeline(const char *path) {
    VkPipelineShaderStageCreateInfo stage = load_shader(path, VK_SHADER_STAGE_COMPUTE_BIT);
    VkPipeline pipeline;
    TRY(vkCreateComputePipelines(device, NULL, 1, INFO(ComputePipelineCreateInfo, COMPUTE_PIPELINE_CREATE_INFO,
                                                       .flags = VK_PIPELINE_CREATE_DISPATCH_BASE_BIT, .stage = stage,
                                                       .layout = layout), NULL, &pipeline));
    vkDestroyShaderModule(device, stage.module, NULL);
    return pipeline;
}

// For `queues[queue]`.
static VkCommandBuffer begin(int queue, VkCommandBufferLevel level) {
    VkCommandPool pool;
    TRY(vkCreateCommandPool(device, INFO(CommandPoolCreateInfo, COMMAND_POOL_CREATE_INFO, .queueFamilyIndex = families[queue]),
                            NULL, &pool));
    VkCommandBuffer commands;
    TRY(vkAllocateCommandBuffers(device, INFO(CommandBufferAllocateInfo, COMMAND_BUFFER_ALLOCATE_INFO, .commandPool = pool,
                                              .level = level, .commandBufferCount = 1), &commands));
    void *inherited = INFO(CommandBufferInheritanceInfo, COMMAND_BUFFER_INHERITANCE_INFO);
    TRY(vkBeginCommandBuffer(commands, INFO(CommandBufferBeginInfo, COMMAND_BUFFER_BEGIN_INFO, .pInheritanceInfo = inherited)));
    return commands;
}

// The push constants are the input's address, and then `argument`.
static void bind(VkCommandBuffer commands, VkPipeline pipeline, Buffer in, Buffer out, uint32_t argument) {
    vkCmdBindPipeline(commands, VK_PIPELINE_BIND_POINT_COMPUTE, pipeline);
    VkDescriptorBufferInfo buffers[] = {{in.handle, 0, in.bytes}, {out.handle, 0, out.bytes}};
    for (int i = 0; i < 2; i++) {
        VkWriteDescriptorSet *write = INFO(WriteDescriptorSet, WRITE_DESCRIPTOR_SET, .dstBinding = i, .descriptorCount = 1,
                                           .descriptorType = VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, .pBufferInfo = &buffers[i]);
        EXTENSION(vkCmdPushDescriptorSetKHR)(commands, VK_PIPELINE_BIND_POINT_COMPUTE, layout, 0, 1, write);
    }
    uint64_t constants[] = {in.address, argument};
    vkCmdPushConstants(commands, layout, VK_SHADER_STAGE_COMPUTE_BIT, 0, sizeof constants, constants);
}

// Later commands, and the host, see all that earlier ones have written.
static void barrier(VkCommandBuffer commands) {
    VkPipelineStageFlags all = VK_PIPELINE_STAGE_ALL_COMMANDS_BIT;
    VkMemoryBarrier *memory = INFO(MemoryBarrier, MEMORY_BARRIER, .srcAccessMask = VK_ACCESS_MEMORY_WRITE_BIT,
                                   .dstAccessMask = VK_ACCESS_MEMORY_READ_BIT | VK_ACCESS_MEMORY_WRITE_BIT);
    vkCmdPipelineBarrier(commands, all, all | VK_PIPELINE_STAGE_HOST_BIT, 0, 1, memory, 0, NULL, 0, NULL);
}

static void submit(int queue, VkCommandBuffer commands) {
    barrier(commands);
    TRY(vkEndCommandBuffer(commands));
    TRY(vkQueueSubmit(queues[queue], 1, INFO(SubmitInfo, SUBMIT_INFO, .commandBufferCount = 1, .pCommandBuffers = &commands), NULL));
}
