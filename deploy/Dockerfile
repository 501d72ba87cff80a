# From the repository's root:
#   docker build -f deploy/Dockerfile -t eddywatch:0.1.0 .
#   docker build -f deploy/Dockerfile -t eddywatch:0.1.0-cuda --build-arg TORCH_BACKEND=cu130 .
# torch's wheels bring CUDA's libraries, so both images have the same base.

FROM python:3.11-slim-bookworm AS base
# LightGBM loads libgomp. tini passes signals on, and reaps a dead worker's reader.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends libgomp1 tini \
    && rm -rf /var/lib/apt/lists/*

FROM base AS build
RUN pip install --no-cache-dir "uv>=0.14,<0.15"
ENV VIRTUAL_ENV=/opt/eddywatch UV_COMPILE_BYTECODE=1 UV_NO_CACHE=1
WORKDIR /src
ARG TORCH_BACKEND=cpu
COPY pyproject.toml .
RUN uv venv "$VIRTUAL_ENV" \
    && uv pip install --torch-backend "$TORCH_BACKEND" --requirements pyproject.toml --extra avro
COPY . .
RUN uv pip install --no-deps .

FROM base
RUN groupadd --gid 10001 eddywatch \
    && useradd --uid 10001 --gid 10001 --no-create-home --home-dir /tmp eddywatch \
    && install --directory --owner 10001 --group 10001 --mode 700 /var/lib/eddywatch
COPY --from=build /opt/eddywatch /opt/eddywatch
ENV PATH=/opt/eddywatch/bin:$PATH \
    EDDYWATCH_METRICS_HOST=0.0.0.0 \
    EDDYWATCH_STATE_DIR=/var/lib/eddywatch
# Numba compiles at the first start, and keeps its machine code on the volume for the next.
ENV NUMBA_CACHE_DIR=/var/lib/eddywatch/compiled
USER 10001:10001
WORKDIR /tmp
# A missing library should fail the build, not the first start.
RUN python -c "import lightgbm, eddywatch.consumers.service.serving" && eddywatch --version
EXPOSE 9464
ENTRYPOINT ["tini", "--", "eddywatch"]
CMD ["run"]
