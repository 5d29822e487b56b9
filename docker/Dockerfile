# From the repository's root: docker build --file docker/Dockerfile --tag inphase .
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo install --locked --features msk-iam --path . --root /usr/local && strip /usr/local/bin/inphase

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates curl \
    && rm -rf /var/lib/apt/lists/*
COPY --from=build /usr/local/bin/inphase /usr/local/bin/inphase
USER 65532:65532
ENV INPHASE_LISTEN=0.0.0.0:9464
EXPOSE 9464
HEALTHCHECK --interval=10s --timeout=3s CMD ["curl", "--fail", "--silent", "--noproxy", "*", "http://127.0.0.1:9464/healthz"]
ENTRYPOINT ["inphase"]
CMD ["--help"]
