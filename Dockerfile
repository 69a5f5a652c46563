FROM python:3.15-slim AS build
# PyPI's torch is the CUDA build, several gigabytes large. Pass `auto` or a CUDA version to train on a GPU.
ARG TORCH_BACKEND=cpu
RUN pip install --no-cache-dir uv && uv venv /opt/freshrec
COPY . /src
RUN --mount=type=cache,target=/root/.cache/uv \
    uv pip install --python /opt/freshrec/bin/python --torch-backend "$TORCH_BACKEND" \
    --link-mode copy --compile-bytecode /src

FROM python:3.15-slim
RUN useradd --uid 10001 --create-home freshrec
COPY --from=build /opt/freshrec /opt/freshrec
ENV PATH=/opt/freshrec/bin:$PATH PYTHONUNBUFFERED=1
USER 10001
WORKDIR /home/freshrec
# This compiles the ranking. On another kind of processor, each new container does so again when it starts.
RUN python -c "import freshrec.pipeline.serving.view"
EXPOSE 8000
ENTRYPOINT ["freshrec"]
CMD ["--help"]
