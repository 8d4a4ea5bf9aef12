# From the repository's root: docker build -f deploy/docker/cuda.Dockerfile -t relight:cuda .

FROM nvidia/cuda:12.8.1-devel-ubuntu24.04 AS build
ARG CUDA_ARCHS="80 86 89 90"
WORKDIR /src
COPY . .
RUN apt-get update \
    && apt-get install -y --no-install-recommends python3-pip \
    && deploy/docker/build -DRELIGHT_CUDA=ON -DRELIGHT_CUDA_ARCHS="$CUDA_ARCHS"

# This base has cuBLASLt and NCCL. The container runtime brings the driver.
FROM nvidia/cuda:12.8.1-runtime-ubuntu24.04
COPY --from=build /out/runtime-packages /tmp/
RUN apt-get update \
    && xargs -a /tmp/runtime-packages apt-get install -y --no-install-recommends \
    && rm -rf /var/lib/apt/lists/* /tmp/runtime-packages \
    && useradd --uid 10001 --create-home relight \
    && install -d -o relight -g root -m 775 /cache
COPY --from=build /out/bin/ /usr/local/bin/
ENV HF_HOME=/cache
USER 10001
ENV RELIGHT_HOST=0.0.0.0
EXPOSE 8000
ENTRYPOINT ["tini", "--", "relight", "serve"]
