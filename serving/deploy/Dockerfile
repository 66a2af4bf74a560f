# From the root of the clone: docker build --file serving/deploy/Dockerfile --tag shortlist .
FROM nvcr.io/nvidia/tritonserver:26.07-py3

# "gpu" serves on CPUs too; "cpu" makes a smaller image.
ARG EXTRA=gpu
# The image's PYTHONPATH is DALI's folder, whose numpy would come before ours.
ENV PATH=/opt/shortlist/venv/bin:$PATH \
    PYTHONPATH="" \
    SHORTLIST_CACHE=/opt/shortlist/cache \
    NUMBA_CACHE_DIR=/tmp/numba \
    HOME=/tmp

# An environment of its own leaves the image's packages alone. --setup-only finds the image's Triton,
# and builds the backend, so that the container needs no compiler, network or writable cache.
RUN --mount=type=bind,target=/source \
    /usr/bin/python3 -m venv --without-pip /opt/shortlist/venv \
    && /usr/bin/python3 -m pip --python /opt/shortlist/venv/bin/python install --no-cache-dir \
        --constraint /source/requirements.lock pip "/source[${EXTRA}]" \
    && shortlist serve --setup-only \
    && chmod -R a+rX /opt/shortlist

USER 10001:10001
EXPOSE 8001 8002
HEALTHCHECK --interval=5s --start-period=10m \
    CMD ["python3", "-c", "import urllib.request as r; r.build_opener(r.ProxyHandler({})).open('http://127.0.0.1:8002/ready')"]
# It refuses to start without SHORTLIST_TOKEN or SHORTLIST_TOKEN_FILE.
CMD ["shortlist", "serve", "/models", "--host=0.0.0.0"]
