# docker build -t pssam .                      for the CPU
# docker build -t pssam --build-arg CUDA=1 .   for an NVIDIA GPU; run it with --gpus all
FROM python:3.15-slim

# torch's CUDA build brings its own CUDA libraries, so both images have the same base.
ARG CUDA=0
# The fonts draw Chinese, Japanese and Korean labels in figures. On CUDA, Triton compiles C at run time.
RUN if [ "$CUDA" = 0 ]; then set --; else set -- gcc libc6-dev; fi \
    && apt-get update \
    && apt-get install -y --no-install-recommends fonts-noto-cjk "$@" \
    && rm -rf /var/lib/apt/lists/*
WORKDIR /opt/pssam
COPY pyproject.toml README.md LICENSE run.py ./
COPY conf conf
COPY hydra_plugins hydra_plugins
COPY pssam_lightning pssam_lightning
RUN if [ "$CUDA" = 0 ]; then set --; else set -- --cuda; fi \
    && PIP_NO_CACHE_DIR=1 python run.py "$@" setup \
    && python -m compileall -q pssam_lightning \
    && useradd --create-home --uid 1000 analyst \
    && install -d -o analyst /data

# These hold for any --user, who may have no name and no home.
ENV PATH=/opt/pssam/.venv/bin:$PATH \
    MPLCONFIGDIR=/tmp/matplotlib \
    TORCHINDUCTOR_CACHE_DIR=/tmp/torchinductor \
    TRITON_HOME=/tmp
USER 1000
WORKDIR /data
CMD ["pssam-train", "--help"]
