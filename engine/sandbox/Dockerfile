# The research image. `replica build-image` builds it, and `--cpu` leaves out CUDA and the large libraries.
# PyPI's torch brings its own CUDA libraries, and NVIDIA's container toolkit adds the driver at run time.
ARG BASE=debian:bookworm-slim
FROM ${BASE}

RUN apt-get update \
 && apt-get install --yes --no-install-recommends \
      build-essential ca-certificates curl file git jq less nodejs npm poppler-utils procps \
      python-is-python3 python3 python3-dev python3-pip python3-venv ripgrep unzip wget xz-utils \
 && rm -rf /var/lib/apt/lists/*

ARG CODEX=0.177
ARG CLAUDE_CODE=2.1
RUN npm install --global "@openai/codex@${CODEX}" "@anthropic-ai/claude-code@${CLAUDE_CODE}" \
 && npm cache clean --force \
 && codex --version && claude --version

ENV PIP_BREAK_SYSTEM_PACKAGES=1 PIP_NO_CACHE_DIR=1
RUN pip install anthropic google-genai matplotlib networkx numpy openai pandas pillow pymupdf \
      scikit-learn scipy seaborn statsmodels sympy tqdm

ARG VARIANT=cuda
RUN if [ "${VARIANT}" = cuda ]; then \
      pip install torch torchvision accelerate datasets einops gymnasium h5py numba peft scikit-image \
        timm transformers xgboost; \
    fi

ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 1000:1000
