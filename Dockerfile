# docker build -t pssam .                      for the CPU
# docker build -t pssam --build-arg CUDA=1 .   for an NVIDIA GPU; run it with --gpus all
FROM python:3.11-slim-bookworm

# torch's CUDA build brings its own CUDA libraries, so both images have the same base.
ARG CUDA=0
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
    TORCHINDUCTOR_CACHE_DIR=/tmp/torchinductor
USER 1000
WORKDIR /data
CMD ["pssam-train", "--help"]
