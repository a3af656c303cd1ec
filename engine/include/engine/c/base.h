/* Versions, errors and logs.
 * Part of engine/c_api.h, which states the conventions. */
#ifndef ENGINE_C_BASE_H_
#define ENGINE_C_BASE_H_

#include <dlpack/dlpack.h>
#include <stddef.h>
#include <stdint.h>

#define MOE_ABI_VERSION 1
#define MOE_API __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

/* The library serves every program that was built with a MOE_ABI_VERSION up to this. */
MOE_API int32_t moe_abi_version(void);
MOE_API const char* moe_version(void);

typedef enum moe_code {
  MOE_OK = 0, /* The code of a NULL error. */
  MOE_INVALID_ARGUMENT = 1,
  MOE_NOT_FOUND = 2,
  MOE_UNSUPPORTED = 3,
  MOE_OUT_OF_MEMORY = 4, /* Of the host, the device or the KV cache. */
  MOE_CORRUPT = 5,
  MOE_UNAVAILABLE = 6, /* The system refused, or a device failed. */
  MOE_CANCELLED = 7,
  MOE_INTERNAL = 8
} moe_code;

typedef struct moe_error moe_error;
MOE_API moe_code moe_error_code(const moe_error* error);
/* One line that names the cause. It lives as long as the error. */
MOE_API const char* moe_error_message(const moe_error* error);
MOE_API void moe_error_free(moe_error* error);

typedef enum moe_severity { MOE_INFO = 0, MOE_WARNING = 1 } moe_severity;
/* Called from any thread, one call at a time. It must not call the library. NULL drops messages. */
typedef void (*moe_log_callback)(void* user, moe_severity severity, const char* message,
                                 size_t length);
MOE_API void moe_set_log_callback(moe_log_callback callback, void* user);

/* Told how many bytes of the total are done. Returning non-zero cancels the call. May be NULL. */
typedef int (*moe_progress_callback)(void* user, int64_t done, int64_t total);

/* Bytes that the library hands to the caller: text, or int32_t token ids. */
typedef struct moe_buffer moe_buffer;
MOE_API const void* moe_buffer_data(const moe_buffer* buffer);
MOE_API size_t moe_buffer_bytes(const moe_buffer* buffer);
MOE_API void moe_buffer_free(moe_buffer* buffer);

#ifdef __cplusplus
}
#endif

#endif /* ENGINE_C_BASE_H_ */
