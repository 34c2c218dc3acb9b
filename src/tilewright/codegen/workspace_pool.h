namespace tilewright {

// The workspaces of `call`. Launches on one stream run in order, so they can share one. A captured graph may be
// replayed on any stream, so it gets its own. None is freed, since a queued or recorded launch may still use it.
struct Workspace {
    int32_t device;  // -1 once a reset of the device has freed the memory
    aclrtContext context;
    aclrtStream stream;
    aclmdlRI graph;
    void* memory;
    size_t bytes;
    Workspace* next;
};
static Workspace* workspaces;  // newest first
static char callback_name[40];
static bool has_callback;

static void ForgetWorkspaces(int32_t device, aclrtDeviceState state, void*)
{
    if (state != ACL_RT_DEVICE_STATE_RESET_PRE) return;
    for (Workspace* known = __atomic_load_n(&workspaces, __ATOMIC_ACQUIRE); known; known = known->next) {
        if (known->device == device) known->device = -1;
    }
}

__attribute__((destructor)) static void RemoveCallback()
{
    if (has_callback) aclrtRegDeviceStateCallback(callback_name, nullptr, nullptr);
}

static int AddWorkspace(Workspace wanted, void** memory)
{
    if (!__atomic_exchange_n(&has_callback, true, __ATOMIC_ACQ_REL)) {
        __builtin_snprintf(callback_name, sizeof callback_name, "tilewright %p", static_cast<void*>(&workspaces));
        if (int status = aclrtRegDeviceStateCallback(callback_name, ForgetWorkspaces, nullptr)) return status;
    }
    aclmdlRICaptureMode mode = ACL_MODEL_RI_CAPTURE_MODE_RELAXED;  // the one that allows an allocation
    if (int status = aclmdlRICaptureThreadExchangeMode(&mode)) return status;
    const int status = aclrtMalloc(&wanted.memory, wanted.bytes, ACL_MEM_MALLOC_HUGE_FIRST);
    aclmdlRICaptureThreadExchangeMode(&mode);
    if (status) return status;
    auto* added = static_cast<Workspace*>(__builtin_malloc(sizeof(Workspace)));
    if (!added) return ACL_ERROR_BAD_ALLOC;
    *added = wanted;
    while (!__atomic_compare_exchange_n(&workspaces, &added->next, added, true, __ATOMIC_RELEASE, __ATOMIC_RELAXED)) {}
    *memory = wanted.memory;
    return 0;
}

static int FindWorkspace(size_t bytes, aclrtStream stream, void** memory)
{
    if (bytes == 0) return 0;
    Workspace wanted = {0, nullptr, stream, nullptr, nullptr, bytes, nullptr};
    aclmdlRICaptureStatus capture = ACL_MODEL_RI_CAPTURE_STATUS_NONE;
    if (int status = aclrtGetDevice(&wanted.device)) return status;
    if (int status = aclrtGetCurrentContext(&wanted.context)) return status;
    if (int status = stream ? aclmdlRICaptureGetInfo(stream, &capture, &wanted.graph) : 0) return status;
    if (capture == ACL_MODEL_RI_CAPTURE_STATUS_NONE) wanted.graph = nullptr;
    for (Workspace* known = __atomic_load_n(&workspaces, __ATOMIC_ACQUIRE); known; known = known->next) {
        const bool same_stream = known->device == wanted.device && known->context == wanted.context &&
                                 known->stream == stream;
        if (!same_stream || known->graph != wanted.graph) continue;
        if (known->bytes >= bytes) {
            *memory = known->memory;
            return 0;
        }
        if (wanted.bytes < 2 * known->bytes) wanted.bytes = 2 * known->bytes;  // so that few are ever outgrown
    }
    return AddWorkspace(wanted, memory);
}

}  // namespace tilewright
