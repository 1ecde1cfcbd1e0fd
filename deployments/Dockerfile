# From the repository's root:
#   docker build -f deployments/Dockerfile -t oceangrid:0.1.0 .
FROM python:3.14-slim

COPY constraints.txt pyproject.toml README.md LICENSE /build/
COPY src /build/src
# The first command installs torch's CPU build. Remove it for an image that uses CUDA.
RUN pip install --no-cache-dir --only-binary :all: --no-deps \
        --index-url https://download.pytorch.org/whl/cpu --constraint /build/constraints.txt torch \
    && pip install --no-cache-dir --only-binary :all: --constraint /build/constraints.txt /build \
    && rm -r /build \
    && useradd --uid 10001 --create-home oceangrid

USER 10001
WORKDIR /home/oceangrid
ENV NUMBA_CACHE_DIR=/tmp/numba MPLCONFIGDIR=/tmp/matplotlib
CMD ["oceangrid", "--help"]
