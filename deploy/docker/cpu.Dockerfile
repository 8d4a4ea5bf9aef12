# From the repository's root: docker build -f deploy/docker/cpu.Dockerfile -t relight .

FROM debian:12-slim AS build
WORKDIR /src
COPY . .
RUN deploy/docker/build

FROM debian:12-slim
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
