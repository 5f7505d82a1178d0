# A plain CUDA base, such as nvidia/cuda:12.4.1-devel-ubuntu22.04, which comes without a Python.
#
# This gives it its distribution's own. layer.Dockerfile then adds each cell's torch and other packages,
# so the image is an axis for the system's CUDA toolkit alone.
ARG BASE
FROM ${BASE}
ARG ITEM
# By this label, firstbad finds what an interrupted build has left.
LABEL firstbad.unfinished=${ITEM}
USER 0

# The headers are for torch.compile and for extensions, which are built against Python.h.
RUN if command -v apt-get >/dev/null; then \
        apt-get update \
        && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
            python3 python3-dev ca-certificates \
        && rm -rf /var/lib/apt/lists/*; \
    elif command -v dnf >/dev/null; then \
        dnf install --assumeyes python3 python3-devel && dnf clean all; \
    else \
        echo "firstbad: no package manager"; exit 1; \
    fi
LABEL firstbad.unfinished=""
