/* A stand-in for libcuda and libamdhip64, with COUNT cards. The UUID of card N has N in its fourth byte. */
#include <stdlib.h>
#include <string.h>

enum { NOT_INITIALIZED = 3, NO_DEVICE = 100, INVALID_DEVICE = 101 };
static int cards[64], seen = -1;

/* Read a list of cards. An unknown one ends the list, and a repeated one empties it. */
static int pick(const char *list, int among) {
    int count = 0;
    if (!list) {
        for (; count < among; count++) cards[count] = count;
        return count;
    }
    while (*list) {
        int by_uuid = !strncmp(list, "GPU-", 4);
        const char *digits = list + 4 * by_uuid;
        char *end;
        long card = strtol(digits, &end, by_uuid ? 16 : 10);
        if (end == digits || card < 0 || card >= among) break;
        for (int earlier = 0; earlier < count; earlier++)
            if (cards[earlier] == card) return 0;
        cards[count++] = card;
        if (!(list = strchr(list, ','))) break;
        list++;
    }
    return count;
}

int cuInit(unsigned flags) {
    if (ERROR) return ERROR;
    if (seen < 0) {
        const char *order = getenv("CUDA_DEVICE_ORDER");
        seen = pick(getenv("CUDA_VISIBLE_DEVICES"), COUNT);
        if (FASTEST_LAST && !(order && !strcmp(order, "PCI_BUS_ID")))
            for (int n = 0; n < seen; n++) cards[n] = COUNT - 1 - cards[n];
    }
    return seen ? 0 : NO_DEVICE;
}

int cuDeviceGetCount(int *count) {
    *count = seen;
    return seen > 0 ? 0 : NOT_INITIALIZED;
}

int cuDeviceGet(int *device, int position) {
    *device = position;
    return position < seen ? 0 : INVALID_DEVICE;
}

int cuDeviceGetUuid(unsigned char *uuid, int device) {
    memset(uuid, 0, 16);
    uuid[3] = cards[device];
    return 0;
}

int hipGetDeviceCount(int *count) {
    const char *hip = getenv("HIP_VISIBLE_DEVICES");
    *count = pick(hip && *hip ? hip : getenv("CUDA_VISIBLE_DEVICES"), pick(getenv("ROCR_VISIBLE_DEVICES"), COUNT));
    return *count ? 0 : NO_DEVICE;
}
